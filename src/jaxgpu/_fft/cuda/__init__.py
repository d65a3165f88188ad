"""This package plans transforms for the GPU, as launches of the kernels in csrc/cuda/fft/."""
