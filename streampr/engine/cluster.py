"""A pass on a Dask cluster: a task for each file, and then a tree of merges on the workers.

No task changes its inputs, so whatever a lost worker held is computed again and counts once.
"""

import logging
from collections.abc import Mapping
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from streampr import threads
from streampr.engine.passes import Outcome, Pass
from streampr.inputs.errors import InputError
from streampr.sources.files import File
from streampr.sources.partitions import Progress, Source, read_pieces, remark_on_blanks

_TASKS_PER_THREAD = 16
"""Beyond this, a task takes several files, as each sends back a whole state."""

_notes = logging.getLogger("streampr")
_Result = tuple[Outcome, list[Source]]


def require_shareable(sources: list[Source]) -> None:
    for source in sources:
        if not isinstance(source, File) or source.filesystem is None:
            raise InputError(f"{source.name} is not a file that a cluster's workers can open.")


def run_on(
    client: Any,
    work: Pass,
    sources: list[Source],
    wanted: Mapping[str, str | None],
    progress: Progress | None,
) -> Outcome:
    from distributed import KilledWorker

    if not (workers := client.nthreads()):
        _notes.info("Waiting for the cluster to have a worker.")
    count = min(len(sources), _TASKS_PER_THREAD * max(sum(workers.values()), 4))
    edges = [len(sources) * task // count for task in range(count + 1)]
    submit = partial(client.submit, pure=False)
    # Sent once, as a task: what is scattered is lost with its worker.
    shared = submit(replace, replace(work, budget=replace(work.budget, shared=True)))
    read = 0

    def report(size: int, _: object) -> None:
        nonlocal read
        read += size
        if progress:
            progress(read, 0)

    level = []
    for start, end in pairwise(edges):
        level.append(submit(_count, shared, tuple(sources[start:end]), dict(wanted)))
        size = sum(getattr(source, "size", 0) for source in sources[start:end])
        level[-1].add_done_callback(partial(report, size))
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2], strict=False)
        level = [submit(_merge, shared, *pair) for pair in pairs] + level[len(level) // 2 * 2 :]
    try:
        result: _Result = level[0].result()
    except KilledWorker:
        cause = "The cluster's workers died again and again on one task."
        raise InputError(cause, "If they ran out of memory, give a lower `memory=`.") from None
    except CancelledError:
        raise InputError("The cluster was closed, or cancelled the work.") from None
    outcome, blank = result
    remark_on_blanks(blank, len(blank) < len(sources))
    return outcome


def _count(work: Pass, sources: tuple[Source, ...], wanted: dict[str, str | None]) -> _Result:
    blank: list[Source] = []
    with threads.using(1):  # The worker's own threads run other tasks.
        return work.over(read_pieces(list(sources), wanted, blank=blank)), blank


def _merge(work: Pass, first: _Result, second: _Result) -> _Result:
    with threads.using(1):
        return work.merged(first[0], second[0]), first[1] + second[1]
