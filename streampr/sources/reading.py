"""Reads the partitions of a log in order, with the later ones begun ahead on other threads."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from streampr import threads
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.roles import GROUP, Role, Roles
from streampr.notes import note, warn
from streampr.sources.files import File
from streampr.sources.pruning import rules_out
from streampr.sources.raw_batches import Partition, RawBatch, ReadRequest
from streampr.sources.schema import ColumnError
from streampr.sources.small_files import Bundle, bundled

Progress = Callable[[float, int], object]
"""Takes the bytes of the files that have been read so far, and the rows."""
_BegunRead = tuple[Partition, Iterator[RawBatch]]
"""A partition, with its batches."""

_SMALL_FILE = 1 << 24
"""A file of so many bytes has too few batches to share among threads, so it is read by one."""
_RAW_BATCHES_AHEAD = 4
"""The most batches of such a file that are read ahead, which bounds the memory if it unpacks."""


def read_raw_batches(
    partitions: Sequence[Partition],
    request: ReadRequest,
    filled: set[str],
    progress: Progress | None = None,
    pruned: set[str] | None = None,
) -> Iterator[RawBatch]:
    """Yield the rows of every partition in order, and no batch without rows.

    A column that was not named is guessed from the first rows, and must then be in all partitions.

    Args:
        partitions: The parts of the log.
        request: The wanted columns, and the filter.
        filled: A set that gains the name of each partition with rows, be they read or skipped.
        progress: What to tell how far the reading has come.
        pruned: A set that gains the name of each partition of which some rows were skipped unread.
    """
    if request.may_match:
        partitions = _with_certain_keys(partitions, request)
    reading = _Reading(request, progress)
    currencies: dict[Role, str] = {}

    for partition, raw_batches in reading.begin_each(partitions):
        for raw_batch in raw_batches:
            is_skip_marker = not raw_batch.columns
            if raw_batch.rows or is_skip_marker:
                filled.add(partition.name)
            if is_skip_marker and pruned is not None:
                pruned.add(partition.name)
            if raw_batch.rows:
                reading.count(raw_batch)
                raw_batch.context.notation.currencies = currencies  # All files must agree in them.
                yield raw_batch
        reading.finish(partition)


class _Reading:
    """How far the reading of a log has come, and which columns it has settled on."""

    def __init__(self, request: ReadRequest, progress: Progress | None) -> None:
        self._request = request
        self._progress = progress
        self._rows = 0
        self._finished_bytes = 0

    def begin_each(self, partitions: Sequence[Partition]) -> Iterator[_BegunRead]:
        """Yield each partition with its batches, which the caller takes before it asks for more."""
        remaining = iter(partitions)
        # Until the first rows have settled the guessed columns, nothing can be read ahead.
        while not self._rows and (partition := next(remaining, None)):
            yield partition, self._read_with_progress(partition)
        for reads in threads.ahead(self._begin, bundled(remaining, self._request)):
            yield from reads

    def count(self, raw_batch: RawBatch) -> None:
        if not self._rows:
            wanted = _with_guessed_names(self._request.wanted, raw_batch)
            self._request = self._request._replace(wanted=wanted)
        self._rows += raw_batch.rows

    def finish(self, partition: Partition) -> None:
        self._finished_bytes += partition.size or 0
        if self._progress:
            self._progress(self._finished_bytes, self._rows)

    def _begin(self, part: Partition | Bundle) -> list[_BegunRead]:
        """Do the share of reading a partition or a bundle that suits a thread of the pool."""
        if isinstance(part, Bundle):
            return part.parse()
        if not part.size or part.size > _SMALL_FILE:  # Its reader has threads of its own.
            return [(part, self._read_with_progress(part))]
        raw_batches = part.read(self._request)
        ready = list(islice(raw_batches, _RAW_BATCHES_AHEAD))
        return [(part, chain(ready, raw_batches))]

    def _read_with_progress(self, partition: Partition) -> Iterator[RawBatch]:
        def report(share: float) -> None:
            if self._progress:
                self._progress(self._finished_bytes + share * (partition.size or 0), self._rows)

        return partition.read(self._request._replace(report=report))


def _with_guessed_names(wanted: Roles, raw_batch: RawBatch) -> Roles:
    """Return the wanted columns with the names that a batch has guessed, and tell the user."""
    guessed = {role: raw_batch.names[role] for role, name in wanted.items() if name is None}
    if guessed:
        choices = [f"column {shown(name)} as the {role}" for role, name in guessed.items()]
        note(f"Using {' and '.join(choices)}.")
    return {**wanted, **guessed}


def _with_certain_keys(partitions: Sequence[Partition], request: ReadRequest) -> list[Partition]:
    """Settle which keys of their folders the files in an object store have no column for.

    A look at each file would cost the request that passing over it is to spare. So among files
    with the same keys, the first and the last that are needed anyway stand for all.
    """
    files_by_keys: defaultdict[tuple[str, ...], dict[int, File]] = defaultdict(dict)
    for index, file in enumerate(partitions):
        if not isinstance(file, File) or not file.is_remote:
            continue
        if file.columns.renamed is None and not file.columns.certain:
            files_by_keys[tuple(file.columns.constants)][index] = file

    settled = list(partitions)
    for keys, file_by_index in files_by_keys.items():
        files = list(file_by_index.values())
        needed = [file for file in files if not rules_out(request, file.columns, keys, file.log)]
        if len(needed) == len(files):
            continue
        examples = needed or files
        certain = set(examples[0].constants_in_use(request))
        if len(examples) > 1:
            certain &= set(examples[-1].constants_in_use(request))
        for index, file in file_by_index.items():
            settled[index] = replace(file, columns=replace(file.columns, certain=certain))
    return settled


def has_column(partition: Partition, name: str | None) -> bool:
    """Say whether a partition that can be read again has a column."""
    try:
        next(partition.read(ReadRequest({GROUP: name})), None)
    except ColumnError:
        return False
    return True


def remark_on_blanks(
    partitions: Sequence[Partition], filled: Collection[str], *, may_be_empty: bool = False
) -> None:
    """Refuse a log without rows, and a file without bytes. Warn of other parts without rows.

    With `may_be_empty`, as on a nightly job's night without traffic, there is only a warning.
    """
    # On Spark, the parts of a frame are called "The DataFrame, partition 3".
    filled_frames = {name.rpartition(", partition ")[0] for name in filled}
    filled_names = filled_frames.union(filled)
    blank = [partition for partition in partitions if partition.name not in filled_names]

    refused = [partition for partition in blank if isinstance(partition, File)]
    if filled:
        # Spark does write an empty partition of CSV or JSON as a file of no bytes.
        refused = [file for file in refused if file.size == 0 and "/part-" not in file.path]
    if refused and not may_be_empty:
        raise InputError(f"There are no rows in {listed(file.name for file in refused)}.")
    if blank:
        warn(f"There are no rows in {listed(partition.name for partition in blank)}.")
