"""The forecaster: it trains on a table, and gives dated forecasts in the table's units."""

import contextlib
import dataclasses
import datetime
import difflib
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import pandas as pd

from autoformer_jax.analysis.plots import require_picture
from autoformer_jax.batch import Inputs
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.loading import load_for_model
from autoformer_jax.data.sources import SeriesSource
from autoformer_jax.data.splits import TooShortError
from autoformer_jax.errors import UserError, require_choice
from autoformer_jax.evaluation.surprise import RATE
from autoformer_jax.forecaster import prediction, store
from autoformer_jax.forecaster.anomalies import anomalies
from autoformer_jax.forecaster.backtest import BacktestTimes, backtest
from autoformer_jax.forecaster.backtest_result import Backtest
from autoformer_jax.forecaster.distribution import Numbers, RequestedColumns
from autoformer_jax.forecaster.drawing import LARGEST, Choice, plot_forecast
from autoformer_jax.forecaster.explaining import explain
from autoformer_jax.forecaster.fitted import Fitted, averaged, describe
from autoformer_jax.forecaster.fitting import (
    fit_forecaster,
    in_place_of_a_fit,
    inheriting,
    pretrained_forecaster,
    require_same_model,
    static_from,
)
from autoformer_jax.forecaster.forecasting import warn_of_thin_calibration
from autoformer_jax.forecaster.frames import key_columns
from autoformer_jax.forecaster.history import read_request
from autoformer_jax.forecaster.request import Request
from autoformer_jax.forecaster.totals import By, Over, paths, require_draws, totals
from autoformer_jax.forecaster.updating import require_updatable, updated
from autoformer_jax.messages import hushed, messages_to_stderr
from autoformer_jax.models import (
    AutoformerConfig,
    Model,
    ModelConfig,
)
from autoformer_jax.runs.config import Config, ConfigLike, as_config, default_model
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.stored_runs import Members, member_folders
from autoformer_jax.storage.files import PathLike, as_path, is_remote
from autoformer_jax.tables.config import IN_MEMORY, LAYOUT, READING
from autoformer_jax.tables.files import TableLike, is_list_of_numbers
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.hosts import Hosts
from autoformer_jax.training.sharding import DeviceMesh, own_meshes
from autoformer_jax.training.trainer import Callback, checked_callbacks

Names = str | Iterable[str] | None

_NOT_FOR_TABLES = ("name", "path", "corpus", "rows", "seed")


