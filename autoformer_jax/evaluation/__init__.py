"""How good forecasts are, and what their past errors say of the next ones. All is in NumPy.

`metrics` has the scores, and `calibration` makes every model's bands.
"""
