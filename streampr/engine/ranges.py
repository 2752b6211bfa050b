"""Completes the option `bins`, which groups rows by ranges of a numeric column.

The user gives either the *edges* between the ranges, or a number of quantiles. Before a question
scans its log, `with_ranges` adds the columns to `by`, and turns any quantiles into edges.
"""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from streampr.columns.values import numbers
from streampr.engine.log_parts import state_files
from streampr.engine.query import Query
from streampr.engine.scan import Resumption, rereadable, scanning
from streampr.inputs.arrays import Floats
from streampr.inputs.errors import InputError, shown
from streampr.inputs.keys import Grouping
from streampr.inputs.numbers import as_floats
from streampr.inputs.roles import GROUP, Roles, by_role
from streampr.inputs.seeds import rng_seeded_by
from streampr.notes import note
from streampr.sources.raw_batches import RawBatch

_SAMPLE_SIZE = 500_000
"""The quantiles of so many random rows are within 0.15% of the rows of where they belong."""
_ROUNDING_SHARE = 0.01
"""Rounding an edge may move this share of one range's rows to the next range."""
_DIGITS_OF_FLOAT = 17
"""So many significant digits give any float64 exactly, so only fewer digits round it."""


def with_ranges(query: Query, stack: ExitStack, saved: Grouping | None = None) -> Query:
    """Return a query that is also grouped by the columns of `bins`, and has edges for them.

    Args:
        query: The query as the user gave it.
        stack: Keeps the copy of a pipe, if finding quantiles takes a pass over the log.
        saved: The groups of the state that the rows will be added to. Their edges are reused.
    """
    groups = query.log.groups
    if not groups.bins:
        return query
    by_names = {name.casefold() for name in groups.by}
    added = [ranges.column for ranges in groups.bins if ranges.column.casefold() not in by_names]
    query = query.but(by=[*groups.by, *added])
    if saved is not None and saved.names:
        return with_saved_ranges(query, saved)
    has_states = query.accumulators or state_files(query.partitions)
    if has_states:  # `states.py` gives the query their edges when it opens them.
        return query
    return _with_quantile_edges(query, stack)


def with_saved_ranges(query: Query, saved: Grouping) -> Query:
    """Return a query that cuts columns as some saved groups do, except where it gives edges.

    Raise if the query asks for other quantiles than the groups were saved with.
    """
    asked = {ranges.column.casefold(): ranges for ranges in query.log.groups.bins}
    ranges_by_name = {ranges.column.casefold(): ranges for ranges in saved.ranges}
    for name, ranges in asked.items():
        if ranges.edges is not None:
            ranges_by_name[name] = ranges
        elif name not in ranges_by_name or ranges_by_name[name].quantiles != ranges.quantiles:
            raise InputError(
                f"The state was not saved with {ranges.quantiles} quantiles of "
                f"{shown(ranges.column)}.",
                "Give edges in `bins=`, or replay the logs.",
            )
    return query.with_options({"bins": list(ranges_by_name.values()) or None})


def _with_quantile_edges(query: Query, stack: ExitStack) -> Query:
    """Sample the columns that are to be cut at quantiles, and return a query with their edges."""
    bins = query.log.groups.bins
    without_edges = [ranges for ranges in bins if ranges.edges is None]
    if not without_edges:
        return query
    # The question reads the log again after this pass, so any pipe is first copied to a file.
    labels = rereadable(query.label_partitions, stack)
    query = query.but(rereadable(query.partitions, stack))
    query.label_partitions = labels
    with scanning(query, Resumption(is_quiet=True)) as scan:
        columns = by_role(GROUP, [ranges.column for ranges in without_edges])
        samples = scan.run_without_labels(_ColumnSampler(columns)).samples

    with_edges = {}
    for ranges, sample in zip(without_edges, samples, strict=True):
        assert ranges.quantiles is not None
        edges = quantile_edges(sample.values(), ranges.quantiles)
        with_edges[ranges] = replace(ranges, edges=edges)
        range_count = len(edges) + 1
        if range_count < ranges.quantiles:
            note(
                f"{ranges.column} has too many equal values for {ranges.quantiles} ranges of one "
                f"size, and is cut into {range_count}."
            )
    return query.with_options({"bins": [with_edges.get(ranges, ranges) for ranges in bins]})


