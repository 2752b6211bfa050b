"""The step of a join that runs in each pass: giving batches of predictions their labels.

`join.py` prepares a `Lookup` for each shard of the ids, and `RowPipeline` sends the predictions
through it. A lookup can be pickled, so this step may run on a cluster. `labels.py` defines *codes*
and *places*, and `repeats.py` defines *suspects*.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streampr import threads
from streampr.columns.labels import with_labels
from streampr.engine.fingerprints import Fingerprints, IdShard
from streampr.engine.labels import LabelTable
from streampr.engine.repeats import EarliestPredictions, prints_with_groups
from streampr.engine.row_ids import (
    EXAMPLE_COUNT,
    id_at,
    identify_or_skip_rows,
    with_positions_as_ids,
    without_ids,
)
from streampr.engine.unmatched import MissedPositives
from streampr.inputs.arrays import Array, Bools, Indices
from streampr.inputs.errors import InputError
from streampr.inputs.labels import Verdict
from streampr.inputs.roles import (
    SAMPLING_PROBABILITY,
    WEIGHT,
    ColumnKind,
    Role,
    Roles,
    without_kind,
)
from streampr.sources.raw_batches import CellLocation, RawBatch


@dataclass
class JoinCounts:
    """What one pass has seen of a join, for `Join.verify` to check afterwards."""

    matched: int = 0
    """The counted predictions that have a label."""
    unlabelled: int = 0
    """The predictions that have no label, apart from repeats."""
    repeated_predictions: int = 0
    """The predictions that were skipped because another prediction of their id is counted."""
    matched_labels: dict[IdShard, Bools] = field(default_factory=dict)
    """For each shard, by place, which labels have a prediction."""
    example_ids: list[object] = field(default_factory=list)
    """The ids of a few predictions, for messages."""
    positions: int = 0
    """In a join by position, the number of predictions before any filter."""

    def number_and_count(self, raw_batches: Iterable[RawBatch]) -> Iterator[RawBatch]:
        """Yield a whole log's rows with their positions as ids, and count them in `positions`."""
        self.positions = 0  # Each shard reads the log anew.
        for raw_batch in with_positions_as_ids(raw_batches):
            self.positions += raw_batch.rows
            yield raw_batch

    def merge(self, other: "JoinCounts") -> None:
        """Add the counts of another task. A join by position never runs in several tasks."""
        self.matched += other.matched
        self.unlabelled += other.unlabelled
        self.repeated_predictions += other.repeated_predictions
        for shard, is_matched in other.matched_labels.items():
            if shard in self.matched_labels:
                is_matched = is_matched | self.matched_labels[shard]
            self.matched_labels[shard] = is_matched
        self.example_ids = self.example_ids or other.example_ids


class _Suspects(NamedTuple):
    """The rows of a batch whose ids may repeat."""

    rows: Indices
    """Their indices in that batch."""
    raw_batch: RawBatch
    """Those rows alone, with their ids."""
    places: Indices
    """Their places in `EarliestPredictions.ids`."""


class _LookedUpBatch(NamedTuple):
    """The predictions of a batch that are in the shard, after their ids have been looked up."""

    raw_batch: RawBatch
    """It no longer has the columns of the id."""
    places: Indices
    """Each row's place in the table of labels, or -1."""
    codes: Array
    """The code of each row's label."""
    suspects: _Suspects | None
    """None if no id of the shard repeats."""
    example_ids: list[object]


