"""This module finds selective scans that a program writes as a recurrence over all their states.

The recurrence's gates must be exp(dt A) and its terms dt u B, and only a sum of C h over one axis,
the states, may read its result h. Each letter stands for any number of factors, which are told
apart by the axes along which they vary. `A` does not vary along time, nor `dt` and `u` along the
states. The channels are the axes along which neither `B` nor `C` varies.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Var, new_jaxpr_eqn, primitives

from jaxgpu._rewrite.fusion.code import Code, is_filled, name_of, needed
from jaxgpu._rewrite.fusion.factors import MINUS_ONE, Axes, Layout, Products, View
from jaxgpu._rewrite.fusion.simplify import Box, box_of
from jaxgpu._rewrite.fusion.tuning import Tuning
from jaxgpu._rewrite.notes import FusionNote, with_note
from jaxgpu._runtime.primitive import params_of
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scalar.arrays.pull import dtype_of, shape_of
from jaxgpu._scan.primitive.recurrence import RECURRENCE
from jaxgpu._selective import params as selective
from jaxgpu._selective.primitive import FORWARD

# `jax.nn.softplus(x)` is this expression, which is that of `logaddexp(x, 0)`.
_GAP = ("sub", "x", 0)
_SOFTPLUS = (
    "select_n",
    ("ne", _GAP, _GAP),
    ("add", ("max", "x", 0), ("log1p", ("exp", ("neg", ("abs", _GAP))))),
    ("add", "x", 0),
)


@dataclass
class _Scan:
    """A _Scan is what has been found of the selective scan that is to replace a recurrence."""

    call: JaxprEqn
    states: int
    y: View
    lasts: list[View]
    """The program reads the last state from these arrays."""
    after: list[str]
    before: list[str] = field(default_factory=lambda: ["mul", "exp"])
    """`explain` names these primitives, and those in `after`, as fused."""
    factors: dict[str, list[View]] = field(default_factory=dict)
    """Each of the operands is the product of these arrays."""
    channels: Sequence[int] = ()

    @property
    def time(self) -> int:
        return int(params_of(self.call).axis)

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.call.outvars[0])


def with_selective_scans(code: Code, is_local: Callable[[JaxprEqn], bool]) -> Code:
    """Replaces the selective scans for whose recurrences `is_local` says that nothing is split."""
    calls = [e for e in code.equations if code.is_open(e) and e.primitive is RECURRENCE.primitive]
    scans = {scan.y.array: scan for call in calls if is_local(call) and (scan := _scan(code, call))}
    # The program may read a last state before it has all the operands, so these stand in for it.
    lasts = {x.array: Var(x.array.aval) for scan in scans.values() for x in scan.lasts}

    def rule(new: Code, old: JaxprEqn, equation: JaxprEqn) -> Any:
        if old.outvars and old.outvars[0] in scans:
            return [_replacement(new, scans[old.outvars[0]], lasts)]
        return list(map(lasts.get, old.outvars, new.append(equation)))

    return code.rewritten(rule) if scans else code


def _scan(code: Code, call: JaxprEqn) -> _Scan | None:
    params, dtype = params_of(call), dtype_of(call.outvars[0])
    if params.transposed or params.method != "auto" or dtype not in (np.float32, np.float64):
        return None
    products = Products(code, dtype)
    if not (scan := _readout(products, call)) or not _find_operands(products, scan):
        return None
    _take_step_sizes(products, scan)
    _take_skip_and_gate(products, scan)
    if scan.lasts:
        # The last state now needs all the operands, which therefore must not need a last state.
        later = code.equations[list(map(id, code.equations)).index(id(call)) :]
        arrays = [x.array for factors in scan.factors.values() for x in factors]
        if any(each.primitive is RECURRENCE.primitive for each in needed(later, arrays)):
            return None
    return scan


def _readout(products: Products, call: JaxprEqn) -> _Scan | None:
    """Follows a recurrence's result to its sum over the states, and finds the factors of `C`."""
    code, params, (h, *lasts) = products.code, params_of(call), map(View.of, call.outvars)
    shape, h, readers = shape_of(h.array), products.moved(h), []
    if params.axis not in h.axes:
        return None
    step = 0 if params.reverse else shape[params.axis] - 1
    final = Box.along(shape_of(h.array), h.axes.index(params.axis), step, step + 1)
    for each in code.readers[h.array]:
        if each and code.is_open(each) and name_of(each) == "slice" and box_of(code, each) == final:
            lasts.append(View.of(each.outvars[0], h.axes))
        else:
            readers.append(each)
    weights, names = list[View](), []
    while (use := products.use(h, readers)) and name_of(use.equation) == "mul":
        h, weights, names = use.result, [*weights, *use.others], ["mul"]
        readers = code.readers[h.array]
    if not use or len(summed := _varying([h]) - _varying([use.result])) != 1:
        return None
    if isinstance(use.equation.params.get("precision"), lax.DotAlgorithm | lax.DotAlgorithmPreset):
        return None
    lasts = [x for x in lasts if code.readers[x.array]]
    scan = _Scan(call, summed.pop(), use.result, lasts, [*names, name_of(use.equation)])
    scan.factors["C"] = products.split([*weights, *use.others], lambda x: True)
    return (
        scan if scan.states != scan.time and shape[scan.states] <= selective.MOST_STATES else None
    )


