"""The result of `estimate`, and the columns that it is a row of.

`estimation.py` fills one `EstimateAnswers` for all rows and another for the groups. Each has a
column for each figure. An `Estimates` is one row of those columns, as the user gets it.
"""

from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import pyarrow as pa

from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.groups import Answers, GroupResults, curve_alone
from streampr.analysis.measurement import Measurement, Measurements
from streampr.analysis.result import GroupedResult
from streampr.analysis.result_tables import (
    Columns,
    Fields,
    KeyedTable,
    list_column,
    only_where,
    record_column,
)
from streampr.curves.curve import Curve
from streampr.curves.segments import Segments
from streampr.inputs.arrays import Floats, Indices
from streampr.stats.estimates import (
    VERDICTS,
    Estimate,
    EstimateColumns,
    EstimatedColumns,
    flat_intervals,
)


@dataclass(frozen=True)
class Estimates(GroupedResult["EstimateAnswers"]):
    """The result of `estimate`."""

    rows: int
    """How many rows the estimates are for."""
    settled: Curve
    """What was measured on the rows that the estimates learnt from."""
    settled_rows: int
    """How many rows the estimates learnt from."""
    settled_skipped: int
    """How many settled rows were skipped."""
    from_scores: Estimate
    """It assumes that a score means what it did, and so cannot see a model that has gone wrong."""
    from_early_labels: Estimate | None
    """It assumes that labels take as long to come as they did. None without their times."""
    agree: bool | None
    """False if the two differ by more than noise, in all rows together or in any group. Otherwise
    it is True if their intervals overlap and the early labels could have shown a difference, and
    else None."""
    groups: "GroupResults[Estimates] | None" = None
    """A mapping from each group's key to its own result."""
    agree_in_total: bool | None = None
    """What `agree` is for all rows together, whatever their groups show."""
    first_time: datetime | None = None
    """The time of the oldest row that is estimated. None without times, and in a group."""
    last_time: datetime | None = None
    """The time of the newest row that is estimated."""
    measured: Measurement = field(kw_only=True, repr=False, compare=False)
    """The figures of the settled rows."""

    @property
    def allows_for_days(self) -> bool:
        """Whether the intervals from scores allow for the scatter between days."""
        return bool(self._answers.estimated.allows_for_days[self._index])

    def _facts(self) -> Fields:
        facts = self._answers.fields(self._index)
        facts |= {"agree": self.agree, "first_time": self.first_time, "last_time": self.last_time}
        if self.groups is not None:
            facts["agree_in_total"] = self.agree_in_total
        return facts | {"confidence": self.measured.confidence}

    def _main_table(self) -> KeyedTable:
        groups = self._groups()
        return self._answers.table_of_one_curve(self._index) if groups is None else groups


@dataclass(frozen=True, eq=False)
class EstimateAnswers(Answers[Estimates]):
    """The estimates for some curves of young rows, beside the figures of their settled rows."""

    young: KeyedCurves
    """The rows that are estimated."""
    estimated: EstimatedColumns
    """The two estimates of each curve of young rows, and whether they agree."""
    settled: Measurements
    """The figures of the settled curves."""
    settled_places: Indices
    """For each curve of young rows, the place of its settled curve. Curves may share one."""

    @property
    def curves(self) -> KeyedCurves:
        return self.young

    @property
    def settled_average_precision(self) -> Floats:
        """For each curve of young rows, the AP of its settled curve."""
        return self.settled.average_precision[self.settled_places]

    def row(self, index: int) -> Estimates:
        estimated = self.estimated.at(index)
        assert estimated.from_scores is not None  # Without a calibration, the question is refused.
        measured = self.settled.row(self.settled_places.item(index))
        return Estimates(
            rows=estimated.rows,
            settled=measured.curve,
            settled_rows=measured.rows,
            settled_skipped=measured.skipped,
            from_scores=estimated.from_scores,
            from_early_labels=estimated.from_early_labels,
            agree=estimated.agree,
            agree_in_total=estimated.agree,
            measured=measured,
            _answers=self,
            _index=index,
        )

    def alone(self, index: int) -> "EstimateAnswers":
        return EstimateAnswers(
            young=curve_alone(self.young, index),
            estimated=self.estimated.take(np.array([index])),
            settled=self.settled.alone(self.settled_places.item(index)),
            settled_places=np.zeros(1, np.intp),
        )

    def columns(self) -> Columns:
        estimated = self.estimated
        return {
            "rows": estimated.rows,
            "settled": record_column(self.settled.columns()).take(self.settled_places),
            "from_scores": _as_records(estimated.from_scores, len(self.young)),
            "from_early_labels": _as_records(estimated.from_early_labels, len(self.young)),
            "agree": pa.array(VERDICTS).take(estimated.verdicts),
            **only_where(estimated.allows_for_days, {"allows_for_days": estimated.allows_for_days}),
        }


def _as_records(estimates: EstimateColumns | None, count: int) -> pa.Array:
    """Return a column with one kind of estimate for each of `count` curves, or else of nulls."""
    if estimates is None:
        return pa.nulls(count)
    # These arrays have the axes (curve, threshold), so each curve's points come out together.
    curve_count, threshold_count = estimates.threshold.shape
    points: Columns = {
        "threshold": estimates.threshold.ravel(),
        "flagged": estimates.flagged.ravel(),
        "tp": estimates.tp.ravel(),
        "fp": estimates.fp.ravel(),
        "fn": estimates.fn.ravel(),
        "tn": estimates.tn.ravel(),
        "precision": estimates.precision.ravel(),
        "precision_interval": flat_intervals(estimates.precision_interval),
        "recall": estimates.recall.ravel(),
        "recall_interval": flat_intervals(estimates.recall_interval),
    }
    columns: Columns = {
        "positives": estimates.positives,
        "average_precision": estimates.average_precision,
        "average_precision_interval": flat_intervals(estimates.average_precision_interval),
        "standard_error": estimates.standard_error,
        "points": list_column(record_column(points), Segments.equal(curve_count, threshold_count)),
    }
    return record_column(columns)
