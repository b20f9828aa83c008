"""Reads a user's file or DataFrame, and turns it into evenly spaced time series.

`files` gets the cells as text, and `layout` finds the table among notes and totals. `columns`,
`dates` and `values` understand the cells for `parsing`. `alignment` finds the steps that the rows
fall on, and `reader` makes regular series. The series lie end to end in a `Panel`, so a window is
one row number for a benchmark and for a thousand meters alike.
"""
