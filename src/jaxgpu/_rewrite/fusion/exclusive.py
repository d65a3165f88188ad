"""This module finds exclusive scans, which JAX's users write as a scan that is shifted by one step.

The shift writes an element that no step gives, so it could not be pushed, and neither could any
code after it. Volume rendering and the offsets of packed sequences both have this form.
"""

from dataclasses import replace
from typing import Any

from jax.extend.core import JaxprEqn, primitives

from jaxgpu._jaxprs import scalar_literal
from jaxgpu._rewrite.fusion.code import Code, is_filled
from jaxgpu._rewrite.fusion.simplify import Box, box_of
from jaxgpu._runtime.primitive import params_of
from jaxgpu._scalar.arrays.pull import dtype_of, shape_of
from jaxgpu._scan.primitive.cumulative import CUMULATIVE

_IDENTITIES = {"cumsum": 0, "cumprod": 1}


def exclusive_scan(code: Code, new: Code, shift: JaxprEqn) -> Any:
    """Replaces a pad or a concatenation that puts the identity before all but a scan's last step.

    The equation `shift` belongs to `code`, and its replacement is added to `new`.
    """
    name, y = shift.primitive.name, shift.outvars[0]
    if name not in ("pad", "concatenate") or len(shift.invars) != 2:
        return None
    x, first = list[Any](shift.invars if name == "pad" else shift.invars[::-1])
    crop = code.producer(x, "slice")
    call = code.producer(crop.invars[0] if crop else x, CUMULATIVE.primitive.name)
    if not call or call.invars[1:] or code.readers[x][1:] or code.readers[call.outvars[0]][1:]:
        return None
    params, shape, (terms,) = params_of(call), shape_of(y), call.invars
    later = Box.along(shape, params.axis, 1, shape[params.axis])
    earlier = Box.of([0] * len(shape), later.shape)
    if (
        params.reverse
        or params.exclusive
        or params.function not in _IDENTITIES
        or not is_filled(code, first, _IDENTITIES[params.function])
        or shape_of(x) != later.shape
        or (name == "pad" and box_of(code, shift) != later)
        or (crop and (shape_of(terms) != shape or box_of(code, crop) != earlier))
    ):
        return None
    # No result depends on the last step of the operand, so any value will do there.
    whole = code.producer(terms, "slice")
    if whole and shape_of(whole.invars[0]) == shape and box_of(code, whole) == earlier:
        terms = whole.invars[0]
    terms = new.current(terms)
    if shape_of(terms) != shape:
        zero = scalar_literal(0, dtype_of(terms))
        edges = tuple((0, start, 0) for start in later.starts)
        aval = terms.aval.update(shape=shape)
        terms = new.add(call, primitives.pad_p, [terms, zero], aval, padding_config=edges)
    params = replace(params, exclusive=True)
    return [new.add(call, CUMULATIVE.primitive, [terms], y.aval, params=params)]
