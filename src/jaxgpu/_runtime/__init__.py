"""This package has what every operation shares on its way from a JAX primitive to a custom call."""
