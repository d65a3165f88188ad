"""These tests check the adapters of real, cosine and sine transforms, and of several axes."""

import numpy as np
import pytest

from jaxgpu._program.model import Role
from tests.checks import runs_cuda
from tests.fft.checks import assert_cuda_kernels, check
from tests.fft.cuda_plans import (
    PLANE,
    TRANSFORM,
)
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("every_kernel")


# Half of 254 takes Rader's algorithm, half of 214 takes Bluestein's, and half of 20014 takes
# Bluestein's in passes.
@pytest.mark.parametrize("n", sweep([2, 45, 400, 60000], [254, 214, 3**10, 20014]))
@pytest.mark.parametrize("name", ["rfft", "irfft"])
def test_real_rows(name, n):
    program = check(name, (5, n if name == "rfft" else n // 2 + 1), n=n)
    assert not runs_cuda() or len(program.launches) == {60000: 2, 3**10: 2, 20014: 5}.get(n, 1)


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    sweep(
        [
            ("irfft", (2, 51, 77), {"axis": 1, "norm": "ortho"}),
            ("rfft", (2 * 105 * 125, 2), {"axis": 0}),  # The count of lines to mirror is odd.
            ("rfft", (7, 99), {"n": 128}),  # These rows do not make aligned pairs.
            ("hfft", (7, 600), {"n": 1000, "double": True}),
        ],
        [
            ("rfft", (2, 100, 3), {"axis": 1}),
            ("irfft", (7, 40), {"n": 1000}),
            ("ihfft", (7, 1000), {"double": True}),
        ],
    ),
)
def test_real_columns_padding_and_cropping(name, shape, options):
    check(name, shape, **options)


@pytest.mark.parametrize(
    ("name", "dtype"),
    sweep([("fft", "int8"), ("rfft", "bfloat16")], [("fft", "float32"), ("rfft", "float16")]),
)
def test_other_types_are_read_as_they_are(name, dtype):
    program = check(name, (9, 256), dtype)
    assert [buffer.dtype.name for buffer in program.with_role(Role.INPUT)] == [dtype]
    assert (program.statistics.trips, program.statistics.workspace_bytes) == (1, 0)


@pytest.mark.parametrize("type", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("name", "n"), sweep([("dct", 400), ("idst", 45)], [("dct", 45), ("idst", 400)])
)
def test_cosines_and_sines(name, type, n):
    program = check(name, (7, n), type=type, norm="ortho" if n == 45 else None)
    assert (program.statistics.trips, program.statistics.workspace_bytes) == (1, 0)


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    sweep(
        [
            ("idct", (2, 60000), {"n": 64000}),
            ("dct", (3, 254), {"dtype": "complex64"}),
        ],
        [
            ("dct", (2, 60000), {}),
            ("dst", (3, 100, 70), {"axis": 1, "type": 4, "double": True}),
        ],
    ),
)
def test_cosines_in_other_plans(name, shape, options):
    check(name, shape, **options)


@pytest.mark.parametrize(
    ("name", "shape", "options", "kinds"),
    sweep(
        [
            ("ifft2", (9, 5, 3, 12), {"axes": (3, 1), "s": (10, 7)}, [PLANE]),
            ("rfft2", (3, 20, 30, 3), {"axes": (1, 2)}, [PLANE]),
            ("irfft2", (3, 64, 33), {}, [PLANE]),
            ("dctn", (33, 8, 8), {"axes": (1, 2)}, [PLANE]),
            ("irfft2", (2, 200, 151), {}, [TRANSFORM] * 2),  # The workspace is padded.
            ("rfftn", (40, 40, 40), {"s": (40, 36, 50)}, [PLANE, TRANSFORM]),
        ],
        [
            ("fft2", (3, 64, 64), {}, [PLANE]),
            ("rfft2", (3, 30, 53), {"axes": (2, 1), "double": True}, [PLANE]),
            ("idstn", (5, 9, 16), {"axes": (1, 2), "type": 3}, [PLANE]),
            ("fft2", (200, 300), {}, [TRANSFORM] * 2),
            ("irfftn", (30, 6, 5, 129), {}, [TRANSFORM, PLANE, TRANSFORM]),
            ("fftn", (2, 30000), {}, [TRANSFORM] * 3),
        ],
    ),
)
def test_several_axes(name, shape, options, kinds):
    assert_cuda_kernels(check(name, shape, **options), kinds)


@pytest.mark.parametrize("seed", sweep([0, 3], [1, 2, 4, 5, 6, 7]))
def test_a_seeded_sample(seed):
    rng = np.random.default_rng(seed)
    n = int(2 ** rng.uniform(1, 13))
    name = ["rfft", "irfft", "idct", "dst"][seed % 4]
    options = {"type": int(rng.integers(1, 5))} if seed % 4 > 1 else {}
    check(name, (3, n + 1, int(rng.choice([1, 1, 3, 70]))), axis=1, n=n, **options)
