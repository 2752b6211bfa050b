"""What becomes of a log's rows without labels. It is decided once, and holds for every curve.

They are estimated if their probabilities were recorded, or if the user asked for that. Otherwise
the labelled rows speak for themselves, which needs them to be a fair sample.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streampr.curves.curve import Curve
from streampr.curves.design import Treatment
from streampr.curves.fairness import (
    FALSE_ALARMS,
    depends_on_score,
    effective_labels_and_rows,
    unlike_group,
)
from streampr.curves.probabilities import is_sample_alone, share_stood_for
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Floats
from streampr.inputs.errors import InputError, shown
from streampr.inputs.keys import Key, key_text, parts_of
from streampr.inputs.labels import UNLABELLED_CHOICES


class GroupCounts(NamedTuple):
    key_names: Sequence[str]
    keys: Sequence[Key]
    counts: CurveTable


def treatment_by_probabilities(columns: Sequence[Curve]) -> Treatment:
    """Take the counts of all rows for each class or model, which share their probabilities."""
    counts = next(counts for counts in columns if counts.unlabelled is not None)
    return Treatment.SAMPLE_ALONE if is_sample_alone(counts.table) else Treatment.BY_PROBABILITIES


def why_unfair(columns: Sequence[Curve], groups: GroupCounts | None) -> str | None:
    """Return what having a label depends on, or None if the labelled rows are a fair sample."""
    if groups is not None and (cause := why_groups_are_unlike(groups)):
        return cause
    for counts in columns:
        labels, rows = map(np.ndarray.item, effective_labels_and_rows(counts.table))
        if 0 < labels < rows and depends_on_score(counts, FALSE_ALARMS / len(columns)):
            share = _labelled(labels, rows)
            return f"{share} of the rows have a label, and which ones depends on the score."
    return None


def why_groups_are_unlike(groups: GroupCounts) -> str | None:
    """Test the groups. If a key has several parts, also test by each part alone."""
    labels_and_rows = np.column_stack(effective_labels_and_rows(groups.counts))
    counts = dict(zip(groups.keys, labels_and_rows.tolist(), strict=True))
    key_names = groups.key_names
    partitions = {" and ".join(key_names) or "group": counts}
    for index, name in enumerate(key_names if len(key_names) > 1 else ()):
        by_part: defaultdict[Key, Floats] = defaultdict(lambda: np.zeros(2))
        for key, pair in counts.items():
            by_part[parts_of(key)[index]] += pair
        partitions = {name: {part: pair.tolist() for part, pair in by_part.items()}} | partitions
    return why_shares_differ(partitions)


def why_shares_differ(partitions: Mapping[str, Mapping[Key, Sequence[float]]]) -> str | None:
    """Take, for each way of parting the rows, the labelled rows and all rows of each part."""
    for name, counts in partitions.items():
        labels, rows = np.reshape(list(counts.values()), (-1, 2)).T
        index = unlike_group(labels, rows, FALSE_ALARMS / len(partitions))
        if index is not None:
            key = ", ".join(map(key_text, parts_of(list(counts)[index])))
            others = _labelled(labels.sum() - labels[index], rows.sum() - rows[index])
            return (
                f"Which rows have a label depends on the {name}: "
                f"{_labelled(labels[index], rows[index])} of those of {shown(key)} have one, and "
                f"{others} of the others."
            )
    return None


def require_fair(columns: Sequence[Curve], groups: GroupCounts | None) -> None:
    if cause := why_unfair(columns, groups):
        raise unfair(cause)


def unfair(cause: str) -> InputError:
    return InputError(f"{cause} So the labelled rows are no fair sample.", UNLABELLED_CHOICES)


def require_drawn_from_these_rows(columns: Sequence[Curve]) -> None:
    """Refuse a sample whose probabilities stand for more rows than were given, or for fewer.

    Rows that one model's scores gave no chance of a label do not count against it.
    """
    share = 1.0
    for counts in columns:
        share = share_stood_for(counts.table)
        if share == 1:
            break
    if share != 1:
        raise InputError(
            f"By its sampling probabilities, the sample stands for {share:.0%} of the rows that "
            "are given. So it was drawn from other rows.",
            "Give the log and the filter that it was drawn with. If it is half done, keep the rows "
            "that are still to be reviewed, with an empty label.",
        )


def _labelled(labels: float, rows: float) -> str:
    return f"{100 * labels / rows:.3g}%" if rows else "none"
