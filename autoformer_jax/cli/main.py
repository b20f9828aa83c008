"""Picks the subcommand, and turns failures into short messages and exit statuses.

This module imports nothing slow at the top, so that Ctrl-C is handled from the start.
"""

import argparse
import importlib
import importlib.metadata
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from autoformer_jax.cli.process import prepare_jax
from autoformer_jax.cli.terminal import quiet_orbax
from autoformer_jax.errors import DivergenceError, Stopped, UserError
from autoformer_jax.messages import messages_to_stderr

Command = Callable[[Sequence[str], str], None]

_COMMANDS = {
    "example": "Write a small synthetic table to try the other commands on.",
    "periods": "Find the periods and breaks of a table, and suggest settings.",
    "corpus": "Turn any number of tables into a corpus to stream from.",
    "train": "Train a model and score it. With no flags, run the demo.",
    "forecast": "Forecast past the end of a table, with the pretrained model or your own.",
    "totals": "Forecast sums over series and steps, with their quantiles.",
    "paths": "Draw possible futures of all series together.",
    "explain": "Split each forecast into its level, seasons, holidays and covariates.",
    "anomalies": "List the rows that a forecaster found most unlikely.",
    "backtest": "Score a forecaster on the rows that it was not trained on.",
    "update": "Take a table's new rows and new series into a forecaster.",
    "evaluate": "Score the best weights of a run again.",
    "inspect": "Show the lags that a run found, and warn of faults.",
    "sweep": "Train many settings at once, and keep the best.",
    "table": "Compare finished runs and sweeps, in CSV, Markdown or LaTeX.",
    "export": "Write a trained model as a program for jax.export.",
    "check": "Test a new accelerator or pod: its devices, numbers, storage and speed.",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `autoformer`, and returns its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="autoformer", description="Forecast with Autoformer.")
    version = importlib.metadata.version("autoformer_jax")
    parser.add_argument("--version", action="version", version=version)
    subcommands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        subcommands.add_parser(name, help=summary)
    name = parser.parse_args(argv[:1]).command
    return run(subcommand(name), argv[1:], f"autoformer {name}")


def subcommand(name: str) -> Command:
    """Returns a function that imports the module ``cli.<name>`` and calls its ``command``."""
    return lambda argv, prog: importlib.import_module(f"{__package__}.{name}").command(argv, prog)


def run(command: Command, argv: Sequence[str], prog: str) -> int:
    """Runs a command, and returns its exit status.

    The status is 0 on success, 1 if training diverged, 2 for a user error, and 128 plus the
    signal's number if a signal stopped it. Ctrl-C ends the process at once, unless training defers
    it to save a checkpoint.
    """
    handler = signal.signal(signal.SIGINT, _exit_now)
    quiet_orbax()
    prepare_jax()
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # A file or a program reads it, not a console.
    try:
        with messages_to_stderr():
            command(argv, prog)
            sys.stdout.flush()
    except BrokenPipeError:  # Its reader has seen enough. Python would fail again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except MemoryError as error:
        return _fail(2, f"error: Memory has run out ({error}). Give fewer series or smaller sizes.")
    except DivergenceError as error:
        return _fail(1, f"error: {error}")
    except UserError as error:
        return _fail(2, f"error: {error}")
    except OSError as error:
        return _fail(2, f"error: {error}. Check the path, its permissions and the free space.")
    except Stopped as stop:
        return _fail(128 + stop.signal, str(stop))
    except KeyboardInterrupt:
        _exit_now()
    finally:
        signal.signal(signal.SIGINT, handler)
    return 0


def _exit_now(*_: object) -> NoReturn:
    """Ends the process immediately after Ctrl-C, without Python's usual shutdown.

    A work folder is designed to survive a kill, and no cleaner exit is reliable. A
    KeyboardInterrupt is lost if it is raised in JAX's garbage collector hook, and XLA crashes if
    Python shuts down while it compiles on another thread.
    """
    show_cursor = b"\x1b[?25h\n" if os.isatty(2) else b""  # The progress bar hides it.
    os.write(2, show_cursor + b"Interrupted. Run the same command to go on.\n")
    os._exit(130)


def _fail(status: int, message: str) -> int:
    print(message, file=sys.stderr, flush=True)
    return status
