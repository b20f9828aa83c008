"""The default fit: its choice, its folder, and all that a released forecaster could do."""

import copy
import dataclasses
import json

import jax
import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.cli.main import main
from autoformer_jax.data.windows import cut_windows
from autoformer_jax.evaluation.calibration import Calibration
from autoformer_jax.forecaster import store
from tests.samples import FIXTURES, noise, optimised
from tests.tables import hourly, load, with_own_parts

HORIZON, BRIEF = 12, af.TrainConfig(epochs=2, steps_per_epoch=150)
ROLES = {"series_id": "shop", "future": "promotion", "static": "kind", "context": 96}


def shops(rows=400, count=6):
    """In one kind of shop a promotion adds 40, and in the other it takes 40 away."""
    parts = []
    for shop in range(count):
        promotion = noise(rows, seed=100 + shop) > 1.5
        own = hourly(rows, seed=shop).assign(shop=shop, kind="AB"[shop % 2], promotion=promotion)
        parts.append(own.assign(load=own["load"] + (-1) ** shop * 40 * promotion))
    return pd.concat(parts, ignore_index=True)


def cut(table):
    is_past = table["time"] <= table["time"].max() - pd.Timedelta(hours=HORIZON)
    return table[is_past], table[~is_past]


def test_a_window_may_begin_before_its_series_on_the_host_and_on_the_device():
    table = pd.concat(hourly(rows).assign(shop=rows) for rows in (60, 200))
    dataset = load(table, af.models.BlendConfig().needs, series_id="shop")
    origins = dataset.panel.starts + np.array([3, 10])
    for batch in (
        dataset.host_windows(origins),
        jax.jit(cut_windows, static_argnums=2)(dataset.series, np.int32(origins), dataset.shapes),
    ):
        assert batch.inputs.observed.sum(axis=(1, 2)).tolist() == [3, 10]
        history = dataset.unscale(batch.inputs.history, origins)[1, :, 0]
        np.testing.assert_allclose(history[-10:], hourly(200)["load"][:10], rtol=1e-6)
        assert (history[:-10] == history[-10]).all()


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ([], "blend"),
        (["--train.max_steps=5", "--config=unnamed.py"], "blend"),
        (["--model.d_model=32"], "autoformer"),
        (["--model.name=line"], "line"),
        (["--config=named.py"], "autoformer"),
        (["--data.transforms=log"], "autoformer"),
    ],
)
def test_a_table_gets_the_blend_unless_a_model_is_named(flags, name, tmp_path, monkeypatch):
    def refuse(config, *_, **__):
        raise af.UserError(seen.append(config.model.name))

    seen, start = [], "import autoformer_jax as af\ndef get_config(): return af.Config"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("autoformer_jax.runs.train", refuse)
    hourly().to_csv("load.csv", index=False)
    (tmp_path / "unnamed.py").write_text(f"{start}()")
    (tmp_path / "named.py").write_text(f"{start}(model=af.AutoformerConfig())")
    main(["train", "--data.path=load.csv", "--data.horizon=8", *flags])
    main(["train"])
    assert seen == [name, "autoformer"]