@dataclass(frozen=True)
class Lookup:
    """Gives labels to the predictions of one shard of the ids, and drops the other predictions."""

    id_columns: Roles
    """The columns of the predictions' ids. Without any, a row's id is its position."""
    table: LabelTable
    column_names: dict[Role, str]
    """The names of the columns in the log of labels, for messages."""
    distinct_labels: list[str | Verdict]
    """The label that each code stands for."""
    label_locations: dict[str, CellLocation]
    """Where the labels are first written in the log of labels, for messages."""
    earliest: EarliestPredictions | None
    """None if no id repeats."""
    missed: MissedPositives | None
    """None unless `unmatched="missed"`."""

    @property
    def why_not_distributed(self) -> str:
        """Why one process has to see all predictions, as a clause for a note. Empty if none has."""
        if not self.id_columns:
            return "the rows are joined by their positions"
        if self.earliest:
            return "ids repeat, and only one prediction of each is counted"
        if self.missed:
            return "the positives without a prediction are counted once, after all predictions"
        if self.table.shard.parts > 1:
            return "the ids do not fit in its memory at once"
        return ""

    def columns_to_read(self, columns: Roles) -> Roles:
        """Return the columns to read from the predictions, for a reducer that needs `columns`.

        If both logs have sampling probabilities, those of the labels are used. If both logs have
        weights, those of the predictions are used.
        """
        to_read = without_kind(columns, ColumnKind.LABEL)
        if SAMPLING_PROBABILITY in self.table.numeric_columns:
            to_read = without_kind(to_read, ColumnKind.PROBABILITY)
        if WEIGHT in self.table.numeric_columns and WEIGHT in to_read:
            to_read[WEIGHT.optional] = to_read.pop(WEIGHT)
        to_compare_repeats = self.earliest.columns if self.earliest else {}
        return {**to_compare_repeats, **to_read, **self.id_columns}

    def join(
        self,
        raw_batches: Iterable[RawBatch],
        unlabelled_verdict: Verdict | None,
        counts: JoinCounts,
    ) -> Iterator[RawBatch]:
        """Yield the shard's predictions with their labels, and without those that repeat an id.

        Args:
            raw_batches: The predictions, with the `columns_to_read`.
            unlabelled_verdict: What a prediction without a label counts as, or None to skip it.
            counts: The counts of the pass, which this updates as it goes.
        """
        # Like the table, this has a last entry for the ids without a label. `counts` gets a view.
        label_is_matched = np.zeros(len(self.table.codes), bool)
        counts.matched_labels[self.table.shard] = label_is_matched[:-1]
        suspect_was_chosen = np.zeros(len(self.earliest) if self.earliest else 0, bool)
        label_by_code = self.distinct_labels
        if unlabelled_verdict is not None:
            label_by_code = [*self.distinct_labels, unlabelled_verdict]

        for batch in threads.ahead(self._look_up, raw_batches):
            label_is_matched[batch.places] = True
            is_chosen = np.ones(batch.raw_batch.rows, bool)
            suspects = batch.suspects
            if self.earliest and suspects:
                is_chosen[suspects.rows] = self.earliest.choose_rows(
                    suspects.raw_batch, suspects.places, suspect_was_chosen
                )
            is_matched = is_chosen & (batch.codes < len(self.distinct_labels))

            chosen_count = int(np.count_nonzero(is_chosen))
            matched_count = int(np.count_nonzero(is_matched))
            counts.matched += matched_count
            counts.unlabelled += chosen_count - matched_count
            counts.repeated_predictions += batch.raw_batch.rows - chosen_count
            counts.example_ids = counts.example_ids or batch.example_ids

            is_kept = is_matched if unlabelled_verdict is None else is_chosen
            yield self._labelled_rows(batch, np.flatnonzero(is_kept), label_by_code)

    def _look_up(self, raw_batch: RawBatch) -> _LookedUpBatch:
        """Find a batch's ids in the tables. This runs on any thread, and changes nothing."""
        raw_batch, prints = identify_or_skip_rows(raw_batch)
        shard = self.table.shard
        if shard.parts > 1:
            rows = np.flatnonzero(shard.holds(prints.high))
            raw_batch = raw_batch.take(rows)
            prints = prints.take(rows)
        if shard.remainder != 0:  # Skipped rows are in no shard, so only the first counts them.
            raw_batch = replace(raw_batch, skipped=0)

        suspects = self._suspects_in(raw_batch, prints)
        places = self.table.ids.find(prints)
        example_rows = range(min(raw_batch.rows, EXAMPLE_COUNT))
        return _LookedUpBatch(
            raw_batch=without_ids(raw_batch),
            places=places,
            codes=self.table.codes.take(places),
            suspects=suspects,
            example_ids=[id_at(raw_batch, row) for row in example_rows],
        )

    def _suspects_in(self, raw_batch: RawBatch, prints: Fingerprints) -> _Suspects | None:
        """Return the rows whose ids may repeat, or None if no id of the shard does."""
        if not self.earliest:
            return None
        places = self.earliest.ids.find(prints_with_groups(raw_batch, prints))
        rows = np.flatnonzero(places >= 0)
        return _Suspects(rows=rows, raw_batch=raw_batch.take(rows), places=places[rows])

    def _labelled_rows(
        self, batch: _LookedUpBatch, rows: Indices, label_by_code: list[str | Verdict]
    ) -> RawBatch:
        """Return some rows with their labels' columns. The other rows are counted as skipped."""
        predictions = batch.raw_batch
        from_labels = {
            role: pa.array(column[batch.places[rows]])
            for role, column in self.table.numeric_columns.items()
            if role not in predictions.columns
        }
        if self.missed and SAMPLING_PROBABILITY in predictions.columns | from_labels:
            raise InputError(
                "The rows have sampling probabilities, and a positive without a prediction "
                "cannot be counted beside a sample.",
                'Give `unmatched="skip"`.',
            )
        labelled = with_labels(predictions.take(rows), batch.codes[rows], label_by_code)
        return replace(
            labelled,
            columns=labelled.columns | from_labels,
            names=self.column_names | labelled.names,
            skipped=predictions.skipped + predictions.rows - len(rows),
            label_places=self.label_locations,
        )
