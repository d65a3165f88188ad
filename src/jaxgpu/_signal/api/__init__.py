"""This package holds the public functions, which check their arguments."""
