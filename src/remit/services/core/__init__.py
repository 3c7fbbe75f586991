"""Actors, access, leases, views, steps and messages."""
