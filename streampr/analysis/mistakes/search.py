"""Choosing, from a sample, the slices in which a kind of mistake is clearly more common.

A log in which mistakes have nothing to do with any column shows a pattern in at most 5% of runs.
By Bonferroni's correction, that chance is shared equally among the features of both kinds, and
within each feature among its levels.

The clearest slice is taken first. A further one must also stand out among the rows that the earlier
ones leave, so a city is not listed after the country that it lies in.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streampr.analysis.diagnosis.features import OTHER
from streampr.analysis.mistakes.features import FEWEST_SAMPLED_ROWS, CodedFeature
from streampr.analysis.mistakes.outcomes import MistakeKind
from streampr.analysis.mistakes.significance import design_effect, z_scores
from streampr.analysis.mistakes.survey import RowSample
from streampr.inputs.arrays import Array, Bools, Floats, Indices

_FALSE_PATTERN_RATE = 0.05
"""The share of logs without a pattern that may show one."""
_MOST_PATTERNS = 10
"""Of each kind. A longer list would not be read."""
_MOST_PATTERNS_IN_A_COLUMN = 5
"""So that a year's stormy days leave room for the other columns."""
_PRICE_OF_A_SECOND_END = 6
"""In squared z-scores. A range that gains less from its second end may gain that by chance."""


class CandidatePattern(NamedTuple):
    """A slice that the sample shows to be a pattern, and that is yet to be counted in the log."""

    kind: MistakeKind
    coded: CodedFeature
    level: int

    @property
    def column(self) -> str:
        return self.coded.feature.name

    @property
    def is_missing_value(self) -> bool:
        """Whether the slice is the rows that have no value in the column."""
        return self.coded.feature.levels[self.level] is None

    def condition(self) -> str:
        """Return the SQL that selects the slice's rows."""
        return self.coded.condition(self.level)


class _ClassRows(NamedTuple):
    """The sampled rows of the class in which one kind of mistake happens."""

    places: Indices
    """Where they stand in the sample."""
    is_mistake: Bools
    weights: Floats | None
    """They are 1 on average among the mistakes, and among the right rows."""
    units: Indices | None


def find_candidates(sample: RowSample, features: Sequence[CodedFeature]) -> list[CandidatePattern]:
    """Return the patterns of both kinds, each kind's clearest first."""
    feature_tests = len(MistakeKind) * len(features)
    candidates: list[CandidatePattern] = []
    for kind in MistakeKind:
        rows = _rows_of_class(sample, kind)
        if rows is not None:
            searches = [_FeatureSearch(coded, rows, feature_tests) for coded in features]
            candidates += _pick_patterns(kind, searches, len(rows.places))
    return candidates


def _rows_of_class(sample: RowSample, kind: MistakeKind) -> _ClassRows | None:
    """Return the negatives or the positives, or None if all of them are mistakes, or none is."""
    places = np.flatnonzero(sample.positive == (kind is MistakeKind.MISS))
    is_mistake = sample.is_mistake[places]
    weights = None if sample.weights is None else sample.weights[places]
    masses = np.bincount(is_mistake, weights, minlength=2)  # Of the right rows and the mistakes.
    if not masses.all():
        return None
    if weights is not None:
        mean_weights = masses / np.bincount(is_mistake)
        weights = weights / mean_weights.take(is_mistake.view(np.uint8))
    units = None if sample.units is None else sample.units[places]
    return _ClassRows(places=places, is_mistake=is_mistake, weights=weights, units=units)


def _pick_patterns(
    kind: MistakeKind, searches: list["_FeatureSearch"], row_count: int
) -> Iterator[CandidatePattern]:
    """Yield the clearest level of any feature, take out its rows, and go on with the rest."""
    is_unexplained = np.ones(row_count, bool)
    picks_by_column = Counter[str]()
    while picks_by_column.total() < _MOST_PATTERNS:
        searches = [
            search
            for search in searches
            if search.has_levels and picks_by_column[search.column] < _MOST_PATTERNS_IN_A_COLUMN
        ]
        if not searches:
            return
        best = max(searches, key=_FeatureSearch.best_margin)
        level = best.best_level()
        if best.lacks_design_effect(level):
            best.allow_for_units(level)
            continue  # That may have made another level the clearest.
        yield CandidatePattern(kind=kind, coded=best.coded, level=level)

        picks_by_column[best.column] += 1
        explained = np.flatnonzero(is_unexplained & best.rows_inside(level))
        is_unexplained[explained] = False
        for search in searches:
            search.take_out(explained, is_same_column=search.column == best.column)


