"""All that reads the forms in which earlier releases stored their data.

`upgraded` takes a tree through one step for each later format. The steps work on plain JSON and
arrays, so that they need no change when the present classes do.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from streampr.inputs.arrays import Array
from streampr.inputs.times import DAY, parse_duration
from streampr.state.node import MONITOR, Json, Node

_PERIOD = re.compile(r"(?P<time>.*) \((?P<every>\d\w*), (?P<timezone>.+)\)")
"""How format 1 named the last part of a key if it was a period, as in "time (1d, UTC)"."""
_PHASES = 288
"""How many phases, or equal parts, a period has. Format 2 knew the phase of its last row."""
_WEIGHTED_PARTS = "positives", "negatives", "pending"
"""The counts of unlabelled rows that only sampling probabilities give any entries."""


class _FileOfFormat2(NamedTuple):
    """A file that a history had counted. Format 2 held these fields as one flat list."""

    stamp: Sequence[Json]
    table: Json
    keys: Json
    start: float
    end: float
    labels: Json
    signature: Sequence[Json]


class _GroupingFields(TypedDict):
    """The arguments of a `Grouping`."""

    by: tuple[str, ...]
    time: NotRequired[str]
    every: NotRequired[str]
    timezone: NotRequired[str]


def upgraded(node: Node, version: int) -> Node:
    """Return a state of any format as one of the present format."""
    if version < 2:
        node = _from_format_1(node, None)
    if version < 3:
        node = _from_format_2(node)
    return node


def _from_format_2(node: Node) -> Node:
    settings = dict(node.settings)
    counters = dict(node.counters)
    # A monitor's "skip" was only its default, under which it kept the rows without a label.
    if node.kind == MONITOR and settings.get("unlabelled") == "skip":
        settings["unlabelled"] = None
    # At first, only the weights that they gave showed that rows had probabilities.
    if any(len(node.arrays.get(f"labelling_{name}_scores", ())) for name in _WEIGHTED_PARTS):
        counters["labelling"] = counters["labelling"] | {"has_probabilities": True}
    if "origin" in counters:
        counters["origin"] = _origin_of_format_2(node)
    children = list(map(_from_format_2, node.children))
    return replace(node, settings=settings, counters=counters, children=children)


def _origin_of_format_2(node: Node) -> Json:
    """Return a node's origin in the present form. Its files had no digests and no times.

    `is_partial` marks a scan as less fully recorded, so that checks which need more are left out.
    """
    origin = node.counters["origin"]
    latest = _latest_time_of_format_2(node)
    records = []
    for record in origin["intakes"]:  # That is the stored name of the scan records.
        # The first four fields of a file are those of its stamp.
        files = [_FileOfFormat2(fields[:4], *fields[4:]) for fields in record.get("files", ())]
        records.append(record | {"files": _files_of_format_2(files, latest), "is_partial": True})
    return {**origin, "intakes": records}


def _latest_time_of_format_2(node: Node) -> float:
    """Return the time of a history's last row, or infinity if the history did not know it."""
    origin = node.counters["origin"]
    grouping = node.counters.get("grouping")
    latest: float = origin.get("latest", -math.inf)
    if latest == -math.inf and grouping and grouping.get("every") and "traffic" in origin:
        # A period of no known length leaves the time of the last row unknown.
        months, seconds = parse_duration(grouping["every"]) or (0, math.inf)
        # Traffic is [first row, last row, rows by phase], and a row is [period's start, phase].
        last_start, last_phase = origin["traffic"][1]
        period_length = seconds or 31 * DAY * months
        end_of_phase = last_start + (last_phase + 1) / _PHASES * period_length
        latest = end_of_phase - 1e-3  # The last row came just before that.
    return latest if latest > -math.inf else math.inf


def _files_of_format_2(files: Sequence[_FileOfFormat2], latest: float) -> list[Json]:
    """Return them as fields of `CountedFile`. A file that had been moved was listed once more."""
    records: dict[str | int, Json] = {}
    stamps: defaultdict[str | int, list[Json]] = defaultdict(list)
    # Rows that were left before the last night have been given up, as that release let them be.
    last_end = max((file.end for file in files if file.end < math.inf), default=None)
    for index, (stamp, table, keys, start, end, labels, signature) in enumerate(files):
        rows, positives, _, _, _, _, lines, *_ = signature
        identity = repr([keys, start, end, signature[:5]]) if rows else index
        _, size, *_ = stamp
        if size is not None:  # A pipe has no size.
            stamps[identity].append(stamp)
        file_rows = {
            "total": rows,
            "first": start,
            "last": min(end, latest),
            "labelled": rows,
            "positives": positives,
            "checksum": None,
            "lines": lines,
        }
        counted_file = {
            "stamps": stamps[identity],
            "digest": None,
            "table": table,
            "keys": keys,
            "start": start,
            "end": end,
            "rows": list(file_rows.values()),
            "labels": labels,
            "lacks_labels": labels is not None,
            "has_waiting_rows": end == last_end,
        }
        records.setdefault(identity, list(counted_file.values()))  # It is stored as a list.
    return list(records.values())


