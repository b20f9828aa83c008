"""`python -m experiments.train --config=...`, the same code as `autoformer train`."""

import sys

from autoformer_jax.cli import main

if __name__ == "__main__":
    sys.exit(main.run(main.subcommand("train"), sys.argv[1:], "python -m experiments.train"))
