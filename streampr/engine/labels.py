"""A log of labels as a table by id."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr import threads
from streampr.columns.ids import NO_ID, ids_in
from streampr.columns.labelling import probabilities_in
from streampr.columns.labels import (
    LETTERS,
    LabelReader,
    is_no_label,
    meaning,
    with_labels,
)
from streampr.columns.numeric_times import refuse_disguised_dates
from streampr.columns.times import label_times
from streampr.columns.values import as_categorical, as_mask, numbers
from streampr.engine.fingerprints import Collector, Fingerprints, IdShard, IdTable
from streampr.inputs.arrays import Array, Floats, first
from streampr.inputs.errors import InputError, RowError, shown
from streampr.inputs.labels import LabelRule, Verdict
from streampr.inputs.numbers import as_floats
from streampr.inputs.roles import (
    ARRIVAL,
    HAS_LABEL,
    ID,
    LABEL,
    LABEL_TIME,
    SAMPLING_PROBABILITY,
    WEIGHT,
    ColumnKind,
    Role,
    Roles,
    of_kind,
)
from streampr.sources.fields import python_values
from streampr.sources.raw_batches import CellLocation, Partition, RawBatch, ReadRequest
from streampr.sources.reading import has_column, read_raw_batches, remark_on_blanks

EXAMPLES = 3
"""So many ids of each log are shown in a message."""
_LOCATED_LABELS = 30
_FIGURES: dict[Role, Callable[[RawBatch], Floats]] = {
    WEIGHT: lambda raw_batch: as_floats(numbers(raw_batch, WEIGHT), WEIGHT).astype(np.float64),
    SAMPLING_PROBABILITY: probabilities_in,
}
"""The columns that may stand beside the labels, in place of beside the predictions."""


def identified(raw_batch: RawBatch, *, may_lack: bool = False) -> tuple[RawBatch, Fingerprints]:
    """Return the rows that have an id, and their fingerprints. Others must be skippable."""
    parts = {role: ids_in(column) for role, column in _id_columns(raw_batch).items()}
    known = np.ones(raw_batch.rows, bool)
    for role, ids in parts.items():
        if ids.null_count and not may_lack and not raw_batch.context.log.format.skips_missing:
            row = pc.index(ids.is_null(), True).as_py()
            remedy = 'Leave such rows out with `missing="skip"`.'
            raise raw_batch.located(
                RowError(role, row, raw_batch.columns[role][row].as_py(), NO_ID, remedy)
            )
        known &= as_mask(ids.is_valid()) if ids.null_count else True
    kept = (ids if known.all() else ids.filter(known) for ids in parts.values())
    prints = reduce(Fingerprints.followed_by, map(Fingerprints.of, kept))
    return raw_batch if known.all() else raw_batch.take(np.flatnonzero(known)), prints


def id_at(raw_batch: RawBatch, row: int) -> object:
    first, *more = (
        python_values(column[row : row + 1])[0] for column in _id_columns(raw_batch).values()
    )
    return (first, *more) if more else first


def numbered(raw_batches: Iterable[RawBatch]) -> Iterator[RawBatch]:
    """Yield the batches of a whole log, with each row's position as its id."""
    start = 0
    for raw_batch in raw_batches:
        positions = pa.array(np.arange(start, start := start + raw_batch.rows))
        yield replace(raw_batch, columns=raw_batch.columns | {ID.at(0): positions})


def without_ids(raw_batch: RawBatch) -> RawBatch:
    ids = _id_columns(raw_batch)
    return replace(
        raw_batch, columns={r: own for r, own in raw_batch.columns.items() if r not in ids}
    )


def _id_columns(raw_batch: RawBatch) -> dict[Role, pa.Array]:
    return dict(sorted(of_kind(raw_batch.columns, ColumnKind.ID).items()))


class Labels(NamedTuple):
    """The label of each id in a share. Its columns end in an entry for the ids that have none."""

    share: IdShard
    table: IdTable
    codes: Array
    """For each place in the table, an index into `LabelLog.distinct`."""
    figures: dict[Role, Floats]
    """And those that the log has of its weight, its probability and the time of its arrival."""


