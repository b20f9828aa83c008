"""Forecasts the entries of a data set of GluonTS, the harness of GIFT-Eval."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from autoformer_jax.data.scaling import Values
from autoformer_jax.errors import UserError
from autoformer_jax.forecaster import Forecaster
from autoformer_jax.leaderboards.harness import Entrant, Layout, Make, require_extra
from autoformer_jax.tables.frequency import Frequency

if TYPE_CHECKING:
    import gluonts.model

Entry = Mapping[str, Any]

# GIFT-Eval scores the deciles, and the ends of the 95% band for MSIS.
_QUANTILES = (0.025, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.975)
_FIELDS = {"targets": "target", "past": "past_feat_dynamic_real", "future": "feat_dynamic_real"}


def gluonts_predictor(
    prediction_length: int,
    make: Make = Forecaster.pretrained,
    *,
    training: Iterable[Entry] | None = None,
    quantiles: Sequence[float] = _QUANTILES,
    **settings: Any,
) -> "gluonts.model.Predictor":
    """Wraps a forecaster as a GluonTS predictor, for example to evaluate it on GIFT-Eval.

    The predictor's forecasts have the mean and the quantiles, and are in the order of the entries.
    Entries are forecast together only if their forecasts start at the same time. A later window of
    a series therefore never leaks into an earlier one.

    Args:
        prediction_length: The number of steps to forecast.
        make: The function that creates the forecaster, as in `fev_summary`.
        training: A GluonTS data set to fit the forecaster on, during this call. None skips fitting.
        quantiles: The quantile levels to forecast. GluonTS interpolates any others.
        **settings: Further arguments for ``make``, such as ``model``.

    Returns:
        A predictor that GluonTS's ``evaluate_model`` accepts.
    """
    require_extra("gluonts")
    from gluonts.model import Predictor, QuantileForecast

    forecaster = _EntryForecaster(make, prediction_length, settings)
    if training is not None:
        forecaster.fit(list(training))

    class ForecasterPredictor(Predictor):
        def predict(self, dataset: Iterable[Entry], **_: Any) -> Iterator[QuantileForecast]:
            entries, keys = list(dataset), ["mean", *map(str, quantiles)]
            for entry, values in zip(entries, forecaster.forecast(entries, quantiles), strict=True):
                shape = len(keys), prediction_length, *np.shape(entry["target"])[:-1]
                arrays = np.moveaxis(values, -1, 0).reshape(shape)
                yield QuantileForecast(arrays, _origin(entry), keys, entry.get("item_id"))

    return ForecasterPredictor(prediction_length)


class _EntryForecaster:
    """Makes a forecaster for the fields that the entries have, and gives it their tables."""

    def __init__(self, make: Make, horizon: int, settings: dict[str, Any]) -> None:
        self._make, self._horizon, self._settings = make, horizon, settings
        self._fitted: Entrant | None = None
        self._training: list[pd.Period] = []  # Where each series of the fit ends.
        self._numbers: dict[Any, int] = {}  # Those series' positions, by their ``item_id``.

    def fit(self, entries: Sequence[Entry]) -> None:
        """Fits one forecaster to these entries, for all later forecasts."""
        layout = _layout(entries)
        self._fitted = Entrant(self._make, self._horizon, layout, self._settings)
        self._fitted.fit(_tables(entries, range(len(entries)), layout, 0)[0])
        self._training = list(map(_origin, entries))
        self._numbers = {entry.get("item_id"): i for i, entry in enumerate(entries)}
        self._numbers.pop(None, None)

    def forecast(self, entries: Sequence[Entry], quantiles: Sequence[float]) -> list[Values]:
        """Returns ``[horizon, targets, 1 + quantiles]`` for each entry, with the mean first."""
        layout, found = _layout(entries), dict[int, Values]()
        entrant = self._fitted or Entrant(self._make, self._horizon, layout, self._settings)
        if not entrant.has_weights:
            raise UserError(
                "This forecaster must be fitted. Give training, a data set to fit it to."
            )
        numbers = [self._number(entry, position) for position, entry in enumerate(entries)]
        for group in _simultaneous(entries):
            own = [entries[i] for i in group], [numbers[i] for i in group]
            values = entrant.forecast(*_tables(*own, layout, self._horizon), quantiles, "mean")
            found.update(zip(group, values, strict=True))
        entrant.finish()
        return [found[position] for position in range(len(entries))]

    def _number(self, entry: Entry, position: int) -> int:
        """Returns the number that its series had in the fit, or else one that none had."""
        if (number := self._numbers.get(entry.get("item_id"))) is None:
            return len(self._training) + position
        if _origin(entry) < self._training[number]:
            raise UserError(
                f"The forecast of {entry['item_id']!r} starts at {_origin(entry)}, and training"
                f" has its rows up to {self._training[number] - 1}. Give training only the rows"
                " before the first window."
            )
        return number


def _origin(entry: Entry) -> pd.Period:
    """Returns the first period after the entry's target."""
    origin: pd.Period = entry["start"] + np.shape(entry["target"])[-1]
    return origin


