"""Reads a user's file or DataFrame, and turns it into evenly spaced time series.

`files` gets the cells as text. `columns`, `dates` and `values` understand them for `parsing`,
`alignment` finds the steps that they fall on, and `reader` makes regular series. They lie end to
end in a `Panel`, so a window is one row number for a benchmark and for a thousand meters alike.
"""
