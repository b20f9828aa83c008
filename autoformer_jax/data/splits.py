"""Divides each series' rows between training, validation and test, and shuffles the first."""

import dataclasses
import functools
import logging
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from autoformer_jax.batch import Needs
from autoformer_jax.data.config import DataConfig
from autoformer_jax.errors import UserError, require_integer
from autoformer_jax.tables.panel import Indices, Panel, instants_of

_log = logging.getLogger(__name__)

Origins = Sequence[int] | Indices

VALIDATION_FRACTION = 0.1
TEST_FRACTION = 0.2
# A window with fewer rows of history says little of a model, even of one that can take it.
_LEAST_SCORED_HISTORY = 8
_SHORTEN = "Shorten data.horizon or data.context"
_REMEDY = f"{_SHORTEN}, or change data.validation_fraction or data.test_fraction."


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Splits:
    """The origin of every window of each split: the row at which its forecast starts.

    A window's horizon lies wholly within its split. Its context may reach into earlier rows.
    ``ends`` is ``[series, 3]``: the row before which each split ends in each series.
    """

    train: Origins
    validation: Origins
    test: Origins
    ends: Indices


class TooShortError(UserError):
    """No series has the rows for a window in each split."""


def least_scored(needs: Needs) -> int | None:
    """Returns the rows of history in a window to train or to score on. None: a whole context."""
    return needs.least_history and max(needs.least_history, _LEAST_SCORED_HISTORY)


def split(panel: Panel, config: DataConfig, counts: Indices, least: int | None = None) -> Splits:
    """Gives the splits of each series their ``[series, 3]`` counts of observed rows.

    Only observed rows count, so that no gap swallows a split. ``least`` is from `least_scored`.
    """
    needed = _needed(config) if least is None else np.append(least, _needed(config)[1:])
    totals = counts.sum(axis=1)
    short = counts[:, 0] < needed[0]
    is_late = np.zeros(len(counts), bool)
    if (common := _common_counts(panel, config, needed)) is not None:
        counts, short = common, common[:, 0] < needed[0]
        is_late = short & (counts[:, 0] < totals)
    # A short series is all training rows: a scaler from a few of them would be no use.
    kept = np.where(short[:, None], totals[:, None] * np.array([1, 0, 0]), counts)
    ends = split_ends(panel, config, kept)
    # If those rows are at the others' held-out times, it has no windows until a refit.
    firsts = np.column_stack([np.where(is_late, panel.ends, panel.starts), ends[:, :2]])
    train, validation, test = (
        origins_between(panel, config, firsts[:, i], ends[:, i], least) for i in range(3)
    )
    if not ((len(train) or least) and len(validation) and len(test)):
        lengths = np.unique(np.geomspace(1, 1e9, 50_000).astype(int))
        enough = lengths[(table_counts(lengths, config) >= needed).all(axis=1)]
        sizes = ("" if least else f"context {config.context:,} and ") + f"horizon {config.reach:,}"
        raise TooShortError(
            f"A window of {sizes} in each of the three splits takes"
            f" {enough.min(initial=10**9):,} rows with values, and"
            f" {panel.describe(int(totals.argmax()))} has {totals.max():,}. {_REMEDY}"
        )
    if short.any():
        _log.warning(
            f"{short.sum():,} series, the first of them {panel.keys[short.argmax()]!r}, are too"
            " short to be split, and are not scored."
        )
    return Splits(train=train, validation=validation, test=test, ends=ends)


def _common_counts(panel: Panel, config: DataConfig, needed: Indices) -> Indices | None:
    """Returns the counts of a split at two times. None: it is needless, impossible or unwanted."""
    if len(panel.starts) == 1 or not (config.time and config.common_split):
        return None
    instants, observed = instants_of(panel.frame.index), observed_rows(panel, config) > 0
    rows = pd.Series(instants[observed]).value_counts().sort_index()
    if (rows == len(panel.starts)).all() or len(rows) <= needed.sum():
        return None
    # The times at which the shares of all rows are reached, or earlier, to leave a horizon.
    train, validation, _ = table_counts(np.array([rows.sum()]), config)[0]
    first, second = np.searchsorted(rows.cumsum(), [train, train + validation], side="right")
    second = min(second, len(rows) - needed[2])
    cuts = rows.index[[max(min(first, second - needed[1]), 0), max(second, 0)]]
    before = [panel.count_by_series(observed & (instants < cut)) for cut in cuts]
    counts = np.diff([*before, panel.count_by_series(observed)], axis=0, prepend=0).T
    can_split = counts.sum(axis=1) >= needed.sum()
    if (counts >= needed).all(axis=1).sum() > 0.6 * max(can_split.sum(), 1):
        return counts
    _log.info("The series have too few times in common, so each is split by its own rows.")
    return None


