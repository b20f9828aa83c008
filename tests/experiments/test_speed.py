import json
import sys

import pytest

import autoformer_jax as af
from experiments.speed import step
from experiments.speed.__main__ import main
from experiments.speed.setup import Workplace


def test_the_papers_step_is_counted_by_hand():
    encoder = 2 * 32 * 96 * (2 * 512 * 2048 + 2 * 512 * 512)
    decoder = 32 * 144 * (2 * 512 * 2048 + 4 * 512 * 512)
    assert step.matrix_flops(step.SIZES["paper"]) == 6 * (encoder + decoder)


def test_each_side_is_given_as_a_multiple_of_ours():
    sides = {
        "ours float32": {"train_ms": 1500, "infer_ms": 400, "peak_mib": 900, "multiply_ms": 100},
        "peer float32": {"train_ms": 3000, "infer_ms": 1200, "peak_mib": 3600},
    }
    summary = step.summary(step.SIZES["paper"], sides)
    assert summary["over_ours"] == {"peer float32": {"train_ms": 2, "infer_ms": 3, "peak_mib": 4}}
    assert summary["matrix_rate_share"] == pytest.approx(183.6 / 1.5 / 171.8, abs=0.01)


def test_a_peer_that_is_not_there_is_named_at_once():
    with pytest.raises(SystemExit, match="x, which does not exist"):
        main([f"--peer_python={sys.executable}x"])


def test_a_process_that_fails_is_never_given_a_time(tmp_path):
    assert Workplace(tmp_path).timed("-c", "print('{\"rows\": 3}')")["rows"] == 3
    with pytest.raises(af.UserError, match="ZeroDivisionError"):
        Workplace(tmp_path).timed("-c", "1 / 0")


@pytest.mark.slow
def test_the_command_writes_the_figures_of_a_part(tmp_path):
    main(["--parts=step", "--sizes=small", "--rounds=1", f"--output={tmp_path / 'speed.json'}"])
    figures = json.loads((tmp_path / "speed.json").read_text())
    assert list(figures) == ["machine", "step"]
    assert {"train_ms", "infer_ms"} < figures["step"]["small"]["sides"]["ours float32"].keys()
