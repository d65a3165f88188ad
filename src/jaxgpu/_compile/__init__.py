"""From kernel source to machine code."""
