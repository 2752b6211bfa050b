"""Labels that are in a log of their own, joined to the predictions by id.

A first pass over the predictions' ids finds those that repeat. The labels are then held in a table,
and each batch of predictions looks its ids up there. If either would pass the limit of memory, the
ids are split into shares by their fingerprints, and the logs are read once for each share.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from streampr import threads
from streampr.accumulators.matching import SAMPLE_SIZE, Ids, Matching, lowest
from streampr.columns.labels import with_labels
from streampr.engine.earlier_nights import EarlierNights
from streampr.engine.fingerprints import IdShard
from streampr.engine.labels import (
    EXAMPLES,
    LabelLog,
    Labels,
    id_at,
    identified,
    numbered,
    without_ids,
)
from streampr.engine.query import Query
from streampr.engine.query_columns import MISSED_POSITIVE, QueryValues
from streampr.engine.reducers import AnyReducer
from streampr.engine.repeats import Earliest, Standing, Suspects, groups_beside_id, within_groups
from streampr.engine.unmatched import (
    LabelsOfShare,
    Matches,
    MissedPositives,
    Unmatched,
    among,
)
from streampr.inputs.arrays import Array, Bools, Indices
from streampr.inputs.errors import InputError, shown
from streampr.inputs.label_sources import ListedPositives
from streampr.inputs.labels import Verdict
from streampr.inputs.roles import (
    GROUP,
    LABEL,
    LABEL_TIME,
    SAMPLING_PROBABILITY,
    TIME,
    WEIGHT,
    ColumnKind,
    Role,
    Roles,
    by_role,
    of_kind,
    without_kind,
)
from streampr.notes import warn
from streampr.sources.raw_batches import CellLocation, Partition, RawBatch

_SHARE_OF_MEMORY = 1 / 3
"""For the ids as they are collected. Making a table of them takes up to as much again."""


class Predictions(Protocol):
    """The passes over the predictions that a join makes for itself."""

    @property
    def is_filtered(self) -> bool: ...

    @property
    def filter_columns(self) -> Roles: ...

    @property
    def end(self) -> float:
        """The earliest time whose rows are left for a later night."""

    def run_filtered(self, reducer: AnyReducer) -> AnyReducer:
        """Pass over the predictions that pass the condition, whatever their times."""

    def run_unfiltered(self, reducer: AnyReducer) -> AnyReducer: ...


class _Found(NamedTuple):
    """Some predictions of one share, once their ids have been looked up."""

    raw_batch: RawBatch
    """Without the ids, which may be most of its bytes. It counts rows that had none as skipped."""
    examples: list[object]
    places: Indices
    codes: Array
    repeating: tuple[Indices, RawBatch, Indices] | None
    """The rows whose ids repeat, those rows with their ids, and their places in `Standing`."""


@dataclass
class JoinCounts:
    rows: Counter[str] = field(default_factory=Counter)
    met: dict[IdShard, Bools] = field(default_factory=dict)
    """For each share, which labels have met a prediction."""
    examples: list[object] = field(default_factory=list)
    """The ids of some predictions."""
    positions: int = 0
    """In a join by position, the number of predictions before any filter."""

    def numbered(self, raw_batches: Iterable[RawBatch]) -> Iterator[RawBatch]:
        self.positions = 0
        for raw_batch in numbered(raw_batches):
            self.positions += raw_batch.rows
            yield raw_batch

    def merge(self, other: "JoinCounts") -> None:
        self.rows += other.rows
        for share, met in other.met.items():
            self.met[share] = met | self.met.get(share, met)
        self.examples = self.examples or other.examples


@dataclass(frozen=True)
class Lookup:
    """Gives labels to the predictions of one share of the ids."""

    id: Roles
    """The columns of the predictions' ids. Without any, a row's id is its position."""
    labels: Labels
    names: dict[Role, str]
    """Those of the columns in the log of labels."""
    distinct: list[str | Verdict]
    """The labels that the codes of `labels` stand for."""
    places: dict[str, CellLocation]
    standing: Standing | None
    """None if no id repeats."""
    missed: MissedPositives | None

    @property
    def why_in_order(self) -> str:
        """Why one process has to see all the predictions, if it has to."""
        if not self.id:
            return "the rows are joined by their positions"
        if self.standing:
            return "ids repeat, and only one prediction of each is counted"
        if self.missed:
            return "the positives without a prediction are counted once, after all predictions"
        return "the ids do not fit in its memory at once" * (self.labels.share.parts > 1)

    def wanted(self, columns: Roles) -> Roles:
        """Return the predictions' columns. Their weight goes before that of the labels."""
        wanted = without_kind(columns, ColumnKind.LABEL)
        if SAMPLING_PROBABILITY in self.labels.figures:
            wanted = without_kind(wanted, ColumnKind.PROBABILITY)
        if WEIGHT in self.labels.figures and WEIGHT in wanted:
            wanted[WEIGHT.optional] = wanted.pop(WEIGHT)
        compared = self.standing.columns if self.standing else {}
        return {**compared, **wanted, **self.id}

    def joined(
        self, raw_batches: Iterable[RawBatch], absent: Verdict | None, counts: JoinCounts
    ) -> Iterator[RawBatch]:
        """Yield the predictions with their labels. Of an id's in one group, only one stands."""
        labels = self.labels
        met = np.zeros(len(labels.codes), bool)
        counts.met[labels.share] = met[:-1]
        by_code = self.distinct if absent is None else [*self.distinct, absent]
        has_stood = np.zeros(len(self.standing or ()), bool)
        for raw_batch, examples, places, codes, repeating in threads.ahead(
            self._found, raw_batches
        ):
            met[places] = True
            new = np.ones(raw_batch.rows, bool)
            if self.standing and repeating:
                rows, with_ids, slots = repeating
                new[rows] = ~self.standing.are_repeats(with_ids, slots, has_stood)
            known = codes < len(self.distinct)
            matched, distinct = int(np.count_nonzero(new & known)), int(np.count_nonzero(new))
            counts.rows.update(matched=matched, unlabelled=distinct - matched)
            counts.rows.update(repeated_predictions=raw_batch.rows - distinct)
            counts.examples = counts.examples or examples

            (kept,) = np.nonzero(new & known if absent is None else new)
            columns = {}
            for role in labels.figures.keys() - raw_batch.columns.keys():
                columns[role] = pa.array(labels.figures[role][places[kept]])
            if self.missed and SAMPLING_PROBABILITY in raw_batch.columns | columns:
                raise InputError(
                    "The rows have sampling probabilities, and a positive without a prediction "
                    "cannot be counted beside a sample.",
                    'Give `unmatched="skip"`.',
                )
            skipped = raw_batch.skipped + raw_batch.rows - len(kept)
            raw_batch = with_labels(raw_batch.take(kept), codes[kept], by_code)
            yield replace(
                raw_batch,
                columns=raw_batch.columns | columns,
                names=self.names | raw_batch.names,
                skipped=skipped,
                label_places=self.places,
            )

    def _found(self, given: RawBatch) -> _Found:
        raw_batch, prints = identified(given)
        share, skipped = self.labels.share, given.skipped + given.rows - raw_batch.rows
        if share.parts > 1:
            (rows,) = np.nonzero(share.holds(prints.high))
            raw_batch, prints = raw_batch.take(rows), prints.take(rows)
        # What belongs to no share is counted by the first.
        raw_batch = replace(raw_batch, skipped=0 if share.remainder else skipped)
        repeating = None
        if self.standing:
            slots = self.standing.table.find(within_groups(raw_batch, prints))
            (rows,) = np.nonzero(slots >= 0)
            repeating = rows, raw_batch.take(rows), slots[rows]
        places = self.labels.table.find(prints)
        examples = [id_at(raw_batch, row) for row in range(min(raw_batch.rows, EXAMPLES))]
        return _Found(
            without_ids(raw_batch), examples, places, self.labels.codes.take(places), repeating
        )


