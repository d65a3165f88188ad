"""This package plans a compiled combine for NVIDIA GPUs, in the schedules of the built-in scans."""
