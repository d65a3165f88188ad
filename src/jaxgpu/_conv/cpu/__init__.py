"""This package plans convolutions for the CPU, from the passes of the transforms."""
