"""These tests split a selective scan's batch, channels or time over a mesh of CPU devices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxgpu
from tests.meshes.checks import check, is_split_as, on_host_devices, with_vjp
from tests.selective.oracles import arguments
from tests.sweeps import each_combination

pytestmark = on_host_devices
NAMES = ("u", "delta", "A", "B", "C", "D", "z", "delta_bias", "h0")


def scan(*args):
    named = dict(zip(NAMES, args, strict=True))
    flags = (np.arange(args[0].shape[1]) == 5)[:, None]
    return jaxgpu.selective_scan(**named, delta_softplus=True, resets=flags, return_state=True)


def split(batch=None, time=None, channels=None, shape=(4, 20, 8), states=3, groups=None):
    """Returns the arguments, and their partitions."""
    x = arguments(shape, states, "float64", groups)
    specs = dict.fromkeys(("u", "delta", "z"), P(batch, time, channels))
    specs |= dict.fromkeys(("A", "D", "delta_bias"), P(channels))
    specs |= dict.fromkeys(("B", "C"), P(batch, time)) | {"h0": P(batch, channels)}
    return [x[name] for name in NAMES], [specs[name] for name in NAMES]


@pytest.mark.parametrize("kind", ["auto", "explicit"])
def test_a_split_batch_and_split_channels_are_never_gathered(kind):
    args, specs = split("x", None, "y")
    forward = check(kind, scan, args, specs)
    assert not forward.counts
    assert all(map(is_split_as, forward.results, [P("x", None, "y"), P("x", "y")]))
    assert set(check(kind, with_vjp(scan), args, specs).counts) == {"all-reduce"}


CASES = {
    "uneven channels": {"channels": "x", "shape": (2, 20, 7)},
    "time": {"time": "x", "channels": "y"},
    "whole groups": {"channels": "x", "groups": 4},
    "parts of groups": {"channels": "x", "groups": 2},
    "groups that straddle devices": {"channels": "x", "groups": 6, "shape": (2, 20, 12)},
    "one channel each": {"channels": ("x", "y")},
    "one step": {"batch": "x", "channels": "y", "shape": (4, 1, 8)},
    "slabs": {"batch": "x", "channels": "y", "states": 35},
}


@each_combination(
    kind=["auto", "explicit", "mixed"],
    case=CASES,
    quick=[("auto", "uneven channels"), ("explicit", "time"), ("explicit", "slabs")],
)
def test_other_splits(kind, case):
    check("uneven" if "uneven" in case else kind, with_vjp(scan), *split(**CASES[case]))


@each_combination(states=[3, 35], order=[1, 2], quick=[(3, 1)])
def test_inside_shard_map(states, order):
    args, specs = split("x", None, "y", states=states)

    def function(*args):
        if jax.sharding.get_abstract_mesh().empty:
            return scan(*args)
        out_specs = P("x", None, "y"), P("x", "y")
        return jax.shard_map(scan, in_specs=tuple(specs), out_specs=out_specs)(*args)

    for _ in range(order):
        function = with_vjp(function)
    check("manual", function, args, specs)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["auto", "explicit"])
@pytest.mark.parametrize(
    "transformed",
    [
        with_vjp(with_vjp(scan)),
        lambda *args: jax.jvp(scan, args, tuple(map(jnp.cos, args))),
        with_vjp(lambda u, *rest: jax.vmap(lambda u: scan(u, *rest))(jnp.stack([u, u * u]))),
    ],
    ids=["second derivatives", "jvp", "vmap"],
)
def test_transformations(kind, transformed):
    check(kind, transformed, *split("x", None, "y"))


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["auto", "explicit"])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("axis", [0, -1])
def test_one_split_argument(kind, name, axis):
    args, _ = split(states=4)
    own = [None] * args[NAMES.index(name)].ndim
    own[axis] = "x"
    check(kind, with_vjp(scan), args, [P(*own) if each == name else P() for each in NAMES])
