import importlib
import json

import jax
import numpy as np
import pytest
from flax import nnx

import autoformer_jax as af
from autoformer_jax.cli.launch import Launch, parse_launch
from autoformer_jax.cli.main import main
from autoformer_jax.layers.initial import Undrawn
from autoformer_jax.models.zero_shot.network import WEIGHTS
from autoformer_jax.training.objective import window_losses
from experiments import ship_weights
from tests.samples import ROOT, noise
from tests.streams.samples import corpus_of, table

CONFIG = ROOT / "experiments" / "configs" / "pretrain.py"


def test_the_loss_is_least_at_the_true_quantiles_and_skips_gaps():
    target = np.exp(noise(1, 4000, 1))
    observed = np.arange(4000)[None, :, None] % 2 == 0
    batch = af.data.Batch(inputs=None, target=np.where(observed, target, 50), observed=observed)
    true = np.quantile(target[observed], af.models.PretrainedConfig().quantiles).astype(np.float32)

    def loss(quantiles):
        extras = {
            "sampled_steps": np.arange(4000, dtype=np.int32)[None, :, None],
            "sampled_quantiles": quantiles + 0 * target[..., None],
            "sampled_unit": 1 + 0 * target,
        }
        return window_losses("pinball", af.Outputs(forecast=target, extras=extras), batch)

    for level in (2, 5, 10, 12):
        change = np.float32(0.2 * true * (np.arange(len(true)) == level))
        assert loss(true) < min(loss(true + change), loss(true - change))


@pytest.mark.slow
@pytest.mark.usefixtures("no_run_plots")
def test_the_config_learns_with_a_corpus_mixed_in_and_its_weights_can_be_used(
    tmp_path, capsys, monkeypatch
):
    # Each window of the baseline's sample is a series that must be drawn.
    monkeypatch.setattr("autoformer_jax.data.streams.dataset._LINE_WINDOWS", 512)
    corpus, workdir = corpus_of(tmp_path, {"own": table([200] * 8)}), tmp_path / "run"
    command = f"train --config={CONFIG} --workdir={workdir} --data.corpus synthetic {corpus}"
    sizes = "--data.context=48 --data.horizon=24 --model.width=16 --train.batch_size=16"
    command = [*command.split(), *sizes.split(), "--train.steps_per_epoch=160"]
    assert main([*command, "--train.max_steps=80"]) == main(command) == 0
    lines = (workdir / "metrics.jsonl").read_text().splitlines()
    losses = [json.loads(line)["train_loss"] for line in lines]
    assert np.mean(losses[-8:]) < np.mean(losses[:4])
    scores = json.loads((workdir / "results.json").read_text())["test"]
    assert scores["mae"] < scores["baselines"]["repeat_last"]["mae"]

    ship_weights.ship(workdir, "abc", tmp_path / "weights.npz")
    model = af.runs.load_model(workdir)
    with np.load(tmp_path / "weights.npz") as stored:
        assert len(stored) == len(jax.tree.leaves(af.training.params_of(model)))
        np.testing.assert_array_equal(stored["network.head.bias"], model.network.head.bias[...])
    table([60]).to_csv(tmp_path / "new.csv", index=False)
    capsys.readouterr()
    assert main(["forecast", str(tmp_path / "new.csv"), "--horizon=2", f"--weights={workdir}"]) == 0
    own = af.Forecaster.pretrained(2, model=model).predict(table([60]))["forecast"]
    assert f"{own[0]:.9f}"[:5] in capsys.readouterr().out


@pytest.mark.parametrize("name", ["pretrain", "pretrain_gpu", "pretrain_pod"])
def test_each_config_warms_up_on_synthetic_series_alone_and_its_weights_fit_in_2_mb(name):
    config = importlib.import_module(f"experiments.configs.{name}").get_config()
    model = config.model.build(af.models.pretrained(dated=True).shapes, rngs=Undrawn())
    assert sum(x.nbytes for x in jax.tree.leaves(af.training.params_of(model))) < 1_950_000
    assert (config.data.corpus, config.train.warmup_steps > 0) == (("synthetic",), True)


def test_the_model_of_that_name_has_the_shipped_weights_unless_random_ones_are_asked_for():
    shipped = af.models.pretrained()
    with np.load(WEIGHTS) as arrays:
        expected = arrays["network.series_in.kernel"]
    for config, is_shipped in [
        (parse_launch(Launch, ["--model.name=pretrained"], "").model, True),
        (af.models.PretrainedConfig(), True),
        (af.models.PretrainedConfig(weights="random"), False),
    ]:
        kernel = config.build(shipped.shapes, rngs=nnx.Rngs(0)).network.series_in.kernel[...]
        assert np.array_equal(kernel, expected) == is_shipped
    with pytest.raises(af.UserError, match=r"set model\.weights to random"):
        af.models.PretrainedConfig(width=64)
