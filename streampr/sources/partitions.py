"""From a source of any kind to its partitions, and from those to pieces of their rows."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice

from streampr import threads
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.roles import GROUP, Role, Roles
from streampr.notes import note, warn
from streampr.sources.datasets import files_in
from streampr.sources.files import File
from streampr.sources.finding import Tables, find_files
from streampr.sources.frames import SOURCES, Frames, holds_its_rows, is_frame
from streampr.sources.log import Log
from streampr.sources.pruning import rules_out
from streampr.sources.python_rows import (
    DictRows,
    batches_of_cursor,
    is_cursor,
    is_list_of_rows,
    is_row,
)
from streampr.sources.raw_batches import Partition, RawBatch, ReadRequest
from streampr.sources.schema import ColumnError
from streampr.sources.small_files import Bundle, bundled

Progress = Callable[[float, int], object]
"""Takes the bytes of the files that have been read so far, and the rows."""

_SMALL_FILE = 1 << 24
"""A file of so many bytes has too few pieces to share among threads, so it is read by one."""
_RAW_BATCHES_AHEAD = 4


def find_partitions(source: object, options: Mapping[str, object] = {}) -> list[Partition]:
    """Return the files and tables that anything `replay` accepts stands for.

    The `options` say how files are written, wherever a `Log` does not.
    """
    partitions = _expanded(source, Log.of((), options), {})
    if not partitions:
        raise InputError(
            "No file that is named is live in its table: they have all been deleted, or were "
            "never committed."
        )
    return list(_each_once(partitions))


def _each_once(partitions: Iterable[Partition]) -> Iterator[Partition]:
    """Yield the partitions without the later names of a file that is named more than once."""
    seen, repeated = defaultdict[object, list[File]](list), []
    for partition in partitions:
        if isinstance(partition, File):
            # Two stores may have different files at one path.
            earlier = seen[
                partition.identity, partition.is_remote and (partition.size, partition.modified)
            ]
            if any(_overlap(partition, other) for other in earlier):
                repeated.append(partition.name)
                continue
            earlier.append(partition)
        yield partition
    if repeated:
        note(f"Named more than once, and counted once: {listed(dict.fromkeys(repeated))}.")


def _overlap(file: File, other: File) -> bool:
    """Say whether two names of one file have the same rows. Raise if they share only some."""
    groups, other_groups = (
        None if named.row_groups is range else set(named.row_groups(0)) for named in (file, other)
    )
    is_alike = groups == other_groups and file.deletions == other.deletions
    if not is_alike and (groups is None or other_groups is None or groups & other_groups):
        raise InputError(
            f"{file.name} is named more than once, with rows that differ.", "Name it once."
        )
    return is_alike


def _expanded(source: object, log: Log, tables: Tables) -> list[Partition]:
    if isinstance(source, Log):
        return _expanded(source.path, Log.of((), log.given | source.given), tables)
    name = f"The {type(source).__name__}"
    if is_list_of_rows(source):
        return [Frames(name, DictRows(source), log, can_be_read_again=True)]
    if isinstance(source, list | tuple) and source:
        return [partition for member in source for partition in _expanded(member, log, tables)]
    if isinstance(source, File):
        return [source]
    if is_cursor(source):
        return [Frames(name, batches_of_cursor(source), log, can_be_read_again=False)]
    if isinstance(source, str | os.PathLike):
        return list(find_files(source, log, tables))
    if is_frame(source):
        return [*files_in(source, log)] or [Frames(name, [source], log, holds_its_rows(source))]
    if isinstance(source, Iterable) and not isinstance(source, list | tuple):
        rest = iter(source)
        frames = chain(first := list(islice(rest, 1)), rest)
        if first and isinstance(first[0], str | os.PathLike):  # Such as those of `Path.glob`.
            return _expanded(sorted(frames), log, tables)
        if first and is_row(first[0]):
            return [Frames(name, DictRows(frames), log, can_be_read_again=False)]
        if not first or is_frame(first[0]):
            return [Frames(name, frames, log, False)]
    raise InputError(f"Cannot read a log from {shown(source)}.", SOURCES)


def read_raw_batches(
    partitions: Sequence[Partition],
    request: ReadRequest,
    filled: set[str],
    progress: Progress | None = None,
    pruned: set[str] | None = None,
) -> Iterator[RawBatch]:
    """Yield the rows of every partition in order, and put the names of those with rows in `filled`.

    A column that was not named is settled by the first piece, and must then be in all partitions.
    The names of those of which a part was passed over go in `pruned`.
    """
    rows, bytes_before, currencies = 0, 0, dict[Role, str]()
    partitions = _with_certain_keys(partitions, request) if request.may_match else partitions

    def read(partition: Partition) -> Iterator[RawBatch]:
        size, tell = partition.size or 0, progress or (lambda *_: None)
        return partition.read(
            request._replace(report=lambda share: tell(bytes_before + share * size, rows))
        )

    def begun(part: Partition | Bundle) -> list[tuple[Partition, Iterator[RawBatch]]]:
        if isinstance(part, Bundle):
            return part.parse()
        if not 0 < (part.size or 0) <= _SMALL_FILE:
            return [(part, read(part))]
        raw_batches = part.read(request)
        return [(part, chain(list(islice(raw_batches, _RAW_BATCHES_AHEAD)), raw_batches))]

    def readers() -> Iterator[tuple[Partition, Iterator[RawBatch]]]:
        rest = iter(partitions)
        while not rows and (partition := next(rest, None)):
            yield partition, read(partition)
        yield from chain.from_iterable(threads.ahead(begun, bundled(rest, request)))

    for partition, raw_batches in readers():
        for raw_batch in raw_batches:
            if raw_batch.rows or not raw_batch.columns:
                filled.add(partition.name)
            if not raw_batch.columns and pruned is not None:
                pruned.add(partition.name)
            if raw_batch.rows and not rows:
                request = request._replace(wanted=_settled(request.wanted, raw_batch))
            if raw_batch.rows:
                rows += raw_batch.rows
                raw_batch.context.notation.currencies = currencies
                yield raw_batch
        bytes_before += partition.size or 0
        if progress:
            progress(bytes_before, rows)


def has_column(partition: Partition, name: str | None) -> bool:
    """Say whether a partition that can be read again has a column."""
    try:
        next(partition.read(ReadRequest({GROUP: name})), None)
    except ColumnError:
        return False
    return True


def _with_certain_keys(partitions: Sequence[Partition], request: ReadRequest) -> list[Partition]:
    """Settle which keys of their folders the files in an object store have no column for.

    A look at each file would cost the request that passing over it is to spare. So among files
    with the same keys, the first and the last that are needed anyway stand for all.
    """
    alike = defaultdict[tuple[str, ...], dict[int, File]](dict)
    for at, partition in enumerate(partitions):
        if (
            isinstance(partition, File)
            and partition.is_remote
            and partition.columns.renamed is None
        ):
            alike[tuple(partition.columns.constants)][at] = partition
    settled = list(partitions)
    for keys, files in alike.items():
        doubtful = {at: file for at, file in files.items() if not file.columns.certain}
        needed = [f for f in doubtful.values() if not rules_out(request, f.columns, keys, f.log)]
        if len(needed) < len(doubtful):
            first, *others = needed or doubtful.values()
            in_use = (set(file.constants_in_use(request)) for file in [first, *others[-1:]])
            certain = set.intersection(*in_use)
            for at, file in doubtful.items():
                settled[at] = replace(file, columns=replace(file.columns, certain=certain))
    return settled


def remark_on_blanks(
    partitions: Sequence[Partition], filled: Collection[str], *, may_be_empty: bool = False
) -> None:
    """Refuse a log without rows, and a file without bytes. Other empty parts are usual.

    With `may_be_empty`, as on a nightly job's night without traffic, there is only a warning.
    """
    names = {*filled, *(name.rpartition(", partition ")[0] for name in filled)}  # As on Spark.
    blank = [partition for partition in partitions if partition.name not in names]
    files = [partition for partition in blank if isinstance(partition, File)]
    # Spark does write an empty partition of CSV or JSON as a file of no bytes.
    failed = [f for f in files if not filled or (f.size == 0 and "/part-" not in f.path)]
    if failed and not may_be_empty:
        raise InputError(f"There are no rows in {listed(file.name for file in failed)}.")
    if blank:
        warn(f"There are no rows in {listed(partition.name for partition in blank)}.")


def _settled(wanted: Roles, raw_batch: RawBatch) -> Roles:
    guessed = {role: raw_batch.names[role] for role, name in wanted.items() if name is None}
    if guessed:
        choices = (f"column {shown(name)} as the {role}" for role, name in guessed.items())
        note(f"Using {' and '.join(choices)}.")
    return {**wanted, **guessed}
