"""This package holds the public scans, which check their arguments and bind the primitives."""
