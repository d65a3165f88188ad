"""This module scans along an axis that is split over the devices of a mesh.

Every device finds the total of its own shard, gathers the other totals and scans them. That gives
its *carry*, which is the state that enters its shard, so only one step for each shard crosses
between devices. The operations that the functions bind are passed in as arguments, because the
modules that define them import this one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu._mesh.shards import DeviceGroup, Shard, aligned, replaced, split_of
from jaxgpu._mesh.types import vary_alike
from jaxgpu._program.sizes import ceil_div
from jaxgpu._runtime.operation import Operation
from jaxgpu._scan.chunks import ChunkTotal, states_after
from jaxgpu._scan.functions import FUNCTIONS, compute_dtype
from jaxgpu._scan.gains import RoundedGain
from jaxgpu._scan.params import CumulativeParams, RecurrenceParams, ScanParams, present
from jaxgpu._scan.steps import at_first_step, delayed, last_step

# The loop over totals is unrolled this far, so that XLA makes one kernel for the devices of a node.
_UNROLLED_SHARDS = 8


@dataclass(frozen=True)
class Carries:
    """A Carries value exchanges the totals of a split axis, as one device sees that axis."""

    split: DeviceGroup
    axis: int
    reverse: bool
    length: int
    """The whole axis has this many steps, without its padding."""

    @classmethod
    def of(cls, operands: Sequence[Shard], axis: int, reverse: bool) -> "Carries":
        split = split_of(operands, axis)
        assert split is not None
        return cls(split, axis, reverse, max(x.shape[axis] for x in operands))

    @property
    def shard_steps(self) -> int:
        return ceil_div(self.length, self.split.count)

    @property
    def shards(self) -> int:
        """This many shards hold steps. Any shards after them hold only padding."""
        return ceil_div(self.length, self.shard_steps)

    def is_first(self) -> jax.Array:
        """Returns whether this device has the first step in the direction of travel."""
        return self.split.index() == (self.shards - 1 if self.reverse else 0)

    def leading_padding(self) -> jax.Array | None:
        """Returns how many steps of padding this device meets first, or None if no device does."""
        padding = -self.length % self.shard_steps
        return jnp.where(self.is_first(), padding, 0) if self.reverse and padding else None

    def gathered(self, total: jax.Array) -> jax.Array:
        """Returns every shard's `total`, as an array with one step for each shard."""
        totals = self.split.gather(total, self.axis)
        return lax.slice_in_dim(totals, 0, self.shards, axis=self.axis)

    def entering(self, scanned: jax.Array) -> jax.Array:
        """Returns this shard's carry from the scanned totals. The first shard's has no meaning."""
        index = self.split.index() + (1 if self.reverse else -1)
        return lax.dynamic_slice_in_dim(scanned, index, 1, self.axis)

    def states_after_shards(
        self,
        gain: RoundedGain | jax.Array,
        value: jax.Array,
        resets: jax.Array | None,
        initial: jax.Array | None,
        adds_terms: bool,
    ) -> jax.Array:
        """Returns the state of a product or recurrence after each shard.

        `gain` and `value` are this shard's total, as in a ChunkTotal.
        """
        gain, value = jax.tree.map(self.gathered, (gain, value))
        restarts = at_first_step(value, self.axis, self.reverse) & (initial is None)
        if resets is not None:
            restarts |= self.gathered(resets.any(self.axis, keepdims=True))
        totals = jax.tree.map(
            lambda x: jnp.moveaxis(x, self.axis, 0), ChunkTotal(gain, value, restarts)
        )
        start = totals.value[0] if initial is None else initial.squeeze(self.axis)
        states = states_after(totals, start, adds_terms, self.reverse, _UNROLLED_SHARDS)
        return jnp.moveaxis(states, 0, self.axis)


def shard_total(
    last_state: Operation[RecurrenceParams],
    a: jax.Array,
    b: jax.Array,
    initial: jax.Array | None,
    resets: jax.Array | None,
    scan: ScanParams,
    transposed: bool = False,
) -> tuple[jax.Array, RoundedGain | jax.Array]:
    """Returns the last state of a recurrence on this device, and the product of its gates.

    The product has no meaning for a line that has a reset or an initial state.
    """
    params = RecurrenceParams(
        scan.axis, scan.reverse, scan.method, transposed, initial is not None, returns_last=True
    )
    last, *gain = last_state.bind(present(a, b, initial, resets), params)
    if gain:
        return last, RoundedGain(*gain)
    steps = replaced(a.shape, scan.axis, b.shape[scan.axis])
    return last, jnp.prod(jnp.broadcast_to(a, steps), scan.axis, last.dtype, keepdims=True)


