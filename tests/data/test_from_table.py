import numpy as np
import pytest

import autoformer_jax as af
from tests.tables import METERS, hourly, load, meters


def test_with_only_a_horizon_it_chooses_the_rest_and_says_so(caplog):
    caplog.set_level("INFO", "autoformer_jax")
    table = hourly(1000).rename(columns={"time": "when"}).assign(site="A", wind=np.arange(1000.0))
    config = load(table, context=None, horizon=24).config
    assert (config.time, config.targets, config.frequency) == (("when",), ("load", "wind"), "1h")
    assert (config.context, config.season, config.calendar) == (168, 24, ("day", "week"))
    for told in ("'when', at a step of 1h", "'site' (text)", "Context: 168", "700 for training"):
        assert told in caplog.text


def test_each_meter_is_scaled_by_its_own_training_rows_and_no_window_crosses():
    table = meters()
    dataset = load(table, common_split=False, **METERS)
    north, south = table["load"][:350], table["load"][500:1060]
    np.testing.assert_allclose(dataset.scaler.mean[:, 0], [north.mean(), south.mean()])
    np.testing.assert_allclose(dataset.scaler.deviation[:, 0], [np.std(north), np.std(south)])
    assert list(dataset.splits.train) == [*range(28, 343), *range(528, 1053)]
    assert list(dataset.splits.test) == [*range(400, 493), *range(1140, 1293)]
    with pytest.raises(af.UserError, match="No whole window has origin 510"):
        dataset.windows([510])


def test_past_covariates_are_channels_and_future_ones_marks():
    table = meters()
    dataset = load(table, calendar=(), common_split=False, **METERS)
    inputs = dataset.windows([100]).inputs
    columns = table[["load", "price", "temperature", "holiday"]].astype(float)
    scaled = ((columns - columns[:350].mean()) / columns[:350].std(ddof=0).replace(0, 1)).to_numpy()
    np.testing.assert_allclose(inputs.history[0], scaled[72:100, :2], atol=1e-5)
    np.testing.assert_allclose(inputs.future_marks[0], scaled[100:108, 2:], atol=1e-5)


def test_marks_follow_the_named_zones_clock():
    table = hourly(end="2023-11-03", tz="UTC")
    hours = table["time"].dt.tz_convert("Europe/Paris").dt.hour
    marks = load(table, timezone="Europe/Paris", calendar="day", marks="cycles").series.marks
    np.testing.assert_allclose(marks[:, 0], np.sin(2 * np.pi * hours / 24), atol=1e-6)


def test_a_constant_target_is_pointed_out(caplog):
    load(hourly().assign(level=5.0))
    assert "'level' is constant" in caplog.text
    assert "'load' is constant" not in caplog.text


def test_too_few_rows_are_counted():
    with pytest.raises(af.UserError, match="takes 54 rows with values, and the series has 53"):
        load(hourly(53))
    assert len(load(hourly(54)).splits.train) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"targets": "laod"}, "Did you mean 'load'"),
        ({"targets": "load", "past": "load"}, "'load' is in data.targets and data.past"),
        ({"timezone": "Europe/Pariss"}, "data.timezone is 'Europe/Pariss'"),
        ({"frequency": "often"}, "data.frequency is 'often'"),
        ({"encoding": "utf-9"}, "data.encoding is 'utf-9'"),
        ({"transforms": "sqrt"}, "data.transforms"),
        ({"horizon": None}, "needs data.horizon"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(af.UserError, match=message):
        load(hourly(), **settings)
