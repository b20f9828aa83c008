import struct
import sys

import pytest
from etils import epath
from tensorboardX.proto.event_pb2 import Event

import autoformer_jax as af
from autoformer_jax.runs.writer import MetricsLog
from tests.samples import TINY_RUN


def scalars(folder):
    """Each record of an event file is its length, a checksum, the event and a checksum."""
    [path] = folder.iterdir()
    content, found = path.read_bytes(), []
    while content:
        (size,) = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        found += [(value.tag, event.step, value.simple_value) for value in event.summary.value]
    return sorted(found)


def test_tensorboard_shows_what_the_file_holds_after_a_resume(tmp_path):
    path, events = epath.Path(tmp_path, "metrics.jsonl"), epath.Path(tmp_path, "events")
    for rows in (
        [{"step": 1, "train_loss": 4.0}, {"step": 2, "train_loss": 9.0}],
        [
            {"step": 2, "train_loss": 2.0, "epoch": 1},
            {"member": 3, "step": 2, "validation_mse": 0.5},
        ],
    ):
        log = MetricsLog(path, lambda row: row["step"] <= 1, events)
        log.add(rows)
        log.close()
    expected = [("train_loss", 1, 4.0), ("train_loss", 2, 2.0), ("validation_mse/member_3", 2, 0.5)]
    assert scalars(events) == expected


def test_without_the_extra_the_message_names_it_and_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(af.UserError, match="pip install tensorboardX"):
        af.runs.train(TINY_RUN, tmp_path / "run", tensorboard=True)
    assert not (tmp_path / "run").exists()
