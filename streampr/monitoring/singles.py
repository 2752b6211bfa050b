"""Calls with one event each. They wait in a list, so that they share the fixed cost of a batch."""

import math
from datetime import UTC, datetime
from functools import lru_cache
from uuid import UUID

import numpy as np

from streampr.inputs.ids import parse_id
from streampr.inputs.keys import as_key
from streampr.inputs.labels import Categorical
from streampr.inputs.times import LATEST
from streampr.monitoring.events import Events, as_ids, group_name
from streampr.monitoring.index import unit_codes

MOST_SINGLES = 4096
Single = tuple[str, float | np.float32, int, float, str, str]
"""An id, a score, a status, a time, the name of a group and a unit."""

_IDS = (str, int, UUID, np.int64, np.int32, np.str_)
_SCORES = (float, np.float64, np.float32)
_NUMBERS = (*_SCORES, int, np.int64)
_KEYS = (str, int, np.int64, np.str_, type(None))
LABELS = (*_NUMBERS, str, bool, np.bool_, np.int8, np.int32)


def prediction(
    id: object, score: object, time: object, group: object, unit: object
) -> Single | None:
    """Return one plain, good prediction, or None for anything that needs the full checks."""
    seconds = _seconds(time)
    if seconds is None or type(id) not in _IDS or type(group) not in _KEYS:
        return None
    if not isinstance(score, _SCORES) or score != score:
        return None
    if unit is None:
        return str(id), score, 0, seconds, _name(group), ""
    if type(unit) in _IDS:
        return str(id), score, 0, seconds, _name(group), parse_id(str(unit))
    return None


def label(id: object, status: int, time: object, group: object) -> Single | None:
    seconds = math.nan if time is None else _seconds(time)
    if seconds is None or type(id) not in _IDS or type(group) not in _KEYS:
        return None
    return str(id), math.nan, status, seconds, "" if group is None else _name(group), ""


def as_events(singles: list[Single]) -> Events:
    ids, scores, statuses, times, names, units = zip(*singles, strict=True)
    groups = Categorical.of_list(names)
    return Events(
        as_ids(list(ids)),
        np.array(scores, float),
        np.array(statuses, np.int8),
        np.array(times, float),
        groups,
        unit_codes(as_ids(list(units))),
        np.zeros(len(ids)),
    )


def _seconds(time: object) -> float | None:
    if type(time) is datetime:
        time = (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    if isinstance(time, _NUMBERS) and type(time) is not bool and -LATEST < time < LATEST:
        return float(time)
    return None


@lru_cache(4096, typed=True)
def _name(group: object) -> str:
    return group_name(as_key(group))
