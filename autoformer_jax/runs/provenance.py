"""The code that a run came from: the versions of the packages, and the state of git checkouts."""

import functools
import hashlib
import importlib.metadata
import json
import os
import subprocess
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parents[1]
_VERSIONS = ("autoformer_jax", "jax", "flax", "optax")


def provenance() -> dict[str, Any]:
    """Returns an entry of ``code`` in config.json. docs/formats.md describes it."""
    return {**_installed(), "working_directory": checkout(Path.cwd())}


@functools.cache
def _installed() -> dict[str, Any]:
    """It is read once, since later edits do not change the code that has been imported."""
    found = {
        name: next(iter(importlib.metadata.distributions(name=name)), None) for name in _VERSIONS
    }
    ours = found["autoformer_jax"]
    origin = json.loads((ours and ours.read_text("direct_url.json")) or "{}")
    from_url = origin.get("vcs_info") and {
        "commit": origin["vcs_info"]["commit_id"],
        "changes": None,
    }
    versions = {name: x and x.version for name, x in found.items()}
    return {"versions": versions, "package": checkout(_PACKAGE) or from_url}


def checkout(folder: Path) -> dict[str, str | None] | None:
    """Returns the ``commit`` of a folder, and a hash of its uncommitted Python files or None.

    A folder of which git tracks nothing, such as an environment within a checkout, gives None.
    """

    def git(*arguments: str) -> bytes:
        command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout

    try:
        git("ls-files", "--error-unmatch", ".")
        commit = git("rev-parse", "HEAD").decode().strip()
        changes = git("diff", "--no-ext-diff", "--no-color", "HEAD", "--", "*.py")
        for name in git("ls-files", "-z", "--others", "--exclude-standard", "*.py").split(b"\0")[
            :-1
        ]:
            changes += name + (folder / os.fsdecode(name)).read_bytes()
    except (OSError, subprocess.CalledProcessError):
        return None
    return {"commit": commit, "changes": hashlib.sha256(changes).hexdigest() if changes else None}
