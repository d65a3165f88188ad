"""This package holds the spectral functions of signal processing, such as `stft` and `resample`.

They have no kernels of their own. Each is a composition of our transforms that the pass fuses.
"""

from jaxgpu._signal import interceptors as interceptors  # Importing it registers them.
