"""This package is the second half of the pass, which fuses nearby code into a GPU's kernels.

`walk` takes each jaxpr through the steps that docs/internals/fusion.md lists.
"""
