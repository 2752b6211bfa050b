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
    SIGNIFICANCE,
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
    """The counted curve of each group, before any sampling design is applied."""

    key_names: Sequence[str]
    """The columns that the parts of each key came from."""
    keys: Sequence[Key]
    counts: CurveTable


LabelsAndRows = Mapping[Key, Sequence[float]]
"""For each key, two numbers: its labelled rows, and all its rows."""


def treatment_by_probabilities(columns: Sequence[Curve]) -> Treatment:
    """Return the treatment of rows that have sampling probabilities.

    `columns` has the counts of all rows for each class or model. They share their probabilities.
    """
    counts = next(counts for counts in columns if counts.unlabelled is not None)
    if is_sample_alone(counts.table):
        return Treatment.SAMPLE_ALONE
    return Treatment.BY_PROBABILITIES


def why_unfair(columns: Sequence[Curve], groups: GroupCounts | None) -> str | None:
    """Return what having a label depends on, or None if the labelled rows are a fair sample."""
    if groups is not None and (cause := why_groups_are_unlike(groups)):
        return cause
    for counts in columns:
        labels, rows = (column.item() for column in effective_labels_and_rows(counts.table))
        significance = SIGNIFICANCE / len(columns)  # Bonferroni's correction.
        if 0 < labels < rows and depends_on_score(counts, significance):
            share = _format_share(labels, rows)
            return f"{share} of the rows have a label, and which ones depends on the score."
    return None


def why_groups_are_unlike(groups: GroupCounts) -> str | None:
    """Return how the groups differ in their shares of labelled rows, or None if they do not.

    If the keys have several parts, the rows are also grouped by each part alone. That is tested
    first, from the last part on, as it makes for the simpler message.
    """
    labels_and_rows = np.column_stack(effective_labels_and_rows(groups.counts))
    counts_by_key = dict(zip(groups.keys, labels_and_rows.tolist(), strict=True))

    groupings: dict[str, LabelsAndRows] = {}
    if len(groups.key_names) > 1:
        for index, name in reversed(list(enumerate(groups.key_names))):
            groupings[name] = _sum_by_part(counts_by_key, index)
    groupings[" and ".join(groups.key_names) or "group"] = counts_by_key
    return why_shares_differ(groupings)


def _sum_by_part(counts_by_key: LabelsAndRows, part_index: int) -> LabelsAndRows:
    """Add up the counts of the keys that agree in one of their parts."""
    sums: defaultdict[Key, Floats] = defaultdict(lambda: np.zeros(2))
    for key, counts in counts_by_key.items():
        sums[parts_of(key)[part_index]] += counts
    return {part: counts.tolist() for part, counts in sums.items()}


def why_shares_differ(groupings: Mapping[str, LabelsAndRows]) -> str | None:
    """Return a sentence on a group whose share of labelled rows is unlike the others', if any.

    `groupings` has the counts of each way to group the rows, under the name that a user knows.
    """
    for name, counts_by_key in groupings.items():
        labels, rows = np.reshape(list(counts_by_key.values()), (-1, 2)).T
        significance = SIGNIFICANCE / len(groupings)  # Bonferroni's correction.
        index = unlike_group(labels, rows, significance)
        if index is None:
            continue
        key = list(counts_by_key)[index]
        group = ", ".join(map(key_text, parts_of(key)))
        group_share = _format_share(labels[index], rows[index])
        other_share = _format_share(labels.sum() - labels[index], rows.sum() - rows[index])
        return (
            f"Which rows have a label depends on the {name}: {group_share} of those of "
            f"{shown(group)} have one, and {other_share} of the others."
        )
    return None


def require_fair(columns: Sequence[Curve], groups: GroupCounts | None) -> None:
    """Raise unless the labelled rows are a fair sample of all rows."""
    if cause := why_unfair(columns, groups):
        raise unfair(cause)


def unfair(cause: str) -> InputError:
    """Return the error for labels that are no fair sample, which names the user's choices."""
    return InputError(f"{cause} So the labelled rows are no fair sample.", UNLABELLED_CHOICES)


def require_drawn_from_these_rows(columns: Sequence[Curve]) -> None:
    """Refuse a sample whose probabilities stand for more rows than were given, or for fewer.

    Rows that one model's scores gave no chance of a label do not count against it. So it is enough
    that the sample fits by the scores of any one model.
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


def _format_share(labels: float, rows: float) -> str:
    return f"{100 * labels / rows:.3g}%" if rows else "none"
