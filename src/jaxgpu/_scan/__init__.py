"""This package computes prefix scans: the cumulative functions and the linear recurrence."""
