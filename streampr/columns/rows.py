"""`RowReader`, the one way from a `RawBatch` to the checked rows that an accumulator takes.

A raw batch may have several columns of scores: one for each class, for each model, or both. It
becomes one `Batch` for each such column.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, tzinfo
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa

from streampr.accumulators.base import Accumulator
from streampr.accumulators.classes import MultilabelPR
from streampr.accumulators.extras import with_extras
from streampr.accumulators.rolling import RollingPR
from streampr.columns.file_rows import RowsByFile
from streampr.columns.ids import units_in
from streampr.columns.keys import KeyReader
from streampr.columns.labelling import SampledLabels, floats_or_nan
from streampr.columns.labels import LabelReader, verify_pos_label
from streampr.columns.lists import indicators, with_scores_apart
from streampr.columns.times import days_in, instants, is_missing
from streampr.columns.values import as_numpy, has_dictionary, numbers
from streampr.curves.bands import BandCounts
from streampr.inputs.arrays import Array, Bools
from streampr.inputs.batch import SCORED, Batch, Checked, Totals, check
from streampr.inputs.classes import NEVER_SCORED, ROW_CODE, one_against_the_rest, with_label_counts
from streampr.inputs.days import DAYS, NO_DAY
from streampr.inputs.errors import InputError, RowError, in_column, shown
from streampr.inputs.labels import Categorical, Verdict
from streampr.inputs.roles import (
    AMOUNT,
    ARRIVAL,
    HAS_SCORE,
    LABEL,
    LABEL_TIME,
    SAMPLING_PROBABILITY,
    SCORE,
    TIME,
    UNIT,
    WEIGHT,
    ColumnKind,
    Roles,
    of_kind,
)
from streampr.inputs.times import UNKNOWN_TIMES, TimeSpan
from streampr.options import UnlabelledAs
from streampr.sources.raw_batches import RawBatch
from streampr.stats.maturity import DelayCounter

Lists = Literal["tags", "flags"] | None
"""What a column of labels holds if it holds lists: the classes, or a 0 or a 1 for each."""


class RowReader:
    """Checks raw batches in order, and keeps what the checks at the end of a scan need."""

    def __init__(
        self,
        columns: Roles,
        empty: Accumulator,
        lists: Lists = None,
        unlabelled: UnlabelledAs | None = None,
        has_classes: bool = False,
        zone_of_days: tzinfo | None = None,
    ) -> None:
        """Prepare to read rows.

        Args:
            columns: The name of the column for each role.
            empty: An accumulator like the one that the rows are for.
            lists: What the column of labels holds, if it holds lists.
            unlabelled: What the user has declared the rows without a label to be.
            has_classes: Whether several columns of scores are those of classes, and not of models.
            zone_of_days: The zone whose days the rows are counted by, or None to keep no days.
        """
        self.columns = columns
        self.lists = lists
        self._unlabelled_option = unlabelled
        self._has_classes = has_classes
        self.selection: tuple[int, BandCounts] | None = None
        """The column of scores that chose the rows to label, and its bands, for a log without
        probabilities whose other scores are to be judged too."""
        self.only_model: int | None = None
        """If the log has the classes' scores of several models, the one to count."""
        self.late_labels: DelayCounter | None = None
        self._zone: tzinfo = UTC
        self._rule = empty._rule
        self._classes = empty.classes
        self._is_rolling = isinstance(empty._curve_template, RollingPR)
        self._zone_of_days = zone_of_days if TIME in columns and not self._is_rolling else None
        self.times = UNKNOWN_TIMES if self._zone_of_days is None else TimeSpan()
        self.keys = KeyReader(empty._grouping) if empty._grouping else None
        self.rows_by_file: RowsByFile | None = None
        """For a state that has to know its files again."""
        is_multilabel = isinstance(empty._group_template, MultilabelPR)
        self._is_multiclass = bool(empty.classes) and not is_multilabel
        self._labels = LabelReader(empty._rule, empty.classes if self._is_multiclass else ())
        self._totals = Totals()
        """The totals so far of the first column of scores."""
        self._only_zeros_and_ones = True
        self._unlabelled = 0
        """The rows skipped for lack of their own label, for as long as none is negative."""

    def watch_delays(self, maturity: float, as_of: float, zone: tzinfo) -> None:
        """Count the labels' delays, which show whether this maturity is too short."""
        self.late_labels = DelayCounter(maturity, as_of)
        self._zone = zone

    def read(self, raw_batch: RawBatch) -> Checked:
        """Check some rows, or raise an error that names the file, the line and the column."""
        raw_batch = with_scores_apart(raw_batch, len(self._classes))
        # A join adds rows for the positives that no prediction has met. Those are in no file.
        was_never_scored = HAS_SCORE in raw_batch.columns
        with raw_batch.locating():
            batches = self._check_all_models(raw_batch)
            batches = with_extras(batches, _read_extras(raw_batch))
            if was_never_scored:
                batches = [_mark_never_scored(batch) for batch in batches]
            if HAS_SCORE.at(0) in raw_batch.columns:
                batches = _mark_retrieved(batches, raw_batch)
            keys = None
            if self.keys:
                keys = self.keys.read(raw_batch, batches[0])
                batches = [self.keys.without_timeless(batch, keys) for batch in batches]
            if self._zone_of_days is not None:
                batches = self._with_days(batches, raw_batch, self._zone_of_days)
            if self.late_labels and ARRIVAL in raw_batch.columns:
                self._count_delays(self.late_labels, raw_batch, batches)
            if self.rows_by_file is not None and not was_never_scored:
                self.rows_by_file.add(raw_batch, batches)

        self._count_unlabelled(raw_batch, batches[0])
        batches = [batch.skipping(raw_batch.skipped) for batch in batches]
        self._totals = self._totals.plus(batches[0].totals)
        if self._only_zeros_and_ones and not was_never_scored:
            self._only_zeros_and_ones = bool(np.isin(batches[0].scores, (0, 1)).all())
        return Checked(batches, keys)

    def _count_unlabelled(self, raw_batch: RawBatch, batch: Batch) -> None:
        """Count the rows that lack a label, for `refuse_only_positives`."""
        if self._totals.negative_rows or self._classes or LABEL not in raw_batch.columns:
            return
        if LABEL_TIME in raw_batch.columns:  # The skipped rows' labels had not come in time.
            self._unlabelled += raw_batch.skipped
        labels = raw_batch.columns[LABEL]
        if batch.kept is not None and not has_dictionary(labels):  # A join counts its own.
            self._unlabelled += int(np.count_nonzero(is_missing(labels)))

    def merge(self, other: "RowReader") -> None:
        """Add what a reader of other rows of the same log has kept."""
        self._labels.seen |= other._labels.seen
        self._totals = self._totals.plus(other._totals)
        self._unlabelled += other._unlabelled
        self.times = self.times.plus(other.times)
        self._only_zeros_and_ones &= other._only_zeros_and_ones
        if self.rows_by_file and other.rows_by_file:
            self.rows_by_file.merge(other.rows_by_file)
        if self.keys and other.keys:
            self.keys.traffic = self.keys.traffic.plus(other.keys.traffic)
        if self.late_labels and other.late_labels:
            self.late_labels.merge(other.late_labels)

    def refuse_only_positives(self, unlabelled: int | None) -> None:
        """Raise if rows were skipped for lack of a label, and all labels are positive.

        A join says how many rows were `unlabelled`.
        """
        totals = self._totals
        verdicts = set(map(self._rule.verdict, self._labels.seen.values()))
        if unlabelled is None:
            unlabelled = self._unlabelled
        has_others = totals.negative_rows or verdicts - {Verdict.POSITIVE, Verdict.IGNORED}
        if unlabelled and totals.positive_rows and not has_others and not self._classes:
            raise InputError(
                f"Every label is positive, and {unlabelled:,} rows were skipped. Without "
                "negatives, any model would seem perfect.",
                'If a row without a label is a negative, give `unlabelled="negative"`. To count '
                'the labelled rows alone, give `unlabelled="skip"`.',
            )

    def refuse_hard_predictions(self) -> None:
        """Raise if a column that was taken for the scores by its name holds only 0 and 1."""
        if self._only_zeros_and_ones and self._totals.rows:
            raise InputError(
                f"Column {shown(self.columns[SCORE])} holds only 0 and 1, like hard predictions.",
                "Name the column of scores with `score=`, even if it is this one.",
            )

    def verify_positive_label(self) -> None:
        if not self._is_multiclass:
            verify_pos_label(self._labels.seen, self._rule)

    def _with_days(self, batches: list[Batch], raw_batch: RawBatch, zone: tzinfo) -> list[Batch]:
        """Add each row's bucket of days. A positive that was never scored has no day."""
        dated: list[Batch] = []
        days = None
        for batch in batches:
            if TIME not in raw_batch.columns or HAS_SCORE in raw_batch.columns:
                days = np.full(len(batch.scores), NO_DAY, np.uint8)
            elif days is None or not _keep_the_same_rows(batch, dated[-1]):
                days, times = days_in(raw_batch, zone, batch.kept)
                self.times = self.times.plus(times)
            dated.append(batch._replace(extras={**batch.extras, DAYS: days}))
        return dated

    def _count_delays(self, late: DelayCounter, raw_batch: RawBatch, batches: list[Batch]) -> None:
        """Count all rows by their ages, and the positives of any class by their delays."""
        is_positive = np.zeros(raw_batch.rows, bool)
        for batch in batches:
            positive_rows = batch.positive if batch.kept is None else batch.kept[batch.positive]
            is_positive[positive_rows] = True
        times = instants(raw_batch, TIME, self._zone)
        delays = raw_batch.columns[ARRIVAL].to_numpy(zero_copy_only=False) - times
        late.add_rows(times)
        late.add_positives(times[is_positive], delays[is_positive])

    def _check_all_models(self, raw_batch: RawBatch) -> list[Batch]:
        """Return a batch for each column of scores: model by model, and within that by class."""
        if SAMPLING_PROBABILITY in raw_batch.columns and (self._is_rolling or self._has_classes):
            raise InputError(
                "The rows have sampling probabilities, which several classes and a rolling window "
                "cannot use.",
                'To count the labelled rows alone, give `unlabelled="skip"`.',
            )
        # Scores come first, as they best show the decimal mark.
        scores = self._read_scores(raw_batch)
        weights = numbers(raw_batch, WEIGHT) if WEIGHT in raw_batch.columns else None
        if raw_batch.context.log.format.skips_missing:
            lacks_key = self.keys.gaps(raw_batch) if self.keys else None
            scores = _with_shared_gaps(scores, lacks_key)
        if not self._has_classes:
            return self._check_columns(raw_batch, scores, weights)

        class_count = len(self._classes)
        model_count = len(scores) // class_count
        models = range(model_count) if self.only_model is None else [self.only_model]
        batches = []
        for model in models:
            start = model * class_count
            model_scores = scores[start : start + class_count]
            with _in_columns_from(start):
                batches += self._check_columns(raw_batch, model_scores, weights)
        return batches

    def _check_columns(
        self, raw_batch: RawBatch, scores: list[Array], weights: Array | None
    ) -> list[Batch]:
        """Return a batch for each of one model's classes, or for each of several models."""
        rule = self._rule
        skip = raw_batch.context.log.format.skips_missing
        raw_batch = self._with_probabilities(raw_batch, scores)
        may_lack = skip or self._unlabelled_option is not None
        if self._is_multiclass:
            sampled = SampledLabels.of(raw_batch, self._labels.as_categories(raw_batch), may_lack)
            labels_by_column = [sampled] * len(scores)
            labels = sampled.labels
            assert isinstance(labels, Categorical)
            batches = one_against_the_rest(labels, self._classes, rule, scores, weights, skip)
        else:
            labels_by_column = [
                SampledLabels.of(raw_batch, column, may_lack)
                for column in self._read_labels(raw_batch)
            ]
            if len(labels_by_column) == 1:  # Several models share their labels.
                labels_by_column *= len(scores)
            batches = self._check_each_column(raw_batch, labels_by_column, scores, weights)
            if self._has_classes:
                batches = with_label_counts(batches)
        if self._unlabelled_option == "skip":
            return batches
        return [
            sampled.added_to(batch, column, weights, rule)
            for sampled, batch, column in zip(labels_by_column, batches, scores, strict=False)
        ]

    def _check_each_column(
        self,
        raw_batch: RawBatch,
        labels: list[SampledLabels],
        scores: list[Array],
        weights: Array | None,
    ) -> list[Batch]:
        """Return a batch for each column of scores, with that column's labels."""
        checked = partial(
            check,
            weights=weights,
            rule=self._rule,
            # `Totals.plus` also refuses both 0 and -1 as negatives, but it cannot name the row.
            negative_label=self._totals.negative_label,
            skip_missing=raw_batch.context.log.format.skips_missing,
        )
        # A role that has several columns is known by their numbers, which an error has to give.
        several = [role for role in (SCORE, LABEL) if role not in raw_batch.columns]
        batches = []
        for index, (sampled, column) in enumerate(zip(labels, scores, strict=False)):
            with in_column(index, *several):
                batches.append(checked(sampled.labels, column))
        return batches

    def _read_scores(self, raw_batch: RawBatch) -> list[Array]:
        """Return each column of scores. Rows that were never scored get the least likely score."""
        if HAS_SCORE in raw_batch.columns:
            roles = of_kind(self.columns, ColumnKind.SCORE)
            count = sum(len(self._classes) if role.is_many else 1 for role in roles)
            return [np.full(raw_batch.rows, -np.inf * self._rule.sign)] * count
        score_roles = sorted(of_kind(raw_batch.names, ColumnKind.SCORE))
        return [numbers(raw_batch, role) for role in score_roles]

    def _with_probabilities(self, raw_batch: RawBatch, scores: list[Array]) -> RawBatch:
        """Give each row the labelled share of its band as its probability. See `selection`."""
        if self.selection is None:
            return raw_batch
        column, counts = self.selection
        signed_scores = self._rule.sign * np.nan_to_num(floats_or_nan(scores[column]))
        bands = counts.bands.lows.searchsorted(signed_scores, "right") - 1
        probabilities = pa.array(counts.labelled_shares[bands])
        return replace(raw_batch, columns=raw_batch.columns | {SAMPLING_PROBABILITY: probabilities})

    def _read_labels(self, raw_batch: RawBatch) -> list[Array | Categorical[object]]:
        """Return the labels for each column of scores, or those that all columns share."""
        if self.lists:
            return list(indicators(raw_batch, self._classes, self.lists == "flags"))
        if LABEL in raw_batch.columns:
            return [self._labels.read(raw_batch)]
        return [
            self._labels.read(raw_batch, role)
            for role in of_kind(raw_batch.names, ColumnKind.LABEL)
        ]


