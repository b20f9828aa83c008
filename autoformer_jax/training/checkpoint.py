"""Numbered checkpoints with checksums, through orbax. One process reads and writes them."""

import contextlib
import dataclasses
import hashlib
import json
import logging
import re
import secrets
import tempfile
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from etils import epath

from autoformer_jax.errors import UserError
from autoformer_jax.storage.files import absolute, entries, reaching

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """What is stored under one number: arrays by name, and metadata that JSON can hold."""

    number: int
    arrays: dict[str, np.ndarray]
    metadata: dict[str, Any]

    def checksum(self) -> str:
        """Returns a hash of the content and not of the files, so that it covers orbax's work."""
        names = sorted(self.arrays)
        forms = [[name, self.arrays[name].dtype.str, self.arrays[name].shape] for name in names]
        digest = hashlib.sha256(
            json.dumps([self.number, self.metadata, forms], sort_keys=True).encode()
        )
        for name in names:
            digest.update(self.arrays[name].tobytes())
        return digest.hexdigest()


class Checkpoints:
    """A folder with a subfolder for each kept number.

    Orbax's manager is not used: it takes an empty folder for the latest step, and can delete the
    last good checkpoint to keep a damaged one.
    """

    def __init__(self, folder: epath.Path) -> None:
        self.folder = absolute(folder)
        self.last_good: int | None = None
        self._bad: list[int] = []

    def numbers(self) -> list[int]:
        """Returns the numbers of all subfolders, good or not, the highest first."""
        names = [path.name for path in entries(self.folder)]
        return sorted({int(n) for n in names if n.isdecimal() and n == str(int(n))}, reverse=True)

    def newest(self) -> Checkpoint | None:
        """Returns the newest good checkpoint, and warns of each newer one. It changes no file.

        Raises:
            UserError: Checkpoints were saved, and none is good. Or the files of one cannot be
                fetched, so that it may be good.
        """
        self._bad, damaged = [], []
        for number in self.numbers():
            path = self.folder / str(number)
            try:
                checkpoint = _read(path, number)
            except _DamageError as error:
                _log.warning("The checkpoint %s is damaged: %s.", path, error)
                damaged.append(str(number))
                checkpoint = None
            else:
                if checkpoint is None:
                    _log.warning("The checkpoint %s is empty or unfinished.", path)
            if checkpoint:
                if self._bad:
                    _log.warning("Falling back to the last good checkpoint, %d.", number)
                self.last_good = number
                return checkpoint
            self._bad.append(number)
        if damaged:
            raise UserError(
                f"Every checkpoint in {self.folder} is damaged ({', '.join(damaged)}). Restore one"
                " from a copy, or train in a new work folder."
            )
        return None

    def save(self, checkpoint: Checkpoint, *, keep: Iterable[int | None] = ()) -> None:
        """Adds a checkpoint. Only then are all deleted but it, the one before, and ``keep``."""
        with reaching(self.folder):
            self._clear_the_way()
        write_checkpoint(self.folder / str(checkpoint.number), checkpoint)
        kept = {checkpoint.number, self.last_good, *keep}
        self.last_good = checkpoint.number
        with reaching(self.folder):
            for number in set(self.numbers()) - kept:
                (self.folder / str(number)).rmtree()

    def _clear_the_way(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        while self._bad:
            # Set aside and not deleted: its owner may be able to mend it.
            path = self.folder / str(self._bad.pop())
            path.rename(path.with_name(f"{path.name}.damaged-{secrets.token_hex(3)}"))
        for path in entries(self.folder):
            if ".orbax-checkpoint-tmp" in path.name:
                path.rmtree()


def write_checkpoint(path: epath.Path, checkpoint: Checkpoint) -> None:
    """Writes one checkpoint. The path must be absolute, as orbax takes no other."""
    try:
        _write(path, checkpoint)
    except Exception as error:  # Orbax reports a full disk in many ways.
        raise UserError(
            f"The checkpoint {path} could not be written ({_brief(error)}). Earlier ones are"
            " kept. Check the free space and the permissions, and try again."
        ) from error


def read_checkpoint(path: epath.Path) -> Checkpoint:
    """Reads a checkpoint that stands alone, and so has the number 0."""
    try:
        if entries(path) and (checkpoint := _read(absolute(path), 0)):
            return checkpoint
        raise _DamageError("it is empty or unfinished")
    except _DamageError as error:
        raise UserError(f"{path} is damaged: {error}. Restore it from a copy.") from error


class _DamageError(Exception):
    """A checkpoint that was finished does not give back what was stored."""


def _checkpointer(path: epath.Path) -> tuple[Any, Any]:
    import orbax.checkpoint as ocp  # Not at the top: importing it changes the root logger.

    here = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=here, active_processes={here})
    # Orbax takes the path for a pattern when it joins the parts of its packed format.
    is_plain = not re.search(r"[][*?]", str(path))
    # On disk, the metadata is the item `facts`.
    handlers = ocp.handlers.create_default_handler_registry(
        arrays=ocp.PyTreeCheckpointHandler(multiprocessing_options=alone, use_ocdbt=is_plain),
        facts=ocp.JsonCheckpointHandler(multiprocessing_options=alone),
    )
    composite = ocp.CompositeCheckpointHandler(
        handler_registry=handlers,
        composite_options=ocp.CompositeOptions(multiprocessing_options=alone),
    )
    return ocp, ocp.Checkpointer(composite, multiprocessing_options=alone)