def test_a_wrong_use_of_the_blend_says_what_to_do(tmp_path):
    with pytest.raises(af.UserError, match=r"model\.candidates"):
        af.models.BlendConfig(candidates=["arima"])
    with pytest.raises(af.UserError, match="is for a table"):
        af.runs.train(af.Config(model=af.models.BlendConfig()), tmp_path)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A fit of every candidate with weights, in two parts, with its work folder."""
    folder, history = tmp_path_factory.mktemp("blend"), cut(shops())[0]
    history.to_csv(folder / "shops.csv", index=False)
    flags = [f"--data.{name}={value}" for name, value in ROLES.items()]
    flags += [f"--data.path={folder / 'shops.csv'}", f"--workdir={folder / 'run'}"]
    command = ["train", f"--data.horizon={HORIZON}", "--train.epochs=2", *flags]
    command += ["--train.steps_per_epoch=150"]
    with optimised():
        assert main([*command, "--train.max_steps=20"]) == 0
        first = json.loads((folder / "run" / "results.json").read_text())
        assert main(command) == 0
    return af.Forecaster.load(folder / "run", verbose=False), folder / "run", command, first


@pytest.mark.slow
class TestOneFit:
    def test_max_steps_bounds_each_candidate_and_the_run_goes_on(self, fitted):
        forecaster, workdir, _, first = fitted
        steps = {name: own["steps"] for name, own in first["candidates"].items()}
        assert steps == {"pretrained": 0, "tuned": 20, "recipe": 20}
        assert (first["steps"], first["stopped_by"]) == (20, "max_steps")
        # The recipe is stopped halfway through its 300 steps, at the end of a dispatch.
        last = [forecaster.results[name] for name in ("steps", "stopped_by", "resumed_from")]
        assert last == [144, "pruned", 20]
        lines = pd.read_json(workdir / "metrics.jsonl", lines=True)
        assert lines.groupby("candidate")["step"].is_monotonic_increasing.all()

    def test_the_report_says_what_was_chosen_and_the_folder_gives_it_again(self, fitted, capsys):
        forecaster, workdir, command, _ = fitted
        assert main(command) == 0
        printed, said = capsys.readouterr()
        assert "Nothing to train" in said
        for name, own in forecaster.results["candidates"].items():
            share = f" {own['share']:.0%}"
            assert any(x.startswith(name) and share in x for x in printed.splitlines())
        assert "seasonal naive" in printed
        assert af.runs.evaluate(workdir)["test"] == forecaster.results["test"]
        assert len(af.runs.inspect(workdir).lags)
        assert main([*command, "--train.seed=1"]) == 2

    def test_the_choice_beats_the_pretrained_model_on_rows_that_it_never_saw(self, fitted):
        forecaster, table = fitted[0], shops(count=8).query("shop >= 6")
        assert forecaster.model.chosen["pretrained"] < 0.5
        scores = forecaster.backtest(table).scores
        # The noise alone costs 4, and a forecast that missed the promotions would cost over 6.
        assert scores["mae"][0] < 5
        assert 0.7 < scores["coverage_80"][0] < 0.9

    def test_an_export_takes_gaps_as_nan_and_gives_the_same(self, fitted):
        forecaster, (history, ahead) = fitted[0], cut(shops())
        history = history.assign(load=history["load"].mask(history.index % 400 == 385))
        history = history[(history["shop"] > 0) | (history.index > 350)]
        forecaster = copy.copy(forecaster)  # An export has the quantiles before calibration.
        forecaster._fitted = dataclasses.replace(forecaster._fitted, calibration=Calibration())
        forecast = with_own_parts(forecaster).predict(
            history, future=ahead, quantiles=0.9, parts=True
        )
        inputs = forecaster.inputs(history, future=ahead)
        program = jax.export.deserialize(af.interop.export(forecaster.model).serialize())
        out = program.call(*vars(inputs).values())
        deviation = forecaster._fitted.preprocessor.scaler.deviation[:, :1, None]
        for name in ("forecast", "trend", "seasonal", "q_0.9"):
            np.testing.assert_allclose(np.ravel(out[name] * deviation), forecast[name], atol=0.05)

    def test_a_backtest_with_updates_is_predict_and_knows_nothing_later(self, fitted):
        forecaster, table = copy.copy(fitted[0]), shops(count=7)
        forecaster._fitted = forecaster._fitted.held_out
        options = {"stride": 24, "start": table["time"][340], "update_every": 2}
        rows, origin = fitted[0].backtest(table, **options).forecasts, table["time"][388]
        past, later = table[table["time"] < origin], table[table["time"] >= origin]
        stale = forecaster.predict(past, future=later, levels=80)
        fresh = forecaster.update(past).predict(past, future=later, levels=80)
        bands = ["forecast", "lo_80", "hi_80"]
        np.testing.assert_allclose(rows[rows["origin"] == origin][bands], fresh[bands], rtol=1e-5)
        assert not np.allclose(fresh[bands], stale[bands], rtol=1e-5)
        changed = pd.concat([past, later.assign(load=1e7)])
        pd.testing.assert_frame_equal(
            fitted[0].backtest(changed, **options).forecasts[bands], rows[bands]
        )

    def test_a_refit_from_its_weights_is_saved_whole(self, fitted, tmp_path):
        earlier, (history, ahead) = fitted[0], cut(shops())
        train = af.TrainConfig(epochs=2, steps_per_epoch=150, max_steps=4, learning_rate=1e-5)
        again = af.Forecaster(HORIZON, train=train, verbose=False, **ROLES)
        again.fit(history, start_from=earlier).save(tmp_path / "again")
        after, loaded = (
            x.predict(history, future=ahead, levels=80)
            for x in (again, af.Forecaster.load(tmp_path / "again"))
        )
        pd.testing.assert_frame_equal(after, loaded)
        # It starts from the weights before the earlier refit, which saw these test rows. Each of
        # four steps, and of its own refit's two, moves a weight by about the rate at most.
        start = store.load(fitted[1] / store.IN_WORK_FOLDER, None).held_out
        for name, rate in {"tuned": 3e-4, "recipe": 1e-5}.items():
            weights = [af.training.params_of(x.model.parts[name]) for x in (start, again)]
            moves = jax.tree.leaves(jax.tree.map(lambda a, b: abs(a - b).max(), *weights))
            assert 0 < max(moves) < 7 * rate

    def test_a_stored_one_gives_what_it_gave(self):
        forecaster = af.Forecaster.load(FIXTURES / "forecasters" / "v2_blend", verbose=False)
        history, ahead = cut(shops(count=2))
        then = pd.read_csv(FIXTURES / "forecasters" / "v2_blend.csv", parse_dates=["time"])
        now = with_own_parts(forecaster).predict(history, future=ahead, levels=80, parts=True)
        pd.testing.assert_frame_equal(now, then, check_dtype=False, rtol=1e-4, atol=0.1)
