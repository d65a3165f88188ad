"""This package compiles a `lax.scan` into kernels that give a thread to each independent lane.

`body` flattens the loop, and `closing` takes out the carries that only collect values. `stages`
divides the rest between kernels and XLA, `lanes` lowers each kernel's part, and `compiler` drives
them all. `primitive` is the call of one kernel, which `cuda` plans.
"""
