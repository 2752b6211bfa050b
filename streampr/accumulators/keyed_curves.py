"""A table of curves with the key of each. It is what every question sees of a container."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.days import day_table
from streampr.accumulators.keyed_rows import KeyedBatch, SegmentedRows
from streampr.accumulators.labelling import unlabelled_table
from streampr.accumulators.row_codes import RowCodes, RowCodeTable
from streampr.accumulators.units import unit_table
from streampr.curves import conversion
from streampr.curves.bounds import SpanTable
from streampr.curves.curve import Curve
from streampr.curves.saturation import warn_if_scores_saturated
from streampr.curves.table import CurveTable
from streampr.curves.tallies import RunsTable
from streampr.inputs.arrays import Floats, Indices
from streampr.inputs.batch import SCORED
from streampr.inputs.days import DAYS
from streampr.inputs.keys import Key, in_order

ALL_ROWS = ()
"""The key of all rows, which no group has."""


@dataclass(frozen=True, eq=False)
class KeyedCurves:
    """Many curves, each with its key and its counts of rows.

    All the columns are in the order of `keys`. Results list them in `order`, which may differ.
    """

    keys: Sequence[Key]
    table: CurveTable
    rows: Indices
    positive_rows: Indices
    skipped: Indices
    """These three count rows, whatever their weights."""
    listed: Sequence[Key] | None = None
    """The keys in the order of a list, unless that is their sorted order."""
    row_codes: RowCodeTable | None = None
    """If the curves are those of classes, what their positives are to the other classes."""

    @staticmethod
    def from_accumulators(
        keys: Sequence[Key], accumulators: Sequence[Accumulator], curves: Sequence[Curve]
    ) -> "KeyedCurves":
        """Return the table of a curve for each key, with the row counts of its accumulator."""
        return KeyedCurves(
            keys=keys,
            table=conversion.table_of(curves),
            rows=np.array([pr.rows for pr in accumulators], np.intp),
            positive_rows=np.array([pr._totals.positive_rows for pr in accumulators], np.intp),
            skipped=np.array([pr.skipped for pr in accumulators], np.intp),
            row_codes=RowCodeTable.from_summaries([_row_codes_of(pr) for pr in accumulators]),
        )

    @staticmethod
    def of_all_rows(pr: Accumulator, curve: Curve) -> "KeyedCurves":
        """Return the table of one curve: an accumulator's own, or another that stands for it."""
        return KeyedCurves.from_accumulators([ALL_ROWS], [pr], [curve])

    @staticmethod
    def from_curve(curve: Curve, rows: int, skipped: int) -> "KeyedCurves":
        """Return the table of one curve whose accumulator is gone.

        The mass of its positives stands in for their number.
        """
        return KeyedCurves(
            keys=[ALL_ROWS],
            table=curve.table,
            rows=np.array([rows]),
            positive_rows=np.array([round(curve.positive_runs.total)]),
            skipped=np.array([skipped]),
        )

    @staticmethod
    def from_sorted_rows(
        keys: Sequence[Key], batches: Sequence[KeyedBatch], sign: float
    ) -> "KeyedCurves":
        """Return the counts of rows whose scores ascend within each key. Classes are pooled."""
        batch = batches[0]
        if len(batches) > 1:
            same_keys = [np.arange(len(keys))] * len(batches)
            batch = KeyedBatch.gather(batches, same_keys, len(keys)).sorted()
        return KeyedCurves(
            keys=keys,
            table=_curve_table(batch, sign),
            rows=np.max([class_rows.rows for class_rows in batches], axis=0),
            positive_rows=batch.positives.segments.sizes,
            skipped=np.min([class_rows.skipped for class_rows in batches], axis=0),
            row_codes=RowCodeTable.from_rows(batch.positives),
        )

    def __len__(self) -> int:
        return len(self.keys)

    @staticmethod
    def concatenate(parts: Sequence["KeyedCurves"]) -> "KeyedCurves":
        """Return one table of all the parts' curves, to be listed in the order of their keys."""
        return KeyedCurves(
            keys=[key for part in parts for key in part.keys],
            table=conversion.concatenate_tables([part.table for part in parts]),
            rows=np.concatenate([part.rows for part in parts]),
            positive_rows=np.concatenate([part.positive_rows for part in parts]),
            skipped=np.concatenate([part.skipped for part in parts]),
            row_codes=RowCodeTable.concatenate(
                [part.row_codes for part in parts], list(map(len, parts))
            ),
        )

    @property
    def is_all_rows(self) -> bool:
        """Whether this is the one curve of all rows, as opposed to a table of groups."""
        return len(self.keys) == 1 and self.keys[0] == ALL_ROWS

    def take(self, indices: Indices, keys: Sequence[Key]) -> "KeyedCurves":
        """Return a few of the curves under other keys, to be listed in this order."""
        return KeyedCurves(
            keys=keys,
            table=conversion.table_of(list(map(self.curve, indices.tolist()))),
            rows=self.rows[indices],
            positive_rows=self.positive_rows[indices],
            skipped=self.skipped[indices],
            listed=keys,
            row_codes=None if self.row_codes is None else self.row_codes.take(indices),
        )

    def scaled(self, positives: float, negatives: float) -> "KeyedCurves":
        """Return the curves with each class's mass multiplied by its factor."""
        return replace(self, table=self.table.scaled(positives, negatives))

    def curve(self, index: int) -> Curve:
        return conversion.curve_of(self.table, index)

    @cached_property
    def index_by_key(self) -> dict[Key, int]:
        return {key: index for index, key in enumerate(self.keys)}

    @cached_property
    def order(self) -> Indices:
        """The indices of the curves, in the order in which they are listed."""
        if self.listed is not None:
            return np.array([self.index_by_key[key] for key in self.listed], np.intp)
        sort_keys = [in_order(key) for key in self.keys]
        indices = sorted(range(len(sort_keys)), key=sort_keys.__getitem__)
        return np.array(indices, np.intp)

    @cached_property
    def keys_in_order(self) -> list[Key]:
        return [self.keys[index] for index in self.order.tolist()]


def _row_codes_of(pr: Accumulator) -> RowCodes | None:
    return pr._row_codes if isinstance(pr, Buffered) else None


def _curve_table(batch: KeyedBatch, sign: float) -> CurveTable:
    """Return the curves that an accumulator for each key would count, given sorted rows."""
    positives = batch.positives
    negatives = batch.negatives
    warn_if_scores_saturated(positives.scores, negatives.scores)
    count = batch.key_count
    has_missed = np.zeros(count, bool)
    if SCORED in positives.columns:
        has_missed = positives.segments.count(positives.columns[SCORED] == 0) > 0
    amounts = None
    if "amounts" in positives.columns:
        weights = 1.0 if positives.weights is None else positives.weights
        amounts = _runs_table(positives, positives.columns["amounts"] * weights)
    return CurveTable(
        positive_rows=_runs_table(positives, positives.weights),
        negative_rows=_runs_table(negatives, negatives.weights),
        spans=SpanTable.empty(count),
        has_float32=np.full(count, batch.source_totals.has_float32),
        has_missed=has_missed,
        sign=sign,
        units=unit_table(positives, negatives) if "units" in positives.columns else None,
        days=day_table(positives, negatives) if DAYS in positives.columns else None,
        amounts=amounts,
        unlabelled=unlabelled_table(batch) if batch.has_labelling else None,
    )


def _runs_table(rows: SegmentedRows, mass: Floats | None) -> RunsTable:
    return RunsTable((rows.tallies(mass),))
