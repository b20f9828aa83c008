import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autoformer_jax as af
from autoformer_jax.data.splits import benchmark_counts, split
from autoformer_jax.tables.panel import Panel


def split_by_fractions(validation, test, rows, context, horizon, borders=None):
    fractions = {"validation_fraction": validation, "test_fraction": test}
    config = af.DataConfig(context=context, horizon=horizon, season=1, **fractions)
    panel = Panel(frame=pd.DataFrame({"value": np.zeros(rows)}), borders=np.array([0, rows]))
    return split(panel, config, benchmark_counts(rows, config, borders))


@settings(max_examples=200)
@given(rows=st.integers(400, 5000), context=st.integers(1, 200), horizon=st.integers(1, 39))
def test_each_row_after_the_first_context_is_forecast_in_one_split(rows, context, horizon):
    splits = split_by_fractions(None, None, rows, context, horizon)
    forecast = [
        row
        for origins in (splits.train, splits.validation, splits.test)
        for row in range(origins[0], origins[-1] + horizon)
    ]
    assert forecast == list(range(context, rows))
    assert splits.validation[0] == int(0.7 * rows)
    assert splits.test[0] == rows - int(0.2 * rows)


def test_too_few_rows_says_how_many_are_needed():
    config = af.DataConfig(rows=5000, horizon=549, validation_fraction=0.1)
    with pytest.raises(af.UserError, match=r"has 500 rows, and needs 549.*5,490.*there are 5,000"):
        af.data.load_dataset(config)
    assert len(split_by_fractions(0.1, None, 5490, 192, 549).validation) >= 1


def test_fractions_must_leave_rows_for_training():
    with pytest.raises(af.UserError, match="no rows for training"):
        split_by_fractions(0.5, 0.5, 1000, 10, 10)


def test_a_file_shorter_than_its_standard_split_is_refused():
    with pytest.raises(af.UserError, match="needs 14,400 rows, and there are 9,000"):
        split_by_fractions(None, None, 9000, 96, 96, borders=(8640, 11520, 14400))
