"""The two programs that can confine a command, and the proof that one does. `host` chooses between them."""
