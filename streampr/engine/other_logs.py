"""Pairs several models' logs by id, into one log that has a column of scores for each model.

`analysis/models.py` does this for a comparison with `against=`. It loads each log's ids and scores
into memory with a `LogLoader`, checks that the logs belong together, and scans a `PairedLogs`. The
other columns are read from the first log that has the id. A *place* is a row's index in a held log.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streampr import threads
from streampr.columns import lists
from streampr.columns.labels import binary_meaning, is_no_label
from streampr.columns.predicted import Predicted, PredictedSeen
from streampr.columns.values import as_categorical, numbers
from streampr.engine.columns_from_queries import (
    ROW_OF_ANOTHER_RUN,
    ColumnsFromQueries,
    QueryValueCollector,
)
from streampr.engine.fingerprints import Fingerprints, IdTable
from streampr.engine.row_ids import (
    IdentifiedBatch,
    concatenate_prints,
    id_at,
    identify_or_skip_rows,
)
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
"""The code of a row that has no label, and so cannot disagree with another log."""
_BYTES_PER_ID = 24
"""A fingerprint, its slot in the table, and the code of a label."""
_QUERY_ROLE = GROUP
"""The role under which search queries are read here. A scan's groups all have a position."""


class LogToLoad(NamedTuple):
    """Says which log `LogLoader` is to load, and which of its columns."""

    title: str
    """The name of the log in messages."""
    partitions: Sequence[Partition]
    ids: Roles
    scores: Roles
    """One column, or one for each class. A log of labels has none."""
    labels: Roles
    """The columns of labels to look for, which the log need not have."""
    predicted: Predicted | None = None
    """The column of predicted classes, if the scores are, or might be, confidences in those."""


@dataclass(frozen=True)
class LoadedLog:
    """A log's ids, scores and labels in memory, in the order of its rows that have an id."""

    source: LogToLoad
    ids: IdTable
    scores: list[Array]
    """An array for each column of scores."""
    labels: dict[Role, Array]
    """For each column of labels that the log has, codes that mean the same in every log."""

    def error_at(self, place: int, fault: str, remedy: str) -> InputError:
        """Return an error about the id at a place. The log is read again to find its row."""
        row = place
        for raw_batch, _prints in _read_with_ids(self.source, {}):
            if row < raw_batch.rows:
                first_id_role = next(iter(self.source.ids))
                location = raw_batch.place(first_id_role, row).row
                cause = f"{location}: the id {shown(id_at(raw_batch, row))} {fault}."
                return InputError(cause, remedy)
            row -= raw_batch.rows
        cause = f"{self.source.title} changed while it was read."
        return InputError(cause, "Try again once nothing is writing to it.")


class LogLoader:
    """Reads logs into memory, within one limit and with one set of codes for their labels."""

    def __init__(self, scores_per_row: int, has_tags: bool, limit: float) -> None:
        """Prepare to load logs.

        Args:
            scores_per_row: The number of classes, or 1 for a single column of scores.
            has_tags: Whether each label is a list of tags.
            limit: The bytes that all logs together may take.
        """
        self._scores_per_row = scores_per_row
        self._has_tags = has_tags
        self._bytes_left = limit
        self._code_by_label: dict[object, int] = {}

    def load(self, source: LogToLoad) -> LoadedLog:
        """Read a log into memory. Raise if it does not fit, or if its scores are unusable."""
        source = source._replace(labels=self._label_columns_in(source))
        predicted = source.predicted
        predicted_seen = PredictedSeen()
        columns = {**source.scores, **source.labels}
        if predicted is not None:
            columns |= predicted.columns

        print_parts = []
        score_parts: list[list[Array]] = []  # By batch, and then by column.
        label_parts: dict[Role, list[Array]] = {role: [] for role in source.labels}
        for raw_batch, prints in _read_with_ids(source, columns, has_tags=self._has_tags):
            if predicted is not None:
                raw_batch = predicted.watched(raw_batch, predicted_seen)
                raw_batch = predicted.converted(raw_batch, predicted_seen)
            with raw_batch.locating():
                scores = self._scores_in(raw_batch)
                for role, parts in label_parts.items():
                    parts.append(self._label_codes(raw_batch, role))
            print_parts.append(prints)
            score_parts.append(scores)
            self._reserve(_BYTES_PER_ID * raw_batch.rows + sum(column.nbytes for column in scores))
        if predicted is not None:
            predicted.verify(predicted_seen)

        log = LoadedLog(
            source=source,
            ids=IdTable(concatenate_prints(print_parts)),
            scores=[np.concatenate(parts) for parts in zip(*score_parts, strict=True)],
            labels={role: np.concatenate(parts) for role, parts in label_parts.items() if parts},
        )
        is_score_guessed = None in source.scores.values()
        if is_score_guessed and np.isin(log.scores, (0, 1)).all():
            raise InputError(
                f"The scores in {source.title} are only 0 and 1, like hard predictions.",
                "Name the column of scores with `scores=`, even if it is that one.",
            )
        return log

    def _label_columns_in(self, source: LogToLoad) -> Roles:
        """Return the names of the columns of labels that a log really has.

        Its scores and predicted classes are not labels, though a submission may call them "target".
        """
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
        """Return each column of scores. A missing score is an error unless it may be skipped."""
        raw_batch = lists.with_scores_apart(raw_batch, self._scores_per_row)
        columns = []
        for role in sorted(of_kind(raw_batch.columns, ColumnKind.SCORE)):
            scores = as_floats(numbers(raw_batch, role), role)
            if not raw_batch.context.log.format.skips_missing and np.isnan(scores).any():
                # The caller's batch may have the scores in one list, and could not locate this.
                with raw_batch.locating():
                    raise RowError(role, first(np.isnan(scores)), None, MISSING)
            columns.append(scores)
        return columns

    def _label_codes(self, raw_batch: RawBatch, role: Role) -> Array:
        """Return the code of each row's label. Spellings such as "true", "Y" and 1 share a code."""
        if self._has_tags:
            tag_sets = lists.sets_of_tags(raw_batch)
            return np.array([self._code_of(tags) for tags in tag_sets], np.int32)
        values, value_of_row = as_categorical(raw_batch.columns[role], role)
        code_of_value = []
        for value in values:
            meant = None if is_no_label(value, raw_batch.context.log) else binary_meaning(value)
            code_of_value.append(self._code_of(meant))
        return np.array(code_of_value, np.int32).take(value_of_row)

    def _code_of(self, label: object) -> int:
        """Return a label's code, and give it the next code if it is new. None is no label."""
        if label is None:
            return _NO_LABEL
        return self._code_by_label.setdefault(label, len(self._code_by_label))

    def _reserve(self, byte_count: int) -> None:
        """Count some bytes against the limit, and raise if that passes it."""
        self._bytes_left -= byte_count
        if self._bytes_left < 0:
            cause = "The ids and the scores of the models' logs do not fit in the memory."
            raise InputError(cause, "Give more `memory=`, or put all the scores in one log.")


