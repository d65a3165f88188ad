"""This package plans convolutions for the GPU, from the passes of the transforms."""
