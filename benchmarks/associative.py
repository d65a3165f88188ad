"""This module holds the cases of `associative_scan`, for throughput and for compile time.

A line is one sequence that is scanned. The axes that are not scanned index the lines.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxgpu
from benchmarks import combines, latency, throughput
from benchmarks.combines import Shape
from benchmarks.throughput import SpeedUp
from jaxgpu._measure import relative_error

# The oracle checks this many positions along one axis that is not scanned.
CHECKED_LINES = 8
# If there is only one line, the oracle checks this many steps at its start, middle and end.
CHECKED_STEPS = 2**16


@dataclass(frozen=True)
class Case:
    """A Case is one scan with one combine. Its arguments are the leaves of the elements."""

    label: str
    combine: Callable[[Any, Any], Any]
    data: Callable[[Shape], Any]
    shape: Shape
    """This shape covers the steps and the lines, but not the axes of a vector or matrix."""
    target: float | SpeedUp
    axis: int = 0
    dtype: str = "float32"
    vjp: bool = False
    states_only: bool = False
    """If this is set, the timed call returns only the last leaf."""
    shared_gate: bool = False
    """If this is set, the timed call broadcasts the first leaf to the shape of the second."""
    tolerance: float | None = None
    """The default limit is the rounding error of a product of one rotation for each step."""
    group: str = "associative"

    @property
    def name(self) -> str:
        words = ["combine", self.label, self.dtype, "x".join(map(str, self.shape))]
        options = {
            f"axis={self.axis}": self.axis,
            "shared gate": self.shared_gate,
            "states only": self.states_only,
            "with vjp": self.vjp,
        }
        return " ".join(words + [word for word, chosen in options.items() if chosen])

    def arguments(self) -> list[jax.Array]:
        # The data is made eagerly, because under `jit` XLA would try to fold it into constants.
        return jax.tree.leaves(self.data(self.shape))

    def ours(self, *leaves: jax.Array) -> Any:
        return self._through(jaxgpu.associative_scan, *leaves)

    def in_jax(self, *leaves: jax.Array) -> Any:
        return self._through(lax.associative_scan, *leaves)

    @property
    def allowed_error(self) -> float:
        rounding = 8 * float(np.finfo("float32").eps) * math.sqrt(self.shape[self.axis])
        return self.tolerance or rounding

    def measure(self) -> dict[str, Any]:
        return throughput.compare(
            self,
            Case.error,
            tolerance=self.allowed_error,
            jax_matmuls=self.combine in (combines.matrix_product, combines.matrix_affine),
        )

    def compile(self) -> dict[str, Any]:
        args = jax.eval_shape(lambda: throughput.timed_arguments(self))
        return latency.compile_both(*throughput.timed_functions(self), args)

    def error(self, args: Sequence[Any], results: Any) -> float:
        """Returns the worst relative L2 error of any result or cotangent. Integers must match."""
        samples = self._lines if len(self.shape) > 1 else self._stretches
        errors = [
            _error(*pair)
            for got, expected in samples(args, results)
            for pair in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True)
        ]
        return float(np.max(errors))  # Unlike Python's `max`, NumPy's keeps a NaN.

    def _lines(self, args: Sequence[Any], results: Any) -> Iterator[tuple[Any, Any]]:
        """Yields a few lines of the results, each with its expected values."""
        axis = max(set(range(len(self.shape))) - {self.axis})
        picked = np.linspace(0, self.shape[axis] - 1, CHECKED_LINES, dtype=int)

        def sample(x: jax.Array) -> np.ndarray:
            # A shared gate has only this axis, and a shared flag has length 1 along it.
            return _on_host(jnp.take(x, picked, min(axis, x.ndim - 1), mode="clip"))

        args, results = jax.tree.map(sample, (args, results))
        if self.vjp:
            *args, cotangent = args
            results, cotangents = results
            yield cotangents, self._cotangents(args, cotangent)
        yield results, self._through(_loop_in_numpy, *args)

    def _stretches(self, args: Sequence[Any], results: Any) -> Iterator[tuple[Any, Any]]:
        """Yields three stretches of a single line, each with its expected values.

        A loop gives the first one's. The others must obey y[t] = combine(y[t - 1], x[t]).
        """
        (n,), elements = self.shape, _elements(args)
        size = min(CHECKED_STEPS, n // 2)

        def stretch(tree: Any, start: int) -> Any:
            return jax.tree.map(lambda x: _on_host(x[start : start + size, None]), tree)

        yield stretch(results, 0), _loop_in_numpy(self.combine, stretch(elements, 0), axis=0)
        for t in ((n - size) // 2, n - size):
            yield stretch(results, t), self.combine(stretch(results, t - 1), stretch(elements, t))

    def _cotangents(self, leaves: Sequence[np.ndarray], cotangent: Any) -> Any:
        """Returns JAX's derivative of a sequential loop, in float64 on the host."""
        both = throughput.with_vjp(functools.partial(self._through, _loop_in_jax))
        with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
            return jax.device_get(jax.jit(both)(*leaves, cotangent)[1])

    def _through(self, scan: Callable[..., Any], *leaves: Any) -> Any:
        if self.shared_gate:
            gate, inputs = leaves
            leaves = inputs.__array_namespace__().broadcast_to(gate, inputs.shape), inputs
        results = scan(self.combine, _elements(leaves), axis=self.axis)
        return results[-1] if self.states_only else results


