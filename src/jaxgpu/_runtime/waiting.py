"""This module waits for results, with a deadline and with jaxgpu's own error classes."""

import numbers
import time
from typing import Any, TypeVar

import jax

from jaxgpu._errors import ReadbackTimeoutError, restore

Tree = TypeVar("Tree")

_LONGEST_SLEEP_SECONDS = 0.005


def wait(tree: Tree, timeout: float | None = None) -> Tree:
    """Blocks until every array in `tree` is computed, and returns `tree`.

    Unlike `jax.block_until_ready`, it can give up after a time, and it raises a failure of jaxgpu's
    kernels as its own error class and not as a `jax.errors.JaxRuntimeError`.

    Args:
        tree: An array or a pytree of arrays, from outside any JAX transformation.
        timeout: The longest wait, in seconds. With None it waits for as long as it takes.

    Raises:
        ReadbackTimeoutError: The results are not ready in time. The computation goes on.
        JaxGpuError: A kernel could not be loaded or launched. The subclass says why.

    Examples:
        >>> jaxgpu.wait(jaxgpu.cumsum(jnp.arange(4)), timeout=60)
        Array([0, 1, 3, 6], dtype=int32)
    """
    if timeout is not None:
        if not isinstance(timeout, numbers.Real):
            raise TypeError(f"jaxgpu.wait: timeout must be seconds or None, got {timeout!r}.")
        if not float(timeout) >= 0:
            raise ValueError(f"jaxgpu.wait: timeout must be zero or more seconds, got {timeout}.")
    arrays = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]
    if any(isinstance(array, jax.core.Tracer) for array in arrays):
        raise TypeError("jaxgpu.wait got a traced value; call it outside jit, grad and vmap.")
    try:
        if timeout is not None:
            _poll(arrays, timeout)
        jax.block_until_ready(arrays)
    except jax.errors.JaxRuntimeError as error:
        if (typed := restore(str(error))) is None:
            raise
        raise typed from error
    return tree


def _poll(arrays: list[Any], timeout: float) -> None:
    start = time.monotonic()
    for array in arrays:
        if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key) and not array.is_deleted():
            array = jax.random.key_data(array)
        # Asking whether a deleted array is ready can crash. Blocking on it reports it properly.
        while not array.is_deleted() and not array.is_ready():
            elapsed = time.monotonic() - start
            if elapsed >= timeout:
                raise ReadbackTimeoutError(
                    f"the results were not ready after {1000 * timeout:g} ms",
                    "wait again, or pass a longer timeout; the computation goes on",
                    ms=1000 * timeout,
                )
            # Sleeping for a tenth of the time so far keeps short waits prompt and long ones cheap.
            time.sleep(min(elapsed / 10, _LONGEST_SLEEP_SECONDS, timeout - elapsed))
