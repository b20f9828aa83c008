import dataclasses
import functools
import hashlib
import http.server
import threading

import pytest

import autoformer_jax as af
from autoformer_jax.cli.main import main
from autoformer_jax.data.benchmarks import SOURCES, locate

CONTENT = b"date,a\n2020-01-01,1\n"
BENCHMARK = dataclasses.replace(SOURCES["ETTh1"], sha256=hashlib.sha256(CONTENT).hexdigest())


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture
def served(tmp_path, monkeypatch):
    """ETTh1.csv on a loopback server."""
    path = tmp_path / "site" / "ETT-small" / "ETTh1.csv"
    path.parent.mkdir(parents=True)
    path.write_bytes(CONTENT)
    handler = functools.partial(QuietHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AUTOFORMER_MIRROR", f"http://127.0.0.1:{server.server_port}")
        yield path
        server.shutdown()


def test_downloads_once_into_the_cache(served, tmp_path):
    path = locate(BENCHMARK)
    served.unlink()
    assert locate(BENCHMARK) == path == tmp_path / "cache" / "autoformer_jax" / "ETTh1.csv"
    assert path.read_bytes() == CONTENT
    assert list(path.parent.iterdir()) == [path]


def test_the_users_copy_comes_first_and_is_not_hashed(served, data_folder):
    assert locate(BENCHMARK).read_bytes() == CONTENT
    (data_folder / "ETTh1.csv").write_bytes(CONTENT.replace(b"\n", b"\r\n"))
    assert locate(BENCHMARK) == data_folder / "ETTh1.csv"


def test_a_mistyped_data_folder_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("AUTOFORMER_DATA", str(tmp_path / "dtaa"))
    with pytest.raises(af.UserError, match="dtaa, which is not a folder"):
        locate(BENCHMARK)


@pytest.mark.parametrize(("name", "cause"), [("ETTh1", "wrong checksum"), ("ETTh2", "404")])
def test_a_bad_download_ends_in_a_remedy_and_leaves_nothing(served, tmp_path, capsys, name, cause):
    assert main(["train", f"--data.name={name}", f"--workdir={tmp_path / 'run'}"]) == 2
    _, message = capsys.readouterr().err.splitlines()
    assert cause in message
    assert f"get {name}.csv another way and set AUTOFORMER_DATA" in message
    assert [path.name for path in tmp_path.iterdir()] == ["site"]
