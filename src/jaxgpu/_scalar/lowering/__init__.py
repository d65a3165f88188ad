"""This package lowers a jaxpr to the scalar IR, and proves which of its axes are independent.

`driver.lower` is the entry. It flattens the jaxpr (`equations`) and runs each equation on arrays of
nodes (`independence`), by a rule from `arithmetic`, `movement`, `indexing`, `cumulative` or
`linalg`.
"""
