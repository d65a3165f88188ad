"""This package plans scans for the CPU, as launches of the kernels in csrc/cpu/scan/."""
