"""These tests check the CPU's planner of filters, and its kernels in each layout."""

import functools

import jax
import numpy as np
import pytest
from scipy import signal

import jaxgpu
from jaxgpu._filter.cpu.tuning import Tuning
from jaxgpu._filter.exact import as_exact
from jaxgpu._filter.params import FilterParams
from jaxgpu._filter.primitive import BACKWARD, FORWARD
from jaxgpu._measure import precise
from tests.checks import assert_close, programs_of, random, run_kernels
from tests.filter.oracles import cascade, stable
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("x64", "on_cpu")
in_each_set = pytest.mark.usefixtures("instruction_set")

SMALL = {"task_updates": 1, "most_tile_steps": 16, "checkpoint_bytes": 1}


def divisions(shape, axis=-1, sections=1, dtype="float32"):
    """Returns the Divisions of a forward filter and of the backward pass of its gradient."""

    def both(sos, x):
        y, pull = jax.vjp(functools.partial(jaxgpu.sosfilt, axis=axis), sos, x)
        return pull(y)

    sos = jax.ShapeDtypeStruct((sections, 6), "float32")
    programs = programs_of(both, sos, jax.ShapeDtypeStruct(shape, dtype), target="cpu")
    return programs[0].algorithm, programs[-1].algorithm


@pytest.mark.parametrize(
    ("shape", "axis", "sections", "dtype", "channels", "steps"),
    [
        ((2, 999), 1, 1, "float32", 2, 256),
        ((3, 999), 1, 1, "float32", 8, 256),
        ((1, 999), 1, 1, "complex64", 2, 256),
        ((2, 999), 1, 1, "complex64", 8, 256),
        ((99, 999, 8), 1, 1, "float32", 8, 256),
        ((99, 999, 9), 1, 1, "float32", 16, 128),
        ((9999, 128), 0, 1, "float32", 32, 64),
        ((9999, 4096), 0, 1, "float32", 128, 16),
        ((9999, 4096), 0, 1, "float64", 64, 32),
        ((9999, 4096), 0, 16, "float32", 64, 32),
    ],
)
def test_strips_are_wide_only_where_channels_are_neighbours(
    shape, axis, sections, dtype, channels, steps
):
    assert divisions(shape, axis, sections, dtype)[0][:2] == (channels, steps)


@pytest.mark.parametrize(
    ("shape", "tasks"),
    [((64, 1000), [1, 4]), ((64, 2000), [2, 8]), ((16, 10**6), [2, 2]), ((9999, 9999), [64, 64])],
)
def test_small_calls_are_one_task_and_larger_ones_are_divided(shape, tasks):
    assert [each.tasks for each in divisions(shape)] == tasks


def operands(view, sections, order, dtype, is_complex, filters):
    """Returns the arrays of the primitives, with a filter for each index of `filters` axes."""
    outer, _, inner = view
    shape = (outer if filters > 0 else 1, 1, inner if filters > 1 else 1, sections, 2 * order + 2)
    kind = dtype if is_complex else np.finfo(dtype).dtype
    rows = stable(np.prod(shape[:-1]), order, kind, radius=0.97 if order < 4 else 0.7)
    b, a = np.split(rows.reshape(shape), 2, -1)
    states = (outer, 1, inner, sections, order)
    shapes = {"x": view, "zi": states, "d_y": view, "d_zf": states}
    return {"b": b, "a": a} | {
        name: random(each, dtype, seed) for seed, (name, each) in enumerate(shapes.items())
    }


def every_result(arrays, params):
    """Runs the filter, its transpose, and any gradient that the kernels have."""
    inputs = {name: arrays[name] for name in ("x", "b", "a", "zi")}
    cotangents = {name: arrays[name] for name in ("d_y", "b", "a", "d_zf")}
    found = FORWARD.call(inputs, ["y", "zf"], params)
    found |= BACKWARD.call(cotangents, ["d_x", "d_zi"], params)
    if params.order > 2:
        return found, {}
    return found, BACKWARD.call(arrays, ["d_x", "d_zi", "d_b", "d_a"], params)


