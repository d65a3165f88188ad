"""This package plans filters for a GPU."""
