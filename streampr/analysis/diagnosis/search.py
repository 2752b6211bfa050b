"""Choosing the slice, the kind and the starts that best explain what has changed.

`causes.py` makes a `ChangeSearch` for each chunk of slices, in each of its rounds. A *finding* is
one slice's changes of one kind, whose effects are so far known only to first order.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streampr import threads
from streampr.analysis.diagnosis.evidence import ChangeKind, ChangeTests, Evidence
from streampr.analysis.diagnosis.moments import Moments
from streampr.analysis.diagnosis.slices import WHOLE_LOG_NUMBER
from streampr.analysis.diagnosis.space import NEGATIVES, POSITIVES, SearchSpace
from streampr.analysis.diagnosis.sums import Correction, PeriodSums
from streampr.inputs.arrays import Bools, Floats, Indices

FALSE_FINDING_RATE = 0.05
"""The most that the chance may be of any change being found in a log that has none."""
DISCOUNT_PER_COLUMN = 0.95
"""A slice's strength is multiplied by this for each column that it names. It has to be clearly
stronger than its parent, as some child always is a little stronger by chance."""

_RISK_SHARES: dict[ChangeKind, float] = {"mix": 0.1, "prevalence": 0.2, "ranking": 0.7}
"""Each kind's share of `FALSE_FINDING_RATE`. The order matters: a change of one kind can pass for
the kinds after it, and so is looked for before them."""
_TOO_LARGE_TO_BE_DUE = 1.5
"""A later kind wins only with so many times the effect, which the earlier kind cannot explain."""
_NEARLY_AS_STRONG = 0.9
"""A slice claims a further change only if it has this share of the best slice's strength there."""
_POWER = 0.8
"""The chance of finding a change that is said to be detectable. This is the customary power."""
_BLOCK_SIZE = 1 << 15
"""The slices times the periods that a thread tests at once. More would take more memory, and fewer
would spend more of the time in Python."""
_BLOCK_DIVISOR_WITH_UNITS = 8
"""With units a block has so many times fewer slices, as each also has its sums by bucket."""


class Effect(NamedTuple):
    """How far a change moved the AP of all rows."""

    size: float
    error: float
    """The standard error of the size."""


class Finding(NamedTuple):
    """One or more changes of one kind in one slice."""

    kind: ChangeKind
    slice_number: int
    edges: list[int]
    """The periods that bound its stretches: 0, the start of each change, and the period count."""
    effects: list[Effect]
    """The effect of each change, to first order."""
    correction: Correction
    """What takes these changes out of the rows."""


class _PeriodRange(NamedTuple):
    """The periods from `first` up to but without `end`. A test sees only these."""

    first: int
    end: int

    @property
    def length(self) -> int:
        return self.end - self.first

    def start_at(self, index: int) -> int:
        """Return the period that an index on a test's axis of starts stands for."""
        return self.first + 1 + index

    def index_of(self, start: int) -> int:
        """Return the index of a period on a test's axis of starts."""
        return start - self.first - 1


