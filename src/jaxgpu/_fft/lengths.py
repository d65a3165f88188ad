"""This module factors transform lengths, and finds the lengths that are quick to transform.

A length is *smooth* if it has only small prime factors.
"""

import functools
import itertools
import math
from collections.abc import Iterator

from jaxgpu._program.sizes import ceil_div


@functools.lru_cache(maxsize=4096)
def prime_factors(n: int) -> tuple[int, ...]:
    """Returns the prime factors of `n`, in ascending order and with repeats."""
    found, candidate = [], 2
    while candidate * candidate <= n:
        if n % candidate:
            candidate += 1
        else:
            found.append(candidate)
            n //= candidate
    return (*found, n) if n > 1 else tuple(found)


def is_smooth(n: int, largest: int = 13) -> bool:
    """Returns whether no prime factor of `n` is over `largest`.

    A length that passes with the default gets plain butterflies from both planners, which then
    consider neither Rader's nor Bluestein's algorithm.
    """
    return max(prime_factors(n), default=1) <= largest


@functools.lru_cache(maxsize=1024)
def divisors(n: int) -> tuple[int, ...]:
    """Returns the divisors of `n` in ascending order, with 1 and `n` among them."""
    found = {1}
    for prime in prime_factors(n):
        found |= {prime * divisor for divisor in found}
    return tuple(sorted(found))


def factorisations(n: int, count: int, largest: int) -> Iterator[tuple[int, ...]]:
    """Yields every way to write `n` as `count` descending factors from 2 to `largest`."""
    if count == 1:
        if n <= largest:
            yield (n,)
        return
    for first in divisors(n):
        if 1 < first < n and first <= largest and first**count >= n:
            for rest in factorisations(n // first, count - 1, first):
                yield (first, *rest)


def primitive_root(prime: int) -> int:
    """Returns the least number whose powers, modulo `prime`, are all of 1 to `prime - 1`."""
    exponents = {(prime - 1) // factor for factor in prime_factors(prime - 1)}
    return next(g for g in itertools.count(1) if all(pow(g, e, prime) != 1 for e in exponents))


def doubled_to(n: int, least: int) -> int:
    """Returns `n`, doubled until it is at least `least`."""
    return n << (ceil_div(least, n) - 1).bit_length()


def next_smooth(least: int, even: bool = False) -> int:
    """Returns the smallest 2^a 3^b 5^c 7^d from `least` on. 0 and 1 are returned as they are."""
    if least <= 1:
        return least
    if even:
        return 2 * next_smooth(ceil_div(least, 2))
    # A power of two lies below 2 * least, so no larger odd part can win.
    odd_parts = [1]
    for prime in (3, 5, 7):
        multiples = odd_parts
        while multiples := [prime * odd for odd in multiples if prime * odd < 2 * least]:
            odd_parts = odd_parts + multiples
    return min(doubled_to(odd, least) for odd in odd_parts)


def smooth_lengths_near(least: int, count: int, max_ratio: float = math.inf) -> list[int]:
    """Returns the first `count` lengths of the form 2^a 3^b 5^c 7^d from `least` on.

    The list ends early with the first length that reaches `max_ratio * least`.
    """
    lengths = [next_smooth(least)]
    while len(lengths) < count and lengths[-1] < max_ratio * least:
        lengths.append(next_smooth(lengths[-1] + 1))
    return lengths


def convolution_lengths(least: int) -> list[int]:
    """Returns five quick lengths from `least` on: a power of two times each of 1, 3, 5, 7 and 9."""
    return sorted(doubled_to(odd, least) for odd in (1, 3, 5, 7, 9))


def floor_power_of_two(most: int) -> int:
    """Returns the largest power of two that is at most `most`, or 1 if there is none."""
    return 1 << max(0, most.bit_length() - 1)
