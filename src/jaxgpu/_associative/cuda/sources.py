"""This module writes a combine or a pullback as a C++ struct, for a kernel to take as a type."""

import functools
import itertools
from collections.abc import Sequence

from jaxgpu._associative.combine import Combine
from jaxgpu._associative.cuda.log_semiring import Code, factored, quickened
from jaxgpu._program.stub import c_type
from jaxgpu._scalar import emit
from jaxgpu._scalar.ir import PackType, ScalarFunction
from jaxgpu._scalar.order import frugal_order

COMBINE, PULLBACK = "Combine", "Pullback"
STATE, COTANGENT = f"{COMBINE}::State", f"{PULLBACK}::Cotangent"


def member(struct: str, field: int) -> str:
    """Returns the C++ pointer to a field, as a member of STATE or COTANGENT."""
    return f"&{struct}::f{field}"


@functools.lru_cache(maxsize=64)
def combine_source(combine: Combine, has_function: bool = True) -> str:
    """Returns the struct COMBINE. A kernel that never combines needs only its State."""
    fields = combine.fields
    function = _function(
        "State combine([[maybe_unused]] State earlier, [[maybe_unused]] State later)",
        combine.function,
        _members(["earlier", "later"], fields),
        _members(["both"], fields),
    )
    return _struct(COMBINE, [*_state("State", fields), *(function if has_function else ())])


@functools.lru_cache(maxsize=64)
def pullback_source(function: ScalarFunction, states: Sequence[PackType]) -> str:
    """Returns the struct PULLBACK for one of a Pullback's functions. It must follow COMBINE."""
    fields = function.inputs[2 * len(states) :]
    apply = _function(
        f"Both apply([[maybe_unused]] {STATE} earlier, [[maybe_unused]] {STATE} later, "
        "[[maybe_unused]] Cotangent cotangent)",
        function,
        _members(["earlier", "later"], states) + _members(["cotangent"], fields),
        _members(["both.earlier", "both.later"], fields),
    )
    both = "struct Both { Cotangent earlier, later; };"
    return _struct(PULLBACK, [*_state("Cotangent", fields), both, *apply])


def _members(names: Sequence[str], fields: Sequence[PackType]) -> list[str]:
    return [f"{name}.f{i}" for name in names for i in range(len(fields))]


def _struct(name: str, body: Sequence[str]) -> str:
    return f"struct {name} {{\n" + "".join(f"  {line}\n" for line in body) + "};\n"


def _state(name: str, fields: Sequence[PackType]) -> list[str]:
    # The widest types come first, so that the only padding is at the end.
    members = sorted(enumerate(fields), key=lambda each: -each[1].dtype.itemsize)
    lines = (f"  {c_type(field.dtype)} f{i}[{field.size}];" for i, field in members)
    return [f"struct {name} {{", *lines, "};"]


def _function(
    signature: str, function: ScalarFunction, inputs: Sequence[str], results: Sequence[str]
) -> list[str]:
    """Returns a function that gathers its results in a variable `both`, and returns that."""
    places = [
        f"{result}[{position}]"
        for result, nodes in zip(results, function.results, strict=True)
        for position in range(len(nodes))
    ]
    body = _block(quickened(function.nodes, function.results), inputs, places)
    if shorter := factored(function):
        guard = _block(shorter.guard, inputs, ["passes"])
        passing = _block(shorter.code, inputs, places)
        body = ["bool passes;", *guard, "if (passes)", *passing, "else", *body]
    body = [f"{signature.split()[0]} both;", *body, "return both;"]
    return [f"static JAXGPU_INLINE {signature} {{", *(f"  {line}" for line in body), "}"]


def _block(code: Code, inputs: Sequence[str], places: Sequence[str]) -> list[str]:
    """Returns a block of statements that assigns each number of the results to its place."""
    order, results = frugal_order(*code), itertools.chain(*code.results)
    lines = [
        *(emit.statement(index, code.nodes[index], inputs, "in_combine") for index in order),
        *(f"{x} = {emit.variable(node)};" for x, node in zip(places, results, strict=True)),
    ]
    return ["{", *(f"  {line}" for line in lines), "}"]
