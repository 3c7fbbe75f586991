"""The worker, and the chores that it does beside its runs."""