def _elements(leaves: Sequence[Any]) -> Any:
    return tuple(leaves) if len(leaves) > 1 else leaves[0]


def _on_host(x: jax.Array) -> np.ndarray:
    return np.asarray(x, "float64" if x.dtype.kind == "f" else None)


def _error(got: np.ndarray, expected: np.ndarray) -> float:
    if got.dtype.kind == "f":
        return relative_error(got, expected)
    return 0 if np.array_equal(got, expected) else math.inf


def _loop_in_numpy(combine: Callable[[Any, Any], Any], elements: Any, axis: int) -> Any:
    results = jax.tree.map(np.array, elements)
    lines = [np.moveaxis(x, axis, 0) for x in jax.tree.leaves(results)]
    steps = map(_elements, zip(*lines, strict=True))
    state = next(steps)
    for t, element in enumerate(steps, 1):
        state = combine(state, element)
        for line, value in zip(lines, state if len(lines) > 1 else [state], strict=True):
            line[t] = value
    return results


def _loop_in_jax(combine: Callable[[Any, Any], Any], elements: Any, axis: int) -> Any:
    first = jax.tree.map(lambda x: x.swapaxes(0, axis)[0], elements)
    rest = jax.tree.map(lambda x: x.swapaxes(0, axis)[1:], elements)
    _, states = lax.scan(lambda state, x: (combine(state, x),) * 2, first, rest)
    return jax.tree.map(lambda x, y: jnp.concatenate([x[None], y]).swapaxes(0, axis), first, states)


def _family(label: str, combine: Any, data: Any, **options: Any) -> Callable[..., Case]:
    return functools.partial(Case, label, combine, data, **options)


def _sized(label: str, combine: Any, data: Any, **common: Any) -> Callable[..., Case]:
    """Returns a maker of cases whose first argument is the number of states."""
    return lambda n, *args, **options: Case(
        label.format(n=n), combine, functools.partial(data, n=n), *args, **common, **options
    )


