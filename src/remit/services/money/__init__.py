"""Limits and holds."""
