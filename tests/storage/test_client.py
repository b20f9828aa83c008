"""The real gcsfs client, anonymous, against a server on loopback that knows only listings."""

import http.server
import json
import threading
import urllib.parse

import pytest

import autoformer_jax as af
from autoformer_jax.cli.main import main
from autoformer_jax.storage import files, lock
from autoformer_jax.training.checkpoint import Checkpoints
from tests.buckets import use_client

FOLDER = files.as_path("gs://bucket/run")


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        address, status, answer = urllib.parse.urlsplit(self.path), 404, {}
        if self.server.refuses:
            status, answer = 409, {"error": {"code": 409, "message": "Not now"}}
        elif address.path.endswith("/b/bucket/o"):
            prefix = urllib.parse.parse_qs(address.query).get("prefix", [""])[0]
            below = [name[len(prefix) :] for name in self.server.folders if name.startswith(prefix)]
            folders = {f"{prefix}{name.partition('/')[0]}/" for name in below}
            status, answer = 200, {"kind": "storage#objects", "prefixes": sorted(folders)}
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        """Keeps the output clean."""


@pytest.fixture
def server(monkeypatch):
    from gcsfs.core import GCSFileSystem  # Not its subclass, which also asks Google through gRPC.

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folders, server.refuses = [], False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        options = {"token": "anon", "endpoint_url": address, "skip_instance_cache": True}
        use_client(GCSFileSystem(project="none", **options), monkeypatch)
        yield server
        server.shutdown()


def test_a_process_sees_the_checkpoints_that_another_has_added(server):
    folder = FOLDER / "checkpoints"
    server.folders.append("run/checkpoints/1")
    assert [path.name for path in folder.iterdir()] == ["1"]
    server.folders.append("run/checkpoints/2")
    assert [path.name for path in folder.iterdir()] == ["1"]  # The client's own listing is stale.
    assert Checkpoints(folder).numbers() == [2, 1]
    server.folders.append("run/checkpoints/3")
    assert Checkpoints(folder).numbers() == [3, 2, 1]


def read_a_record():
    with files.reading(FOLDER):
        (FOLDER / "config.json").read_bytes()


@pytest.mark.parametrize(
    "action",
    [
        read_a_record,
        lambda: files.write_json(FOLDER / "config.json", {}),
        lambda: files.json_objects(FOLDER / "metrics.jsonl", by_line=True),
        lambda: lock.sole_writer(FOLDER).__enter__(),
        lambda: Checkpoints(FOLDER).newest(),
        lambda: af.Forecaster.load(FOLDER),
    ],
)
def test_the_clients_own_error_names_the_address_and_is_not_damage(server, action):
    server.refuses = True
    with pytest.raises(af.UserError, match=r"^gs://bucket/run\S* cannot be reached \(HttpError"):
        action()


def test_a_command_ends_with_that_message(server, capsys):
    server.refuses = True
    assert main(["export", "run", "gs://bucket/model.jax"]) == 2
    assert "Not now" in capsys.readouterr().err
