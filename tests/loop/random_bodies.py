"""This module makes random bodies of loops, whose values are exact in any order.

Every number is a small integer in whatever type it has, since a remainder ends each update. Axes
have names: "a", "b" and "c" are lanes, and "k" and "m" lie within a lane's state. The carries come
in *groups*. Those of one group have the same lanes and read each other, and they may read any
mixing of the earlier groups. A program that has a recurrent mixing says that it may stay with XLA.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu._dtypes import is_inexact
from jaxgpu._loop.tuning import Tuning
from tests.fusion.neighbours import HALVES, Draw, along_axis

_LANES, _STATE = "abc", "km"
_INEXACT = {"_scanned", "_arithmetic", "_function", "_cast", "_masked", "_mapped"}
_einsum = partial(jnp.einsum, precision="highest")


def _name(function):
    return getattr(function, "func", function).__name__


class ExactDraw(Draw):
    """This Draw makes small integers, and only such code around a loop as keeps them exact."""

    is_compilable = True
    """This is cleared once the program has a loop that may have to stay with XLA."""

    def step(self, choices, *args):
        return super().step([each for each in choices if _name(each) not in _INEXACT], *args)

    def array(self, shape, dtype):
        kind = np.dtype(dtype).kind
        if kind == "c":
            return self.array(shape, self.real) + 1j * self.array(shape, self.real)
        return self.integers(shape, *{"b": (0, 1), "u": (0, 4)}.get(kind, (-3, 3)), dtype)

    def rewinder(self):
        """Returns a function that undoes all later choices, since JAX may trace a body twice."""
        state, count, steps = self._rng.bit_generator.state, len(self.makers), len(self.steps)
        args = self._args and list(self._args)

        def rewind():
            self._rng.bit_generator.state, self._args = state, args and iter(args)
            del self.makers[count:], self.steps[steps:]

        return rewind

    def apply(self, **choices):
        """Calls one of some functions, and notes its name."""
        self.steps.append(self.one_of(*choices))
        return choices[self.steps[-1]]()

    def some_of(self, names, probability=0.5):
        return "".join(names[i] for i in self.order(len(names)) if self.chance(probability))


class _Named(NamedTuple):
    array: Any
    axes: str


def converted(x, dtype):
    dtype = np.dtype(dtype)
    if x.dtype.kind == "c" and dtype.kind != "c":
        x = x.real - x.imag
    if x.dtype.name in HALVES:
        x = jnp.round(x)
    if dtype.kind == "b":
        return x > 0
    return (x.astype("int32") if dtype.kind in "iu" else x).astype(dtype)


def _lanes_of(axes):
    return set(axes) - set(_STATE)


def _replaced(x, value, slope=1.0):
    """Returns `value`, with the derivative of `slope * x`."""
    return slope * x + lax.stop_gradient(value - slope * x) if is_inexact(x) else value


class Loop:
    """A Loop draws one loop. Its methods take and give arrays of the type `number`."""

    def __init__(self, draw, sizes, length, number):
        self.draw, self.sizes, self.length, self.number = draw, sizes, length, np.dtype(number)
        self.pool, self.keys = [], []

    def shape(self, axes):
        return tuple(self.sizes[name] for name in axes)

    def some_axes(self, lanes):
        """Returns `lanes` and perhaps some axes of a state, mostly in that order."""
        axes = lanes + self.draw.some_of(_STATE, 0.25)
        return self.draw.some_of(axes, 1) if self.draw.chance(0.3) else axes

    def some_type(self):
        others = ["int32", "int8", "uint16", "bool", self.draw.real, self.draw.complex]
        others += HALVES * (not self.draw.is_smooth)
        return np.dtype(self.draw.one_of(*others) if self.draw.chance(0.3) else self.number)

    def bounded(self, x):
        """Returns small integers. Their derivatives shrink, so that a long loop's stay finite."""
        if x.dtype.kind == "c":
            return lax.complex(self.bounded(x.real), self.bounded(x.imag))
        y = x if x.dtype == bool else lax.rem(x, x.dtype.type(5))
        return _replaced(x, y, 1 / 8) if self.draw.is_smooth else y

    def fitted(self, x, axes):
        """Sums the axes that `x` has too many, and leaves size 1 for those that it lacks."""
        kept, y = "".join(name for name in axes if name in x.axes), converted(x.array, self.number)
        if extra := [i for i, name in enumerate(x.axes) if name not in axes]:
            y = self.bounded(y.sum(extra, y.dtype))
        y = y.transpose([[name for name in x.axes if name in axes].index(name) for name in kept])
        return jnp.expand_dims(y, [i for i, name in enumerate(axes) if name not in kept])

    def full(self, x, axes):
        return jnp.broadcast_to(x, self.shape(axes))

    def constant(self, axes):
        shape = self.shape(axes)
        if self.draw.chance(0.7):
            return self.draw.array(shape, self.number)
        values = np.random.default_rng(self.draw.between(0, 99)).integers(-2, 3, shape)
        return jnp.asarray(values, self.number)

    def term(self, axes, own=()):
        """Returns something that broadcasts to `axes`, from the pool or from a group's `own`."""
        draw = self.draw
        if own and draw.chance(0.4):
            return self.fitted(draw.one_of(*own), axes)
        if not self.pool or draw.chance(0.2):
            some = draw.some_of(axes)
            return self.fitted(_Named(self.constant(some), some), axes)
        if self.keys and draw.chance(0.3):
            key, shape = draw.one_of(*self.keys), self.shape(axes)
            return draw.apply(
                bits=lambda: jax.random.bits(key, shape, "uint32") % 4,
                coin=lambda: jax.random.bernoulli(jax.random.split(key)[1], 0.5, shape),
            ).astype(self.number)
        x = draw.one_of(*self.pool, *self.pool[-2:])
        return self.fitted(self.mixed(x) if _lanes_of(x.axes) and draw.chance(0.25) else x, axes)

    def mixed(self, x):
        """Mixes a lane axis of `x`."""
        draw, axes, y = self.draw, x.axes, converted(x.array, self.number)
        name = draw.one_of(*sorted(_lanes_of(axes)))
        axis, size = axes.index(name), self.sizes[name]
        twins = [each for each in _LANES if each != name and self.sizes[each] == size]
        if twins and draw.chance():
            other = draw.one_of(*twins)
            draw.steps.append("swap")
            # Short axes that are paired get unrolled, which may make the state too large.
            draw.is_compilable &= size > Tuning.small_axis
            swapped = _Named(y, axes.translate(str.maketrans(name + other, other + name)))
            if other in axes:
                return _Named(y + 2 * self.fitted(swapped, axes), axes)
            return swapped

        def centred():
            total = y.mean(axis, keepdims=True) * size
            return y - _replaced(total, jnp.round(total)).astype(y.dtype)

        y = draw.apply(
            roll=lambda: jnp.roll(y, draw.one_of(1, -2), axis),
            flip=lambda: jnp.flip(y, axis),
            mean=centred,
            most=lambda: y - y.max(axis, keepdims=True),
            first=lambda: y + y[along_axis(axis, slice(1))],
            dense=lambda: self.product(y, axes, name, self.constant(name * 2)),
            take=lambda: jnp.take(y, draw.integers((size,), 0, size - 1), axis, mode="clip"),
        )
        return _Named(self.bounded(y), axes)

    def product(self, x, axes, name, matrix):
        return _einsum(f"{axes},{name}z->{axes.replace(name, 'z')}", x, matrix)

    def within_state(self, x, axes, term):
        """Mixes an axis of the state."""
        draw, name = self.draw, self.draw.one_of(*sorted(set(axes) & set(_STATE)))
        axis, size = axes.index(name), self.sizes[name]

        def solved():
            rows = jnp.moveaxis(self.full(term(), axes), axis, -1)[..., None].astype(draw.real)
            matrix = jnp.tril(lax.rem(rows, draw.real.type(3)) * jnp.ones(size, draw.real), -1)
            right = jnp.moveaxis(x, axis, -1)[..., None].astype(draw.real)
            y = jnp.linalg.solve(matrix + jnp.eye(size, dtype=draw.real), right)[..., 0]
            return jnp.moveaxis(_replaced(y, jnp.round(y)), -1, axis).astype(x.dtype)

        def index():
            return jnp.argmax(self.full(term(), axes), axis, keepdims=True)

        return draw.apply(
            matrix=lambda: self.product(x, axes, name, self.constant(name * 2)),
            shift=lambda: jnp.roll(x, 1, axis),
            running=lambda: (
                lax.cummax(lax.stop_gradient(x), axis) - x.sum(axis, x.dtype, None, True)
            ),
            argmax=lambda: x + jnp.take_along_axis(x, index(), axis, "clip"),
            scatter=lambda: x.at[along_axis(axis, self.index(size))].add(1),
            entry=lambda: x.at[along_axis(axis, -1)].add(x[along_axis(axis, 0)]),
            solve=solved,
        )

    def changed(self, x, axes, own=()):
        """Applies an operation that mixes no lanes of `x` or of `own`."""
        draw, term = self.draw, partial(self.term, axes, own)
        if set(axes) & set(_STATE) and draw.chance():
            return self.within_state(x, axes, term)

        def nested(count):
            y = term()
            draw.is_compilable &= count < 30
            return lax.fori_loop(0, count, lambda _, x: self.bounded(2 * x + y), x)

        def branches(*functions):
            index = self.term("", () if _lanes_of(axes) else own).astype("int32")
            return lax.switch(index, functions, x, self.full(term(), axes))

        def called():
            weights = np.random.default_rng(0).integers(-2, 3, x.shape).astype(x.dtype)
            wrap = draw.one_of(jax.jit, jax.checkpoint)
            return wrap(lambda x, y: x * weights + y)(x, term())

        return draw.apply(
            call=called,
            add=lambda: x + term(),
            subtract=lambda: term() - 2 * x,
            affine=lambda: x * term() + term(),
            maximum=lambda: jnp.maximum(x, term()) + term(),
            where=lambda: jnp.where(term() > x, term(), x + 1),
            switch=lambda: branches(jnp.add, jnp.minimum, *[jnp.subtract] * draw.chance()),
            nested=lambda: nested(draw.one_of(*[2, 3] * 4, 35)),
        )

    def updated(self, carry, group):
        x, axes = carry
        y = self.full(converted(x, self.number), axes)
        if _lanes_of(axes) and self.draw.chance(0.06):
            self.draw.is_compilable = False
            y = self.full(self.fitted(self.mixed(self.draw.one_of(*group)), axes), axes) - y
        for _ in range(self.draw.between(1, 2)):
            y = self.changed(y, axes, group)
        y = converted(self.bounded(y), x.dtype)
        if x.dtype.kind == "c":
            return self.bounded(1j * x + y)
        if x.dtype.name in HALVES:
            # Each of these operations rounds. Some CPUs would fuse a bare product into the sum.
            return self.bounded(jnp.maximum(x * 1.3, -100) + y + 0.1)
        return y if x.dtype == self.number or x.dtype == bool else self.bounded(x * y + y + 1)

    def linear(self, carry, group):
        """Applies `h = a * h + b`, which may run in parallel over time. Few gates exceed 1."""
        draw, (h, axes) = self.draw, carry
        most = 2 if self.length < 8 and draw.chance(0.2) else 1
        gate = draw.one_of(
            lambda: jnp.clip(self.term(axes), -most, most),
            lambda: jnp.clip(self.term(""), -most, most),
            lambda: draw.one_of(1, -1),
        )()
        y = self.bounded(self.term(axes, group * draw.chance(0.2)))
        return draw.one_of(gate * h + y, y - h * gate, -(gate * (h - y)), h + y)

    def delayed(self, carry, group):
        alike = [x for x in (*self.pool, *group) if x.axes == carry.axes]
        return converted(self.draw.one_of(*alike).array, carry.array.dtype)

    def counted(self, carry, group):
        x = carry.array
        return ~x if x.dtype == bool else self.bounded(x + 2)

    def summand(self, axes):
        """Returns a sum over lanes, after some linear or other operations."""
        draw, source = self.draw, self.draw.one_of(*self.pool[-3:])
        wide = source.axes + "".join(name for name in axes if name not in source.axes)
        x, other = self.full(self.fitted(source, wide), wide), draw.some_of(wide, 0.7)
        kept = "".join(name for name in wide if name in axes)
        extra = [i for i, name in enumerate(wide) if name not in axes]
        y = draw.apply(
            summed=lambda: _einsum(f"{kept}->{axes}", x.sum(extra, x.dtype)),
            dot=lambda: _einsum(f"{wide},{other}->{axes}", x, self.full(self.term(other), other)),
        )
        for _ in range(draw.between(0, 2)):
            y = self.tail(y, axes)
        return y

    def tail(self, y, axes):
        draw, zero = self.draw, self.number.type(0)
        return draw.apply(
            scaled=lambda: y * self.constant(draw.one_of("", axes)),
            weighted=lambda: self.term(axes) * y,
            offset=lambda: self.term(axes) - y,
            halved=lambda: lax.div(2 * y if is_inexact(y) else y, self.number.type(2)),
            rectified=lambda: jnp.maximum(y, zero),
            narrowed=lambda: converted(y, draw.one_of("int8", "bool")).astype(y.dtype),
            padded=lambda: lax.pad(y, zero + 2, [(1, -1, 0)] * y.ndim),
            flipped=lambda: -jnp.flip(y),
        )

    def accumulated(self, carry, group):
        total, axes = carry
        term = partial(self.summand, axes)
        return self.draw.apply(
            plus=lambda: total + term(),
            minus=lambda: total - term(),
            both=lambda: term() + (total - term()),
            alternating=lambda: term() - total,
            record=lambda: jnp.maximum(total, term()),
        )

    def index(self, size):
        """Returns an index that may repeat, be negative, or lie outside `size`."""
        draw, i = self.draw, self.counter
        return draw.apply(
            in_turn=lambda: i,
            backwards=lambda: size - 2 - 3 * i,
            repeated=lambda: i // 2 - 2,
            by_data=lambda: self.term("").astype("int32") * 11 + i,
            narrow=lambda: (i * 7).astype(draw.one_of("uint8", "int8")),
        )

    def written(self, carry, group):
        (out, axes), draw = carry, self.draw
        axis, rest = axes.index("t"), axes.replace("t", "")
        y, i = self.full(self.term(rest), rest), self.index(self.sizes["t"])
        at, mode = out.at[along_axis(axis, i)], draw.one_of(None, "clip", "drop")
        draw.is_compilable &= not draw.is_smooth and self.sizes["t"] > Tuning.small_axis
        return draw.apply(
            set=lambda: at.set(y, mode=mode),
            update=lambda: lax.dynamic_update_index_in_dim(out, y, i, axis),
        )

    def result(self, carries):
        draw, axes = self.draw, self.some_axes(self.draw.some_of(self.lanes, 0.8))
        return draw.apply(
            latest=lambda: self.pool[-1].array,
            any=lambda: draw.one_of(*self.pool).array,
            old=lambda: draw.one_of(*carries),
            uniform=lambda: self.full(self.term(axes), axes),
            readout=lambda: self.changed(self.full(self.term(axes), axes), axes),
            fixed=lambda: draw.one_of(lambda: self.constant(axes), lambda: jnp.int32(7))(),
        )

    def stack(self, axes):
        """Returns one of the `xs`, which other code has computed with its steps on any axis."""
        draw, shape, dtype = self.draw, self.shape(axes), self.some_type()
        axis = draw.one_of(0, draw.between(0, len(shape)))
        shape = (*shape[:axis], self.length, *shape[axis:])
        x = draw.produce(shape, self.number, draw.one_of(0, 0, 1, 1, 2))
        x = self.bounded(x * draw.array(draw.thinner(shape), x.dtype)) if draw.chance(0.2) else x
        return jnp.moveaxis(converted(x, dtype), axis, 0)

    def start(self, axes, dtype):
        shape = self.shape(axes)
        if self.draw.chance(0.3):
            is_weak = dtype == self.number == self.draw.real and self.draw.chance()
            return jnp.full(shape, 1.0) if is_weak else jnp.zeros(shape, dtype)
        return converted(self.draw.produce(shape, self.number, self.draw.one_of(0, 0, 1)), dtype)

    def groups(self):
        """Returns the groups of carries. Each carry has its rule, its axes and its type."""
        draw, groups, is_linear = self.draw, [], self.draw.chance(0.2)
        for number in range(draw.one_of(1, 1, 2, 2, 3)):
            lanes = draw.some_of(self.lanes, 0.75) if number or draw.chance(0.2) else self.lanes
            rules = [self.updated] * 4 + [self.delayed, self.delayed, self.counted]
            rules = [self.linear, self.linear, self.delayed] if is_linear else rules
            rules = [draw.one_of(*rules) for _ in range(draw.one_of(1, 1, 2, 3))]
            dtype = (lambda: self.number) if is_linear else self.some_type
            groups.append([(rule, self.some_axes(lanes), dtype()) for rule in rules])
        for _ in range(draw.one_of(0, 0, 1, 1, 2)):
            total = self.accumulated, self.some_axes(draw.some_of(self.lanes, 0.2)), self.number
            groups.insert(draw.one_of(len(groups), draw.between(1, len(groups))), [total])
        if draw.chance(0.25):
            axes = draw.some_of("t" + draw.some_of(self.lanes, 0.8), 1)
            groups.append([(self.written, axes, self.number)])
        return groups

    def step(self, groups, inputs, carries, slices):
        """Returns the next carries and the results of a step."""
        draw, nexts = self.draw, []
        self.pool = list(map(_Named, slices, inputs))
        if draw.chance(0.25):
            axes = self.some_axes(draw.some_of(self.lanes))
            table = draw.array(self.shape("t" + axes), self.number)
            self.pool.append(_Named(table[self.index(len(table))], axes))
        for group, arrays in zip(groups, carries, strict=True):
            own = [_Named(x, axes) for x, (_, axes, _) in zip(arrays, group, strict=True)]
            nexts.append([])
            for (rule, axes, _), x in zip(group, arrays, strict=True):
                draw.steps.append(f"{rule.__name__} {axes} {x.dtype}")
                nexts[-1].append(rule(_Named(x, axes), own))
                own.append(_Named(nexts[-1][-1], axes))
            if rule == self.accumulated:
                own = [_Named(self.bounded(x), axes) for x, axes in own if draw.chance(0.15)]
            elif any(rule == self.linear for rule, _, _ in group):
                own = [_Named(self.bounded(x), axes) for x, axes in own]
            self.pool += own * (rule != self.written)
        ys = [self.result(carries[0]) for _ in range(draw.one_of(0, 1, 1, 2, 3))]
        return nexts, ys + ys[:1] * draw.chance(0.1)

    def run(self, scan, earlier=()):
        """Returns the finals and the stacks. The loop also reads the stacks in `earlier`."""
        draw = self.draw
        self.lanes = draw.one_of("a", "a", "ab", "ab", "ba", "ac", "ac", "abc", "")
        inputs = [
            self.some_axes(draw.some_of(self.lanes, 0.75))
            for _ in range(draw.one_of(0, 1, 2, 2, 3))
        ]
        xs, groups = list(map(self.stack, inputs)), self.groups()
        for y in earlier:
            names = {size: name for name, size in self.sizes.items() if name in "abkm"}
            axes = "".join(names.get(size, "t") for size in y.shape[1:])
            if len(set(axes) - {"t"}) == len(axes):
                inputs, xs = [*inputs, axes], [*xs, self.bounded(y)]
        keys = None
        if draw.chance(0.12):
            # If no result needs a carry, the loop is a `lax.map`, from which nothing may leave.
            draw.is_compilable = False
            keys = jax.random.split(draw.one_of(jax.random.key, jax.random.PRNGKey)(1), self.length)
        starts = [[self.start(axes, dtype) for _, axes, dtype in group] for group in groups]
        counts_in_xs, rewind = draw.chance(0.3), draw.rewinder()

        def body(state, x):
            rewind()
            (count, carries), (turn, key, slices) = state, x
            self.counter, self.keys = turn if counts_in_xs else count, [key] * (key is not None)
            nexts, ys = self.step(groups, inputs, carries, slices)
            return (count + 1, nexts), ys

        turns = jnp.arange(self.length, dtype="int32") if counts_in_xs else None
        state, xs = (jnp.int32(0), starts), (turns, keys, xs)
        if draw.chance(0.12):
            draw.steps.append("fori_loop")

            def by_index(i, state):
                return body(state, jax.tree.map(lambda x: x[i], xs))[0]

            return lax.fori_loop(0, self.length, by_index, state)[1], []
        (_, finals), ys = scan(body, state, xs, self.length, draw.chance(0.35))
        return finals, ys
