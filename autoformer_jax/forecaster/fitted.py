"""All that training leaves a forecaster with, how it meets a new table, and how it prints."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd

from autoformer_jax.batch import LONG_CONTEXTS
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.defaults import longest_context_for
from autoformer_jax.data.holiday_columns import check_calendar
from autoformer_jax.data.preprocessor import Preprocessor
from autoformer_jax.data.scaling import Scaler
from autoformer_jax.errors import UserError
from autoformer_jax.evaluation.calibration import Calibration
from autoformer_jax.models import Model
from autoformer_jax.models.wrappers import average_of
from autoformer_jax.runs.config import Config
from autoformer_jax.tables.config import IN_MEMORY, LAYOUT
from autoformer_jax.tables.files import TableLike, read_cells
from autoformer_jax.tables.frequency import MILLION, Frequency
from autoformer_jax.tables.panel import Indices, Panel
from autoformer_jax.tables.parsing import ParsedTable, discover_rows, read_rows
from autoformer_jax.tables.reader import to_grid

_log = logging.getLogger(__name__)

# How the training table was spelt. Another table may be spelt otherwise.
_SPELLING = ("separator", "decimal", "encoding", "date_format", "skip_rows", "sheet", "wide")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Fitted:
    """A trained model with what it knows of its data.

    Attributes:
        config: Its settings, with all that was chosen spelt out.
        model: Takes and gives scaled values.
        preprocessor: Knows the series that it was trained on, and their scales.
        trained_until: The last instant of each series that training or calibration used.
        zoned: Whether their times had a zone.
        calibration: Makes its bands.
        results: The scores of its run.
        held_out: If it was refitted on all rows, itself before that, for backtests of those rows.
        copies: The folders that it was loaded from or saved in, and a hash of what each then held.
    """

    config: Config
    model: Model
    preprocessor: Preprocessor
    trained_until: Indices
    zoned: bool
    calibration: Calibration
    results: dict[str, Any]
    held_out: "Fitted | None" = None
    copies: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def knows_series(self) -> bool:
        """Whether it was fitted to a table. One from a corpus, or pretrained, takes any table."""
        return self.preprocessor.scaler is not None

    @property
    def is_pretrained(self) -> bool:
        """Whether it came from `Forecaster.pretrained`, on any model, and has had no run since."""
        return not (self.knows_series or self.results)

    @property
    def reads_gaps(self) -> bool:
        """Whether its model takes short histories and gaps as they are."""
        return bool(self.preprocessor.needs.least_history)

    def least_history(self, config: DataConfig) -> int:
        """Returns the rows that a forecast needs. Where it knows no series, they are padded."""
        whole = config.sizes.history if self.knows_series else 1
        return self.preprocessor.needs.least_history or whole

    def open(self, table: TableLike, options: Mapping[str, Any]) -> tuple["Fitted", Panel]:
        """Returns itself as it applies to a table, and that table's regular series."""
        if not self.knows_series:
            fitted, panel = self._open_any(table, options)
        elif named := [name for name in LAYOUT if name in options]:
            raise UserError(
                f"data.{named[0]} is for a forecaster that is pretrained or from a corpus. This"
                " one finds its training table's columns by their names."
            )
        else:
            fitted, panel = self, self._panel(self.read(table, options))
        if (since := fitted.config.data.since) is not None:
            panel = panel.since("data.since", since)
        check_calendar(fitted.config.data, panel)
        return fitted, panel

    def read(
        self, table: TableLike, reading: Mapping[str, Any], *, name: str = "The table", **roles: Any
    ) -> ParsedTable:
        """Finds its columns in a table, which may be spelt as the training table was, or not.

        ``reading`` and ``roles`` replace settings of the data.
        """
        stored = dataclasses.replace(self.config.data, **reading, **roles)
        usual = {field: getattr(DataConfig, field) for field in _SPELLING if field not in reading}
        plain = dataclasses.replace(stored, **usual)
        try:
            rows = read_rows(read_cells(table, stored, name=name), stored)
        except UserError as error:
            if plain == stored:
                raise
            try:
                rows = read_rows(read_cells(table, plain, name=name), plain)
            except UserError:
                raise error from None
        if is_zoned(rows.times) != self.zoned:
            raise UserError(
                f"{rows.cells.source} has times {'without' if self.zoned else 'with'} a zone, and"
                f" the training table had them {'with' if self.zoned else 'without'} one. Write"
                " them alike: in pandas, .dt.tz_localize adds a zone or removes it."
            )
        return rows

    def _panel(self, rows: ParsedTable) -> Panel:
        """Returns the rows as regular series, and refuses another frequency than its own."""
        if rows.ids is not None:  # Forecasts spell the id columns as the training table did.
            rows = dataclasses.replace(rows, ids=rows.ids.set_names(self.config.data.id_columns))
        panel = to_grid(rows)
        if panel.least_gap > 1:
            raise UserError(
                f"The rows of {rows.cells.source} are {panel.least_gap} steps of {panel.frequency}"
                f" apart. The forecaster needs one every {panel.frequency}: give such rows, or fit"
                " another forecaster to these."
            )
        return panel

    def _open_any(self, table: TableLike, options: Mapping[str, Any]) -> tuple["Fitted", Panel]:
        """Finds the table's columns and frequency. A model of one target forecasts each alone."""
        stored = self.config.data
        data = dataclasses.replace(stored, path=IN_MEMORY, corpus=(), corpus_weights=())
        if stored.corpus:  # Those are the corpus's columns.
            data = dataclasses.replace(data, time=(), targets=())
        data = dataclasses.replace(data, **options)
        cells, together = read_cells(table, data), len(self.model.shapes.targets) > 1
        if not data.targets and (together or all(map(cells.has, stored.targets))):
            data = dataclasses.replace(data, targets=stored.targets)
        rows = discover_rows(cells, data)
        data, panel = cast(DataConfig, rows.config), to_grid(rows)
        if together and len(data.targets) != (count := len(self.model.shapes.targets)):
            raise UserError(
                f"The forecaster takes {count} targets, in place of {stored.targets}. Give as many."
            )
        season = stored.season or panel.frequency.season
        data = dataclasses.replace(data, frequency=str(panel.frequency), season=season)
        roles = {"Time": data.time, "Series": data.id_columns, "Targets": data.targets}
        found = "".join(f"{role}: {', '.join(x)[:300]}. " for role, x in roles.items() if x)
        _log.info(f"{found}Step: {data.frequency}.")
        fitted = dataclasses.replace(
            self,
            config=dataclasses.replace(self.config, data=data),
            preprocessor=dataclasses.replace(self.preprocessor, config=data),
            zoned=is_zoned(rows.times),
        )
        return fitted, panel

    def seen_until(self, panel: Panel) -> Indices:
        """Returns `trained_until` for these series. For a new one it is before any time."""
        never = np.iinfo(np.int64).min
        return np.append(self.trained_until, never)[self.preprocessor.positions(panel.keys)]

    def time_of(self, instant: int) -> object:
        """Returns one of `trained_until` as a time to print."""
        frequency = Frequency.parse(self.config.data.frequency or "1")
        if not frequency.unit:
            return instant / MILLION if frequency.decimal else instant
        return pd.Timestamp(
            instant, unit="us", tz=self.config.data.timezone if self.zoned else None
        )

    def with_series(
        self, keys: list[str], scaler: Scaler, until: Indices, chosen: np.ndarray
    ) -> "Fitted":
        """Returns one that has these scales and last instants for the chosen series, new or not."""
        own = self.preprocessor
        assert own.scaler
        others = ~np.isin(np.arange(len(own.keys)), own.positions(keys)[chosen])

        def joined(new: Any, old: Any) -> Any:
            return np.concatenate([np.asarray(new)[chosen], np.asarray(old)[others]])

        scaler = Scaler(
            joined(scaler.mean, own.scaler.mean), joined(scaler.deviation, own.scaler.deviation)
        )
        names = joined(np.array(keys, object), np.array(own.keys, object)).tolist()
        preprocessor = dataclasses.replace(own, keys=names, scaler=scaler)
        return dataclasses.replace(
            self, preprocessor=preprocessor, trained_until=joined(until, self.trained_until)
        )

    def context_for(self, panel: Panel, lengths: Indices) -> int:
        """Returns the context for histories of these lengths, which a model of any size follows."""
        context = self.config.data.sizes.context
        is_free = self.preprocessor.needs.any_size and self.reads_gaps
        if is_free and context == LONG_CONTEXTS[-1]:
            context = longest_context_for(panel.frequency)
        return int(np.clip(lengths.max(), 1, context)) if is_free else context


