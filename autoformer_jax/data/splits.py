"""Divides the rows, in time order, between training, validation and test."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from autoformer_jax.errors import UserError

Borders = tuple[int, int, int]
Origins = Sequence[int] | NDArray[np.int64]

VALIDATION_FRACTION = 0.1
TEST_FRACTION = 0.2


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Splits:
    """The origin of every window of each split: the row at which its forecast starts.

    A window's horizon lies wholly within its split. Its context may reach into earlier rows.
    ``ends`` is ``[series, 3]``: the row before which each split ends in each series.
    """

    train: Origins
    validation: Origins
    test: Origins
    ends: NDArray[np.int64]


def training_share(validation: float | None, test: float | None) -> float:
    """What the other two leave."""
    validation, test = validation or VALIDATION_FRACTION, test or TEST_FRACTION
    # Rounded, so that 1 - 0.1 - 0.2 is the protocol's 0.7 to the last bit.
    if (train := round(1 - validation - test, 12)) <= 0:
        raise UserError(
            f"data.validation_fraction ({validation}) and data.test_fraction ({test}) leave no"
            " rows for training. Keep their sum below 1."
        )
    return train


def at_most(origins: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    """A seeded sample: even steps could all fall at one time of day."""
    if len(origins) <= count:
        return origins
    return np.sort(np.random.RandomState(0).choice(origins, count, replace=False))


def split_at(borders: Borders, rows: int, context: int, horizon: int) -> Splits:
    """Splits where a protocol fixes the rows at which the three parts end."""
    if rows < borders[-1]:
        raise UserError(
            f"The standard split needs {borders[-1]:,} rows, and there are {rows:,}. Use the whole"
            " file, or set data.validation_fraction and data.test_fraction."
        )
    return _splits(borders, context, horizon, "Shorten data.horizon or data.context.")


def split_by_fractions(
    validation: float | None, test: float | None, rows: int, context: int, horizon: int
) -> Splits:
    """Gives training and test their shares rounded down, and validation the rows between."""
    train = training_share(validation, test)
    validation, test = validation or VALIDATION_FRACTION, test or TEST_FRACTION
    needed = max((context + horizon) / train, horizon / validation, horizon / test)
    remedy = (
        f"A window in each of the three splits takes {math.ceil(round(needed, 6)):,} rows in all,"
        f" and there are {rows:,}. Shorten data.horizon or data.context, or change"
        " data.validation_fraction or data.test_fraction."
    )
    return _splits((int(rows * train), rows - int(rows * test), rows), context, horizon, remedy)


def _splits(borders: Borders, context: int, horizon: int, remedy: str) -> Splits:
    train, validation, test = borders
    for name, size, needed in [
        ("training", train, context + horizon),
        ("validation", validation - train, horizon),
        ("test", test - validation, horizon),
    ]:
        if size < needed:
            raise UserError(
                f"The {name} split has {size:,} rows, and needs {needed:,} for one window of"
                f" context {context:,} and horizon {horizon:,}. {remedy}"
            )
    return Splits(
        train=range(context, train - horizon + 1),
        validation=range(train, validation - horizon + 1),
        test=range(validation, test - horizon + 1),
        ends=np.array([borders]),
    )
