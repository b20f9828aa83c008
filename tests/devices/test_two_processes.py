import json
import socket

import jax
import pytest

import autoformer_jax as af
from autoformer_jax.training.hosts import connect
from tests.devices.ten_steps import LIMIT
from tests.processes import run_pair
from tests.samples import changed

pytestmark = pytest.mark.usefixtures("float64", "no_run_plots")
PRESETS = "paper", "default"


@pytest.fixture(scope="module", params=[pytest.param(x, marks=pytest.mark.slow) for x in PRESETS])
def preset(request):
    return request.param


@pytest.fixture
def reference(request, preset):
    return request.getfixturevalue(preset)


@pytest.fixture(scope="module")
def played(float64, tmp_path_factory, weather, preset):
    """The folder of the two processes, and what each scene of process.py came to in each."""
    root = tmp_path_factory.mktemp("processes")
    statuses, outputs = run_pair(
        lambda port, process: ["-m", "tests.devices.process", root, port, process],
        AUTOFORMER_DATA=str(weather),
        PRESET=preset,
    )
    assert statuses == [0, 0]
    first, second = (json.loads(output.splitlines()[-1]) for output in outputs)
    return root, {scene: (first[scene], second[scene]) for scene in first}


def test_two_processes_of_two_devices_train_as_one_device_does(played, reference):
    folder = played[0] / "0" / "ten"
    reference.assert_same_run(folder, json.loads((folder / "results.json").read_text()))


def test_only_process_0_writes_and_prints(played):
    root, scenes = played
    assert [path.name for path in root.iterdir()] == ["0"]
    (status, table), other = scenes["command"]
    assert (status, other) == (0, [0, ""])
    assert "seasonal naive" in table


def test_each_process_feeds_its_own_rows(played, reference):
    (_, first), (_, second) = played[1]["terminated"]
    whole = af.data.shuffled_origins(
        reference.dataset.splits.train, batch_size=32, epochs=1, seed=0
    )
    assert (first, second) == (whole[0][:16].tolist(), whole[0][16:].tolist())


def test_sigterm_saves_one_step_in_both_and_they_resume_from_it(played, reference, tmp_path):
    scenes = played[1]
    for message, _ in scenes["terminated"]:
        assert "SIGTERM. Step 16 is saved" in message
    first, second = scenes["resumed"]
    assert first == second
    assert (first["resumed_from"], first["steps"]) == (16, 24)
    unbroken = af.runs.train(changed(reference.config, train={"max_steps": None}), tmp_path)
    assert first["test"]["mse"] == pytest.approx(unbroken["test"]["mse"], abs=LIMIT)


def test_a_mistake_ends_both_with_its_cause(played):
    scenes = played[1]
    for message in scenes["unequal"]:
        assert "train.seed is 0 in process 0 and 1 in process 1" in message
    for message in scenes["other"]:
        assert "train.seed is 0 there and 5 here" in message


def test_a_sweep_is_shared_out_over_both(played):
    root, scenes = played
    first, second = scenes["sweep"]
    assert first == second
    alone = json.loads((root / "0" / "ten" / "results.json").read_text())["validation"]["mse"]
    by_seed = dict(zip(first["train.seed"], first["validation_mse"], strict=True))
    assert by_seed[0] == pytest.approx(alone, abs=LIMIT)
    assert len(set(by_seed.values())) == 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("127.0.0.1:1", None, 0), "Give all of"),
        (("127.0.0.1", 2, 0), "HOST:PORT"),
        (("127.0.0.1:1", 2, 2), "--process_id is 2"),
    ],
)
def test_a_wrong_address_is_refused_before_any_contact(arguments, words, monkeypatch):
    monkeypatch.setattr(jax.distributed, "initialize", pytest.fail)
    with pytest.raises(af.UserError, match=words):
        connect(*arguments)


def test_a_loopback_address_turns_detection_off_and_binds_there_alone(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: calls.append(options))
    connect("127.0.0.1:1", 2, 1)
    expected = {"cluster_detection_method": "deactivate", "coordinator_bind_address": "127.0.0.1:1"}
    assert calls == [expected]


def test_a_port_in_use_is_refused(monkeypatch):
    monkeypatch.setattr(jax.distributed, "initialize", pytest.fail)
    with socket.create_server(("127.0.0.1", 0)) as mine, pytest.raises(af.UserError, match="port"):
        connect(f"127.0.0.1:{mine.getsockname()[1]}", 2, 0)
