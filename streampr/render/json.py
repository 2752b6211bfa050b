"""Results as strict JSON."""

import json
import math
from datetime import date
from typing import Any

from streampr.inputs.arrays import EXACT_INTEGERS

_MASSES = {"positives", "negatives", "tp", "fp", "fn", "tn"}


def to_json(result: Any) -> str:
    """Return one line of JSON, with NaN as null and infinities as text.

    >>> to_json({"tp": 2.0, "recall": 1.0, "thresholds": [math.inf, math.nan]})
    '{"tp": 2, "recall": 1.0, "thresholds": ["inf", null]}'
    """
    return json.dumps(_strict(result), allow_nan=False)


def _strict(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _strict(inner, name) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(inner) for inner in value]
    if isinstance(value, date):
        return value.isoformat()
    if not isinstance(value, float):
        return value
    if not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return int(value) if key in _MASSES and value.is_integer() and value < EXACT_INTEGERS else value
