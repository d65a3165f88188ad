"""This package plans selective scans for the CPU."""
