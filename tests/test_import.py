import subprocess
import sys

from tests.samples import ROOT

PROGRAM = """
import logging, os, sys, jax
from jax._src import xla_bridge

def settings():
    return dict(jax.config.values), dict(os.environ), list(logging.root.handlers)

before = settings()
from autoformer_jax import *
values, environment, handlers = settings()
print(before[0].items() <= values.items(), before[1:] == (environment, handlers))
print(xla_bridge.backends_are_initialized(), {"matplotlib", "torch", "tyro"} & set(sys.modules))
"""


def test_importing_changes_nothing_and_starts_no_device():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("True True\nFalse set()\n", "")


def test_the_command_can_set_up_ctrl_c_before_jax_loads():
    program = "import sys, experiments.train; print('jax' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "False\n"
