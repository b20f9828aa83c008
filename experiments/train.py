"""`python -m experiments.train --config=...`, the same code as `autoformer train`."""

import sys

from autoformer_jax.cli import main, train

if __name__ == "__main__":
    sys.exit(main.run(train.command, sys.argv[1:], "python -m experiments.train"))
