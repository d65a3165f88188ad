"""This package holds convolution and Fourier filtering, which reuse the transforms' passes."""
