import chex
import grain
import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.cli.main import main
from tests.samples import metrics, noise
from tests.streams.samples import corpus_of, data_of, run_on, table

WAVES = np.sin(np.arange(100) / 2 + np.arange(6)[:, None]) + 0.1 * noise(6, 100)
DAYS = pd.date_range("2024-01-01", periods=100)


def first_batch(series, **settings):
    return af.data.load_dataset(data_of(af.data.SeriesSource(series), **settings)).batches(8)[0]


@pytest.mark.parametrize(
    "form",
    [
        list,
        lambda x: x[..., None],
        lambda x: [pd.Series(own) for own in x],
        lambda x: grain.MapDataset.range(len(x)).map(lambda i: x[i].tolist()),
    ],
)
def test_each_form_of_the_same_series_gives_the_same_batch(form):
    chex.assert_trees_all_equal(first_batch(form(WAVES)), first_batch(WAVES))


def test_frames_and_dicts_give_what_their_corpus_gives(tmp_path):
    frame = table([100] * 3, "D", gaps=0.2).assign(heat=np.arange(300) % 9)
    frame["kind"] = frame["unique_id"].map({"s0": "B", "s1": "a", "s2": "b"})
    roles = {"targets": "load", "future": "heat", "static": "kind", "categorical": "kind"}
    frames = [own for _, own in frame.groupby("unique_id")]
    dicts = [
        {name: own[name].to_numpy() for name in own} | {"kind": own["kind"].iloc[0]}
        for own in frames
    ]
    configs = [
        data_of(corpus_of(tmp_path, {"t": frame}, **roles)),
        data_of(af.data.SeriesSource([own.set_index("time") for own in frames]), **roles),
        data_of(af.data.SeriesSource(dicts), time="time", **roles),
        data_of(af.data.SeriesSource(frames), **roles),
        data_of(af.data.SeriesSource([x.set_index("time").to_period() for x in frames]), **roles),
    ]
    datasets = map(af.data.load_dataset, configs)
    chex.assert_trees_all_close(*(x.windows(x.splits.test) for x in datasets), atol=1e-5)


@pytest.mark.parametrize(
    ("series", "settings", "words"),
    [
        (iter(WAVES), {}, "cannot be read by position"),
        (grain.MapDataset.source(WAVES).to_iter_dataset(), {}, "Give a list, an array or a grain"),
        (pd.DataFrame(WAVES), {}, "an item for each series"),
        (WAVES[0], {}, "series 0 cannot be read: it has one float64"),
        ([table([50, 50])], {"targets": "load"}, "give each series apart"),
        ([pd.Series(WAVES[0], DAYS.astype(str))], {}, "times are not a datetime"),
        (grain.MapDataset.range(2).map(lambda _: np.random.rand(99)), {}, "two different series"),
        ([WAVES], {}, r"shape \(6, 100\) is not the columns"),
        ([{"load": WAVES[0]}], {}, "data.targets names none"),
        ([{"load": WAVES[0]}], {"targets": "flow"}, "no column 'flow'"),
        ([WAVES[0], np.append(WAVES[0], np.inf)], {}, "series 1 .* infinite at step 100"),
        ([pd.Series(WAVES[0], DAYS).drop(DAYS[9])], {}, "do not rise in even steps"),
        ([pd.Series(WAVES[0], DAYS[::-1])], {}, "do not rise in even steps"),
        ([{"y": WAVES[0], "k": "a"}], {"targets": "y", "static": "k"}, "not in data.categorical"),
        (WAVES[:, :20], {}, "takes 24 rows or more"),
    ],
)
def test_what_is_no_series_is_refused_with_the_cause(series, settings, words):
    with pytest.raises(af.UserError, match=words):
        first_batch(series, **settings)


def test_a_masked_value_is_a_gap():
    masked = np.ma.masked_less(WAVES, -0.9)
    chex.assert_trees_all_equal(first_batch(masked), first_batch(masked.filled(np.nan)))


@pytest.mark.slow
def test_a_config_files_generator_runs_in_reader_processes(tmp_path):
    (tmp_path / "own.py").write_text(
        "import autoformer_jax as af\n"
        "from tests.streams.samples import run_on\n"
        "def walk(random): return random.normal(size=99).cumsum()\n"
        "def get_config(): return run_on(af.data.GeneratedSource(walk), epochs=1)\n"
    )
    for count in "01":
        flags = f"--workdir={tmp_path / count}", f"--train.reader_processes={count}"
        assert main(["train", f"--config={tmp_path / 'own.py'}", *flags]) == 0
    assert metrics(tmp_path / "0") == metrics(tmp_path / "1")


def generated(period):
    def wave(random):
        steps = np.arange(random.integers(30, 200))
        return random.lognormal(3, 2) * np.sin(2 * np.pi * (steps / period + random.random()))

    return run_on(af.data.GeneratedSource(wave), steps_per_epoch=60)


def test_a_generator_trains_reopens_with_its_config_and_is_refused_once_changed(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("autoformer_jax.data.streams.dataset.MOST_SCORED", 256)
    monkeypatch.setattr("autoformer_jax.data.streams.own_series.MOST_SURVEYED", 64)
    results = af.runs.train(generated(10), tmp_path)
    assert results["test"]["mse"] < 0.1 * results["test"]["baselines"]["repeat_last"]["mse"]
    assert af.runs.evaluate(tmp_path, config=generated(10))["test"] == results["test"]
    with pytest.raises(af.UserError, match="GeneratedSource, and a folder never runs code"):
        af.runs.evaluate(tmp_path)
    with pytest.raises(af.UserError, match="are not those that"):
        af.runs.train(generated(11), tmp_path)
