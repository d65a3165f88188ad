"""This package plans compiled scans for the CPU, as launches of csrc/cpu/scan/tree/."""
