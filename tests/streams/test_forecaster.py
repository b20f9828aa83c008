import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from tests.streams.samples import CONTEXT, HORIZON, corpus_of, run_on, table

NEW = table([90, 5], "D", seed=5).rename(columns={"unique_id": "item_id", "load": "sales"})


def forecaster_of(**settings):
    config = run_on("any", steps_per_epoch=24)
    options = {"model": config.model, "train": config.train, "verbose": False} | settings
    return af.Forecaster(HORIZON, **options)


@pytest.fixture(scope="module")
def forecaster(corpus):
    return forecaster_of(context=CONTEXT).fit(corpus)


def test_a_new_series_is_scaled_by_its_history_and_padded_if_it_is_short(forecaster):
    found = forecaster.predict(NEW, levels=80)
    for name, own in NEW.groupby("item_id"):
        values = own["sales"].to_numpy()
        history = np.append(np.zeros(CONTEXT), (values - values.mean()) / values.std())[-CONTEXT:]
        marks = [np.zeros((n, forecaster.model.shapes.marks)) for n in (CONTEXT, HORIZON)]
        inputs = af.Inputs(history=history[:, None], history_marks=marks[0], future_marks=marks[1])
        expected = np.ravel(forecaster.model(inputs).forecast) * values.std() + values.mean()
        rows = found[found["item_id"] == name]
        np.testing.assert_allclose(rows["forecast"], expected, rtol=1e-5)
        assert rows["time"].iloc[0] == own["time"].iloc[-1] + pd.Timedelta(days=1)
    assert (np.diff(found[["lo_80", "forecast", "hi_80"]]) > 0).all()
    assert np.shape(forecaster.inputs(NEW.assign(other=1.0)).history) == (4, CONTEXT, 1)


def test_each_column_is_forecast_as_it_is_alone_in_any_calendar(forecaster):
    both = NEW.assign(visits=np.arange(95.0) % 4)
    found = forecaster.predict(both, levels=80).set_index(["target", "item_id", "time"])
    for name in ("sales", "visits"):
        alone = forecaster.predict(both, targets=name, levels=80).set_index(["item_id", "time"])
        pd.testing.assert_frame_equal(found.loc[name], alone.drop(columns="target"), rtol=1e-5)
    undated = forecaster.predict(NEW.drop(columns="time"))
    assert undated["step"].tolist() == [*range(90, 98), *range(5, 13)]


def test_it_is_saved_and_backtests_on_the_last_rows_of_short_series_too(forecaster, tmp_path):
    forecaster.save(tmp_path)
    loaded = af.Forecaster.load(tmp_path, verbose=False)
    assert loaded.predict(NEW, levels=80).equals(forecaster.predict(NEW, levels=80))
    short = NEW[:20]
    result, forecast = loaded.backtest(short), loaded.predict(short[:12])["forecast"].to_numpy()
    assert result.windows == 1
    assert result.scores["mae"][0] == pytest.approx(np.abs(forecast - short["sales"][12:]).mean())


def test_training_on_a_table_starts_from_it(forecaster):
    train = run_on("any", learning_rate=1e-12, max_steps=1).train
    tuned = forecaster_of(train=train).fit(table([300], "D"), start_from=forecaster)
    assert tuned.model.shapes == forecaster.model.shapes
    kernels = [af.training.params_of(x.model)["trend"]["kernel"] for x in (tuned, forecaster)]
    np.testing.assert_allclose(*kernels, atol=1e-9)
    with pytest.raises(af.UserError, match="for a forecaster that is pretrained or from a corpus"):
        tuned.predict(table([300], "D"), targets="load")
    with pytest.raises(af.UserError, match="the count of targets is 1 there and 2 here"):
        forecaster_of().fit(table([300], "D").assign(flow=1), start_from=forecaster)


@pytest.mark.parametrize("streamed", [False, True])
def test_static_columns_and_covariates_reach_the_model_by_name(streamed, tmp_path, caplog):
    frame = table([100] * 3).assign(heat=np.arange(300) % 9, area=np.repeat([1, 2, 3], 100))
    frame["region"] = np.repeat(["West", "east", "West"], 100)
    roles = {"future": "heat", "static": ["area", "region"]}
    data = corpus_of(tmp_path, {"t": frame}, **roles) if streamed else frame
    options = {"model": af.models.LineConfig(), "context": CONTEXT} | ({} if streamed else roles)
    forecaster_of(**options).fit(data).save(tmp_path / "saved")
    loaded = af.Forecaster.load(tmp_path / "saved", verbose=False)

    new = frame[:200].assign(region=np.repeat(["WEST", "north"], 100))
    new["load"] = new["load"].mask(np.arange(200) % 100 >= 92)
    inputs = loaded.inputs(new.rename(columns=str.upper))
    np.testing.assert_allclose(inputs.static[:, 0], np.array([-1, 0]) / np.std([1, 2, 3]), 1e-6)
    assert inputs.categories[:, 0].tolist() == [1, -1]
    assert "'north', which was not in training" in caplog.text
    assert np.corrcoef(inputs.future_marks[0, :, -1], new["heat"][92:100])[0, 1] > 0.9999
    with pytest.raises(af.UserError, match=r"row 7, column 'area' has '9'.*one value for each"):
        loaded.predict(new.assign(area=new["area"].mask(new.index == 7, 9)))
    with pytest.raises(af.UserError, match="'area'"):
        loaded.predict(new.assign(area="large"))
