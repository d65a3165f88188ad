"""This module holds the pass's rules, each of which offers our equations in place of one of JAX's.

A rule only says what could replace an equation. `costs` then says whether it should, and `walk`
makes the edit. To take over another primitive, write a rule and list it in `RULES`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, primitives

from jaxgpu._fft.axis_transforms import Kind, fourier_transforms
from jaxgpu._fft.params import TransformParams
from jaxgpu._fft.primitive import TRANSFORM
from jaxgpu._program.stub import has_c_type
from jaxgpu._rewrite.choice import CHOICE
from jaxgpu._rewrite.costs import Rival
from jaxgpu._rewrite.reuse import finished
from jaxgpu._rewrite.surroundings import Body
from jaxgpu._runtime.operation import Operation, P
from jaxgpu._scan.functions import FUNCTIONS, kernel_widens
from jaxgpu._scan.params import CumulativeParams
from jaxgpu._scan.primitive.cumulative import CUMULATIVE


@dataclass(frozen=True)
class Offer:
    """An Offer is our way of computing an equation's results from some variables of its jaxpr."""

    function: str
    """JAX's function of this name made the equation."""
    rival: Rival
    ours: Jaxpr | str
    """Where we have nothing to offer, this is the reason."""
    operands: Sequence[Any]
    """`ours` takes these variables and literals."""


def _choice(equation: JaxprEqn, body: Body) -> Offer:
    subject, ours = equation.params["subject"], equation.params["ours"]
    return Offer(subject.function, subject.rival, finished(ours.jaxpr), equation.invars)


def _transform(equation: JaxprEqn, body: Body) -> Offer:
    """Replaces a bare FFT, such as one of `lax.fft`. `calls` catches those of `jnp.fft` whole."""
    (x,), (y,) = _avals(equation.invars), _avals(equation.outvars)
    function, lengths = equation.params["fft_type"].name.lower(), equation.params["fft_lengths"]
    kind = {"rfft": Kind.TO_HALF, "irfft": Kind.FROM_HALF}.get(function, Kind.COMPLEX)
    inverts = function.startswith("i")
    sizes = dict(zip(range(x.ndim - len(lengths), x.ndim), lengths, strict=True))
    sizes = sizes if kind is Kind.FROM_HALF else dict(reversed(sizes.items()))
    transforms = fourier_transforms(sizes, x.ndim - 1, kind, 1 if inverts else -1, float(inverts))
    function += "n" * (len(lengths) > 1)
    ours = _instead(equation, TRANSFORM, TransformParams.of(transforms, y.dtype, function))
    return Offer(function, Rival.FFT, body.alone(ours), equation.invars)


def _cumulative(equation: JaxprEqn, body: Body) -> Offer:
    """Replaces a cumulative function, and a widening cast before it such as that of booleans."""
    function, (y,) = equation.primitive.name, _avals(equation.outvars)
    if objection := type_objection(function, y.dtype):
        return Offer(function, Rival.WINDOWS, objection, equation.invars)
    cast = body.producer(equation.invars[0])
    is_cast = cast is not None and cast.primitive is primitives.convert_element_type_p
    if cast and is_cast and kernel_widens(_avals(cast.invars)[0].dtype, y.dtype):
        equation = equation.replace(invars=cast.invars)
    axis, reverse = int(equation.params["axis"]), bool(equation.params["reverse"])
    params = CumulativeParams(axis, reverse, "auto", function, False, y.dtype)
    ours = _instead(equation, CUMULATIVE, params)
    return Offer(function, Rival.WINDOWS, body.alone(ours), equation.invars)


def type_objection(function: str, dtype: np.dtype[Any]) -> str | None:
    """Returns an objection if no kernel computes a cumulative function in that type."""
    kinds = {"cumlogsumexp": "fV", "cummax": "iufV", "cummin": "iufV"}.get(function, "iufcV")
    if has_c_type(dtype) and dtype.kind in kinds:  # The kind of bfloat16 is V.
        return None
    return f"jaxgpu has no kernel for {function} of {dtype}"


def _instead(equation: JaxprEqn, operation: Operation[P], params: P) -> JaxprEqn:
    ours: JaxprEqn = equation.replace(primitive=operation.primitive, params={"params": params})
    return ours


def _avals(atoms: Sequence[Any]) -> list[Any]:
    return [atom.aval for atom in atoms]


RULES: dict[Any, Callable[[JaxprEqn, Body], Offer]] = {
    CHOICE: _choice,
    primitives.fft_p: _transform,
    **{getattr(primitives, f"{function}_p"): _cumulative for function in FUNCTIONS},
}
