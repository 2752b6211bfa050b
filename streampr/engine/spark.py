"""Runs a pass over a Spark DataFrame on Spark's executors. Only their states reach the driver.

`Scan` uses this when the log is a single Spark DataFrame.
"""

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
"""The rows that the driver collects to guess columns and classes from. More would take longer."""
_MERGING_TASKS = 8
"""The tasks that merge results before the driver does, so that it gets at most so many states."""
_SCHEMA = "result binary, failed boolean"


class _TaskResult(TypedDict):
    """A row of `_SCHEMA`: the pickle of a task's result or, if it failed, of its error."""

    result: bytes
    failed: bool


@dataclass(frozen=True)
class SparkExecutor:
    """The `Executor` that reads a Spark DataFrame where its partitions are."""

    source: Frames
    """It holds that one DataFrame."""

    def sample(self) -> Sequence[Partition]:
        first_rows = [frame.limit(_SAMPLE_ROWS) for frame in self.source.frames]
        return [replace(self.source, frames=first_rows)]

    def run(self, job: bytes, wanted: Roles, progress: Progress | None) -> bytes:
        from pyspark.errors import PythonException

        source = self.source
        [frame] = source.frames
        frame = spark_columns(frame, ReadContext(source.name, ReadRequest(wanted), source.log))
        # `mapInArrow` would fail on a dot in a name, so each task puts the true names back.
        numbered_frame = frame.toDF(*(f"c{index}" for index in range(len(frame.columns))))
        run_partition = partial(_run_partition, job, source.name, source.log, frame.columns)
        results = numbered_frame.mapInArrow(run_partition, _SCHEMA)
        merged_results = results.repartition(_MERGING_TASKS).mapInArrow(_merge_results, _SCHEMA)
        try:
            rows = merged_results.collect()
        except PythonException as error:
            if "ModuleNotFoundError" not in str(error):
                raise
            remedy = "Install the same version of streampr on every executor."
            raise InputError("Spark's executors cannot import streampr.", remedy) from None
        if not rows:  # No task has run, so the result is an empty reducer.
            return run_task(job, [])
        return merge_tasks(_results_or_raise(rows))


def _run_partition(
    job: bytes, name: str, log: Log, column_names: list[str], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """On an executor, run the job on one of Spark's partitions, and yield one `_TaskResult`."""
    from pyspark import TaskContext

    def run() -> bytes:
        partition = Frames(
            name=f"{name}, partition {TaskContext.get().partitionId()}",
            frames=(batch.rename_columns(column_names) for batch in batches),
            log=log,
            can_be_read_again=False,
        )
        return run_task(job, [partition])

    yield _outcome_as_batch(run)


def _merge_results(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """On an executor, merge any rows of `_TaskResult` into one such row."""
    rows = [row for batch in batches for row in batch.to_pylist()]
    if rows:
        yield _outcome_as_batch(lambda: merge_tasks(_results_or_raise(rows)))


def _outcome_as_batch(work: Callable[[], bytes]) -> pa.RecordBatch:
    """Do some work, and return its result or its error as a batch of one `_TaskResult`.

    If the error were raised, Spark would run the task again, and then turn the error into text.
    """
    try:
        return pa.record_batch({"result": [work()], "failed": [False]})
    except (InputError, Overflow) as error:
        return pa.record_batch({"result": [pickle.dumps(error)], "failed": [True]})


def _results_or_raise(rows: Iterable[_TaskResult]) -> Iterator[bytes]:
    """Yield each task's result, and on meeting a task that failed, raise its error."""
    for row in rows:
        if row["failed"]:
            raise pickle.loads(row["result"])
        yield bytes(row["result"])
