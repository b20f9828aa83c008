"""Only the factors of matrix products may use fewer bits than float32, and only on request."""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Keeps all bits of the factors in the products and convolutions that are traced within.

    Left to itself, JAX rounds float32 factors to bfloat16 on a TPU, and to TensorFloat-32 on recent
    GPUs. A precision that the caller has set with `jax.default_matmul_precision` is kept. A
    product's gradients take its precision, wherever they are traced. This is also a decorator.
    """
    chosen = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    with jax.default_matmul_precision(chosen or "highest"):
        yield


def as_floating(x: ArrayLike) -> jax.Array:
    """Returns ``x`` as a JAX array. Whole numbers become floats, so no mean is truncated."""
    x = jnp.asarray(x)
    return x if jnp.issubdtype(x.dtype, jnp.inexact) else x.astype(float)


def at_least_float32(x: jax.Array) -> jax.Array:
    """Widens bfloat16 and float16, and leaves float32 and float64 alone."""
    return x.astype(jnp.float32) if x.dtype.itemsize < 4 else x


@jax.custom_vjp
def rounded_product(a: jax.Array, b: jax.Array) -> jax.Array:
    """Multiplies two matrices that are rounded to bfloat16, and sums in the dtype of ``b``.

    Its gradients round their factors too. JAX's own would widen them to the cotangent's dtype.
    """
    # This copies a transposed matrix into row order, without which a CPU multiplies in float32.
    a = jax.lax.optimization_barrier(a.astype(jnp.bfloat16).ravel()).reshape(a.shape)
    return jnp.dot(a, b.astype(jnp.bfloat16), precision="default", preferred_element_type=b.dtype)


def _forward(a: jax.Array, b: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return rounded_product(a, b), (a, b.astype(jnp.bfloat16))


def _backward(saved: tuple[jax.Array, jax.Array], g: jax.Array) -> tuple[jax.Array, jax.Array]:
    a, b = saved
    grad_a = jnp.tensordot(
        g.astype(b.dtype), b, axes=(1, 1), precision="default", preferred_element_type=g.dtype
    )
    return grad_a, rounded_product(a.T, g)


rounded_product.defvjp(_forward, _backward)


# What a program mostly does: large arrays of a wide model, or many small operations. A brief
# program takes far less time to run than to optimise.
Work = Literal["usual", "large", "small", "small and brief"]


# This pass drops `lax.optimization_barrier` before fusion, so that a moving average computes its
# shared sums anew for each use.
_WITH_BARRIERS = {"xla_disable_hlo_passes": "cse_barrier_expander"}
# Wide vectors, sums in two stages and more modules only add code to small operations.
_LESS_CODE = {
    "xla_cpu_prefer_vector_width": 128,
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_cpu_parallel_codegen_split_count": 2,
}
# Level 1 compiles in half the time of the default, and runs as fast. Level 0 halves that again,
# and runs three times as slowly.
_LEVEL = "xla_backend_optimization_level"
_ON_A_CPU: dict[Work, dict[str, Any]] = {
    "usual": {**_WITH_BARRIERS, _LEVEL: 1},
    # The default is 256 bits, even on a CPU that has wider vectors.
    "large": {**_WITH_BARRIERS, "xla_cpu_prefer_vector_width": 512},
    "small": {**_LESS_CODE, _LEVEL: 1},
    "small and brief": {**_LESS_CODE, _LEVEL: 0},
}


def compiler_options(work: Work = "usual") -> dict[str, Any]:
    """Returns XLA's options for a program, which matter on a CPU alone."""
    options = dict(_ON_A_CPU[work]) if jax.default_backend() == "cpu" else {}
    if _LEVEL in options and jax.config.values["jax_disable_most_optimizations"]:
        options[_LEVEL] = 0
    if jax.__version_info__ < (0, 11):
        # They compile in twice the time, and repay that only on large arrays.
        options["xla_cpu_use_fusion_emitters"] = work == "large"
    if jax.__version_info__ == (0, 10, 2):
        # Our bounds exclude it, but an image may bring it: its fused sums can be wrong.
        options["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    return options
