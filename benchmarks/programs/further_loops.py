"""These programs are sequential loops from more fields, in more of the forms that people write."""

from typing import Any

import jax
import jax.numpy as jnp
import scipy.signal
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from benchmarks.programs.common import F32, Program, normal, uniform
from benchmarks.programs.loops import spike


def garch_grad(small: bool) -> Program:
    """Differentiates a GARCH(1, 1) log-likelihood, whose parameters all the series share."""

    def one_series(p: dict[str, Array], returns: Array) -> Array:
        def step(variance: Array, r: Array) -> Any:
            log_density = -0.5 * (jnp.log(2 * jnp.pi * variance) + r**2 / variance)
            return p["omega"] + p["alpha"] * r**2 + p["beta"] * variance, log_density

        return lax.scan(step, returns.var(), returns)[1].sum()

    def loss(p: dict[str, Array], returns: Array) -> Array:
        return -jax.vmap(one_series, (None, 0))(p, returns).mean()

    params = {"omega": F32(0.2), "alpha": F32(0.1), "beta": F32(0.85)}
    return jax.value_and_grad(loss), (params, normal(0, (3, 9) if small else (4096, 2000)))


def viterbi(small: bool) -> Program:
    """Finds the likeliest path through a hidden Markov model's states, and its score."""
    batch, length, states = (2, 9, 3) if small else (1024, 2000, 8)

    def decode(transition: Array, evidence: Array) -> Any:
        def forward(best: Array, now: Array) -> Any:
            scores = best[:, None] + transition
            return scores.max(0) + now, scores.argmax(0)

        def backtrack(state: Array, pointers: Array) -> Any:
            return pointers[state], state

        best, pointers = lax.scan(forward, evidence[0], evidence[1:])
        first, rest = lax.scan(backtrack, best.argmax(), pointers, reverse=True)
        return jnp.append(first, rest), best.max()

    transition = jax.nn.log_softmax(normal(0, (states, states)) + 2 * jnp.eye(states, dtype=F32))
    return jax.vmap(decode, (None, 0)), (transition, normal(1, (batch, length, states)))


def lorenz(small: bool) -> Program:
    """Advances an ensemble of Lorenz systems by RK4, for about one Lyapunov time."""
    members, steps, dt = (3, 9, 0.002) if small else (2**18, 500, 0.002)

    def integrate(start: Array, rho: Array) -> Array:
        def slope(state: Array) -> Array:
            x, y, z = state
            return jnp.array([10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z])

        def step(state: Array, _: None) -> Any:
            k1 = slope(state)
            k2 = slope(state + dt / 2 * k1)
            k3 = slope(state + dt / 2 * k2)
            k4 = slope(state + dt * k3)
            return state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4), None

        return lax.scan(step, start, length=steps)[0]

    return jax.vmap(integrate), (uniform(0, (members, 3), 1, 10), uniform(1, (members,), 20, 30))


def izhikevich(small: bool) -> Program:
    """Counts the spikes of a population of Izhikevich neurons at each of many input currents.

    A count covers a whole population, so a spike that rounding moves past the end barely shows.
    """
    currents, neurons, steps, dt = (3, 4, 40, 0.25) if small else (128, 1024, 2000, 0.25)

    def count(current: Array, reset: Array, jump: Array) -> Array:
        def step(state: Any, _: None) -> Any:
            v, u, spikes = state
            v += dt * (0.04 * v**2 + 5 * v + 140 - u + current[:, None])
            u += dt * 0.02 * (0.2 * v - u)
            fired = v >= 30
            return (jnp.where(fired, reset, v), jnp.where(fired, u + jump, u), spikes + fired), None

        rest = jnp.full((currents, neurons), -65, F32)
        (_, _, spikes), _ = lax.scan(step, (rest, 0.2 * rest, jnp.zeros_like(rest)), length=steps)
        return spikes.sum(1)

    kind = uniform(0, (neurons,)) ** 2
    return count, (jnp.linspace(5, 20, currents, dtype=F32), 15 * kind - 65, 8 - 6 * kind)


