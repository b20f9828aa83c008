import subprocess
import sys

PROGRAM = """
import logging, os, sys, jax
from jax._src import xla_bridge

def settings():
    return dict(jax.config.values), dict(os.environ), list(logging.root.handlers)

before = settings()
import autoformer_jax
values, environment, handlers = settings()
print(before[0].items() <= values.items(), before[1:] == (environment, handlers))
print(xla_bridge.backends_are_initialized(), {"matplotlib", "torch", "tyro"} & set(sys.modules))
"""


def test_importing_changes_nothing_and_starts_no_device():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("True True\nFalse set()\n", "")
