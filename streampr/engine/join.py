"""Prepares the join of a log of labels to the predictions, and checks it after the first pass.

`Scan` has a `Join` if the query has `labels=` or `positives=`. The join takes these steps:

1. A pass over the predictions' ids finds those that repeat (`repeats.py`).
2. The labels are loaded into a table (`labels.py`).
3. If the pass that counts the rows cannot tell which labels have a prediction, as under a filter,
   a pass over all predictions finds that out (`unmatched.py`).
4. Each batch of predictions looks its ids up in the table (`lookup.py`).

If step 1 or 2 would pass the limit of memory, the ids are split into *shards* by their
fingerprints, and all steps are taken once for each shard. A *night* is one run that adds rows to a
saved history.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from streampr.accumulators.matching import SAMPLE_SIZE, Ids, Matching, lowest
from streampr.engine.columns_from_queries import MISSED_POSITIVE, QueryValueCollector
from streampr.engine.earlier_nights import EarlierNights
from streampr.engine.fingerprints import IdShard
from streampr.engine.labels import LabelLog, LabelTable
from streampr.engine.lookup import JoinCounts, Lookup
from streampr.engine.query import Query
from streampr.engine.reducers import AnyReducer
from streampr.engine.repeats import (
    EarliestFinder,
    EarliestPredictions,
    SuspectFinder,
    groups_beside_id,
)
from streampr.engine.unmatched import (
    MatchFinder,
    MissedPositives,
    ShardSummary,
    Unmatched,
    sampled_ids_in,
)
from streampr.inputs.arrays import Bools
from streampr.inputs.errors import InputError, shown
from streampr.inputs.label_sources import ListedPositives
from streampr.inputs.labels import Verdict
from streampr.inputs.roles import (
    GROUP,
    LABEL,
    LABEL_TIME,
    TIME,
    WEIGHT,
    ColumnKind,
    Roles,
    by_role,
    of_kind,
)
from streampr.notes import warn
from streampr.sources.raw_batches import Partition

_SHARE_OF_MEMORY = 1 / 3
"""For the ids as they are collected. Making a table of them takes up to as much again."""


class Predictions(Protocol):
    """What a join needs of its `Scan`: passes over the predictions alone, and their filter."""

    @property
    def is_filtered(self) -> bool:
        """Whether the pass that counts the rows may leave some out."""

    @property
    def filter_columns(self) -> Roles:
        """The columns that the filter reads."""

    @property
    def deferred_from(self) -> float:
        """The earliest time whose rows are left for a later night."""

    def run_with_where_only(self, reducer: AnyReducer) -> AnyReducer:
        """Pass over the predictions that meet `where`, whatever their times."""

    def run_unfiltered(self, reducer: AnyReducer) -> AnyReducer:
        """Pass over all predictions."""


class JoinSummary(NamedTuple):
    """What a join has matched and left out."""

    counts: dict[str, int]
    """The numbers of rows, under the keys that `--json` prints."""
    matching: Matching
    """The sample of positives that the state keeps, for later nights."""


class Join:
    """The join of one scan. It stays in this process, even if its lookups go to a cluster."""

    def __init__(
        self,
        query: Query,
        labels: Sequence[Partition],
        *,
        as_of: float,
        memory: float,
        history: EarlierNights,
    ) -> None:
        """Prepare the join, without reading anything.

        Args:
            query: The query, with the options of the join.
            labels: The log of labels, in partitions that can be read again.
            as_of: Labels that arrived after this time are left out.
            memory: The limit in bytes, of which the ids get a share.
            history: What the state that the rows are for already holds.
        """
        self._query = query
        self._history = history
        self._id_columns = query.id_columns.in_predictions
        """Empty in a join by position."""
        self._unmatched_option = query.log.label_source.unmatched
        self._limit = memory * _SHARE_OF_MEMORY
        self._label_log = LabelLog(
            labels,
            _columns_of_labels(query),
            as_of=as_of,
            zone=query.zone,
            rule=query.template()._rule,
            has_classes=query.class_scores is not None,
            may_be_empty=history.has_nights,
            is_log_of_events=query.term_of_predictions is not None,
        )

        self._only_lookup: Lookup | None = None
        """If all ids fit in one shard, its lookup, which later passes use again."""
        self._summaries: dict[IdShard, ShardSummary] = {}
        self._matched_unfiltered: dict[IdShard, Bools] = {}
        """For the shards that took step 3, which labels have a prediction."""
        self._deferred_labels: Ids = frozenset()
        """A sample of the labels whose rows are left for a later night."""
        self._expected_labels = history.origin.matching.waiting
        """The labels that earlier nights deferred, and that tonight's log has not yet shown."""

    def lookups(self, columns: Roles, predictions: Predictions) -> Iterator[Lookup]:
        """Yield a lookup for each shard of the ids, for a reducer that needs these columns.

        The caller should let go of each lookup before it asks for the next.
        """
        if self._only_lookup:
            yield self._only_lookup
            return
        pending_shards = [IdShard()]
        while pending_shards:
            shard = pending_shards.pop(0)
            lookup = self._prepare_lookup(shard, columns, predictions)
            part_that_fitted = lookup.table.shard
            pending_shards += shard.rest(part_that_fitted)
            if part_that_fitted.parts == 1:
                self._only_lookup = lookup
            yield lookup
            del lookup  # Or two shards would be held at once.

    def _prepare_lookup(self, shard: IdShard, columns: Roles, predictions: Predictions) -> Lookup:
        """Take steps 1 to 3 for as much of a shard as fits in the memory."""
        log = self._label_log
        earliest, part_of_shard = self._find_earliest(shard, columns, predictions)
        table = log.load(part_of_shard, self._limit)
        self._summaries[table.shard] = ShardSummary.from_table(table, log)
        self._expected_labels -= sampled_ids_in(self._expected_labels, table.ids.fingerprints)
        self._match_unfiltered_if_needed(table, columns, predictions)
        missed = None
        if self._id_columns and self._unmatched_option == "missed":
            missed = self._missed_positives(table, columns, predictions)

        label_columns = {LABEL: None, **log.columns}  # A log of positives has no column of labels.
        return Lookup(
            id_columns=self._id_columns,
            table=table,
            column_names={role.required: name or str(role) for role, name in label_columns.items()},
            distinct_labels=log.distinct_labels,
            label_locations=log.label_locations,
            earliest=earliest,
            missed=missed,
        )

    def _find_earliest(
        self, shard: IdShard, columns: Roles, predictions: Predictions
    ) -> tuple[EarliestPredictions | None, IdShard]:
        """Find the earliest prediction of each id that repeats.

        Returns:
            Those predictions, or None if no id repeats, and the part of the shard that they cover.
            That is all of the shard unless its ids passed the limit of memory.
        """
        if not self._id_columns:
            return None, shard
        identity = {**self._id_columns, **self._group_columns(columns)}
        suspect_finder = predictions.run_with_where_only(
            SuspectFinder(identity, shard, self._limit)
        )
        suspects = suspect_finder.result()
        if not len(suspects):
            return None, suspect_finder.shard

        compared = of_kind(columns, ColumnKind.SCORE, ColumnKind.AMOUNT)
        if WEIGHT in columns:  # Optional, since the weights may be in the log of labels.
            compared[WEIGHT.optional] = columns[WEIGHT]
        time_column = self._query.log.columns.time
        if time_column is not None:
            compared |= by_role(TIME, time_column)
        finder = EarliestFinder(identity, compared, suspects, self._query.zone)
        return predictions.run_with_where_only(finder).result(), suspect_finder.shard

    def _group_columns(self, columns: Roles) -> Roles:
        """Return a reducer's columns of groups, apart from any that are in the id."""
        return groups_beside_id({**columns, **self._id_columns})

    def _match_unfiltered_if_needed(
        self, table: LabelTable, columns: Roles, predictions: Predictions
    ) -> None:
        """Take step 3, unless the pass that counts the rows will tell all that is needed."""
        is_kept = self._history.is_kept
        counts_missed = self._unmatched_option == "missed"
        # A label whose prediction the filter left out must not look unmatched.
        uses_unmatched = self._unmatched_option != "skip" or is_kept
        filter_hides_matches = predictions.is_filtered and uses_unmatched
        # Counting misses takes a check that no id is in several groups.
        group_columns = self._group_columns(columns) if counts_missed else {}
        is_needed = filter_hides_matches or group_columns or (counts_missed and is_kept)
        if not self._id_columns or not is_needed:
            return

        to_read = {**self._id_columns, **group_columns}
        time_column = self._query.log.columns.time
        if is_kept and predictions.deferred_from < math.inf and time_column is not None:
            to_read |= by_role(TIME, time_column)
        finder = MatchFinder(to_read, table.ids, predictions.deferred_from, self._query.zone)
        finder = predictions.run_unfiltered(finder)
        self._matched_unfiltered[table.shard] = finder.is_matched
        deferred_sample = np.sort(table.ids.fingerprints.high[finder.is_deferred])[:SAMPLE_SIZE]
        self._deferred_labels = lowest(self._deferred_labels.union(deferred_sample.tolist()))

    def _missed_positives(
        self, table: LabelTable, columns: Roles, predictions: Predictions
    ) -> MissedPositives:
        """Return what will add a shard's unmatched positives to a pass, as rows without a score."""
        groups = self._query.log.groups
        missed = MissedPositives(
            log=self._label_log,
            table=table,
            is_positive=self._summaries[table.shard].verdicts == Verdict.POSITIVE.value,
            is_matched=self._matched_unfiltered.get(table.shard),
            has_periods=groups.every is not None,
        )
        if groups.query is None:
            return missed

        # In a ranking, a column that the labels lack can be taken from the label's search query.
        query_role = GROUP.at(len(groups.by))  # The queries are the last column of groups.
        needed = {**missed.needed_columns(columns), **predictions.filter_columns}
        lacking = {
            role: name for role, name in needed.items() if not self._label_log.has_column(name)
        }
        if not lacking or query_role in lacking:
            return missed
        collector = QueryValueCollector(query_role, groups.query, lacking, MISSED_POSITIVE)
        collector = predictions.run_unfiltered(collector)
        return replace(missed, columns_from_queries=collector.result())

    def verify(self, counts: JoinCounts) -> JoinSummary:
        """After a pass, refuse logs that do not belong together, and warn of what was left out."""
        if not self._id_columns and counts.positions != self._label_log.row_count:
            raise InputError(
                f"There are {counts.positions:,} predictions and {self._label_log.row_count:,} "
                "labels, so their positions cannot join them.",
                "Check that both logs are whole and that both have a header, or join with `id=`.",
            )
        matched_labels = counts.matched_labels | self._matched_unfiltered
        unmatched = Unmatched.from_shards(
            [(self._summaries[shard], is_matched) for shard, is_matched in matched_labels.items()],
            has_unlabelled=counts.unlabelled > 0,
        )

        has_history = self._history.has_nights
        matching = unmatched.matching
        if self._id_columns and has_history:
            matching = self._verify_with_history(unmatched, counts)
        elif self._id_columns and self._unmatched_option is None:
            unmatched.require_few(self._label_log, counts.example_ids)
        if not has_history and not any(is_matched.any() for is_matched in matched_labels.values()):
            self._refuse_disjoint_ids(counts)

        unmatched_count = int(unmatched.unmatched_counts.sum())
        self._warn_of_left_out(counts, unmatched_count)
        row_counts = {
            "matched": counts.matched,
            "unlabelled": counts.unlabelled,
            "repeated_predictions": counts.repeated_predictions,
            "unmatched_labels": unmatched_count,
            "repeated_labels": sum(self._summaries[shard].repeat_count for shard in matched_labels),
        }
        return JoinSummary(row_counts, replace(matching, waiting=self._deferred_labels))

    def _verify_with_history(self, tonight: Unmatched, counts: JoinCounts) -> Matching:
        """Return the sample of all nights, or raise if the history would differ from one run."""
        if self._expected_labels:
            raise InputError(
                "Rows that earlier nights left as immature had labels, which are not in tonight's "
                "log of labels. Those rows would be counted without them.",
                "Give the labels of all nights whose rows are still within the maturity, as by "
                "naming their folder.",
            )
        history = self._history
        allows_only_few = self._unmatched_option is None
        if history.lacks_matching:
            # An earlier release kept no sample, so tonight's unmatched positives are taken for
            # labels of its rows, unless they are too many for that.
            if allows_only_few and history.has_fewer_positives_than(tonight):
                tonight.require_few(self._label_log, counts.example_ids)
            positives = tonight.matching.positives
            return replace(tonight.matching, matched=positives, unmatched=frozenset())

        if self._unmatched_option == "missed":
            history.origin.matching.refuse_missing_twice(tonight.matching)
        matching = history.matching_with(tonight.matching)
        if allows_only_few:
            tonight.require_few(self._label_log, counts.example_ids, history=matching)
        return matching

    def _refuse_disjoint_ids(self, counts: JoinCounts) -> None:
        """Given that no label was matched, raise unless an empty log or a filter explains that."""
        label_id = self._label_log.example_id
        has_seen_all_predictions = bool(self._matched_unfiltered) or not self._query.is_filtered
        if counts.example_ids and label_id is not None and has_seen_all_predictions:
            raise InputError(
                f"No id is in both logs: the predictions have {shown(counts.example_ids[0])}, "
                f"and the labels {shown(label_id)}.",
                "Check that `id=` names the same ids in both, and that they are spelt alike.",
            )

    def _warn_of_left_out(self, counts: JoinCounts, unmatched_count: int) -> None:
        """Give one warning with the counts of rows that the user may not expect to be left over."""
        log = self._query.log
        sentences = []
        # Beside a log of positives or a sample, most predictions are meant to have no label.
        lists_positives = isinstance(log.label_source, ListedPositives)
        if counts.unlabelled and not lists_positives and not self._label_log.has_probabilities:
            subject = "Predictions without a label"
            if log.filter.unlabelled == "skip":
                subject += ", skipped"
            elif log.filter.unlabelled == "negative":
                subject += ", counted as negative"
            sentences.append(f"{subject}: {counts.unlabelled:,}.")
        # With a history, tonight's labels may well belong to the rows of earlier nights.
        expects_unmatched = self._unmatched_option is not None or self._history.has_nights
        if unmatched_count and self._id_columns and not expects_unmatched:
            sentences.append(f"Labels without a prediction: {unmatched_count:,}.")
        if counts.repeated_predictions:
            repeated = counts.repeated_predictions
            sentences.append(f"Predictions that repeat an id, skipped: {repeated:,}.")
        if sentences:
            warn(" ".join(sentences))


def _columns_of_labels(query: Query) -> Roles:
    """Return the columns to read from the log of labels.

    Weights and sampling probabilities are optional, as they may be with the predictions instead.
    """
    named = query.log.columns
    columns = dict(query.id_columns.in_labels)
    if not isinstance(query.log.label_source, ListedPositives):
        columns |= by_role(LABEL, named.label)
    if named.label_time is not None:
        columns[LABEL_TIME] = named.label_time
    columns |= {role.optional: name for role, name in query.probability_column.items()}
    if named.weight is not None:
        columns[WEIGHT.optional] = named.weight
    return columns
