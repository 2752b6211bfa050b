"""The earlier model that `check` measures a drop from, and which of its curves each group meets."""

from typing import NamedTuple

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.macro import ClassCurves, MacroMean
from streampr.analysis.measurement import Measurements
from streampr.analysis.queries import queries_of
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.errors import InputError, listed
from streampr.inputs.keys import Grouping, Key, parts_of, respelt
from streampr.inputs.numbers import USUAL_CONFIDENCE

_NO_WEIGHT, _UNNAMED = "no weight", "weights"


class Baselines(NamedTuple):
    measured: Measurements
    places: Indices
    """For each curve that is judged, its baseline's place among those, or -1 if it has none."""

    @staticmethod
    def of_all_rows(baseline: Accumulator, count: int = 1) -> "Baselines":
        """Have so many curves all meet the baseline as a whole."""
        measured = Measurements.from_all_rows(baseline, USUAL_CONFIDENCE)
        return Baselines(measured, np.zeros(count, np.intp))

    @staticmethod
    def of_groups(baseline: Accumulator, groups: KeyedCurves, grouping: Grouping) -> "Baselines":
        """Each period of a group has the baseline of the group."""
        has_queries = grouping.has_queries
        grouping = grouping.without_queries
        if grouping.every and not grouping.by:
            return Baselines.of_all_rows(baseline, len(groups))
        ours = [name.casefold() for name in grouping.by]
        saved = baseline._grouping or Grouping()
        theirs = [name.casefold() for name in saved.without_queries.by]
        # Groups that were made in Python have no names, and are taken to be the same.
        lacks_columns = saved.names and grouping.names and not set(ours) <= set(theirs)
        if not isinstance(baseline, GroupedPR) or lacks_columns:
            names = listed(saved.without_queries.names) or "nothing"
            raise InputError(
                f"The baseline has groups by {names}, and not by {listed(grouping.names)}.",
                "Save it with the same `by=`.",
            )
        grouping.require_ranges_of(saved, "The baseline")
        columns = [theirs.index(name) for name in ours if name in theirs]
        width = len(ours) or None
        coarser = Grouping()
        if has_queries:
            columns.append(len(theirs))
            coarser = Grouping((*ours, saved.by[-1]), has_queries=True)

        def rolled_up(key: Key) -> Key:
            parts = parts_of(key)
            return respelt(tuple(parts[column] for column in columns) if columns else parts[:width])

        regrouped = baseline._regrouped(coarser, {key: rolled_up(key) for key in baseline})
        measured = Measurements.from_groups(regrouped, USUAL_CONFIDENCE)
        known = {parts_of(key): place for key, place in measured.curves.index_by_key.items()}
        places = [known.get(parts_of(respelt(parts_of(key)[:width])), -1) for key in groups.keys]
        return Baselines(measured, np.array(places, np.intp))

    def of_classes(self, judged: ClassCurves) -> "Baselines":
        """Take the classes of the curves that these are the baselines of, and return theirs."""
        assert isinstance(self.measured.mean, MacroMean)
        earlier = self.measured.mean.classes
        column_of = {label: column for column, label in enumerate(earlier.labels)}
        by_class = earlier.places[:, [column_of[label] for label in judged.labels]]
        # The last row is for the groups that have no baseline.
        by_class = np.vstack([by_class, np.full(len(judged.labels), -1)])
        places = np.empty(len(judged.curves), np.intp)
        places[judged.places] = by_class[self.places]
        return Baselines(Measurements(earlier.curves, USUAL_CONFIDENCE), places)

    @property
    def is_sampled(self) -> Bools:
        return np.append(self.measured.table.is_sampled, False)[self.places]

    def of_each(self, column: Floats) -> Floats:
        """Return a column of the table for each curve that is judged, or NaN for one without."""
        return np.append(column, np.nan)[self.places]


def require_comparable(baseline: Accumulator, rows: Accumulator) -> None:
    """Raise if the two APs differ in more than the model, since their rows count differently."""
    if set(baseline.classes) != set(rows.classes):
        theirs, ours = (listed(pr.classes) or "two classes" for pr in (baseline, rows))
        remedy = "Save the baseline with the same `class_scores=`."
        raise InputError(f"The baseline has {theirs}, and these rows {ours}.", remedy)
    if (queries_of(baseline) is None) != (queries_of(rows) is None):
        cause = "Only one of the baseline and these rows is ranked within queries."
        raise InputError(cause, "Give `query=` for both, or for neither.")
    remedy = "Save the baseline again with the same `weight=` and `negative_rate=`."
    rates = [each._rule.negative_rate or 1 for each in (baseline, rows)]
    if rates[0] != rates[1]:
        cause = f"The baseline has the negative rate {rates[0]:g}, and these rows {rates[1]:g}."
        raise InputError(cause, remedy)
    if baseline._rule.min_label != rows._rule.min_label:
        cause = "The baseline counts other grades as positive than these rows do."
        raise InputError(cause, "Give both the same `min_label=`.")
    theirs, ours = _weights_of(baseline), _weights_of(rows)
    # Rows that came from `update` may have weights, and have no name for them.
    are_alike = theirs == ours or (_UNNAMED in (theirs, ours) and _NO_WEIGHT not in (theirs, ours))
    if not are_alike:
        raise InputError(f"The baseline has {theirs}, and these rows {ours}.", remedy)


def _weights_of(pr: Accumulator) -> str:
    if columns := sorted({name.casefold() for name in pr.origin.values_of("weight")}):
        return f"the weight {listed(columns)}"
    return _UNNAMED if pr._is_weighted else _NO_WEIGHT