def filtered(arrays, reverse):
    """Returns SciPy's `y` and `zf`, in the shapes that the primitives have."""
    x, zi = precise(arrays["x"]), precise(arrays["zi"])
    rows = np.concatenate(np.broadcast_arrays(arrays["b"], arrays["a"]), -1)
    rows = np.broadcast_to(rows, zi.shape[:-1] + rows.shape[-1:])
    y, zf, steps = np.empty_like(x), np.empty_like(zi), slice(None, None, -1 if reverse else 1)
    for o, i in np.ndindex(x.shape[::2]):
        y[o, steps, i], zf[o, 0, i] = cascade(rows[o, 0, i], x[o, steps, i], zi=zi[o, 0, i])
    return {"y": y, "zf": zf}


def assert_pulled_back(found, arrays, reverse, tolerance):
    """Checks each line's cotangents against a central difference of SciPy's results."""

    def line_sums(terms):
        return terms.real.sum(tuple(axis for axis in range(terms.ndim) if axis not in (0, 2)))

    def pairing(name, change):
        results = filtered(arrays | {name: precise(arrays[name]) + change}, reverse)
        return sum(line_sums(y * arrays[f"d_{own}"]) for own, y in results.items())

    for name, cotangent in found.items():
        # The results are linear in the signal and the state, where any step is exact.
        size = 1e-7 if name in ("d_b", "d_a") else 1
        change = size * precise(random(cotangent.shape, cotangent.dtype, 9))
        expected = (pairing(name[2:], change) - pairing(name[2:], -change)) / 2
        terms = np.asarray(cotangent) * change
        limit = max(tolerance, 1e-7 * (size < 1)) * line_sums(abs(terms))
        np.testing.assert_array_less(abs(line_sums(terms) - expected), limit)


def check(view, sections, order, dtype, is_complex=False, filters=0, reverse=False):
    arrays = operands(view, sections, order, dtype, is_complex, filters)
    params = FilterParams(1, 3, order, is_complex, reverse, "lfilter")
    found, gradients = run_kernels(functools.partial(every_result, params=params), arrays)
    tolerance = 2e-7 if np.finfo(dtype).bits == 32 else 1e-11
    for name, expected in filtered(arrays, reverse).items():
        assert_close(found.pop(name), expected, tolerance)
    for name in found.keys() & gradients.keys():
        assert_close(gradients.pop(name), precise(np.asarray(found[name])), tolerance)
    assert_pulled_back(found | gradients, arrays, reverse, tolerance)


# Each case has a view, sections, an order, a type, whether the coefficients are complex, how many
# axes have filters of their own, and whether the filter is reversed.
QUICK = [
    ((1, 75, 1), 3, 2, "float32", False, 0, False),
    ((11, 75, 1), 4, 2, "float32", False, 1, True),
    ((1, 37, 2), 1, 11, "float64", False, 2, True),
    ((5, 37, 1), 2, 2, "complex64", True, 1, False),
    ((3, 37, 2), 1, 1, "complex128", False, 0, True),
    ((2, 21, 19), 1, 5, "float32", False, 1, False),
    ((1, 21, 9), 1, 4, "complex128", True, 2, False),
]
VIEWS = [(1, 1, 1), (2, 16, 1), (7, 33, 1), (17, 9, 2), (5, 40, 3), (3, 70, 4), (2, 17, 40)]
KINDS = [("float32", False), ("float64", False), ("complex64", False), ("complex128", True)]
SHAPES = [(1, order) for order in (*range(1, 11), 16)] + [(2, 2)]
REST = [
    (view, *SHAPES[(i + 5 * j + 7 * k) % len(SHAPES)], *kind, k, (i + j + k) % 2 == 0)
    for i, view in enumerate(VIEWS)
    for j, kind in enumerate(KINDS)
    for k in range(3)
]


@in_each_set
@pytest.mark.parametrize("case", sweep(QUICK, [(case,) for case in REST]), ids=str)
def test_results_and_cotangents_in_each_layout(case, tune):
    tune(Tuning(**SMALL))
    check(*case)


