"""This package describes what to launch, as plain values. It uses no JAX and does no I/O."""
