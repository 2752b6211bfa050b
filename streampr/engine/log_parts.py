"""What a `Log` names: accumulators, files and frames, and a log of labels."""

import os
from collections.abc import Sequence

from streampr.accumulators.base import Accumulator
from streampr.inputs.errors import InputError
from streampr.sources.log import Log
from streampr.sources.partitions import find_partitions
from streampr.sources.pieces import Partition
from streampr.storage import shown_name


def accumulators_in(log: Log) -> list[Accumulator]:
    return [each for each in _sources(log) if isinstance(each, Accumulator)]


def partitions_in(log: Log) -> list[Partition]:
    """Return the files and frames, state files among them."""
    sources = [each for each in _sources(log) if not isinstance(each, Accumulator)]
    if accumulators_in(log) and not sources:
        return []
    found = find_partitions(sources, log.of_files)
    if any(isinstance(each, Log) and each.of_rows for each in sources) and not all(
        each.log.of_rows or getattr(each, "is_state", False) for each in found
    ):
        remedy = "Give the columns and the filter once for all."
        raise InputError("A list has Logs with options, and logs without them.", remedy)
    return found


def label_partitions_of(log: Log) -> list[Partition]:
    """Return the log of labels, or of positives."""
    source = log.given.get("labels", log.options["positives"])
    if source is None:
        return []
    if Log(source).of_rows:
        remedy = "Give the columns and the filter with the predictions."
        raise InputError("A Log of labels may only say how its files are written.", remedy)
    return find_partitions(source, log.for_labels)


def title_of(log: Log) -> str:
    return ", ".join(
        title_of(each)
        if isinstance(each, Log)
        else shown_name(each)
        if isinstance(each, str | os.PathLike)
        else type(each).__name__
        for each in _sources(log)
    )


def _sources(log: Log) -> Sequence[object]:
    path = log.path
    return path if isinstance(path, list | tuple) else [path]
