"""Plans transforms for the CPU, as passes of the one kernel in csrc/cpu/fft/."""
