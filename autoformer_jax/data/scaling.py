"""From a table's values to numbers near 1 and back: transforms, scales and static columns."""

import dataclasses
import functools
import logging
from collections.abc import Container, Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from autoformer_jax.errors import UserError, require_choice

_log = logging.getLogger(__name__)

Values = NDArray[np.float64]

# Each entry holds the function, its inverse, and the bound that values must exceed.
_LOGARITHMS = {"log": (np.log, np.exp, 0), "log1p": (np.log1p, np.expm1, -1)}


@dataclasses.dataclass(frozen=True)
class Transform:
    """The transforms of the targets: at most one logarithm and one difference.

    The logarithm is applied first, whatever the order of the names.

    Attributes:
        names: A selection of ``log``, ``log1p`` and ``difference``.
    """

    names: tuple[str, ...]

    def __post_init__(self) -> None:
        for name in self.names:
            require_choice("A name in data.transforms", name, [*_LOGARITHMS, "difference"])
        if self.names.count("difference") > 1 or sum(n in _LOGARITHMS for n in self.names) > 1:
            raise UserError(
                f"data.transforms is {self.names}. Give at most one logarithm and one difference."
            )

    @property
    def differences(self) -> bool:
        """Whether the targets are differenced."""
        return "difference" in self.names

    @property
    def floor(self) -> float:
        """The bound that every value must exceed for the logarithm to be defined."""
        return _LOGARITHMS[self._logarithm][2] if self._logarithm else -np.inf

    def compress(self, values: Values) -> Values:
        """Applies the logarithm, if there is one, without differencing."""
        return _LOGARITHMS[self._logarithm][0](values) if self._logarithm else values

    def expand(self, values: Values) -> Values:
        """Inverts `compress`."""
        return _LOGARITHMS[self._logarithm][1](values) if self._logarithm else values

    def apply(self, values: Values, last: Values) -> Values:
        """Transforms ``[..., steps, targets]`` values.

        ``last`` is ``[..., 1, targets]``, the values one step earlier, from which the first
        difference is taken.
        """
        if not self.differences:
            return self.compress(values)
        return np.diff(self.compress(values), axis=-2, prepend=self.compress(last))

    def undo(self, values: Values, last: Values) -> Values:
        """Inverts `apply`, given the same ``last`` values in original units."""
        if self.differences:
            values = self.compress(last) + values.cumsum(axis=-2)
        return self.expand(values)

    @property
    def _logarithm(self) -> str | None:
        return next((name for name in self.names if name in _LOGARITHMS), None)


_ROUNDING = 1e-13


def from_sums(origin: Any, count: Any, sums: Any, squares: Any) -> tuple[Any, Any]:
    """Returns the mean and the deviation of values, from sums of their distances from ``origin``.

    A stream reads one series at a time, or adds sums up, so it cannot use `Scaler.fit`. Counted
    from one of the values, a large level costs no precision. A constant gets a deviation of 1, and
    no values a mean of NaN.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.divide(sums, count)
        variance = np.divide(squares, count) - mean**2
        return origin + mean, np.where(variance > 0, np.sqrt(variance), 1)


def mean_and_deviation(column: NDArray[np.float64]) -> tuple[Any, Any]:
    """Returns `from_sums` of one column, without its gaps."""
    values = column[~np.isnan(column)].astype(float)
    distances = values - values[:1]
    return from_sums(values[:1].sum(), len(values), distances.sum(), distances @ distances)


def beyond_precision(
    mean: NDArray[np.float64], deviation: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Returns the part of a mean that would cost float32 the digits of the deviation, mostly 0."""
    return np.asarray(mean - mean.clip(-1000 * deviation, 1000 * deviation))


@dataclasses.dataclass(frozen=True, eq=False)
class Scaler:
    """The statistics that standardise each column of each series.

    They are float64, and values are scaled before they are cast to float32 for the device, because
    float32 cannot tell 1e9 from 1e9 + 1.

    Attributes:
        mean: The ``[series, columns]`` means.
        deviation: The ``[series, columns]`` population standard deviations.

    Example:
        >>> import numpy as np
        >>> from autoformer_jax.data.scaling import Scaler
        >>> values = np.array([[1.0], [5.0], [10.0], [10.0]])
        >>> scaler = Scaler.fit(values, series=np.array([0, 0, 1, 1]))
        >>> scaler.mean.tolist(), scaler.deviation.tolist()
        ([[3.0], [10.0]], [[2.0], [1.0]])
    """

    mean: NDArray[np.float64]
    deviation: NDArray[np.float64]

    @classmethod
    def fit(
        cls,
        values: NDArray[np.float64],
        series: NDArray[np.int64],
        *,
        keep_zero: ArrayLike = False,
        constant_share: ArrayLike | None = None,
    ) -> "Scaler":
        """Computes the mean and the standard deviation of each column of each series.

        Args:
            values: ``[rows, columns]``. NaN values are ignored.
            series: ``[rows]``, the position of each row's series.
            keep_zero: Marks the columns from which to subtract only what `beyond_precision` gives.
            constant_share: For each column, the deviation of a series that is constant but for
                rounding, as a share of its size, or of 1 if that is 0. None: a constant gets 1.

        Returns:
            The scaler. A column that has no values in one series gets the median statistics of the
            other series.
        """
        groups = pd.DataFrame(values, copy=False).groupby(series)
        # Constants are found by their range: rounding gives a constant 0.1 a deviation above 0.
        low, high, deviation = groups.min(), groups.max(), groups.std(ddof=0)
        if constant_share is None:
            deviation = deviation.mask(low == high, 1.0)
        else:
            of_constant = high.abs().replace(0.0, 1.0) * np.asarray(constant_share)
            deviation = deviation.mask(high - low <= _ROUNDING * high.abs(), of_constant)
        means, deviations = (
            each.fillna(each.median()).fillna(neutral).to_numpy()
            for each, neutral in ((groups.mean(), 0.0), (deviation, 1.0))
        )
        return cls(np.where(keep_zero, beyond_precision(means, deviations), means), deviations)

    def overridden(self, other: "Scaler") -> "Scaler":
        """Returns a scaler with the statistics of ``other``, and this one's where those are NaN."""
        missing = np.isnan(other.mean)
        return Scaler(
            np.where(missing, self.mean, other.mean),
            np.where(missing, self.deviation, other.deviation),
        )