def averaged(members: Sequence[Fitted]) -> Fitted:
    """Returns one that averages these members of a sweep. It has no scores of its own."""
    first, model = members[0], average_of([member.model for member in members])
    if not members[1:]:
        return first
    if any(not np.array_equal(first.trained_until, member.trained_until) for member in members):
        raise UserError("These members have seen different rows. Average them, and then update.")
    means: dict[str, Any] = {
        name: np.mean([getattr(member.calibration, name) for member in members], axis=0)
        for name in ("scores", "hourly")
        if getattr(first.calibration, name) is not None
    }
    held_out = [member.held_out for member in members if member.held_out]
    return dataclasses.replace(
        first,
        held_out=averaged(held_out) if len(held_out) == len(members) else None,
        config=dataclasses.replace(first.config, model=model.config),
        model=model,
        calibration=dataclasses.replace(first.calibration, **means),
        results={name: first.results[name] for name in ("steps", "best_step")},
    )


def is_zoned(times: pd.Index) -> bool:
    """Says whether these times have a time zone."""
    return getattr(times, "tz", None) is not None


_SHOWN = (
    "horizon",
    "lead",
    "series_id",
    "targets",
    "past",
    "future",
    "static",
    "holidays",
    "absent",
)
_MOST_NAMES = 5


def describe(given: DataConfig, fitted: Fitted | None) -> str:
    """Returns the settings that were given or found, and then what was fitted."""
    data = fitted.config.data if fitted else given
    values = {name: x for name in _SHOWN if (x := getattr(data, name)) != getattr(DataConfig, name)}
    head = f"Forecaster({', '.join(f'{name}={_brief(x)}' for name, x in values.items())})"
    if fitted is None:
        return f"{head}\nNot fitted."
    if fitted.is_pretrained:
        return f"{head}\nThe {fitted.model.summary} model, which needs no fit."
    lines = [head, f"Model: {fitted.model.summary}, with a context of {data.context:,} steps."]
    if not fitted.knows_series:
        lines.append("Fitted to a corpus.")
    else:
        count, last = len(fitted.preprocessor.keys), fitted.time_of(fitted.trained_until.max())
        lines.append(f"Fitted to {count:,} series with a step of {data.frequency}, up to {last}.")
    if test := fitted.results.get("test"):
        naive = test["baselines"]["seasonal_naive"]["original_units"]["mae"]
        lines.append(
            f"Test MAE when it was fitted: {test['original_units']['mae']:.5g}, against"
            f" {naive:.5g} for seasonal naive."
        )
    return "\n".join(lines)


def _brief(value: object) -> str:
    if not isinstance(value, tuple):
        return repr(value)
    more = [f"and {len(value) - _MOST_NAMES:,} more"] if len(value) > _MOST_NAMES else []
    return f"[{', '.join([*map(repr, value[:_MOST_NAMES]), *more])}]"