def _from_format_1(node: Node, negative_rate: float | None) -> Node:
    """Return a tree in format 2, given the `negative_rate` of its parent.

    Format 1 held that rate in the root's origin and did not apply it, so it moves to each leaf's
    settings. The origin becomes one scan record, and the counters that format 2 added are derived.
    """
    settings = dict(node.settings)
    counters = dict(node.counters)
    origin = dict(counters.pop("origin", {}))
    negative_rate = origin.pop("negative_rate", negative_rate)
    if origin:
        counters["origin"] = {"intakes": [{"options": origin}]}
    if node.kind in ("exact", "grid", "histogram"):
        settings["negative_rate"] = negative_rate
    if "positive_rows" in counters:  # The node counts rows, as an accumulator does.
        counters["extras"] = [name for name in ("units", "amounts") if f"has_{name}" in counters]
        counters["has_float32"] = _had_float32(node)
    if node.kind == "grouped":
        counters["grouping"] = grouping(counters["grouping"])
    children = [_from_format_1(child, negative_rate) for child in node.children]
    return replace(node, settings=settings, counters=counters, children=children)


def grouping(names: list[str]) -> _GroupingFields:
    """Return the grouping that format 1 stored as a name for each part of a key."""
    period = _PERIOD.fullmatch(names[-1]) if names else None
    if period is None:
        return {"by": tuple(names)}
    time, every, timezone = period.groups()
    return {"by": tuple(names[:-1]), "time": time, "every": every, "timezone": timezone}


def _had_float32(node: Node) -> bool:
    """Bins and windows held scores as float64, where only their values show what they were."""
    if node.kind == "exact":
        columns = node.arrays["positive_scores"], node.arrays["negative_scores"]
        return any(len(scores) and scores.dtype == np.float32 for scores in columns)
    scores = node.arrays.get("low", node.arrays.get("scores", np.empty(0)))
    with np.errstate(over="ignore", under="ignore"):
        return len(scores) > 0 and bool(np.all(scores.astype(np.float32) == scores))


def monitor(node: Node) -> Node:
    """Return a monitor in its present form. No release kept units, and the first no delays."""
    source = dict(node.counters["source"])
    by = source.pop("by", None)
    if by is not None:
        source.setdefault("fields", {"groups by": ",".join(by) or None})
    if "offset" in (source.get("position") or ()):  # A monitor had one file.
        source["position"] = {"": source["position"]}
    counters = (
        {"matured": [0, 0], "former_groups": [], "has_probabilities": False}
        | node.counters
        | {"source": source}
    )
    rows = len(node.arrays["time"])
    delays = node.arrays.get("delays", np.empty(0))
    arrays = {
        "delays": delays,
        "delay_units": np.zeros(len(delays) // 3),
        "labelled": np.full(rows, math.nan),
        "unit": np.zeros(rows, np.int32),
        "probability": np.zeros(rows, np.float32),
        "owner": np.zeros(rows, np.int64),
    }
    return replace(node, counters=counters, arrays=arrays | node.arrays)


@dataclass
class FormerSalts:
    """The salts that monitors of the first release drew for themselves, while their ids may wait.

    That release also took the fingerprint of an id as it was spelt.
    """

    salts: list[Array] = field(default_factory=list)
    until: float = -math.inf
    """The time of the latest row whose id was hashed with one of them."""

    def expire(self, matured_until: float) -> None:
        """Forget the salts once all rows that used them have matured."""
        if matured_until > self.until:
            self.salts = []

    def store(self, node: Node, current: Array) -> None:
        node.arrays["salts"] = np.concatenate([current, *self.salts])
        if self.salts:
            node.counters["former_until"] = self.until

    def restore(self, node: Node, current: Array) -> None:
        saved = node.arrays["salts"].reshape(-1, len(current))
        former = [salt for salt in saved if not np.array_equal(salt, current)]
        if former:
            latest = np.nan_to_num(node.arrays["time"], nan=math.inf).max(initial=-math.inf)
            self.salts += former
            self.until = max(self.until, node.counters.get("former_until", float(latest)))
