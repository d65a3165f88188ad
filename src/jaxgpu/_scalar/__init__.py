"""This package compiles a small JAX function to scalar code that one thread of a kernel can run.

`lowering` turns a jaxpr into the nodes of `ir`, whose operations are listed in `ops`. `emit` writes
a function of the IR as C++, and `evaluate` runs one in JAX's operations. `arrays` adds loads
and stores, for code that is fused into a kernel.
"""