def _find_operands(products: Products, scan: _Scan) -> bool:
    """Sorts the factors of the gates and the terms, and returns whether a kernel suits them."""
    time, states, found = scan.time, scan.states, scan.factors
    operands = [products.source(View.of(x)) for x in scan.call.invars]
    gates, terms, initial, resets = params_of(scan.call).unpack(operands)
    if not (exponent := products.operands(gates, "exp")):
        return False

    def is_mixed(x: View) -> bool:
        return time in x.axes and (states in x.axes or products.without([terms], [x]) is None)

    exponent = products.split(exponent, is_mixed)
    found["A"] = [x for x in exponent if time not in x.axes]
    found["delta"] = [x for x in exponent if time in x.axes]
    found |= {name: [x] for name, x in {"h0": initial, "resets": resets}.items() if x}
    rest = products.without([terms], found["delta"])
    if rest is None or not found["delta"]:
        return False
    rest = products.split(rest, lambda x: states in x.axes)
    narrow = {time, states} | _varying([*found["C"], *(x for x in rest if states in x.axes)])
    found["B"] = [x for x in rest if _varying([x]) <= narrow]
    found["u"] = [x for x in rest if not _varying([x]) <= narrow]
    scan.channels = [axis for axis in range(len(scan.shape)) if axis not in narrow]
    is_wide = math.prod(scan.shape[i] for i in scan.channels) >= in_force(Tuning).selective_channels
    return is_wide and states not in _varying([*found["delta"], *found.get("resets", ())])


def _take_step_sizes(products: Products, scan: _Scan) -> None:
    """Moves a softplus and a bias into the scan, unless several channels share a step size."""
    delta, *others = scan.factors["delta"]
    if others or _varying([delta]) != _varying([scan.y]):
        return
    if (found := products.operands(delta, "select_n")) and (
        (add := products.code.producer(found[-1].array, "add"))
        and _matches(products.code, delta.array, _SOFTPLUS, add.invars[0])
    ):
        delta, scan.before = products.operands(found[-1], "add")[0], ["softplus", *scan.before]
    for name, side, sign in (("add", 0, []), ("add", 1, []), ("sub", 1, [MINUS_ONE])):
        if (terms := products.operands(delta, name)) and scan.time not in terms[side].axes:
            scan.factors["bias"], delta = [terms[side], *sign], terms[1 - side]
            scan.before.insert(0, name)
            break
    scan.factors["delta"] = [delta]


def _matches(code: Code, y: Any, pattern: Any, x: Any) -> bool:
    if not isinstance(pattern, tuple):
        return y is x if pattern == "x" else is_filled(code, y, pattern)
    equation = code.producer(y, pattern[0])
    if equation is None or len(equation.invars) != len(pattern[1:]):
        return False
    return all(_matches(code, *pair, x) for pair in zip(equation.invars, pattern[1:], strict=True))


