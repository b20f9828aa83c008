import json
import re
import signal
import subprocess
import sys

import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.cli.main import main


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run(command):
        try:
            status = main(command.split())
        except SystemExit as error:
            status = error.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def tiny(tmp_path):
    source = "from tests.samples import TINY_RUN\ndef get_config(): return TINY_RUN\n"
    (tmp_path / "tiny.py").write_text(source)


def test_train_then_again_then_evaluate(run, tiny, tmp_path):
    command = "train --config=tiny.py --train.seed=1"
    status, table, messages = run(command)
    assert status == 0
    [folder] = (tmp_path / "runs").iterdir()
    stored = json.loads((folder / "config.json").read_text())
    assert (stored["train"]["seed"], stored["model"]["d_model"]) == (1, 4)
    mse = json.loads((folder / "results.json").read_text())["test"]["mse"]
    assert re.search(rf"test +autoformer +{mse:.4f}", table)
    assert re.search("Scaled +Scaled +Original units +Original units", table)
    assert "step 24/24" in messages

    status, again, messages = run(command)
    assert (status, again) == (0, table)
    assert "Nothing to train" in messages
    assert "step 24/24" not in messages

    assert run(f"evaluate runs/{folder.name} --plot=plot.svg") == (0, table, "")
    assert "<svg" in (tmp_path / "plot.svg").read_text()


@pytest.mark.slow
def test_a_sweep_prints_its_ranking_and_a_flag_pins_a_swept_setting(run, tmp_path):
    source = "from tests.samples import TINY_SWEEP\ndef get_config(): return TINY_SWEEP\n"
    (tmp_path / "sweep.py").write_text(source)
    pins = "--model.window=5 --model.lags 3 --train.learning-rate=0.01"
    status, table, messages = run(f"sweep --config=sweep.py {pins} --tensorboard --profile")
    assert status == 0
    assert "model.window is not swept" in messages
    [folder] = (tmp_path / "runs").iterdir()
    rows = pd.read_csv(folder / "results.csv")
    assert sorted(rows["train.seed"]) == [0, 1]
    assert re.search(rf"1 +{rows['member'][0]} +5 +3 .* {rows['validation_mse'][0]:.4f}", table)
    assert "seasonal naive" in table
    assert b"train_loss/member_1" in next((folder / "tensorboard").iterdir()).read_bytes()
    assert b"jit_dispatch" in next((folder / "profile").rglob("*.xplane.pb")).read_bytes()


def test_a_signal_exits_with_128_and_its_number(run, monkeypatch):
    def stop(*_, **__):
        raise af.Stopped("Step 3 is saved.", signal.SIGTERM)

    monkeypatch.setattr(af.runs, "train", stop)
    assert run("train") == (143, "", "Step 3 is saved.\n")


def test_on_a_random_walk_repeat_last_does_as_well(run, tiny):
    status, table, _ = run("train --config=tiny.py --data.name=random_walk")
    assert status == 0
    assert re.search("repeat-last.* as well as the model", table.splitlines()[-1])


def test_a_baseline_is_picked_by_name_and_swept(run, tiny):
    command = "sweep --config=tiny.py --model.name=dlinear --sweep.over model.window=3,9"
    status, table, _ = run(command)
    assert status == 0
    assert re.search("test +dlinear .*least-squares line", table, re.DOTALL)


def test_divergence_exits_with_status_1(run, tiny):
    status, table, messages = run("train --config=tiny.py --train.learning_rate=1e30")
    assert (status, table) == (1, "")
    assert re.search(r"at step 2\. .*Lower train\.learning_rate", messages)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("trian", ["trian", "train"]),
        ("train --data.horizn=24", ["--data.horizn", "--data.horizon"]),
        ("train --data.horizon=day", ["--data.horizon", "day"]),
        ("train --data.horizon=-1", ["data.horizon is -1", "1 or more"]),
        ("train --train.schedule=linear", ["linear", "cosine"]),
        ("train --train.learning_rate=nan", ["train.learning_rate is nan"]),
        ("train --train.weight_decay=0.1", ["train.optimizer to adamw"]),
        ("train --model.d_model=1000000", ["The limit is 8,192"]),
        ("train --data.context=24 --model.overlap=30", ["overlap is 30", "context is 24"]),
        ("train --data.targets=valeu", ["Did you mean 'value'"]),
        ("train --config=tinny.py", ["no such file", "tiny.py"]),
        ("train --workdir=tiny.py", ["is a file", "another --workdir"]),
        ("train --workdir=s3://bucket/run", ["s3://bucket/run", "gs://"]),
        ("train --model.name=dlinaer", ["Did you mean 'dlinear'"]),
        ("train --model.name=line --model.d_model=8", ["'line' lacks is 'd_model'"]),
        ("train --process_id=0", ["need --distributed"]),
        ("train --sweep.draws=3", ["--sweep.draws"]),
        ("sweep", ["nothing to sweep", "--sweep.over"]),
        ("sweep --sweep.over model.window", ["NAME=A,B,C"]),
        ("sweep --sweep.over model.window=3, 5", ["'model.window=3,'"]),
        ("sweep --sweep.over model.window=9..3", ["The range 9..3"]),
        ("sweep --sweep.over model.window=3 --sweep.over train.seed=1", ["once"]),
        ("sweep --sweep.over model.window=3,5 --model.window=7", ["Leave one of them out"]),
        ("evaluate runs/none", ["runs/none does not exist", "work folder"]),
    ],
)
def test_a_mistake_gets_a_short_message_and_writes_nothing(run, tiny, tmp_path, command, words):
    status, table, message = run(command)
    assert (status, table) == (2, "")
    assert len(message.splitlines()) <= 12
    assert all(word in message for word in words), message
    assert [path.name for path in tmp_path.iterdir()] == ["tiny.py"]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("x = 1", "gives no Config"),
        ("def get_config(:", "SyntaxError"),
        ("import autoformer_jax as af\naf.DataConfig(horizn=1)", "line 2: TypeError"),
    ],
)
def test_a_broken_config_file_is_named(run, tmp_path, source, words):
    (tmp_path / "broken.py").write_text(source)
    status, _, message = run("train --config broken.py")
    assert status == 2
    assert message.startswith("error: broken.py")
    assert words in message


def test_ctrl_c_exits_with_status_130_and_a_message(tmp_path):
    config = tmp_path / "config.py"
    config.write_text("import signal\nsignal.raise_signal(signal.SIGINT)\n")
    command = [sys.executable, "-m", "autoformer_jax", "train", f"--config={config}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (130, "Interrupted. Run the same command to go on.\n")