def _read_with_ids(
    source: LogToLoad, columns: Roles, *, has_tags: bool = False
) -> Iterator[IdentifiedBatch]:
    """Yield a log's rows that have an id, with their ids and these other columns."""
    partitions_with_rows: set[str] = set()
    request = ReadRequest({**columns, **source.ids}, has_tags=has_tags)
    raw_batches = read_raw_batches(source.partitions, request, partitions_with_rows)
    yield from threads.ahead(identify_or_skip_rows, raw_batches)
    remark_on_blanks(source.partitions, partitions_with_rows)


def require_distinct_ids(log: LoadedLog) -> None:
    """Raise if a log has an id twice, as its rows could then not be paired."""
    if len(log.ids.repeats):
        remedy = "Name all the columns that tell its rows apart, as in `id=query,doc`."
        raise log.error_at(log.ids.repeats.item(0), "is also in an earlier row", remedy)


def require_same_ids(first_log: LoadedLog, other: LoadedLog) -> None:
    """Raise if either log has an id that the other lacks."""
    _require_ids_in(first_log, other)
    _require_ids_in(other, first_log)


def _require_ids_in(log: LoadedLog, other: LoadedLog) -> None:
    """Raise unless every id of `log` is also in `other`."""
    is_absent = other.ids.find(log.ids.fingerprints) < 0
    if is_absent.any():
        count = np.count_nonzero(is_absent)
        raise log.error_at(
            first(is_absent),
            f"is not in {other.source.title}, which lacks {count:,} of this log's ids",
            "The models must have scored the same rows. If the logs are rankings, give "
            "`query=`, and an id that one lacks counts as not retrieved.",
        )


def warn_if_disjoint(first_log: LoadedLog, other: LoadedLog) -> None:
    """Warn if two rankings have no id in common. Rankers differ, but hardly in every document."""
    if (first_log.ids.find(other.ids.fingerprints) < 0).all():
        caution(
            f"No id is in both {first_log.source.title} and {other.source.title}, so each counts "
            "as having missed all that the other retrieved. Check that they spell their ids alike."
        )


def require_same_labels(earlier: LoadedLog, later: LoadedLog) -> None:
    """Raise if two logs give an id different labels. A missing label differs from none."""
    for role in earlier.labels.keys() & later.labels.keys():
        places = earlier.ids.find(later.ids.fingerprints)
        # An id that the earlier log lacks has the place -1, and so gets the appended code.
        earlier_codes = np.append(earlier.labels[role], _NO_LABEL)[places]
        later_codes = later.labels[role]
        has_both_labels = (earlier_codes != _NO_LABEL) & (later_codes != _NO_LABEL)
        differs = has_both_labels & (earlier_codes != later_codes)
        if differs.any():
            column = shown(later.source.labels[role])
            raise later.error_at(
                first(differs),
                f"has another label in column {column} than it has in {earlier.source.title}",
                "Mend the labels, or leave that column out of this log.",
            )


