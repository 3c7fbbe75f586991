"""Suites, trials and their scores."""
