"""This module writes FusedCode as a C++ function object, for the way in which a kernel calls it.

The kernel numbers the points of the domain with a few indices, and asks for some neighbouring
points at once. Both are put into the nodes before any text is written, so that the divisions which
find the coordinates mostly cancel, and so that neighbouring loads and stores can become vectors.
"""

import functools
import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from jaxgpu._program.expression import Argument, Defined, Definition
from jaxgpu._program.model import Scalar, read, write
from jaxgpu._program.sizes import VECTOR_BYTES
from jaxgpu._program.stub import c_type, template
from jaxgpu._scalar import emit
from jaxgpu._scalar.arrays.function import (
    ARGUMENT,
    CACHED_BYTES,
    LOAD,
    STORE,
    Array,
    FusedCode,
    input_buffer,
    output_buffer,
)
from jaxgpu._scalar.arrays.indices import (
    AFFINE,
    ALL,
    COORDINATE,
    INT64,
    QUOTIENT,
    REMAINDER,
    IndexGraph,
)
from jaxgpu._scalar.emit import variable
from jaxgpu._scalar.ir import INPUT, Node, reached

Hints: TypeAlias = tuple[bool, bool]
"""These are the two hints of load_hinted in csrc/cuda/intrinsics.cuh."""
NO_HINTS = False, False


@functools.lru_cache(maxsize=256)
def function_object(
    code: FusedCode,
    header: str,
    sizes: tuple[int, ...],
    width: int,
    hints: Hints = NO_HINTS,
) -> Defined:
    """Returns a C++ value whose call runs the code for `width` neighbouring points.

    The call takes an index below each of `sizes`, which together number such groups of points in
    row-major order. It then takes a pointer for each of `code.arrays`, to the numbers that a
    prologue gives or an epilogue takes. `hints` are for a prologue's arrays that are read just
    once, and an epilogue's stores. `header` has the caller.
    """
    graph = IndexGraph()
    indices = [graph.coordinate(axis, size, INT64) for axis, size in enumerate(sizes)]
    first = graph.affine([(graph.flattened(indices, sizes), width)])
    points = [
        code.function.replayed(graph, functools.partial(_at_point, code, graph, first, point))
        for point in range(width)
    ]
    roots = [x for results in points for x in results]
    if code.stored:  # A store that a crop never lets happen may have the address of another.
        roots = [x for x in roots if graph.nodes[x].operands[0] != graph.false]

    def load_hints(x: int) -> Hints:
        return hints if _is_read_once(code, graph.nodes[x].value[0]) else NO_HINTS

    writer = Writer(graph, code.loaded, code.stored, load_hints, hints[0])
    packs = [math.prod(shape[code.function.rank :]) for shape, _ in code.arrays]
    body = list(writer.statements(roots))
    taken = len(code.arrays) if code.stored else code.takes
    starts = np.cumsum([0] * (taken + 1) + packs[taken:])
    body += [
        f"x{i}[{point * size + j}] = narrowed<{c_type(dtype)}>({variable(node)});"
        for point, results in enumerate(points)
        for i, (size, (_, dtype)) in enumerate(zip(packs, code.arrays, strict=True))
        for j, node in enumerate(results[starts[i] : starts[i + 1]])
    ]
    parameters = [
        *(f"i64 i{axis}" for axis in range(len(sizes))),
        *(f"{'const ' * (i < taken)}{c_type(x.dtype)}* x{i}" for i, x in enumerate(code.arrays)),
    ]
    return writer.defined("Fused", header, method("void operator()", parameters, body))


def method(name: str, parameters: Sequence[str], body: Iterable[str]) -> list[str]:
    """Returns the lines of a constant method. `name` starts with the type of its result."""
    return [
        f"JAXGPU_INLINE {name}(",
        "    " + ", ".join(f"[[maybe_unused]] {each}" for each in parameters) + ") const {",
        *(f"  {statement}" for statement in body),
        "}",
    ]


def _at_point(
    code: FusedCode, graph: IndexGraph, first: int, point: int, node: Node, operands: list[int]
) -> int | None:
    """Replaces a node that depends on the point, and gives each access one flat offset."""
    if node.op == COORDINATE:
        return graph.unravelled(graph.shifted(first, point), code.domain)[int(node.value)]
    if node.op == INPUT:
        pack, position = node.value
        size = math.prod(code.arrays[pack].shape[code.function.rank :])
        return graph.add(node._replace(value=(pack, point * size + position)))
    if node.op == "select" and _pads_load_with_zero(graph, *operands):
        return operands[-1]
    return addressed(graph, code.loaded, code.stored, node, operands)


