"""This module computes the variables of a body outside its kernels, for all the steps at once."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray

from jaxgpu._loop.body import Body, upstream
from jaxgpu._mesh.types import broadcast
from jaxgpu._scalar.lowering.equations import Variable


class Maker(Protocol):
    """A Maker computes some variables from others, in place of their own equations."""

    @property
    def operands(self) -> Collection[Variable]: ...

    @property
    def results(self) -> Collection[Variable]: ...

    def run(self, *arrays: jax.Array) -> list[jax.Array]: ...


def stacked(aval: ShapedArray, length: int) -> ShapedArray:
    spec = aval.sharding.spec
    sharding = aval.sharding.update(spec=spec.update(partitions=(None, *spec)))
    result: ShapedArray = aval.update(shape=(length, *aval.shape), sharding=sharding)
    return result


class Values:
    """Values hold an array for each variable that is known so far, and compute more on demand."""

    def __init__(
        self, body: Body, given: Mapping[Variable, Any], makers: Iterable[Maker] = ()
    ) -> None:
        self._body, self.known = body, dict(given)
        self._makers = {y: maker for maker in makers for y in maker.results}

    def order(self, wanted: Iterable[Variable]) -> list[Variable]:
        """Lists the variables that some others need, each after those that it needs itself."""
        return list(upstream(wanted, self._sources))

    def of(self, x: Variable) -> Any:
        for y in self.order([x]):
            if y not in self.known:
                self.known = self._computed(y) | self.known
        return self.known[x]

    def stack(self, x: Variable) -> Any:
        """Returns the stack of a variable, which is a broadcast unless the variable is stepwise."""
        if x in self._body.stepwise:
            return self.of(x)
        return broadcast(jnp.expand_dims(self.of(x), 0), stacked(x.aval, self._body.length))

    def _sources(self, x: Variable) -> Sequence[Variable]:
        if x in self.known:
            return ()
        return list(self._makers[x].operands) if x in self._makers else self._body.sources(x)

    def _computed(self, x: Variable) -> dict[Variable, Any]:
        stepwise = self._body.stepwise
        if maker := self._makers.get(x):
            return dict(zip(maker.results, maker.run(*map(self.of, maker.operands)), strict=True))
        if equation := x.producer:
            axes = [0 if each in stepwise else None for each in equation.inputs]
            run = jax.vmap(equation.run, axes) if x in stepwise else equation.run
            return dict(
                zip(equation.outputs or [x], run(*map(self.of, equation.inputs)), strict=True)
            )
        assert x.known is not None
        if x.is_iota and np.array_equal(x.known, np.arange(x.aval.size)):
            return {x: lax.iota(x.aval.dtype, x.aval.size)}
        return {x: np.asarray(x.known, x.aval.dtype)}
