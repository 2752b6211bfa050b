"""The fast path for calls of `Monitor.predict` and `Monitor.label` that bring one event.

Such events wait in a list, so that they share the fixed cost of a batch. Only values of a few plain
types take this path. For anything else, good or bad, the functions here return None, and the
monitor then runs its full checks.

Every function call here is paid for each event, so some checks are written out twice.
"""

import math
from datetime import UTC, datetime
from functools import lru_cache
from uuid import UUID

import numpy as np

from streampr.inputs.ids import parse_id
from streampr.inputs.keys import as_key
from streampr.inputs.labels import Categorical
from streampr.inputs.times import LATEST
from streampr.monitoring.events import NO_GROUP, Events, as_ids, group_name
from streampr.monitoring.index import unit_codes
from streampr.monitoring.owners import CACHED_NAMES
from streampr.monitoring.table import LabelStatus

BATCH_SIZE = 4096
"""The list is joined when it has so many events. A longer list would stall one call for longer,
and a shorter list would pay the fixed cost of a batch more often."""
SingleEvent = tuple[str, float | np.float32, int, float, str, str]
"""(id, score, label status, time, group name, unit). A NamedTuple would cost a call to build."""

_PENDING = LabelStatus.PENDING.value
_NO_UNIT = ""
_ID_TYPES = (str, int, UUID, np.int64, np.int32, np.str_)
_SCORE_TYPES = (float, np.float64, np.float32)
_NUMBER_TYPES = (*_SCORE_TYPES, int, np.int64)
_GROUP_TYPES = (str, int, np.int64, np.str_, type(None))
LABEL_TYPES = (*_NUMBER_TYPES, str, bool, np.bool_, np.int8, np.int32)


def as_prediction(
    id: object, score: object, time: object, group: object, unit: object
) -> SingleEvent | None:
    """Return one plain, good prediction, or None for anything that needs the full checks."""
    seconds = _as_seconds(time)
    if seconds is None or type(id) not in _ID_TYPES or type(group) not in _GROUP_TYPES:
        return None
    if not isinstance(score, _SCORE_TYPES) or score != score:  # Only NaN differs from itself.
        return None
    if unit is None:
        return str(id), score, _PENDING, seconds, _cached_group_name(group), _NO_UNIT
    if type(unit) in _ID_TYPES:
        return str(id), score, _PENDING, seconds, _cached_group_name(group), parse_id(str(unit))
    return None


def as_label(id: object, status: int, time: object, group: object) -> SingleEvent | None:
    """Return one label with this `LabelStatus`, or None if the rest needs the full checks."""
    seconds = math.nan if time is None else _as_seconds(time)
    if seconds is None or type(id) not in _ID_TYPES or type(group) not in _GROUP_TYPES:
        return None
    name = NO_GROUP if group is None else _cached_group_name(group)
    return str(id), math.nan, status, seconds, name, _NO_UNIT


def as_events(singles: list[SingleEvent]) -> Events:
    """Return one or more single events as a batch. They have no sampling probabilities."""
    ids, scores, statuses, times, names, units = zip(*singles, strict=True)
    return Events(
        ids=as_ids(list(ids)),
        scores=np.array(scores, float),
        statuses=np.array(statuses, np.int8),
        times=np.array(times, float),
        groups=Categorical.of_list(names),
        units=unit_codes(as_ids(list(units))),
        probabilities=np.zeros(len(ids)),
    )


def _as_seconds(time: object) -> float | None:
    """Return a datetime or a plain number as epoch seconds, or None if it is anything else.

    A datetime without a zone is in UTC. A number that is out of range gives None too.
    """
    if type(time) is datetime:
        with_zone = time if time.tzinfo else time.replace(tzinfo=UTC)
        time = with_zone.timestamp()
    if isinstance(time, _NUMBER_TYPES) and type(time) is not bool and -LATEST < time < LATEST:
        return float(time)
    return None


@lru_cache(CACHED_NAMES, typed=True)
def _cached_group_name(group: object) -> str:
    """Return the name of a group that is given as a plain value."""
    return group_name(as_key(group))
