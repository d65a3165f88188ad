"""This package plans transforms for the CPU, as passes of the one kernel in csrc/cpu/fft/."""