@dataclass(frozen=True)
class PairedLogs:
    """The `Partition` that has each id of the models' logs once, with every model's scores."""

    logs: Sequence[LoadedLog]
    """A log for each model."""
    lowest_score: float | None
    """In rankings, the score of an id that a model did not retrieve. None if all have all ids."""
    has_tags: bool
    """Whether each label is a list of tags."""
    query_column: str | None
    """In rankings, the column of search queries."""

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
        """Yield the rows of the first log, and then the rows that only a later log has."""
        needs_scores = bool(of_kind(request.wanted, ColumnKind.SCORE))
        have_same_ids = self.lowest_score is None
        models_to_read = 1 if have_same_ids else len(self.logs)
        for model in range(models_to_read):
            for raw_batch, prints in self._new_rows_of(model, request.wanted):
                yield self._with_scores(raw_batch, prints) if needs_scores else raw_batch

    def _new_rows_of(self, model: int, wanted: Roles) -> Iterator[IdentifiedBatch]:
        """Yield the rows of a model's log whose ids no earlier log has, as yet without scores."""
        log = self.logs[model]
        from_queries = None if model == 0 else self._columns_lacking_in(log, wanted)
        to_read = dict(wanted)
        if from_queries is not None:
            for role in from_queries.borrowed:
                del to_read[role]
            to_read[from_queries.query_role] = self.query_column
        # The ids and the search queries may be read only for this method's sake.
        unwanted = (log.source.ids.keys() | to_read.keys()) - wanted.keys()

        for raw_batch, prints in self._read_log(model, to_read):
            is_new = np.ones(raw_batch.rows, bool)
            for earlier in self.logs[:model]:
                is_new &= earlier.ids.find(prints) < 0
            rows = np.flatnonzero(is_new)
            raw_batch = raw_batch.take(rows)
            if from_queries is not None:
                raw_batch = from_queries.add_to(raw_batch)
            columns = {
                role: column for role, column in raw_batch.columns.items() if role not in unwanted
            }
            names = {role: name for role, name in raw_batch.names.items() if role != _QUERY_ROLE}
            raw_batch = replace(raw_batch, columns=columns, names=names)
            yield IdentifiedBatch(raw_batch, prints.take(rows))

    def _columns_lacking_in(self, log: LoadedLog, wanted: Roles) -> ColumnsFromQueries | None:
        """Return the first log's values, by search query, in the columns that a later log lacks."""
        others = without_kind(wanted, ColumnKind.SCORE, ColumnKind.LABEL, ColumnKind.ID)
        lacking = {
            role: name
            for role, name in others.items()
            if not role.is_optional and not has_column(log.source.partitions[0], name)
        }
        if not lacking:
            return None
        collector = QueryValueCollector(_QUERY_ROLE, self.query_column, lacking, ROW_OF_ANOTHER_RUN)
        first_log_batches = _read_with_ids(self.logs[0].source, collector.columns)
        collector.add(batch.raw_batch for batch in first_log_batches)
        return collector.result()

    def _read_log(self, model: int, wanted: Roles) -> Iterator[IdentifiedBatch]:
        """Yield a model's whole log without scores. Labels that a later log lacks are null."""
        source = self.logs[model].source
        columns = without_kind(wanted, ColumnKind.SCORE)
        labels = of_kind(wanted, ColumnKind.LABEL)
        lacking: Roles = {}
        if labels and model > 0:
            columns = without_kind(columns, ColumnKind.LABEL) | dict(source.labels)
            lacking = {role: name for role, name in labels.items() if role not in source.labels}
        lacking_names = {role: name or str(role) for role, name in lacking.items()}
        for raw_batch, prints in _read_with_ids(source, columns, has_tags=self.has_tags):
            nulls = {role: pa.nulls(raw_batch.rows, pa.string()) for role in lacking}
            completed = replace(
                raw_batch, columns=raw_batch.columns | nulls, names=raw_batch.names | lacking_names
            )
            yield IdentifiedBatch(completed, prints)

    def _with_scores(self, raw_batch: RawBatch, prints: Fingerprints) -> RawBatch:
        """Return rows with every model's scores: model by model, and within a model by class.

        In rankings, each model also gets a column that says which rows it retrieved.
        """
        columns = dict(raw_batch.columns)
        names = dict(raw_batch.names)
        for model, log in enumerate(self.logs):
            places = log.ids.find(prints)
            for class_index, scores in enumerate(log.scores):
                role = SCORE.at(model * len(log.scores) + class_index)
                columns[role] = pa.array(self._scores_at(scores, places))
                names[role] = log.source.title
            if self.lowest_score is not None:
                is_retrieved: Bools = places >= 0
                columns[HAS_SCORE.at(model)] = pa.array(is_retrieved)
        return replace(raw_batch, columns=columns, names=names)

    def _scores_at(self, scores: Array, places: Indices) -> Array:
        """Return the scores at some places, with the lowest score for the place -1."""
        row_scores = scores.take(places)
        if self.lowest_score is not None:
            row_scores[places < 0] = self.lowest_score
        return row_scores