def biquads(small: bool) -> Program:
    """Filters audio with a cascade of sections in transposed direct form II. Time is last."""

    def cascade(sections: Array, audio: Array) -> Array:
        def step(delays: Any, x: Array) -> Any:
            updated = []
            for (b0, b1, b2, _, a1, a2), (z1, z2) in zip(sections, delays, strict=True):
                y = b0 * x + z1
                updated.append((b1 * x - a1 * y + z2, b2 * x - a2 * y))
                x = y
            return updated, x

        silence = jnp.zeros(len(audio), F32)
        return lax.scan(step, [(silence, silence)] * len(sections), audio.T, unroll=8)[1].T

    sections = jnp.asarray(scipy.signal.butter(8, 0.25, output="sos"), F32)
    return cascade, (sections, normal(0, (3, 9) if small else (256, 8000)))


def spiking_layers_grad(small: bool) -> Program:
    """Differentiates the firing rates of two layers of neurons, whose weights are in the loop.

    The weights are multiples of 1/64 and the leak is 1/2. Every product on the way to a spike is
    then exact, even in TF32, so all implementations fire the same spikes.
    """
    steps, batch, *widths = (9, 2, 8, 6, 3) if small else (500, 128, 256, 512, 32)

    def neurons(v: Array, current: Array) -> Any:
        v = 0.5 * v + current
        fired = spike(v - 1)
        return v - lax.stop_gradient(fired), fired

    def loss(weights: list[Array], spikes: Array, labels: Array) -> Array:
        def step(potentials: Any, x: Array) -> Any:
            v1, hidden = neurons(potentials[0], x @ weights[0])
            v2, out = neurons(potentials[1], hidden @ weights[1])
            return (v1, v2), out

        start = tuple(jnp.zeros((batch, width), F32) for width in widths[1:])
        rates = lax.scan(step, start, spikes)[1].mean(0)
        return jnp.mean((rates - jax.nn.one_hot(labels, widths[-1], dtype=F32)) ** 2)

    weights = [
        jnp.round(128 * normal(i, (widths[i], widths[i + 1])) / widths[i] ** 0.5) / 64
        for i in range(2)
    ]
    spikes = (uniform(2, (steps, batch, widths[0])) < 0.2).astype(F32)
    return jax.value_and_grad(loss), (weights, spikes, jnp.arange(batch) % widths[-1])


def heston(small: bool) -> Program:
    """Prices Asian calls by Monte Carlo in Heston's model, with a random key for each day."""
    paths, days = (16, 9) if small else (2**18, 252)
    dt, rate, reversion, level, vol_of_vol, rho = 1 / days, 0.03, 2.0, 0.04, 0.3, -0.7

    def price(key: Array, spot: Array, strikes: Array) -> Array:
        def step(state: Any, key: Array) -> Any:
            s, v, total = state
            z1, z2 = jax.random.normal(key, (2, paths), F32)
            variance = jnp.maximum(v, 0)
            spread = jnp.sqrt(variance * dt)
            s *= jnp.exp((rate - variance / 2) * dt + spread * z1)
            shock = rho * z1 + (1 - rho**2) ** 0.5 * z2
            v += reversion * (level - variance) * dt + vol_of_vol * spread * shock
            return (s, v, total + s), None

        start = jnp.full(paths, spot), jnp.full(paths, level, F32), jnp.zeros(paths, F32)
        (_, _, total), _ = lax.scan(step, start, jax.random.split(key, days))
        return jnp.exp(-rate) * jnp.maximum(total / days - strikes[:, None], 0).mean(1)

    return price, (jax.random.PRNGKey(0), F32(100), jnp.linspace(80, 120, 9, dtype=F32))


