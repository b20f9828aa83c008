"""Trains one model in a work folder, and loads, scores and compares the runs in such folders."""

# With several processes, each runs the same code. Whatever touches the work folder goes through
# `runs.writer.Writer`, which has process 0 do it and tells the others if it failed. So each call to
# a `Writer` or to `Hosts` is a meeting of all processes, and must never stand in a branch that only
# some of them take.
#
# Every request to a bucket stands inside `storage.files.reaching`, which keeps listings fresh and
# makes the client's errors clear.

from autoformer_jax.runs.comparison import Comparison, compare
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.run import train
from autoformer_jax.runs.stored_runs import evaluate, inspect, load_model

__all__ = ["Comparison", "Config", "compare", "evaluate", "inspect", "load_model", "train"]