class JoinSummary(NamedTuple):
    counts: dict[str, int]
    """Under the keys that `--json` prints."""
    matching: Matching


class Join:
    def __init__(
        self,
        query: Query,
        labels: Sequence[Partition],
        as_of: float,
        memory: float,
        history: EarlierNights,
    ) -> None:
        self._history = history
        self._id, id_in_labels = query.id_columns
        self._unmatched = query.log.label_source.unmatched
        columns = _columns_of_labels(query, id_in_labels)
        rule, is_of_classes = query.template()._rule, query.class_scores is not None
        self._log = LabelLog(labels, columns, as_of, query.zone, rule, is_of_classes)
        self._log.may_be_empty = history.has_nights
        self._log.is_of_events = query.term_of_predictions is not None
        self._query = query
        self._limit = memory * _SHARE_OF_MEMORY
        self._only: Lookup | None = None
        self._shares: dict[IdShard, LabelsOfShare] = {}
        self._met_unfiltered: dict[IdShard, Bools] = {}
        self._waiting: Ids = frozenset()
        """Labels of the rows that are left for a later night."""
        self._awaited = history.origin.matching.waiting
        """Those that earlier nights have left, and that tonight's labels have not yet shown."""

    def lookups(self, columns: Roles, predictions: Predictions) -> Iterator[Lookup]:
        """Yield a lookup for each share of the ids."""
        if self._only:
            yield self._only
            return
        log, shares = self._log, [IdShard()]
        while shares:
            share = shares.pop(0)
            standing, part = self._standing(share, columns, predictions)
            labels = log.load(part, self._limit)
            shares += share.rest(labels.share)
            self._shares[labels.share] = LabelsOfShare.of(labels, log)
            self._awaited -= among(self._awaited, labels.table.prints)
            met = self._match(labels, columns, predictions)
            missed = None
            if self._id and self._unmatched == "missed":
                missed = self._missed(labels, met, columns, predictions)
            names = {
                role.required: name or str(role)
                for role, name in ({LABEL: None} | dict(log.columns)).items()
            }
            lookup = Lookup(self._id, labels, names, log.distinct, log.places, standing, missed)
            self._only = lookup if labels.share.parts == 1 else None
            yield lookup
            del lookup, labels, missed  # Or two shares would be held at once.

    def _standing(
        self, share: IdShard, columns: Roles, predictions: Predictions
    ) -> tuple[Standing | None, IdShard]:
        """Return the predictions that stand, for as much of a share as fits in the memory."""
        if not self._id:
            return None, share
        identity = {**self._id, **groups_beside_id({**columns, **self._id})}
        found = predictions.run_filtered(Suspects(identity, share, self._limit))
        if not len(suspects := found.result()):
            return None, found.collector.share
        compared = of_kind(columns, ColumnKind.SCORE, ColumnKind.AMOUNT)
        if WEIGHT in columns:  # It may be in the log of labels.
            compared[WEIGHT.optional] = columns[WEIGHT]
        if (time := self._query.log.columns.time) is not None:
            compared |= by_role(TIME, time)
        earliest = Earliest(identity, compared, suspects, self._query.zone)
        return predictions.run_filtered(earliest).result(), found.collector.share

    def _match(self, labels: Labels, columns: Roles, predictions: Predictions) -> Bools | None:
        """Say which labels have a prediction, if the pass that counts the rows could not tell."""
        is_kept = self._history.is_kept
        counts_missed = self._unmatched == "missed"
        groups = groups_beside_id({**columns, **self._id}) if counts_missed else {}
        needs_all_rows = predictions.is_filtered and (self._unmatched != "skip" or is_kept)
        if not self._id or not (needs_all_rows or groups or (counts_missed and is_kept)):
            return None
        wanted = {**self._id, **groups}
        time = self._query.log.columns.time
        if is_kept and predictions.end < math.inf and time is not None:
            wanted |= by_role(TIME, time)
        matches = Matches(wanted, labels.table, predictions.end, self._query.zone)
        matches = predictions.run_unfiltered(matches)
        met = self._met_unfiltered[labels.share] = matches.met[:-1]
        waiting = np.sort(labels.table.prints.high[matches.waits[:-1]])[:SAMPLE_SIZE]
        self._waiting = lowest(self._waiting.union(waiting.tolist()))
        return met

    def _missed(
        self, labels: Labels, met: Bools | None, columns: Roles, predictions: Predictions
    ) -> MissedPositives:
        is_positive = self._shares[labels.share].verdicts == Verdict.POSITIVE.value
        groups = self._query.log.groups
        missed = MissedPositives(self._log, labels, is_positive, met, groups.every is not None)
        if groups.query is None:
            return missed
        query_role = GROUP.at(len(groups.by))
        needed = {**missed.needed(columns), **predictions.filter_columns}
        lacking = {role: name for role, name in needed.items() if not self._log.has_column(name)}
        if not lacking or query_role in lacking:
            return missed
        values = QueryValues(query_role, groups.query, lacking, MISSED_POSITIVE)
        values = predictions.run_unfiltered(values)
        return replace(missed, of_queries=values.result())

    def verified(self, counts: JoinCounts) -> JoinSummary:
        """After a pass, refuse logs that do not belong together, and say what was left out."""
        if not self._id and counts.positions != self._log.rows:
            raise InputError(
                f"There are {counts.positions:,} predictions and {self._log.rows:,} labels, so "
                "their positions cannot join them.",
                "Check that both logs are whole and that both have a header, or join with `id=`.",
            )
        met = counts.met | self._met_unfiltered
        shares = [(self._shares[share], marks) for share, marks in met.items()]
        unmatched = Unmatched.of(shares, has_unlabelled=counts.rows["unlabelled"] > 0)
        is_night = self._history.has_nights
        matching = unmatched.matching
        if self._id and is_night:
            matching = self._with_earlier_nights(unmatched, counts)
        elif self._id and self._unmatched is None:
            unmatched.require_few(None, self._log, counts.examples)
        if not is_night and not any(marks.any() for marks in met.values()):
            self._refuse_strangers(counts)
        found = {key: counts.rows[key] for key in ("matched", "unlabelled", "repeated_predictions")}
        found["unmatched_labels"] = int(unmatched.unmatched.sum())
        found["repeated_labels"] = sum(share.repeats for share, _ in shares)
        self._remark(found, is_night)
        return JoinSummary(found, replace(matching, waiting=self._waiting))

    def _with_earlier_nights(self, tonight: Unmatched, counts: JoinCounts) -> Matching:
        """Return the matching of the whole history, or raise if it could not equal one run."""
        history, is_checked = self._history, self._unmatched is None
        if self._awaited:
            raise InputError(
                "Rows that earlier nights left as immature had labels, which are not in tonight's "
                "log of labels. Those rows would be counted without them.",
                "Give the labels of all nights whose rows are still within the maturity, as by "
                "naming their folder.",
            )
        if history.lacks_matching:
            if is_checked and history.cannot_explain(tonight):
                tonight.require_few(None, self._log, counts.examples)
            positives = tonight.matching.positives
            return replace(tonight.matching, matched=positives, unmatched=frozenset())
        if self._unmatched == "missed":
            history.origin.matching.refuse_missing_twice(tonight.matching)
        matching = history.matching_with(tonight.matching)
        if is_checked:
            tonight.require_few(matching, self._log, counts.examples)
        return matching

    def _refuse_strangers(self, counts: JoinCounts) -> None:
        """Raise if both logs have ids, and none in common. A filter alone may explain that."""
        has_seen_all = bool(self._met_unfiltered) or not self._query.is_filtered
        if counts.examples and self._log.example is not None and has_seen_all:
            raise InputError(
                f"No id is in both logs: the predictions have {shown(counts.examples[0])}, "
                f"and the labels {shown(self._log.example)}."
            )

    def _remark(self, found: dict[str, int], is_night: bool) -> None:
        log, words = self._query.log, {}
        # Beside a log of positives or a sample, most predictions are meant to have no label.
        if not isinstance(log.label_source, ListedPositives) and not self._log.has_probabilities:
            fate = {"skip": ", skipped", "negative": ", counted as negative"}
            words["unlabelled"] = "Predictions without a label" + fate.get(
                log.filter.unlabelled or "", ""
            )
        if self._id and self._unmatched is None and not is_night:
            words["unmatched_labels"] = "Labels without a prediction"
        words["repeated_predictions"] = "Predictions that repeat an id, skipped"
        if remarks := [f"{words[key]}: {found[key]:,}." for key in words if found[key]]:
            warn(" ".join(remarks))


def _columns_of_labels(query: Query, id: Roles) -> Roles:
    """Return the columns to read from a log of labels. Some may be with the predictions instead."""
    named, columns = query.log.columns, dict(id)
    if not isinstance(query.log.label_source, ListedPositives):
        columns |= by_role(LABEL, named.label)
    if named.label_time is not None:
        columns[LABEL_TIME] = named.label_time
    columns |= {role.optional: name for role, name in query.probability_column.items()}
    if named.weight is not None:
        columns[WEIGHT.optional] = named.weight
    return columns
