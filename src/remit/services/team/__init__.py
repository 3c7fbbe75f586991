"""Agents, their grants, their reputation and their secrets."""
