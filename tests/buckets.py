"""A bucket in memory."""

from etils.epath import backend, gpath
from fsspec.implementations.memory import MemoryFileSystem


class Bucket(MemoryFileSystem):
    protocol, cachable = "gs", False

    def __init__(self):
        super().__init__()
        self.store, self.pseudo_dirs = {}, [""]

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("gs:/"))

    def makedirs(self, path, exist_ok=False):
        """A bucket has no empty folders."""

    def open(self, path, mode="rb", **options):
        assert "a" not in mode, "An object in a bucket cannot grow."
        return super().open(path, mode, **options)


def use_client(client, monkeypatch):
    """Has epath use this client for every bucket, and returns it."""
    monkeypatch.setattr(backend.fsspec_backend, "fs", lambda path: client)
    monkeypatch.setattr(gpath, "_is_tf_installed", lambda: False)
    return client
