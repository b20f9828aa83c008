"""The order in which training meets its windows, as a grain data set."""

import functools
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from autoformer_jax.data.splits import Origins
from autoformer_jax.errors import UserError, require_integer

if TYPE_CHECKING:
    import grain


def batches_per_epoch(windows: int, batch_size: int) -> int:
    """The last partial batch is dropped, as in the paper."""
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
    """Returns a data set whose element ``n`` is the ``[batch_size]`` origins for step ``n``.

    An element depends on its step alone, so a resumed run needs no state of the loader. Only
    origins pass through grain: `cut_windows` cuts the windows on the device. An epoch is one
    shuffled pass. With ``steps_per_epoch``, such passes follow each other whatever the epoch.
    """
    import grain  # Not at the top: importing it adds a handler to the root logger.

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
