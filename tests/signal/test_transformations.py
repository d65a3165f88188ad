"""These tests put the functions on signals through JAX's transformations, and onto meshes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify, jet
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from jax.test_util import check_grads

import jaxgpu
from jaxgpu._runtime.backends import BACKENDS
from tests.accelerate.checks import compilations
from tests.checks import assert_close, random
from tests.meshes.checks import counts_of, make_mesh
from tests.signal.checks import last, with_vjp
from tests.sweeps import each_combination, sweep

pytestmark = pytest.mark.usefixtures("on_cpu", "x64")

# Each function takes a batch of signals of 40 samples.
FUNCTIONS = {
    "stft": last(jaxgpu.stft, nperseg=8, boundary="constant", detrend="linear"),
    "dense stft": last(jaxgpu.stft, nperseg=20, noverlap=19, boundary="odd"),
    "istft": lambda x: jaxgpu.istft(x.reshape(*x.shape[:-1], 5, 8), noverlap=5)[1],
    "dense istft": lambda x: jaxgpu.istft(x.reshape(*x.shape[:-1], 10, 4), noverlap=17)[1],
    "welch": last(jaxgpu.welch, nperseg=8),
    "median welch": last(jaxgpu.welch, nperseg=8, average="median"),
    "hilbert": last(jaxgpu.hilbert, N=44),
    "resample": last(jaxgpu.resample, num=30, axis=-1, window="hann"),
    "complex resample": lambda x: jaxgpu.resample(1j * x, 50, axis=-1),
    "czt": last(jaxgpu.czt, m=30, w=0.99 + 0.02j),
    "zoom_fft": last(jaxgpu.zoom_fft, fn=0.4),
}


def each_function(*quick):
    return pytest.mark.parametrize("name", sweep(quick, [n for n in FUNCTIONS if n not in quick]))


@each_function("stft", "czt")
def test_nested_vmap_of_a_jvp(name):
    def function(x):
        return jax.jvp(FUNCTIONS[name], (x,), (x,))

    x = random((2, 3, 40), "float64")
    mapped = jax.vmap(jax.vmap(jax.jit(function)), in_axes=2)(np.moveaxis(x, 0, 2))
    assert_close(mapped, function(x), 1e-13)


def test_each_signal_can_have_its_own_window_and_rate():
    def power(x, fs, window):
        return jaxgpu.welch(x, fs, window)[1]

    args = random((2, 40), "float64"), np.array([2.0, 3.0]), random((2, 8), "float64")
    assert_close(jax.vmap(power)(*args), list(map(power, *args)), 1e-14)


@each_function("welch")
def test_first_and_second_derivatives(name):
    check_grads(FUNCTIONS[name], (random((2, 40), "float64"),), order=2, eps=1e-6)


@each_function("welch", "zoom_fft")
def test_an_eager_call_and_its_gradient_compile_only_once(name):
    function, x = with_vjp(FUNCTIONS[name]), jnp.asarray(random((2, 40), "float64"))
    function(x)
    with compilations(afresh=False) as texts:
        function(x)
    assert texts == []


@each_function()
def test_checkify_finds_no_error_in_a_call_or_its_gradient(name):
    checked = checkify.checkify(with_vjp(FUNCTIONS[name]), checkify.all_checks)
    assert checked(random((2, 40), "float64"))[0].get() is None


@pytest.mark.parametrize("name", sweep([], ["stft", "istft", "zoom_fft"]))
def test_jet(name):
    function, x = FUNCTIONS[name], random((2, 40), "float64")
    _, (first,) = jet.jet(function, (x,), ((2 * x,),))
    assert_close(first, 2 * function(x), 1e-14)


@each_function("istft")
def test_an_export_takes_a_batch_of_any_size(name):
    function, x = jax.jit(FUNCTIONS[name]), random((3, 40), "float64")
    allowed = [jax.export.DisabledSafetyCheck.custom_call(BACKENDS["cpu"].call_target)]
    for shape in ("3, 40", "b, 40"):
        given = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), x.dtype)
        exported = jax.export.export(function, disabled_checks=allowed)(given)
        assert_close(exported.call(x), function(x), 1e-14)


@each_function(*FUNCTIONS)
def test_strict_promotion_is_no_obstacle(name):
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        dtype = np.complex64 if name == "complex resample" else np.float32
        y = jax.eval_shape(FUNCTIONS[name], jax.ShapeDtypeStruct((2, 40), dtype))
    assert y.dtype in (np.float32, np.complex64)


@each_combination(
    name=list(FUNCTIONS),
    kind=["auto", "explicit", "manual"],
    quick=[("stft", "explicit"), ("zoom_fft", "manual"), ("istft", "auto")],
)
def test_a_sharded_batch_needs_no_communication(name, kind):
    function, x = with_vjp(FUNCTIONS[name]), random((8, 40), "float64")
    expected, mesh = jax.jit(function)(x), make_mesh(kind, (4,))
    if kind == "manual":
        function = jax.shard_map(function, mesh=mesh, in_specs=P("x"), out_specs=P("x"))
    x = jax.device_put(x, NamedSharding(mesh, P("x")))
    with jax.set_mesh(mesh):
        compiled = jax.jit(function).lower(x).compile()
        got = compiled(x)
    assert not counts_of(compiled)
    jax.tree.map(lambda y, wanted: assert_close(y, wanted, 1e-13), got, expected)


@each_combination(
    name=[n for n in FUNCTIONS if "istft" not in n], kind=["auto", "explicit"], quick=[]
)
def test_a_signal_may_be_split_along_time(name, kind):
    function, x = FUNCTIONS[name], random((2, 40), "float64")
    split = jax.device_put(x, NamedSharding(make_mesh(kind, (4,)), P(None, "x")))
    assert_close(function(split), function(x), 1e-13)
