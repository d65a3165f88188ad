"""This package implements `associative_scan`, which scans with a function of the user's.

That function is the *combine*. It joins two *states*, each of which summarises a run of steps.
"""
