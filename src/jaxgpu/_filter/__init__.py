"""This package has the recursive (IIR) filters, such as `lfilter` and `sosfilt`."""