def _read_extras(raw_batch: RawBatch) -> dict[str, Array | Categorical[object]]:
    """Return the units and the amounts, if the rows have them, by their names in a batch."""
    extras: dict[str, Array | Categorical[object]] = {}
    if UNIT in raw_batch.columns:
        extras["units"] = units_in(raw_batch, UNIT)
    if AMOUNT in raw_batch.columns:
        extras["amounts"] = numbers(raw_batch, AMOUNT)
    return extras


def _mark_never_scored(batch: Batch) -> Batch:
    extras = {**batch.extras, SCORED: np.zeros(len(batch.scores))}
    if ROW_CODE in extras:
        extras[ROW_CODE] = np.full(len(batch.scores), NEVER_SCORED, np.int32)
    return batch._replace(extras=extras)


def _mark_retrieved(batches: list[Batch], raw_batch: RawBatch) -> list[Batch]:
    """Mark the rows that each model's own log lacks."""
    marked = []
    for model, batch in enumerate(batches):
        is_retrieved = as_numpy(raw_batch.columns[HAS_SCORE.at(model)]).astype(np.float64)
        if batch.kept is not None:
            is_retrieved = is_retrieved[batch.kept]
        marked.append(batch._replace(extras={**batch.extras, SCORED: is_retrieved}))
    return marked


@contextmanager
def _in_columns_from(start: int) -> Iterator[None]:
    """Have an error about a model's n-th column of scores name that column among all models'."""
    try:
        yield
    except RowError as error:
        if error.role.kind is ColumnKind.SCORE:
            error.role = SCORE.at(start + (error.role.position or 0))
        raise


def _keep_the_same_rows(first: Batch, second: Batch) -> bool:
    if first.kept is None or second.kept is None:
        return first.kept is second.kept
    return np.array_equal(first.kept, second.kept)


def _with_shared_gaps(scores: list[Array], lacks_key: Bools | None) -> list[Array]:
    """Return the scores with all of a row's missing if one is, or if it has no period or query."""
    if len(scores) == 1 and lacks_key is None:
        return scores
    # Only NaN differs from itself. Unlike `np.isnan`, that test also works on objects.
    gaps = np.any([column != column for column in scores], axis=0)
    if lacks_key is not None:
        gaps |= lacks_key
    if not gaps.any():
        return scores
    with_gaps = []
    for column in scores:
        if column.dtype in (np.int64, np.uint64):  # As floats, they might be rounded.
            column = column.astype(object)
        with_gaps.append(np.where(gaps, np.nan, column))
    return with_gaps
