"""What a `Log` names: accumulators, files and frames, and a log of labels."""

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
    return [source for source in _sources(log) if isinstance(source, Accumulator)]


def partitions_in(log: Log) -> list[Partition]:
    """Return the files and frames, state files among them."""
    sources = [source for source in _sources(log) if not isinstance(source, Accumulator)]
    if accumulators_in(log) and not sources:
        return []
    partitions = find_partitions(sources, log.of_files)
    has_options = any(isinstance(source, Log) and source.of_rows for source in sources)
    if has_options and not all(part.log.of_rows for part in without_states(partitions)):
        remedy = "Give the columns and the filter once for all."
        raise InputError("A list has Logs with options, and logs without them.", remedy)
    return partitions


def label_partitions_of(log: Log) -> list[Partition]:
    """Return the log of labels, or of positives."""
    source = log.label_source
    if isinstance(source, LabelsInLog):
        return []
    if Log(source.log).of_rows:
        remedy = "Give the columns and the filter with the predictions."
        raise InputError("A Log of labels may only say how its files are written.", remedy)
    return find_partitions(source.log, log.for_labels)


def state_files(partitions: Sequence[Partition]) -> list[File]:
    return [part for part in partitions if isinstance(part, File) and part.is_state]


def without_states(partitions: Sequence[Partition]) -> list[Partition]:
    return [part for part in partitions if not (isinstance(part, File) and part.is_state)]


def title_of(log: Log) -> str:
    """Return what a result calls the log."""
    return ", ".join(map(_title, _sources(log)))


def _title(source: object) -> str:
    if isinstance(source, Log):
        return title_of(source)
    if isinstance(source, str | os.PathLike):
        return shown_name(source)
    return type(source).__name__


def _sources(log: Log) -> Sequence[object]:
    if isinstance(log.path, list | tuple) and not is_list_of_rows(log.path):
        return log.path
    return [log.path]
