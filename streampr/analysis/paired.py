"""The second pass of `compare`: sums over the rows that two models have both scored.

Two models' errors on the same rows are correlated, so an interval for their difference needs each
row's two scores together, which the curves of the first pass no longer have. The *incumbent* is the
first model, and each other model is a *challenger*.

A `PairedStatistic` says what to sum over some rows, for each curve of a table, and reads its answer
from the totals. `PairedSums` gathers the sums of all statistics in one pass. `contest.py` chooses
the statistics, and `paired_simulations.py` has one more kind.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.band import BucketSums
from streampr.columns.rows import RowReader
from streampr.curves.intervals import Influence, Intervals, z_score
from streampr.curves.segments import weighted_counts
from streampr.curves.table import CurveTable
from streampr.curves.units import variance_between_buckets
from streampr.engine.reducers import RowReducer
from streampr.inputs.arrays import TINY, Floats, Indices
from streampr.inputs.batch import PROBABILITY, Batch, Checked, joined_kept_rows
from streampr.inputs.days import DAY_BUCKETS, DAYS
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key, concatenated
from streampr.inputs.units import BUCKETS

Sums = dict[str | int, Floats]
"""Arrays of sums over some rows. Those of further rows are added to them, key by key.

Each statistic chooses its keys: the names of its sums, or the numbers of its curves.
"""


def add_sums(total: Sums, more: Sums) -> None:
    """Add the sums of further rows to a total, in place."""
    for key, values in more.items():
        total[key] = total.get(key, 0) + values


def groups_of_rows(
    chunk: list[Checked], group_of_key: Mapping[Key, int], row_numbers: Indices | None
) -> Indices:
    """Return the number of the group that each of some rows is in.

    `row_numbers` counts through all rows that the chunk was given, skipped rows included. None
    stands for all of them. `group_of_key` comes from the first pass, so an unknown key is an error.
    """
    keys, key_codes = concatenated([rows.keys for rows in chunk if rows.keys is not None])
    if row_numbers is not None:
        key_codes = key_codes[row_numbers]
    group_of_code = np.array([group_of_key.get(key, -1) for key in keys], np.intp)
    groups: Indices = group_of_code[key_codes]
    if groups.min(initial=0) < 0:
        raise InputError(
            "The log gained a group between the two passes over it.",
            "Compare the models on a copy of the log that does not change.",
        )
    return groups


class PairedRows(NamedTuple):
    """The same rows, as the incumbent and as a challenger have scored them."""

    incumbent: Batch
    challenger: Batch
    """It differs from the incumbent's batch only in its scores."""
    curve_of_row: Indices | None
    """None if all rows belong to a single curve."""
    curve_count: int

    @property
    def weights(self) -> Floats:
        return self.incumbent.weights_or_ones()

    @property
    def has_units(self) -> bool:
        return "units" in self.incumbent.extras

    def sum_by_curve(self, values: Floats) -> Floats:
        """Return each curve's sum of a value for each row."""
        if self.curve_of_row is None:
            return np.array([values.sum()])
        return weighted_counts(self.curve_of_row, values, self.curve_count)

    def sum_by_unit(self, values: Floats) -> Floats:
        """Return the sums of a value for each row, with the axes (curve, bucket of units)."""
        return self._sum_by_bucket(values, self.incumbent.extras["units"], BUCKETS)

    def sum_by_day(self, values: Floats) -> Floats:
        """Return the sums of a value for each row, with the axes (curve, bucket of days)."""
        # The rows without a day go to one more bucket, which is dropped.
        days = np.minimum(self.incumbent.extras[DAYS], DAY_BUCKETS)
        return self._sum_by_bucket(values, days, DAY_BUCKETS + 1)[:, :-1]

    def _sum_by_bucket(self, values: Floats, buckets: Indices, bucket_count: int) -> Floats:
        """Return the sums of a value for each row, with the axes (curve, bucket)."""
        cells = buckets if self.curve_of_row is None else self.curve_of_row * bucket_count + buckets
        sums = weighted_counts(cells, values, self.curve_count * bucket_count)
        return sums.reshape(self.curve_count, bucket_count)


class PairedStatistic(Protocol):
    """Something that is learnt from sums over two models' scores of the same rows."""

    def sum_rows(self, rows: PairedRows) -> Sums:
        """Return what some rows add to the sums. It may be called on several threads at once."""
        ...


class PairedRequest(NamedTuple):
    """One statistic that the second pass is to sum."""

    statistic: PairedStatistic
    curves: KeyedCurves
    """The curve of all rows, or the groups' curves. It says which curve each row belongs to."""
    challenger: int
    """The number of the model that is paired with the incumbent, which is model 0."""


