"""Checking a plan, proposing it, and writing its tasks."""
