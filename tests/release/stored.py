"""What release 0.1.0 left in tests/fixtures/release, and how today's answers are held to it."""

import json
import shlex

import pandas as pd
import pytest

from autoformer_jax.cli.main import main
from tests.samples import FIXTURES

RELEASE = FIXTURES / "release"


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def run(command):
    """The exit status."""
    try:
        return main(shlex.split(command))
    except SystemExit as error:
        return error.code


def flat(tree, prefix=""):
    """The leaves of nested dicts and lists, by dotted name."""
    if not isinstance(tree, dict | list):
        return {prefix[:-1]: tree}
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {k: v for name, branch in branches for k, v in flat(branch, f"{prefix}{name}.").items()}


def assert_holds(now, then):
    """``now`` has all that ``then`` had, and may have more."""
    now, then = flat(now), flat(then)
    assert {name: now[name] for name in then if name in now} == {
        name: pytest.approx(value, rel=1e-4, abs=1e-6) if isinstance(value, float) else value
        for name, value in then.items()
    }


def assert_has_table(now, path, atol=1e-6, without="^$"):
    """``now`` has the rows and columns of that file, and may have more columns."""
    then = pd.read_csv(path)
    then = then.drop(columns=then.filter(regex=without))
    if "time" in then:
        then["time"] = pd.to_datetime(then["time"])
    pd.testing.assert_frame_equal(now[then.columns], then, check_dtype=False, rtol=1e-4, atol=atol)


def assert_forecasts(forecaster, name, levels=(50, 80)):
    """A part may be near 0, where the load is 20 to 120. Bands that are made today may differ."""
    forecast = forecaster.predict(
        RELEASE / "meters.csv", future=RELEASE / "future.csv", levels=levels, parts=True
    )
    assert_has_table(forecast, RELEASE / name, atol=1e-3, without="^$" if levels else "^(lo|hi)_")