class ChangeSearch:
    """Looks for changes in the sums of one chunk of slices."""

    def __init__(
        self,
        space: SearchSpace,
        sums: PeriodSums,
        *,
        searched_count: int,
        average_precision: float,
        min_change: float,
    ) -> None:
        """Take the sums of a pass that has run.

        Args:
            space: The slices and the periods.
            sums: The sums of the slices to test.
            searched_count: The number of slices in all chunks, which share the chance of an error.
            average_precision: The AP of all rows.
            min_change: The least effect that will be reported.
        """
        self.sums = sums
        self._space = space
        self._searched_count = searched_count
        self._numbers = sums.numbers
        self._moments = sums.moments
        self._all_periods = _PeriodRange(0, space.period_count)
        self._tests = ChangeTests(
            average_precision=average_precision,
            least_effect=min_change / 2,  # A first-order effect may be too low.
            least_row_variances=self._moments.of_whole_log().row_variance(),
        )

    def strengths_of_changed_slices(self) -> dict[int, float]:
        """Return the strength of each slice that shows a change of any kind, by its number."""
        strengths = np.max(list(self._best_strengths.values()), axis=0)
        return {int(self._numbers[place]): strengths[place] for place in np.flatnonzero(strengths)}

    def best_finding(self, earlier: Sequence[Finding]) -> Finding | None:
        """Return the best finding that does not have the slice and the kind of an earlier one."""
        best = None
        best_effect = 0.0
        for kind, strengths in self._best_strengths.items():
            taken = [finding.slice_number for finding in earlier if finding.kind == kind]
            strengths = np.where(np.isin(self._numbers, taken), 0, strengths)
            if not strengths.any():
                continue
            discounts = DISCOUNT_PER_COLUMN ** self._space.slices.depths(self._numbers)
            number = int(self._numbers[np.argmax(strengths * discounts)])
            finding = self._fit_finding(kind, number)
            largest_effect = max(abs(effect.size) for effect in finding.effects)
            if best is None or largest_effect > _TOO_LARGE_TO_BE_DUE * best_effect:
                best = finding
                best_effect = largest_effect
        return best

    def refitted(self, finding: Finding) -> Finding:
        """Return an earlier finding of ranking without the effects of later, overlapping findings.

        Its correction took out all that its slice showed, and the later corrections took out their
        part again. So the slice now shows that part with the opposite sign, and it is added back.
        """
        if finding.kind != "ranking":
            return finding
        numbers = np.array([finding.slice_number])
        effects = []
        for change, effect in enumerate(finding.effects):
            first, start, end = finding.edges[change : change + 3]
            periods = _PeriodRange(first, end)
            [residuals] = self._evidence("ranking", numbers, periods).effect
            residual = float(residuals[periods.index_of(start)])
            effects.append(effect._replace(size=effect.size + residual))
        return finding._replace(effects=effects)

    def ranking_error(self, number: int, start: int) -> float:
        """Return the standard error of the effect of a change in a slice's ranking."""
        [errors] = self._evidence("ranking", np.array([number]), self._all_periods).error
        return float(errors[self._all_periods.index_of(start)])

    def detectable_effect(self) -> float:
        """Return the least change in ranking, everywhere, that four of five searches would find.

        That is (critical z + z of the power) * standard error, at the start with the least error.
        It is NaN if no start can be tested.
        """
        errors = self._evidence("ranking", np.array([WHOLE_LOG_NUMBER]), self._all_periods).error
        if not errors.any():
            return math.nan
        z = self._critical_z("ranking") + NormalDist().inv_cdf(_POWER)
        return float(z * errors[errors > 0].min())

    @cached_property
    def _best_strengths(self) -> dict[ChangeKind, Floats]:
        """For each kind, each slice's strength at its best start."""
        return {
            kind: self._strengths(kind, self._numbers, self._all_periods).max(axis=1)
            for kind in _RISK_SHARES
        }

    def _critical_z(self, kind: ChangeKind) -> float:
        """Return the significant z, with Bonferroni's correction for kinds, slices and starts."""
        start_count = self._space.period_count - 1
        risk = FALSE_FINDING_RATE * _RISK_SHARES[kind] / self._searched_count / start_count
        if kind == "ranking":
            # z² is chi-squared with a degree of freedom for each class. Its tail is exp(-z² / 2).
            return math.sqrt(-2 * math.log(risk))
        return -NormalDist().inv_cdf(risk / 2)  # Two-sided.

    def _strengths(self, kind: ChangeKind, numbers: Indices, periods: _PeriodRange) -> Floats:
        """Return strengths by (slice, start). A slice that is nowhere significant has zeros."""
        block_size = _BLOCK_SIZE // periods.length
        if self._moments.by_bucket is not None:
            block_size //= _BLOCK_DIVISOR_WITH_UNITS
        block_size = max(block_size, 1)
        strengths = np.zeros((len(numbers), periods.length - 1))

        @np.errstate(all="ignore")  # Each thread has its own setting.
        def fill_block(first: int) -> None:
            block = numbers[first : first + block_size]
            places = first + np.flatnonzero(self._may_be_significant(kind, block, periods))
            if len(places):
                evidence = self._evidence(kind, numbers[places], periods)
                is_significant = (evidence.z >= self._critical_z(kind)).any(axis=1, keepdims=True)
                strengths[places] = np.where(is_significant, evidence.strength, 0)

        list(threads.ahead(fill_block, range(0, len(numbers), block_size)))
        return strengths

    def _may_be_significant(
        self, kind: ChangeKind, numbers: Indices, periods: _PeriodRange
    ) -> Bools:
        """Say which slices pass by sampling error alone. No other slice can pass the whole test."""
        without_buckets = self._moments._replace(by_bucket=None)
        inside, whole = self._select(without_buckets, numbers, periods)
        return self._tests.highest_squared_z(kind, inside, whole) >= self._critical_z(kind) ** 2

    def _evidence(self, kind: ChangeKind, numbers: Indices, periods: _PeriodRange) -> Evidence:
        inside, whole = self._select(self._moments, numbers, periods)
        return self._tests.evidence(kind, inside, whole)

    def _select(
        self, moments: Moments, numbers: Indices, periods: _PeriodRange
    ) -> tuple[Moments, Moments]:
        """Return the moments of some slices, and those of all rows, in some periods."""
        places = self._numbers.searchsorted(numbers)
        in_periods = moments.at(np.s_[:, :, periods.first : periods.end])
        return in_periods.at(places), in_periods.of_whole_log()

    def _fit_finding(self, kind: ChangeKind, number: int) -> Finding:
        """Return all the changes of one kind in a slice that is known to have at least one."""
        starts = self._find_starts(kind, number, self._all_periods)
        edges = [0, *starts, self._space.period_count]
        effects = []
        # A start may have been placed while other changes were in view. So each is placed again,
        # between its two neighbours.
        for edge in range(1, len(edges) - 1):
            periods = _PeriodRange(edges[edge - 1], edges[edge + 1])
            evidence = self._evidence(kind, np.array([number]), periods)
            if evidence.strength.any():
                edges[edge] = periods.start_at(int(evidence.strength.argmax()))
            index = periods.index_of(edges[edge])
            effects.append(Effect(evidence.effect.item(0, index), evidence.error.item(0, index)))
        return Finding(
            kind=kind,
            slice_number=number,
            edges=edges,
            effects=effects,
            correction=self._correction(kind, number, edges),
        )

    def _find_starts(self, kind: ChangeKind, number: int, periods: _PeriodRange) -> list[int]:
        """Return the starts of a slice's changes within some periods, by binary segmentation.

        That takes the strongest start, and then searches the periods on each side of it.
        """
        if periods.length < 2:
            return []
        [strengths] = self._strengths(kind, np.array([number]), periods)
        if not strengths.any():
            return []
        best = int(strengths.argmax())
        if periods != self._all_periods:
            # A further change is left to another slice that shows it better.
            strongest_rival = self._strengths(kind, self._numbers, periods)[:, best].max()
            if strengths[best] < _NEARLY_AS_STRONG * strongest_rival:
                return []
        start = periods.start_at(best)
        earlier_starts = self._find_starts(kind, number, _PeriodRange(periods.first, start))
        later_starts = self._find_starts(kind, number, _PeriodRange(start, periods.end))
        return [*earlier_starts, start, *later_starts]

    def _correction(self, kind: ChangeKind, number: int, edges: list[int]) -> Correction:
        """Return the correction that makes a slice's stretches alike in what has changed."""
        inside, whole = self._select(self._moments, np.array([number]), self._all_periods)
        # All the arrays below have the axes (class, stretch).
        [mass] = np.add.reduceat(inside.w, edges[:-1], axis=-1)
        [influence] = np.add.reduceat(inside.wx, edges[:-1], axis=-1)
        [whole_mass] = np.add.reduceat(whole.w, edges[:-1], axis=-1)
        rest_mass = whole_mass - mass

        factors = np.ones_like(mass)
        shifts = np.zeros_like(mass)
        if kind == "ranking":
            means = influence / mass
            shifts = np.nan_to_num(means - means[:, :1])  # Back to the means of the first stretch.
        elif kind == "mix":
            factors[:] = _factors_to_lowest(mass[NEGATIVES] / rest_mass[NEGATIVES])
        else:
            moved = _class_that_moved(mass, rest_mass)
            other = NEGATIVES if moved == POSITIVES else POSITIVES
            factors[moved] = _factors_to_lowest(mass[moved] / mass[other])

        stretch_lengths = np.diff(edges)
        return Correction(
            slice_=self._space.slices[number],
            weight_factors=np.repeat(factors, stretch_lengths, axis=1),
            influence_shifts=np.repeat(shifts, stretch_lengths, axis=1),
        )


def critical_z_among(slice_count: int) -> float:
    """Return the significant z of a one-sided test, with Bonferroni's correction for the slices."""
    return -NormalDist().inv_cdf(FALSE_FINDING_RATE / slice_count)


def _class_that_moved(mass: Floats, rest_mass: Floats) -> int:
    """Return the class whose gain or loss has changed a slice's prevalence.

    It is the class whose log odds of being in the slice vary the more between the stretches. The
    arrays have the axes (class, stretch).
    """
    if not rest_mass[NEGATIVES, 0] > 0:
        return POSITIVES  # The first stretch has no rest to compare with, as for the whole log.
    log_odds = np.log((mass + 1) / (rest_mass + 1))  # One more row keeps an empty class finite.
    return int(np.ptp(log_odds, axis=1).argmax())


def _factors_to_lowest(odds: Floats) -> Floats:
    """Return the factors that bring all odds down to the lowest. For 0 / 0 the factor is 1."""
    factors: Floats = np.nan_to_num(np.nanmin(odds) / odds, nan=1.0)
    return factors
