"""This package plans a compiled loop for the GPU."""