class _LabelledRawBatch(NamedTuple):
    raw_batch: RawBatch
    prints: Fingerprints
    codes: Array
    times: Floats
    figures: dict[Role, Floats]


class LabelLog:
    """Reads the labels once for each share of the ids, on this machine.

    Without a column of labels, every row is a positive. Without an id, the rows
    are numbered.
    """

    def __init__(
        self,
        partitions: Sequence[Partition],
        columns: Roles,
        as_of: float,
        zone: tzinfo,
        rule: LabelRule,
        is_of_classes: bool,
    ) -> None:
        self.is_of_classes = is_of_classes
        self.verdicts: list[Verdict] = [] if LABEL in columns else [Verdict.POSITIVE]
        """For each of `distinct`. With several classes, a label is a positive of its own class."""
        self._reader = LabelReader(rule)
        self.columns = columns
        self.distinct: list[str | Verdict] = [] if LABEL in columns else [Verdict.POSITIVE]
        """Each distinct label, as first spelt. A log of positives has no written label."""
        self.places: dict[str, CellLocation] = {}
        """Where the first few of those first stand."""
        self.example: object = None
        """An id that has a label."""
        self.rows = 0
        self.has_probabilities = False
        self.may_be_empty = False
        """Whether it may have no rows, as on a quiet night of a history."""
        self.is_of_events = False
        """Whether its files also hold the predictions, and so need not hold any label."""
        self._partitions, self._as_of, self._zone = partitions, as_of, zone
        self._is_timed = LABEL_TIME in columns
        self._codes: dict[object, int] = {}
        self._was_read = False

    def load(self, share: IdShard, limit: float) -> Labels:
        """Return the labels of a share, or of as much of it as fits in so many bytes."""
        collector = Collector(share, limit)
        roles, is_begun = list[Role](), False
        for raw_batch, prints, codes, came, figures in self._rows():
            if is_begun and roles != list(figures):
                raise InputError(
                    f"Only some of the labels up to {raw_batch.context.source} have weights, or "
                    "probabilities.",
                    "Give them for all labels, or for none.",
                )
            roles, is_begun = list(figures), True
            codes = codes.astype(self._code_type)
            collector.add(*prints, codes, *[came] * self._is_timed, *figures.values())
        prints = Fingerprints(collector.pop(np.uint64), collector.pop(np.uint32))
        codes = collector.pop(self._code_type, len(self.distinct))
        times = collector.pop(float, np.nan) if self._is_timed else None
        figures = {role: collector.pop(float, np.nan) for role in roles}
        table = IdTable(prints)
        firsts = table.find(prints.take(table.repeats)).astype(np.int32)
        rows, owners = np.append(firsts, table.repeats), np.tile(firsts, 2)
        has_label = figures.pop(HAS_LABEL, None)
        for own in figures.values():
            np.fmax.at(own, owners, own[rows])
        if has_label is not None:
            is_reviewed = has_label[rows] == 1
            rows, owners = rows[is_reviewed], owners[is_reviewed]
            codes[has_label == 0] = len(self.distinct)
            if times is not None:
                times[has_label == 0] = -np.inf
        # An id's latest label wins, and has been known since it first came.
        given, is_latest = codes[rows], np.ones(len(rows), bool)
        if times is not None:
            np.maximum.at(times, owners, came := times[rows])
            is_latest = came == times[owners]
        codes[owners[is_latest]] = given[is_latest]
        agrees = given == codes[owners]
        if len(ties := owners[is_latest & ~agrees]):
            self._refuse(prints.take(ties), np.zeros(len(ties)) if times is None else times[ties])
        if times is not None:
            np.minimum.at(times, owners[agrees], came[agrees])
            times[times == -np.inf] = np.nan
            figures[ARRIVAL] = times
        return Labels(collector.share, table, codes, figures)

    def identified_raw_batches(self, columns: Roles) -> Iterator[tuple[RawBatch, Fingerprints]]:
        """Read the log once more, for its ids and these other columns."""
        ids = of_kind(self.columns, ColumnKind.ID)
        return map(
            identified, read_raw_batches(self._partitions, ReadRequest({**ids, **columns}), set())
        )

    def has_column(self, name: str | None) -> bool:
        return has_column(self._partitions[0], name)

    def ids_among(self, prints: Fingerprints) -> list[object]:
        """Return the first few ids that have these fingerprints."""
        table, ids = IdTable(prints), dict[object, None]()
        for raw_batch, found in self.identified_raw_batches({}) if len(table) else ():
            for row in np.flatnonzero(table.find(found) >= 0)[:EXAMPLES].tolist():
                ids[id_at(raw_batch, row)] = None
            if len(ids) >= EXAMPLES:
                break
        return list(ids)[:EXAMPLES]

    @property
    def _code_type(self) -> np.dtype:
        """The smallest type that holds every code so far, and one more for no label."""
        return np.min_scalar_type(len(self.distinct))

    def _rows(self) -> Iterator[_LabelledRawBatch]:
        """Yield the rows that have an id and a label that had come. No time counts as earliest."""
        filled: set[str] = set()
        odd_times: defaultdict[str, Counter[str]] = defaultdict(Counter)
        if not self._was_read and LABEL not in self.columns:
            self._refuse_negatives()
        request = ReadRequest(self.columns)
        if self.is_of_events:
            request = request._replace(has_sparse_labels=True, may_lack=[LABEL])
        raw_batches, self.rows = read_raw_batches(self._partitions, request, filled), 0
        raw_batches = raw_batches if ID.at(0) in self.columns else numbered(raw_batches)
        for count, raw_batch, prints in threads.ahead(
            lambda p: (p.rows, *identified(p)), raw_batches
        ):
            self.rows += count
            self.columns = {
                role: raw_batch.names.get(role, name) for role, name in self.columns.items()
            }
            with raw_batch.locating():
                figures = {
                    role: read(raw_batch)
                    for role, read in _FIGURES.items()
                    if role in raw_batch.columns
                }
            self.has_probabilities |= SAMPLING_PROBABILITY in figures
            codes, times = np.zeros(raw_batch.rows, np.int32), np.zeros(raw_batch.rows)
            if LABEL in self.columns:
                with raw_batch.locating():
                    values, indices = as_categorical(raw_batch.columns[LABEL], LABEL)
                known = [
                    self._code(raw_batch, value, indices, at) for at, value in enumerate(values)
                ]
                codes = np.array(known, np.int32).take(indices)
            if self._is_timed:
                times = np.nan_to_num(label_times(raw_batch, self._zone), nan=-np.inf)
                codes[times > self._as_of] = -1
                for column in list(raw_batch.context.odd_times):
                    odd_times[column] += raw_batch.context.odd_times.pop(column)
            if (
                SAMPLING_PROBABILITY in figures
            ):  # A row that was drawn counts before it is reviewed, too.
                figures[HAS_LABEL] = (codes >= 0).astype(np.float64)
                codes[(codes < 0) & (figures[SAMPLING_PROBABILITY] > 0)] = 0
            if codes.min(initial=0) < 0:
                (rows,) = np.nonzero(codes >= 0)
                raw_batch, prints = raw_batch.take(rows), prints.take(rows)
                codes, times = codes[rows], times[rows]
                figures = {role: own[rows] for role, own in figures.items()}
            if raw_batch.rows and self.example is None:
                self.example = id_at(raw_batch, 0)
            yield _LabelledRawBatch(raw_batch, prints, codes, times, figures)
        if not self._was_read:
            self._was_read = True
            refuse_disguised_dates(odd_times)
            remark_on_blanks(self._partitions, filled, may_be_empty=self.may_be_empty)

    def _refuse_negatives(self) -> None:
        """Raise if what was given as a log of positives starts with labels that say otherwise."""
        try:
            raw_batch = next(
                self._partitions[0].read(ReadRequest({**self.columns, LABEL: None})), None
            )
        except InputError:  # It has no column of labels, as it should be.
            return
        if raw_batch and any(
            meaning(v) in (0, -1) for v in pc.unique(raw_batch.columns[LABEL]).to_pylist()
        ):
            raise InputError(
                f"{raw_batch.context.source} has negatives "
                f"in column {shown(raw_batch.names[LABEL])}.",
                'Give it as `labels=`, with `unlabelled="negative"`.',
            )

    def _code(self, raw_batch: RawBatch, value: object, indices: Array, index: int) -> int:
        if is_no_label(value, raw_batch.context.log):
            return -1
        meant = meaning(value)
        code = self._codes.setdefault(LETTERS.get(meant, meant), len(self.distinct))
        if code == len(self.distinct):
            self.distinct.append(str(value))
            self.verdicts.append(self._verdict(value, raw_batch))
            if code < _LOCATED_LABELS:
                self.places[str(value)] = raw_batch.place(LABEL, first(indices == index))
        return code

    def _verdict(self, value: object, raw_batch: RawBatch) -> Verdict:
        verdict = self._reader.verdict(value, raw_batch)
        if verdict is Verdict.IGNORED:
            return verdict
        is_positive = self.is_of_classes or verdict is Verdict.POSITIVE
        return Verdict.POSITIVE if is_positive else Verdict.NEGATIVE

    def _refuse(self, conflicts: Fingerprints, latest: Array) -> None:
        """Raise about the first row that gives one of these ids a second label at its last time."""
        table, earlier = IdTable(conflicts), dict[int, int]()
        remedy = "Keep one for each id" + ", or for the latest to win, give `label_time=`" * (
            not self._is_timed
        )
        for raw_batch, prints, codes, times, figures in self._rows():
            places = table.find(prints)
            if HAS_LABEL in figures:
                places[figures[HAS_LABEL] == 0] = -1
            for row in np.flatnonzero(places >= 0).tolist():
                place = places[row]
                if (
                    times[row] == latest[place]
                    and earlier.setdefault(place, codes[row]) != codes[row]
                ):
                    id, label = id_at(raw_batch, row), raw_batch.columns[LABEL][row].as_py()
                    other = shown(self.distinct[earlier[place]])
                    fault = f"conflicts with the label {other} of id {shown(id)}"
                    raise raw_batch.located(RowError(LABEL, row, label, fault, f"{remedy}."))


