"""Sorts the sources of a `Log` into accumulators, state files, rows and a log of labels.

A *source* is one thing that the user gave: a path, a frame, an accumulator or another `Log`. A path
may stand for many partitions. `Query` calls these functions once, and keeps what they return.
"""

import os
from collections.abc import Sequence

from streampr.accumulators.base import Accumulator
from streampr.inputs.errors import InputError
from streampr.inputs.label_sources import LabelsInLog
from streampr.sources.files import File
from streampr.sources.log import Log
from streampr.sources.partitions import find_partitions
from streampr.sources.python_rows import is_list_of_rows
from streampr.sources.raw_batches import Partition
from streampr.storage import shown_name


def accumulators_in(log: Log) -> list[Accumulator]:
    """Return the sources of a log that are accumulators."""
    return [source for source in _sources_of(log) if isinstance(source, Accumulator)]


def partitions_in(log: Log) -> list[Partition]:
    """Return the files and frames of a log, including any state files."""
    sources = [source for source in _sources_of(log) if not isinstance(source, Accumulator)]
    if accumulators_in(log) and not sources:
        return []
    partitions = find_partitions(sources, log.of_files)
    # Columns and filters apply to the whole scan, so they cannot be given for only some files.
    some_have_options = any(isinstance(source, Log) and source.of_rows for source in sources)
    if some_have_options and not all(part.log.of_rows for part in without_states(partitions)):
        remedy = "Give the columns and the filter once for all."
        raise InputError("A list has Logs with options, and logs without them.", remedy)
    return partitions


def label_partitions_of(log: Log) -> list[Partition]:
    """Return the partitions of `labels=` or `positives=`, or none if neither is given."""
    source = log.label_source
    if isinstance(source, LabelsInLog):
        return []
    if Log(source.log).of_rows:
        remedy = "Give the columns and the filter with the predictions."
        raise InputError("A Log of labels may only say how its files are written.", remedy)
    return find_partitions(source.log, log.for_labels)


def state_files(partitions: Sequence[Partition]) -> list[File]:
    """Return the partitions that are saved states."""
    return [part for part in partitions if isinstance(part, File) and part.is_state]


def without_states(partitions: Sequence[Partition]) -> list[Partition]:
    """Return the partitions that hold rows, and are not saved states."""
    return [part for part in partitions if not (isinstance(part, File) and part.is_state)]


def title_of(log: Log) -> str:
    """Return what a result calls the log: its paths, and the type of any other source."""
    return ", ".join(map(_title_of_source, _sources_of(log)))


def _title_of_source(source: object) -> str:
    if isinstance(source, Log):
        return title_of(source)
    if isinstance(source, str | os.PathLike):
        return shown_name(source)
    return type(source).__name__


def _sources_of(log: Log) -> Sequence[object]:
    """Return the sources that a log was given. A Python list of rows is one source."""
    if isinstance(log.path, list | tuple) and not is_list_of_rows(log.path):
        return log.path
    return [log.path]
