"""Programs: what to launch, as plain values. No JAX and no I/O."""
