"""This package implements `accelerate`, which puts our kernels into programs written for JAX.

`calls` catches JAX's composite functions as they are traced, and binds a `choice` between JAX's
code and ours. Once a program is lowered, `lowering` runs the pass in `walk` over it. The pass asks
`rules` what could replace each equation, and `costs` whether that would be faster.
"""
