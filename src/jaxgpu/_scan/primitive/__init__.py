"""This package defines the scans' primitives and their derivatives."""
