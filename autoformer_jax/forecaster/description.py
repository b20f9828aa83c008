"""What a forecaster says of itself when it is printed."""

from autoformer_jax.data.config import DataConfig
from autoformer_jax.forecaster.fitted import Fitted

_SHOWN = (
    "horizon",
    "lead",
    "series_id",
    "targets",
    "past",
    "future",
    "static",
    "holidays",
    "absent",
)
_MOST_NAMES = 5


def describe(given: DataConfig, fitted: Fitted | None) -> str:
    """Returns the settings that were given or found, and then what was fitted."""
    data = fitted.config.data if fitted else given
    values = {name: x for name in _SHOWN if (x := getattr(data, name)) != getattr(DataConfig, name)}
    head = f"Forecaster({', '.join(f'{name}={_brief(x)}' for name, x in values.items())})"
    if fitted is None:
        return f"{head}\nNot fitted."
    if fitted.is_pretrained:
        return f"{head}\nThe {fitted.model.summary} model, which needs no fit."
    lines = [head, f"Model: {fitted.model.summary}, with a context of {data.context:,} steps."]
    if not fitted.knows_series:
        lines.append("Fitted to a corpus.")
    else:
        count, last = len(fitted.preprocessor.keys), fitted.time_of(fitted.trained_until.max())
        lines.append(f"Fitted to {count:,} series with a step of {data.frequency}, up to {last}.")
    if test := fitted.results.get("test"):
        naive = test["baselines"]["seasonal_naive"]["original_units"]["mae"]
        lines.append(
            f"Test MAE when it was fitted: {test['original_units']['mae']:.5g}, against"
            f" {naive:.5g} for seasonal naive."
        )
    return "\n".join(lines)


def _brief(value: object) -> str:
    if not isinstance(value, tuple):
        return repr(value)
    more = [f"and {len(value) - _MOST_NAMES:,} more"] if len(value) > _MOST_NAMES else []
    return f"[{', '.join([*map(repr, value[:_MOST_NAMES]), *more])}]"
