"""The worker, and everything that it runs."""