def recurrence(
    operation: Operation[RecurrenceParams],
    last_state: Operation[RecurrenceParams],
    operands: Sequence[Shard],
    params: RecurrenceParams,
) -> list[Shard]:
    """Returns this device's results of a recurrence.

    A whole shard acts as one step, whose gate is the shard's gain and whose term is its last state.
    """
    axis, reverse = params.axis, params.reverse
    carries = Carries.of(operands, axis, reverse)
    gates, terms, state, flags = params.unpack(aligned(operands, [axis]))
    if carries.length % carries.split.count:  # Each step of padding needs a gate of 1 and no reset.
        gates = gates.along(terms, axis)
        flags = None if flags is None else flags.along(terms, axis)
    a, b = gates.padded_with(1, axis).data, terms.padded_with(0, axis).data
    initial = None if state is None else state.data
    resets = None if flags is None else flags.padded_with(False, axis).data
    if not params.has_initial and not params.transposed:  # The first gate need not be finite.
        first = terms.positions(axis) == (carries.length - 1 if reverse else 0)
        resets = first if resets is None else resets | first
    total, gain = shard_total(last_state, a, b, None, resets, params, params.transposed)
    start = jnp.zeros_like(total) if initial is None else initial

    def carry(states: jax.Array) -> jax.Array:
        return jnp.where(carries.is_first(), start, carries.entering(states))

    def passed_on(_: int, states: jax.Array) -> jax.Array:
        totals = shard_total(last_state, a, b, carry(states), resets, params, params.transposed)
        return carries.gathered(totals[0])

    given_resets = None if flags is None else resets
    states = carries.states_after_shards(gain, total, given_resets, initial, adds_terms=True)
    # A shard with an infinite gate is not an affine map. The states then pass from device to
    # device in a loop, each of whose iterations gets one more of them right.
    if isinstance(gain, RoundedGain):
        is_infinite = jnp.isinf(carries.gathered(gain.mantissa)).any()
        states = lax.fori_loop(0, jnp.where(is_infinite, carries.shards, 0), passed_on, states)
    local = replace(params, has_initial=True, returns_last=False)
    (data,) = operation.bind(vary_alike(present(a, b, carry(states), resets)), local)
    y = terms._replace(data=data)
    return [y, y.reduced(axis, last_step(states, axis, reverse))] if params.returns_last else [y]


def cumulative(
    operation: Operation[CumulativeParams],
    last_state: Operation[RecurrenceParams],
    operands: Sequence[Shard],
    params: CumulativeParams,
) -> Shard:
    """Returns this device's result of a cumulative function."""
    axis, reverse = params.axis, params.reverse
    carries = Carries.of(operands, axis, reverse)
    x, flags = params.unpack(aligned(operands, [axis]))
    dtype = compute_dtype(x.data.dtype, params.dtype)
    identity = FUNCTIONS[params.function].identity(dtype)
    resets = None if flags is None else flags.padded_with(False, axis).data
    values = x.padded_with(identity, axis, dtype).data
    inclusive = replace(params, exclusive=False, dtype=dtype)
    if params.function == "cumprod" and dtype.kind in "fc":
        y, carry = _product_from_carry(operation, last_state, values, resets, carries, inclusive)
    else:
        y, carry = _scan_then_add_carry(operation, values, resets, carries, inclusive)
    if params.exclusive:
        start = np.asarray(identity, dtype)
        y = delayed(y, jnp.where(carries.is_first(), start, carry), axis, reverse)
        y = y if resets is None else jnp.where(resets, start, y)
    return x._replace(data=y.astype(params.dtype))


def _scan_locally(
    operation: Operation[CumulativeParams],
    x: jax.Array,
    resets: jax.Array | None,
    params: CumulativeParams,
) -> jax.Array:
    return operation.bind(vary_alike(present(x, resets)), params)[0]


def _scan_then_add_carry(
    operation: Operation[CumulativeParams],
    x: jax.Array,
    resets: jax.Array | None,
    carries: Carries,
    params: CumulativeParams,
) -> tuple[jax.Array, jax.Array]:
    """Returns this device's shard of an inclusive scan, and the carry that enters the shard.

    The shard is scanned alone, and its carry is then combined with the steps before any reset.
    """
    function, dtype = FUNCTIONS[params.function], params.dtype
    scan = partial(_scan_locally, operation)
    last = partial(last_step, axis=params.axis, reverse=params.reverse)
    y = scan(x, resets, params)
    ignores_carry, shard_has_reset = carries.is_first(), None
    if resets is not None:
        since_reset = scan(resets, None, replace(params, function="cummax", dtype=resets.dtype))
        ignores_carry = ignores_carry | since_reset
        shard_has_reset = carries.gathered(last(since_reset))
    carry = carries.entering(scan(carries.gathered(last(y)), shard_has_reset, params))
    pair = (z.astype(np.uint8 if dtype == np.bool_ else dtype) for z in (carry, y))
    combined = function.exactly(function.combine, *pair).astype(dtype)
    return jnp.where(ignores_carry, y, combined), carry


def _product_from_carry(
    operation: Operation[CumulativeParams],
    last_state: Operation[RecurrenceParams],
    x: jax.Array,
    resets: jax.Array | None,
    carries: Carries,
    params: CumulativeParams,
) -> tuple[jax.Array, jax.Array]:
    """Returns this device's shard of an inclusive product of floats, and the shard's carry.

    The product of a shard alone may leave the range of floats, so the carry multiplies the shard's
    first step before the scan.
    """
    x = x.astype(params.dtype)
    # With these terms, the last state of a recurrence is the product since the last reset.
    terms = x if resets is None else jnp.where(resets, x, 0)
    total, gain = shard_total(last_state, x, terms, None, resets, params)
    states = carries.states_after_shards(
        gain, total, resets, jnp.ones_like(total), adds_terms=False
    )
    carry = carries.entering(states)
    takes_carry = at_first_step(x, params.axis, params.reverse) & ~carries.is_first()
    takes_carry = takes_carry if resets is None else takes_carry & ~resets
    return _scan_locally(operation, jnp.where(takes_carry, carry * x, x), resets, params), carry
