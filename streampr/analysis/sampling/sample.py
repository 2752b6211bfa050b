"""`sample`: its options, and the order of its passes.

The docstring of this package defines the terms, and says which file does each step.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Unpack

import pyarrow as pa

from streampr.accumulators.classes import MultilabelPR
from streampr.analysis.log_rows import with_column, with_numbers
from streampr.analysis.outputs import check_outputs
from streampr.analysis.sampling.passes import FEWEST_LABELS, Drawing, Ranking
from streampr.analysis.sampling.plan import plan_sample
from streampr.analysis.tables import write_table
from streampr.columns.labelling import DEFAULT_COLUMN
from streampr.columns.rows import RowReader
from streampr.engine.query import Query
from streampr.engine.ranges import with_ranges
from streampr.engine.scan import Scan, scanning
from streampr.engine.shapes import shape_with_groups
from streampr.inputs.errors import InputError
from streampr.inputs.numbers import as_count
from streampr.inputs.roles import ColumnKind, of_kind, without_kind
from streampr.options import (
    ColumnName,
    Destination,
    LogOptions,
    Scope,
    options_outside,
    with_options,
)
from streampr.sources.log import Log

_MOST_ROWS = 10_000_000
"""The drawn rows are held in memory, with several times as many candidates."""


@with_options(LogOptions)
def sample(
    source: object,
    *,
    rows: int = 1000,
    seed: int | None = None,
    scores: Sequence[ColumnName] = (),
    second_opinion: ColumnName | None = None,
    output: Destination | None = None,
    **options: Unpack[LogOptions],
) -> pa.Table:
    """Choose the rows that are worth labelling, so that few labels give the whole curve.

    They come shuffled, with all their columns, their `sampling_probability` and an empty `label`.
    With `by`, `bins` or `every`, each group gets an equal share. The log is read twice.

    Args:
        source: A `Log`, or anything that one is made of. It needs no labels.
        rows: Draw at most so many rows (default 1,000).
        seed: The same seed draws the same rows (default: other rows each time).
        scores: The column of scores, or those of several models that are to be compared.
        second_opinion: A column of cheap verdicts, such as an LLM judge's, to find the misses by.
        output: Write the rows to this file, as .csv or .parquet.
        **options: Any option of `Log`.

    >>> drawn = sample({"score": [i / 1000 for i in range(1000)]}, rows=50, seed=1)
    >>> drawn.num_rows, drawn.column_names
    (50, ['score', 'sampling_probability', 'label'])
    """
    rows = as_count(rows, "number of rows", FEWEST_LABELS, _MOST_ROWS)
    seed = None if seed is None else as_count(seed, "seed", 0, 2**64)
    query = Query(Log(source, **options))
    check_outputs({"sample": output}, query.files)
    score_columns = scores or query.log.columns.score
    # A verdict is the first part of each stratum's key.
    verdict_columns = [] if second_opinion is None else [second_opinion]
    query = query.without(options_outside(Scope.SAMPLE))
    query = query.but(score=None, by=[*verdict_columns, *query.log.groups.by])

    with ExitStack() as stack:
        query = with_ranges(query, stack)
        scan = stack.enter_context(scanning(query, needs_several_passes=True, ordered=True))
        reader = _reader_of_scores(scan, query, score_columns)
        ranking = scan.run(Ranking(reader, rows))
        if not ranking.strata:
            raise InputError(f"{query.title} has no rows to draw from.")
        keys = list(ranking.strata)
        plan = plan_sample(
            ranking.merged_sketches(), keys, rows, has_verdicts=bool(verdict_columns)
        )
        drawing = scan.run(Drawing(reader, ranking.strata, plan, seed))

    table, probabilities = drawing.draw()
    if drawing.is_text:
        table = with_numbers(table, of_kind(reader.columns, ColumnKind.SCORE).values())
    table = with_column(table, DEFAULT_COLUMN, pa.array(probabilities))
    table = with_column(table, "label", pa.nulls(len(table), pa.int64()))
    if output is not None:
        write_table(table, output)
    return table


def _reader_of_scores(
    scan: Scan, query: Query, score_columns: Sequence[ColumnName] | ColumnName | None
) -> RowReader:
    """Look at the log's first rows, and return the reader of its scores and groups, without labels.

    `score_columns` is a column, a list of them, or None for the log's usual column.
    """
    model_count = 1
    if isinstance(score_columns, list | tuple):
        model_count = len(score_columns)
        if model_count == 1:
            [score_columns] = score_columns
    columns, _ = scan.peek(without_kind(query.columns(score_columns), ColumnKind.LABEL))
    template = query.template()
    of_one_group = template if model_count == 1 else MultilabelPR(model_count, template)
    return RowReader(columns, shape_with_groups(query, of_one_group, columns).empty)
