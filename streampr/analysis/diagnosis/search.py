"""Choosing the slice, the kind and the starts that best explain what has changed."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from streampr import threads
from streampr.analysis.diagnosis.coded import Strata
from streampr.analysis.diagnosis.shifts import shifts_in, sides, spread_of, z_limit
from streampr.analysis.diagnosis.slices import FEWEST_ROWS
from streampr.analysis.diagnosis.sums import Correction, Moments, PeriodSums
from streampr.inputs.arrays import Bools, Floats, Indices

Kind = Literal["ranking", "prevalence", "mix"]
FALSE_FINDINGS = 0.05
"""The most that the chance may be of any change being found in a log that has none."""
_RISKS: dict[Kind, float] = {"mix": 0.1, "prevalence": 0.2, "ranking": 0.7}
"""Their shares of it. Each kind can pass for those after it, and so comes before them."""
_CLEAR = 3.0
"""Standard errors, for what only has to confirm a finding."""
_BLOCK = 1 << 15
PER_COLUMN = 0.95
"""A slice has to be clearly stronger than its parent, as some child always is by chance."""
_AS_STRONG = 0.9
_POWER = 0.8


class SliceTest(NamedTuple):
    """By slice and start."""

    strength: Floats
    z: Floats
    """Zero where the change could not matter."""
    effect: Floats
    """On overall AP, to first order."""
    error: Floats


class Finding(NamedTuple):
    kind: Kind
    number: int
    """The slice's."""
    edges: list[int]
    """The periods at which the stretches between its changes begin, and the end of the last."""
    effects: list[tuple[float, float]]
    """Of each change, to first order, with its standard error."""
    correction: Correction


