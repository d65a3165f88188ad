"""Convolution and Fourier filtering, on the transforms' passes."""
