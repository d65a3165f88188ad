"""This package plans filters for the CPU."""
