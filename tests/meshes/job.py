"""This script is one process of a `jax.distributed` job.

    python -m tests.meshes.job address count index

It checks its own shards against NumPy and SciPy, and prints how many it checked.
"""

import sys

import jax
import numpy as np
import scipy.signal
from jax._src import distributed, xla_bridge
from jax._src.lib import _jax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu
from benchmarks.combines import matrix_product
from jaxgpu._measure import recurrence_in_numpy
from tests.checks import random

CUBE, GATES = random((16, 12, 20), "float32"), random((16, 12, 20), "float32", 1) / 2
RESPONSE, FILTER = random((16, 12, 11), "float32", 2), random((1, 12, 20), "float32", 3)
MATRICES = random((16, 12, 2, 2), "float32") / 4 + np.eye(2, dtype="float32")
TAPS = random((3, 4, 5), "float32", 4)
SPLIT = P("x", "y")


def filter_gradient(u, k):
    return jax.grad(lambda k: jaxgpu.fftconvolve(u, k, "causal", 2).sum())(k)


def products(matrices):
    results = [matrices[0]]
    for matrix in matrices[1:]:
        results.append(np.asarray(matrix_product(results[-1], matrix)))
    return np.stack(results)


# Each case is a function, its arguments and its oracle.
CASES = [
    (jaxgpu.rfftn, [CUBE], np.fft.rfftn),
    (jaxgpu.ifft, [CUBE], np.fft.ifft),
    (
        lambda x, response: jaxgpu.fourier_filter(x, response, (0, 1, 2)),
        [CUBE, RESPONSE],
        lambda x, response: np.fft.irfftn(np.fft.rfftn(x) * response),
    ),
    (
        lambda u, k: jaxgpu.fftconvolve(u, k, "causal", 1),
        [CUBE, FILTER],
        lambda u, k: scipy.signal.fftconvolve(u, k, axes=1)[:, :12],
    ),
    (
        lambda u: jaxgpu.fftconvolve(u, TAPS, "same"),
        [CUBE],
        lambda u: scipy.signal.fftconvolve(u, TAPS, "same"),
    ),
    (filter_gradient, [CUBE, FILTER], lambda u, k: u.sum(0, keepdims=True).cumsum(2)[..., ::-1]),
    (lambda x: jaxgpu.cumsum(x, 0), [CUBE], lambda x: x.cumsum(0)),
    (jaxgpu.linear_recurrence, [GATES, CUBE], recurrence_in_numpy),
    (
        jax.grad(lambda b, a: jaxgpu.linear_recurrence(a, b).sum()),
        [CUBE, GATES],
        lambda b, a: recurrence_in_numpy(np.roll(a[::-1], 1, 0), np.ones_like(b))[::-1],
    ),
    (lambda x: jaxgpu.associative_scan(matrix_product, x), [MATRICES], products),
]


def on_loopback():
    """Returns a CPU client on loopback. By default, Gloo listens wherever the host's name leads."""
    gloo = _jax.make_gloo_tcp_collectives(distributed.global_state.client, hostname="127.0.0.1")
    return xla_bridge.make_cpu_client(gloo)


def main(address, count, index):
    jax.distributed.initialize(address, int(count), int(index), coordinator_bind_address=address)
    xla_bridge.register_backend_factory("cpu", on_loopback, priority=0, fail_quietly=False)
    checked = 0
    for kind in AxisType.Auto, AxisType.Explicit:
        mesh = Mesh(np.reshape(jax.devices(), (2, -1)), ("x", "y"), (kind, kind))
        for function, arrays, oracle in CASES:
            expected = oracle(*(x.astype(float) for x in arrays))
            args = [
                jax.make_array_from_callback(
                    x.shape, NamedSharding(mesh, SPLIT if len(x) > 1 else P()), x.__getitem__
                )
                for x in arrays
            ]
            with jax.set_mesh(mesh):
                result = jax.jit(function)(*args)
            for shard in result.addressable_shards:
                error = abs(np.asarray(shard.data) - expected[shard.index]).max()
                assert error < 1e-5 * abs(expected).max(), (kind, function, error)
                checked += 1
    print(jax.default_backend(), jax.process_count(), jax.device_count(), checked)


if __name__ == "__main__":
    main(*sys.argv[1:])
