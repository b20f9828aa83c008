"""The default model for a table: a weighted mean of several candidates' quantiles.

Its candidates share one reading of each series. `runs/candidates.py` says which a table gets,
`runs/blending.py` gives each an ordinary run, and `runs/choice.py` weighs them.
"""