class ChangeSearch:
    def __init__(
        self, strata: Strata, sums: PeriodSums, searched: int, value: float, min_change: float
    ) -> None:
        """Take the sums of some of the slices that are `searched`, and the overall AP."""
        self._strata, self._searched, self._value = strata, searched, value
        self.sums, self._numbers, self._moments = sums, sums.numbers, sums.moments
        self._least = min_change / 2  # A first-order effect may be too low.
        self._spreads = spread_of(self._moments.at(0))

    def suspects(self) -> dict[int, float]:
        """Return the slices that show a change of any kind, with its strength."""
        strengths = np.max([*self._strongest.values()], axis=0)
        return {int(self._numbers[at]): strengths[at] for at in np.flatnonzero(strengths)}

    def best(self, done: set[tuple[Kind, int]]) -> Finding | None:
        """Return the strongest finding, apart from some kinds in some slices."""
        chosen, size, numbers = None, 0.0, self._numbers
        for kind, strongest in self._strongest.items():
            strengths = strongest * ~np.isin(numbers, [at for each, at in done if each == kind])
            if strengths.any():
                best = np.argmax(strengths * PER_COLUMN ** self._strata.slices.depths(numbers))
                finding = self._finding(kind, int(numbers[best]))
                effect = max(abs(effect) for effect, _ in finding.effects)
                if chosen is None or effect > 1.5 * size:  # Too large to be due to the other.
                    chosen, size = finding, effect
        return chosen

    def refitted(self, finding: Finding) -> Finding:
        """Return an earlier finding, less what it had taken for its own of the later ones."""
        if finding.kind != "ranking":
            return finding
        edges, effects = finding.edges, []
        for before, start, end, (effect, error) in zip(
            edges, edges[1:], edges[2:], finding.effects, strict=False
        ):
            left = self._evidence("ranking", np.array([finding.number]), before, end).effect
            effects.append((effect + float(left[0, start - before - 1]), error))
        return finding._replace(effects=effects)

    def ranking_error(self, number: int, start: int) -> float:
        """Return the standard error of the effect of a change in a slice's ranking."""
        errors = self._evidence("ranking", np.array([number]), 0, self._strata.count).error
        return float(errors[0, start - 1])

    def detectable(self) -> float:
        """Return the least change in ranking, everywhere, that four of five searches would find."""
        errors = self._evidence("ranking", np.array([0]), 0, self._strata.count).error
        z = self._bar("ranking") + NormalDist().inv_cdf(_POWER)
        return float(z * errors[errors > 0].min()) if errors.any() else math.nan

    @cached_property
    def _strongest(self) -> dict[Kind, Floats]:
        """Each slice's strength at its best start."""
        count = self._strata.count
        return {kind: self._strengths(kind, self._numbers, 0, count).max(axis=1) for kind in _RISKS}

    def _bar(self, kind: Kind) -> float:
        risk = FALSE_FINDINGS * _RISKS[kind] / self._searched / (self._strata.count - 1)
        # The test of ranking has two degrees of freedom, one for each class.
        return (
            math.sqrt(-2 * math.log(risk)) if kind == "ranking" else -NormalDist().inv_cdf(risk / 2)
        )

    def _strengths(self, kind: Kind, numbers: Indices, start: int, end: int) -> Floats:
        """Return the strength at each start, or zeros for a slice that shows no change."""
        size = max(_BLOCK // (end - start) // (1 if self._moments.by_bucket is None else 8), 1)
        strengths = np.zeros((len(numbers), end - start - 1))

        @np.errstate(all="ignore")
        def fill(at: int) -> None:
            places = at + np.flatnonzero(self._may_show(kind, numbers[at : at + size], start, end))
            if len(places):
                evidence = self._evidence(kind, numbers[places], start, end)
                shown = (evidence.z >= self._bar(kind)).any(axis=1, keepdims=True)
                strengths[places] = evidence.strength * shown

        list(threads.ahead(fill, range(0, len(numbers), size)))
        return strengths

    def _may_show(self, kind: Kind, numbers: Indices, start: int, end: int) -> Bools:
        """Say which slices pass by sampling error alone. No other can pass the whole test."""
        own, every = self._of(numbers, start, end, self._moments._replace(by_bucket=None))
        positives, negatives = own.at((slice(None), 0)), own.at((slice(None), 1))
        if kind == "ranking":
            limits = z_limit(own, self._spreads).sum(axis=1)
        elif kind == "prevalence":
            limits = z_limit(_share(positives, negatives))
        else:
            limits = z_limit(_share(negatives, every.at((slice(None), 1)).less(negatives)))
        passes: Bools = limits.max(axis=1) >= self._bar(kind) ** 2
        return passes

    def _of(
        self, numbers: Indices, start: int, end: int, moments: Moments
    ) -> tuple[Moments, Moments]:
        """Return the moments of some slices, and of all rows, in some periods."""
        places, periods = self._numbers.searchsorted(numbers), (slice(None), slice(start, end))
        return moments.at((places, *periods)), moments.at((slice(0, 1), *periods))

    def _finding(self, kind: Kind, number: int) -> Finding:
        numbers, count = np.array([number]), self._strata.count

        def starts_within(start: int, end: int) -> Iterator[int]:
            if end - start > 1 and (strengths := self._strengths(kind, numbers, start, end)).any():
                best, is_first = int(strengths.argmax()), end - start == count
                # A further change is left to another slice that shows it better.
                rivals = self._strengths(kind, numbers if is_first else self._numbers, start, end)
                if strengths.max() >= _AS_STRONG * rivals[:, best].max():
                    middle = start + 1 + best
                    yield from (*starts_within(start, middle), middle, *starts_within(middle, end))

        edges, effects = [0, *starts_within(0, count), count], []
        for at in range(1, len(edges) - 1):  # Each start is settled between its neighbours.
            evidence = self._evidence(kind, numbers, edges[at - 1], edges[at + 1])
            best = (
                int(evidence.strength.argmax())
                if evidence.strength.any()
                else edges[at] - edges[at - 1] - 1
            )
            edges[at] = edges[at - 1] + 1 + best
            effects.append((float(evidence.effect[0, best]), float(evidence.error[0, best])))
        return Finding(kind, number, edges, effects, self._correction(kind, number, edges))

    def _correction(self, kind: Kind, number: int, edges: list[int]) -> Correction:
        own, whole = self._of(np.array([number]), 0, self._strata.count, self._moments)
        w, wx, every = (
            np.add.reduceat(each[0], edges[:-1], axis=-1) for each in (own.w, own.wx, whole.w)
        )
        factors, shifts = np.ones_like(w), np.zeros_like(w)
        if kind == "ranking":
            shifts = np.nan_to_num(wx / w - (wx / w)[:, :1])
        elif kind == "mix":
            factors[:] = _levelling(w[1] / (every[1] - w[1]))
        else:  # The class whose share of the slice has moved the more is what has changed.
            moved = (
                np.ptp(np.log((w + 1) / (every - w + 1)), axis=1).argmax()
                if w[1, 0] < every[1, 0]
                else 0
            )
            factors[moved] = _levelling(w[moved] / w[1 - moved])
        lengths = [end - start for start, end in pairwise(edges)]
        by_period = (np.repeat(each, lengths, axis=1) for each in (factors, shifts))
        return Correction(self._strata.slices[number], *by_period)

    def _evidence(self, kind: Kind, numbers: Indices, start: int, end: int) -> SliceTest:
        tests: dict[Kind, Callable[[Moments, Moments], SliceTest]] = {
            "mix": self._of_mix,
            "prevalence": self._of_prevalence,
            "ranking": self._of_ranking,
        }
        own, every = self._of(numbers, start, end, self._moments)
        return SliceTest(*map(np.nan_to_num, tests[kind](own, every)))

    def _of_ranking(self, own: Moments, every: Moments) -> SliceTest:
        shifts, shares = shifts_in(own, self._spreads), sides(own.w)[1] / sides(every.w)[1]
        effects, errors = (np.nan_to_num(shares * each) for each in (shifts.size, shifts.error))
        matters = np.abs(effects).sum(axis=1) >= self._least
        strength, z, error = (
            np.hypot(a[:, 0], a[:, 1]) for a in (shifts.plain_z, shifts.z, errors)
        )
        return SliceTest(strength, z * matters, effects.sum(axis=1), error)

    def _of_prevalence(self, own: Moments, every: Moments) -> SliceTest:
        shifts = shifts_in(_share(own.at((slice(None), 0)), own.at((slice(None), 1))))
        w, wx = sides(own.w), sides(own.wx)
        gained = w[1, :, 0] - w[1, :, 1] * w[0, :, 0] / w[0, :, 1]
        worth = wx[:, :, 0].sum(axis=0) / w[:, :, 0].sum(axis=0) - self._value
        effect = gained * worth / np.maximum(sides(every.w)[1, :, 0], -gained)
        # A flood of negatives matters by their own parts, whatever the slice's positives are worth.
        flood = (
            (1 - w[0, :, 1] / w[0, :, 0] * w[1, :, 0] / w[1, :, 1])
            * wx[1, :, 1]
            / sides(every.w)[1, :, 1]
        )
        effect = np.where(np.abs(flood) > np.abs(effect), flood, effect)
        # The side with fewer positives would have had enough, at the prevalence of the other.
        expected = (w[:, :, 0] / w.sum(axis=2)).max(axis=0) * w.sum(axis=2).min(axis=0)
        rows = expected * (own.w[:, 0].sum(axis=-1) / own.ww[:, 0].sum(axis=-1))[:, None]
        matters = (np.abs(effect) >= self._least) & (rows >= FEWEST_ROWS)
        return SliceTest(
            shifts.plain_z, shifts.z * matters, effect, np.abs(effect / shifts.size) * shifts.error
        )

    def _of_mix(self, own: Moments, every: Moments) -> SliceTest:
        rest = every.less(own)
        positives, negatives = (
            shifts_in(_share(own.at((slice(None), c)), rest.at((slice(None), c)))) for c in (0, 1)
        )
        together = (positives.size * negatives.size > 0) & (positives.plain_z >= _CLEAR)
        # What a row of the slice does to AP beyond one of the rest, on the side that has more.
        totals = sides(every.w)
        scale, centre = totals.sum(axis=2, keepdims=True) / totals, np.array([[self._value], [0]])
        gap, variance = np.zeros((2, 2, *negatives.size.shape))
        for sign, part in ((1, own), (-1, rest)):
            w, wx, ww, wwx, wwxx = (sides(getattr(part, name)) for name in Moments._fields[:5])
            rows = w.sum(axis=2)
            gap += sign * ((wx - centre * w) * scale).sum(axis=2) / rows
            variance += ((wwxx - 2 * centre * wwx + centre**2 * ww) * scale**2).sum(
                axis=2
            ) / rows**2
        is_later = np.isnan(variance[0]) | (variance[0] > 4 * variance[1])
        gap, error = (np.where(is_later, each[1], each[0]) for each in (gap, np.sqrt(variance)))
        effect = negatives.size * gap
        matters = together & (np.abs(effect) >= self._least) & (np.abs(gap) >= _CLEAR * error)
        # Of two slices that are each other's rest, the one that grew is named.
        strength = negatives.plain_z * (1 + 1e-6 * np.sign(negatives.size))
        return SliceTest(
            strength,
            negatives.z * matters,
            effect,
            np.hypot(negatives.size * error, gap * negatives.error),
        )


def _share(hits: Moments, misses: Moments) -> Moments:
    """Return the moments of a value that is 1 for some rows and 0 for others."""
    by_bucket = None
    if hits.by_bucket is not None and misses.by_bucket is not None:
        by_bucket = np.array([hits.by_bucket[0] + misses.by_bucket[0], hits.by_bucket[0]])
    return Moments(hits.w + misses.w, hits.w, hits.ww + misses.ww, hits.ww, hits.ww, by_bucket)


def _levelling(odds: Floats) -> Floats:
    """Return the factors that bring all odds down to the lowest."""
    factors: Floats = np.nan_to_num(np.nanmin(odds) / odds, nan=1.0)
    return factors
