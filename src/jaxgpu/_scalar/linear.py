"""This module transposes a scalar function that is linear in some inputs, and drops its zeros.

Both follow JAX's conventions. The transpose does not conjugate, and a zero that is known to be one
stays zero even where it is multiplied by an infinity.
"""

from collections.abc import Container, Iterator

from jaxgpu._scalar.ir import CONSTANT, INPUT, Graph, Node, ScalarFunction, Unsupported

# Each of these operations is its own transpose.
_SYMMETRIC = ("neg", "conj", "to_float16", "to_bfloat16")
# The result of each of these is zero if all its numeric operands are.
_KEEP_ZERO = (*_SYMMETRIC, "add", "sub", "select", "cast", "real", "imag", "complex")


def transposed(function: ScalarFunction, fixed: int) -> ScalarFunction:
    """Transposes a function in all but its first `fixed` inputs, or raises Unsupported.

    The new function takes those inputs and a cotangent for each result. It returns a cotangent for
    each of the other inputs.
    """
    graph, nodes = Graph(), function.nodes
    copies: dict[int, int] = {}  # This has the nodes that depend on no linear input.
    for index, node in enumerate(nodes):
        is_linear_input = node.op == INPUT and node.value[0] >= fixed
        if not is_linear_input and all(operand in copies for operand in node.operands):
            operands = tuple(copies[operand] for operand in node.operands)
            copies[index] = graph.add(node._replace(operands=operands))

    sums: dict[int, int] = {}

    def add_to(index: int, term: int) -> None:
        if index not in copies:
            sums[index] = graph.apply("add", sums[index], term) if index in sums else term

    for pack, results in enumerate(function.results):
        for position, index in enumerate(results):
            add_to(index, graph.add(Node(INPUT, nodes[index].dtype, (), (fixed + pack, position))))
    found: dict[tuple[int, int], int] = {}
    for index, node in reversed(list(enumerate(nodes))):
        if index in sums and node.op == INPUT:
            found[node.value] = sums[index]
        elif index in sums:
            known = list(map(copies.get, node.operands))
            terms = _terms(graph, node, sums[index], known, nodes[node.operands[0]])
            for position, term in terms:
                add_to(node.operands[position], term)
    cotangents = [
        [found.get((pack, position), graph.constant(0, dtype)) for position in range(size)]
        for pack, (dtype, size) in list(enumerate(function.inputs))[fixed:]
    ]
    inputs = (*function.inputs[:fixed], *function.result_types)
    return graph.function(inputs, {i: i for i in range(len(inputs))}, cotangents)


def _terms(
    graph: Graph, node: Node, cotangent: int, known: list[int | None], first: Node
) -> Iterator[tuple[int, int]]:
    """Yields the position and the cotangent of a node's operands.

    `known` has the node of each operand that is not linear, and `first` is the first operand.
    """
    op, apply, zero = node.op, graph.apply, graph.constant(0, node.dtype)
    if op in _SYMMETRIC:
        yield 0, apply(op, cotangent)
    elif op in ("add", "sub"):
        yield from enumerate([cotangent, cotangent if op == "add" else apply("neg", cotangent)])
    elif op in ("mul", "div") and known[1] is not None:
        yield 0, apply(op, cotangent, known[1])
    elif op == "mul" and known[0] is not None:
        yield 1, apply(op, known[0], cotangent)
    elif op == "select" and known[0] is not None:
        yield 1, apply(op, known[0], cotangent, zero)
        yield 2, apply(op, known[0], zero, cotangent)
    elif op == "cast" and node.dtype.kind in "fc":
        yield 0, apply(op, cotangent, dtype=first.dtype)
    elif op == "real":
        yield 0, apply("complex", cotangent, zero)
    elif op == "imag":
        yield 0, apply("complex", zero, apply("neg", cotangent))
    elif op == "complex":
        yield from enumerate([apply("real", cotangent), apply("neg", apply("imag", cotangent))])
    else:
        raise Unsupported(f"the derivative of the function is not linear, because of its {op}")


def with_zeros(function: ScalarFunction, zeros: Container[int]) -> ScalarFunction:
    """Returns the function for the case that some inputs are zero. It no longer reads those."""
    graph = Graph()
    copies: list[int] = []
    for node in function.nodes:
        node = node.renumbered(copies)
        is_zero = node.op == INPUT and node.value[0] in zeros
        copies.append(graph.constant(0, node.dtype) if is_zero else _simplified(graph, node))
    results = [[copies[index] for index in pack] for pack in function.results]
    return graph.function(function.inputs, {i: i for i in range(len(function.inputs))}, results)


def _simplified(graph: Graph, node: Node) -> int:
    """Adds a node to the graph, unless a zero among its operands makes that needless."""
    op, operands = node.op, node.operands[node.op == "select" :]
    zero = [is_zero(graph.nodes[operand]) for operand in operands]
    if not any(zero):
        return graph.add(node)
    if op == "mul" or (op == "div" and zero[0]) or (op in _KEEP_ZERO and all(zero)):
        return graph.constant(0, node.dtype)
    if op == "add" or (op == "sub" and zero[1]):
        return operands[zero[0]]
    return graph.add(node)


def is_zero(node: Node) -> bool:
    return node.op == CONSTANT and not any(node.value)