def _pads_load_with_zero(graph: IndexGraph, condition: int, if_false: int, if_true: int) -> bool:
    """Returns whether a selection only repeats what a load does where its guard is false."""
    load = graph.nodes[if_true]
    is_guarded = load.op == LOAD and graph.conjuncts(condition) <= graph.conjuncts(load.operands[0])
    return is_guarded and if_false == graph.constant(0, load.dtype)


def addressed(
    graph: IndexGraph,
    loaded: Sequence[Array],
    stored: Sequence[Array],
    node: Node,
    operands: list[int],
) -> int | None:
    """Adds a load or a store with one flat offset for its coordinates. Other nodes give None.

    Its value is the array's number, a constant, and the weights of its last operands.
    """
    if node.op not in (LOAD, STORE):
        return None
    count, arrays = (1, loaded) if node.op == LOAD else (2, stored)
    (shape, dtype), head = arrays[node.value], operands[:count]
    offset, size = graph.flattened(operands[count:], shape), math.prod(shape)
    # A load that cannot leave a cached array needs no guard.
    is_cached = node.op == LOAD and size * dtype.itemsize <= CACHED_BYTES
    if is_cached and graph.within(offset, size) == graph.true:
        head = [graph.true]
    # The terms of the offset are operands, since it is always added up in 64 bits.
    constant, weights = graph.as_sum(offset)
    value = node.value, constant, *weights.values()
    return graph.add(node._replace(operands=(*head, *weights), value=value))


