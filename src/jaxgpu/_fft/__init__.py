"""This package holds the Fourier, cosine and sine transforms, which share one primitive."""
