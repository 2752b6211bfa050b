"""Positives in a log of labels that match no prediction.

The model never scored them, or they belong to other rows, or the ids are broken. Only the user can
say which, so more than a few are refused without the option `unmatched`.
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
from streampr.engine.filters import Filter
from streampr.engine.fingerprints import Fingerprints, IdShard, IdTable
from streampr.engine.labels import LabelLog, Labels, identified, without_ids
from streampr.engine.query_columns import QueryColumns
from streampr.engine.repeats import within_groups
from streampr.inputs.arrays import Array, Bools, Indices
from streampr.inputs.errors import InputError, listed
from streampr.inputs.labels import Verdict
from streampr.inputs.roles import HAS_SCORE, TIME, ColumnKind, Roles, of_kind
from streampr.sources.raw_batches import RawBatch
from streampr.sources.schema import ColumnError

MOST_UNMATCHED = 0.02
"""Of the positives. A few labels always outlive the start of a log, or have a mistyped id."""
_ALIKE = 0.1
"""Labels cover other rows of both classes if the negatives are unmatched at least so many times as
often as the positives. Prevalence may differ between those rows, but not tenfold."""
_NEEDED = ColumnKind.GROUP, ColumnKind.WEIGHT, ColumnKind.AMOUNT, ColumnKind.UNIT
"""What a positive without a prediction needs from the log of labels."""


class Matches:
    """The reducer that marks the labels whose ids are among the predictions.

    Given a column of times, it also marks those of the rows from `end` on. Given columns of groups,
    it refuses an id that is in several, as a positive could be missed in only some of them.
    """

    def __init__(self, columns: Roles, table: IdTable, end: float, zone: tzinfo) -> None:
        self.columns = columns
        self._table, self._end, self._zone = table, end, zone
        # The last entry of each array takes the predictions that have no label.
        self.met = np.zeros(len(table) + 1, bool)
        self.waits = np.zeros(len(table) + 1, bool)
        has_groups = bool(of_kind(columns, ColumnKind.GROUP))
        self._groups = np.zeros(len(table) + 1, np.uint32) if has_groups else None

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        for raw_batch, prints in threads.ahead(partial(identified, may_lack=True), raw_batches):
            places = self._table.find(prints)
            if self._groups is not None:
                self._note_groups(self._groups, places, within_groups(raw_batch, prints).low)
            self.met[places] = True
            if TIME in raw_batch.columns and raw_batch.rows:
                with raw_batch.locating():
                    self.waits[places[instants(raw_batch, TIME, self._zone) >= self._end]] = True

    def merge(self, other: Self) -> None:
        if self._groups is not None and other._groups is not None:
            (places,) = np.nonzero(other.met[:-1])
            self._note_groups(self._groups, places, other._groups[places])
        self.met |= other.met
        self.waits |= other.waits

    def _note_groups(self, known: Array, places: Indices, groups: Array) -> None:
        is_new = ~self.met[places]
        known[places[is_new]] = groups[is_new]
        if np.any((known[places] != groups) & (places >= 0)):
            raise InputError(
                "An id has predictions in several groups, as of several models. A positive that "
                "only one of them scored would not count as missed by the others.",
                "Evaluate each model from a log of its own.",
            )


class IdsAmong:
    """The reducer that finds which of some ids have a prediction."""

    def __init__(self, columns: Roles, sought: Ids) -> None:
        self.columns = columns
        self._sought = sought
        self.found: Ids = frozenset()

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        for _, prints in threads.ahead(partial(identified, may_lack=True), raw_batches):
            self.found |= among(self._sought, prints)

    def merge(self, other: Self) -> None:
        self.found |= other.found


def among(ids: Ids, prints: Fingerprints) -> Ids:
    """Return those of a sample's ids that are among some fingerprints."""
    if not ids:
        return ids
    return ids.intersection(prints.high[prints.high <= np.uint64(max(ids))].tolist())


class LabelsOfShare(NamedTuple):
    """What is kept of one share's labels, to count the unmatched ones once the pass is over."""

    verdicts: Array
    """For each place in the table. A repeat, or a row that awaits its label, is `MISSING`."""
    sampled: Indices
    prints: Fingerprints
    """The places of the positives with the lowest fingerprints, and those fingerprints."""
    repeats: int

    @staticmethod
    def of(labels: Labels, log: LabelLog) -> "LabelsOfShare":
        by_code = np.array([*log.verdicts, Verdict.MISSING], np.int8)
        verdicts = by_code.take(labels.codes[:-1])
        verdicts[labels.table.repeats] = Verdict.MISSING
        (sampled,) = np.nonzero(verdicts == Verdict.POSITIVE.value)
        if len(sampled) > SAMPLE_SIZE:
            lowest = labels.table.prints.high[sampled].argpartition(SAMPLE_SIZE)
            sampled = sampled[lowest[:SAMPLE_SIZE]]
        prints = labels.table.prints.take(sampled)
        return LabelsOfShare(verdicts, sampled, prints, len(labels.table.repeats))


