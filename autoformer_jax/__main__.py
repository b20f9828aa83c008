"""`python -m autoformer_jax`, the same as `autoformer`."""

import sys

from autoformer_jax.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
