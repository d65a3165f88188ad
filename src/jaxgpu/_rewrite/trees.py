"""This module handles calls of `lax.associative_scan`, which JAX expands into a tree of slices."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxgpu import _compat, _switch
from jaxgpu._associative import dispatch
from jaxgpu._associative.api import common_axis, flattened
from jaxgpu._rewrite import costs
from jaxgpu._rewrite.choice import Mismatch, Subject, choose, traced
from jaxgpu._rewrite.notes import Note
from jaxgpu._runtime.devices import expected_platform
from jaxgpu._runtime.operation import JaxRoute
from jaxgpu._scan.params import ScanParams

_NAME = "associative_scan"


def is_array(value: Any) -> bool:
    return isinstance(value, jax.Array | np.ndarray)


def associative_scan(
    theirs: Callable[..., Any], /, fn: Any, elems: Any, reverse: Any = False, axis: Any = 0
) -> Any:
    """Binds a choice if kernels can run the combine, and otherwise calls JAX's function."""
    given, tree = jax.tree.flatten(elems)
    if not _is_valid_in_both(fn, given, reverse, axis) or not _compat.is_traced_plainly():
        return theirs(fn, elems, reverse, axis)
    combine, leaves, index = flattened(fn, elems, axis)

    def their_scan(*arrays: jax.Array) -> list[jax.Array]:
        return jax.tree.leaves(theirs(fn, jax.tree.unflatten(tree, arrays), reverse, axis))

    try:
        results = _scan(their_scan, combine, leaves, ScanParams(index, bool(reverse), "auto"))
    except Mismatch as mismatch:
        types = list(map(jax.typeof, leaves))
        with jax.named_scope(Note(_NAME, types, types, str(mismatch))):
            return theirs(fn, elems, reverse, axis)
    return jax.tree.unflatten(tree, results)


def _is_valid_in_both(fn: Any, leaves: Sequence[Any], reverse: Any, axis: Any) -> bool:
    """Returns whether JAX's function and jaxgpu's both accept these arguments."""
    if not (callable(fn) and all(map(is_array, leaves))):
        return False
    try:
        index = common_axis(leaves, axis)
        is_split = any(jax.typeof(x).sharding.spec[index] for x in leaves)
    except (TypeError, ValueError):
        return False
    return not is_split and not (reverse and axis < 0)


def _scan(
    theirs: Callable[..., Any], combine: Any, leaves: list[jax.Array], params: ScanParams
) -> Sequence[jax.Array]:
    """Scans by a choice, or raises Mismatch.

    An eager call is decided at once, since a choice of newly traced jaxprs would compile each time.
    """
    is_eager = _compat.is_eager()
    if objection := costs.length_objection(leaves, params.axis, is_eager):
        raise Mismatch(objection)
    with _switch.blocked():
        ours = dispatch.kernel_scan(combine, leaves, params)
    if isinstance(ours, JaxRoute):
        raise Mismatch(ours.reason)
    if not is_eager:
        subject = Subject(_NAME, costs.Rival.TREE, ours.derivative_objection, ours.has_own_rules)
        return choose(subject, theirs, ours.run, leaves)
    objection = ours.derivative_objection if _compat.derivative_order() else None
    jaxpr, situation = traced(ours.run, leaves).jaxpr, costs.Situation(expected_platform())
    if objection := objection or costs.objection(jaxpr, costs.Rival.TREE, 0, situation):
        raise Mismatch(objection)
    return ours.run(*leaves)
