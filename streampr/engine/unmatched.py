"""Finds, counts and checks the *unmatched* labels of a join: those that have no prediction.

The model never scored such a positive, or it belongs to other rows, or the ids are broken. Only the
user can say which, so more than a few are refused without the option `unmatched`. With
`unmatched="missed"` they are counted as positives that no threshold catches.

`Join` is the main caller. `labels.py` defines *places*. A *sample* is the positives with the lowest
fingerprints, by which a history follows its labels: see `accumulators/matching.py`.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from streampr import threads
from streampr.accumulators.matching import SAMPLE_SIZE, Ids, Matching
from streampr.columns.labels import with_labels
from streampr.columns.times import instants
from streampr.engine.columns_from_queries import ColumnsFromQueries
from streampr.engine.filters import Filter
from streampr.engine.fingerprints import Fingerprints, IdShard, IdTable
from streampr.engine.labels import LabelLog, LabelTable
from streampr.engine.repeats import prints_with_groups
from streampr.engine.row_ids import IdentifiedBatch, concatenate_prints, identify_rows, without_ids
from streampr.inputs.arrays import Array, Bools, Indices
from streampr.inputs.errors import InputError, listed
from streampr.inputs.labels import Verdict
from streampr.inputs.roles import HAS_SCORE, TIME, ColumnKind, Role, Roles, of_kind
from streampr.sources.raw_batches import RawBatch
from streampr.sources.schema import ColumnError

MOST_UNMATCHED = 0.02
"""The share of the positives that may be unmatched. A few labels always outlive the start of a log,
or have a mistyped id."""
_ALIKE_RATIO = 0.1
"""Labels cover other rows of both classes if the negatives are unmatched at least so many times as
often as the positives. Prevalence may differ between those rows, but not tenfold."""
_KINDS_A_MISS_NEEDS = ColumnKind.GROUP, ColumnKind.WEIGHT, ColumnKind.AMOUNT, ColumnKind.UNIT
"""The columns that a positive without a prediction has to take from the log of labels."""


class MatchFinder:
    """The reducer that marks the labels whose ids are among the predictions.

    Each of its arrays has an entry for each place in the table of labels, and a last entry, at
    index -1, that absorbs the predictions without a label.
    """

    def __init__(
        self, columns: Roles, label_ids: IdTable, deferred_from: float, zone: tzinfo
    ) -> None:
        """Start without rows.

        Args:
            columns: The columns of the id, and perhaps of times and of groups. Given groups, an id
                may be in only one, since a positive could be missed in only some of several.
            label_ids: The ids of one shard's labels.
            deferred_from: The time from which rows are left for a later night.
            zone: The zone of the times, where they name none.
        """
        self.columns = columns
        self._label_ids = label_ids
        self._deferred_from = deferred_from
        self._zone = zone
        size = len(label_ids) + 1
        self._is_matched = np.zeros(size, bool)
        self._is_deferred = np.zeros(size, bool)
        has_groups = bool(of_kind(columns, ColumnKind.GROUP))
        self._group_hashes = np.zeros(size, np.uint32) if has_groups else None
        """For each matched label, a hash of the group that its prediction is in."""

    @property
    def is_matched(self) -> Bools:
        """By place, which labels have a prediction."""
        return self._is_matched[:-1]

    @property
    def is_deferred(self) -> Bools:
        """By place, which labels have a prediction that is left for a later night."""
        return self._is_deferred[:-1]

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        identify = partial(identify_rows, may_lack_id=True)
        for raw_batch, prints in threads.ahead(identify, raw_batches):
            places = self._label_ids.find(prints)
            if self._group_hashes is not None:
                self._record_groups(places, prints_with_groups(raw_batch, prints).low)
            self._is_matched[places] = True
            if TIME in raw_batch.columns and raw_batch.rows:
                with raw_batch.locating():
                    times = instants(raw_batch, TIME, self._zone)
                self._is_deferred[places[times >= self._deferred_from]] = True

    def merge(self, other: Self) -> None:
        if other._group_hashes is not None:
            places = np.flatnonzero(other.is_matched)
            self._record_groups(places, other._group_hashes[places])
        self._is_matched |= other._is_matched
        self._is_deferred |= other._is_deferred

    def _record_groups(self, places: Indices, group_hashes: Array) -> None:
        """Record the groups of newly matched labels, and raise if any label now has two groups.

        This must be called before those labels are marked as matched.
        """
        recorded = self._group_hashes
        assert recorded is not None
        is_new = ~self._is_matched[places]
        recorded[places[is_new]] = group_hashes[is_new]
        if np.any((recorded[places] != group_hashes) & (places >= 0)):
            raise InputError(
                "An id has predictions in several groups, as of several models. A positive that "
                "only one of them scored would not count as missed by the others.",
                "Evaluate each model from a log of its own.",
            )


class PredictedIdFinder:
    """The reducer that finds which of some sampled ids have a prediction."""

    def __init__(self, columns: Roles, sought: Ids) -> None:
        self.columns = columns
        self._sought = sought
        self.with_prediction: Ids = frozenset()
        """The sought ids that have a prediction."""

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        identify = partial(identify_rows, may_lack_id=True)
        for batch in threads.ahead(identify, raw_batches):
            self.with_prediction |= sampled_ids_in(self._sought, batch.prints)

    def merge(self, other: Self) -> None:
        self.with_prediction |= other.with_prediction


def sampled_ids_in(sample: Ids, prints: Fingerprints) -> Ids:
    """Return the ids of a sample that are among some fingerprints."""
    if not sample:
        return sample
    # A sample has the lowest fingerprints, so this leaves few to be turned into Python's integers.
    low_enough = prints.high[prints.high <= np.uint64(max(sample))]
    return sample.intersection(low_enough.tolist())


class ShardSummary(NamedTuple):
    """What is kept of one shard's labels, to count the unmatched labels once the pass is over."""

    verdicts: Array
    """By place. A row that repeats an id, or that awaits its label, is `MISSING`."""
    sample_places: Indices
    sample_prints: Fingerprints
    """The places and the fingerprints of the shard's sampled positives."""
    repeat_count: int
    """The number of rows that repeat an id."""

    @classmethod
    def from_table(cls, table: LabelTable, log: LabelLog) -> Self:
        verdict_by_code = np.array([*log.verdicts, Verdict.MISSING], np.int8)
        verdicts = verdict_by_code.take(table.codes[:-1])
        verdicts[table.ids.repeats] = Verdict.MISSING
        sample_places = np.flatnonzero(verdicts == Verdict.POSITIVE.value)
        if len(sample_places) > SAMPLE_SIZE:
            lowest_first = table.ids.fingerprints.high[sample_places].argpartition(SAMPLE_SIZE)
            sample_places = sample_places[lowest_first[:SAMPLE_SIZE]]
        return cls(
            verdicts=verdicts,
            sample_places=sample_places,
            sample_prints=table.ids.fingerprints.take(sample_places),
            repeat_count=len(table.ids.repeats),
        )