class _ChunkSums(NamedTuple):
    """What one chunk of rows adds to `PairedSums`."""

    by_request: list[Sums]
    band_histograms: list[Floats]


class PairedSums(RowReducer[_ChunkSums]):
    """Gathers the sums of several requests, and any histograms for the bands, in one pass."""

    def __init__(
        self, reader: RowReader, requests: Sequence[PairedRequest], buckets: BucketSums | None
    ) -> None:
        """Start with empty sums. All requests for groups must have the groups in one order."""
        super().__init__(reader)
        # The curves themselves are not kept, as a reducer is copied to each worker of a cluster.
        self._statistics = [request.statistic for request in requests]
        self._challengers = [request.challenger for request in requests]
        self._is_by_group = [not request.curves.is_all_rows for request in requests]
        group_curves = [request.curves for request in requests if not request.curves.is_all_rows]
        self._group_of_key = group_curves[0].index_by_key if group_curves else {}
        self.buckets = buckets
        self.sums: list[Sums] = [{} for _ in requests]
        """The totals so far, in the order of the requests."""

    def prepare(self, chunk: list[Checked]) -> _ChunkSums:
        batches_by_model = zip(*(rows.batches for rows in chunk), strict=True)
        batch_of_model = [Batch.joined(batches) for batches in batches_by_model]
        groups = self._groups_of_kept_rows(chunk) if self._group_of_key else None

        by_request = []
        requests = zip(self._statistics, self._challengers, self._is_by_group, strict=True)
        for statistic, challenger, is_by_group in requests:
            rows = PairedRows(
                incumbent=batch_of_model[0],
                challenger=batch_of_model[challenger],
                curve_of_row=groups if is_by_group else None,
                curve_count=len(self._group_of_key) if is_by_group else 1,
            )
            by_request.append(statistic.sum_rows(rows))
        band_histograms = self.buckets.sum_chunk(chunk) if self.buckets else []
        return _ChunkSums(by_request=by_request, band_histograms=band_histograms)

    def take(self, prepared: _ChunkSums) -> None:
        for total, more in zip(self.sums, prepared.by_request, strict=True):
            add_sums(total, more)
        if self.buckets:
            self.buckets.add(prepared.band_histograms)

    def merge(self, other: Self) -> None:
        band_histograms = other.buckets.sums if other.buckets else []
        self.take(_ChunkSums(by_request=other.sums, band_histograms=band_histograms))

    def _groups_of_kept_rows(self, chunk: list[Checked]) -> Indices:
        """Return the group of each row in a chunk's batches, which lack the skipped rows."""
        given_counts = [len(rows.keys.codes) for rows in chunk if rows.keys is not None]
        kept_rows = joined_kept_rows([rows.batches[0] for rows in chunk], given_counts)
        return groups_of_rows(chunk, self._group_of_key, kept_rows)


class LeadInfluence:
    """The sampling error of a challenger's lead in AP, from each row's influence on the lead.

    A row's influence is how much it moves the challenger's AP, less how much it moves the
    incumbent's. For independent rows, the lead's variance is the sum of the squared influences. The
    sums are "squares" for each curve and, where they are needed, "by_unit" and "by_day".
    """

    def __init__(
        self, incumbent: CurveTable, challenger: CurveTable, *, needs_days: bool = False
    ) -> None:
        """Prepare the influences. `needs_days` sums by day even if these tables have no days."""
        with np.errstate(all="ignore"):  # A curve without positives divides by zero.
            self._incumbent = Influence.from_steps(incumbent.steps)
            self._challenger = Influence.from_steps(challenger.steps)
        self._needs_days = needs_days or incumbent.days is not None

    def sum_rows(self, rows: PairedRows) -> Sums:
        return self.sum_influences(rows, self.influences(rows))

    def influences(self, rows: PairedRows) -> Floats:
        """Return how much each row, with its weight, adds to the challenger's lead."""
        curves = rows.curve_of_row
        challenger = rows.challenger
        incumbent = rows.incumbent
        influences = self._challenger.of_rows(challenger.positive, challenger.scores, curves)
        influences -= self._incumbent.of_rows(incumbent.positive, incumbent.scores, curves)
        influences *= rows.weights
        return influences

    def sum_influences(self, rows: PairedRows, influences: Floats) -> Sums:
        """Return the sums that `margins` needs, given each row's influence."""
        sums: Sums = {"squares": rows.sum_by_curve(influences * influences)}
        if rows.has_units:
            sums["by_unit"] = rows.sum_by_unit(influences)
        if self._needs_days:
            sums["by_day"] = rows.sum_by_day(influences)
        return sums

    @staticmethod
    def margins(sums: Sums, incumbent: CurveTable, confidence: float) -> Intervals:
        """Return what to add to each curve's lead to get its limits. The `low` ones are negative.

        The margin is z sqrt(variance). With units, the variance between their buckets counts if it
        is the larger, and is widened by Student's t. With days, a jackknife may widen each side.
        """
        z = z_score(confidence)
        variance = sums["squares"]
        if incumbent.units is not None:
            unit_variance = variance_between_buckets(
                sums["by_unit"], incumbent.units.used_bucket_counts
            )
            variance = np.maximum(variance, unit_variance) * incumbent.units.widening(z)
        margin = z * np.sqrt(variance)
        margins = Intervals(low=-margin, high=margin)
        if incumbent.days is None:
            return margins
        changes = incumbent.days.changes_without_each_day(sums["by_day"])
        day_effects = incumbent.day_effects(confidence)
        return incumbent.days.margins_of_difference(changes, margins, day_effects, z)


