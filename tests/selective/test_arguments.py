import numpy as np
import pytest

import jaxgpu
from tests.selective.oracles import arguments


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("u", (6,), r"u has shape \(6,\), but must have the shape \(batch..., length, channels\)"),
        ("u", (2, 6, 5), "has its 5 channels last"),
        ("A", (6,), r"A has shape \(6,\), but must have the shape \(channels, states\)"),
        ("A", (6, 0), "from 1 to 256, but A has 0"),
        ("A", (6, 257), "from 1 to 256, but A has 257; for more, add up"),
        ("delta", (2, 5, 1), r"delta has shape \(2, 5, 1\), but must have the shape \(2, 5, 6\)"),
        ("z", (5, 6), "z has shape"),
        ("D", (1, 6), "D has shape"),
        ("delta_bias", (), r"delta_bias has shape \(\)"),
        ("B", (2, 4, 5), r"B has shape \(2, 4, 5\), but must have the shape \(2, 5, 4\), or"),
        ("C", (2, 5, 4, 4), "C has 4 groups, which do not divide the 6 channels"),
        ("C", (2, 5, 0, 4), "C has 0 groups"),
        ("h0", (2, 4, 6), "h0 has shape .* does not broadcast"),
    ],
)
def test_a_wrong_shape_is_named(name, shape, message):
    with pytest.raises(ValueError, match=message):
        jaxgpu.selective_scan(**arguments((2, 5, 6), 4) | {name: np.ones(shape, "float32")})


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("A", np.ones((6, 4), "complex64"), TypeError, "use jaxgpu.linear_recurrence"),
        ("D", [1.0] * 6, TypeError, "not list"),
        ("B", None, TypeError, "not NoneType"),
        ("resets", np.zeros((2, 5, 1)), TypeError, "must be boolean"),
        ("resets", np.zeros((2, 5), bool), ValueError, "add axes of size 1"),
    ],
)
def test_a_wrong_kind_of_argument_is_named(name, value, error, message):
    with pytest.raises(error, match=message):
        jaxgpu.selective_scan(**arguments((2, 5, 6), 4) | {name: value})
