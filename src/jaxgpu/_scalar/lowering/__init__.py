"""This package lowers the equations of a jaxpr to the scalar IR."""
