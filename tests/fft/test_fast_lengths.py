"""These tests check `next_fast_len`."""

import bisect
import itertools

import numpy as np
import pytest
import scipy.fft

import jaxgpu


@pytest.mark.parametrize("real", [False, True])
def test_against_a_list_of_every_fast_length(real):
    powers = itertools.product(range(real, 62), range(39), range(27), range(22))
    lengths = sorted(n for a, b, c, d in powers if (n := 3**b * 5**c * 7**d << a) <= 2**61)
    large = np.random.default_rng(0).integers(2, 2**60, 10) >> np.arange(0, 50, 5)
    for target in [*range(2, 1100), *large, 2**60 - 1, 2**60, 2**60 + 1]:
        assert jaxgpu.next_fast_len(target, real) == lengths[bisect.bisect_left(lengths, target)]
    assert [jaxgpu.next_fast_len(target, real) for target in (0, 1)] == [0, 1]


@pytest.mark.parametrize("target", [-1, 2**61, 2.0, "8", None])
def test_errors_are_scipy_s(target):
    with pytest.raises((TypeError, ValueError), match=r"^jaxgpu\.next_fast_len: target") as caught:
        jaxgpu.next_fast_len(target)
    with pytest.raises(caught.type):
        scipy.fft.next_fast_len(target)
