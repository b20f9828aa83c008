"""The pretrained model, which forecasts a series that it has never seen.

`summary` takes one series through `scale`, `seasons`, `regression` and `evidence`, on the functions
of `ops/cycles.py`, and `network` holds all the weights.
"""
