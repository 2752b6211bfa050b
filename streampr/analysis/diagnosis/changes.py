"""A finding's effect on AP, worked out in full from the scores in and out of its slice."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

import numpy as np

from streampr.analysis.diagnosis.coded import Strata
from streampr.analysis.diagnosis.conditions import condition_of
from streampr.analysis.diagnosis.immature import LateLabels, with_missing_positives
from streampr.analysis.diagnosis.search import Finding, Kind
from streampr.analysis.diagnosis.slices import Slice
from streampr.analysis.diagnosis.sums import SliceMass
from streampr.analysis.diagnosis.suspicion import roc_auc
from streampr.curves.intervals import Interval
from streampr.inputs.arrays import Floats
from streampr.inputs.keys import Key

_CONFIRMED = 2.5
"""Standard errors. Scores can move in ways that cancel, which the first order does not see."""


@dataclass(frozen=True)
class Change:
    """One cause of a change in the AP of all rows.

    `share`, `before` and `after` are those of the log's own rows. The rows before are those from
    `since` to `start`, and the rows after are those from `start` to `until`.
    """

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
    """The slice's share of the rows, or of their weight, after the change."""
    before: float
    after: float
    """The slice's own figure: its AP at the overall prevalence, its prevalence, or its share."""
    moved: str | None
    """For ranking, whether the scores of the "positives" or of the "negatives" did the most."""
    inside: tuple[float, ...] = field(repr=False)
    outside: tuple[float, ...] = field(repr=False)
    """That figure in each of `Diagnosis.periods`, for the slice and for the rest."""
    condition: str = field(default="", repr=False)
    """The slice as SQL for `where=`. It is empty for a change everywhere."""
    since: datetime | None = field(default=None, repr=False)
    until: datetime | None = field(default=None, repr=False)
    """The starts of the slice's previous and next changes of this kind, if it has any."""
    roc_auc: tuple[float, float] | None = field(default=None, repr=False)
    """The slice's ROC AUC before and after, if only that showed the change. The interval of the
    effect may then hold zero."""


class _Step(NamedTuple):
    """A change whose effect is confirmed."""

    period: int
    effect: float
    error: float
    moved: str | None


def changes_of(
    finding: Finding,
    mass: SliceMass,
    strata: Strata,
    z: float,
    least: float,
    late_labels: LateLabels | None,
) -> Iterator[Change]:
    """Return those of a finding's changes whose effects are `least` or more."""
    kind, part = finding.kind, finding.correction.part
    steps = [
        step for step in _steps(finding, mass, strata, late_labels) if abs(step.effect) >= least
    ]
    return _changes(kind, part, steps, mass.as_logged, strata, z)


def suspected_change(
    part: Slice, start: int, mass: Floats, error: float, strata: Strata, z: float
) -> Change:
    """Return a fall in ROC AUC as a change, given its slice's mass and its effect's error."""
    (earlier, _), (later, rest) = np.add.reduceat(mass, [0, start])
    otherwise = at_prevalence(earlier, later.sum(axis=1))
    value, value_otherwise = (strata.cells.parts(*(own + rest))[0] for own in (later, otherwise))
    step = _Step(start, effect=float(value - value_otherwise), error=error, moved="positives")
    [change] = _changes("ranking", part, [step], mass, strata, z)
    return replace(change, roc_auc=(roc_auc(earlier), roc_auc(later)))


def _changes(
    kind: Kind, part: Slice, steps: list[_Step], mass: Floats, strata: Strata, z: float
) -> Iterator[Change]:
    """Yield a slice's steps with its figures, given its mass as it was logged."""
    edges = [0, *(step.period for step in steps)]
    starts = [None, *(strata.periods[step.period] for step in steps), None]
    stretches = np.add.reduceat(mass, edges)
    totals = mass.sum(axis=(0, 1, 3))
    inside, outside = _figures(kind, mass, totals, strata).T.tolist()
    figures = _figures(kind, stretches, totals, strata)[:, 0].tolist()
    for at, step in enumerate(steps, 1):
        yield Change(
            start=strata.periods[step.period],
            where=strata.slices.where(part),
            kind=kind,
            effect=step.effect,
            effect_interval=(step.effect - z * step.error, step.effect + z * step.error),
            share=float(stretches[at, 0].sum() / stretches[at].sum()),
            before=figures[at - 1],
            after=figures[at],
            moved=step.moved,
            inside=tuple(inside),
            outside=tuple(outside),
            condition=condition_of(part, strata.slices),
            since=starts[at - 1],
            until=starts[at + 1],
        )


def _steps(
    finding: Finding, mass: SliceMass, strata: Strata, late_labels: LateLabels | None
) -> Iterator[_Step]:
    """Yield the steps of a finding that hold when their effects are worked out in full."""
    kind, edges, factors = finding.kind, finding.edges, finding.correction.factors
    stretches = np.add.reduceat(mass.corrected, edges[:-1])
    as_logged = np.add.reduceat(mass.as_logged, edges[:-1])
    totals = as_logged.sum(axis=(0, 1, 3))
    moves = np.diff(_figures(kind, stretches, totals, strata)[:, 0])
    logged_moves = np.diff(_figures(kind, as_logged, totals, strata)[:, 0])
    for at, (first_order, error) in enumerate(finding.effects, 1):
        if kind != "ranking" and not moves[at - 1] * logged_moves[at - 1] > 0:
            continue  # The log does not show it. It only makes up for the earlier findings.
        # A flood of negatives lowers the prevalence too, and late labels do not explain that.
        loses_positives = kind == "prevalence" and moves[at - 1] < 0 and np.all(factors[1] == 1)
        if loses_positives and strata.is_immature(edges[at]):
            continue
        earlier, (later, rest) = stretches[at - 1, 0], stretches[at]
        sizes = [each.sum(axis=1, keepdims=True) for each in (earlier, later)]
        # What the slice's later rows would have been without the change.
        if kind == "ranking":
            otherwise = np.where(sizes[0] > 0, earlier * sizes[1] / sizes[0], later)
            if late_labels is not None:
                negatives = mass.corrected[:, 0, 1].sum(axis=-1)
                share = late_labels.gained_shares(negatives, edges)[at - 1]
                otherwise[1] = with_missing_positives(otherwise[1], later[0], share)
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
        if kind == "ranking" and effect > 0 and strata.is_immature(edges[at]):
            continue  # Where flagged rows get their labels first, young rows look better.
        if abs(effect) > _CONFIRMED * error:
            moved_class = None
            if by_class is not None:
                moved_class = ("positives", "negatives")[np.argmax(by_class * effect)]
            yield _Step(period=edges[at], effect=effect, error=error, moved=moved_class)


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
