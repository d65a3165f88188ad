"""This module writes a loop's phases as the `Body` that the kernels in csrc/cuda/loop/ call.

    fetch, prepare     load a step's inputs, and compute from them what needs no state
    fetch_shared       loads the inputs that all the columns of a row have in common
    step               advances the state
    fetch_late, put    load what only the results need, and compute and store those

`hold` computes what is the same at every step, `start` gives the first state, and `finish` stores
the last. Each method takes a row and a column, and those of a step take the step's number first.
"""

from collections.abc import Iterable, Mapping, Sequence

from jaxgpu._loop.cuda.phases import Phases
from jaxgpu._program.expression import Defined
from jaxgpu._program.stub import c_type, template
from jaxgpu._scalar.arrays.cuda import NO_HINTS, Writer, method
from jaxgpu._scalar.arrays.function import LOAD
from jaxgpu._scalar.emit import variable
from jaxgpu._scalar.ir import INPUT

_LANE = ["i64 i1", "i64 i2"]
_POINT = ["i64 i0", *_LANE]
_HELD = "const Held& held"
# A load with a hint is volatile, so the compiler cannot lift it out of the loop and then spill it.
_REPEATED = False, True


def body_of(phases: Phases, header: str) -> Defined:
    return _Source(phases).defined(header)


class _Source:
    def __init__(self, phases: Phases) -> None:
        self._phases, self._code, self._nodes = phases, phases.code, phases.code.graph.nodes
        self._repeated: set[int] = set()
        self._writer = Writer(
            self._code.graph,
            self._code.memory.loaded,
            self._code.memory.params.stored,
            lambda x: _REPEATED if x in self._repeated else NO_HINTS,
            namespace="as_written",
        )
        self._lines: list[str] = []

    def defined(self, header: str) -> Defined:
        phases, (starts, nexts, stores, finals) = self._phases, self._code.roots
        numbers = (f"{c_type(self._nodes[x].dtype)} at{i}" for i, x in enumerate(starts))
        self._struct("State", numbers)
        state = {x: f"state.at{n.value}" for x, n in enumerate(self._nodes) if n.op == INPUT}
        self._method("State start", _LANE, starts, {}, map(variable, starts))
        self._method("void finish", [*_LANE, "const State& state"], finals, state)
        held, ins, outs = (
            self._numbers(*each)
            for each in [("Held", phases.held), ("In", phases.ins), ("Out", phases.outs)]
        )
        self._method("Held hold", _LANE, list(held), {}, map(variable, held))
        raw = self._fetch("Raw", "fetch", phases.raw)
        shared = self._fetch("Shared", "fetch_shared", phases.shared)
        late = self._fetch("Late", "fetch_late", phases.late)
        parameters = [*_POINT, _HELD, "const Raw& raw"]
        self._method("In prepare", parameters, list(ins), held | raw, map(variable, ins))
        parameters = [*_POINT, _HELD, "const Late& late", "const Out& out"]
        self._method("void put", parameters, stores, held | late | outs)
        self._repeated = {x for x in phases.stepped if self._nodes[x].op == LOAD}
        self._method(
            "Out step",
            [*_POINT, _HELD, "const In& in", "const Shared& shared", "State& state"],
            [*nexts, *outs],
            held | ins | shared | state,
            map(variable, outs),
            f"state = {{{', '.join(map(variable, nexts))}}};",
        )
        return self._writer.defined("Body", header, self._lines)

    def _struct(self, name: str, fields: Iterable[str]) -> None:
        self._lines.append(f"struct {name} {{ {''.join(f'{each}; ' for each in fields)}}};")

    def _numbers(self, name: str, nodes: Sequence[int]) -> dict[int, str]:
        """Defines a struct of nodes, and returns where each lies. The widest come first."""
        nodes = sorted(nodes, key=lambda x: -self._nodes[x].dtype.itemsize)
        self._struct(name, (f"{c_type(self._nodes[x].dtype)} {variable(x)}" for x in nodes))
        return {x: f"{name.lower()}.{variable(x)}" for x in nodes}

    def _fetch(self, name: str, function: str, loads: Sequence[int]) -> dict[int, str]:
        """Defines a struct of loads and the method that fills it, and returns where each lies.

        The numbers stay as memory holds them, since converting one would wait for it.
        """
        writer = self._writer
        vectors = writer.vectors(loads)
        vectors.sort(key=lambda run: -len(run) * writer.array(run[0]).dtype.itemsize)
        types = (template("Run", c_type(writer.array(run[0]).dtype), len(run)) for run in vectors)
        self._struct(name, (f"{each} run{i}" for i, each in enumerate(types)))
        addresses = [x for run in vectors for x in self._nodes[run[0]].operands]
        self._method(f"{name} {function}", _POINT, addresses, {}, map(writer.load, vectors))
        return {
            x: f"widened({name.lower()}.run{i}.at[{position}])"
            for i, run in enumerate(vectors)
            for position, x in enumerate(run)
        }

    def _method(
        self,
        name: str,
        parameters: Sequence[str],
        roots: Sequence[int],
        given: Mapping[int, str],
        results: Iterable[str] | None = None,
        *last: str,
    ) -> None:
        body = [*self._writer.statements(roots, given, loads_first=False), *last]
        body += [] if results is None else [f"return {{{', '.join(results)}}};"]
        self._lines += method(name, parameters, body)
