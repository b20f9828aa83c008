"""Divides the rows, in time order, between training, validation and test."""

import dataclasses
import math

from autoformer_jax.errors import UserError

Borders = tuple[int, int, int]

_VALIDATION_FRACTION = 0.1
_TEST_FRACTION = 0.2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Splits:
    """The origin of every window of each split: the row at which its forecast starts.

    A window's horizon lies wholly within its split. Its context may reach into earlier rows.
    """

    train: range
    validation: range
    test: range

    @property
    def training_rows(self) -> int:
        """The count of leading rows that training may see."""
        return self.validation.start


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
    validation = validation or _VALIDATION_FRACTION
    test = test or _TEST_FRACTION
    # Rounded, so that 1 - 0.1 - 0.2 is the protocol's 0.7 to the last bit.
    train = round(1 - validation - test, 12)
    if train <= 0:
        raise UserError(
            f"data.validation_fraction ({validation}) and data.test_fraction ({test}) leave no"
            " rows for training. Keep their sum below 1."
        )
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
    )
