"""This package holds the benchmarks. `python -m benchmarks` runs them from a checkout's root."""
