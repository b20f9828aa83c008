"""Ridge regression: within one series under ``vmap``, and for the least-squares line.

`ridge` solves many small systems in JAX. The line, which every run is compared with, is one large
system, and `line_of` solves it by one call to NumPy, in float64.
"""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from numpy.lib.stride_tricks import sliding_window_view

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


_RIDGE = 1.0
_MOST_STEPS = 1024  # The cost grows with the square of the steps.
_VALUES_AT_ONCE = 4_000_000
_ROWS = 256


def steps_seen(context: int) -> int:
    """Returns how many of the context's last steps the line maps."""
    return min(context, _MOST_STEPS)


def line_moments(
    values: np.ndarray, observed: np.ndarray | None, origins: np.ndarray, seen: int, horizon: int
) -> np.ndarray:
    """Returns what `line_of` needs of some windows. That of more windows is the sum.

    Args:
        values: ``[rows, targets]``. All targets share the map.
        observed: Shaped like them. A target's window is left out if its horizon has a gap.
        origins: The rows at which the windows' horizons start.
        seen: Steps of history.
        horizon: Steps to forecast.
    """
    is_whole = observed is None or observed.all()
    if is_whole and len(origins) * values.shape[1] > 4 * len(values):
        return _moments_by_lags(values, origins, seen, seen + horizon)
    windows = sliding_window_view(values.astype(np.float64), seen + horizon, axis=0)
    moments = np.zeros((seen, seen + horizon))
    for part in np.array_split(origins, len(origins) * windows[0].size // _VALUES_AT_ONCE + 1):
        rows = windows[part - seen]
        if observed is not None:
            rows = rows[observed[part[:, None] + np.arange(horizon)].all(axis=1)]
        rows = rows.reshape(-1, seen + horizon)
        rows = rows - rows[:, :seen].mean(axis=1, keepdims=True)
        moments += rows[:, :seen].T @ rows
    return moments


def _moments_by_lags(values: np.ndarray, origins: np.ndarray, seen: int, width: int) -> np.ndarray:
    """Multiplies each pair of rows once, and not again for each window that holds both."""
    rows = np.pad(values - values.mean(axis=0, dtype=np.float64), [(0, _ROWS + width), (0, 0)])
    starts = np.bincount(origins - seen + width - 1, minlength=len(rows) + width).astype(float)
    # `uses[row, step]` counts the windows that have this row at that step.
    uses, by_lag = sliding_window_view(starts, width)[:, ::-1], np.zeros((width, width))
    for first in range(0, len(values), _ROWS):
        if (own := np.ascontiguousarray(uses[first : first + _ROWS])).any():
            pairs = rows[first : first + _ROWS] @ rows[first : first + _ROWS + width].T
            by_lag += own.T @ sliding_window_view(pairs.ravel(), width)[:: _ROWS + width + 1]
    steps = np.arange(width)
    moments = by_lag[np.minimum.outer(steps, steps), abs(steps[:, None] - steps)]
    moments -= moments[:, :seen].mean(axis=1, keepdims=True)
    return np.asarray(moments[:seen] - moments[:seen].mean(axis=0))


def line_of(moments: np.ndarray) -> np.ndarray:
    """Returns the ``[seen, horizon]`` map between windows less their history's mean."""
    seen = len(moments)
    return np.asarray(np.linalg.solve(moments[:, :seen] + _RIDGE * np.eye(seen), moments[:, seen:]))


def line_forecast(kernel: np.ndarray, history: np.ndarray) -> np.ndarray:
    """Takes ``[windows, context, targets]`` values, and returns those over the horizon."""
    history = history[:, -len(kernel) :].astype(np.float64)
    level = history.mean(axis=1, keepdims=True)
    history -= level
    wide = history.shape[2] > 16  # Then it is not worth moving the targets' axis.
    ahead = kernel.T @ history if wide else np.tensordot(history, kernel, (1, 0)).swapaxes(1, 2)
    return np.asarray(level + ahead)
