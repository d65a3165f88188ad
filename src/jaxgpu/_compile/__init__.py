"""This package compiles a kernel's source to machine code, and caches the result."""