@dataclass(frozen=True, eq=False)
class Disagreement:
    """How the rows that the two models' thresholds flag overlap, and how they differ.

    The sums are "caught_by_incumbent" and "caught_by_both", for each curve. With units there are
    also "squares", with the axes (class, curve), and "by_unit", with the axes (class, curve,
    bucket). These two sum each row's change from the incumbent's flags to the challenger's.
    """

    incumbent_edges: Floats
    """For each curve, the lowest stored score that the incumbent flags."""
    challenger_edges: Floats
    counts_amounts: bool
    """Whether a positive's change counts by its amount, because the gain does."""

    def sum_rows(self, rows: PairedRows) -> Sums:
        curves = 0 if rows.curve_of_row is None else rows.curve_of_row
        incumbent_flags = rows.incumbent.scores >= self.incumbent_edges[curves]
        challenger_flags = rows.challenger.scores >= self.challenger_edges[curves]
        is_positive = rows.incumbent.positive
        extras = rows.incumbent.extras
        # A row that had the chance p of a label stands for 1 / p rows.
        weights = rows.weights / extras.get(PROBABILITY, 1.0)
        positive_weights = weights * is_positive
        both_flag = incumbent_flags & challenger_flags
        sums: Sums = {
            "caught_by_incumbent": rows.sum_by_curve(positive_weights * incumbent_flags),
            "caught_by_both": rows.sum_by_curve(positive_weights * both_flag),
        }
        if rows.has_units:
            # It is 1 if only the challenger flags a row, and -1 if only the incumbent does.
            change = np.subtract(challenger_flags, incumbent_flags, dtype=np.float64)
            amounts = extras.get("amounts", 1.0) if self.counts_amounts else 1.0
            change_in_caught = positive_weights * amounts * change
            change_in_false_alarms = weights * ~is_positive * change
            by_class = [change_in_caught, change_in_false_alarms]
            sums["squares"] = np.array([rows.sum_by_curve(values * values) for values in by_class])
            sums["by_unit"] = np.array([rows.sum_by_unit(values) for values in by_class])
        return sums

    @staticmethod
    def caught_by_both(sums: Sums, incumbent_tp: Floats, challenger_tp: Floats) -> Floats:
        """Return the positives of each curve that both models catch, given each model's catch.

        A catch may be an estimate that includes unlabelled rows. So the sums give only the share of
        the incumbent's catch that the challenger catches too.
        """
        if not sums:  # There were no rows.
            return np.zeros(len(incumbent_tp))
        summed_tp = sums["caught_by_incumbent"]
        scale = incumbent_tp / np.where(summed_tp > 0, summed_tp, 1)
        return np.minimum(sums["caught_by_both"] * scale, challenger_tp)

    @staticmethod
    def design_effects(sums: Sums, incumbent: CurveTable, confidence: float) -> Floats:
        """Return how many of each curve's rows count as one, where they come in units.

        It is the variance between the buckets of units over that of independent rows, for the class
        in which that ratio is larger. It is at least 1, and is then widened by Student's t.
        """
        if incumbent.units is None:
            return np.ones(len(incumbent))
        by_unit = sums["by_unit"]
        deviations = by_unit - by_unit.mean(axis=-1, keepdims=True)
        ratios = variance_between_buckets(deviations, BUCKETS) / np.maximum(sums["squares"], TINY)
        effects: Floats = ratios.max(axis=0)
        return np.maximum(effects, 1.0) * incumbent.units.widening(z_score(confidence))