MOST_CATEGORIES = 100_000


@dataclasses.dataclass(frozen=True)
class StaticEncoding:
    """What is known of each static column, by its position.

    Attributes:
        columns: For a column of numbers, their ``count``, ``mean`` and ``variance`` over the
            series. For a categorical one, its sorted ``categories``.
    """

    columns: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    @classmethod
    def fit(cls, static: pd.DataFrame | None, categorical: Container[object]) -> "StaticEncoding":
        """Returns the encoding of a row for each series, of which these columns are categorical."""
        columns: list[dict[str, Any]] = []
        for name, column in () if static is None else static.items():
            if name in categorical:
                columns.append(_categories(name, [column.dropna()]))
            else:
                values = column.dropna().to_numpy(float)
                shifted = values - values[:1]  # So that a constant has no variance at all.
                moments = (values.mean(), shifted.var()) if len(values) else (0, 0)
                columns.append(_numbers(len(values), *moments))
        return cls(columns)

    @classmethod
    def merged(cls, parts: Iterable["StaticEncoding"], names: Iterable[str]) -> "StaticEncoding":
        """Returns the encoding that `fit` gives for the series of all the parts."""
        columns = []
        for name, *each in zip(names, *(part.columns for part in parts), strict=True):
            if "categories" in each[0]:
                columns.append(_categories(name, [own["categories"] for own in each]))
                continue
            counts, means, variances = pd.DataFrame(each)[
                ["count", "mean", "variance"]
            ].T.to_numpy()
            shares, first = counts / max(counts.sum(), 1), means[counts.argmax()]
            mean = first + shares @ (means - first)
            columns.append(_numbers(counts.sum(), mean, shares @ (variances + (means - mean) ** 2)))
        return cls(columns)

    @property
    def sizes(self) -> dict[str, Any]:
        """The ``static`` and ``categories`` of `Shapes`."""
        counts = [max(len(own["categories"]), 1) for own in self.columns if "categories" in own]
        return {"static": len(self.columns) - len(counts), "categories": tuple(counts)}

    def encode(self, static: pd.DataFrame, dtype: Any) -> dict[str, np.ndarray]:
        """Returns ``static`` and ``categories`` by series, where there are any.

        A number that is missing becomes 0, the mean. A category that is missing or new becomes -1.
        """
        numbers, codes = [], []
        for (name, column), own, known in zip(
            static.items(), self.columns, self._known, strict=True
        ):
            if "categories" in own:
                codes.append(known.get_indexer(pd.Index(column, dtype=object)).astype(np.int32))
            elif pd.api.types.infer_dtype(column) == "string":
                raise UserError(
                    f"The static column {name!r} holds text, and the model was trained on numbers"
                    " in it. Give numbers there."
                )
            else:
                scaled = (column.to_numpy(float) - own["mean"]) / (own["variance"] ** 0.5 or np.inf)
                numbers.append(np.nan_to_num(scaled).astype(dtype))
        found = {"static": numbers, "categories": codes}
        return {name: np.stack(columns, axis=1) for name, columns in found.items() if columns}

    def warn_of_new_categories(self, static: pd.DataFrame) -> None:
        """Names the first category of each column that it was not fitted to."""
        for (name, column), own in zip(static.items(), self.columns, strict=True):
            if "categories" in own and len(new := column[~column.isin(own["categories"])].dropna()):
                _log.warning(
                    f"{name!r} has {new.iloc[0]!r}, which was not in training. {len(new):,} series"
                    " are forecast without that column."
                )

    @functools.cached_property
    def _known(self) -> list[pd.Index]:
        return [pd.Index(own.get("categories", []), dtype=object) for own in self.columns]


def _numbers(count: float, mean: float, variance: float) -> dict[str, Any]:
    return {"count": int(count), "mean": float(mean), "variance": float(variance)}


def _categories(name: object, lists: Iterable[Iterable[str]]) -> dict[str, Any]:
    if len(found := set[str]().union(*lists)) > MOST_CATEGORIES:
        raise UserError(
            f"The static column {name!r} has more than {MOST_CATEGORIES:,} categories, the limit."
            " Leave it out of data.static."
        )
    return {"categories": sorted(found)}
