"""The number theory of transform lengths."""

import functools
from collections.abc import Iterator

from jaxgpu._program.sizes import ceil_div

PRIMES = (2, 3, 5, 7, 11, 13)  # those with a butterfly


def is_smooth(n: int) -> bool:
    """Whether every prime factor of `n` has a butterfly."""
    for prime in PRIMES:
        while n % prime == 0:
            n //= prime
    return n == 1


@functools.lru_cache(maxsize=1024)
def divisors(n: int) -> tuple[int, ...]:
    """Of a smooth `n`, in ascending order."""
    found = [1]
    for prime in PRIMES:
        multiples = found
        while n % prime == 0:
            n //= prime
            multiples = [prime * divisor for divisor in multiples]
            found = found + multiples
    return tuple(sorted(found))


def factorisations(n: int, count: int, largest: int) -> Iterator[tuple[int, ...]]:
    """Every way to write a smooth `n` as `count` descending factors from 2 to `largest`."""
    if count == 1:
        if n <= largest:
            yield (n,)
        return
    for first in divisors(n):
        if 1 < first < n and first <= largest and first**count >= n:
            for rest in factorisations(n // first, count - 1, first):
                yield (first, *rest)


def convolution_length(least: int) -> int:
    """A length of at least `least` that is nearly a power of two, and so quick to transform."""
    return min(odd << (ceil_div(least, odd) - 1).bit_length() for odd in (1, 3, 5, 7, 9))
