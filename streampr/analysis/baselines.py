"""The *baseline* of `check`: the saved state of an earlier model, from which a drop is measured.

The *judged* curves are those of the new rows: all rows, each group, or each class. The baseline may
have finer groups than they do, other periods, or its classes in another order. `Baselines` finds
the baseline's curve for each judged curve.
"""

from typing import NamedTuple

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.macro import ClassCurves, MacroMean
from streampr.analysis.measurement import Measurements
from streampr.analysis.queries import as_rankings
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.errors import InputError, listed
from streampr.inputs.keys import Grouping, Key, parts_of, respelt
from streampr.inputs.numbers import USUAL_CONFIDENCE

NO_BASELINE = -1
"""Stands in place of the index of a baseline's curve, for a group that the baseline lacks.

As an index it reaches the last entry, so a column gets one more entry for such groups.
"""
_NO_WEIGHT = "no weight"
_UNNAMED_WEIGHTS = "weights"
"""These two describe a state's weights in a message, where there is no column to name."""


class Baselines(NamedTuple):
    """The baseline's figures, matched to the curves that are judged."""

    measured: Measurements
    """The figures of the baseline's curves. Several judged curves may share one of those curves."""
    index_of_baseline: Indices
    """For each judged curve, the index in `measured` of its baseline, or `NO_BASELINE`."""

    @staticmethod
    def from_all_rows(baseline: Accumulator, curve_count: int = 1) -> "Baselines":
        """Return the baseline as a whole, for each of so many judged curves."""
        measured = Measurements.from_all_rows(baseline, USUAL_CONFIDENCE)
        return Baselines(measured=measured, index_of_baseline=np.zeros(curve_count, np.intp))

    @staticmethod
    def from_groups(baseline: Accumulator, groups: KeyedCurves, grouping: Grouping) -> "Baselines":
        """Return the baseline of each judged group. `grouping` is that of the judged rows.

        Periods are not matched, as the baseline is of an earlier time. So each period of a group
        is set against all the baseline's rows of that group.
        """
        judged = grouping.without_queries
        if judged.every and not judged.by:
            return Baselines.from_all_rows(baseline, len(groups))
        merged = _merge_to_match(_require_groups(baseline, judged), grouping)
        measured = Measurements.from_groups(merged, USUAL_CONFIDENCE)

        index_of_parts = {parts_of(key): index for index, key in enumerate(measured.curves.keys)}
        indices = []
        for key in groups.keys:
            group_key = respelt(_parts_without_period(key, judged))
            indices.append(index_of_parts.get(parts_of(group_key), NO_BASELINE))
        return Baselines(measured=measured, index_of_baseline=np.array(indices, np.intp))

    def for_classes(self, judged: ClassCurves) -> "Baselines":
        """Return the baseline of each class's curve. `judged` has the judged curves' classes."""
        assert isinstance(self.measured.mean, MacroMean)
        earlier = self.measured.mean.classes
        # The baseline has the same classes, but may list them in another order.
        column_of_label = {label: column for column, label in enumerate(earlier.labels)}
        columns = [column_of_label[label] for label in judged.labels]
        # The axes are (baseline's group, class), and `NO_BASELINE` reaches the added last row.
        earlier_places = np.vstack([earlier.places[:, columns], np.full(len(columns), NO_BASELINE)])
        indices = np.empty(len(judged.curves), np.intp)
        indices[judged.places] = earlier_places[self.index_of_baseline]
        measured = Measurements(earlier.curves, USUAL_CONFIDENCE)
        return Baselines(measured=measured, index_of_baseline=indices)

    @property
    def is_sampled(self) -> Bools:
        """Which judged curves have a baseline that stands for more rows than were counted."""
        return np.append(self.measured.table.is_sampled, False)[self.index_of_baseline]

    def for_judged_curves(self, column: Floats) -> Floats:
        """Return a column of `measured` for each judged curve, with NaN if it has no baseline."""
        return np.append(column, np.nan)[self.index_of_baseline]