@dataclass(frozen=True)
class Unmatched:
    """How many labels of a scan have no prediction."""

    label_counts: Array
    """The number of labels, indexed by `Verdict`."""
    unmatched_counts: Array
    """The number of labels without a prediction, indexed by `Verdict`."""
    matching: Matching
    """The sample of this scan's positives."""
    example_prints: Fingerprints
    """The unmatched positives of each shard's sample."""

    @classmethod
    def from_shards(
        cls, shards: Iterable[tuple[ShardSummary, Bools]], *, has_unlabelled: bool
    ) -> Self:
        """Add up the shards.

        Args:
            shards: Each shard's summary and, by place, which of its labels have a prediction.
            has_unlabelled: Whether any prediction had no label.
        """
        labels = np.zeros(len(Verdict), np.intp)
        unmatched = np.zeros(len(Verdict), np.intp)
        matching = Matching(has_unlabelled=has_unlabelled)
        example_parts = []
        for shard, is_matched in shards:
            for verdict in (Verdict.POSITIVE, Verdict.NEGATIVE, Verdict.IGNORED):
                has_verdict = shard.verdicts == verdict.value
                labels[verdict] += np.count_nonzero(has_verdict)
                unmatched[verdict] += np.count_nonzero(has_verdict & ~is_matched)
            sample_is_matched = is_matched[shard.sample_places]
            sample_ids = shard.sample_prints.high
            shard_matching = Matching(
                matched=frozenset(sample_ids[sample_is_matched].tolist()),
                unmatched=frozenset(sample_ids[~sample_is_matched].tolist()),
            )
            matching = matching.plus(shard_matching)
            example_parts.append(shard.sample_prints.take(~sample_is_matched))
        return cls(
            label_counts=labels,
            unmatched_counts=unmatched,
            matching=matching,
            example_prints=concatenate_prints(example_parts),
        )

    def unmatched_share(self, verdict: Verdict) -> float:
        """Return the share of the labels with this verdict that have no prediction."""
        return float(self.unmatched_counts[verdict] / max(self.label_counts[verdict], 1))

    def require_few(
        self, log: LabelLog, prediction_ids: list[object], history: Matching | None = None
    ) -> None:
        """Raise if over `MOST_UNMATCHED` of the positives have no prediction.

        More are allowed if the labels merely cover more rows than the predictions do. That shows in
        every prediction having a label, and in negatives being unmatched too.

        Args:
            log: The log of labels, in which to look up some examples.
            prediction_ids: The ids of some predictions, as examples.
            history: The sample of all nights with this one, from which the share is then taken.
        """
        if history is None:
            matching = self.matching
            share = self.unmatched_share(Verdict.POSITIVE)
        else:
            matching = history
            share = history.share_of(history.unmatched)
        negatives_are_alike = self.unmatched_share(Verdict.NEGATIVE) >= _ALIKE_RATIO * share
        affects_all_classes = log.has_classes or negatives_are_alike
        merely_covers_more_rows = affects_all_classes and not matching.has_unlabelled
        if share <= MOST_UNMATCHED or merely_covers_more_rows:
            return

        # A positive that is unmatched in this scan may have been matched on an earlier night.
        candidates = self.example_prints.high.tolist()
        is_example = np.array([candidate in matching.unmatched for candidate in candidates], bool)
        examples = log.example_ids(self.example_prints.take(is_example))
        cause = f"{share:.1%} of the positives match no prediction"
        if examples:
            cause += f", such as {listed(examples)}"
        if prediction_ids:
            cause += f". The predictions have ids such as {listed(prediction_ids)}"
        remedy = (
            'If the model never scored them, `unmatched="missed"` counts them as misses. If they '
            'belong to other rows, give `unmatched="skip"`. Otherwise, make the ids agree.'
        )
        if history is not None:
            remedy += (
                " If they came after the history had counted their rows, replay the logs with a "
                "longer `maturity=`."
            )
        raise InputError(f"{cause}.", remedy)


