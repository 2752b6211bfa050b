"""Several models' logs, paired by id into one log that has a column of scores for each model.

Each log's ids and scores are held in memory. The other columns are read from the first log.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streampr import threads
from streampr.columns import lists
from streampr.columns.labels import LETTERS, is_no_label, meaning
from streampr.columns.predicted import Predicted, PredictedSeen
from streampr.columns.values import as_categorical, numbers
from streampr.engine.fingerprints import Fingerprints, IdTable
from streampr.engine.labels import id_at, identified
from streampr.engine.query_columns import ROW_OF_ANOTHER_RUN, QueryColumns, QueryValues
from streampr.inputs.arrays import Array, Bools, Indices, first
from streampr.inputs.batch import MISSING
from streampr.inputs.errors import InputError, RowError, shown
from streampr.inputs.numbers import as_floats
from streampr.inputs.roles import (
    GROUP,
    HAS_SCORE,
    SCORE,
    ColumnKind,
    Role,
    Roles,
    of_kind,
    without_kind,
)
from streampr.notes import caution
from streampr.sources.log import Log
from streampr.sources.raw_batches import Partition, RawBatch, ReadRequest
from streampr.sources.reading import has_column, read_raw_batches, remark_on_blanks
from streampr.sources.schema import ColumnError, folded

_NO_LABEL = -1
_BYTES_PER_ID = 24
"""A fingerprint, its slot in the table, and the code of a label."""


class LogByIds(NamedTuple):
    """A log that is to be held by its ids, and the columns to hold."""

    title: str
    partitions: Sequence[Partition]
    ids: Roles
    scores: Roles
    """One column, or one for each class. A log of labels has none."""
    labels: Roles
    """None in place of a name asks for the customary one. The log need not have these."""
    predicted: Predicted | None = None


@dataclass(frozen=True)
class HeldLog:
    """A log's ids in the order of its rows, with a row's scores and labels at its id's place."""

    source: LogByIds
    table: IdTable
    scores: list[Array]
    labels: dict[Role, Array]
    """For each column of labels that the log has, a code that is the same in every log."""

    def refusal(self, place: int, fault: str, remedy: str) -> InputError:
        """Return an error about one row, which the log is read again to find."""
        for raw_batch, _ in _identified_raw_batches(self.source, {}):
            if place < raw_batch.rows:
                where = raw_batch.place(next(iter(self.source.ids)), place).row
                return InputError(
                    f"{where}: the id {shown(id_at(raw_batch, place))} {fault}.", remedy
                )
            place -= raw_batch.rows
        return InputError(f"{self.source.title} changed while it was read.")