@dataclass(frozen=True)
class OwnLabels:
    """Labels that stand beside their scores, perhaps with the times at which they came."""

    column: str | None
    as_of: float
    zone: tzinfo

    def wanted(self, columns: Roles) -> Roles:
        return columns if self.column is None else {**columns, LABEL_TIME: self.column}

    def labelled(self, raw_batch: RawBatch, absent: Verdict | None) -> RawBatch:
        """Return the batch without the labels that had not come."""
        if LABEL not in raw_batch.columns and self.column is None:
            return raw_batch
        arrivals = (
            np.full(raw_batch.rows, np.nan)
            if self.column is None
            else label_times(raw_batch, self.zone)
        )
        if self.column is not None:
            raw_batch = replace(
                raw_batch, columns=raw_batch.columns | {ARRIVAL: pa.array(arrivals)}
            )
        if absent is None:
            (known,) = np.nonzero(~(arrivals > self.as_of))
            return replace(raw_batch, skipped=raw_batch.skipped + raw_batch.rows - len(known)).take(
                known
            )
        with raw_batch.locating():
            values, codes = as_categorical(raw_batch.columns[LABEL], LABEL)
        blank = np.array([is_no_label(value, raw_batch.context.log) for value in values], bool)
        codes = np.where(blank.take(codes) | (arrivals > self.as_of), len(values), codes)
        return with_labels(raw_batch, codes, [*map(str, values), absent])
