"""Reads and runs the examples of the manual.

A block is left out if the line before it is `<!-- Not run: REASON -->`.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from autoformer_jax.cli.main import main
from tests.samples import ROOT

PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted((ROOT / "docs").glob("*.md")))]


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    found = re.findall(
        rf"^(<!-- Not run: [^\n]* -->\n+)?```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE
    )
    return [code for reason, code in found if not reason]


def _as_in_a_clone():
    shutil.copytree(ROOT / "examples", "examples", dirs_exist_ok=True)
    shutil.copytree(ROOT / "experiments" / "configs", "experiments/configs", dirs_exist_ok=True)


def run_python(page):
    """Runs the page's Python blocks as one program, and returns its names."""
    _as_in_a_clone()
    exec("\n".join(blocks(page, "python")), names := {})
    return names


def run_commands(page):
    """Runs each line of the page's shell blocks, and returns those lines."""
    _as_in_a_clone()
    script = "".join(blocks(page, "sh")).replace("\\\n", " ")
    commands = [line for line in script.splitlines() if shlex.split(line, comments=True)]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)}
    for command in commands:
        program, *arguments = shlex.split(command, comments=True)
        if program == "autoformer":  # In this process, which has imported and compiled much.
            assert main(arguments) == 0, command
        else:
            subprocess.run(command, shell=True, check=True, env=environment)
    return commands