class LogLoader:
    """Reads logs into memory, within one limit and with one set of codes for their labels."""

    def __init__(self, scores_per_row: int, has_tags: bool, limit: float) -> None:
        self._scores_per_row = scores_per_row
        self._has_tags = has_tags
        self._room = limit
        self._codes: dict[object, int] = {}

    def load(self, source: LogByIds) -> HeldLog:
        source = source._replace(labels=self._labels_in(source))
        prints = [Fingerprints(np.empty(0, np.uint64), np.empty(0, np.uint32))]
        scores: list[list[Array]] = []
        labels: dict[Role, list[Array]] = {role: [] for role in source.labels}
        columns = {**source.scores, **source.labels}
        predicted = source.predicted
        seen = PredictedSeen()
        if predicted is not None:
            columns |= predicted.columns
        for raw_batch, of_raw_batch in _identified_raw_batches(source, columns, self._has_tags):
            if predicted is not None:
                raw_batch = predicted.converted(predicted.watched(raw_batch, seen), seen)
            prints.append(of_raw_batch)
            with raw_batch.locating():
                scores.append(self._scores_in(raw_batch))
                for role, codes in labels.items():
                    codes.append(self._label_codes(raw_batch, role))
            self._take_room(
                _BYTES_PER_ID * raw_batch.rows + sum(part.nbytes for part in scores[-1])
            )
        if predicted is not None:
            predicted.verify(seen)
        log = HeldLog(
            source=source,
            table=IdTable(Fingerprints(*map(np.concatenate, zip(*prints, strict=True)))),
            scores=[np.concatenate(column) for column in zip(*scores, strict=True)],
            labels={role: np.concatenate(codes) for role, codes in labels.items() if codes},
        )
        if None in source.scores.values() and np.isin(log.scores, (0, 1)).all():
            raise InputError(
                f"The scores in {source.title} are only 0 and 1, like hard predictions.",
                "Name the column of scores with `scores=`, even if it is that one.",
            )
        return log

    def _labels_in(self, source: LogByIds) -> Roles:
        """Return the names of the log's labels. A submission may call its scores "target"."""
        request = ReadRequest(source.labels, has_tags=self._has_tags)
        try:
            head = next(source.partitions[0].read(request), None)
        except ColumnError:
            return {}
        if head is None:
            return {}
        other_names = [folded(name) for name in source.scores.values() if name is not None]
        if source.predicted is not None and source.predicted.is_declared:
            other_names.append(folded(source.predicted.column))
        names = of_kind(head.names, ColumnKind.LABEL)
        return {role: name for role, name in names.items() if folded(name) not in other_names}

    def _scores_in(self, raw_batch: RawBatch) -> list[Array]:
        raw_batch = lists.with_scores_apart(raw_batch, self._scores_per_row)
        columns = []
        for role in sorted(of_kind(raw_batch.columns, ColumnKind.SCORE)):
            scores = as_floats(numbers(raw_batch, role), role)
            if not raw_batch.context.log.format.skips_missing and np.isnan(scores).any():
                error = RowError(role, first(np.isnan(scores)), None, MISSING)
                with raw_batch.locating():
                    raise error
            columns.append(scores)
        return columns

    def _label_codes(self, raw_batch: RawBatch, role: Role) -> Array:
        if self._has_tags:
            tags = lists.sets_of_tags(raw_batch)
            return np.array([self._code_of(of_row) for of_row in tags], np.int32)
        values, indices = as_categorical(raw_batch.columns[role], role)
        meanings = [
            None if is_no_label(value, raw_batch.context.log) else meaning(value)
            for value in values
        ]
        codes = [self._code_of(LETTERS.get(meant, meant)) for meant in meanings]
        return np.array(codes, np.int32).take(indices)

    def _code_of(self, label: object) -> int:
        return _NO_LABEL if label is None else self._codes.setdefault(label, len(self._codes))

    def _take_room(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            cause = "The ids and the scores of the models' logs do not fit in the memory."
            raise InputError(cause, "Give more `memory=`, or put all the scores in one log.")


def _identified_raw_batches(
    source: LogByIds, columns: Roles, has_tags: bool = False
) -> Iterator[tuple[RawBatch, Fingerprints]]:
    filled: set[str] = set()
    request = ReadRequest({**columns, **source.ids}, has_tags=has_tags)
    yield from threads.ahead(
        _counting_skipped, read_raw_batches(source.partitions, request, filled)
    )
    remark_on_blanks(source.partitions, filled)


def _counting_skipped(given: RawBatch) -> tuple[RawBatch, Fingerprints]:
    raw_batch, prints = identified(given)
    return replace(raw_batch, skipped=given.skipped + given.rows - raw_batch.rows), prints


def require_distinct_ids(log: HeldLog) -> None:
    if len(log.table.repeats):
        remedy = "Name all the columns that tell its rows apart, as in `id=query,doc`."
        raise log.refusal(log.table.repeats.item(0), "is also in an earlier row", remedy)


def require_same_ids(first_log: HeldLog, other: HeldLog) -> None:
    for log, rest in ((first_log, other), (other, first_log)):
        is_absent = rest.table.find(log.table.prints) < 0
        if is_absent.any():
            count = np.count_nonzero(is_absent)
            raise log.refusal(
                first(is_absent),
                f"is not in {rest.source.title}, which lacks {count:,} of this log's ids",
                "The models must have scored the same rows. If the logs are rankings, give "
                "`query=`, and an id that one lacks counts as not retrieved.",
            )


def warn_if_disjoint(first_log: HeldLog, other: HeldLog) -> None:
    """Rankers may retrieve different documents, but hardly without one in common."""
    if (first_log.table.find(other.table.prints) < 0).all():
        caution(
            f"No id is in both {first_log.source.title} and {other.source.title}, so each counts "
            "as having missed all that the other retrieved. Check that they spell their ids alike."
        )


def require_same_labels(earlier: HeldLog, later: HeldLog) -> None:
    for role in earlier.labels.keys() & later.labels.keys():
        places = earlier.table.find(later.table.prints)
        expected = np.append(earlier.labels[role], _NO_LABEL)[places]
        found = later.labels[role]
        differs = (expected != found) & (expected != _NO_LABEL) & (found != _NO_LABEL)
        if differs.any():
            column = shown(later.source.labels[role])
            raise later.refusal(
                first(differs),
                f"has another label in column {column} than it has in {earlier.source.title}",
                "Mend the labels, or leave that column out of this log.",
            )


@dataclass(frozen=True)
class PairedLogs:
    """The partition that has each id once, with every model's scores."""

    logs: Sequence[HeldLog]
    lowest_score: float | None
    """That of an id which a model did not retrieve. None if all logs have the same ids."""
    has_tags: bool
    query_column: str | None
    """In rankings, a row that the first log lacks takes the columns it needs from its query."""

    can_be_read_again = True
    size = None

    @property
    def name(self) -> str:
        return self.logs[0].source.title

    @property
    def log(self) -> Log:
        return self.logs[0].source.partitions[0].log

    def spooled(self, path: Path) -> Partition:
        return self

    def read(self, request: ReadRequest) -> Iterator[RawBatch]:
        """Yield the rows of the first log, and then those that only a later log has."""
        needs_scores = bool(of_kind(request.wanted, ColumnKind.SCORE))
        for number, log in enumerate(self.logs[: 1 if self.lowest_score is None else None]):
            wanted = dict(request.wanted)
            of_queries = self._columns_lacking_in(log, wanted) if number else None
            if of_queries is not None:
                for role in of_queries.borrowed:
                    del wanted[role]
                wanted[of_queries.query] = self.query_column
            unwanted = (log.source.ids.keys() | wanted.keys()) - request.wanted.keys()
            for raw_batch, prints in self._raw_batches_of(number, wanted):
                is_new = np.ones(raw_batch.rows, bool)
                for earlier in self.logs[:number]:
                    is_new &= earlier.table.find(prints) < 0
                rows = np.flatnonzero(is_new)
                raw_batch = raw_batch.take(rows)
                if of_queries is not None:
                    raw_batch = of_queries.added_to(raw_batch)
                columns = {
                    role: raw_batch.columns[role] for role in raw_batch.columns.keys() - unwanted
                }
                names = {role: name for role, name in raw_batch.names.items() if role != GROUP}
                raw_batch = replace(raw_batch, columns=columns, names=names)
                yield self._with_scores(raw_batch, prints.take(rows)) if needs_scores else raw_batch

    def _columns_lacking_in(self, log: HeldLog, wanted: Roles) -> QueryColumns | None:
        """Return what the first log's queries have in the columns that a later log lacks."""
        others = without_kind(wanted, ColumnKind.SCORE, ColumnKind.LABEL, ColumnKind.ID)
        lacking = {
            role: name
            for role, name in others.items()
            if not role.is_optional and not has_column(log.source.partitions[0], name)
        }
        if not lacking:
            return None
        values = QueryValues(GROUP, self.query_column, lacking, ROW_OF_ANOTHER_RUN)
        values.add(
            raw_batch
            for raw_batch, _ in _identified_raw_batches(self.logs[0].source, values.columns)
        )
        return values.result()

    def _raw_batches_of(
        self, number: int, wanted: Roles
    ) -> Iterator[tuple[RawBatch, Fingerprints]]:
        """Yield a log's rows without their scores. A later log may lack labels."""
        source = self.logs[number].source
        columns = without_kind(wanted, ColumnKind.SCORE)
        labels = of_kind(wanted, ColumnKind.LABEL)
        lacking: Mapping[Role, str | None] = {}
        if labels and number:
            columns = without_kind(columns, ColumnKind.LABEL) | dict(source.labels)
            lacking = {role: name for role, name in labels.items() if role not in source.labels}
        for raw_batch, prints in _identified_raw_batches(source, columns, self.has_tags):
            nulls = {role: pa.nulls(raw_batch.rows, pa.string()) for role in lacking}
            names = {role: name or str(role) for role, name in lacking.items()}
            yield (
                replace(
                    raw_batch, columns=raw_batch.columns | nulls, names=raw_batch.names | names
                ),
                prints,
            )

    def _with_scores(self, raw_batch: RawBatch, prints: Fingerprints) -> RawBatch:
        columns = dict(raw_batch.columns)
        names = dict(raw_batch.names)
        for model, log in enumerate(self.logs):
            places = log.table.find(prints)
            for place, scores in enumerate(log.scores):
                role = SCORE.at(model * len(log.scores) + place)
                columns[role] = pa.array(self._scores_at(scores, places))
                names[role] = log.source.title
            if self.lowest_score is not None:
                is_retrieved: Bools = places >= 0
                columns[HAS_SCORE.at(model)] = pa.array(is_retrieved)
        return replace(raw_batch, columns=columns, names=names)

    def _scores_at(self, scores: Array, places: Indices) -> Array:
        found = scores.take(places)
        if self.lowest_score is not None:
            found[places < 0] = self.lowest_score
        return found
