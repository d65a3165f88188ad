"""These tests check the operations of csrc/cuda/branchless.cuh: their values and their code."""

import numpy as np
import pytest

import jaxgpu
from jaxgpu._compile.compiler import compile_kernel
from jaxgpu._program.model import Buffer, Kernel, Launch, Program, Role, read, write
from jaxgpu._program.stub import c_type
from jaxgpu._program.target import target_named
from jaxgpu._scalar.ops import OPS, fused_cost
from tests.programs import call, encoded

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COMPLEX64 = np.dtype("complex64")
LIMITS = np.finfo("float32")
BLOCK = 64

# Each operation has its meaning in NumPy and the largest error that it may have, in ulp. The
# bounds leave room for a GPU's approximate instructions, which are exact in the emulator.
REAL = {
    "div": (np.divide, 2.5),
    "sqrt": (np.sqrt, 2),
    "logistic": (lambda x: 1 / (1 + np.exp(-x)), 5),
    "expm1": (np.expm1, 2),
    "log1p": (np.log1p, 3),
    "atan2": (np.arctan2, 4),
    "sin": (np.sin, 2),
    "cos": (np.cos, 2),
}
COMPLEX = {
    "abs": (np.abs, 3),
    "div": (np.divide, 6),
    "sign": (lambda z: z / np.where(z == 0, 1, np.abs(z)), 5),
    "exp": (np.exp, 8),
    "sqrt": (np.sqrt, 4),
    "log": (np.log, 4),
}
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]


def kernel_of(parameters, statements):
    head = '#include "cuda/branchless.cuh"\nusing namespace jaxgpu;\n'
    body = "\n".join(statements)
    return Kernel("apply", f'{head}extern "C" __global__ void apply({parameters}) {{\n{body}\n}}\n')


def applied(name, *operands):
    return f"{name}({', '.join(operands[: OPS[name].arity])})"


# These are the calls under test. A real operation takes the two parts of `a`.
CALLS = {
    **{("real", name): applied(name, "a.re", "a.im") for name in (*REAL, "max", "min")},
    **{("complex", name): applied(name, "a", "b") for name in COMPLEX},
    **{("cast", to): f"cast<{c_type(to)}>(a)" for to in INTEGERS},
    **{
        ("integer", name): applied(name, "op::cast<i32>(a)", "op::cast<i32>(b)")
        for name in ("div", "rem")
    },
}


def kernel_with(*namespaces):
    calls = [f"{namespace}::{text}" for namespace in namespaces for text in CALLS.values()]
    return kernel_of(
        "const Complex<float>* in, Complex<float>* out",
        [
            f"const int i = int(blockIdx.x * {BLOCK} + threadIdx.x);",
            "const Complex<float> a = in[2 * i], b = in[2 * i + 1];",
            *(
                f"out[{len(calls)} * i + {column}] = convert<Complex<float>>({text});"
                for column, text in enumerate(calls)
            ),
        ],
    )


