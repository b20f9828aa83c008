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
    """Forecasts a table of time series, and returns dated forecasts in the table's own units.

    Call `fit` to train a model on your table, or use `Forecaster.pretrained` to forecast without
    training. A table is a pandas or polars DataFrame or Series, an array, or the path of a CSV,
    Parquet or Excel file. Column names are matched in any letter case.

    Error messages use the names of the command line. For example, ``data.time`` in a message is the
    argument ``time`` here.

    Args:
        horizon: The number of steps to forecast.
        context: The number of past steps that the model reads. None chooses it from the table.
        time: The time column, or the columns that make up the time, such as a date and a time of
            day. None detects the time column.
        targets: The columns to forecast. None means every numeric column that has no other role.
        series_id: The column or columns that say which series each row belongs to.
        past: The covariates whose values are known only up to the start of a forecast.
        future: The covariates whose values are also known over the horizon, such as planned prices.
        static: The numeric or text columns that describe a series and never change.
        model: The config of the model to train, which may be your own. With None, `fit` trains an
            ensemble of several models, which `models.BlendConfig` describes.
        train: The training settings. In the default ensemble they apply to the Autoformer. None
            means the model's default settings.
        verbose: Whether to print the detected settings and the warnings on standard error. If
            false, they go to `logging`.
        **data: Any other setting of `DataConfig` for a table, such as ``lead``, ``holidays``,
            ``absent``, ``bounds``, ``monotone`` or ``timezone``.

    Example:
        This example fits a linear model, which is quick to train. Leave out ``model`` to get
        the default ensemble. The examples of the methods continue from this one.

        >>> import numpy as np, pandas as pd
        >>> import autoformer_jax as af
        >>> days = pd.date_range("2024-01-01", periods=280)
        >>> sales = np.where(days.day_of_week < 5, 100, 20) + np.random.RandomState(0).randn(280)
        >>> table = pd.DataFrame({"day": days, "sales": sales})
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
        """Returns a zero-shot forecaster, which forecasts without a call to `fit`.

        Its model was pretrained on synthetic series. It accepts histories of any length, with
        missing values. If you do call `fit`, the model is fine-tuned in place. The arguments that
        are not listed here are those of `Forecaster`.

        Args:
            horizon: The number of steps to forecast, up to 720.
            context: The largest number of past steps that the model reads. None depends on the
                frequency: for example, two years of hourly rows, or five weeks of minutes.
            static: The columns that describe a series. The shipped model ignores them.
            model: Any trained model, such as `runs.load_model` returns. None means the model that
                is shipped with the package. If the model's weights depend on the context and the
                horizon, it keeps those of its training. It gets calendar features only if you give
                the ``calendar`` and ``calendar_step`` that it was trained with.

        Returns:
            A forecaster that is ready to `predict`.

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
        """Trains the model on a table.

        The rows are split in time order. The first 70% are the training set. The next 10% are the
        validation set, which selects the weights and calibrates the prediction intervals. The last
        20% are the test set. After the test set is scored, the model is refitted: selection and
        calibration are repeated with the test rows included, and training continues on all rows.

        Args:
            table: The table to train on. To stream data that does not fit in memory, give the
                folder of a corpus, a `data.SeriesSource`, or a list of those. The setting
                ``corpus_weights`` gives the share of each item in the list.
            refit: Whether to refit on all rows of a table. The weights from before the refit are
                kept too, so that `backtest` can still score the test rows.
            start_from: A fitted forecaster, or the folder of a saved one. Training starts from its
                weights and settings.
            workdir: A folder for checkpoints and metrics. If training is interrupted, the same call
                resumes it. None trains in memory and writes nothing.
            callbacks: Functions that are called with a `training.Report` every
                ``train.steps_per_dispatch`` steps. They are not called during the refit.

        Returns:
            This forecaster, so that calls can be chained.

        Example:
            >>> linear = af.Forecaster(7, model=af.models.LineConfig(), verbose=False)
            >>> linear.fit(table).config.data.targets  # The config shows what was detected.
            ('sales',)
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
        """Updates the model with new rows and new series, in a fraction of the time of a fit.

        The prediction intervals are recalibrated on the rows that the forecaster has not seen. The
        model then takes a few training steps. If the update fails, the forecaster is unchanged.

        Args:
            table: The new rows, together with the history before them.
            since: Treat the rows from this time on as new, even if the forecaster has seen later
                rows. You need this if an earlier table had a wrong date in the future.
            **reading: Options for reading the table, as in `predict`.

        Returns:
            This forecaster. To replace its saved copy, call `save` with ``overwrite=True``.

        Example:
            >>> earlier = af.Forecaster(7, model=af.models.LineConfig(), verbose=False)
            >>> updated = earlier.fit(table[:-28]).update(table)
            >>> updated.predict(table)["forecast"].round(-1).tolist()
            [100.0, 100.0, 100.0, 100.0, 100.0, 20.0, 20.0]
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
        """Forecasts the steps that follow the end of each series.

        If the forecaster has a ``lead``, that many steps are skipped before the horizon.

        Args:
            table: The history. The default model accepts any length, and reads the last ``context``
                steps.
            future: A table of the future covariates over the horizon. With None, they are read from
                the last rows of ``table``, whose targets must be empty.
            levels: The prediction intervals to add, in percent. For example, 80 adds the columns
                ``lo_80`` and ``hi_80``.
            quantiles: The quantiles to add, between 0 and 1. For example, 0.9 adds ``q_0.9``.
            mean: Whether to add the column ``mean``. Means can be summed over steps and series, and
                medians cannot.
            parts: Whether to add the columns ``trend`` and ``seasonal``, which sum to the forecast.
                The trend has the level and the covariates' effects from `explain`, and the seasonal
                column has all its other parts.
            origin: The time at which the forecast, including its lead, starts. Target values from
                then on are not used. If a series ends earlier, the steps between count as missing.
                None forecasts each series from its own end.
            since: Ignore the target values before this time, for example before a structural break.
                The pretrained model and the default ensemble treat the earlier steps as missing.
                For other models, they are filled by repeating the later seasons backwards.
            context: The number of past steps to read, if the model accepts other lengths than that
                of its training.
            plot: A .png, .svg or .pdf file in which to plot the largest series.
            **reading: Options of `DataConfig` for reading the tables, such as ``separator`` or
                ``date_format``. A forecaster that is pretrained, or was trained on a corpus, also
                accepts ``time``, ``series_id``, ``targets``, ``frequency`` and ``timezone``, which
                it otherwise detects.

        Returns:
            A DataFrame with a row for each series, target and time. It has the table's id and time
            columns, the name of the ``target``, and the ``forecast``. The forecast is the median,
            unless the model was trained on the mean squared error.

        Example:
            >>> forecast = forecaster.predict(table, levels=80, quantiles=0.95)
            >>> list(forecast.columns)
            ['day', 'target', 'forecast', 'lo_80', 'hi_80', 'q_0.95']
            >>> forecast["day"].iloc[0]
            Timestamp('2024-10-07 00:00:00')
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
        """Draws sample paths, each of which is one possible future of all series together.

        The values at each step follow the quantiles of `predict`. Steps and series are correlated
        as the model's errors were on the table's earlier rows. The arguments that are not listed
        here are those of `predict`.

        Args:
            table: The history.
            count: The number of paths to draw.
            seed: The random seed. The same seed gives the same paths.

        Returns:
            A DataFrame with a row for each ``path``, series, target and time, and the sampled
            ``value``. Paths are numbered from 0.

        Example:
            >>> paths = forecaster.paths(table, count=100)
            >>> paths.pivot(index="path", columns="day", values="value").shape
            (100, 7)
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
        """Forecasts sums over series and over steps, with prediction intervals.

        Quantiles cannot be added up, so the quantiles of a sum are computed from the sample paths
        that `paths` draws. The arguments that are not listed here are those of `predict`.

        Args:
            table: The history.
            by: The id or static columns to group the series by. None sums all series together.
            over: The steps to sum. Give ``"horizon"``, a number of steps such as a lead time, or a
                pandas frequency such as ``"W"`` or ``"MS"``. None keeps each step separate.
            count: The number of paths to draw. None means 4,000, or as few as 200 for a large
                table.
            seed: The random seed of the paths.

        Returns:
            A DataFrame with a row for each group, target and period. The time column has the
            period's first step, or pandas' label for the period if ``over`` is a frequency.
            ``forecast`` is the median of the sum, and ``mean`` is the exact sum of the means.
            ``members`` counts the series in the sum. ``steps`` counts its steps, which are fewer
            where the horizon cuts a period short.

        Example:
            >>> forecaster.totals(table, over="W")["mean"].round(-1).tolist()
            [540.0]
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
        """Splits each forecast into parts that sum to it.

        The parts are the ``level``, each season (such as the ``weekly season``), each holiday by
        its name, the ``calendar`` (special days without a name), and each covariate by its column's
        name. A covariate's part is how much the forecast changes because the covariate differs from
        its median in the history. The arguments are those of `predict`.

        Returns:
            A DataFrame with a row for each series, target, time and ``part``, and the part's
            ``value``.

        Example:
            >>> parts = forecaster.explain(table)
            >>> sorted(set(parts["part"]))
            ['calendar', 'level', 'weekly season']
            >>> parts.groupby("day")["value"].sum().round(-1).tolist()
            [100.0, 100.0, 100.0, 100.0, 100.0, 20.0, 20.0]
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
        """Finds the values that are very unlikely under a forecast from the rows before them.

        Args:
            table: The rows to check. The first rows of each series only serve as history.
            rate: The accepted false alarm rate, as a share of the ordinary values. At most 0.1.
            start: Check only the rows from this time on, which is faster. None checks all rows.
            **reading: Options for reading the table, as in `predict`.

        Returns:
            A DataFrame with a row for each anomaly. It has the series, the time, the ``target``,
            the ``actual`` and ``expected`` values, and a ``score``. A score of 3 means a chance of
            one in a thousand, and 6 means one in a million.

        Example:
            >>> faulty = table.copy()
            >>> faulty.loc[279, "sales"] = 300
            >>> forecaster.anomalies(faulty, start="2024-10-01")["actual"].tolist()
            [300.0]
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
        """Plots the history and the forecast of some series, in local time.

        The arguments that are not listed here are those of `predict`.

        Args:
            table: The history.
            path: A .png, .svg or .pdf file in which to save the figure. None saves nothing.
            series: The series to plot. Give ``"largest"`` for the eight largest, ``"total"`` for
                the sum of all, or a list of ids or targets. An id of several columns is a tuple.
            parts: Whether to plot the parts from `explain` beside each forecast.

        Returns:
            A Matplotlib figure, which a notebook shows inline.

        Example:
            >>> figure = forecaster.plot(table, "sales.png", levels=[80, 95])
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
        """Forecasts from many past origins, and compares the forecasts with what happened.

        An origin is the time at which a forecast starts. Each forecast is what `predict` would have
        returned at that origin, and only rows that the model was not trained on are scored. The
        test rows of a fit are therefore forecast with the weights from before the refit.

        Args:
            table: The rows to score, together with the history that the first forecast needs.
            levels: The prediction intervals to compute, in percent. Their coverage is measured.
            quantiles: The quantiles to add to the forecasts, as in `predict`.
            mean: Whether to add the mean to the forecasts. The scores are still those of the
                median.
            stride: The number of steps between origins. All series share the same origins.
            at: Use only the origins at this local time of day, such as ``"10:00"``.
            start: Use only the origins from this time on. None uses all rows that the model has not
                seen, or the last 20% of a series that is new to it.
            update_every: Call `update` on a copy of the forecaster after this many origins, and
                again after as many more. Each update sees only the rows up to that time.
            **reading: Options for reading the table, as in `predict`.

        Returns:
            The forecasts, and their errors beside those of naive forecasts.

        Example:
            >>> scores = forecaster.backtest(table, stride=7).scores.set_index("method")
            >>> bool(scores.loc["model", "mae"] < scores.loc["repeat_last", "mae"])
            True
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
        """Returns the periods that the pretrained model finds in each series.

        The arguments are those of `predict`.

        Returns:
            A DataFrame with up to two rows for each series and target. ``lag`` is the period in
            steps. ``score`` is roughly the share of the variance that repeats at that lag, and
            ``weight`` is the lag's weight in the forecast. The second lag is scored after the first
            has been removed.
        """
        with self._request(self.lags, table, reading, future, origin, since, context) as request:
            return prediction.lags(request)

    def inputs(self, table: TableLike, *, future: TableLike | None = None) -> Inputs:
        """Returns the arrays that `predict` gives to the model, with one window for each series.

        Use them to call `model`, or an exported model, yourself. The values are scaled, except for
        the pretrained model, which takes values in their original units. For the default ensemble,
        missing values and the steps before a series begins are NaN.

        Args:
            table: The history.
            future: The future covariates over the horizon, as in `predict`.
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
        """Saves the forecaster in a new folder, from which `load` reads it.

        Args:
            path: The folder.
            overwrite: Whether to replace a saved forecaster. A folder with anything else in it is
                never replaced. Saving is also refused if this forecaster was loaded from that
                folder and another update has replaced the folder since.

        Example:
            >>> forecaster.save("sales_forecaster")
            >>> loaded = af.Forecaster.load("sales_forecaster", verbose=False)
            >>> loaded.predict(table).equals(forecaster.predict(table))
            True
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
        """Loads a forecaster that `save`, ``autoformer train`` or a sweep has written.

        Args:
            path: The folder of a saved forecaster, or the work folder of a run or a sweep on a
                table.
            verbose: Whether to print the detected settings and the warnings on standard error.
            config: For a model of your own whose class is not defined yet, its `Config` or the path
                of its config file, as in `runs.load_model`.
            member: In a sweep's folder, the number of the member to load. Several numbers load the
                average of those members, whose calibrations are averaged too.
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
        """The forecaster's settings, including all that `fit` chose."""
        return self._trained.config

    @property
    def model(self) -> Model:
        """The trained model, which takes and returns scaled values."""
        return self._trained.model

    @property
    def results(self) -> dict[str, Any]:
        """The validation and test scores from before the refit, as in a run's results.json."""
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
