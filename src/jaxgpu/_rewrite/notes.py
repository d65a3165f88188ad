"""This module labels equations through their name stacks, which JAX keeps in every transformation.

The *mark* says that an equation was traced inside `accelerate`. A *note* says what `accelerate` did
with an operation, for `explain` to read. Neither changes what an equation computes.
"""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from jax.extend import source_info_util
from jax.extend.core import JaxprEqn

from jaxgpu import _compat

MARK = "jaxgpu.accelerate"
# The mark does not reach into the body of a `jit`, whose backward pass JAX may compile by itself
# after `accelerate` has returned. So an interceptor gives this label to a primitive in that body.
CAUGHT = "jaxgpu.caught"
_INTEGERS = (int, np.integer, np.bool_)


class CaughtUnroll(int):
    """This type of `unroll` says that a `scan` was traced while the switch was on.

    JAX hands the very object to each derivative of the loop. A name would not reach the loops of an
    eager gradient, which JAX compiles one by one.
    """

    @classmethod
    def of(cls, unroll: Any) -> Any:
        """Converts an argument of `lax.scan`, and leaves one that is invalid for JAX to refuse."""
        if isinstance(unroll, CaughtUnroll) or not isinstance(unroll, _INTEGERS):
            return unroll
        _compat.allow_any_int_as_unroll()
        return cls(not unroll if isinstance(unroll, bool) else unroll)  # 0 unrolls every step.

    def __hash__(self) -> int:
        """Includes the type, so that JAX's caches keep apart the loops that differ only in it."""
        return hash((type(self), int(self)))


class DirectUnroll(CaughtUnroll):
    """This type of `unroll` says that the loop is a call of `jaxgpu.scan`."""


class Note(str):
    """A Note is the name of a scope around all the equations of one operation.

    Its text is what a profiler shows. Two notes are of the same operation if they are one object.
    """

    function: str
    """The operation is a call of JAX's function of this name, or a derivative of one."""
    signature: str
    objection: str | None
    """This says why the operation stays with XLA. It is None if our kernels have taken it."""
    source: source_info_util.SourceInfo

    def __new__(
        cls,
        function: str,
        operands: Iterable[Any],
        results: Iterable[Any],
        objection: str | None,
        source: source_info_util.SourceInfo | None = None,
    ) -> Self:
        note = super().__new__(cls, function if objection else f"jaxgpu.{function}")
        note.function, note.objection = function, objection
        note.signature = f"{types(operands)} -> {types(results)}"
        note.source = source or source_info_util.current()
        return note


class FusionNote(str):
    """A FusionNote is the name of a scope around one of our calls, and says what it has fused."""

    fused: tuple[str, ...]
    stopped: tuple[str, ...]
    """Each line names a primitive next to the call that stays with XLA, and gives the reason."""

    def __new__(cls, fused: Iterable[str], stopped: Iterable[str]) -> Self:
        note = super().__new__(cls, "jaxgpu.fusion")
        note.fused, note.stopped = tuple(fused), tuple(dict.fromkeys(stopped))
        return note


def with_note(equation: JaxprEqn, note: FusionNote) -> JaxprEqn:
    source = equation.source_info
    result: JaxprEqn = equation.replace(
        source_info=source.replace(name_stack=source.name_stack.extend(note))
    )
    return result


def fusion_notes_on(equation: JaxprEqn) -> list[FusionNote]:
    return [name for name in _compat.scope_names(equation) if isinstance(name, FusionNote)]


def types(avals: Iterable[Any]) -> str:
    return ", ".join(aval.str_short() for aval in avals)


def is_marked(equation: JaxprEqn) -> bool:
    return MARK in _compat.scope_names(equation)


def is_caught(equation: JaxprEqn) -> bool:
    is_caught_loop = isinstance(equation.params.get("unroll"), CaughtUnroll)
    return is_caught_loop or CAUGHT in _compat.scope_names(equation)


def notes_on(equation: JaxprEqn) -> list[Note]:
    return [name for name in _compat.scope_names(equation) if isinstance(name, Note)]


def noted(equation: JaxprEqn, note: Note) -> JaxprEqn:
    """Returns the equation as if it had been traced within `note`, where the note was made."""
    stack = note.source.name_stack.extend(note)
    if equation.source_info is not note.source:
        stack += equation.source_info.name_stack
    result: JaxprEqn = equation.replace(source_info=note.source.replace(name_stack=stack))
    return result
