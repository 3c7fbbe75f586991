"""A run's files: its private copy or the folder itself, and the snapshots that record what it changes."""
