"""Other programs as agents: Claude Code, Codex, or any command."""
