"""Reads a log of labels into a table in which a join looks up each prediction's id.

`Join` makes one `LabelLog`, and loads a `LabelTable` from it for each shard of the ids. `join.py`
explains shards. A label is held as a *code*: its index in `LabelLog.distinct_labels`. A *place* is
a row's index in the table. If an id has several rows, its label is kept at the first of its places.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from streampr import threads
from streampr.columns.labelling import probabilities_in
from streampr.columns.labels import LabelReader, binary_meaning, is_no_label, meaning
from streampr.columns.numeric_times import refuse_disguised_dates
from streampr.columns.times import label_times
from streampr.columns.values import as_categorical, numbers
from streampr.engine.fingerprints import Fingerprints, IdShard, IdTable, ShardCollector
from streampr.engine.row_ids import (
    EXAMPLE_COUNT,
    IdentifiedBatch,
    id_at,
    identify_rows,
    with_positions_as_ids,
)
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
from streampr.sources.raw_batches import CellLocation, Partition, RawBatch, ReadRequest
from streampr.sources.reading import has_column, read_raw_batches, remark_on_blanks

_LOCATED_LABELS = 30
"""So many distinct labels have their location kept for errors. Each costs a search of its batch,
and a column of scores that was given as the labels would have millions."""
_UNLABELLED = -1
"""While a batch is read, the code of a row whose label is blank or has not yet arrived."""


class LabelTable(NamedTuple):
    """The labels of one shard of the ids.

    Each array has an entry for each place, and then one more for an id that has no place.
    `IdTable.find` gives -1 for such an id, and so indexes that last entry.
    """

    shard: IdShard
    ids: IdTable
    codes: Array
    """Each label's code. The code for no label is `len(LabelLog.distinct_labels)`."""
    numeric_columns: dict[Role, Floats]
    """Each label's weight, sampling probability and time of arrival, if the log has them."""


class _LabelBatch(NamedTuple):
    """Some rows of the log of labels. Each array has an entry for each row."""

    raw_batch: RawBatch
    prints: Fingerprints
    codes: Array
    times: Floats
    """When each label arrived. A missing time is minus infinity. Without that column, all are 0."""
    numeric_columns: dict[Role, Floats]
    """Any weights and sampling probabilities. Probabilities come with `HAS_LABEL`."""


