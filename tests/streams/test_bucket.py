"""A corpus in a bucket in memory. Grain's own client reads it from a server on loopback."""

import http.server
import re
import threading
import urllib.parse

import chex
import pytest

import autoformer_jax as af
from tests.streams.samples import data_of


@pytest.fixture
def served(bucket, monkeypatch):
    """Answers the requests of Cloud Storage's JSON API that reading takes, and lists the paths."""
    paths = []

    class Objects(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            name = re.search(r"/b/(\w+)/o/([^?]+)", self.path)
            paths.append(f"gs://{name[1]}/{urllib.parse.unquote(name[2])}")
            whole = bucket.cat(paths[-1])
            first, last = re.match(
                r"bytes=(\d*)-(\d*)", self.headers["Range"] or "bytes=0-"
            ).groups()
            start = int(first) if first else max(len(whole) - int(last), 0)
            body = whole[start : int(last) + 1 if first and last else None]
            if "alt=media" in self.path:
                self.send_response(206)
                self.send_header(
                    "Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(whole)}"
                )
                self.send_header("x-goog-stored-content-length", len(whole))
                self.send_header("x-goog-generation", 1)
            else:
                body = b'{"size": "%d", "generation": "1"}' % len(whole)
                self.send_response(200)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Objects, False) as server:
        server.request_queue_size = 128
        server.server_bind()
        server.server_activate()
        # With this, the client asks no other host, and looks for no credentials.
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("CLOUD_STORAGE_EMULATOR_ENDPOINT", address)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield paths
        server.shutdown()


def test_a_corpus_is_built_into_a_bucket_and_streamed_from_it(
    corpus, served, shard_a_table, monkeypatch
):
    monkeypatch.setattr("autoformer_jax.data.streams.dataset.MOST_SCORED", 64)
    tables = [corpus.parent / "tables" / f"{name}.parquet" for name in ("hourly", "daily")]
    af.data.build_corpus("gs://bucket/corpus", tables)
    remote, local = (af.data.load_dataset(data_of(x)) for x in ("gs://bucket/corpus", corpus))
    assert remote.fingerprint() == local.fingerprint()
    chex.assert_trees_all_equal(remote.batches(32)[3], local.batches(32)[3])
    assert set(served) == {f"gs://bucket/corpus/shard-00000{i}.arrayrecord" for i in "01"}
