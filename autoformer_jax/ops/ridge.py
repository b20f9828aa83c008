"""Ridge regression for the small systems that a model solves within one series, under ``vmap``.

`ops.line` has its own, since it solves one large system in NumPy, in float64.
"""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

# So many rows are eliminated by one matrix product, which is several times faster than one by one.
_BLOCK = 8
# This share of each feature's own sum of squares joins the penalty. It keeps the system solvable in
# float32, whatever features are alike.
_JITTER = 5e-5


def ridge(products: jax.Array, penalty: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """Regresses a target on some features.

    Args:
        products: ``[features + 1, features + 1]``, the weighted inner products of the features and,
            last, the target.
        penalty: On the square of each coefficient.

    Returns:
        The ``[features]`` coefficients, and the degrees of freedom that each takes, from 0 to 1.
    """
    chex.assert_shape(products, (len(products), len(products)))
    penalties = penalty + _JITTER * products.diagonal()
    solved = _eliminated(products + jnp.diag(penalties))
    return solved[:-1, -1], (1 + penalties * solved.diagonal())[:-1]


def _eliminated(matrix: jax.Array) -> jax.Array:
    """Eliminates all but the last row of a symmetric ``[[A, b], [b, c]]``, by Gauss and Jordan.

    The result holds ``-inverse(A)`` and ``inverse(A) b`` in the places of ``A`` and ``b``. JAX's
    solvers are not used, since two batched calls of them at once can block all of a CPU's threads.
    """
    added = -(len(matrix) - 1) % _BLOCK
    positions, identity = jnp.arange(added + len(matrix)), np.eye(_BLOCK, dtype=matrix.dtype)
    matrix = jnp.pad(matrix, [(added, 0)] * 2) + jnp.diag(positions < added).astype(matrix.dtype)

    def step(k: jax.Array, matrix: jax.Array) -> jax.Array:
        rows, here = lax.dynamic_slice_in_dim(matrix, k * _BLOCK, _BLOCK), positions // _BLOCK == k
        pivot = _negative_inverse(lax.dynamic_slice_in_dim(rows, k * _BLOCK, _BLOCK, axis=1))
        rows = lax.dynamic_update_slice_in_dim(rows, -identity, k * _BLOCK, axis=1)
        return jnp.where(here[:, None] | here[None], 0, matrix) + rows.T @ (pivot @ rows)

    result: jax.Array = lax.fori_loop(0, len(matrix) // _BLOCK, step, matrix)
    return result[added:, added:]


def _negative_inverse(matrix: jax.Array) -> jax.Array:
    def step(k: jax.Array, matrix: jax.Array) -> jax.Array:
        row, here = matrix[k], jnp.arange(len(matrix)) == k
        pivot, row = row[k], jnp.where(here, -1, row)
        others = jnp.where(here[:, None] | here[None], 0, matrix)
        return others - row[:, None] * (row / pivot)[None]

    result: jax.Array = lax.fori_loop(0, len(matrix), step, matrix)
    return result
