"""`next_fast_len`: the lengths worth padding to."""

from jaxgpu._fft.factors import doubled_to
from jaxgpu._program.sizes import ceil_div
from jaxgpu._runtime.arguments import as_index

_ODD_PRIMES = (3, 5, 7)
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
    if target <= 1:
        return target
    if real:
        return 2 * next_fast_len(ceil_div(target, 2))
    # A power of two lies below 2 * target, so no larger odd part can win.
    odd_parts = [1]
    for prime in _ODD_PRIMES:
        multiples = odd_parts
        while multiples := [prime * odd for odd in multiples if prime * odd < 2 * target]:
            odd_parts = odd_parts + multiples
    return min(doubled_to(odd, target) for odd in odd_parts)
