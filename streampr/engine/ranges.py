"""Settling the option `bins`: its columns become groups, and its quantiles become edges."""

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


def with_ranges(query: Query, stack: ExitStack, saved: Grouping | None = None) -> Query:
    """Return a query that is grouped by its ranges too, and that has the edges of any quantiles.

    The quantiles are those of the `saved` groups, if the rows are to be added to some. Otherwise
    they take a pass over the log, for which a pipe is copied for as long as the `stack`.
    """
    groups = query.log.groups
    if not groups.bins:
        return query
    named = {name.casefold() for name in groups.by}
    added = [ranges.column for ranges in groups.bins if ranges.column.casefold() not in named]
    query = query.but(by=[*groups.by, *added])
    if saved is not None and saved.names:
        return with_saved_ranges(query, saved)
    has_states = query.accumulators or state_files(query.partitions)
    if has_states:  # Whatever opens the states will give the query their edges.
        return query
    return _with_quantiles(query, stack)


def with_saved_ranges(query: Query, saved: Grouping) -> Query:
    """Return a query that cuts columns as some saved groups do, unless it has edges of its own."""
    asked = {ranges.column.casefold(): ranges for ranges in query.log.groups.bins}
    settled = {ranges.column.casefold(): ranges for ranges in saved.ranges}
    for name, ranges in asked.items():
        if ranges.edges is not None:
            settled[name] = ranges
        elif name not in settled or settled[name].quantiles != ranges.quantiles:
            raise InputError(
                f"The state was not saved with {ranges.quantiles} quantiles of "
                f"{shown(ranges.column)}.",
                "Give edges in `bins=`, or replay the logs.",
            )
    return query.with_options({"bins": list(settled.values()) or None})


def _with_quantiles(query: Query, stack: ExitStack) -> Query:
    bins = query.log.groups.bins
    wanted = [ranges for ranges in bins if ranges.edges is None]
    if not wanted:
        return query
    labels = rereadable(query.labels, stack)
    query = query.but(rereadable(query.partitions, stack))
    query.labels = labels
    with scanning(query, Resumption(is_quiet=True)) as scan:
        columns = by_role(GROUP, [ranges.column for ranges in wanted])
        samples = scan.run_without_labels(_Samples(columns)).samples

    settled = {}
    for ranges, sample in zip(wanted, samples, strict=True):
        assert ranges.quantiles is not None
        edges = quantile_edges(sample.values(), ranges.quantiles)
        settled[ranges] = replace(ranges, edges=edges)
        if len(edges) + 1 < ranges.quantiles:
            note(
                f"{ranges.column} has too many equal values for {ranges.quantiles} ranges of one "
                f"size, and is cut into {len(edges) + 1}."
            )
    return query.with_options({"bins": [settled.get(ranges, ranges) for ranges in bins]})


def quantile_edges(values: Floats, count: int) -> tuple[float, ...]:
    """Return round numbers that cut values into so many ranges of about one size, or into fewer.

    Equal values are never parted, and no range is empty.

    >>> quantile_edges(np.arange(9_999.0), 4), quantile_edges(np.array([0.0] * 9 + [7.0]), 4)
    ((2500.0, 5000.0, 7500.0), (7.0,))
    """
    ordered = np.sort(values[np.isfinite(values)])
    # An edge can stand only where one value gives way to the next.
    changes = np.flatnonzero(ordered[1:] > ordered[:-1]) + 1
    if not len(changes):
        return ()
    ideal_ranks = np.arange(1, count) * len(ordered) / count
    ranks = {int(changes[np.abs(changes - ideal).argmin()]) for ideal in ideal_ranks}
    slack = _ROUNDING_SHARE * len(ordered) / count
    edges = {_rounded_edge(ordered, rank, slack) for rank in ranks}
    return tuple(sorted(edges))


def _rounded_edge(ordered: Floats, rank: int, slack: float) -> float:
    """Return the number of the fewest digits that has about `rank` of the values under it."""
    exact = float(ordered[rank])
    for digits in range(1, 17):
        edge = float(f"{exact:.{digits}g}")
        values_under = int(ordered.searchsorted(edge))
        if abs(values_under - rank) <= slack and 0 < values_under < len(ordered):
            return edge + 0.0
    return exact


class _ColumnSample:
    """A random sample of a column: the values that drew the lowest random numbers."""

    def __init__(self) -> None:
        self._draws = [np.empty(0)]
        self._values = [np.empty(0)]
        self._size = 0
        self._highest_draw = 1.0

    def values(self) -> Floats:
        self._trim()
        return self._values[0]

    def offer(self, values: Floats) -> None:
        # Seeded by the rows, so that the edges are the same on every run.
        random = rng_seeded_by(values)
        draws = random.random(len(values))
        is_kept = draws <= self._highest_draw
        self._take(draws[is_kept], values[is_kept])

    def merge(self, other: "_ColumnSample") -> None:
        self._take(np.concatenate(other._draws), np.concatenate(other._values))

    def _take(self, draws: Floats, values: Floats) -> None:
        self._draws.append(draws)
        self._values.append(values)
        self._size += len(draws)
        if self._size > 2 * _SAMPLE_SIZE:
            self._trim()

    def _trim(self) -> None:
        draws = np.concatenate(self._draws)
        if len(draws) > _SAMPLE_SIZE:
            self._highest_draw = float(np.partition(draws, _SAMPLE_SIZE)[_SAMPLE_SIZE])
        is_kept = draws <= self._highest_draw
        self._draws = [draws[is_kept]]
        self._values = [np.concatenate(self._values)[is_kept]]
        self._size = len(self._draws[0])


class _Samples:
    """The reducer that samples some numeric columns."""

    def __init__(self, columns: Roles) -> None:
        self.columns = columns
        self.samples = [_ColumnSample() for _ in columns]

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        for raw_batch in raw_batches:
            for role, sample in zip(self.columns, self.samples, strict=True):
                with raw_batch.locating():
                    sample.offer(as_floats(numbers(raw_batch, role), role))

    def merge(self, other: "_Samples") -> None:
        for sample, more in zip(self.samples, other.samples, strict=True):
            sample.merge(more)
