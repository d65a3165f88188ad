"""Real, cosine and sine transforms, and several axes: the adapters around each algorithm."""

import numpy as np
import pytest

from tests.checks import runs_cuda
from tests.fft.checks import assert_cuda_kernels, check

pytestmark = pytest.mark.usefixtures("every_kernel")


# Half of 254 is for Rader, half of 214 for Bluestein, and half of 20014 for Bluestein in passes.
@pytest.mark.parametrize("n", [2, 45, 400, 254, 214, 60000, 3**10, 20014])
@pytest.mark.parametrize("name", ["rfft", "irfft"])
def test_real_rows(name, n):
    entry = check(name, (5, n if name == "rfft" else n // 2 + 1), n=n)
    assert not runs_cuda() or len(entry.launches) == {60000: 2, 3**10: 2, 20014: 5}.get(n, 1)


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("rfft", (2, 100, 3), {"axis": 1}),
        ("irfft", (2, 51, 77), {"axis": 1, "norm": "ortho"}),
        ("rfft", (2 * 105 * 125, 2), {"axis": 0}),  # an odd number of lines to pair up
        ("rfft", (7, 99), {"n": 128}),  # rows that are not aligned pairs
        ("irfft", (7, 40), {"n": 1000}),
        ("hfft", (7, 600), {"n": 1000, "double": True}),
        ("ihfft", (7, 1000), {"double": True}),
    ],
)
def test_real_columns_padding_and_cropping(name, shape, options):
    check(name, shape, **options)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("fft", "float32"), ("fft", "int8"), ("rfft", "bfloat16"), ("rfft", "float16")],
)
def test_other_types_are_read_as_they_are(name, dtype):
    entry = check(name, (9, 256), dtype)
    assert entry.signature.startswith(dtype)
    assert (entry.trips, entry.workspace_bytes) == (1, 0)


@pytest.mark.parametrize("type", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["dct", "idst"])
@pytest.mark.parametrize("n", [45, 400])
def test_cosines_and_sines(name, type, n):
    entry = check(name, (7, n), type=type, norm="ortho" if n == 45 else None)
    assert (entry.trips, entry.workspace_bytes) == (1, 0)


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("dct", (2, 60000), {}),
        ("idct", (2, 60000), {"n": 64000}),
        ("dst", (3, 100, 70), {"axis": 1, "type": 4, "double": True}),
        ("dct", (3, 254), {"dtype": "complex64"}),
    ],
)
def test_cosines_in_other_plans(name, shape, options):
    check(name, shape, **options)


@pytest.mark.parametrize(
    ("name", "shape", "options", "kinds"),
    [
        ("fft2", (3, 64, 64), {}, ["plane"]),
        ("ifft2", (9, 5, 3, 12), {"axes": (3, 1), "s": (10, 7)}, ["plane"]),
        ("rfft2", (3, 20, 30, 3), {"axes": (1, 2)}, ["plane"]),
        ("rfft2", (3, 30, 53), {"axes": (2, 1), "double": True}, ["plane"]),
        ("irfft2", (3, 64, 33), {}, ["plane"]),
        ("dctn", (33, 8, 8), {"axes": (1, 2)}, ["plane"]),
        ("idstn", (5, 9, 16), {"axes": (1, 2), "type": 3}, ["plane"]),
        ("fft2", (200, 300), {}, ["transform"] * 2),
        ("irfft2", (2, 200, 151), {}, ["transform"] * 2),  # through a padded workspace
        ("rfftn", (40, 40, 40), {"s": (40, 36, 50)}, ["plane", "transform"]),
        ("irfftn", (30, 6, 5, 129), {}, ["transform", "plane", "transform"]),
        ("fftn", (2, 30000), {}, ["transform"] * 3),
    ],
)
def test_several_axes(name, shape, options, kinds):
    assert_cuda_kernels(check(name, shape, **options), kinds)


@pytest.mark.parametrize("seed", range(8))
def test_a_seeded_sample(seed):
    rng = np.random.default_rng(seed)
    n = int(2 ** rng.uniform(1, 13))
    name = ["rfft", "irfft", "idct", "dst"][seed % 4]
    options = {"type": int(rng.integers(1, 5))} if seed % 4 > 1 else {}
    check(name, (3, n + 1, int(rng.choice([1, 1, 3, 70]))), axis=1, n=n, **options)
