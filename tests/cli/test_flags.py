import autoformer_jax as af
from autoformer_jax.cli.flags import parse_flags
from tests.samples import TINY_RUN, changed


def test_flags_override_their_own_settings_and_no_others():
    argv = [
        "--data.horizon=3",
        "--data.context",
        "None",
        "--data.targets",
        "b",
        "a",
        "--model.factor=1.5",
    ]
    parsed = parse_flags(af.Config, [*argv, "--train.clip_norm=1e-1"], "", default=TINY_RUN)
    assert parsed == changed(
        TINY_RUN,
        data={"horizon": 3, "context": None, "targets": ("b", "a")},
        model={"factor": 1.5},
        train={"clip_norm": 0.1},
    )


def test_a_sweeps_values_are_read_as_they_are_shown():
    words = ["model.lags=None,3", "model.activation=gelu", "train.learning_rate=log:1e-05..0.1"]
    sweep = parse_flags(af.Config, ["--sweep.over", *words], "", default=TINY_RUN).sweep
    assert list(sweep.over.values()) == [(None, 3), ("gelu",), af.Range(1e-5, 0.1, log=True)]
    assert sweep.axes() == words
