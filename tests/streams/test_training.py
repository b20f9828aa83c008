import dataclasses
import json

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx

import autoformer_jax as af
from autoformer_jax.cli.main import main
from autoformer_jax.data.streams.shards import ShardReader
from tests.devices.ten_steps import LIMIT
from tests.samples import DEFAULT_RUN, changed, metrics, newest
from tests.streams.samples import corpus_of, run_on, table, written

pytestmark = pytest.mark.usefixtures("no_run_plots")


@pytest.fixture(scope="module")
def unbroken(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, af.runs.train(run_on(corpus), folder)


def test_a_run_takes_the_steps_of_a_plain_loop_over_the_batches(corpus, unbroken):
    config = run_on(corpus)
    dataset = af.data.load_dataset(config.data)
    model = config.model.build(dataset.shapes, rngs=nnx.Rngs(0))
    update = jax.jit(af.training.make_update(model, config.train, steps_per_epoch=12))
    state, losses = af.training.initial_state(model), []
    hyperparams = af.training.Hyperparams.from_configs(config.model, config.train)
    for step in range(24):
        state, loss = update(state, dataset.batches(32)[step], hyperparams)
        losses.append(loss)
    found = [line["train_loss"] for line in metrics(unbroken[0])]
    assert found == pytest.approx([np.mean(x) for x in np.split(np.array(losses), [12, 16])], 1e-5)
    assert unbroken[1]["season"] == [7, 24]
    assert (unbroken[0] / "forecast.png").read_bytes().startswith(b"\x89PNG")


def test_it_resumes_in_mid_stream_bit_for_bit_where_the_corpus_has_moved(
    corpus, copy, unbroken, tmp_path
):
    af.runs.train(run_on(corpus, max_steps=7), tmp_path / "run")
    assert af.runs.train(run_on(copy), tmp_path / "run") == unbroken[1] | {"resumed_from": 7}
    assert newest(tmp_path / "run").checksum() == newest(unbroken[0]).checksum()


def test_it_resumes_on_devices_that_do_not_divide_the_batch(corpus, unbroken, tmp_path):
    af.runs.train(run_on(corpus, max_steps=7), tmp_path)
    config = run_on(corpus, steps_per_dispatch=5)
    results = af.runs.train(config, tmp_path, devices=jax.devices("cpu")[:3])
    assert results["test"]["mse"] == pytest.approx(unbroken[1]["test"]["mse"], abs=1e-6)


@pytest.mark.slow
def test_reader_processes_change_nothing(corpus, unbroken, tmp_path):
    af.runs.train(run_on(corpus, reader_processes=2), tmp_path)
    assert newest(tmp_path).checksum() == newest(unbroken[0]).checksum()


def test_a_changed_corpus_is_refused_and_can_be_scored_on_request(copy, tmp_path, capsys):
    af.runs.train(run_on(copy, max_steps=7), run := tmp_path / "run")
    af.data.build_corpus(copy, written(tmp_path / "more", more=table([100], "15min")))
    with pytest.raises(af.UserError, match=r"are not those that .* Give the corpus as it was"):
        af.runs.train(run_on(copy), run)
    assert main(["evaluate", str(run)]) == 2
    assert main(["evaluate", str(run), f"--data.corpus={copy}"]) == 0
    out, errors = capsys.readouterr()
    assert "on another corpus" in errors
    assert "Season: 7, 24, 96 steps" in out
    other = corpus_of(tmp_path, {"t": table([100]).assign(area=1)}, static="area")
    with pytest.raises(af.UserError, match=r"has \['area'\] as static, and the model has none"):
        af.runs.evaluate(run, corpus=other)


def test_a_shard_that_fails_in_mid_run_is_named_and_the_run_goes_on_later(
    corpus, unbroken, tmp_path, monkeypatch
):
    def fail(*_):
        raise RuntimeError("Input/output error")

    dataset, config = (
        af.data.load_dataset(run_on(corpus).data),
        run_on(corpus, steps_per_dispatch=1),
    )

    def break_it(line):
        if line["step"] == 12:
            reader = dataset.stream.sources[0].reader
            assert isinstance(reader, ShardReader)
            monkeypatch.setattr(reader, "_open", fail)

    with pytest.raises(af.UserError, match=r"shard-00000.\.arrayrecord cannot be read \(Input/out"):
        af.runs.train(config, tmp_path, dataset=dataset, on_metrics=break_it)
    assert af.runs.train(run_on(corpus), tmp_path) == unbroken[1] | {"resumed_from": 12}


@pytest.mark.slow
@jax.enable_x64()
def test_each_member_of_a_sweep_matches_its_own_run(corpus, tmp_path):
    over = {"train.seed": [1, 0], "train.learning_rate": [0.01, 0.001]}
    config = changed(run_on(corpus), sweep={"over": over, "chunk_size": 3})
    found = af.sweeps.run(config, tmp_path / "sweep").set_index(list(over))["validation_mse"]
    runs = (af.runs.train(run_on(corpus, seed=seed), tmp_path / str(seed)) for seed in (0, 1))
    expected = [own["validation"]["mse"] for own in runs]
    assert [found[0, 0.01], found[1, 0.01]] == pytest.approx(expected, rel=LIMIT)
    assert found.nunique() == 4


@pytest.mark.slow
def test_the_default_model_goes_from_a_corpus_to_forecasts_of_another_table(
    corpus, tmp_path, capsys
):
    sizes = "--data.context=28 --data.horizon=8 --model.d_model=4 --model.d_ff=8"
    flags = f"{sizes} --train.epochs=1 --train.steps_per_epoch=96 --train.learning_rate=0.02"
    run = str(tmp_path / "run")
    assert main(["train", f"--data.corpus={corpus}", f"--workdir={run}", *flags.split()]) == 0
    results = json.loads((tmp_path / "run" / "results.json").read_text())
    assert results["test"]["mse"] < 0.3 * results["test"]["baselines"]["repeat_last"]["mse"]
    assert af.runs.load_model(run).config == DEFAULT_RUN.model

    frame = table([68], "D", seed=7).drop(columns="unique_id").set_axis(["day", "sales"], axis=1)
    frame[:60].assign(visits=1).to_csv(tmp_path / "new.csv", index=False)
    command = ["forecast", run, str(tmp_path / "new.csv"), f"--output={tmp_path / 'out.csv'}"]
    assert main([*command, "--data.targets", "Sales"]) == 0
    forecast = pd.read_csv(tmp_path / "out.csv", parse_dates=["day"])
    assert forecast["day"].tolist() == frame["day"][60:].tolist()
    assert np.abs(forecast["forecast"] - frame["sales"][60:].to_numpy()).mean() < 0.35
    assert main(["inspect", run, f"--table={corpus}"]) == 0


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"horizon": None}, "A corpus needs data.horizon"),
        ({"path": "load.csv"}, "both say which data"),
        ({"corpus_weights": [1, 2]}, "one for each of the 1 sources"),
        ({"corpus_weights": [0]}, "A weight in data.corpus_weights is 0"),
        ({"transforms": "log"}, "data.transforms is for a table"),
        ({"corpus": [np.ones(9)]}, "wrap your arrays"),
        ({"corpus": "nowhere"}, "nowhere does not exist"),
        ({"test_fraction": 0.88}, "a corpus needs 5%"),
    ],
)
def test_wrong_settings_are_refused(corpus, settings, words):
    with pytest.raises(af.UserError, match=words):
        af.data.load_dataset(dataclasses.replace(run_on(corpus).data, **settings))
