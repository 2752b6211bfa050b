"""Choosing, from a sample, the slices in which a kind of mistake is clearly more common.

A log in which mistakes have nothing to do with any column shows a pattern in at most 5% of runs.
That chance is shared equally among the features of both kinds, and within each among its slices.

The clearest slice is taken first. A further one must also stand out among the rows that the earlier
ones leave, so a city is not listed after the country that it lies in.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streampr.analysis.diagnosis.slices import OTHER
from streampr.analysis.mistakes.features import FEWEST_ROWS, CodedFeature
from streampr.analysis.mistakes.outcomes import Kind
from streampr.analysis.mistakes.significance import design_effect, z_scores
from streampr.analysis.mistakes.survey import RowSample
from streampr.inputs.arrays import Array, Bools, Floats, Indices

FALSE_PATTERNS = 0.05
"""The share of logs without a pattern that may show one."""
MOST_PATTERNS = 10
"""Of each kind. A longer list would not be read."""
_MOST_OF_A_COLUMN = 5
"""So that a year's stormy days leave room for the other columns."""
_PRICE_OF_A_SECOND_END = 6
"""In squared z-scores. A range that gains less from its second end may gain that by chance."""


class CandidatePattern(NamedTuple):
    kind: Kind
    coded: CodedFeature
    level: int


class _ClassRows(NamedTuple):
    """The sampled rows of one class."""

    is_mistake: Bools
    weights: Floats | None
    """1 on average among the mistakes, and among the other rows."""
    units: Indices | None


def findings_in(sample: RowSample, features: Sequence[CodedFeature]) -> list[CandidatePattern]:
    """Return the patterns of both kinds, each kind's clearest first."""
    findings = []
    for kind in Kind:
        rows = np.flatnonzero(sample.positive == bool(kind))
        if (class_rows := _class_rows(sample, rows)) is None:
            continue
        tests = len(Kind) * len(features)
        candidates = [_OpenLevels(coded, rows, class_rows, tests) for coded in features]
        findings += [CandidatePattern(kind, *pick) for pick in _picks(candidates, len(rows))]
    return findings


def _class_rows(sample: RowSample, rows: Indices) -> _ClassRows | None:
    """Return None if all the rows are mistakes, or none is."""
    is_mistake = sample.is_mistake[rows]
    weights = None if sample.weights is None else sample.weights[rows]
    masses = np.bincount(is_mistake, weights, 2)
    if not masses.all():
        return None
    if weights is not None:
        weights = weights / (masses / np.bincount(is_mistake)).take(is_mistake.view(np.uint8))
    return _ClassRows(is_mistake, weights, None if sample.units is None else sample.units[rows])


def _picks(features: list["_OpenLevels"], rows: int) -> Iterator[tuple[CodedFeature, int]]:
    is_left = np.ones(rows, bool)
    picked = Counter[str]()
    while picked.total() < MOST_PATTERNS:
        features = [
            candidates
            for candidates in features
            if candidates.has_any and picked[candidates.name] < _MOST_OF_A_COLUMN
        ]
        if not features:
            return
        best = max(features, key=_OpenLevels.best_margin)
        if best.allow_for_units():
            continue
        level = best.best_level()
        yield best.coded, level

        picked[best.name] += 1
        explained = np.flatnonzero(is_left & best.holds(level))
        is_left[explained] = False
        for candidates in features:
            candidates.leave_out(explained, is_same_column=candidates.name == best.name)


class _OpenLevels:
    """The levels of one feature that may yet become patterns of one kind."""

    def __init__(
        self, coded: CodedFeature, rows: Indices, of_class: _ClassRows, tests: int
    ) -> None:
        feature = coded.feature
        self.coded, self.name = coded, feature.name
        self._rows = of_class
        self._codes = coded.codes.take(rows)
        self._cells = self._codes + feature.size * of_class.is_mistake.astype(np.intp)

        self._all_sums = self._sums_by_code(slice(None))
        self._left_sums = self._all_sums
        is_tested = self._rows_by_level(self._codes) >= FEWEST_ROWS
        if feature.levels[-1] == OTHER:
            is_tested[-1] = False
        self._levels = np.flatnonzero(is_tested)
        chance = FALSE_PATTERNS / tests / max(len(self._levels), 1)
        self._least_z = -NormalDist().inv_cdf(chance)
        self._design_effects = np.ones(len(feature.levels))
        self._has_design_effect = np.full(len(feature.levels), of_class.units is None)
        self._z = np.empty(0)
        self._keep_clear_levels()

    @property
    def has_any(self) -> bool:
        return len(self._levels) > 0

    def best_margin(self) -> float:
        """Return how far the best level's evidence exceeds what this many slices call for."""
        return float(self._evidence().max() - self._least_z**2)

    def best_level(self) -> int:
        return int(self._levels[self._evidence().argmax()])

    def holds(self, level: int) -> Bools:
        return self.coded.feature.members(level).take(self._codes)

    def allow_for_units(self) -> bool:
        """Lower the best level's z-score for its units, and say whether that was still to do.

        It takes a look at every row, and is needless for the levels that never come first.
        """
        level = self.best_level()
        is_mistake, weights, units = self._rows
        if units is None or self._has_design_effect[level]:
            return False
        weights = np.ones(len(units)) if weights is None else weights
        self._design_effects[level] = design_effect(self.holds(level), is_mistake, weights, units)
        self._has_design_effect[level] = True
        self._keep_clear_levels()
        return True

    def leave_out(self, rows: Indices, *, is_same_column: bool) -> None:
        """Take out the rows that a pattern explains. One column's patterns share no rows."""
        self._left_sums = self._left_sums - self._sums_by_code(rows)
        if is_same_column:
            shared = self._rows_by_level(self._codes[rows])
            self._levels = self._levels[shared[self._levels] == 0]
        self._keep_clear_levels()

    def _evidence(self) -> Floats:
        feature = self.coded.feature
        if feature.spans is None:
            return self._z**2
        starts, ends = feature.spans[self._levels].T
        has_two_ends = (starts > 0) & (ends < feature.size - 1)
        return np.asarray(self._z**2 - _PRICE_OF_A_SECOND_END * has_two_ends)

    def _keep_clear_levels(self) -> None:
        """A level must stand out among all the rows, and among those that are left."""
        for sums in (self._all_sums, self._left_sums):
            z = self._z_scores(sums)
            self._levels, self._z = self._levels[z > self._least_z], z[z > self._least_z]

    def _z_scores(self, by_code: Floats) -> Floats:
        inside = self.coded.feature.sums_by_level(by_code).take(self._levels, axis=-1)
        total = by_code.sum(axis=-1, keepdims=True)
        return z_scores(inside, total, self._design_effects[self._levels])

    def _sums_by_code(self, rows: Indices | slice) -> Floats:
        """Return the weights and their squares, of the other rows and of the mistakes."""
        cells, size = self._cells[rows], 2 * self.coded.feature.size
        if self._rows.weights is None:
            sums = [np.bincount(cells, minlength=size)] * 2
        else:
            weights = self._rows.weights[rows]
            sums = [np.bincount(cells, power, size) for power in (weights, weights**2)]
        return np.array(sums, float).reshape(2, 2, -1)

    def _rows_by_level(self, codes: Array) -> Floats:
        feature = self.coded.feature
        return feature.sums_by_level(np.bincount(codes, minlength=feature.size).astype(float))
