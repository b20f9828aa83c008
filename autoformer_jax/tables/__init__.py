"""Reads a user's file or DataFrame, and turns it into evenly spaced time series."""
