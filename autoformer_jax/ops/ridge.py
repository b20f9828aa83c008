"""Ridge regression: within one series under ``vmap``, and for the least-squares line.

`ridge` solves many small systems in JAX. The line, which every run is compared with, is one large
system, and `line_of` solves it by one call to NumPy, in float64.
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from numpy.lib.stride_tricks import sliding_window_view

# So many rows are eliminated by one matrix product, which is several times faster than one by one.
_BLOCK = 24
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
    squares, identity = products[:-1, :-1], jnp.eye(len(products) - 1, dtype=products.dtype)
    penalties = penalty + _JITTER * (squares * identity).sum(axis=0)
    inverse = _inverse(squares + identity * penalties[None])
    return inverse @ products[:-1, -1], 1 - penalties * (inverse * identity).sum(axis=0)


@jax.custom_jvp
def _inverse(matrix: jax.Array) -> jax.Array:
    """Inverts a positive definite matrix.

    On a busy CPU, LAPACK's threads make Cholesky's method several times slower than `_eliminated`,
    and two batched calls of it at once can block all of XLA's threads.
    """

    def by_cholesky(matrix: jax.Array) -> jax.Array:
        factor, identity = lax.linalg.cholesky(matrix), jnp.eye(len(matrix), dtype=matrix.dtype)
        root = lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)
        return root.T @ root

    return jnp.asarray(lax.platform_dependent(matrix, cpu=_eliminated, default=by_cholesky))


@_inverse.defjvp
def _inverse_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[Any, Any]:
    inverse = _inverse(*primals)
    return inverse, -inverse @ tangents[0] @ inverse


def _eliminated(matrix: jax.Array) -> jax.Array:
    """Returns the inverse by the method of Gauss and Jordan, in blocks of rows."""
    size, added = len(matrix), -len(matrix) % _BLOCK
    padded = jnp.pad(matrix, (0, added)) + jnp.diag(np.arange(size + added) >= size).astype(
        matrix.dtype
    )
    return -_swept(padded, _BLOCK)[:size, :size]


def _swept(matrix: jax.Array, block: int) -> jax.Array:
    """Eliminates ``block`` rows at a time, which leaves the negative inverse in their places."""
    starts, identity = (
        np.arange(0, len(matrix), block, dtype=np.int32),
        np.eye(block, dtype=matrix.dtype),
    )
    others = 1 - np.eye(len(starts), dtype=matrix.dtype).repeat(block, axis=1)
    unchecked: Any = {"allow_negative_indices": False}

    def step(matrix: jax.Array, where: Any) -> tuple[jax.Array, None]:
        start, is_other = where
        rows = lax.dynamic_slice_in_dim(matrix, start, block, **unchecked)
        pivot = lax.dynamic_slice_in_dim(rows, start, block, axis=1, **unchecked)
        rows = lax.dynamic_update_slice_in_dim(rows, -identity, start, axis=1, **unchecked)
        change = rows.T @ (_swept(pivot, 1) @ rows) if block > 1 else -rows.T * (rows / pivot)
        return matrix * is_other[:, None] * is_other[None] + change, None

    return lax.scan(step, matrix, (starts, others))[0]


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
