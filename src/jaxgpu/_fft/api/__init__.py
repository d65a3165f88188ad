"""This package holds the public transforms, which check their arguments and bind the primitive."""