def _take_skip_and_gate(products: Products, scan: _Scan) -> None:
    """Moves `+ D * u`, `* silu(z)` and a cast back to the type of `u` into the scan."""
    use, u = products.use(scan.y), scan.factors["u"]
    if use and name_of(use.equation) == "add":
        skip = products.without(use.others, u)
        if skip is None or scan.time in _varying(skip):
            return
        scan.y, scan.factors["D"], use = use.result, skip, products.use(use.result)
        scan.after += ["mul", "add"]
    if use and name_of(use.equation) == "mul":
        parts = products.operands(use.others[0], "mul")
        for z, sigmoid in zip(parts, parts[::-1], strict=True):
            if products.operands(sigmoid, "logistic") == [z]:
                scan.y, scan.factors["z"] = use.result, [z]
                scan.after += ["logistic", "mul"]
    cast, *others = products.code.readers[scan.y.array] or [None]
    is_cast = cast and products.code.is_open(cast) and name_of(cast) == "convert_element_type"
    if cast and is_cast and not others and dtype_of(cast.outvars[0]) == _dtype(scan, "u"):
        scan.y = View(cast.outvars[0], scan.y.axes)
        scan.after.append(name_of(cast))


def _varying(views: Iterable[View]) -> set[int]:
    return {axis for x in views for axis in x.axes if axis is not None}


def _dtype(scan: _Scan, name: str) -> np.dtype[Any]:
    """Returns an operand's type, which is narrow if the kernel can widen it as the program does."""
    own = [dtype_of(x.array) for x in scan.factors[name]]
    is_kept = len(own) == 1 and name != "A" and jnp.issubdtype(own[0], jnp.floating)
    return own[0] if is_kept or name == "resets" else dtype_of(scan.call.outvars[0])


def _replacement(code: Code, scan: _Scan, lasts: dict[Var, Var]) -> Any:
    """Adds the call and the equations that give the `lasts`, and returns what stands for `y`."""
    # Groups come after time, so that neither a batch-major nor a time-major array is transposed.
    outer = sorted(_varying([scan.y]) - {scan.time, *scan.channels})
    batch, groups = [i for i in outer if i < scan.time], [i for i in outer if i > scan.time]
    layout = Layout(code, scan.call, scan.shape, scan.y.array.aval)
    u = batch, [scan.time], groups, scan.channels
    states: Any = [scan.states]

    def axes_of(name: str) -> list[Axes]:
        axes: list[Axes] = [() if x == 1 else x for x in selective.shape_of(name, u, states)]
        own = _varying(scan.factors.get(name, ()))
        if name in selective.SHARED and own.isdisjoint(batch):
            axes[0] = ()
        if name == "resets" and own.isdisjoint([*groups, *scan.channels]):
            axes[2:] = (), ()
        return axes

    names = tuple(name for name in selective.INPUTS if name in scan.factors)
    dtypes = {name: _dtype(scan, name) for name in names} | {"u": dtype_of(scan.y.array)}
    operands = [layout.product(scan.factors[name], axes_of(name), dtypes[name]) for name in names]
    results = ("y", "last") if scan.lasts else ("y",)
    reverse, softplus = params_of(scan.call).reverse, "softplus" in scan.before
    params = selective.SelectiveParams(1, reverse, softplus, operands=names, results=results)
    outputs = list(map(Var, FORWARD.result_types([x.aval for x in operands], params)))
    sides = {"before": scan.before, "after": scan.after}
    note = FusionNote([f"{side}: {', '.join(dict.fromkeys(x))}" for side, x in sides.items()], [])
    call = with_note(scan.call, note).replace(
        primitive=FORWARD.primitive, invars=operands, outvars=outputs, params={"params": params}
    )
    y, *last = code.append(call)
    for view in scan.lasts:
        x = layout.restored(last[0], axes_of("last"), view)
        copy = new_jaxpr_eqn([x], [lasts[view.array]], primitives.copy_p, {}, frozenset())
        code.append(copy, is_open=False)
    return layout.restored(y, axes_of("y"), scan.y)