_CHANNELS = {"axis": 1, "states_only": True}
affine = _family("affine", combines.affine, combines.affine_data, **_CHANNELS)
shared = _family(
    "affine", combines.affine, combines.shared_gate_data, shared_gate=True, **_CHANNELS
)
resetting = _family(
    "affine with resets", combines.resetting_affine, combines.resetting_data, **_CHANNELS
)
log_affine = _family("log-space affine", combines.log_affine, combines.log_affine_data, **_CHANNELS)
segmented = _family("segmented sum", combines.segmented_sum, combines.segmented_data, axis=1)
argmax = _family("argmax", combines.argmax, combines.argmax_data)
products = _sized("{n}x{n} products", combines.matrix_product, combines.orthogonal_matrices)
matrix_affine = _sized("{n}x{n} affine", combines.matrix_affine, combines.matrix_affine_data)
maps = _sized("maps of {n} states", combines.compose_maps, combines.permutations, dtype="int32")
# The errors of a GPU's exp and log have a bias, so they add up faster than rounding errors do.
hmm = _sized(
    "HMM of {n} states", combines.log_matrix_product, combines.log_transitions, tolerance=1e-3
)
sparse_hmm = _sized(
    "sparse HMM of {n} states",
    combines.log_matrix_product,
    combines.sparse_log_transitions,
    tolerance=1e-3,
)
# JAX's side multiplies this combine's matrices in TF32.
kalman = _sized("{n}x{n} Kalman", combines.kalman, combines.kalman_data, tolerance=2e-2)


def _neighbour(case: Case) -> Case:
    target = case.target if isinstance(case.target, SpeedUp) else 1.25 * case.target
    return dataclasses.replace(case, group="associative-neighbours", target=target)


_MAIN = [
    affine((8, 4096, 2048), 1.15),
    affine((8, 4096, 2048), 1.8, vjp=True),
    argmax((2**26,), 1.3),
    products(2, (2**18, 64), 1.6),
    matrix_affine(4, (16384, 256), 2.5),
    matrix_affine(4, (16384, 256), 2.5, states_only=True),
    products(2, (4096, 4096), 2.9, vjp=True),
    hmm(4, (2048, 2048), SpeedUp(3)),
    hmm(4, (2048, 1024), SpeedUp(3), vjp=True),
    hmm(8, (1024, 1024), SpeedUp(3)),
    hmm(8, (1024, 1024), SpeedUp(3), vjp=True),
]
# A neighbour is listed with the target of the most similar case above, and may be a quarter slower.
_NEIGHBOURS = [
    affine((8, 4096, 2048), 1.15, states_only=False),
    shared((8, 4096, 2048), 1.15),
    shared((8, 4096, 2048), 1.8, vjp=True),
    resetting((8, 4096, 2048), 1.15),
    log_affine((8, 4096, 2048), 1.15),
    segmented((16384, 4096), 1.3),
    argmax((8388, 8001), 1.3, axis=1),
    products(3, (16001, 512), 1.6),
    products(2, (2**24,), 1.6),
    products(8, (1024, 1024), SpeedUp(1.0)),
    maps(8, (4096, 2048), SpeedUp(1.0)),
    kalman(4, (16, 4096), SpeedUp(1.0)),
    kalman(8, (1024, 64), SpeedUp(1.0)),
    products(2, (1024, 16384), 2.9, axis=1, vjp=True),
    matrix_affine(4, (2048, 2048), 2.9, vjp=True),
    log_affine((8, 4096, 2048), SpeedUp(1.0), vjp=True),
    products(8, (1024, 512), SpeedUp(1.0), vjp=True),
    sparse_hmm(8, (1024, 1024), SpeedUp(1.0)),
    sparse_hmm(8, (1024, 1024), SpeedUp(1.0), vjp=True),
]
CASES = [*_MAIN, *map(_neighbour, _NEIGHBOURS)]

# `Case.compile` has its own target, so the targets of these cases go unused.
COMPILATIONS = {
    f"compile {case.name}": case.compile
    for case in [
        affine((8, 64, 2048), 0, vjp=True),
        affine((8, 4096, 2048), 0, vjp=True),
        argmax((2**26,), 0),
        products(2, (2**8, 64), 0),
        products(2, (2**18, 64), 0),
        matrix_affine(4, (16384, 256), 0),
        products(8, (1024, 1024), 0),
        hmm(4, (2048, 2048), 0),
        kalman(4, (256, 16), 0, vjp=True),
        kalman(4, (2**16, 16), 0, vjp=True),
    ]
}