class _FeatureSearch:
    """The levels of one feature that may yet become patterns of one kind."""

    def __init__(self, coded: CodedFeature, rows: _ClassRows, feature_tests: int) -> None:
        """Test every level. `feature_tests` is how many such searches share the chance of error."""
        feature = coded.feature
        self.coded = coded
        self.column = feature.name
        self._rows = rows
        self._codes = coded.codes.take(rows.places)
        self._bins = self._codes + feature.code_count * rows.is_mistake.astype(np.intp)
        """Each row's flat index by (right row or mistake, code)."""
        self._all_sums = self._sums_by_code(slice(None))
        self._unexplained_sums = self._all_sums

        is_tested = self._count_by_level(self._codes) >= FEWEST_SAMPLED_ROWS
        if feature.levels[-1] == OTHER:
            is_tested[-1] = False  # The rare values have nothing in common.
        self._levels = np.flatnonzero(is_tested)
        """The levels that are still in the running. `_z` has their z-scores."""
        self._z = np.empty(0)
        risk = _FALSE_PATTERN_RATE / feature_tests / max(len(self._levels), 1)
        self._critical_z = -NormalDist().inv_cdf(risk)
        self._design_effects = np.ones(len(feature.levels))
        self._has_design_effect = np.zeros(len(feature.levels), bool)
        self._keep_significant_levels()

    @property
    def has_levels(self) -> bool:
        """Whether any level is still in the running."""
        return len(self._levels) > 0

    def best_margin(self) -> float:
        """Return how far the best level's evidence exceeds what this many levels call for."""
        return float(self._evidence().max() - self._critical_z**2)

    def best_level(self) -> int:
        """Return the level with the most evidence, and of tied levels the first."""
        return int(self._levels[self._evidence().argmax()])

    def rows_inside(self, level: int) -> Bools:
        """Say which rows of the class have a level."""
        return self.coded.feature.codes_in(level).take(self._codes)

    def lacks_design_effect(self, level: int) -> bool:
        """Say whether the rows have units that a level's z-score does not yet allow for."""
        return self._rows.units is not None and not self._has_design_effect[level]

    def allow_for_units(self, level: int) -> None:
        """Lower a level's z-score for its units, which may put it out of the running.

        That takes a look at every row, so it is done only for a level that has come first.
        """
        rows = self._rows
        assert rows.units is not None
        weights = np.ones(len(rows.units)) if rows.weights is None else rows.weights
        is_inside = self.rows_inside(level)
        self._design_effects[level] = design_effect(is_inside, rows.is_mistake, weights, rows.units)
        self._has_design_effect[level] = True
        self._keep_significant_levels()

    def take_out(self, explained: Indices, *, is_same_column: bool) -> None:
        """Take out the rows that a pattern explains.

        In the pattern's own column, also drop every level that has any of those rows.
        """
        self._unexplained_sums = self._unexplained_sums - self._sums_by_code(explained)
        if is_same_column:
            explained_by_level = self._count_by_level(self._codes[explained])
            self._levels = self._levels[explained_by_level[self._levels] == 0]
        self._keep_significant_levels()

    def _evidence(self) -> Floats:
        """Return z² for each level in the running, less a price for a range that has two ends."""
        feature = self.coded.feature
        if feature.spans is None:
            return self._z**2
        starts, ends = feature.spans[self._levels].T
        has_two_ends = (starts > 0) & (ends < feature.last_code)
        return self._z**2 - np.where(has_two_ends, _PRICE_OF_A_SECOND_END, 0)

    def _keep_significant_levels(self) -> None:
        """Keep the levels that stand out among all rows, and also among the unexplained rows.

        `_z` is left with the z-scores among the unexplained rows.
        """
        for by_code in (self._all_sums, self._unexplained_sums):
            inside = self.coded.feature.sums_by_level(by_code).take(self._levels, axis=-1)
            total = by_code.sum(axis=-1, keepdims=True)
            z = z_scores(inside, total, self._design_effects[self._levels])
            is_significant = z > self._critical_z
            self._levels = self._levels[is_significant]
            self._z = z[is_significant]

    def _sums_by_code(self, rows: Indices | slice) -> Floats:
        """Return some rows' sums by (weights or squared weights, right rows or mistakes, code)."""
        bins = self._bins[rows]
        code_count = self.coded.feature.code_count
        if self._rows.weights is None:
            mass = np.bincount(bins, minlength=2 * code_count)
            squared_weights = mass
        else:
            weights = self._rows.weights[rows]
            mass = np.bincount(bins, weights, minlength=2 * code_count)
            squared_weights = np.bincount(bins, weights**2, minlength=2 * code_count)
        return np.array([mass, squared_weights], float).reshape(2, 2, code_count)

    def _count_by_level(self, codes: Array) -> Floats:
        """Return how many rows each level of the feature has, given the rows' codes."""
        feature = self.coded.feature
        return feature.sums_by_level(np.bincount(codes, minlength=feature.code_count).astype(float))
