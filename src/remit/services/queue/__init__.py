"""Runs as jobs: adding, claiming, waiting, waking, mail, and every change of status."""
