"""Turns a source of any kind, such as a glob, a data frame or a cursor, into partitions."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain, islice

from streampr.inputs.errors import InputError, listed, shown
from streampr.notes import note
from streampr.sources.datasets import files_of_dataset
from streampr.sources.files import File
from streampr.sources.finding import SearchRecord, find_files
from streampr.sources.frames import SOURCES, Frames, holds_its_rows, is_frame
from streampr.sources.log import Log
from streampr.sources.python_rows import (
    DictRows,
    batches_of_cursor,
    is_cursor,
    is_list_of_rows,
    is_row,
)
from streampr.sources.raw_batches import Partition


def find_partitions(source: object, options: Mapping[str, object] = {}) -> list[Partition]:
    """Return the files and tables that anything `replay` accepts stands for.

    The `options` say how files are written, wherever a `Log` does not.
    """
    partitions = _partitions_of(source, Log.of((), options), SearchRecord())
    if not partitions:
        raise InputError(
            "No file that is named is live in its table: they have all been deleted, or were "
            "never committed."
        )
    return _without_repeats(partitions)


def _partitions_of(source: object, log: Log, record: SearchRecord) -> list[Partition]:
    """Return the partitions of a source of any kind."""
    if isinstance(source, Log):
        # A Log in a list keeps its own file options, and `log` supplies only those that it lacks.
        return _partitions_of(source.path, Log.of((), log.given | source.given), record)
    name = f"The {type(source).__name__}"
    if is_list_of_rows(source):
        return [Frames(name, DictRows(source), log, can_be_read_again=True)]
    if isinstance(source, list | tuple) and source:
        return [partition for item in source for partition in _partitions_of(item, log, record)]
    if isinstance(source, File):
        return [source]
    if is_cursor(source):
        return [Frames(name, batches_of_cursor(source), log, can_be_read_again=False)]
    if isinstance(source, str | os.PathLike):
        return list(find_files(source, log, record))
    if is_frame(source):
        if files := files_of_dataset(source, log):
            return list(files)
        return [Frames(name, [source], log, can_be_read_again=holds_its_rows(source))]
    if isinstance(source, Iterable) and not isinstance(source, list | tuple):
        # The first item says what the items are, and is then put back.
        iterator = iter(source)
        first = list(islice(iterator, 1))
        items = chain(first, iterator)
        if first and isinstance(first[0], str | os.PathLike):  # Such as those of `Path.glob`.
            return _partitions_of(sorted(items), log, record)
        if first and is_row(first[0]):
            return [Frames(name, DictRows(items), log, can_be_read_again=False)]
        if not first or is_frame(first[0]):
            return [Frames(name, items, log, can_be_read_again=False)]
    raise InputError(f"Cannot read a log from {shown(source)}.", SOURCES)


def _without_repeats(partitions: Iterable[Partition]) -> list[Partition]:
    """Return the partitions without the later names of a file that is named more than once."""
    distinct = []
    repeated_names = []
    files_by_identity: defaultdict[object, list[File]] = defaultdict(list)
    for partition in partitions:
        if isinstance(partition, File):
            # Two stores may have different files at one path.
            version = (partition.size, partition.modified) if partition.is_remote else None
            earlier_files = files_by_identity[partition.identity, version]
            if any(_has_same_rows(partition, earlier) for earlier in earlier_files):
                repeated_names.append(partition.name)
                continue
            earlier_files.append(partition)
        distinct.append(partition)
    if repeated_names:
        note(f"Named more than once, and counted once: {listed(dict.fromkeys(repeated_names))}.")
    return distinct


def _has_same_rows(file: File, other: File) -> bool:
    """Say whether two names of one file have the same rows. Raise if they share only some."""
    groups = file.chosen_row_groups
    other_groups = other.chosen_row_groups
    if groups is None or other_groups is None:
        have_same_groups = groups is None and other_groups is None
        have_common_groups = True
    else:
        have_same_groups = set(groups) == set(other_groups)
        have_common_groups = not set(groups).isdisjoint(other_groups)

    if have_same_groups and file.deletions == other.deletions:
        return True
    if have_common_groups:
        raise InputError(
            f"{file.name} is named more than once, with rows that differ.", "Name it once."
        )
    return False
