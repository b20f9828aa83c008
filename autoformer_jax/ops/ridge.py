"""Solves small symmetric systems under ``vmap``."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# So many rows are eliminated by one matrix product, which is several times faster than one by one.
_BLOCK = 8


def swept(matrix: jax.Array) -> jax.Array:
    """Eliminates all but the last row of a symmetric ``[[A, b], [b, c]]``, by Gauss and Jordan.

    The result holds ``-inverse(A)`` and ``inverse(A) b`` in the places of ``A`` and ``b``. JAX's
    solvers are not used, since two batched calls of them at once can block all of a CPU's threads.
    """
    added = -(len(matrix) - 1) % _BLOCK
    positions, identity = jnp.arange(added + len(matrix)), np.eye(_BLOCK, dtype=matrix.dtype)
    matrix = jnp.pad(matrix, [(added, 0)] * 2) + jnp.diag(positions < added).astype(matrix.dtype)

    def sweep(k: jax.Array, matrix: jax.Array) -> jax.Array:
        rows, here = lax.dynamic_slice_in_dim(matrix, k * _BLOCK, _BLOCK), positions // _BLOCK == k
        pivot = _negative_inverse(lax.dynamic_slice_in_dim(rows, k * _BLOCK, _BLOCK, axis=1))
        rows = lax.dynamic_update_slice_in_dim(rows, -identity, k * _BLOCK, axis=1)
        return jnp.where(here[:, None] | here[None], 0, matrix) + rows.T @ (pivot @ rows)

    result: jax.Array = lax.fori_loop(0, len(matrix) // _BLOCK, sweep, matrix)
    return result[added:, added:]


def _negative_inverse(matrix: jax.Array) -> jax.Array:
    def sweep(k: jax.Array, matrix: jax.Array) -> jax.Array:
        row, here = matrix[k], jnp.arange(len(matrix)) == k
        pivot, row = row[k], jnp.where(here, -1, row)
        others = jnp.where(here[:, None] | here[None], 0, matrix)
        return others - row[:, None] * (row / pivot)[None]

    result: jax.Array = lax.fori_loop(0, len(matrix), sweep, matrix)
    return result
