"""Flax NNX modules that hold weights and call `ops`. Each computes in its input's dtype."""