@dataclass(frozen=True)
class MissedPositives:
    """For `unmatched="missed"`, turns a shard's unmatched positives into rows without a score."""

    log: LabelLog
    table: LabelTable
    is_positive: Bools
    """By place in the table."""
    is_matched: Bools | None
    """By place, which labels have a prediction. None if the pass that counts the rows can tell."""
    has_periods: bool
    """Whether the rows are grouped by period, so that these rows need a time too."""
    columns_from_queries: ColumnsFromQueries | None = None
    """In rankings, the columns that the log of labels lacks."""

    def needed_columns(self, columns: Roles) -> Roles:
        """Return the columns, among those of the predictions, that these rows must have too."""
        if self.has_periods:
            return of_kind(columns, *_KINDS_A_MISS_NEEDS, ColumnKind.TIME)
        return of_kind(columns, *_KINDS_A_MISS_NEEDS)

    def raw_batches(
        self, columns: Roles, row_filter: Filter, matched_in_pass: Mapping[IdShard, Bools]
    ) -> Iterator[RawBatch]:
        """Read the log of labels again, and yield the unmatched positives that pass the filter.

        Args:
            columns: The columns that the reducer needs.
            row_filter: The filter of the pass.
            matched_in_pass: For each shard, which labels this pass has matched. It is still being
                filled, so these batches must not be asked for until after all predictions.
        """
        is_matched = self.is_matched
        if is_matched is None:
            is_matched = matched_in_pass[self.table.shard]
        # The last entry is for an id that is not in the table.
        is_pending = np.append(self.is_positive & ~is_matched, False)
        if not is_pending.any():
            return
        from_queries = self.columns_from_queries
        borrowed = {} if from_queries is None else from_queries.borrowed
        needed = {**self.needed_columns(columns), **row_filter.columns}
        to_read = {role: name for role, name in needed.items() if role not in borrowed}
        names = {role: name or str(role) for role, name in columns.items()}

        for raw_batch, prints in self._read_labels(to_read):
            places = self.table.ids.find(prints)
            # An id may have several rows of labels, of which only the first is taken.
            candidates = np.flatnonzero(is_pending[places])
            _, first_of_each_id = np.unique(places[candidates], return_index=True)
            rows = np.sort(candidates[first_of_each_id])
            is_pending[places[rows]] = False

            missed = self._as_unscored_rows(raw_batch.take(rows), places[rows], names)
            if from_queries is not None:
                missed = from_queries.add_to(missed)
            if row_filter and missed.rows:
                missed = row_filter.apply(missed).raw_batch
            if missed.rows:
                yield missed

    def _as_unscored_rows(
        self, raw_batch: RawBatch, places: Indices, names: dict[Role, str]
    ) -> RawBatch:
        """Return rows of the log of labels with the labels at their places, and no score.

        `names` has a name for each of the reducer's columns, for those that the batch lacks.
        """
        codes = self.table.codes[places]
        raw_batch = with_labels(without_ids(raw_batch), codes, self.log.distinct_labels)
        columns = raw_batch.columns | {HAS_SCORE: pa.array(np.zeros(raw_batch.rows))}
        return replace(raw_batch, columns=columns, names=names | raw_batch.names)

    def _read_labels(self, columns: Roles) -> Iterator[IdentifiedBatch]:
        """Yield the log of labels with these columns. If it lacks one, say why it is needed."""
        try:
            yield from self.log.read_with_ids(columns)
        except ColumnError as error:
            raise InputError(
                "A positive without a prediction is grouped and filtered by its own columns. "
                f"{error.cause}",
                'Add that column to the log of labels, or give `unmatched="skip"`.',
            ) from None
