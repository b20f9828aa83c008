"""The default model for a table: a weighted mean of any list of models' quantiles.

`model` mixes them, and `tuned` and `linear` are the two candidates that exist only for it.
`runs/blending.py` trains each candidate by itself, and `runs/stacking.py` weighs them.
"""
