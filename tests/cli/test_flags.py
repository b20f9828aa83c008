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
