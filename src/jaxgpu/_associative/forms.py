"""This module puts nodes into a normal form, so that the spelling of a combine does not matter.

A *form* is a polynomial in *atoms*, which are the inputs and the results of any operation other
than a sum or a product. Equal forms have equal values and derivatives, apart from rounding.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxgpu._scalar.ir import CONSTANT, INPUT, Node, reached
from jaxgpu._scalar.ops import COMPARISONS, OPS

_Term: TypeAlias = tuple[frozenset[tuple[Any, Any]], Any]
"""A term is a set of atoms with their powers, and a coefficient."""

_MAX_TERMS = 16  # A larger polynomial becomes an atom. No built-in scan has half as many terms.


class Form(NamedTuple):
    terms: frozenset[_Term]
    lost: frozenset[Any] = frozenset()
    """These atoms have cancelled or been multiplied by 0, but make a NaN if they are not finite."""

    @property
    def number(self) -> Any:
        """Returns the value of a form that is a constant, and None for any other form."""
        return None if self.atoms else sum(coefficient for _, coefficient in self.terms)

    @property
    def is_constant(self) -> bool:
        """Returns whether the value is the same for all finite values of the atoms."""
        return not _atoms_of(self.terms)

    @property
    def atoms(self) -> frozenset[Any]:
        """Returns the atoms that can make the value NaN."""
        return self.lost | _atoms_of(self.terms)


def _atoms_of(terms: Iterable[_Term]) -> frozenset[Any]:
    return frozenset(key for powers, _ in terms for key, _ in powers)


def atom(*key: Any) -> Form:
    return Form(frozenset({(frozenset({(key, 1)}), 1)}))


def number(value: Any) -> Form:
    return Form(frozenset({(frozenset(), value)} if value else ()))


def _summed(pairs: Iterable[tuple[Any, Any]]) -> frozenset[tuple[Any, Any]]:
    """Adds up the numbers that have the same key, and leaves out the sums that are zero."""
    sums: dict[Any, Any] = {}
    for key, value in pairs:
        sums[key] = sums.get(key, 0) + value
    return frozenset(pair for pair in sums.items() if pair[1])


def _polynomial(op: str, x: Form, y: Form) -> Form:
    """Returns the sum, the difference or the product of two forms."""
    if op == "mul":
        terms = [(_summed([*a, *b]), p * q) for a, p in x.terms for b, q in y.terms]
    else:
        terms = [*x.terms, *((b, -q if op == "sub" else q) for b, q in y.terms)]
    signs: dict[Any, Any] = {}
    cancelled = [(a, p) for a, p in terms if not (signs.setdefault(a, p) / p).real > 0]
    collected = _summed(terms)
    vanished = (x.atoms | y.atoms) - _atoms_of(collected)
    return Form(collected, x.lost | y.lost | vanished | _atoms_of(cancelled))


def applied(op: str, *forms: Form) -> Form:
    """Returns the form of an operation's result, which is a new atom unless it is a polynomial."""
    if op == "neg":
        return applied("sub", number(0), *forms)
    if op in ("add", "sub", "mul") and len((result := _polynomial(op, *forms)).terms) <= _MAX_TERMS:
        return result
    return atom(op, frozenset(forms) if OPS[op].commutes else forms)


def widens(node: Node, nodes: Sequence[Node]) -> bool:
    """Returns whether a node casts floats or complex numbers to a type that holds them all."""
    if node.op != "cast":
        return False
    source = nodes[node.operands[0]].dtype
    return source.kind in "fc" and np.can_cast(source, node.dtype)


def form_of(nodes: Sequence[Node], root: int, given: Mapping[int, Form]) -> Form:
    """Returns the form of a node, with `given` in place of the inputs that have those indices.

    Every input must be a pack of one number.
    """
    forms: dict[int, Form] = {}
    for index in reached(nodes, [root]):
        node = nodes[index]
        if node.op == INPUT:
            forms[index] = given.get(node.value[0]) or atom(INPUT, node.value[0])
        else:
            forms[index] = _result(node, nodes, [forms[operand] for operand in node.operands])
    return forms[root]


def _result(node: Node, nodes: Sequence[Node], operands: list[Form]) -> Form:
    if node.op == CONSTANT:
        return number(node.number.item()) if np.isfinite(node.number) else atom(node.value)
    if widens(node, nodes):
        return operands[0]
    row, values = OPS[node.op], [form.number for form in operands]
    if node.op == "select" and values[0] is not None:
        return operands[2 if values[0] else 1]
    # Flags are 0 or 1 in every type. Arithmetic on other numbers could round or wrap round.
    is_exact = all(
        value in (0, 1) or (value and node.op in COMPARISONS and nodes[operand].op == CONSTANT)
        for value, operand in zip(values, node.operands, strict=True)
    )
    is_real = nodes[node.operands[-1]].dtype.kind != "c"
    if row.fold and is_exact and is_real and node.op != "stop_gradient":
        typed = (np.array(value, nodes[node.operands[0]].dtype) for value in values)
        return number(np.asarray(row.fold(*typed)).astype(node.dtype).item())
    if row.result == "given":
        return atom(node.op, node.dtype, *operands)
    return applied(node.op, *operands)
