"""The demo checks single operations and whole programs, and times them beside JAX's."""
