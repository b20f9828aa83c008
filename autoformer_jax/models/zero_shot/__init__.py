"""The pretrained model, which forecasts a series that it has never seen.

`reading` takes one series through `scale`, `periods`, `profiles`, `regression` and `evidence`, on
the functions of `ops/cycles.py`, and `network` holds all the weights.
"""
