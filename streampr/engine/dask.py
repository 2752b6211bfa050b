"""A pass on a Dask cluster: a task for each share of the files, and then a tree of merges.

No task changes its inputs, so whatever a lost worker held is computed again and counts once.
"""

import operator
import pickle
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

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
"""Beyond this, a task takes several files, as each sends back a whole state."""
_SMALLEST_SHARE = 1 << 21
"""Bytes of a Parquet file that are worth a task."""
_FAN_IN = 4
_CONNECTION_SECONDS = 10


def connected(client: "Client | str | None") -> AbstractContextManager["Client | None"]:
    """Return a client as it is, or one that is connected to an address while it is used."""
    if not isinstance(client, str):
        return nullcontext(client)
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise InputError("A cluster needs Dask.", "Install it: pip install distributed") from None
    try:
        connection: AbstractContextManager[Client] = Client(client, timeout=_CONNECTION_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {shown(client)}: {error}.") from None
    return connection


class DaskExecutor:
    def __init__(self, client: "Client", partitions: Sequence[Partition]) -> None:
        if not hasattr(client, "submit"):
            raise InputError(f"client must be a distributed.Client, not {shown(client)}.")
        self.client = client
        self.partitions = list(map(_as_shared_file, partitions))

    def sample(self) -> Sequence[Partition]:
        return self.partitions

    def run(self, job: bytes, wanted: Roles, progress: Progress | None) -> bytes:
        from distributed import KilledWorker

        if not (workers := self.client.nthreads()):
            note("Waiting for the cluster to have a worker.")
        slots = max(sum(workers.values()), 4)
        size = max(sum(file.size or 0 for file in self.partitions) / (2 * slots), _SMALLEST_SHARE)
        splits = [file.split(size) for file in self.partitions]
        partitions = [part for parts in splits for part in parts]
        sizes = [(part.size or 0) // len(parts) for parts in splits for part in parts]
        count = min(len(partitions), _TASKS_PER_THREAD * slots)
        edges = [len(partitions) * task // count for task in range(count + 1)]
        call = partial(self.client.submit, operator.call, pure=False)
        read = 0

        def report(size: int, _: object) -> None:
            nonlocal read
            read += size
            if progress:
                progress(read, 0)

        def sent(value: object) -> "Future":
            # As a task, since what is scattered is lost with its worker. And as bytes, since the
            # scheduler would have to import whatever a task names.
            return call(pickle.loads, pickle.dumps(value))

        task, merge, level = sent(partial(run_task, job)), sent(merge_tasks), []
        for start, end in pairwise(edges):
            level.append(call(task, sent(partitions[start:end])))
            level[-1].add_done_callback(partial(report, sum(sizes[start:end])))
        while len(level) > 1:
            level = [call(merge, level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
        try:
            result: bytes = level[0].result()
        except ImportError as error:
            remedy = "Install the same version of streampr on every worker."
            raise InputError(
                f"The cluster's workers cannot run the scan: {error}.", remedy
            ) from None
        except KilledWorker:
            cause = "The cluster's workers died again and again on one task."
            raise InputError(cause, "If they ran out of memory, give a lower `memory=`.") from None
        except CancelledError:
            raise InputError("The cluster was closed, or cancelled the work.") from None
        return result


def _as_shared_file(partition: Partition) -> File:
    if not isinstance(partition, File) or not partition.can_be_read_again:
        raise InputError(f"{partition.name} is not a file that a cluster's workers can open.")
    return partition