def _write(path: epath.Path, checkpoint: Checkpoint) -> None:
    ocp, checkpointer = _checkpointer(path)
    items = ocp.args.Composite(
        arrays=ocp.args.PyTreeSave(checkpoint.arrays),
        facts=ocp.args.JsonSave(checkpoint.metadata | {"sha256": checkpoint.checksum()}),
    )
    with checkpointer:
        checkpointer.save(path, args=items)


def _read(path: epath.Path, number: int) -> Checkpoint | None:
    """Returns the checkpoint, or None if it is unfinished.

    Orbax reports a fault of the disk or the network as it does damage. So a checkpoint counts as
    bad only if all its files can be copied, and the copy does not load either.
    """
    try:
        if checkpoint := _restore(path, number):
            return checkpoint
    except _DamageError:
        if checkpoint := _restore_copy(path, number):
            return checkpoint
        raise
    return _restore_copy(path, number)


def _restore_copy(path: epath.Path, number: int) -> Checkpoint | None:
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(_DamageError):
        try:
            with reaching(path):
                _copy(path, epath.Path(scratch, path.name))
        except OSError as error:
            raise UserError(
                f"The checkpoint {path} cannot be read ({error}). It may be whole, so nothing was"
                " changed. Check the disk and the permissions, and try again."
            ) from error
        return _restore(epath.Path(scratch, path.name), number)
    return None


def _copy(source: epath.Path, target: epath.Path) -> None:
    if not source.is_dir():
        target.write_bytes(source.read_bytes())
        return
    target.mkdir()
    for entry in entries(source):
        _copy(entry, target / entry.name)


def _restore(path: epath.Path, number: int) -> Checkpoint | None:
    ocp, checkpointer = _checkpointer(path)
    try:
        if not (any(path.iterdir()) and ocp.step.is_path_finalized(path)):
            return None
        items = ocp.args.Composite(arrays=ocp.args.PyTreeRestore(), facts=ocp.args.JsonRestore())
        with checkpointer:
            stored = checkpointer.restore(path, args=items)
        metadata = dict(stored["facts"])
        expected = metadata.pop("sha256")
        arrays = {name: np.asarray(x) for name, x in stored["arrays"].items()}
        checkpoint = Checkpoint(number=number, arrays=arrays, metadata=metadata)
    except MemoryError:
        raise
    except Exception as error:  # Orbax reports damage in many ways, bare Exception among them.
        raise _DamageError(f"it cannot be read ({_brief(error)})") from error
    if checkpoint.checksum() != expected:
        raise _DamageError("its checksum is wrong")
    return checkpoint


def _brief(error: Exception) -> str:
    """Tensorstore gives a chain of places, then the cause, then pages of settings in brackets."""
    text = " ".join(re.split(r" \[\w+=", str(error))[0].split())
    return f"{type(error).__name__}: {'...' if len(text) > 160 else ''}{text[-160:]}"
