"""Benchmarks. `python -m benchmarks --help` runs them from the root of a checkout."""