def results(a, b):
    """Returns the result of each of CALLS in `branchless` and in `op`, as complex numbers."""
    pairs = np.stack([a, b], -1).ravel()
    source = Buffer("input", Role.INPUT, COMPLEX64, pairs.size)
    output = Buffer("output", Role.OUTPUT, COMPLEX64, pairs.size * len(CALLS))
    arguments = read(source), write(output)
    launch = Launch(kernel_with("branchless", "op"), a.size // BLOCK, BLOCK, 0, arguments)
    program = Program.of("branchless", [source, output], [launch])
    (values,) = jaxgpu.wait(call(encoded(program), pairs, results=(output,)))
    columns = np.asarray(values).reshape(a.size, 2, len(CALLS)).transpose(1, 2, 0)
    return [dict(zip(CALLS, each, strict=True)) for each in columns]


def finite_floats(rng, count):
    """Returns floats of every size, with many of the sizes at which the functions change most."""
    anywhere = rng.integers(1, LIMITS.max.view("u4"), count, "u4").view("f4")
    kinds = [
        anywhere,
        2 ** rng.uniform(-149, -120, count),
        2 ** rng.uniform(120, 127.99, count),
        2 ** rng.uniform(-30, 20, count),
        rng.uniform(0, 2, count),
        rng.uniform(0, 110, count),
        rng.integers(1, 1000, count) * np.pi / 2,
    ]
    return (rng.choice([-1, 1], count) * np.choose(rng.integers(7, size=count), kinds)).astype("f4")


def assert_within(ulps, got, exact, floor, label):
    """Compares the results that fit a float32. An error counts against at least `floor`."""
    fits = np.abs(exact) < LIMITS.max
    unit = np.spacing(np.maximum(np.abs(exact), floor).astype("f4"))
    errors = (np.abs(got - exact) / unit)[fits]
    assert errors.size > exact.size / 4
    assert errors.max() <= ulps, label


def test_finite_operands_give_accurate_results(kernels):
    a, b = finite_floats(np.random.default_rng(0), 4 << 15).view(COMPLEX64).reshape(2, -1)
    got, _ = results(a, b)
    a, b = a.astype(complex), b.astype(complex)
    for name, (function, ulps) in REAL.items():
        exact = function(*(a.real, a.imag)[: OPS[name].arity])
        floor = np.abs(a.real) >= 2**17 if name in ("sin", "cos") else 0
        assert_within(ulps, got["real", name].real, exact, floor * 0.5, name)
    for name, (function, ulps) in COMPLEX.items():
        exact = function(*(a, b)[: OPS[name].arity])
        assert_within(ulps, got["complex", name], exact, 0.5 if name == "log" else 0, name)


def test_special_operands_give_what_the_plain_operations_give(kernels):
    sizes = [0.0, 1, 2.5, 200, 40000, 3e9, 1e30, np.inf]
    parts = np.array([np.nan, *sizes, *(-size for size in sizes)], "f4")
    grid = np.stack(np.meshgrid(parts, parts, *[parts[abs(parts) != 40000]] * 2), -1)
    a, b = np.resize(grid, (-(-grid.size // (4 * BLOCK)) * BLOCK, 4)).view(COMPLEX64).T
    ours, plain = results(a, b)
    for key in CALLS:
        got, expected = ours[key], plain[key]
        if key == ("complex", "div"):
            # A dividend that is not finite gives no finite quotient, and nothing more is promised.
            assert not np.isfinite(got[~np.isfinite(a)]).any()
            got, expected = got[np.isfinite(a)], expected[np.isfinite(a)]
        slack = 1e-6 * np.nan_to_num(np.abs(expected), posinf=0) + LIMITS.smallest_subnormal
        for part in (np.real, np.imag):
            x, y = part(got), part(expected)
            assert np.isclose(x, y, 1e-6, slack, equal_nan=True).all(), key
            if key != ("complex", "div"):
                assert (np.signbit(x) == np.signbit(y))[y == 0].all(), key


@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
def test_the_operations_take_no_stack(target):
    assert compile_kernel(kernel_with("branchless"), target_named(target)).local_bytes == 0


def test_every_operation_has_the_types_of_the_plain_one():
    calls = []
    for dtype in map(np.dtype, ["?", "i1", "u2", "i4", "u8", "f4", "f8", "c8", "c16"]):
        x = f"{c_type(dtype)}()"
        for name, op in OPS.items():
            operands = ["true", x, x] if name == "select" else [x] * op.arity
            given = f"<{c_type(dtype)}>" if op.result == "given" else ""
            calls += [f"{name}{given}({', '.join(operands)})"] * (dtype.kind in op.kinds)
    same = "static_assert(op::is_same<decltype(op::{0}), decltype(branchless::{0})>);"
    compile_kernel(kernel_of("", map(same.format, calls)), target_named("sm_90"))


def test_the_costs_say_which_operations_branch():
    for dtype, names in [("float32", REAL), ("complex64", COMPLEX), ("int32", ["div", "rem"])]:
        assert not any(fused_cost(name, np.dtype(dtype))[1] for name in names)
    for name, dtype in [("pow", "float32"), ("tanh", "complex64"), ("div", "float64")]:
        assert fused_cost(name, np.dtype(dtype))[1]
