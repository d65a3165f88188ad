"""This package scans in JAX's operations with the jaxpr of a combine, in place of `fn` itself."""
