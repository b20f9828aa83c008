"""Writes the docs' tables of results, with `autoformer table`, from experiments/results.

python -m experiments.tables
"""

import argparse
import contextlib
import io
import re
from pathlib import Path

from autoformer_jax.cli import table

RESULTS = Path(__file__).parent / "results"


def filled(page: str) -> str:
    """Follows each ``<!-- table ARGUMENTS -->`` line with what that command prints."""

    def printed(found: re.Match[str]) -> str:
        with contextlib.chdir(RESULTS), contextlib.redirect_stdout(io.StringIO()) as text:
            table.command(found[2].split(), "autoformer table")
        return found[1] + text.getvalue()

    return re.sub(r"(<!-- table (.*?) -->\n)(?:\|.*\n)*", printed, page)


if __name__ == "__main__":
    argparse.ArgumentParser("python -m experiments.tables", description=__doc__).parse_args()
    for path in (RESULTS.parents[1] / "docs").glob("*.md"):
        path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8")
