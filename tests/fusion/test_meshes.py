"""Fusion on a mesh keeps the values and the shardings, and adds no communication.

The kinds of mesh are those of `tests.meshes.checks`. In a "hidden" one, only `jit`'s `in_shardings`
split the arrays, so no type shows a mesh.
"""

import contextlib
import itertools
import re
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu
from jaxgpu._rewrite import lowering
from tests.accelerate.checks import plain
from tests.emulator import emulating
from tests.fusion.checks import evaluating, fused_lines, unfused
from tests.fusion.test_lowering import lowered_lines, sides
from tests.meshes.checks import (
    compile_on,
    doubles,
    make_mesh,
    on_host_devices,
    traffic_of,
    with_vjp,
)
from tests.routes import route_key
from tests.sweeps import sweep

pytestmark = [on_host_devices, pytest.mark.usefixtures("always")]

ROWS, COLUMNS, BOTH, WHOLE = P("x"), P(None, "x"), P("x", "y"), P()


def compiled_on(kind, function, args, specs):
    """Returns an executable of the accelerated function, and its arguments."""
    if kind != "hidden":
        return compile_on(kind, jaxgpu.accelerate(function), args, specs)
    shardings = [NamedSharding(make_mesh(kind), spec) for spec in specs]
    jitted = jax.jit(jaxgpu.accelerate(function), in_shardings=shardings)
    return jitted.lower(*args).compile(), args


def bytes_by_kind(compiled):
    return sum((Counter({kind: size}) for kind, size in traffic_of(compiled)), Counter())


@contextlib.contextmanager
def without_fusion():
    with pytest.MonkeyPatch.context() as patch, route_key("unfused"):
        patch.setattr(lowering, "with_fusion", lambda jaxpr, *_: jaxpr)
        yield


def check(kind, function, args, specs, *, on_one_device=None, route=evaluating):
    """Compares a fused program with the unfused one, and returns the lines on what it has fused."""
    with evaluating(), without_fusion():
        apart, _ = compiled_on(kind, function, args, specs)
    with route(), lowered_lines() as lines:
        fused, placed = compiled_on(kind, function, args, specs)
        results = jax.tree.leaves(jaxgpu.wait(fused(*placed)))
    assert bytes_by_kind(fused) <= bytes_by_kind(apart)
    expected = jax.tree.leaves(unfused(on_one_device or function, *args))
    shardings = jax.tree.leaves(apart.output_shardings)
    for y, wanted, sharding in zip(results, expected, shardings, strict=True):
        assert y.dtype == wanted.dtype
        assert y.sharding.is_equivalent_to(sharding, y.ndim)
        np.testing.assert_allclose(y, wanted, rtol=0, atol=1e-11 * abs(np.asarray(wanted)).max())
    return lines


def discounted(earlier, later):
    """No built-in scan has this combine."""
    return earlier[0] + later[0], earlier[1] + jnp.exp(earlier[0]) * later[1]


# Each of these works along the last axis, and keeps its argument's type.
OPERATIONS = {
    "fft": lambda x: jnp.fft.fft(x).real,
    "fft2": lambda x: jnp.fft.fft2(x).imag,
    "filter": lambda x: jnp.fft.ifft(jnp.fft.fft(x) * np.arange(x.shape[-1])).real,
    "convolve": lambda x: jaxgpu.fftconvolve(x, np.arange(3.0)[None], "same", axes=[1]),
    "cumsum": lambda x: jaxgpu.cumsum(x, -1),
    "recurrence": lambda x: jaxgpu.linear_recurrence(x / 4, x, axis=-1),
    "combine": lambda x: jaxgpu.associative_scan(discounted, (x / 4, x), axis=1)[1],
}


def rolled(x, axis):
    """Rolls by four places. From JAX 0.11, `jnp.roll` refuses an axis that is explicitly split."""
    return jnp.concatenate(jnp.split(x, [x.shape[axis] - 4], axis)[::-1], axis)


def iota(x, axis):
    return lax.broadcasted_iota(int, x.shape, axis)


