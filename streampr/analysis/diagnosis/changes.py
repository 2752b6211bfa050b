"""A finding's effect on AP, worked out in full from the scores in and out of its slice."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

from streampr.analysis.diagnosis.coded import Strata
from streampr.analysis.diagnosis.search import Finding, Kind
from streampr.curves.intervals import Interval
from streampr.inputs.arrays import Floats
from streampr.inputs.keys import Key

_CONFIRMED = 2.5
"""Standard errors. Scores can move in ways that cancel, which the first order does not see."""


@dataclass(frozen=True)
class Change:
    """One cause of a change in the AP of all rows."""

    start: datetime
    """That of the first period that has it."""
    where: dict[str, Key]
    """The slice, as columns and their values. It is empty for a change everywhere."""
    kind: Kind
    """It is "ranking" if the model scores the slice's rows better or worse, "prevalence" if
    positives are more or less common there, and "mix" if the slice itself is."""
    effect: float
    """How far it moved the AP of all rows, from its start until the slice's next change."""
    effect_interval: Interval
    share: float
    """The slice's share of the rows, or of their weight, from the start on."""
    before: float
    after: float
    """The slice's own figure: its AP at the overall prevalence, its prevalence, or its share."""
    moved: str | None
    """For ranking, whether the scores of the "positives" or of the "negatives" did the most."""
    inside: tuple[float, ...] = field(repr=False)
    outside: tuple[float, ...] = field(repr=False)
    """That figure in each of `Diagnosis.periods`, for the slice and for the rest."""


def changes_of(finding: Finding, mass: Floats, strata: Strata, z: float) -> Iterator[Change]:
    """Yield a finding's changes, given the mass by period, side of its slice, class and cell."""
    kind, edges, (part, factors, _) = finding.kind, finding.edges, finding.correction
    stretches = np.add.reduceat(mass, edges[:-1])
    totals = mass.sum(axis=(0, 1, 3))
    inside, outside = (tuple(each.tolist()) for each in _figures(kind, mass, totals, strata).T)
    figures = _figures(kind, stretches, totals, strata)[:, 0].tolist()
    for at, (first_order, error) in enumerate(finding.effects, 1):
        earlier, (later, rest) = stretches[at - 1, 0], stretches[at]
        sizes = [each.sum(axis=1, keepdims=True) for each in (earlier, later)]
        # What the slice's later rows would have been without the change.
        if kind == "ranking":
            otherwise = np.where(sizes[0] > 0, earlier * sizes[1] / sizes[0], later)
        else:
            ratios = (factors[:, edges[at]] / factors[:, edges[at - 1]])[:, None]
            moved = int(np.argmax(np.abs(np.log(ratios))))
            same = (
                sizes[1][1 - moved] / sizes[0][1 - moved]
                if kind == "prevalence"
                else rest.sum() / stretches[at - 1, 1].sum()
            )
            otherwise = np.where(np.isfinite(ratios), later * ratios, earlier * same)
        values = [strata.cells.parts(*(each + rest))[0] for each in (later, otherwise)]
        effect, by_class = float(values[0] - values[1]), None
        if kind == "ranking":
            # Other findings may account for some of the difference, or for most.
            by_class = ((later - otherwise) * strata.parts).sum(axis=1) / (later + rest).sum(axis=1)
            explained = float(by_class.sum()) - first_order
            if abs(explained) > abs(effect) / 2:
                continue
            effect -= explained
        scale = abs(effect / first_order) if first_order else np.nan
        error *= max(scale, 1) if kind == "ranking" else scale
        if abs(effect) > _CONFIRMED * error:
            yield Change(
                strata.periods[edges[at]],
                strata.slices.where(part),
                kind,
                effect,
                (effect - z * error, effect + z * error),
                float(later.sum() / (later + rest).sum()),
                figures[at - 1],
                figures[at],
                None
                if by_class is None
                else ("positives", "negatives")[np.argmax(by_class * effect)],
                inside,
                outside,
            )


def at_prevalence(mass: Floats, totals: Floats) -> Floats:
    """Return mass by class and cell, on the last two axes, scaled to each class's total."""
    scaled: Floats = mass / mass.sum(axis=-1, keepdims=True) * totals[:, None]
    return scaled


def _figures(kind: Kind, mass: Floats, totals: Floats, strata: Strata) -> Floats:
    if kind == "ranking":
        return strata.cells.parts(*np.moveaxis(at_prevalence(mass, totals), -2, 0))[0]
    rows = mass.sum(axis=(2, 3))
    figures: Floats = (
        rows / rows.sum(axis=1, keepdims=True)
        if kind == "mix"
        else mass[:, :, 0].sum(axis=-1) / rows
    )
    return figures
