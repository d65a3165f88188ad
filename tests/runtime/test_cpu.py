"""These tests cover the CPU's handler: its errors, its settings, its calls and its threads."""

import functools
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu
from jaxgpu import _native
from jaxgpu._measure import precise
from jaxgpu._program import wire
from jaxgpu._program.model import Role
from jaxgpu._program.target import CpuTarget
from jaxgpu._runtime.backends import BACKENDS
from jaxgpu._runtime.devices import cpu_target
from jaxgpu._scan.cpu.tuning import Tuning
from tests.checks import (
    assert_close,
    planned,
    program_of,
    programs_of,
    random,
    run_kernels,
    run_python,
)
from tests.programs import failure
from tests.routes import INSTRUCTION_SETS, forcing
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("on_cpu")

CPU = BACKENDS["cpu"]
X = random((3, 20))


def unitary(x):
    return jaxgpu.fft(x, norm="ortho")


# Each function has several launches of several tasks, and gives an array like its argument.
STAGED = {
    "fft": (unitary, lambda x: np.fft.fft(x, norm="ortho"), "complex64", 2**19),
    "cumsum": (jaxgpu.cumsum, np.cumsum, "float32", 2**18),
}


@pytest.fixture
def small_tasks(tune):
    tune(Tuning(task_bytes=2**14))


@pytest.fixture(params=STAGED)
def chained(request, small_tasks):
    function, oracle, dtype, length = STAGED[request.param]
    x = random(length, dtype)
    assert jax.jit(function).lower(x).as_text().count(CPU.call_target) > 1
    return function, oracle, x


@pytest.fixture
def program(request):
    """Returns a small transform's Program, under a name that the handler has not cached."""
    return replace(program_of(jaxgpu.fft, X, target="cpu"), algorithm=request.node.name)


def encoded(program, instruction_set=None):
    target = CpuTarget(instruction_set, is_forced=True) if instruction_set else cpu_target()
    return wire.encode(program, target, CPU.compile(program.kernels, target))


def refusal(kind, program, data=None, inputs=(X,), results=None, launches=None):
    """Returns the error of a call, having checked that the handler still works after it."""
    tables = [np.frombuffer(t.contents, t.dtype) for t in program.with_role(Role.TABLE)]
    first, last = map(np.int64, launches or (0, len(program.launches)))
    error = failure(
        kind,
        encoded(program) if data is None else data,
        *inputs,
        *tables,
        results=results or program.with_role(Role.OUTPUT, Role.WORKSPACE, Role.FLAGS),
        target=CPU.call_target,
        first=first,
        last=last,
    )
    assert_close(jaxgpu.fft(X), np.fft.fft(precise(X)), 4e-7)
    return error


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "ends early"),
        (lambda data: data[1:], "does not start as a Program"),
        (lambda data: data[:-1], "checksum"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "checksum"),
    ],
    ids=["empty", "no start", "no end", "one bit"],
)
def test_a_damaged_program(program, damage, cause):
    assert cause in str(refusal(jaxgpu.DispatchError, program, damage(encoded(program))))


def test_a_program_of_a_later_release(program):
    data = bytearray(encoded(program))
    data[len(wire.MAGIC)] += 1
    assert "format version" in str(refusal(jaxgpu.BackendUnavailableError, program, bytes(data)))


@pytest.mark.parametrize("entry", ["fft_absent", "absent_kernel"])
def test_a_kernel_that_this_release_lacks(program, entry):
    launches = [replace(x, kernel=replace(x.kernel, entry=entry)) for x in program.launches]
    error = refusal(jaxgpu.MissingEntryPointError, replace(program, launches=tuple(launches)))
    assert error.name == entry


@pytest.mark.parametrize("name", ["sve", "sm_90"])
def test_a_program_for_another_processor(program, name):
    error = refusal(jaxgpu.MissingEntryPointError, program, encoded(program, name))
    assert f"planned for {name}" in str(error)


@pytest.mark.parametrize(
    ("x", "got"), [(X[:2], "operand complex64[40]"), (X.real, "operand float32[60]")]
)
def test_another_operand(program, x, got):
    error = refusal(jaxgpu.BindingMismatchError, program, inputs=[x])
    assert (error.expected, error.got) == ("operand complex64[60]", got)


