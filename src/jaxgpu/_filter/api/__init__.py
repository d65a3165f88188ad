"""This package has the public filters, which check their arguments."""
