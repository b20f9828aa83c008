import os
import subprocess
import sys

import pytest

from autoformer_jax.cli.process import usable_cores

PROGRAM = """
from autoformer_jax.cli.main import run

def command(*_):
    import jax
    print(len(jax.devices("cpu")), jax.config.jax_compilation_cache_dir)
    print(jax.config.values["jax_persistent_cache_enable_xla_caches"] == "none")

run(command, [], "")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the cache on Linux")
@pytest.mark.parametrize("own", [False, True])
def test_the_command_takes_every_core_and_a_cache_unless_told_otherwise(own, tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}
    environment["XDG_CACHE_HOME"] = str(tmp_path)
    expected = min(usable_cores(), 8), tmp_path / "autoformer_jax" / "compiled"
    if own:
        expected = 3, tmp_path
        environment |= {"JAX_NUM_CPU_DEVICES": "3", "JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True)
    assert output == "{} {}\n{}\n".format(*expected, not own)
