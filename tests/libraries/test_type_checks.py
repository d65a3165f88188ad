"""A combine may check the types and shapes of its arguments, with jaxtyping and beartype."""

# Ruff takes the shapes in these annotations for names of types.
# ruff: noqa: F722

from functools import partial

import jax
import jax.numpy as jnp
import pytest
from beartype import beartype
from jax import lax
from jaxtyping import Array, Float, TypeCheckError, jaxtyped

import jaxgpu
from tests.accelerate.checks import (
    OURS,
    assert_same,
    check,
    check_eagerly,
    check_function,
    loss_of,
    lowered,
    routes,
    signal,
)

pytestmark = pytest.mark.usefixtures("always")
checked = jaxtyped(typechecker=beartype)
Pair = tuple[Float[Array, "steps width"], Float[Array, "steps width"]]
Row = tuple[Float[Array, " width"], Float[Array, " width"]]
Matrices = Float[Array, "steps 2 2"]
PAIR = jnp.cos(signal((40, 8))), jnp.asarray(signal((40, 8), seed=1))


@checked
def affine(earlier: Pair, later: Pair) -> Pair:
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


@jax.vmap
@checked
def mapped_affine(earlier: Row, later: Row) -> Row:
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


@checked
def product(earlier: Matrices, later: Matrices) -> Matrices:
    return jnp.matmul(later, earlier, precision="highest")


@pytest.mark.parametrize("combine", [affine, mapped_affine])
def test_a_checked_recurrence_and_its_gradient_get_kernels(combine):
    scan = partial(lax.associative_scan, combine)
    check_function(scan, PAIR)
    check_eagerly(lambda a: a(scan), PAIR)
    check(lambda a: jax.grad(loss_of(a(scan))), PAIR)


def test_a_checked_product_of_matrices_gets_cuda_kernels(kernels):
    check_function(partial(lax.associative_scan, product), signal((40, 2, 2)) / 2)


def test_a_checked_caller_keeps_its_names_of_dimensions():
    @checked
    def states(a: Float[Array, "steps width"], b: Float[Array, "steps width"]) -> Pair:
        return lax.associative_scan(affine, (a, b))

    check_function(states, *PAIR)


def test_a_checker_outside_accelerate_sees_the_annotations():
    def total(x: Float[Array, " steps"]) -> Float[Array, " steps"]:
        return jnp.cumsum(x)

    accelerated, x = checked(jaxgpu.accelerate(total)), jnp.asarray(signal(64))
    assert routes(lowered(accelerated, x)) == OURS
    assert_same(accelerated(x), total(x))
    with pytest.raises(TypeCheckError):
        accelerated(PAIR[0])


@pytest.mark.parametrize("wrap", [jaxgpu.accelerate, lambda f: jax.jit(jaxgpu.accelerate(f))])
def test_a_failed_check_raises_its_own_error(wrap):
    with pytest.raises(TypeCheckError):
        wrap(partial(lax.associative_scan, affine))((PAIR[0][:, 0], PAIR[1][:, 0]))