class Forecaster:
    """Trains on a table, and forecasts past its end, with dates and in its own units.

    A table is a frame or a series of pandas or polars, an array, or the path of a CSV, Parquet or
    Excel file. Columns are matched by name, in any letter case.
    What messages call ``data.time`` is the argument ``time``, and so on.

    Args:
        horizon: Steps to forecast.
        context: Steps of history that a forecast sees. None: it is chosen.
        time: The time column, or the date's and the time of day's. None: it is found.
        targets: Columns to forecast. None: all that hold numbers and have no other role.
        series_id: The column or columns that name each row's series.
        past: Covariates that are known up to a forecast's origin.
        future: Covariates that are also known over the horizon.
        static: Columns of numbers or text that describe a series and never change.
        model: The model's config, which may be one of your own. None: `fit` chooses among
            several, as `models.BlendConfig` says.
        train: How to train it, or the blend's recipe. None: ``TrainConfig()``.
        verbose: Print what is chosen and corrected on standard error. Else it goes to `logging`.
        **data: Any other setting of `DataConfig` for a table, such as ``lead``, ``holidays``,
            ``absent``, ``bounds``, ``monotone`` or ``timezone``.

    Example:
        >>> import numpy as np, pandas as pd
        >>> import autoformer_jax as af
        >>> days = pd.date_range("2024-01-01", periods=280)
        >>> table = pd.DataFrame({"day": days, "sales": np.where(days.day_of_week < 5, 100, 20)})
        >>> forecaster = af.Forecaster(7, model=af.models.LineConfig(), verbose=False).fit(table)
        >>> forecaster.predict(table)["forecast"].round(-1).tolist()
        [100.0, 100.0, 100.0, 100.0, 100.0, 20.0, 20.0]
    """

    def __init__(
        self,
        horizon: int,
        *,
        context: int | None = None,
        time: Names = None,
        targets: Names = None,
        series_id: Names = None,
        past: Names = None,
        future: Names = None,
        static: Names = None,
        model: ModelConfig | None = None,
        train: TrainConfig | None = None,
        verbose: bool = True,
        **data: Any,
    ) -> None:
        known = [f.name for f in dataclasses.fields(DataConfig) if f.name not in _NOT_FOR_TABLES]
        for name in data:
            require_choice("An argument of Forecaster", name, known)
        data |= {"time": time, "targets": targets, "past": past, "future": future, "static": static}
        self._weights = data.pop("corpus_weights", ())
        self.verbose = verbose
        data["series_id"] = series_id
        self._data = DataConfig(path=IN_MEMORY, horizon=horizon, context=context, **data)
        Config(model=model or AutoformerConfig())  # It refuses what is no model's config.
        self._model, self._train = model, train
        self._fitted: Fitted | None = None
        self._start: Fitted | None = None  # The pretrained one, which a fit starts from.

    @classmethod
    @own_meshes()
    def pretrained(
        cls,
        horizon: int,
        *,
        context: int | None = None,
        time: Names = None,
        targets: Names = None,
        series_id: Names = None,
        past: Names = None,
        future: Names = None,
        static: Names = None,
        model: Model | None = None,
        verbose: bool = True,
        **data: Any,
    ) -> "Forecaster":
        """Returns a forecaster that needs no `fit`, since its model learned from synthetic series.

        It takes any table, with histories of any length and with gaps. `fit` fine-tunes it in
        place. The arguments are the constructor's, but for these.

        Args:
            horizon: Steps to forecast, up to 720.
            context: The most steps of history that a forecast sees. None: two years of hourly
                rows, or five weeks of minutes.
            static: Columns that describe a series. This model passes over them.
            model: Any trained model, such as `runs.load_model` returns. None: the shipped one. It
                keeps the context and the horizon that its weights are sized by, and gets no
                calendar unless ``calendar`` and ``calendar_step`` say what it was trained with.

        Example:
            >>> import numpy as np, pandas as pd
            >>> import autoformer_jax as af
            >>> days = pd.date_range("2024-01-01", periods=56)
            >>> table = pd.DataFrame({"day": days, "y": np.where(days.day_of_week < 5, 100, 20)})
            >>> forecaster = af.Forecaster.pretrained(7, verbose=False)
            >>> forecaster.predict(table)["forecast"].round(-1).tolist()
            [100.0, 100.0, 100.0, 100.0, 100.0, 20.0, 20.0]
        """
        data |= {"time": time, "targets": targets, "past": past, "future": future, "static": static}
        made = cls(horizon, context=context, series_id=series_id, verbose=verbose, **data)
        with messages_to_stderr(shown=verbose):
            made._fitted = made._start = fitted = pretrained_forecaster(made._data, model)
        if not fitted.preprocessor.needs.any_size:  # A fit keeps the sizes of its weights.
            made._data = dataclasses.replace(fitted.config.data, calendar=made._data.calendar or ())
        return made

    @own_meshes()
    def fit(
        self,
        table: TableLike | SeriesSource | Sequence[PathLike | SeriesSource],
        *,
        refit: bool = True,
        start_from: "Forecaster | PathLike | None" = None,
        workdir: PathLike | None = None,
        callbacks: Iterable[Callback] = (),
    ) -> "Forecaster":
        """Learns from a table.

        It trains on the first 70% of the rows, chooses and calibrates on the next 10%, and is
        scored on the rest. Then it is refitted: it chooses and calibrates again with the test rows
        too, and trains a little further on all rows.

        Args:
            table: The rows. Or what ``DataConfig.corpus`` takes, to stream from: a corpus's folder,
                a source of your own, or a list of those, which ``corpus_weights`` mixes.
            refit: Whether to take that last step, on a table. The weights from before it are kept
                too, so that `backtest` can score the rows that were held out.
            start_from: A fitted or saved forecaster, whose weights and settings to start from.
            workdir: Keep the run in this work folder, where the same call resumes it. None: it
                is trained in memory, and nothing is written.
            callbacks: Functions to call with a `training.Report` after each dispatch, but not in
                the refit.

        Returns:
            Itself.
        """
        if not isinstance(start_from, Forecaster | None):
            own = Config(model=self._model) if self._model else None
            start_from = Forecaster.load(start_from, config=own)
        earlier = start_from._trained if start_from else self._start
        callbacks = checked_callbacks(callbacks)
        config = self._config_for(table, earlier)
        if workdir:
            config = WorkFolder(workdir).continued(config, Hosts(DeviceMesh.of()))
        data = config.data
        with messages_to_stderr(shown=self.verbose):
            static = static_from(earlier, data) if earlier else None
            try:
                dataset = load_for_model(data, config.model.needs, static, cast(TableLike, table))
            except TooShortError as error:
                if self._model or earlier or workdir or data.transforms:
                    raise
                self._fitted = in_place_of_a_fit(data, error)
                return self
            config = dataclasses.replace(config, data=dataset.config)
            key_columns(config.data)
            if earlier:
                require_same_model(earlier, config, dataset)
            self._fitted = fit_forecaster(
                config, dataset, workdir, refit=refit, earlier=earlier, callbacks=callbacks
            )
        return self

    def _config_for(self, table: Any, earlier: Fitted | None) -> Config:
        """Returns the settings of a fit to that table, from those weights."""
        data = dataclasses.replace(self._data, path=IN_MEMORY, corpus=(), corpus_weights=())
        if _is_streamed(table) or self._weights:
            data = dataclasses.replace(data, path=None, corpus=table, corpus_weights=self._weights)
        model = self._model or (earlier.config.model if earlier else default_model(data))
        if earlier:
            data = inheriting(data, earlier)
        train = self._train or TrainConfig(**model.usual_training)
        return Config(data=data, model=model, train=train)

    @own_meshes()
    def update(self, table: TableLike, *, since: Any = None, **reading: Any) -> "Forecaster":
        """Takes in a table's new rows and new series, in a fraction of the time of a fit.

        The bands are recalibrated on the rows that it has not seen, and then the model takes a few
        steps of training. If that fails, the forecaster stays as it was.

        Args:
            table: The new rows, with the history before them.
            since: Count the rows from this time on as new, even if it has seen later ones, as it
                has after a wrong date.
            **reading: How the table is written, as in `predict`.

        Returns:
            Itself. `save` with ``overwrite=True`` replaces its stored copy.
        """
        require_updatable(self._trained)
        with messages_to_stderr(shown=self.verbose):
            _, panel = self._trained.open(table, _checked(reading, self.update))
            self._fitted = updated(self._trained, panel, since=since)
        return self

    def predict(
        self,
        table: TableLike,
        *,
        future: TableLike | None = None,
        levels: Numbers = None,
        quantiles: Numbers = None,
        mean: bool = False,
        parts: bool = False,
        origin: Any = None,
        since: Any = None,
        context: int | None = None,
        plot: PathLike | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Forecasts the horizon after the end of each series, and after the lead.

        Args:
            table: The history. The default model takes any length, and reads the last ``context``.
            future: The future covariates over the horizon. None: they are in the table's last rows,
                whose targets are empty.
            levels: Percentages, for intervals such as ``lo_80`` to ``hi_80``.
            quantiles: Levels between 0 and 1, for columns such as ``q_0.9``.
            mean: Add ``mean``, which adds up over steps and series, as the median does not.
            parts: Add ``trend`` and ``seasonal``, which sum to the forecast. Of the parts that
                `explain` gives, the first has the level and the covariates, and the other the rest.
            origin: The time at which the forecast starts, with its lead. Later targets are not
                used, and steps that a series lacks before it are gaps. None: at each one's end.
            since: Use no target's value from before this time, such as that of a break. The
                context's earlier rows are filled by repeating the later seasons backwards, or for
                the pretrained model and the blend left empty.
            context: Use a history of this length, if the model's options allow it.
            plot: Also draw the largest series into this .png, .svg or .pdf file.
            **reading: How these tables are written, such as ``separator`` or ``date_format``.
                If pretrained or trained on a corpus, also their ``time``, ``series_id``,
                ``targets``, ``frequency`` and ``timezone``, where those should not be found.

        Returns:
            A row for each series, target and time: the table's id and time columns, ``target`` and
            ``forecast``, the median.
        """
        requested = RequestedColumns.of(levels, quantiles, mean, parts)
        if plot is not None:
            require_picture(plot)
        with self._request(self.predict, table, reading, future, origin, since, context) as request:
            forecast = prediction.predict(request, requested)
            _draw(request, requested, plot)
        return forecast

    def paths(
        self,
        table: TableLike,
        *,
        count: int = 200,
        seed: int = 0,
        future: TableLike | None = None,
        origin: Any = None,
        since: Any = None,
        context: int | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Draws possible futures of all series together.

        Each step follows the quantiles of `predict`. Steps and series move together as the model's
        errors did on the table's earlier rows. The other arguments are as in `predict`.

        Args:
            table: The history.
            count: How many to draw.
            seed: The same seed gives the same paths.

        Returns:
            The rows of `predict` for each ``path``, which counts from 0, with its ``value``.
        """
        require_draws(count or 0, seed)
        with self._request(self.paths, table, reading, future, origin, since, context) as request:
            return paths(request, count, seed)

    def totals(
        self,
        table: TableLike,
        *,
        by: By = None,
        over: Over = None,
        levels: Numbers = None,
        quantiles: Numbers = None,
        count: int | None = None,
        seed: int = 0,
        future: TableLike | None = None,
        origin: Any = None,
        since: Any = None,
        context: int | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Forecasts sums over series and steps, with the quantiles of the sums of `paths`.

        The arguments that are not named here are as in `predict`.

        Args:
            table: The history.
            by: The id or static columns whose groups to sum. None: all series together.
            over: The steps to sum: ``"horizon"``; a count, such as a lead time; or a frequency of
                pandas, such as ``"W"`` or ``"MS"``. None: each step by itself.
            count: The paths to draw. None: 4,000, or for a large table as few as 200.
            seed: As in `paths`.

        Returns:
            A row for each group, target and period. Its time is its first, or a frequency's label.
            It has the count of its ``steps``, which is short where the horizon cuts a period, and
            of the series that are its ``members``; the ``forecast``, which is the median; and the
            ``mean``, which adds up exactly.

        Example:
            >>> import numpy as np, pandas as pd
            >>> import autoformer_jax as af
            >>> days = pd.date_range("2024-01-01", periods=280)
            >>> table = pd.DataFrame({"day": days, "y": np.where(days.day_of_week < 5, 100, 50)})
            >>> forecaster = af.Forecaster(14, model=af.models.LineConfig(), verbose=False)
            >>> forecaster.fit(table).totals(table, over="W")["mean"].round(-1).tolist()
            [600.0, 600.0]
        """
        requested = RequestedColumns.of(levels, quantiles, mean=True)
        require_draws(count, seed)
        with self._request(self.totals, table, reading, future, origin, since, context) as request:
            warn_of_thin_calibration(request.fitted, requested)
            return totals(request, by, over, requested, count, seed)

    def explain(
        self,
        table: TableLike,
        *,
        future: TableLike | None = None,
        origin: Any = None,
        since: Any = None,
        context: int | None = None,
        plot: PathLike | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Splits each forecast into parts that sum to it. The arguments are as in `predict`.

        The parts are the ``level``; each season, such as the ``weekly season``; the ``calendar``,
        for special days without a name; each holiday, by its name; and each covariate, by its
        column's name. A covariate's part is what it adds, as against its median in the history.

        Returns:
            The rows of `predict` for each ``part``, with its ``value``.
        """
        if plot is not None:
            require_picture(plot)
        with self._request(self.explain, table, reading, future, origin, since, context) as request:
            parts = explain(request)
            _draw(request, RequestedColumns([], [], parts=True), plot)
        return parts

    @own_meshes()
    def anomalies(
        self, table: TableLike, *, rate: float = RATE, start: Any = None, **reading: Any
    ) -> pd.DataFrame:
        """Returns the rows that the model, from the rows before them, found most unlikely.

        Args:
            table: The rows. A series' first rows only serve as history.
            rate: The share of ordinary values that may raise a false alarm, up to 0.1.
            start: Judge only the rows from this time on, which is faster. None: all.
            **reading: How the table is written, as in `predict`.

        Returns:
            A row for each such value: its series, time and ``target``; the ``actual`` value; the
            ``expected`` one; and a ``score``, which is 6 for a chance of one in a million.
        """
        options = _checked(reading, self.anomalies)
        with messages_to_stderr(shown=self.verbose):
            return anomalies(*self._trained.open(table, options), rate, start)

    def plot(
        self,
        table: TableLike,
        path: PathLike | None = None,
        *,
        series: Choice = LARGEST,
        future: TableLike | None = None,
        levels: Numbers = (80,),
        parts: bool = False,
        origin: Any = None,
        since: Any = None,
        context: int | None = None,
        **reading: Any,
    ) -> Any:
        """Returns a figure of some forecasts, on the local clock, which a notebook shows inline.

        The arguments that are not named here are as in `predict`.

        Args:
            table: The history.
            path: Also write it into this .png, .svg or .pdf file.
            series: ``"largest"`` for the eight largest, ``"total"`` for the sum of all, or a list
                of ids or targets. An id of several columns is a tuple.
            parts: Draw the parts that `explain` gives beside each forecast.
        """
        requested = RequestedColumns.of(levels, None, False, parts)
        with self._request(self.plot, table, reading, future, origin, since, context) as request:
            return plot_forecast(request, requested, series, path)

    @own_meshes()
    def backtest(
        self,
        table: TableLike,
        *,
        levels: Numbers = (80,),
        quantiles: Numbers = None,
        mean: bool = False,
        stride: int = 1,
        at: str | datetime.time | None = None,
        start: Any = None,
        update_every: int | None = None,
        **reading: Any,
    ) -> Backtest:
        """Forecasts as `predict` would have, on rows that it has not seen, and scores that.

        The rows that a fit held out are forecast by the weights from before its refit.

        Args:
            table: The rows, with the history that the first forecast needs.
            levels: Percentages of the intervals to give, and whose coverage to measure.
            quantiles: As in `predict`.
            mean: As in `predict`. The scores are those of the median.
            stride: Take every so many of the possible origins. All series share them.
            at: Take only origins at this local time of day, such as ``"10:00"``.
            start: Take only origins from this time on. None: all that it has not seen, or for a
                new series its last 20%.
            update_every: After every so many origins, `update` a copy with the rows so far.
            **reading: How the table is written, as in `predict`.

        Returns:
            Its forecasts, and its errors beside those of the naive forecasts.
        """
        requested = RequestedColumns.of(levels, quantiles, mean)
        when = BacktestTimes(stride=stride, at=at, start=start, update_every=update_every)
        with messages_to_stderr(shown=self.verbose):
            warn_of_thin_calibration(self._trained, requested)
            return backtest(
                *self._trained.open(table, _checked(reading, self.backtest)), requested, when
            )

    def lags(
        self,
        table: TableLike,
        *,
        future: TableLike | None = None,
        origin: Any = None,
        since: Any = None,
        context: int | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Returns the periods that the pretrained model finds. The arguments are as in `predict`.

        Returns:
            Up to two rows for each series and target, with the ``lag`` in steps; its ``score``,
            about the share of the variance that repeats; and the ``weight`` that the forecast
            gives it. The second lag is scored on what the first leaves.
        """
        with self._request(self.lags, table, reading, future, origin, since, context) as request:
            return prediction.lags(request)

    def inputs(self, table: TableLike, *, future: TableLike | None = None) -> Inputs:
        """Returns each series' scaled window, as `predict` gives it to the model or its export.

        The pretrained model takes values in their own units, so its windows are not scaled. The
        blend's have NaN for a gap, and before a series begins.
        """
        context = self.model.shapes.context
        with self._request(self.inputs, table, {}, future, None, None, context) as request:
            return prediction.inputs(request)

    @contextlib.contextmanager
    def _request(
        self, method: Callable[..., Any], table: TableLike, reading: Mapping[str, Any], *when: Any
    ) -> Iterator[Request]:
        """Reads the tables for a method. ``when`` has the later arguments of `read_request`."""
        options = _checked(reading, method)
        with own_meshes(), messages_to_stderr(shown=self.verbose):
            yield read_request(self._trained, table, options, *when)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes a new folder. ``overwrite`` replaces a saved forecaster, and nothing else.

        It refuses if that is this one's own copy, and another update has changed it since.
        """
        self._fitted = store.save(self._trained, path, overwrite=overwrite)

    @classmethod
    @own_meshes()
    def load(
        cls,
        path: PathLike,
        *,
        verbose: bool = True,
        config: ConfigLike = None,
        member: Members = None,
    ) -> "Forecaster":
        """Returns a saved forecaster, or that in the work folder of a run or a sweep on a table.

        Args:
            path: The folder.
            verbose: As in the constructor.
            config: For a model of your own, as in `runs.load_model`.
            member: As in `runs.load_model`. An average has the mean of its members' calibrations.
        """
        given = as_config(config)
        with messages_to_stderr(shown=verbose):
            fitted = averaged([store.load(each, given) for each in member_folders(path, member)])
        stored = fitted.config
        loaded = cls(stored.data.horizon or 1, model=stored.model, train=stored.train)
        loaded.verbose, loaded._data, loaded._fitted = verbose, stored.data, fitted
        loaded._start = fitted if fitted.is_pretrained else None
        return loaded

    @property
    def config(self) -> Config:
        """Its settings, with all that `fit` chose."""
        return self._trained.config

    @property
    def model(self) -> Model:
        """The trained network, which takes and gives scaled values."""
        return self._trained.model

    @property
    def results(self) -> dict[str, Any]:
        """The validation and test scores from before any refit, as in a run's results.json."""
        return self._trained.results

    def __repr__(self) -> str:
        return describe(self._data, self._fitted)

    @property
    def _trained(self) -> Fitted:
        if self._fitted is None:
            raise UserError("The forecaster is not trained. Call fit, or use Forecaster.load.")
        return self._fitted


def _draw(request: Request, requested: RequestedColumns, path: PathLike | None) -> None:
    if path is not None:
        with hushed():  # The forecast has said it all.
            plot_forecast(request, requested, LARGEST, path)


def _is_streamed(table: object) -> bool:
    if isinstance(table, str | os.PathLike):
        return is_remote(path := as_path(table)) or path.is_dir()
    return isinstance(table, SeriesSource | list | tuple) and not is_list_of_numbers(table)


def _checked(reading: Mapping[str, Any], method: Callable[..., Any]) -> Mapping[str, Any]:
    """Refuses a keyword that is neither the method's own nor an option of reading."""
    own = [name for name in inspect.signature(method).parameters if name != "reading"]
    for name in reading:
        if name not in (*READING, *LAYOUT):
            near = difflib.get_close_matches(name, [*own, *READING, *LAYOUT], n=1)
            hint = f" Did you mean {near[0]!r}?" if near else ""
            hint = " Give it to af.Forecaster." if hasattr(DataConfig, name) else hint
            raise UserError(
                f"{method.__name__} has no argument {name!r}.{hint} It takes {', '.join(own)}, and"
                f" for reading the table {', '.join(READING)}."
            )
    return reading
