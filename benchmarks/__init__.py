"""Benchmarks. Each module has `measure()`, and `python -m benchmarks [NAME]...` prints what they return."""
