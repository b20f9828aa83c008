"""Turns the static columns of series into scaled numbers and category codes."""

import dataclasses
import functools
import logging
from collections.abc import Container, Iterable
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.errors import UserError

_log = logging.getLogger(__name__)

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