def table_counts(rows: Indices, config: DataConfig) -> Indices:
    """Returns the counts for a table. Training gets what the other two leave.

    A standard share grows to hold one horizon.
    """
    training_share(config.validation_fraction, config.test_fraction)
    validation, test = (
        (rows * (named or standard)).astype(int).clip(0 if named else config.reach)
        for named, standard in (
            (config.validation_fraction, VALIDATION_FRACTION),
            (config.test_fraction, TEST_FRACTION),
        )
    )
    return np.stack([rows - validation - test, validation, test], axis=1)


def benchmark_counts(rows: int, config: DataConfig, borders: Sequence[int] | None) -> Indices:
    """Returns the counts by the papers' protocol.

    The splits end at ``borders`` if it fixes them. Otherwise validation gets what the others leave.
    """
    validation, test, remedy = config.validation_fraction, config.test_fraction, f"{_SHORTEN}."
    if borders is None or validation or test:
        train = training_share(validation, test)
        shares = train, validation or VALIDATION_FRACTION, test or TEST_FRACTION
        borders = int(rows * train), rows - int(rows * shares[2]), rows
        remedy = (
            "A window in each of the three splits takes"
            f" {math.ceil(round((_needed(config) / shares).max(), 6)):,} rows in all, and there are"
            f" {rows:,}. {_REMEDY}"
        )
    if rows < borders[-1]:
        raise UserError(
            f"The standard split needs {borders[-1]:,} rows, and there are {rows:,}. Use the whole"
            " file, or set data.validation_fraction and data.test_fraction."
        )
    counts, names = np.diff([0, *borders]), ("training", "validation", "test")
    for name, count, needed in zip(names, counts, _needed(config), strict=True):
        if count < needed:
            raise UserError(
                f"The {name} split has {count:,} rows, and needs {needed:,} for one window of"
                f" context {config.context:,} and horizon {config.horizon:,}. {remedy}"
            )
    return counts[None]


def training_share(validation: float | None, test: float | None) -> float:
    """Returns the share of the rows that validation and test leave."""
    validation, test = validation or VALIDATION_FRACTION, test or TEST_FRACTION
    # Rounded, so that 1 - 0.1 - 0.2 is the protocol's 0.7 to the last bit.
    if (train := round(1 - validation - test, 12)) <= 0:
        raise UserError(
            f"data.validation_fraction ({validation}) and data.test_fraction ({test}) leave no"
            " rows for training. Keep their sum below 1."
        )
    return train


def split_ends(panel: Panel, config: DataConfig, counts: Indices) -> Indices:
    """Returns the rows before which splits of those counts end in each series."""
    before = np.append(0, observed_rows(panel, config).cumsum())
    ends = np.searchsorted(before, before[panel.starts][:, None] + counts.cumsum(axis=1))
    return np.asarray(np.maximum(ends, panel.starts[:, None]))


def origins_between(
    panel: Panel, config: DataConfig, firsts: Indices, ends: Indices, least: int | None = None
) -> Indices:
    """Returns the origins whose horizon lies within each series' ``first..end``.

    A window needs an observed value both in its history and in its horizon. ``least`` is as in
    `split`.
    """
    horizon, needed = config.sizes.horizon, config.sizes.history
    rows = np.arange(len(panel.frame))
    rows = rows[
        (rows >= panel.by_row(np.maximum(firsts, panel.starts + (least or needed))))
        & (rows <= panel.by_row(ends - horizon))
    ]
    before = np.append(0, observed_rows(panel, config).cumsum())
    begins = np.maximum(rows - needed, panel.starts[panel.series_of(rows)])
    return rows[(before[rows] > before[begins]) & (before[rows + horizon] > before[rows])]


def observed_rows(panel: Panel, config: DataConfig) -> Indices:
    """Returns 1 for each row that has a target's value, and 0 for the others."""
    targets = panel.frame.iloc[:, : len(config.targets) or None]
    return np.asarray(targets.notna().any(axis=1), np.int64)


def at_most(origins: Indices, count: int) -> Indices:
    """Returns a seeded sample, since even steps could all fall at one time of day."""
    if len(origins) <= count:
        return origins
    return np.sort(np.random.RandomState(0).choice(origins, count, replace=False))


def _needed(config: DataConfig) -> Indices:
    """Returns the rows that one window takes in each split."""
    sizes = config.sizes
    return np.array([sizes.history + sizes.horizon, sizes.horizon, sizes.horizon])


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