def _simultaneous(entries: Sequence[Entry]) -> Iterable[list[int]]:
    """Groups the entries' positions by their origin, with no ``item_id`` twice in a group."""
    groups, counts = collections.defaultdict(list), collections.Counter[Any]()
    for position, entry in enumerate(entries):
        origin, item = _origin(entry), entry.get("item_id")
        groups[origin, counts[origin, item]].append(position)
        counts[origin, item] += item is not None
    return groups.values()


def _channels(entry: Entry, field: str) -> Values:
    """Returns a field's ``[channels, steps]`` values. One that the entry lacks has no channels."""
    return np.atleast_2d(np.asarray(entry[field])) if field in entry else np.zeros((0, 0))


def _layout(entries: Sequence[Entry]) -> Layout:
    """Names a column for each channel, and refuses entries that differ in those or their step."""
    kinds: set[tuple[Any, ...]] = {
        (entry["start"].freq.freqstr, *(len(_channels(entry, x)) for x in _FIELDS.values()))
        for entry in entries
    }
    if len(kinds) != 1:
        raise UserError(
            f"The data set has {len(kinds)} kinds of entries. Give one or more entries, all with"
            f" the same frequency and the same counts of channels in {', '.join(_FIELDS.values())}."
        )
    step, *counts = kinds.pop()
    roles = {
        role: [f"{field}_{i}" for i in range(count)]
        for (role, field), count in zip(_FIELDS.items(), counts, strict=True)
    }
    # A period is dated by its first day, so the QE of QE-DEC becomes QS.
    frequency = step.partition("-")[0].replace("E", "S")
    return Layout(series_id="series", time="time", frequency=frequency, **roles)


def _tables(
    entries: Sequence[Entry], numbers: Iterable[int], layout: Layout, horizon: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the entries' rows, and those of the horizon after each."""
    lengths = np.array([np.shape(entry["target"])[-1] for entry in entries])
    owners = np.arange(len(entries)).repeat(lengths + horizon)
    steps = np.concatenate([np.arange(length + horizon) for length in lengths])
    # Unlike a period's `start_time`, microseconds reach past the year 2262.
    starts = np.array([entry["start"].asfreq("us", "start").ordinal for entry in entries], "M8[us]")
    columns: dict[str, Any] = {
        layout.series_id: np.array(list(numbers))[owners],
        layout.time: Frequency.parse(layout.frequency).shifted(pd.Index(starts[owners]), steps),
    }
    for role, field in _FIELDS.items():
        if names := getattr(layout, role):
            known = horizon if role == "future" else 0
            parts = [
                _padded(_channels(entry, field), field, length + known, length + horizon)
                for entry, length in zip(entries, lengths, strict=True)
            ]
            columns |= zip(names, np.concatenate(parts, axis=1), strict=True)
    table, is_ahead = pd.DataFrame(columns), steps >= lengths[owners]
    return table[~is_ahead], table[is_ahead]


def _padded(values: Values, field: str, known: int, steps: int) -> Values:
    """Returns ``[channels, steps]``: the first ``known`` steps of these values, and then NaN."""
    if values.shape[1] < known:
        raise UserError(f"An entry's {field} has {values.shape[1]:,} steps. Give it {known:,}.")
    kept = values[:, :known].astype(float)
    return np.pad(kept, [(0, 0), (0, steps - known)], constant_values=np.nan)
