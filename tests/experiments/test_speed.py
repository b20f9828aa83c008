import sys

import pytest

from autoformer_jax.cli import main
from experiments import speed


def test_the_papers_step_is_counted_by_hand():
    encoder = 2 * 32 * 96 * (2 * 512 * 2048 + 2 * 512 * 512)
    decoder = 32 * 144 * (2 * 512 * 2048 + 4 * 512 * 512)
    assert speed.matrix_flops(speed.SIZES["paper"]) == 6 * (encoder + decoder)


def test_speedups_are_ratios_of_medians_against_the_eager_peer():
    def side(train, infer, peak, **more):
        return {
            "train_ms": {"median": train},
            "infer_ms": {"median": infer},
            "peak_mib": peak,
        } | more

    sides = {
        "ours float32": side(1500, 400, 900, compile_seconds=9, multiply_ms={"min": 100}),
        "peer float32": side(3000, 1200, 3600),
        "peer float32 tuned": side(1, 1, 1),
    }
    summary = {name: sizes["paper"] for name, sizes in speed.summarise({"paper": sides}).items()}
    assert (summary["train_speedup"], summary["inference_speedup"]) == (2, 3)
    assert summary["peak_memory_ratio"] == 0.25
    assert summary["matrix_rate_share"] == pytest.approx(183.6 / 1.5 / 171.8, abs=0.01)


def test_a_peer_that_is_not_there_is_named_at_once(capsys):
    assert main.run(speed.command, [f"--peer_python={sys.executable}x"], "speed") == 2
    assert "No such file" in capsys.readouterr().err
