"""`next_fast_len`: the lengths worth padding to."""

from jaxgpu._fft.lengths import next_smooth
from jaxgpu._runtime.arguments import as_index

_LARGEST_TARGET = (2**64 - 1) // 11 + 1  # SciPy's


def next_fast_len(target: int, real: bool = False) -> int:
    """The smallest length of at least `target` that transforms quickly: 2^a 3^b 5^c 7^d.

    `scipy.fft.next_fast_len` answers for SciPy's own kernels, so its lengths may differ.

    Args:
        target: An integer that is not negative. 0 and 1 are returned as they are.
        real: Whether the length is for a real transform, which is faster when it is even.

    >>> jaxgpu.next_fast_len(1009), jaxgpu.next_fast_len(241), jaxgpu.next_fast_len(241, real=True)
    (1024, 243, 250)
    """
    target = as_index("next_fast_len", "target", target)
    if not 0 <= target <= _LARGEST_TARGET:
        raise ValueError(
            f"jaxgpu.next_fast_len: target must be from 0 to {_LARGEST_TARGET}, got {target}."
        )
    return next_smooth(target, even=real)
