"""`python -m experiments.sweep --config=...`, the same code as `autoformer sweep`."""

import sys

from autoformer_jax.cli import main

if __name__ == "__main__":
    sys.exit(main.run(main.subcommand("sweep"), sys.argv[1:], "python -m experiments.sweep"))
