"""This module lets a transform or a convolution write a result over an operand that is then dead.

A custom call's results never share memory with its operands unless the call says so. XLA would
therefore copy a loop's carry at every step, where its own elementwise code works in place.
Elsewhere working in place saves memory. A call says so only if it has read each element of the
operand for the last time before it writes there.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from jax.extend.core import JaxprEqn, Var

from jaxgpu import _compat
from jaxgpu._conv.problem import Form
from jaxgpu._fft.cuda.kernels import FftLaunch
from jaxgpu._jaxprs import opened
from jaxgpu._program.model import Binding, Program, Role
from jaxgpu._program.target import Target
from jaxgpu._rewrite.fusion.code import array_of, bytes_of, is_ours, variables
from jaxgpu._rewrite.fusion.primitive import FUSED, FusedParams
from jaxgpu._runtime.primitive import OPERATIONS, params_of
from jaxgpu._scalar.arrays.function import LOAD, STORE, ArrayFunction
from jaxgpu._scalar.arrays.pull import Puller
from jaxgpu._scalar.arrays.push import Pusher
from jaxgpu._scalar.ir import reached


def carried(loop: JaxprEqn, body: Any) -> dict[int, int]:
    """Maps each operand of a loop's body that is a carry to its result, by their positions."""
    own = loop.params.get({"scan": "jaxpr", "while": "body_jaxpr"}.get(loop.primitive.name, ""))
    if own is None or opened(own)[0] is not body:
        return {}
    if loop.primitive.name == "scan":
        first, count = _compat.scan_counts(loop)
    else:
        first, count = loop.params["body_nconsts"], len(body.outvars)
    return {first + index: index for index in range(count)}


def in_place(
    equations: Sequence[JaxprEqn],
    calls: Sequence[JaxprEqn],
    results: Sequence[Any],
    carries: Mapping[Var, Any],
    target: Target,
) -> list[JaxprEqn]:
    """Returns the equations, with each of `calls` working in place if that is safe and pays."""
    makers = {y: equation for equation in equations for y in equation.outvars}
    readers = defaultdict[Var, set[int]](set)
    for equation in equations:
        for x in variables(equation.invars):
            readers[x].add(id(equation))
    leaving = set(variables(results))

    def is_dead_after(x: Var, call: JaxprEqn) -> bool:
        """Returns whether all other readers must run before the call. If not, XLA would copy."""
        others, waiting, seen = readers[x] - {id(call)}, [call], set()
        while others and waiting:
            for y in variables(waiting.pop().invars):
                if y in makers and y is not x and id(makers[y]) not in seen:
                    seen.add(id(makers[y]))
                    waiting.append(makers[y])
            others -= seen
        return not others and x not in leaving and variables(call.invars).count(x) == 1

    def pairs(call: JaxprEqn) -> Iterator[tuple[Var, Var]]:
        for x in variables(call.invars):
            for y in call.outvars:
                is_own = x in makers and is_ours(makers[x]) and y not in leaving
                is_alike = array_of(x) == array_of(y)
                if is_alike and (carries.get(x) is y or is_own) and is_dead_after(x, call):
                    yield x, y

    changed = {}
    for call in calls:
        found = (_updating(call, x, y, x in carries, target) for x, y in pairs(call))
        changed[id(call)] = next(filter(None, found), call)
    return [changed.get(id(equation), equation) for equation in equations]


def _updating(call: JaxprEqn, x: Var, y: Var, is_carry: bool, target: Target) -> JaxprEqn | None:
    """Returns a call that writes `y` over `x`, or None if that is not safe or does not pay."""
    avals: list[Any] = [each.aval for each in call.invars]
    params = params_of(call)
    if call.primitive is not FUSED.primitive:
        arrays = tuple(map(array_of, call.invars))
        params = FusedParams(OPERATIONS[call.primitive].name, params, arrays, (), None, ())
    sites = params.operation.fusion_sites(params.operand_types, params.params)
    if sites.is_staged or params.line_sum or not sites.results or not (is_carry or params.epilogue):
        return None
    if not params.epilogue:
        pusher = Pusher(Puller(lambda _: None, {}), [y], sites.rank)
        stores = ArrayFunction.of(pusher.graph, pusher.stores(y, 0), sites.results, sites.rank)
        params = replace(params, epilogue=stores, stored=tuple(params.results))
    operand, result = call.invars.index(x), call.outvars.index(y)
    params = replace(params, update=(operand, result))
    program = FUSED.plan_apart(avals, target, params)
    before = OPERATIONS[call.primitive].plan(avals, target, params_of(call))
    growth = program.statistics.workspace_bytes - before.statistics.workspace_bytes
    if not _is_safe(program, params, operand, result) or (
        2 * growth > bytes_of(x) and not is_carry
    ):
        return None
    updating: JaxprEqn = call.replace(primitive=FUSED.primitive, params={"params": params})
    return updating


def _is_safe(program: Program, params: FusedParams, operand: int, result: int) -> bool:
    """Returns whether a Program has read each element of an operand before it overwrites that.

    Only the last launch may write the result. If it also reads the operand, each element must be
    read by the thread that writes it, or in the prologue of the transform that writes it.
    """
    x, y = program.with_role(Role.INPUT)[operand], program.with_role(Role.OUTPUT)[result]
    *earlier, last = program.launches
    assert isinstance(last, FftLaunch)
    assert params.epilogue
    if any(binding.buffer == y for launch in earlier for binding in launch.bindings):
        return False
    if Binding(x, writes=False) not in last.bindings:
        return True
    number, shape = operand - len(params.plain), params.stored[result].shape
    stores = _accesses(params.epilogue, STORE, result)
    if loads := _accesses(params.epilogue, LOAD, number):
        # A thread then reads only what it goes on to write, and it must write that just once.
        if last.repeats_stores or len(stores) > 1 or {at for _, at in loads} != {stores[0][1]}:
            return False
        if not {node for node, _ in loads} <= set(reached(params.epilogue.nodes, [stores[0][0]])):
            return False
    loading = [each for each in params.prologues if _accesses(each, LOAD, number)]
    if number >= 0 and not loading:
        return True
    # A block, or a pipeline's group, loads some whole transforms before it stores any of them.
    is_cut = last.in_strips or getattr(params.params, "form", Form.RESPONSE) is not Form.RESPONSE
    batch = [i for i, size in enumerate(shape) if size > 1 and i not in params.params.axes]
    accesses = [(params.epilogue, at) for _, at in stores]
    accesses += [(each, at) for each in loading for _, at in _accesses(each, LOAD, number)]
    return (
        not (earlier or is_cut)
        and all(array.shape == shape for array in (params.operands[0], *params.results))
        and all(each.is_coordinate(at[axis], axis) for each, at in accesses for axis in batch)
    )


def _accesses(function: ArrayFunction, op: str, number: int) -> list[tuple[int, tuple[int, ...]]]:
    """Lists the index and the coordinates of each load or store of one array."""
    wanted = (
        (node, at) for node, at in function.accesses() if (node.op, node.value) == (op, number)
    )
    return [(function.nodes.index(node), at) for node, at in wanted]
