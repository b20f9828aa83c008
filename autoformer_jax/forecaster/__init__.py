"""A table in, dated forecasts out.

`predict` and `backtest` both make a `Request`, so they agree. The whole table is parsed, and the
preprocessor gets only each series' last context, or all the rows of a series that is new to a model
which needs its whole context. Windows are cut on the host into chunks of one shape, so neither a
table's length nor its gaps compile anything.
"""

from autoformer_jax.forecaster.backtest_result import Backtest
from autoformer_jax.forecaster.forecaster import Forecaster

__all__ = ["Backtest", "Forecaster"]
