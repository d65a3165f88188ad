"""This module writes random functions of two lists of arrays, to test the scalar compiler with.

Each function keeps one axis of steps independent, and mixes the other axes at will. Its numbers are
small integers in any type, so its results are exact in any order of operations.
"""

import math
import random

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_SIZES = (1, 2, 2, 3, 3, 3, 4)
_DTYPES = ("int32", "int32", "int32", "float32", "float32", "int8", "bool")


class RandomFunction:
    """A RandomFunction is the function that a seed stands for, with two lists of arguments."""

    def __init__(self, seed, steps=3):
        choices, self.seed = random.Random(seed), seed
        shapes = [
            choices.choices(_SIZES, k=choices.randint(0, 3)) for _ in range(choices.randint(1, 3))
        ]
        self.axis = choices.randint(0, min(map(len, shapes)))
        self.mapped = choices.random() < 0.5
        # A second vmap makes an independent axis that is too long to unroll.
        self.batch = [161] * (self.mapped and choices.random() < 0.4)
        for shape in shapes:
            shape += self.batch
            shape.insert(self.axis, steps)
        dtypes, rng = choices.choices(_DTYPES, k=len(shapes)), np.random.default_rng(seed)
        self.earlier, self.later = (
            [rng.integers(-4, 5, s).astype(d) for s, d in zip(shapes, dtypes, strict=True)]
            for _ in "ab"
        )

    def __call__(self, earlier, later, zero=None):
        """Applies the function. Some of its constants have `zero` added, which may be a tracer."""
        with jax.ensure_compile_time_eval():
            zero = jax.device_put(np.int32(0)) if zero is None else zero

        def body(earlier, later):
            return _Writer(self.seed, 0 if self.mapped else 1, zero).write(earlier, later)

        if self.mapped:
            inner = jax.vmap(body, -1, -1) if self.batch else body
            return jax.vmap(inner, self.axis, self.axis)(earlier, later)
        moved = jax.tree.map(lambda x: jnp.moveaxis(x, self.axis, 0), (earlier, later))
        return [jnp.moveaxis(y, 0, self.axis) for y in body(*moved)]