def holt_winters(small: bool) -> Program:
    """Forecasts each series one step ahead, from a level, a trend and additive seasons."""
    batch, length, period = (3, 9, 4) if small else (16384, 1000, 12)

    def forecasts(alpha: Array, beta: Array, gamma: Array, ys: Array) -> Array:
        def step(state: Any, y: Array) -> Any:
            level, trend, seasons = state
            new_level = alpha * (y - seasons[0]) + (1 - alpha) * (level + trend)
            new_trend = beta * (new_level - level) + (1 - beta) * trend
            season = gamma * (y - level - trend) + (1 - gamma) * seasons[0]
            state = new_level, new_trend, jnp.roll(seasons, -1).at[-1].set(season)
            return state, level + trend + seasons[0]

        level = ys[:period].mean()
        return lax.scan(step, (level, jnp.zeros_like(level), ys[:period] - level), ys)[1]

    cycle = jnp.sin(2 * jnp.pi * jnp.arange(length, dtype=F32) / period)
    rates = (uniform(seed, (batch,), 0.01, most) for seed, most in enumerate((0.5, 0.1, 0.3)))
    return jax.vmap(forecasts), (*rates, 10 + 3 * cycle + normal(3, (batch, length)))


def runoff(small: bool) -> Program:
    """Turns daily rain into river flow, in a `fori_loop` that indexes its input and its output."""
    shape = (9, 3) if small else (3650, 8192)

    def simulate(rain: Array, capacity: Array, drainage: Array) -> Array:
        def day(i: Array, state: Any) -> Any:
            soil, store, flow = state
            wetness = jnp.minimum(soil / capacity, 1)
            excess = rain[i] * wetness**2
            outflow = drainage * (store + excess)
            soil += rain[i] - excess - 2 * wetness
            return soil, store + excess - outflow, flow.at[i].set(outflow)

        start = capacity / 2, jnp.zeros_like(capacity), jnp.zeros_like(rain)
        return lax.fori_loop(0, len(rain), day, start)[2]

    rain = 8 * jax.nn.relu(normal(0, shape))
    return simulate, (rain, uniform(1, shape[1:], 100, 400), uniform(2, shape[1:], 0.02, 0.3))


def kalman_cholesky_grad(small: bool) -> Program:
    """Differentiates a Kalman filter's log-likelihood, whose parameters all the series share."""
    batch, length = (2, 5) if small else (1024, 200)
    eye = jnp.eye(4, dtype=F32)

    def one_series(p: dict[str, Array], ys: Array) -> Array:
        f, h, q, r = p["F"], p["H"], jnp.diag(jnp.exp(p["log_q"])), jnp.diag(jnp.exp(p["log_r"]))

        def step(state: Any, y: Array) -> Any:
            mean, cov, total = state
            root = jnp.linalg.cholesky(h @ cov @ h.T + r)
            residual = y - h @ mean
            total -= residual @ cho_solve((root, True), residual) / 2
            total -= jnp.log(jnp.diag(root)).sum()
            gain = cho_solve((root, True), h @ cov).T
            mean, cov = mean + gain @ residual, cov - gain @ h @ cov
            return (f @ mean, f @ cov @ f.T + q, total), None

        return lax.scan(step, (0 * eye[0], eye, F32(0)), ys)[0][2]

    def loss(p: dict[str, Array], ys: Array) -> Array:
        with jax.default_matmul_precision("highest"):  # TF32 is too coarse for covariances.
            return -jax.vmap(one_series, (None, 0))(p, ys).mean()

    params = {
        "F": 0.9 * eye + 0.1 * jnp.eye(4, k=2, dtype=F32),
        "H": eye[:2] + 0.1 * normal(0, (2, 4)),
        "log_q": jnp.full(4, -2.0, F32),
        "log_r": jnp.full(2, -1.0, F32),
    }
    return jax.value_and_grad(loss), (params, normal(1, (batch, length, 2)))
