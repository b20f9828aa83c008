"""Picks the subcommand, and turns failures into short messages and exit statuses."""

import argparse
import importlib.metadata
import os
import sys
from collections.abc import Callable, Sequence

from autoformer_jax.cli import evaluate, sweep, train
from autoformer_jax.cli.terminal import messages_to_stderr, quiet_orbax
from autoformer_jax.errors import DivergenceError, Stopped, UserError

Command = Callable[[Sequence[str], str], None]

_COMMANDS: dict[str, Command] = {
    "train": train.command,
    "evaluate": evaluate.command,
    "sweep": sweep.command,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `autoformer`, and returns its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="autoformer", description="Forecast with Autoformer.")
    version = importlib.metadata.version("autoformer_jax")
    parser.add_argument("--version", action="version", version=version)
    subcommands = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        subcommands.add_parser(name, help=command.__doc__)
    name = parser.parse_args(argv[:1]).command
    return run(_COMMANDS[name], argv[1:], f"autoformer {name}")


def run(command: Command, argv: Sequence[str], prog: str) -> int:
    """Returns 0 on success, 1 if training diverged, 2 on a user's mistake, and 128 + a signal.

    A Ctrl-C that training does not hold back ends the process at once.
    """
    try:
        with messages_to_stderr(), quiet_orbax():
            command(argv, prog)
    except DivergenceError as error:
        return _fail(1, f"error: {error}")
    except UserError as error:
        return _fail(2, f"error: {error}")
    except OSError as error:
        return _fail(2, f"error: {error}. Check the path, its permissions and the free space.")
    except Stopped as stop:
        return _fail(128 + stop.signal, str(stop))
    except KeyboardInterrupt:
        # XLA may still be compiling on another thread, and crashes if Python shuts down around
        # it. The run's files are closed by now.
        os._exit(_fail(130, "Interrupted. Run the same command to go on."))
    return 0


def _fail(status: int, message: str) -> int:
    print(message, file=sys.stderr, flush=True)
    return status