class _Writer(random.Random):
    """A _Writer applies random operations, each of which is a method whose name starts with op_.

    Its arrays start with `lead` axes of steps, which none of its random choices depends on.
    """

    def __init__(self, seed, lead, zero):
        super().__init__(seed + 0.5)
        self.lead, self.zero = lead, zero

    def write(self, earlier, later):
        self.pool, self.steps = [*earlier, *later], earlier[0].shape[: self.lead]
        operations = [getattr(self, name) for name in dir(self) if name.startswith("op_")]
        results = []
        for leaf in self.sample(range(len(earlier)), len(earlier)):
            x = self.number(self.choice([earlier[leaf], later[leaf], self.choice(self.pool)]))
            for operation in self.choices(operations, k=self.randint(1, 3)):
                x = x if self.own(x) else x[..., None]
                y = self.number(operation(x))
                x = y if math.prod(self.own(y)) <= 64 and len(self.own(y)) <= 4 else x
                self.pool.append(x)
            results.append((leaf, self.fit(x, self.own(later[leaf])).astype(later[leaf].dtype)))
        return [y for _, y in sorted(results, key=lambda each: each[0])]

    def own(self, x):
        """Returns the shape of one step of `x`."""
        return x.shape[self.lead :]

    def axis(self, x):
        return self.randrange(self.lead, x.ndim)

    def axes(self, x, least=0):
        return self.sample(range(self.lead, x.ndim), self.randint(least, x.ndim - self.lead))

    def number(self, x):
        return x if x.dtype in ("int32", "float32") else x.astype("int32")

    def fit(self, x, shape):
        """Gives `x` a shape by pairing axes of equal sizes, and summing or broadcasting others."""
        free, places = list(range(len(shape))), {}
        for axis in range(self.lead, x.ndim):
            if alike := [place for place in free if shape[place] == x.shape[axis]]:
                places[axis] = self.choice([alike[0], self.choice(alike)])
                free.remove(places[axis])
        x = x.sum([axis for axis in range(self.lead, x.ndim) if axis not in places], x.dtype)
        order = self.lead + np.argsort(list(places.values()))
        x = jnp.expand_dims(x.transpose(*range(self.lead), *order), [self.lead + p for p in free])
        return jnp.broadcast_to(x, (*self.steps, *shape))

    def constant(self, shape, dtype, low=-4, high=4):
        values = np.random.default_rng(self.getrandbits(32)).integers(low, high + 1, shape)
        values, kind = np.asarray(values, dtype), self.randrange(3)
        if kind == 1:
            return values + self.zero.astype(dtype)
        with jax.ensure_compile_time_eval():
            return jax.device_put(values) if kind == 0 else values

    def other(self, shape, dtype):
        """Returns an operand that is a constant, an iota, an identity or an earlier value."""
        kind = self.randrange(8)
        if kind == 0:
            y = self.constant([self.choice([1, n, n]) for n in shape], dtype)
        elif kind == 1 and shape:
            y = lax.broadcasted_iota(dtype, shape, self.randrange(len(shape)))
        elif kind == 2 and len(shape) > 1:
            y = jnp.eye(*shape[-2:], self.randint(-1, 1), dtype)
        else:
            y = self.fit(self.number(self.choice(self.pool)), shape).astype(dtype)
        return jnp.broadcast_to(y, (*self.steps, *shape))

    def like(self, x):
        return self.other(self.own(x), x.dtype)

    def some_shape(self, most=2):
        return tuple(self.choices(_SIZES, k=self.randint(0, most)))

    def op_arithmetic(self, x):
        return self.choice([jnp.add, jnp.subtract, jnp.multiply, jnp.maximum])(x, self.like(x))

    def op_where(self, x):
        return jnp.where(self.like(x) > 0, x, self.like(x))

    def op_transpose(self, x):
        y = jnp.swapaxes(x, self.axis(x), self.axis(x))
        return x - 2 * y if x.shape == y.shape else y

    def op_outer(self, x):
        y = self.like(x)
        return jnp.expand_dims(x, self.axis(x)) - y[..., None] if len(self.own(x)) == 1 else x + y

    def op_slice(self, x):
        n = x.shape[axis := self.axis(x)]
        start = self.randrange(n)
        index = self.choice([start, slice(start, None, self.choice([1, 2, -1])), slice(start + 1)])
        return x[(slice(None),) * axis + (index,)]

    def op_reshape(self, x):
        shape = list(self.own(x))
        i = self.randrange(len(shape))
        shape[i : i + 2] = self.choice(
            [shape[i : i + 2][::-1], [math.prod(shape[i : i + 2])], [1, *shape[i : i + 2]]]
        )
        order = [*range(self.lead), *self.sample(range(self.lead, x.ndim), x.ndim - self.lead)]
        return lax.reshape(x, (*self.steps, *shape), self.choice([None, None, order]))

    def op_roll(self, x):
        return jnp.roll(x, self.randint(-3, 3), self.axis(x))

    def op_flip(self, x):
        return jnp.flip(x, self.axes(x))

    def op_pad(self, x):
        config = [(0, 0, 0)] * x.ndim
        for axis in self.axes(x):
            config[axis] = (
                self.randint(-1, 2),
                self.randint(x.shape[axis] == 1, 1),
                self.randrange(2),
            )
        filler = x.dtype.type(7) if self.lead else self.other((), x.dtype)
        return lax.pad(x, filler, config)

    def op_extend(self, x):
        widths = [(0, 0)] * x.ndim
        widths[self.axis(x)] = self.randrange(3), self.randrange(3)
        return jnp.pad(x, widths, self.choice(["edge", "wrap", "reflect", "symmetric"]))

    def op_join(self, x):
        return self.choice([jnp.concatenate, jnp.stack])([x, self.like(x)], self.axis(x))

    def op_split(self, x):
        axis = self.axis(x)
        pieces = jnp.array_split(x, self.randint(1, x.shape[axis]), axis)
        return self.choice([*pieces, *jnp.unstack(x, axis=axis)])

    def op_repeat(self, x):
        counts = [1] * self.lead + [self.randint(1, 2) for _ in self.own(x)]
        return self.choice([jnp.tile(x, counts), jnp.repeat(x, 2, self.axis(x))])

    def op_reduce(self, x):
        reduce = self.choice([jnp.sum, jnp.max, jnp.min, jnp.any, jnp.all])
        return reduce(x, self.axes(x), keepdims=self.random() < 0.5)

    def op_running(self, x):
        running = self.choice([lax.cumsum, lax.cummax, lax.cummin])
        return running(x, self.axis(x), self.random() < 0.5)

    def op_argmax(self, x):
        return self.choice([jnp.argmax, jnp.argmin])(x, self.axis(x))

    def op_diagonal(self, x):
        if len(self.own(x)) < 2:
            return jnp.vectorize(jnp.diag, signature="(n)->(n,n)")(x)
        first, second = self.sample(range(self.lead, x.ndim), 2)
        return self.choice(
            [jnp.tril(x), jnp.diagonal(x, 0, first, second), jnp.trace(x, 0, first, second)]
        )

    def op_dot(self, x):
        shared = self.axes(x)
        roles = self.sample([*shared, None], len(shared) + 1)
        y = self.other([self.choice(_SIZES) if a is None else x.shape[a] for a in roles], x.dtype)
        mates, cut = [self.lead + roles.index(a) for a in shared], self.randint(0, len(shared))
        steps = list(range(self.lead))
        batch = steps + shared[cut:], steps + mates[cut:]
        return lax.dot_general(x, y, ((shared[:cut], mates[:cut]), batch))

    def op_take(self, x):
        index = self.constant(self.some_shape(), "int32", -5, 5)
        return jnp.take(
            x, index, self.axis(x), mode=self.choice(["clip", "wrap", "fill"]), fill_value=9
        )

    def op_take_along(self, x):
        axis, shape = self.axis(x), [self.choice([1, n, n]) for n in self.own(x)]
        shape[axis - self.lead] = self.choice(_SIZES)
        mode = self.choice(["clip", "fill"])
        return jnp.take_along_axis(x, self.other(shape, "int32"), axis, mode, fill_value=9)

    def indices(self, x):
        """Returns an advanced index of `x`, in which an `arange` may keep an axis independent."""
        shape, index = self.own(x)[: self.randint(1, 2)], []
        for n in self.own(x)[: self.randint(1, 3)]:
            count = jnp.arange(n).reshape(-1, *[1] * self.randrange(len(shape)))
            fits = n == shape[-count.ndim]
            kinds = [self.other(shape, "int32"), slice(None), self.randrange(-n, n)]
            index.append(self.choice(kinds + [count, count, count[::-1]] * fits))
        if self.lead:
            index.insert(0, jnp.arange(len(x)).reshape(-1, *[1] * len(shape)))
        return tuple(index)

    def op_index(self, x):
        mode = self.choice(["clip", "fill"])
        return x.at[self.indices(x)].get(mode=mode, fill_value=9)

    def op_scatter(self, x):
        def change(x, y):
            at = x.at[self.indices(x)]
            update = self.other(at.get().shape, x.dtype) if self.random() < 0.7 else y.max()
            function = self.choice([at.add, at.subtract, at.max, at.min])
            return function(update, mode=self.choice(["clip", "drop"]))

        return self.by_step(change, x)

    def op_set(self, x):
        axis = self.axis(x)
        n = x.shape[axis]
        index = self.choice(
            [
                self.randrange(-n, n),
                slice(self.randrange(n), None),
                np.array(self.sample(range(n + 1), 2)),
            ]
        )
        at = x.at[(slice(None),) * axis + (index,)]
        update = self.other(self.own(at.get()), x.dtype)
        return self.choice([at.set, at.add, at.multiply])(update)

    def op_window(self, x):
        def change(x, y):
            sizes = [self.choice([n, self.randint(1, n)]) for n in x.shape]
            starts = [self.choice([self.other((), "int32"), jnp.int32(1)]) for _ in sizes]
            if self.random() < 0.5:
                return lax.dynamic_slice(x, starts, sizes)
            return lax.dynamic_update_slice(x, self.other(sizes, x.dtype), starts)

        return self.by_step(change, x)

    def windows(self, x):
        """Returns indices and dimension numbers that only `lax.gather` and `lax.scatter` take."""
        roles = self.choices(["batch", "collapsed", "window", "window"], k=x.ndim)
        batch, collapsed = (
            tuple(a for a, role in enumerate(roles) if role == own)
            for own in ("batch", "collapsed")
        )
        sizes = [self.choice([n, self.randint(1, n)]) for n in x.shape]
        sizes = [n if role == "window" else 1 for n, role in zip(sizes, roles, strict=True)]
        others = [axis for axis in range(x.ndim) if axis not in batch]
        indexed = tuple(self.sample(others, self.randint(bool(others), len(others))))
        order = self.sample([*batch, None], len(batch) + 1)
        shape = [2 if axis is None else x.shape[axis] for axis in order]
        indices = self.other([*shape, len(indexed)], "int32") if indexed else None
        count = roles.count("window")
        offsets = tuple(sorted(self.sample(range(count + len(shape)), count)))
        return indices, (offsets, collapsed, indexed, batch, tuple(map(order.index, batch))), sizes

    def op_windows(self, x):
        def change(x, y):
            (indices, numbers, sizes), mode = self.windows(x), self.choice(["clip", "fill"])
            if indices is None:
                return x
            gather = lax.GatherDimensionNumbers(*numbers)
            taken = lax.gather(y, indices, gather, sizes, mode=mode, fill_value=9)
            scatter = lax.ScatterDimensionNumbers(*numbers)
            return self.choice([taken, lax.scatter_add(x, indices, taken, scatter, mode=mode)])

        return self.by_step(change, x)

    def op_call(self, x):
        def function(x, y):
            return 2 * x - y

        own = jax.custom_jvp(function)
        own.defjvp(lambda primals, tangents: (function(*primals), function(*tangents)))
        return self.choice([jax.jit(function), jax.checkpoint(function), own])(x, self.like(x))

    def op_cond(self, x):
        def change(x, y):
            branches = [jnp.add, lambda x, y: jnp.flip(x), jnp.minimum]
            return lax.switch(self.other((), "int32"), branches, x, y)

        def fixed(x, y):
            return lax.cond(self.constant((), "int32") > 0, jnp.add, jnp.subtract, x, y)

        return self.choice([lambda: self.by_step(change, x), lambda: fixed(x, self.like(x))])()

    def by_step(self, function, x):
        """Applies a function that sees no axis of steps to `x` and another array like it."""
        y = self.like(x)
        if not self.lead:
            return function(x, y)
        outside = self.pool, self.steps

        def inside(pool, x, y):
            self.pool, self.steps, self.lead = pool, (), 0
            return function(x, y)

        result = jax.vmap(inside)(self.pool, x, y)
        (self.pool, self.steps), self.lead = outside, 1
        return result
