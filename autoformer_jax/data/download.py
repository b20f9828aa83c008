"""Finds a benchmark file on this computer, or downloads it."""

import hashlib
import http.client
import logging
import os
import tempfile
import urllib.request
from pathlib import Path

import platformdirs

from autoformer_jax.data.catalog import Benchmark
from autoformer_jax.errors import UserError

_log = logging.getLogger(__name__)
_TIMEOUT_SECONDS = 30


def locate(benchmark: Benchmark) -> Path:
    """Returns the path of a benchmark's file, and downloads the file if necessary.

    The folder ``AUTOFORMER_DATA`` is searched first, and then the user's cache, where downloads go.
    Only a download is checked against the published hash, because a user's copy may have other line
    endings and still hold the same data.
    """
    name = Path(benchmark.path).name
    cached = platformdirs.user_cache_path("autoformer_jax") / name
    if setting := os.environ.get("AUTOFORMER_DATA"):
        folder = Path(setting).expanduser()
        if not folder.is_dir():
            raise UserError(
                f"AUTOFORMER_DATA is {setting}, which is not a folder. Set it to the folder that"
                f" holds {name}, or unset it to download the file."
            )
        for path in (folder / name, folder / benchmark.path):
            if path.is_file():
                return path
        _log.info("%s is not in AUTOFORMER_DATA (%s). Trying the cache.", name, folder)
    if not cached.is_file():
        site = os.environ.get("AUTOFORMER_MIRROR") or benchmark.site
        _download(f"{site.rstrip('/')}/{benchmark.path}", benchmark.sha256, cached)
    return cached


def _download(url: str, sha256: str, destination: Path) -> None:
    """Downloads ``url``, checks its SHA-256, and writes it to ``destination`` atomically."""
    remedy = (
        f"Try again, or get {destination.name} another way and set AUTOFORMER_DATA to its folder."
    )
    _log.info("Downloading %s", url)
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            content = response.read()
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UserError(f"Could not download {url}: {error}. {remedy}") from error
    if (found := hashlib.sha256(content).hexdigest()) != sha256:
        raise UserError(
            f"The download from {url} has the wrong checksum, and was discarded: its SHA-256"
            f" starts {found[:12]}, and the published file's {sha256[:12]}. {remedy}"
        )
    destination.parent.mkdir(parents=True, exist_ok=True)
    # Concurrent runs each write their own copy, so that none reads a partly written file.
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        partial = Path(scratch, destination.name)
        partial.write_bytes(content)
        partial.replace(destination)