@pytest.mark.parametrize("sections", sweep([5, 9], [6, 7, 8, 13]))
def test_long_cascades_take_several_passes(sections):
    check((3, 300, 1), sections, 2, "float64")


@pytest.mark.parametrize("order", sweep([8, 9], [3, 6, 7, 32]))
def test_states_in_registers_and_in_memory(order):
    check((3, 300, 1), 1, order, "float64")


@pytest.mark.parametrize(("lines", "order"), sweep([(1, 101), (3, 40)], [(2, 3000), (9, 3001)]))
def test_long_sections(lines, order):
    b, a = random((2, order + 1), "float64") / order
    a[0] = 2
    x = random((lines, 2 * order + 300), "float64", 1)

    def both(x):
        y, pull = jax.vjp(functools.partial(jaxgpu.lfilter, b, a), x)
        return y, *pull(x)

    y, d_x = run_kernels(both, x)
    assert_close(y, signal.lfilter(b, a, x), 1e-13)
    assert_close(d_x, signal.lfilter(b, a, x[:, ::-1])[:, ::-1], 1e-13)


def test_exact_arrays_keep_their_precision():
    sos, x = signal.butter(4, 1e-4, output="sos"), random((1, 3000, 1), "float32")
    zi = signal.sosfilt_zi(sos)
    exact = {"b": sos[:, :3], "a": sos[:, 3:], "zi": zi}
    exact = {name: as_exact(z[None, None, None], x.dtype) for name, z in exact.items()}
    params = FilterParams(1, 3, 2, False, False, "sosfilt")
    found = run_kernels(lambda x: FORWARD.call({"x": x} | exact, ["y"], params)["y"], x)
    assert_close(found.ravel(), signal.sosfilt(sos, precise(x.ravel()), zi=zi)[0], 6e-8)


@in_each_set
def test_a_high_pass_filter_lets_no_mean_through():
    sos, x = signal.butter(2, 2e-4, "high", output="sos"), random(40_000, "float64") + 1
    expected = signal.sosfilt(sos.astype(np.longdouble), x).astype(float)
    assert_close(run_kernels(functools.partial(jaxgpu.sosfilt, sos), x), expected, 3e-11)


@pytest.mark.parametrize("wanted", ["zf", "d_zi", "d_b", "d_a"])
def test_a_result_can_be_found_alone(wanted):
    arrays = operands((3, 20, 1), 2, 2, "float64", False, 0)
    params = FilterParams(1, 3, 2, False, False, "sosfilt")
    inputs = {name: x for name, x in arrays.items() if wanted != "zf" or name[:2] != "d_"}
    operation = FORWARD if wanted == "zf" else BACKWARD

    def both():
        found, gradients = every_result(arrays, params)
        return operation.call(inputs, [wanted], params)[wanted], (gradients | found)[wanted]

    assert_close(*run_kernels(both), 1e-14)


def test_bits_depend_on_neither_the_tasks_nor_the_checkpoints(tune):
    arrays = operands((2, 200, 21), 3, 2, "float64", False, 1)
    params, found = FilterParams(1, 3, 2, False, False, "sosfilt"), []
    for tuning in (Tuning(), Tuning(**SMALL)):
        tune(tuning)
        found.append(run_kernels(functools.partial(every_result, params=params), arrays))
    jax.tree.map(np.testing.assert_array_equal, *found)


@in_each_set
def test_a_nan_stays_in_its_line_and_after_its_step():
    x = random((7, 40), "float32")
    x[[2, 6], 20] = np.nan
    y = run_kernels(functools.partial(jaxgpu.sosfilt, stable(2)), x)
    np.testing.assert_array_equal(np.isnan(y), np.isnan(np.cumsum(x, 1)))


def test_a_decay_never_reaches_the_slow_subnormal_numbers(tune):
    tune(Tuning(task_updates=1))
    x = np.zeros((32, 1100))
    x[:, 0] = 1
    y = np.asarray(run_kernels(functools.partial(jaxgpu.lfilter, [1], [1, -0.5]), x))
    assert (y[:, 1022] == 2.0**-1022).all()
    assert not y[:, 1023:].any()
