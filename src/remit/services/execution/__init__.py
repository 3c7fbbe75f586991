"""What workers and running agents ask for. Each function takes a lease or a locked run."""
