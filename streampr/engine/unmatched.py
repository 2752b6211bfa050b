"""Positives in a log of labels that match no prediction.

The model never scored them, or they belong to other rows, or the ids are broken. Only the user can
say which, so more than a few are refused without the option `unmatched`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from streampr import threads
from streampr.accumulators.matching import SAMPLE_SIZE, Matching
from streampr.columns.labels import label_column
from streampr.engine.filters import Filter
from streampr.engine.fingerprints import Fingerprints, IdTable
from streampr.engine.labels import LabelLog, Labels, identified, without_ids
from streampr.inputs.arrays import Array, Bools, Indices
from streampr.inputs.batch import SCORED
from streampr.inputs.errors import InputError, listed
from streampr.inputs.labels import Verdict
from streampr.sources.pieces import Piece, Roles
from streampr.sources.schema import ColumnError

MOST_UNMATCHED = 0.02
"""Of the positives. A few labels always outlive the start of a log, or have a mistyped id."""
_ALIKE = 0.1
"""Labels cover other rows of both classes if the negatives are unmatched at least so many times as
often as the positives. Prevalence may differ between those rows, but not tenfold."""
_OWN_ROLES = "group", "weight", "amount", "unit"
"""What a positive without a prediction needs from the log of labels."""


class Matches:
    """The reducer that marks the labels whose ids are among the predictions."""

    def __init__(self, columns: Roles, table: IdTable) -> None:
        self.columns = columns
        self._table = table
        self.met = np.zeros(len(table) + 1, bool)
        """The last entry takes the predictions that have no label."""

    def add(self, pieces: Iterable[Piece]) -> None:
        for _, prints in threads.ahead(partial(identified, may_lack=True), pieces):
            self.met[self._table.find(prints)] = True

    def merge(self, other: Self) -> None:
        self.met |= other.met


class LabelsOfShare(NamedTuple):
    """What is kept of one share's labels, to count the unmatched ones once the pass is over."""

    verdicts: Array
    """For each place in the table. A repeat, or a row that awaits its label, is `MISSING`."""
    sampled: Indices
    prints: Fingerprints
    """The places of the positives with the lowest fingerprints, and those fingerprints."""

    @staticmethod
    def of(labels: Labels, log: LabelLog) -> "LabelsOfShare":
        by_code = np.array([*log.verdicts, Verdict.MISSING], np.int8)
        verdicts = by_code.take(labels.codes[:-1])
        verdicts[labels.table.repeats] = Verdict.MISSING
        (sampled,) = np.nonzero(verdicts == Verdict.POSITIVE.value)
        if len(sampled) > SAMPLE_SIZE:
            lowest = labels.table.prints.high[sampled].argpartition(SAMPLE_SIZE)
            sampled = sampled[lowest[:SAMPLE_SIZE]]
        return LabelsOfShare(verdicts, sampled, labels.table.prints.take(sampled))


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

    def require_few(self, earlier: Matching | None, log: LabelLog, predicted: list[object]) -> None:
        """Raise if too many positives match nothing. A history's are counted over all its nights.

        Args:
            earlier: What the history has matched so far, if this is one of its nights.
            log: The log of labels, in which to look up some examples.
            predicted: The ids of some predictions.
        """
        matching = self.matching if earlier is None else earlier.plus(self.matching)
        share = self.share(Verdict.POSITIVE) if earlier is None else matching.unmatched_share
        has_all_classes = log.is_of_classes or self.share(Verdict.NEGATIVE) >= _ALIKE * share
        merely_covers_more_rows = has_all_classes and not matching.has_unlabelled
        if share <= MOST_UNMATCHED or merely_covers_more_rows:
            return
        is_example = np.isin(self.sampled.high, np.array(sorted(matching.unmatched), np.uint64))
        cause = f"{share:.1%} of the positives match no prediction"
        if examples := log.ids_among(self.sampled.take(is_example)):
            cause += f", such as {listed(examples)}"
        if predicted:
            cause += f". The predictions have ids such as {listed(predicted)}"
        remedy = (
            'If the model never scored them, `unmatched="missed"` counts them as misses. If they '
            'belong to other rows, give `unmatched="skip"`. Otherwise, make the ids agree.'
        )
        if earlier is not None:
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
    is_missed: Bools
    """For each place in the table, and last for an id that is not in it."""
    has_periods: bool

    def pieces(self, columns: Roles, kept: Filter) -> Iterator[Piece]:
        """Yield them with their own columns, as far as they pass the filter."""
        if not self.is_missed.any():
            return
        roles = (*_OWN_ROLES, "time") if self.has_periods else _OWN_ROLES
        wanted = {role: name for role, name in columns.items() if role.startswith(roles)}
        names = {role: name or role for role, name in columns.items()}
        waiting = self.is_missed.copy()
        for piece, prints in self._read({**wanted, **kept.columns}):
            places = self.labels.table.find(prints)
            (rows,) = np.nonzero(waiting[places])
            rows = np.sort(rows[np.unique(places[rows], return_index=True)[1]])
            waiting[places[rows]] = False
            piece = without_ids(piece.take(rows))
            added = {
                "label": label_column(self.labels.codes[places[rows]], self.log.texts),
                SCORED: pa.array(np.zeros(len(rows))),
            }
            piece = replace(piece, columns=piece.columns | added, names=names | piece.names)
            if kept and piece.rows:
                piece = kept.applied(piece)[0]
            if piece.rows:
                yield piece

    def _read(self, columns: Roles) -> Iterator[tuple[Piece, Fingerprints]]:
        try:
            yield from self.log.identified_pieces(columns)
        except ColumnError as error:
            raise InputError(
                "A positive without a prediction is grouped and filtered by its own columns. "
                f"{error.cause}",
                'Add that column to the log of labels, or give `unmatched="skip"`.',
            ) from None