@dataclass(frozen=True)
class Unmatched:
    """How many labels of a scan have met no prediction."""

    labels: Array
    """The number of labels, by their `Verdict`."""
    unmatched: Array
    matching: Matching
    sampled: Fingerprints
    """Some of the unmatched positives."""

    @staticmethod
    def of(shares: Iterable[tuple[LabelsOfShare, Bools]], has_unlabelled: bool) -> "Unmatched":
        """Take each share with which of its labels have met a prediction."""
        labels, unmatched = np.zeros((2, len(Verdict)), np.intp)
        matching, sampled = Matching(has_unlabelled=has_unlabelled), []
        for share, met in shares:
            for verdict in (Verdict.POSITIVE, Verdict.NEGATIVE, Verdict.IGNORED):
                has_verdict = share.verdicts == verdict.value
                labels[verdict] += np.count_nonzero(has_verdict)
                unmatched[verdict] += np.count_nonzero(has_verdict & ~met)
            is_met = met[share.sampled]
            matched = frozenset(share.prints.high[is_met].tolist())
            others = frozenset(share.prints.high[~is_met].tolist())
            matching = matching.plus(Matching(matched, others))
            sampled.append(share.prints.take(~is_met))
        prints = Fingerprints(*map(np.concatenate, zip(*sampled, strict=True)))
        return Unmatched(labels, unmatched, matching, prints)

    def share(self, verdict: Verdict) -> float:
        return float(self.unmatched[verdict] / max(self.labels[verdict], 1))

    def require_few(
        self, matching: Matching | None, log: LabelLog, predicted: list[object]
    ) -> None:
        """Raise if too many positives match nothing.

        Args:
            matching: For a history, that of all its nights with this one. None for a single run.
            log: The log of labels, in which to look up some examples.
            predicted: The ids of some predictions.
        """
        if matching is None:
            matching, share = self.matching, self.share(Verdict.POSITIVE)
        else:
            share = matching.share_of(matching.unmatched)
        has_all_classes = log.is_of_classes or self.share(Verdict.NEGATIVE) >= _ALIKE * share
        merely_covers_more_rows = has_all_classes and not matching.has_unlabelled
        if share <= MOST_UNMATCHED or merely_covers_more_rows:
            return
        highs = self.sampled.high.tolist()
        is_example = np.array([high in matching.unmatched for high in highs], bool)
        cause = f"{share:.1%} of the positives match no prediction"
        if examples := log.ids_among(self.sampled.take(is_example)):
            cause += f", such as {listed(examples)}"
        if predicted:
            cause += f". The predictions have ids such as {listed(predicted)}"
        remedy = (
            'If the model never scored them, `unmatched="missed"` counts them as misses. If they '
            'belong to other rows, give `unmatched="skip"`. Otherwise, make the ids agree.'
        )
        if matching is not self.matching:
            remedy += (
                " If they came after the history had counted their rows, replay the logs with a "
                "longer `maturity=`."
            )
        raise InputError(f"{cause}.", remedy)


@dataclass(frozen=True)
class MissedPositives:
    """The unmatched positives of one share, as rows that have no score."""

    log: LabelLog
    labels: Labels
    is_positive: Bools
    """For each place in the table."""
    met: Bools | None
    """Which labels have a prediction, if a pass of its own had to find that out."""
    has_periods: bool
    of_queries: QueryColumns | None = None
    """In rankings, the columns that the log of labels lacks."""

    def needed(self, columns: Roles) -> Roles:
        """Return those of the predictions' columns that these rows have to have too."""
        kinds = (*_NEEDED, ColumnKind.TIME) if self.has_periods else _NEEDED
        return of_kind(columns, *kinds)

    def raw_batches(
        self, columns: Roles, kept: Filter, met: Mapping[IdShard, Bools]
    ) -> Iterator[RawBatch]:
        """Yield them with their own columns, as far as they pass the filter.

        `met` has the labels that this pass has matched. It is read only after all predictions.
        """
        has_prediction = met[self.labels.share] if self.met is None else self.met
        # The last entry is for an id that is not in the table.
        waiting = np.append(self.is_positive & ~has_prediction, False)
        if not waiting.any():
            return
        borrowed = {} if self.of_queries is None else self.of_queries.borrowed
        needed = {**self.needed(columns), **kept.columns}
        wanted = {role: name for role, name in needed.items() if role not in borrowed}
        names = {role: name or str(role) for role, name in columns.items()}
        for raw_batch, prints in self._read(wanted):
            places = self.labels.table.find(prints)
            (rows,) = np.nonzero(waiting[places])
            rows = np.sort(rows[np.unique(places[rows], return_index=True)[1]])
            waiting[places[rows]] = False
            raw_batch = without_ids(raw_batch.take(rows))
            raw_batch = with_labels(raw_batch, self.labels.codes[places[rows]], self.log.distinct)
            added = {HAS_SCORE: pa.array(np.zeros(len(rows)))}
            raw_batch = replace(
                raw_batch, columns=raw_batch.columns | added, names=names | raw_batch.names
            )
            if self.of_queries is not None:
                raw_batch = self.of_queries.added_to(raw_batch)
            if kept and raw_batch.rows:
                raw_batch = kept.apply(raw_batch).raw_batch
            if raw_batch.rows:
                yield raw_batch

    def _read(self, columns: Roles) -> Iterator[tuple[RawBatch, Fingerprints]]:
        try:
            yield from self.log.identified_raw_batches(columns)
        except ColumnError as error:
            raise InputError(
                "A positive without a prediction is grouped and filtered by its own columns. "
                f"{error.cause}",
                'Add that column to the log of labels, or give `unmatched="skip"`.',
            ) from None