def _require_groups(baseline: Accumulator, judged: Grouping) -> GroupedPR:
    """Return the baseline, or raise unless it is grouped by all the `by` columns of `judged`."""
    saved = baseline._grouping or Grouping()
    # Groups that were made in Python have no names, and are taken to be the same.
    both_are_named = bool(saved.names and judged.names)
    lacks_columns = both_are_named and not set(_group_columns(judged)) <= set(_group_columns(saved))
    if not isinstance(baseline, GroupedPR) or lacks_columns:
        saved_names = listed(saved.without_queries.names) or "nothing"
        raise InputError(
            f"The baseline has groups by {saved_names}, and not by {listed(judged.names)}.",
            "Save it with the same `by=`.",
        )
    judged.require_ranges_of(saved, "The baseline")
    return baseline


def _merge_to_match(baseline: GroupedPR, grouping: Grouping) -> GroupedPR:
    """Merge the baseline's periods, and its groups by any column that `grouping` lacks.

    The parts of the new keys are in the order of `grouping`. Queries stay apart, as the last part.
    """
    saved = baseline._grouping
    saved_columns = _group_columns(saved)
    judged_columns = _group_columns(grouping)
    kept_parts = [saved_columns.index(name) for name in judged_columns if name in saved_columns]
    new_grouping = Grouping()
    if grouping.has_queries:
        kept_parts.append(len(saved_columns))  # The query follows the other columns of `by`.
        query_column = saved.by[-1]
        new_grouping = Grouping(by=(*judged_columns, query_column), has_queries=True)

    def new_key(key: Key) -> Key:
        if not kept_parts:  # One side's groups have no names, so the parts go by their position.
            return respelt(_parts_without_period(key, grouping.without_queries))
        parts = parts_of(key)
        return respelt(tuple(parts[place] for place in kept_parts))

    return baseline._regrouped(new_grouping, {key: new_key(key) for key in baseline})


def _group_columns(grouping: Grouping) -> list[str]:
    """Return the columns of `by`, without that of the queries, as names that ignore case."""
    return [name.casefold() for name in grouping.without_queries.by]


def _parts_without_period(key: Key, judged: Grouping) -> tuple[Key, ...]:
    """Return a key's first parts, one for each column of `by`, or all parts if `by` is empty."""
    parts = parts_of(key)
    return parts[: len(judged.by)] if judged.by else parts


def require_comparable(baseline: Accumulator, rows: Accumulator) -> None:
    """Raise if the two APs would differ in more than the model, as their rows count differently."""
    if set(baseline.classes) != set(rows.classes):
        old_classes = listed(baseline.classes) or "two classes"
        new_classes = listed(rows.classes) or "two classes"
        cause = f"The baseline has {old_classes}, and these rows {new_classes}."
        raise InputError(cause, "Save the baseline with the same `class_scores=`.")

    baseline_is_ranked = as_rankings(baseline) is not None
    rows_are_ranked = as_rankings(rows) is not None
    if baseline_is_ranked != rows_are_ranked:
        cause = "Only one of the baseline and these rows is ranked within queries."
        raise InputError(cause, "Give `query=` for both, or for neither.")

    save_again = "Save the baseline again with the same `weight=` and `negative_rate=`."
    old_rate = baseline._rule.negative_rate or 1
    new_rate = rows._rule.negative_rate or 1
    if old_rate != new_rate:
        cause = f"The baseline has the negative rate {old_rate:g}, and these rows {new_rate:g}."
        raise InputError(cause, save_again)

    if baseline._rule.min_label != rows._rule.min_label:
        cause = "The baseline counts other grades as positive than these rows do."
        raise InputError(cause, "Give both the same `min_label=`.")

    old_weights = _describe_weights(baseline)
    new_weights = _describe_weights(rows)
    descriptions = (old_weights, new_weights)
    # Rows that came from `update` have no name for their weights, which may thus be any column.
    may_be_the_same = _UNNAMED_WEIGHTS in descriptions and _NO_WEIGHT not in descriptions
    if old_weights != new_weights and not may_be_the_same:
        cause = f"The baseline has {old_weights}, and these rows {new_weights}."
        raise InputError(cause, save_again)


def _describe_weights(pr: Accumulator) -> str:
    """Return a phrase for an accumulator's weights. Equal phrases mean the same weights."""
    columns = sorted({name.casefold() for name in pr.origin.values_of("weight")})
    if columns:
        return f"the weight {listed(columns)}"
    return _UNNAMED_WEIGHTS if pr._is_weighted else _NO_WEIGHT