def test_another_result_and_another_number_of_buffers(program):
    output, *others = program.with_role(Role.OUTPUT, Role.WORKSPACE, Role.FLAGS)
    short = [replace(output, size=59), *others]
    error = refusal(jaxgpu.BindingMismatchError, program, results=short)
    assert (error.expected, error.got) == ("result complex64[60]", "result complex64[59]")
    error = refusal(jaxgpu.BindingMismatchError, program, inputs=[X, X])
    assert error.got == f"{len(program.buffers) + 1} buffers"


@pytest.mark.parametrize("launches", [(-1, 1), (0, -1), (0, 99)])
def test_launches_that_the_program_lacks(program, launches):
    assert "launches" in str(refusal(jaxgpu.DispatchError, program, launches=launches))


@pytest.mark.parametrize("inputs", [[], [X], [X, X]], ids=len)
def test_a_later_call_without_the_results_of_the_first(program, inputs):
    error = refusal(jaxgpu.BindingMismatchError, program, inputs=inputs, launches=(1, 1))
    assert "in place" in error.expected


@pytest.mark.parametrize("function", [jaxgpu.fft, jaxgpu.cumsum])
def test_explain_names_the_widest_set_or_the_forced_one(function):
    entry = planned(function, X)
    assert (entry.route, entry.instruction_set) == ("cpu", INSTRUCTION_SETS[-1])
    assert entry.launches[0].endswith(", 1 task")  # A small call therefore stays on its own thread.
    for name in INSTRUCTION_SETS:
        with forcing(name):
            assert f"instructions {name}\n" in str(jaxgpu.explain(function, X, target="cpu"))


@pytest.mark.parametrize(
    ("setting", "kind", "message"),
    [
        ("AVX-2", ValueError, "JAXGPU_CPU_ISA is 'AVX-2'.*baseline, avx2, avx512"),
        ("avx512", jaxgpu.BackendUnavailableError, "cannot run. Fix: .*baseline or avx2"),
    ],
)
def test_a_set_that_is_unknown_or_unavailable(monkeypatch, setting, kind, message):
    monkeypatch.setattr(_native, "instruction_sets", lambda: ["baseline", "avx2"])
    monkeypatch.setenv("JAXGPU_CPU_ISA", setting)
    with pytest.raises(kind, match=message):
        jax.jit(lambda x: jaxgpu.fft(x)).lower(X)
    with pytest.raises(kind, match=message):
        planned(jaxgpu.fft, X)


def copies(compiled, x):
    """Returns how many copies XLA makes of arrays at least as long as `x`."""
    shapes = re.findall(r"= \w+\[([\d,]+)\]\S* copy\(", compiled.as_text())
    return sum(np.prod([int(n) for n in shape.split(",")]) >= x.size for shape in shapes)


def test_chained_calls_hand_on_their_buffers(chained):
    function, oracle, x = chained
    compiled = jax.jit(function).lower(x).compile()
    assert copies(compiled, x) == 0
    workspace = planned(function, x).workspace_bytes
    assert compiled.memory_analysis().temp_size_in_bytes <= workspace + 1024
    assert_close(compiled(x), oracle(precise(x)), 1e-6)


def test_chained_calls_in_a_loop(chained):
    function, _, x = chained

    def loop(x):
        return lax.fori_loop(0, 3, lambda _, h: x + function(h) / 2048, 2 * x)

    compiled, expected = jax.jit(loop).lower(x).compile(), 2 * x
    for _ in range(3):
        expected = x + np.asarray(function(expected)) / 2048
    assert copies(compiled, x) == 0
    np.testing.assert_array_equal(compiled(x), expected)


def test_chained_calls_with_a_donated_input(chained):
    function, oracle, x = chained
    given = jnp.array(x)
    assert_close(jax.jit(function, donate_argnums=0)(given), oracle(precise(x)), 1e-6)
    assert given.is_deleted()


def test_chained_calls_on_every_device_at_once(chained):
    function, oracle, x = chained
    mesh = jax.make_mesh((4,), ("x",), devices=jax.devices("cpu")[:4])
    parts = [x * scale for scale in (1, -2, 4, -8)]
    split = jax.device_put(np.concatenate(parts), NamedSharding(mesh, P("x")))
    y = run_kernels(jax.shard_map(function, mesh=mesh, in_specs=P("x"), out_specs=P("x")), split)
    assert_close(y, np.outer([1, -2, 4, -8], oracle(precise(x))).ravel(), 1e-6)