def quantile_edges(values: Floats, count: int) -> tuple[float, ...]:
    """Return round numbers that cut values into `count` ranges of about one size, or into fewer.

    Of n sorted values, the k-th edge is the value nearest to rank k n / count that differs from the
    value before it, and is then rounded. So equal values stay together, and no range is empty.

    >>> quantile_edges(np.arange(9_999.0), 4), quantile_edges(np.array([0.0] * 9 + [7.0]), 4)
    ((2500.0, 5000.0, 7500.0), (7.0,))
    """
    ordered = np.sort(values[np.isfinite(values)])
    possible_ranks = np.flatnonzero(ordered[1:] > ordered[:-1]) + 1
    if not len(possible_ranks):
        return ()
    ideal_ranks = np.arange(1, count) * len(ordered) / count
    ranks = set()
    for ideal_rank in ideal_ranks:
        nearest = np.abs(possible_ranks - ideal_rank).argmin()
        ranks.add(int(possible_ranks[nearest]))
    rank_tolerance = _ROUNDING_SHARE * len(ordered) / count
    edges = {_rounded_edge(ordered, rank, rank_tolerance) for rank in ranks}
    return tuple(sorted(edges))


def _rounded_edge(ordered: Floats, rank: int, rank_tolerance: float) -> float:
    """Return `ordered[rank]` in the fewest digits that leave about `rank` values under it."""
    exact = float(ordered[rank])
    for digits in range(1, _DIGITS_OF_FLOAT):
        edge = float(f"{exact:.{digits}g}")
        values_under = int(ordered.searchsorted(edge))
        if abs(values_under - rank) <= rank_tolerance and 0 < values_under < len(ordered):
            return edge + 0.0  # Adding 0 turns -0.0 into 0.0.
    return exact


class _ColumnSample:
    """A uniform random sample of a column, of about `_SAMPLE_SIZE` values.

    This is bottom-k sampling: each value draws a random number, and the values with the lowest
    draws are kept. Two such samples merge into the sample of all their rows.
    """

    def __init__(self) -> None:
        self._draw_parts = [np.empty(0)]
        self._value_parts = [np.empty(0)]
        """The kept values, in the same places as their draws."""
        self._size = 0
        self._highest_draw = 1.0
        """A value with a higher draw can no longer get into the sample."""

    def values(self) -> Floats:
        """Return the sampled values."""
        self._trim()
        [values] = self._value_parts
        return values

    def offer(self, values: Floats) -> None:
        """Give some more values their chance to be in the sample."""
        # Seeded by the rows, so that the edges are the same on every run.
        rng = rng_seeded_by(values)
        draws = rng.random(len(values))
        is_kept = draws <= self._highest_draw
        self._append(draws[is_kept], values[is_kept])

    def merge(self, other: "_ColumnSample") -> None:
        self._append(np.concatenate(other._draw_parts), np.concatenate(other._value_parts))

    def _append(self, draws: Floats, values: Floats) -> None:
        self._draw_parts.append(draws)
        self._value_parts.append(values)
        self._size += len(draws)
        # Trimming copies the whole sample, so it waits until the sample has doubled.
        if self._size > 2 * _SAMPLE_SIZE:
            self._trim()

    def _trim(self) -> None:
        """Drop all values but those with the lowest draws, and leave them in one part."""
        draws = np.concatenate(self._draw_parts)
        if len(draws) > _SAMPLE_SIZE:
            self._highest_draw = float(np.partition(draws, _SAMPLE_SIZE)[_SAMPLE_SIZE])
        is_kept = draws <= self._highest_draw
        kept_draws = draws[is_kept]
        self._draw_parts = [kept_draws]
        self._value_parts = [np.concatenate(self._value_parts)[is_kept]]
        self._size = len(kept_draws)


class _ColumnSampler:
    """The reducer that draws a random sample from each of some numeric columns."""

    def __init__(self, columns: Roles) -> None:
        self.columns = columns
        self.samples = [_ColumnSample() for _ in columns]

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        for raw_batch in raw_batches:
            for role, sample in zip(self.columns, self.samples, strict=True):
                with raw_batch.locating():
                    sample.offer(as_floats(numbers(raw_batch, role), role))

    def merge(self, other: "_ColumnSampler") -> None:
        for sample, other_sample in zip(self.samples, other.samples, strict=True):
            sample.merge(other_sample)
