"""Remit's own agent loop."""