def test_a_whole_result_that_is_also_split():
    def function(x):
        y = jaxgpu.cumsum(jax.reshard(x, P()), 0)
        return jax.reshard(y, P("x")), y[:-1]

    with jax.set_mesh(jax.make_mesh((2,), ("x",), devices=jax.devices("cpu")[:2])):
        split, cropped = run_kernels(function, jax.device_put(np.ones((4, 2), "int32"), P("x")))
    assert (split.T.tolist(), cropped.T.tolist()) == ([[1, 2, 3, 4]] * 2, [[1, 2, 3]] * 2)


def test_calls_from_several_threads(chained):
    function, _, x = chained
    compiled = jax.jit(function).lower(x).compile()
    inputs = [np.roll(x, shift) for shift in range(6)]
    alone = [np.asarray(compiled(each)) for each in inputs]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda each: np.asarray(compiled(each)), inputs * 3))
    assert all(map(np.array_equal, together, alone * 3))


def test_programs_are_loaded_from_several_threads():
    lengths = [301, 302, 303]
    compiled = [jax.jit(functools.partial(jaxgpu.fft, n=n)).lower(X).compile() for n in lengths]
    with ThreadPoolExecutor(9) as pool:
        for n, y in zip(lengths * 3, pool.map(lambda f: f(X), compiled * 3), strict=True):
            assert_close(y, np.fft.fft(precise(X), n), 8e-7)


def test_an_input_from_numpy_at_any_address():
    memory = random(1040, "float32")
    for start in range(16):
        x = memory[start : start + 1024]
        assert_close(jaxgpu.rfft(x), np.fft.rfft(precise(x)), 4e-7)


def threaded_calls(x):
    """Makes calls that are independent, so that XLA may start them all at once."""
    rows = x.reshape(-1, 1024)
    causal = functools.partial(jaxgpu.fftconvolve, rows, mode="causal", axes=1)
    return [
        jaxgpu.fft(x),
        jaxgpu.rfft2(rows),
        causal(rows[:1]),
        *jax.linear_transpose(causal, rows[:1])(rows),
        jaxgpu.cumsum(x),
        jaxgpu.cumsum(x * 2**-125),  # Every thread must treat subnormal numbers alike.
        jaxgpu.cumsum(rows, 0),
        jaxgpu.linear_recurrence(0.999, x),
    ]


RUN_EXPORT = """
import pathlib, re, jax, jaxgpu, numpy as np
loaded = jax.export.deserialize(bytearray(open("export", "rb").read()))
np.savez("results", *loaded.call(np.load("x.npy")))
names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
print(sum("XLAEigen" in name for name in names))
print(*set(re.findall(r"_kernels/\\w+-(\\w+)", open("/proc/self/maps").read())))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(("threads", "forced"), sweep([(7, "baseline")], [(1, "")]))
def test_an_export_gives_the_same_bits_with_any_threads(small_tasks, tmp_path, threads, forced):
    x = random(2**20, "float32")
    allowed = [jax.export.DisabledSafetyCheck.custom_call(CPU.call_target)]
    export = jax.export.export(jax.jit(threaded_calls), platforms=["cpu"], disabled_checks=allowed)
    with forcing(forced):
        exported = export(x)
        programs = programs_of(threaded_calls, x, target="cpu")
    assert all(any(launch.grid > 1 for launch in each.launches) for each in programs)
    (tmp_path / "export").write_bytes(exported.serialize())
    np.save(tmp_path / "x.npy", x)

    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1", "NPROC": str(threads)}
    done = run_python("-c", RUN_EXPORT, cwd=tmp_path, PJRT_NPROC=str(threads), **settings)
    assert done.stdout.split() == [str(threads), forced or INSTRUCTION_SETS[-1]]
    with np.load(tmp_path / "results.npz") as there:
        for got, expected in zip(there.values(), exported.call(x), strict=True):
            assert got.tobytes() == np.asarray(expected).tobytes()
