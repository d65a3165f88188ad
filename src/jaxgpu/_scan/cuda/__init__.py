"""This package plans scans for the GPU, as launches of the kernels in csrc/cuda/scan/."""
