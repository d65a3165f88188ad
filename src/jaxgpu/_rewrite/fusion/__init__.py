"""This package is the second half of the pass, which fuses nearby code into a GPU's kernels.

`walk` takes each jaxpr through these steps. `inline` and `simplify` make flat `code` of it.
`extents` and `convolutions` change the operations themselves. `work` and `epilogues` are the cost
model, by which `fuser` puts a call of `primitive` in place of each operation and the code around
it.
"""
