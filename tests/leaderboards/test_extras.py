import subprocess
import sys

import pytest

import autoformer_jax as af
from autoformer_jax.leaderboards import fev_summary, gluonts_predictor


@pytest.mark.parametrize(("extra", "call"), [("fev", fev_summary), ("gluonts", gluonts_predictor)])
def test_a_missing_extra_is_named_with_its_command(extra, call, monkeypatch):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(af.UserError, match=rf"pip install 'autoformer_jax\[{extra}\]'$"):
        call(None)


def test_importing_the_adapters_imports_no_harness():
    harnesses = "{'datasets', 'fev', 'gluonts'}"
    program = f"import sys, autoformer_jax.leaderboards; print({harnesses} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "set()\n"