class Writer:
    """A Writer turns nodes into the statements of one struct's methods, and gathers its fields.

    `load_hints` gives the hints for a LOAD node. With `stores_once`, the caches evict what is
    stored first. The arithmetic is that of the C++ `namespace`.
    """

    def __init__(
        self,
        graph: IndexGraph,
        loaded: Sequence[Array],
        stored: Sequence[Array],
        load_hints: Callable[[int], Hints] = lambda _: NO_HINTS,
        stores_once: bool = False,
        namespace: str = "branchless",
    ) -> None:
        self._graph, self._loaded, self._stored = graph, loaded, stored
        self._load_hints, self._stores_once, self._namespace = load_hints, stores_once, namespace
        self._fields: dict[str, Argument] = {}
        """This maps the declaration of each field to its value."""

    def defined(self, prefix: str, header: str, members: Iterable[str]) -> Defined:
        """Returns a value of the struct, once all its `members` have been written."""
        members = list(members)
        lines = [*(f"{declaration};" for declaration in self._fields), *members]
        text = "".join(f"  {line}\n" for line in lines)
        name = f"{prefix}_{hashlib.sha256(text.encode()).hexdigest()[:12]}"
        definition = Definition(("cuda/fused.cuh", header), f"struct {name} {{\n{text}}};\n")
        return Defined(name, tuple(self._fields.values()), definition=definition)

    def statements(
        self, roots: Sequence[int], given: Mapping[int, str] | None = None, loads_first: bool = True
    ) -> Iterator[str]:
        """Yields the loads and the arithmetic, and then the stores.

        `given` has a C++ expression for each node that is not to be computed.
        """
        nodes, given = self._graph.nodes, given or {}
        order = reached(nodes, roots, given)
        vectors = self.vectors(x for x in order if x not in given)
        loads = [x for vector in vectors for x in vector if nodes[x].op == LOAD]
        firsts = {x: vector for vector in vectors for x in vector}
        done: set[int] = set()
        for x in reached(nodes, [*loads, *order], given) if loads_first else order:
            if x in given:
                yield self._defined(x, given[x])
            elif nodes[x].op == LOAD and x not in done:
                done.update(vector := firsts[x])
                yield f"const auto loaded{vector[0]} = {self.load(vector)};"
                for i, y in enumerate(vector):
                    yield self._defined(y, f"widened(loaded{vector[0]}.at[{i}])")
            elif nodes[x].op not in (LOAD, STORE):
                yield self._defined(x, self._expression(nodes[x]))
        yield from (self._store(vector) for vector in vectors if nodes[vector[0]].op == STORE)

    def array(self, access: int) -> Array:
        """Returns the array that a load or a store reaches."""
        node = self._graph.nodes[access]
        return (self._loaded if node.op == LOAD else self._stored)[int(node.value[0])]

    def vectors(self, nodes: Iterable[int]) -> list[list[int]]:
        """Groups the accesses among `nodes` into the longest runs that are known to be aligned."""
        groups = defaultdict[object, dict[int, int]](dict)
        for x in nodes:
            if (node := self._graph.nodes[x]).op in (LOAD, STORE):
                number, constant, *weights = node.value
                terms = node.operands[len(node.operands) - len(weights) :]
                groups[node.op, number, node.operands[0], terms, *weights][constant] = x
        vectors = []
        for group in groups.values():
            x = next(iter(group.values()))
            weights = self._graph.nodes[x].value[2:]
            longest = math.gcd(VECTOR_BYTES // self.array(x).dtype.itemsize, *weights)
            while group:
                start = min(group)
                count = math.gcd(longest, start)
                while not all(start + i in group for i in range(count)):
                    count //= 2
                vectors.append([group.pop(start + i) for i in range(count)])
        return vectors

    def _address(self, node: Node) -> str:
        number, constant, *weights = node.value
        if node.op == LOAD:
            name, buffer = f"in{number}", input_buffer(self._loaded, number)
            self._fields[f"const {c_type(buffer.dtype)}* {name}"] = read(buffer)
        else:
            name, buffer = f"out{number}", output_buffer(self._stored, number)
            self._fields[f"{c_type(buffer.dtype)}* {name}"] = write(buffer)
        terms = node.operands[len(node.operands) - len(weights) :]
        return f"{name}, {_sum('i64', terms, (constant, *weights))}"

    def load(self, vector: Sequence[int]) -> str:
        """Returns the expression for a `Run` of loads, in terms of their operands' variables."""
        node = self._graph.nodes[vector[0]]
        function = template("load_run", len(vector), *self._load_hints(vector[0]))
        return f"{function}({variable(node.operands[0])}, {self._address(node)})"

    def _store(self, vector: Sequence[int]) -> str:
        nodes = [self._graph.nodes[x] for x in vector]
        function = template("store_run", self._stores_once)
        numbers = ", ".join(variable(node.operands[1]) for node in nodes)
        return (
            f"{function}({variable(nodes[0].operands[0])}, {self._address(nodes[0])}, {numbers});"
        )

    def _defined(self, x: int, expression: str) -> str:
        return f"const {c_type(self._graph.nodes[x].dtype)} {variable(x)} = {expression};"

    def _expression(self, node: Node) -> str:
        dtype = c_type(node.dtype)
        if node.op == COORDINATE:
            return f"i{node.value}"
        if node.op == AFFINE:
            return _sum(dtype, node.operands, node.value)
        if node.op in (QUOTIENT, REMAINDER):
            sign = "/" if node.op == QUOTIENT else "%"
            return f"{dtype}(u{dtype[1:]}({variable(node.operands[0])}) {sign} {node.value}u)"
        if node.op == ALL:
            return " & ".join(map(variable, node.operands))
        if node.op == ARGUMENT:
            contents, serial = node.value
            words = np.frombuffer(contents.ljust(8, b"\0"), np.int64)
            names = [f"number{serial}_{i}" for i in range(len(words))]
            self._fields |= {f"i64 {n}": Scalar(int(w)) for n, w in zip(names, words, strict=True)}
            return f"from_words<{dtype}>({', '.join(names)})"
        if node.op == INPUT:
            return f"widened(x{node.value[0]}[{node.value[1]}])"
        return emit.expression(node, self._namespace)


def _sum(dtype: str, terms: Sequence[int], value: Sequence[int]) -> str:
    constant, *weights = value
    products = (
        f"{dtype}({variable(x)}) * {weight}" for x, weight in zip(terms, weights, strict=True)
    )
    return " + ".join([*products, str(constant)])


def _is_read_once(code: FusedCode, number: int) -> bool:
    """Returns whether an array has one load, which reads as many elements as the domain has."""
    loads = sum(node.op == LOAD and node.value == number for node in code.function.nodes)
    return (
        loads == 1
        and not code.stored
        and math.prod(code.loaded[number].shape) == math.prod(code.domain)
    )
