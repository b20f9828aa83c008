"""Scores a forecaster on a task of fev, the harness of fev-bench."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import chex
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autoformer_jax.data.scaling import Values
from autoformer_jax.forecaster import Forecaster
from autoformer_jax.leaderboards.harness import Entrant, Layout, Make, require_extra

if TYPE_CHECKING:
    import fev

# From a history and the rows ahead to ``[series, horizon, targets, 1 + quantiles]``: the point
# forecast, and then the task's quantiles.
Predict = Callable[[pd.DataFrame, pd.DataFrame], Values]


def fev_summary(
    task: "fev.Task",
    make: Make = Forecaster.pretrained,
    *,
    fit: bool = False,
    name: str | None = None,
    trained_on_this_dataset: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Evaluates a forecaster on a task of the fev library, and returns fev's summary of the scores.

    Args:
        task: A task of fev-bench, or your own task on a Parquet file.
        make: The function that creates the forecaster: `Forecaster.pretrained`, `Forecaster`, or
            your own function with the same arguments. It is given the task's horizon and columns.
        fit: Whether to fit the forecaster once, on the rows before the first window. A forecaster
            that has no weights yet is always fitted.
        name: The ``model_name`` in the summary. None derives it from the name of the model's
            config.
        trained_on_this_dataset: Whether the initial weights have seen the task's data. After a fit,
            the summary reports true in any case.
        **settings: Further arguments for ``make``, such as ``model``.

    Returns:
        The result of ``task.evaluation_summary``, with the additional key ``filled_share``. That is
        the share of the values for which the forecaster gave no forecast. Those values are forecast
        by the quantiles of their history.
    """
    require_extra("fev")
    entrant = Entrant(make, task.horizon, _layout(task), settings)
    forecaster, training_seconds = entrant.forecaster, 0.0
    if fit or not entrant.has_weights:
        history, began = _tables(task, task.get_window(0))[0], time.monotonic()
        entrant.fit(history)
        training_seconds = time.monotonic() - began
        # A table that is too short to fit gets the pretrained model, which has no results.
        trained_on_this_dataset |= bool(forecaster.results)
    summary = summary_of(
        task,
        lambda history, ahead: entrant.forecast(history, ahead, task.quantile_levels),
        model_name=name or f"autoformer_jax-{forecaster.config.model.name}",
        training_time_s=training_seconds,
        trained_on_this_dataset=trained_on_this_dataset,
    )
    return summary | {"filled_share": entrant.finish()}


def summary_of(task: "fev.Task", predict: Predict, **facts: Any) -> dict[str, Any]:
    """Times any function on each window, and has fev score it. ``facts`` join the summary."""
    import datasets

    columns = ["predictions", *map(str, task.quantile_levels)]
    predictions, seconds = [], 0.0
    for window in task.iter_windows(num_proc=0):
        tables, began = _tables(task, window), time.monotonic()
        values = predict(*tables)
        seconds += time.monotonic() - began
        chex.assert_shape(values, (None, task.horizon, len(task.target_columns), len(columns)))
        by_target = zip(task.target_columns, values.transpose(2, 3, 0, 1), strict=True)
        predictions.append(
            {
                target: datasets.Dataset.from_dict(dict(zip(columns, own, strict=True)))
                for target, own in by_target
            }
        )
    return dict(task.evaluation_summary(predictions, inference_time_s=seconds, **facts))


def _layout(task: "fev.Task") -> Layout:
    # With no workers, since a process that runs JAX must not fork.
    schema = task.load_full_dataset(num_proc=0).data.schema

    def holds_text(name: str) -> bool:
        kind = schema.field(name).type
        return getattr(kind, "value_type", kind) in (pa.string(), pa.large_string())

    return Layout(
        series_id=task.id_column,
        time=task.timestamp_column,
        frequency=task.freq.partition("-")[0],  # The times themselves show the SUN of W-SUN.
        targets=task.target_columns,
        past=task.past_dynamic_columns,
        future=task.known_dynamic_columns,
        static=task.static_columns,
        categorical=list(filter(holds_text, task.dynamic_columns + task.static_columns)),
    )


def _tables(task: "fev.Task", window: "fev.EvaluationWindow") -> list[pd.DataFrame]:
    """Returns the history and the rows ahead. A series has the same number in every window."""
    ids, tables = window.full_dataset.data.table[task.id_column].combine_chunks(), []
    for dataset in window.get_input_data():
        table = dataset.data.table  # Arrow's own values, which fev would round to float32.
        lengths = pc.list_value_length(table[task.timestamp_column]).to_numpy()
        owners = np.arange(len(table)).repeat(lengths)
        columns = {name: table[name] for name in table.column_names}
        columns[task.id_column] = pc.index_in(columns[task.id_column], ids)
        for name, column in columns.items():
            is_static = name in (task.id_column, *task.static_columns)
            columns[name] = column.take(owners) if is_static else pc.list_flatten(column)
        tables.append(pa.table(columns).to_pandas())
    return tables
