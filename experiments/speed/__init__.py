"""Every figure of docs/speed.md. `python -m experiments.speed --help` says how to run it."""
