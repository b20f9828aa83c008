"""Shuffles the training windows into batches, as a grain data set."""

import functools
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from autoformer_jax.data.splits import Origins
from autoformer_jax.errors import UserError, require_integer

if TYPE_CHECKING:
    import grain


def batches_per_epoch(windows: int, batch_size: int) -> int:
    """Returns the number of full batches. The last partial batch is dropped, as in the paper."""
    require_integer("train.batch_size", batch_size, 1)
    if batch_size > windows:
        raise UserError(
            f"train.batch_size is {batch_size:,}, and there are only {windows:,} training windows."
            " Lower it, or shorten data.context or data.horizon."
        )
    return windows // batch_size


def shuffled_origins(
    origins: Origins, *, batch_size: int, epochs: int, seed: int, steps_per_epoch: int | None = None
) -> "grain.MapDataset[NDArray[np.int32]]":
    """Returns the shuffled batch of window origins for every training step.

    A batch depends only on its step, so a resumed run needs no loader state. Only origins pass
    through grain: `cut_windows` cuts the windows on the device.

    Args:
        origins: The row at which each training window's forecast starts.
        batch_size: The number of windows in a batch. A pass drops its last partial batch.
        epochs: The number of epochs.
        seed: The seed of the shuffle.
        steps_per_epoch: The number of batches in an epoch. If it is None, an epoch is one shuffled
            pass over the origins. Otherwise passes follow each other regardless of epochs, and
            origins are repeated if they are too few for one batch.

    Returns:
        A grain data set whose element ``n`` is the ``[batch_size]`` origins for step ``n``.

    Example:
        >>> import autoformer_jax as af
        >>> batches = af.data.shuffled_origins(range(10), batch_size=4, epochs=3, seed=0)
        >>> len(batches), batches[0].shape
        (6, (4,))
    """
    import grain  # It is imported here because the import adds a handler to the root logger.

    rows = np.asarray(origins, np.int32)
    if steps_per_epoch and 0 < len(rows) < batch_size:
        rows = np.tile(rows, -(-batch_size // len(rows)))
    per_pass = batches_per_epoch(len(rows), batch_size)

    @functools.lru_cache(maxsize=1)
    def order(number: int) -> NDArray[np.int32]:
        # Grain's own shuffle gives seed s in pass 1 the order of seed s + 1 in pass 0.
        hashed = np.random.SeedSequence([seed, number]).generate_state(4)
        return np.random.RandomState(hashed).permutation(rows)

    def batch(step: int) -> NDArray[np.int32]:
        number, index = divmod(step, per_pass)
        return order(number)[index * batch_size : (index + 1) * batch_size]

    return grain.MapDataset.range(epochs * (steps_per_epoch or per_pass)).map(batch)