# Each of these goes before and after an operation. `w` has the shape of `x`.
NEIGHBOURS = {
    "product": lambda x, w: x * w,
    "row": lambda x, w: x * np.cos(np.arange(x.shape[1])),
    "column": lambda x, w: x * np.cos(np.arange(x.shape[0]))[:, None],
    "scalar": lambda x, w: x * w.sum(),
    "row sums": lambda x, w: x * w.sum(1, keepdims=True),
    "column sums": lambda x, w: x * w.sum(0),
    "row numbers": lambda x, w: x * iota(x, 0),
    "column numbers": lambda x, w: x * iota(x, 1),
    "triangle": lambda x, w: jnp.where(iota(x, 0) < iota(x, 1), x, w),
    "roll 0": lambda x, w: rolled(x * w, 0),
    "roll 1": lambda x, w: rolled(x * w, 1),
    "flip 0": lambda x, w: (x * w)[::-1],
    "flip 1": lambda x, w: (x * w)[:, ::-1],
    "shift 0": lambda x, w: jnp.pad(x * w, ((4, 0), (0, 0)), constant_values=2)[:-4],
    "shift 1": lambda x, w: jnp.pad(x * w, ((0, 0), (4, 0)), constant_values=2)[:, :-4],
    "halves 0": lambda x, w: jnp.concatenate([x[:4] * 2, w[4:]]),
    "halves 1": lambda x, w: jnp.concatenate([x[:, :8] * 2, w[:, 8:]], 1),
    "gather 1": lambda x, w: (x * w)[:, np.arange(x.shape[1]) // 2],
    "stack": lambda x, w: jnp.stack([x, w], 1).sum(1),
    "stack 0": lambda x, w: jnp.stack([x, w]).sum(0),
    "reshape": lambda x, w: (x.reshape(len(x), 4, -1) * np.arange(4)[:, None]).reshape(x.shape),
    "transposes": lambda x, w: (x.T * w.T).T,
    "dynamic": lambda x, w: lax.dynamic_update_slice(x, w[:, :4] * 2, (0, w.sum().astype(int))),
}


def around(operation, neighbour):
    near = NEIGHBOURS[neighbour]
    return lambda x, w: near(OPERATIONS[operation](near(x, w)), w)


def check_around(kind, operation, neighbour, *specs, transform=plain, **options):
    shape = (10, 18) if kind == "uneven" and neighbour != "reshape" else (8, 16)
    function = transform(around(operation, neighbour))
    return check(kind, function, doubles(shape, shape), (specs * 2)[:2], **options)


def dealt(cases, *cycles, quick):
    """Returns a sweep of cases that take the `cycles`' values in turn. One in `quick` is quick."""
    rows = zip(cases, *map(itertools.cycle, cycles), strict=False)
    every = [(*case, *rest) for case, *rest in rows]
    return sweep(every[::quick], [case for index, case in enumerate(every) if index % quick])


KINDS = ["auto", "explicit", "mixed", "uneven", "hidden"]
BOTH_SIDES = {"before", "after"}


@pytest.mark.parametrize(
    ("kind", "operation", "spec"),
    sweep(
        [("auto", "fft", ROWS), ("explicit", "cumsum", ROWS), ("uneven", "recurrence", ROWS)],
        [("explicit", "filter", ROWS), ("mixed", "combine", ROWS), ("hidden", "convolve", BOTH)],
    ),
)
def test_fused_kernels_run_on_shards(kind, operation, spec):
    assert set(sides(check_around(kind, operation, "product", spec, route=emulating))) >= BOTH_SIDES


@pytest.mark.parametrize(
    ("operation", "spec", "kind"),
    dealt(itertools.product(OPERATIONS, [ROWS, COLUMNS, BOTH]), KINDS, quick=4),
)
def test_a_product_and_its_gradient_are_fused_on_both_sides(operation, spec, kind):
    # The gradient of a compiled combine has no kernels.
    transform = plain if operation == "combine" else with_vjp
    lines = check_around(kind, operation, "product", spec, transform=transform)
    assert set(sides(lines)) >= BOTH_SIDES


@pytest.mark.parametrize(
    ("neighbour", "spec", "kind"),
    dealt(
        itertools.product(["row", "column", "scalar", "row sums", "column sums"], [ROWS, BOTH]),
        KINDS[:3],
        quick=3,
    ),
)
def test_broadcast_operands_are_fused(neighbour, spec, kind):
    assert check_around(kind, "cumsum", neighbour, spec) == ["before: mul", "after: mul"]


@pytest.mark.parametrize(
    ("specs", "operation", "kind"),
    dealt(
        itertools.product([(BOTH, WHOLE), (WHOLE, BOTH), (ROWS, BOTH)], ["fft", "cumsum"]),
        ["auto", "explicit", "hidden", "explicit"],
        quick=2,
    ),
)
def test_a_loaded_array_may_be_split_more_or_less_than_the_operand(specs, operation, kind):
    lines = check(
        kind, lambda x, w: OPERATIONS[operation](x * 2) * w, doubles((8, 16), (8, 16)), specs
    )
    assert sides(lines) == ["before", "after"]


def test_a_loaded_array_that_is_split_in_another_way_is_not_gathered():
    assert check_around("uneven", "fft", "triangle", P("y", "x"), ROWS)


def test_the_two_ends_of_a_single_line_are_split_apart():
    function = with_vjp(lambda x: jaxgpu.rfft(x * x).real * 2)
    assert sides(check("auto", function, doubles((64,)), [ROWS])) == ["before", "after"] * 2


@pytest.mark.parametrize(
    ("neighbour", "spec", "kind", "operation"),
    dealt(
        itertools.product(list(NEIGHBOURS)[6:], [ROWS, COLUMNS]),
        ["explicit", "auto", "uneven"],
        ["fft", "cumsum", "convolve", "filter", "combine"],
        quick=5,
    ),
)
def test_masks_and_moves_are_right_along_any_axis(neighbour, spec, kind, operation):
    if (neighbour, operation) == ("shift 1", "convolve") and jax.__version_info__ < (0, 12):
        pytest.skip("XLA gives its own FFT on the CPU a layout that the FFT refuses.")
    check_around(kind, operation, neighbour, spec)


@pytest.mark.parametrize(
    ("neighbour", "primitive"),
    sweep(
        [("roll 1", "roll"), ("column numbers", "iota")],
        [("flip 1", "rev"), ("shift 1", "pad"), ("halves 1", "concatenate")],
    ),
)
def test_an_explicit_mesh_fuses_a_move_only_along_a_whole_axis(neighbour, primitive):
    assert primitive in check_around("explicit", "fft", neighbour, ROWS)[0]
    assert primitive not in "".join(check_around("explicit", "fft", neighbour, COLUMNS))


def spectrogram(x):
    frames = x[:, jnp.arange(7)[:, None] * 4 + jnp.arange(8)]
    return abs(jnp.fft.rfft(frames * np.hanning(8))) ** 2


@pytest.mark.parametrize(("kind", "spec"), [("explicit", ROWS), ("auto", ROWS), ("auto", COLUMNS)])
def test_frames_are_fused_where_the_signal_is_known_to_be_whole(kind, spec):
    lines = check(kind, spectrogram, doubles((8, 32)), [spec])
    assert ("gather" in lines[0]) == (kind == "explicit")


def long_convolution(x, kernel):
    return jaxgpu.irfft(jaxgpu.rfft(x, 32) * jaxgpu.rfft(kernel, 32))[..., :16] * x


@pytest.mark.parametrize(
    ("kind", "spec"), sweep([("explicit", ROWS)], [("explicit", COLUMNS), ("auto", ROWS)])
)
def test_transforms_become_a_convolution_where_their_axis_is_known_to_be_whole(kind, spec):
    lines = check(kind, with_vjp(long_convolution), doubles((4, 4, 16), (4, 16)), [spec, WHOLE])
    assert ("between" in sides(lines)) == (kind == "explicit")


def selective(u, rates, into, out):
    gates, inputs = jnp.exp(u[..., None] * rates), jnp.einsum("btc,bts->btcs", u, into)
    return jnp.einsum("btcs,bts->btc", jaxgpu.linear_recurrence(gates, inputs, axis=1), out) * u


@pytest.mark.parametrize(
    ("kind", "spec", "route"),
    sweep(
        [("explicit", ROWS, emulating)],
        [("explicit", COLUMNS, evaluating), ("auto", ROWS, evaluating)],
    ),
)
def test_a_sum_over_states_is_fused_where_only_the_batch_is_split(kind, spec, route):
    args = doubles((4, 32, 8), (8, 16), (4, 32, 16), (4, 32, 16))
    lines = check(kind, selective, args, [spec, WHOLE, spec, spec], route=route)
    assert ("dot_general" in "".join(lines)) == (kind == "explicit" and spec == ROWS)


def shifted_filter(x, w):
    return jnp.roll(OPERATIONS["filter"](jnp.roll(x * w[0], 3, 1)), 5, 1) * x


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize(
    ("kind", "route"), sweep([("auto", emulating)], [("explicit", evaluating)])
)
def test_shard_map_fuses_as_one_device_does(kind, route, check_vma):
    specs = P(("x", "y")), WHOLE
    mapped = jax.shard_map(shifted_filter, in_specs=specs, out_specs=specs[0], check_vma=check_vma)
    args = doubles((16, 16), (1, 16))
    lines = check(kind, mapped, args, specs, on_one_device=shifted_filter, route=route)
    assert check(kind, with_vjp(mapped), args, specs, on_one_device=with_vjp(shifted_filter))
    with evaluating():
        expected = fused_lines(jaxgpu.accelerate(shifted_filter), *doubles((2, 16), (1, 16)))
    assert {"between", *BOTH_SIDES} == set(sides(lines))
    assert [re.sub(", pvary|pvary, ", "", line) for line in lines] == expected


@pytest.mark.parametrize(
    ("kind", "spec", "operation"),
    dealt(
        itertools.product(["auto", "explicit", "mixed"], [ROWS, P(("x", "y")), BOTH]),
        ["fft", "cumsum"],
        quick=4,
    ),
)
def test_a_shard_map_over_one_of_two_axes_fuses_what_is_aligned(kind, spec, operation):
    def local(x, w):
        return OPERATIONS[operation](x * w) * w

    mapped = jax.shard_map(local, in_specs=(ROWS, WHOLE), out_specs=ROWS, axis_names={"x"})
    lines = check(kind, mapped, doubles((8, 16), (1, 16)), [spec, WHOLE], on_one_device=local)
    assert sides(lines) == ["before", "after"]
