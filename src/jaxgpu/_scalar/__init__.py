"""Compiles a user's combine function: from its jaxpr to a scalar IR, and from that to C++."""
