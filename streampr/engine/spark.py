"""A pass over a Spark DataFrame on its executors. Only their states reach the driver."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypedDict

import pyarrow as pa

from streampr.engine.budget import Overflow
from streampr.engine.job import merge_tasks, run_task
from streampr.inputs.errors import InputError
from streampr.inputs.roles import Roles
from streampr.sources.frames import Frames, spark_columns
from streampr.sources.log import Log
from streampr.sources.raw_batches import Partition, ReadContext, ReadRequest
from streampr.sources.reading import Progress

_SAMPLE_ROWS = 10_000
_MERGING_TASKS = 8
_SCHEMA = "result binary, failed boolean"


class _TaskResult(TypedDict):
    """A row of `_SCHEMA`: the pickle of a task's result, or of its error."""

    result: bytes
    failed: bool


@dataclass(frozen=True)
class SparkExecutor:
    source: Frames

    def sample(self) -> Sequence[Partition]:
        return [
            replace(self.source, frames=[each.limit(_SAMPLE_ROWS) for each in self.source.frames])
        ]

    def run(self, job: bytes, wanted: Roles, progress: Progress | None) -> bytes:
        from pyspark.errors import PythonException

        [frame], name, log = self.source.frames, self.source.name, self.source.log
        frame = spark_columns(frame, ReadContext(name, ReadRequest(wanted), log))
        plain = frame.toDF(*map("c{}".format, range(len(frame.columns))))  # A dot would fail.
        results = plain.mapInArrow(partial(_reduce, job, name, log, frame.columns), _SCHEMA)
        results = results.repartition(_MERGING_TASKS).mapInArrow(_merge, _SCHEMA)
        try:
            rows = results.collect()
        except PythonException as error:
            if "ModuleNotFoundError" not in str(error):
                raise
            remedy = "Install the same version of streampr on every executor."
            raise InputError("Spark's executors cannot import streampr.", remedy) from None
        return merge_tasks(_checked(rows)) if rows else run_task(job, [])


def _reduce(
    job: bytes, name: str, log: Log, columns: list[str], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    from pyspark import TaskContext

    def result() -> bytes:
        own = f"{name}, partition {TaskContext.get().partitionId()}"
        named = (batch.rename_columns(columns) for batch in batches)
        return run_task(job, [Frames(own, named, log, False)])

    yield _as_batch(result)


def _merge(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    if rows := [row for batch in batches for row in batch.to_pylist()]:
        yield _as_batch(lambda: merge_tasks(_checked(rows)))


def _as_batch(work: Callable[[], bytes]) -> pa.RecordBatch:
    """Return a result or an error as a row. Spark would retry the error, and turn it into text."""
    try:
        return pa.record_batch({"result": [work()], "failed": [False]})
    except (InputError, Overflow) as error:
        return pa.record_batch({"result": [pickle.dumps(error)], "failed": [True]})


def _checked(rows: Iterable[_TaskResult]) -> Iterator[bytes]:
    for row in rows:
        if row["failed"]:
            raise pickle.loads(row["result"])
        yield bytes(row["result"])
