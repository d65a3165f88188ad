"""This package extends the scalar IR from numbers to arrays, for code that is fused into kernels.

An array is a function of its coordinates. `indices` does arithmetic on coordinates, `pull` and
`push` turn equations into nodes, `function` is the finished value, and `cuda` and `evaluate` run
it.
"""
