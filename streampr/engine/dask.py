"""Runs a pass on a Dask cluster: tasks that each read some files, and then a tree of merges.

`Scan` uses this when the user gives `client=`. No task changes its inputs, so whatever a lost
worker held is computed again, and counts once. A *split* is a whole file, or a part of a large
Parquet file.
"""

import operator
import pickle
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from streampr.engine.job import merge_tasks, run_task
from streampr.inputs.errors import InputError, shown
from streampr.inputs.roles import Roles
from streampr.notes import note
from streampr.sources.files import File
from streampr.sources.raw_batches import Partition
from streampr.sources.reading import Progress

if TYPE_CHECKING:
    from distributed import Client, Future

_TASKS_PER_THREAD = 16
"""Beyond so many tasks, a task takes several files, since each task sends back a whole state."""
_SPLITS_PER_THREAD = 2
"""Large files are split so that each thread gets about so many splits, which evens out the work."""
_SMALLEST_SPLIT = 1 << 21
"""The fewest bytes of a Parquet file that are worth a task."""
_FEWEST_THREADS = 4
"""Tasks are planned for at least so many threads, as a cluster may not have its workers yet."""
_FAN_IN = 4
"""The results that one task merges. More would make fewer levels, but need more memory at once."""
_CONNECTION_SECONDS = 10
"""How long to wait for a scheduler, and so how long a wrong address takes to fail."""


def connected(client: "Client | str | None") -> AbstractContextManager["Client | None"]:
    """Return a context with the client for the option `client`.

    An address is connected to, and that connection ends with the context. A client that the user
    made is left open.
    """
    if not isinstance(client, str):
        return nullcontext(client)
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise InputError("A cluster needs Dask.", "Install it: pip install distributed") from None
    try:
        connection: AbstractContextManager[Client] = Client(client, timeout=_CONNECTION_SECONDS)
    except (OSError, ValueError) as error:
        cause = f"No Dask scheduler answers at {shown(client)}: {error}."
        raise InputError(cause, "Check the address, and that the scheduler is running.") from None
    return connection


class _TaskInput(NamedTuple):
    """What one task reads."""

    partitions: Sequence[Partition]
    size: int
    """In bytes, for the report of progress."""


class DaskExecutor:
    """The `Executor` that reads files on the workers of a Dask cluster."""

    def __init__(self, client: "Client", partitions: Sequence[Partition]) -> None:
        if not hasattr(client, "submit"):
            raise InputError(f"client must be a distributed.Client, not {shown(client)}.")
        self._client = client
        self._files = list(map(_as_shared_file, partitions))

    def sample(self) -> Sequence[Partition]:
        return self._files

    def run(self, job: bytes, wanted: Roles, progress: Progress | None) -> bytes:
        threads_by_worker = self._client.nthreads()
        if not threads_by_worker:
            note("Waiting for the cluster to have a worker.")
        thread_count = max(sum(threads_by_worker.values()), _FEWEST_THREADS)
        bytes_read = 0

        def report_done(size: int, _future: object) -> None:
            nonlocal bytes_read
            bytes_read += size
            if progress:
                progress(bytes_read, 0)  # The number of rows is not known here.

        run_job = self._send(partial(run_task, job))
        merge = self._send(merge_tasks)
        results = []
        for task_input in _plan_tasks(self._files, thread_count):
            result = self._submit(run_job, self._send(task_input.partitions))
            result.add_done_callback(partial(report_done, task_input.size))
            results.append(result)
        del result  # The cluster keeps a result in memory for as long as its future is held.
        while len(results) > 1:
            starts = range(0, len(results), _FAN_IN)
            results = [self._submit(merge, results[start : start + _FAN_IN]) for start in starts]
        return _wait_for(results[0])

    def _submit(self, function: object, argument: object) -> "Future":
        """Have the cluster call a function. The function and its argument may be futures."""
        return self._client.submit(operator.call, function, argument, pure=False)

    def _send(self, value: object) -> "Future":
        """Put a value on the cluster.

        It goes as a task, since a scattered value is lost with its worker. And it goes as bytes,
        since the scheduler would have to import whatever a task names.
        """
        return self._submit(pickle.loads, pickle.dumps(value))


def _plan_tasks(files: Sequence[File], thread_count: int) -> list[_TaskInput]:
    """Split the large files, and give each task about as many consecutive splits as any other."""
    total_size = sum(file.size or 0 for file in files)
    split_size = max(total_size / (_SPLITS_PER_THREAD * thread_count), _SMALLEST_SPLIT)
    splits: list[Partition] = []
    sizes: list[int] = []
    for file in files:
        file_splits = file.split(split_size)
        splits += file_splits
        # Each split reports the size of its whole file.
        sizes += [(split.size or 0) // len(file_splits) for split in file_splits]

    task_count = min(len(splits), _TASKS_PER_THREAD * thread_count)
    edges = [len(splits) * task // task_count for task in range(task_count + 1)]
    return [
        _TaskInput(partitions=splits[start:end], size=sum(sizes[start:end]))
        for start, end in pairwise(edges)
    ]


def _wait_for(future: "Future") -> bytes:
    """Return a future's result, and turn a failure of the cluster into an `InputError`."""
    from distributed import KilledWorker

    try:
        result: bytes = future.result()
    except ImportError as error:
        cause = f"The cluster's workers cannot read the log: {error}."
        raise InputError(cause, "Install the same version of streampr on every worker.") from None
    except KilledWorker:
        cause = "The cluster's workers died again and again on one task."
        raise InputError(cause, "If they ran out of memory, give a lower `memory=`.") from None
    except CancelledError:
        raise InputError("The cluster was closed, or cancelled the work.") from None
    return result


def _as_shared_file(partition: Partition) -> File:
    """Return a partition as a file that workers can open, or raise if it is a frame or a pipe."""
    if not isinstance(partition, File) or not partition.can_be_read_again:
        cause = f"{partition.name} is not a file that a cluster's workers can open."
        raise InputError(cause, "Write it to a file that they share, or leave out `client=`.")
    return partition