class LabelLog:
    """A log of labels, which this process reads once for each shard of the ids."""

    def __init__(
        self,
        partitions: Sequence[Partition],
        columns: Roles,
        *,
        as_of: float,
        zone: tzinfo,
        rule: LabelRule,
        has_classes: bool,
        may_be_empty: bool,
        is_log_of_events: bool,
    ) -> None:
        """Prepare to read the log.

        Args:
            partitions: The log's files or frames, which can all be read again.
            columns: The columns to read. Without `LABEL`, every row is a positive. Without an id,
                each row's position is its id.
            as_of: Labels that arrived after this time are left out.
            zone: The zone of the labels' times, where they name none.
            rule: Says which labels are positive, and which are ignored.
            has_classes: Whether the labels are several classes.
            may_be_empty: Whether the log may have no rows, as on a quiet night of a history.
            is_log_of_events: Whether its files also hold the predictions, and so may lack labels.
        """
        self._partitions = partitions
        self._as_of = as_of
        self._zone = zone
        self._reader = LabelReader(rule)
        self._has_times = LABEL_TIME in columns
        self._may_be_empty = may_be_empty
        self._is_log_of_events = is_log_of_events
        self.has_classes = has_classes
        self.columns = columns
        """The columns to read. Reading fills in the names that were guessed."""

        # The rest is learnt as the log is read.
        self.distinct_labels: list[str | Verdict] = []
        """By code, each label as it was first spelt."""
        self.verdicts: list[Verdict] = []
        """By code, what each label counts as. See `_verdict_of`."""
        if LABEL not in columns:  # A log of positives has one label, which is written nowhere.
            self.distinct_labels.append(Verdict.POSITIVE)
            self.verdicts.append(Verdict.POSITIVE)
        self.label_locations: dict[str, CellLocation] = {}
        """Where each of the first few distinct labels is first written."""
        self.example_id: object = None
        """The first id that has a label, for messages."""
        self.row_count = 0
        """The rows of the whole log, including those without an id or a label."""
        self.has_probabilities = False
        self._code_by_meaning: dict[object, int] = {}
        self._was_read = False

    def load(self, shard: IdShard, limit: float) -> LabelTable:
        """Return the labels of a shard or, if they pass `limit` bytes, of a part of that shard."""
        collector = ShardCollector(shard, limit)
        numeric_roles = self._collect(collector)
        # The columns come out in the order in which `_collect` put them in.
        prints = Fingerprints(collector.pop(np.uint64), collector.pop(np.uint32))
        codes = collector.pop(self._code_type, len(self.distinct_labels))
        times = collector.pop(float, np.nan) if self._has_times else None
        numeric_columns = {role: collector.pop(float, np.nan) for role in numeric_roles}
        has_label = numeric_columns.pop(HAS_LABEL, None)

        table = LabelTable(collector.shard, IdTable(prints), codes, numeric_columns)
        self._merge_repeated_ids(table, times, has_label)
        if times is not None:
            times[times == -np.inf] = np.nan
            table.numeric_columns[ARRIVAL] = times
        return table

    def _collect(self, collector: ShardCollector) -> list[Role]:
        """Add the log's rows to a collector, and return the roles of their numeric columns."""
        numeric_roles: list[Role] | None = None
        for batch in self._label_batches():
            if numeric_roles is not None and numeric_roles != list(batch.numeric_columns):
                raise InputError(
                    f"Only some of the labels up to {batch.raw_batch.context.source} have weights, "
                    "or probabilities.",
                    "Give them for all labels, or for none.",
                )
            numeric_roles = list(batch.numeric_columns)
            columns = [batch.prints.high, batch.prints.low, batch.codes.astype(self._code_type)]
            if self._has_times:
                columns.append(batch.times)
            collector.add(*columns, *batch.numeric_columns.values())
        return numeric_roles or []

    def _merge_repeated_ids(
        self, table: LabelTable, times: Floats | None, has_label: Floats | None
    ) -> None:
        """Write what all rows of an id say into its first place, in `table` and in `times`.

        An id gets its largest weight and probability, and its latest label. That label counts as
        known since it first arrived. Raise if an id has two different latest labels.

        Args:
            table: The rows as they were read.
            times: By place, when each label arrived. None if the log does not say.
            has_label: By place, 0 for a sampled row that is yet to be reviewed, and otherwise 1.
                None if the log is no sample. Such a row gets the code for no label here.
        """
        ids = table.ids
        codes = table.codes
        # `places` lists all rows of the ids that repeat, and `first_places` the first row of each
        # one's id. A first row is listed once for each repeat, which does no harm.
        first_of_repeats = ids.find(ids.fingerprints.take(ids.repeats)).astype(np.int32)
        places = np.concatenate([first_of_repeats, ids.repeats])
        first_places = np.tile(first_of_repeats, 2)
        for column in table.numeric_columns.values():
            np.fmax.at(column, first_places, column[places])

        if has_label is not None:
            is_reviewed = has_label[places] == 1
            places = places[is_reviewed]
            first_places = first_places[is_reviewed]
            codes[has_label == 0] = len(self.distinct_labels)
            if times is not None:
                times[has_label == 0] = -np.inf

        row_codes = codes[places]
        is_latest = np.ones(len(places), bool)
        if times is not None:
            row_times = times[places]
            np.maximum.at(times, first_places, row_times)
            is_latest = row_times == times[first_places]
        codes[first_places[is_latest]] = row_codes[is_latest]

        agrees = row_codes == codes[first_places]
        conflicts = first_places[is_latest & ~agrees]
        if len(conflicts):
            latest_times = np.zeros(len(conflicts)) if times is None else times[conflicts]
            self._refuse_conflict(ids.fingerprints.take(conflicts), latest_times)
        if times is not None:
            np.minimum.at(times, first_places[agrees], row_times[agrees])

    def read_with_ids(self, columns: Roles) -> Iterator[IdentifiedBatch]:
        """Read the log once more, for its ids and these other columns."""
        request = ReadRequest({**of_kind(self.columns, ColumnKind.ID), **columns})
        return map(identify_rows, read_raw_batches(self._partitions, request, set()))

    def has_column(self, name: str | None) -> bool:
        """Say whether the log's first partition has a column."""
        return has_column(self._partitions[0], name)

    def example_ids(self, prints: Fingerprints) -> list[object]:
        """Return the first few ids that have these fingerprints, by reading the log again."""
        sought = IdTable(prints)
        if not len(sought):
            return []
        distinct_ids: dict[object, None] = {}  # A dict, as it keeps their order.
        for batch in self.read_with_ids({}):
            rows = np.flatnonzero(sought.find(batch.prints) >= 0)
            for row in rows[:EXAMPLE_COUNT].tolist():
                distinct_ids[id_at(batch.raw_batch, row)] = None
            if len(distinct_ids) >= EXAMPLE_COUNT:
                break
        return list(distinct_ids)[:EXAMPLE_COUNT]

    @property
    def _code_type(self) -> np.dtype:
        """The smallest type that holds every code so far, and one more for no label."""
        return np.min_scalar_type(len(self.distinct_labels))

    def _label_batches(self) -> Iterator[_LabelBatch]:
        """Read the whole log, and yield the rows that go into a table.

        The checks that need the whole log are made at the end of its first reading.
        """
        if not self._was_read and LABEL not in self.columns:
            self._refuse_negatives_among_positives()
        request = ReadRequest(self.columns)
        if self._is_log_of_events:
            request = request._replace(has_sparse_labels=True, may_lack=[LABEL])
        partitions_with_rows: set[str] = set()
        raw_batches = read_raw_batches(self._partitions, request, partitions_with_rows)
        if ID.at(0) not in self.columns:
            raw_batches = with_positions_as_ids(raw_batches)

        def count_and_identify(raw_batch: RawBatch) -> tuple[int, IdentifiedBatch]:
            return raw_batch.rows, identify_rows(raw_batch)

        self.row_count = 0
        odd_times: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for row_count, (raw_batch, prints) in threads.ahead(count_and_identify, raw_batches):
            self.row_count += row_count
            self.columns = {
                role: raw_batch.names.get(role, name) for role, name in self.columns.items()
            }
            batch = self._parse_batch(raw_batch, prints)
            if self._has_times:
                for column in list(raw_batch.context.odd_times):
                    odd_times[column] += raw_batch.context.odd_times.pop(column)
            if batch.raw_batch.rows and self.example_id is None:
                self.example_id = id_at(batch.raw_batch, 0)
            yield batch

        if not self._was_read:
            self._was_read = True
            refuse_disguised_dates(odd_times)
            remark_on_blanks(
                self._partitions, partitions_with_rows, may_be_empty=self._may_be_empty
            )

    def _parse_batch(self, raw_batch: RawBatch, prints: Fingerprints) -> _LabelBatch:
        """Return the rows whose labels had arrived by `as_of`, or that were drawn for a sample."""
        numeric_columns = _numeric_columns_in(raw_batch)
        codes = self._codes_in(raw_batch)
        if self._has_times:
            times = np.nan_to_num(label_times(raw_batch, self._zone), nan=-np.inf)
            codes[times > self._as_of] = _UNLABELLED
        else:
            times = np.zeros(raw_batch.rows)

        if SAMPLING_PROBABILITY in numeric_columns:
            self.has_probabilities = True
            # A row that was drawn counts before it is reviewed, too. Any valid code keeps it in
            # the batch, and `_merge_repeated_ids` replaces that code by way of `HAS_LABEL`.
            is_unlabelled = codes == _UNLABELLED
            numeric_columns[HAS_LABEL] = (~is_unlabelled).astype(np.float64)
            codes[is_unlabelled & (numeric_columns[SAMPLING_PROBABILITY] > 0)] = 0

        if codes.min(initial=0) != _UNLABELLED:
            return _LabelBatch(raw_batch, prints, codes, times, numeric_columns)
        rows = np.flatnonzero(codes != _UNLABELLED)
        return _LabelBatch(
            raw_batch=raw_batch.take(rows),
            prints=prints.take(rows),
            codes=codes[rows],
            times=times[rows],
            numeric_columns={role: column[rows] for role, column in numeric_columns.items()},
        )

    def _codes_in(self, raw_batch: RawBatch) -> Array:
        """Return each row's code, or `_UNLABELLED`. A label that is new gets the next code.

        Spellings of one label, such as "true", "Y" and 1, share a code.
        """
        if LABEL not in self.columns:
            return np.zeros(raw_batch.rows, np.int32)
        with raw_batch.locating():
            values, value_of_row = as_categorical(raw_batch.columns[LABEL], LABEL)
        code_of_value = []
        for index, value in enumerate(values):
            if is_no_label(value, raw_batch.context.log):
                code_of_value.append(_UNLABELLED)
                continue
            next_code = len(self.distinct_labels)
            code = self._code_by_meaning.setdefault(binary_meaning(value), next_code)
            code_of_value.append(code)
            if code == next_code:
                self.distinct_labels.append(str(value))
                self.verdicts.append(self._verdict_of(value, raw_batch))
                if code < _LOCATED_LABELS:
                    first_row = first(value_of_row == index)
                    self.label_locations[str(value)] = raw_batch.place(LABEL, first_row)
        return np.array(code_of_value, np.int32).take(value_of_row)

    def _verdict_of(self, label: object, raw_batch: RawBatch) -> Verdict:
        """Return `POSITIVE`, `NEGATIVE` or `IGNORED`. Of several classes, none is negative.

        This serves only to count and check the unmatched labels. The reducer's reader judges the
        labels that are joined, and refuses any that is invalid.
        """
        verdict = self._reader.verdict(label, raw_batch)
        if verdict is Verdict.IGNORED:
            return verdict
        is_positive = self.has_classes or verdict is Verdict.POSITIVE
        return Verdict.POSITIVE if is_positive else Verdict.NEGATIVE

    def _refuse_negatives_among_positives(self) -> None:
        """Raise if a log that was given as positives has a label of 0 or -1 in its first rows."""
        request = ReadRequest({**self.columns, LABEL: None})
        try:
            head = next(self._partitions[0].read(request), None)
        except InputError:  # It has no column of labels, as it should be.
            return
        if head is None:
            return
        labels = pc.unique(head.columns[LABEL]).to_pylist()
        if any(meaning(label) in (0, -1) for label in labels):
            raise InputError(
                f"{head.context.source} has negatives in column {shown(head.names[LABEL])}.",
                'Give it as `labels=`, with `unlabelled="negative"`.',
            )

    def _refuse_conflict(self, prints: Fingerprints, latest_times: Floats) -> None:
        """Read the log again, and raise at the first row that contradicts an earlier row.

        `prints` are the ids that have two labels at their `latest_times`.
        """
        if self._has_times:
            remedy = "Keep one for each id."
        else:
            remedy = "Keep one for each id, or for the latest to win, give `label_time=`."
        conflicting_ids = IdTable(prints)
        first_code_by_place: dict[int, int] = {}
        for batch in self._label_batches():
            places = conflicting_ids.find(batch.prints)
            if HAS_LABEL in batch.numeric_columns:
                places[batch.numeric_columns[HAS_LABEL] == 0] = -1
            for row in np.flatnonzero(places >= 0).tolist():
                place = places[row]
                if batch.times[row] != latest_times[place]:
                    continue
                first_code = first_code_by_place.setdefault(place, batch.codes[row])
                if first_code != batch.codes[row]:
                    raw_batch = batch.raw_batch
                    label = raw_batch.columns[LABEL][row].as_py()
                    fault = (
                        f"conflicts with the label {shown(self.distinct_labels[first_code])} "
                        f"of id {shown(id_at(raw_batch, row))}"
                    )
                    raise raw_batch.located(RowError(LABEL, row, label, fault, remedy))


def _numeric_columns_in(raw_batch: RawBatch) -> dict[Role, Floats]:
    """Return any weights and sampling probabilities that are given beside the labels."""
    columns = {}
    with raw_batch.locating():
        if WEIGHT in raw_batch.columns:
            columns[WEIGHT] = as_floats(numbers(raw_batch, WEIGHT), WEIGHT).astype(np.float64)
        if SAMPLING_PROBABILITY in raw_batch.columns:
            columns[SAMPLING_PROBABILITY] = probabilities_in(raw_batch)
    return columns
