"""This module holds `next_fast_len`, which finds the lengths that are worth padding to."""

from jaxgpu._fft.lengths import next_smooth
from jaxgpu._runtime.arguments import as_index

# SciPy's `next_fast_len` has this limit too.
_LARGEST_TARGET = (2**64 - 1) // 11 + 1


def next_fast_len(target: int, real: bool = False) -> int:
    """Returns the smallest length of at least `target` that transforms quickly.

    The length has no prime factor over 7::

        length = 2^a 3^b 5^c 7^d

    `scipy.fft.next_fast_len` answers for SciPy's own kernels, so its lengths may differ. JAX has no
    such function.

    Args:
        target: The least length, as an integer that is not negative. 0 and 1 are returned as they
            are.
        real: If this is true, the length is also even, which makes the real transforms faster.

    Returns:
        The length, as a Python integer.

    Raises:
        TypeError: `target` is not an integer.
        ValueError: `target` is negative, or is over SciPy's limit of about 1.7e18.

    Examples:
        >>> jaxgpu.next_fast_len(1009)
        1024
        >>> jaxgpu.next_fast_len(241), jaxgpu.next_fast_len(241, real=True)
        (243, 250)
    """
    target = as_index("next_fast_len", "target", target)
    if not 0 <= target <= _LARGEST_TARGET:
        raise ValueError(
            f"jaxgpu.next_fast_len: target must be from 0 to {_LARGEST_TARGET}, got {target}."
        )
    return next_smooth(target, even=real)
