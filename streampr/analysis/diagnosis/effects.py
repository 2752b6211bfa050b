"""A finding's effects on AP, worked out in full from the scores in and out of its slice.

The search knows an effect only to first order. Here it is the AP of all rows in the stretch after a
change, less the AP that they would have had without the change. The slice's mass as it would have
been is the *counterfactual*. `causes.py` reports only the changes that this confirms.
"""

from typing import NamedTuple

import numpy as np

from streampr.analysis.diagnosis.evidence import ChangeKind
from streampr.analysis.diagnosis.immature import LateLabels, with_missing_positives
from streampr.analysis.diagnosis.search import Effect, Finding
from streampr.analysis.diagnosis.space import (
    INSIDE,
    NEGATIVES,
    OUTSIDE,
    POSITIVES,
    SearchSpace,
    at_prevalence,
)
from streampr.analysis.diagnosis.sums import SliceMass
from streampr.inputs.arrays import Floats

_CONFIRMING_Z = 2.5
"""The standard errors that a full effect must exceed. Scores can move in ways that cancel, which
the first order does not see."""
_CLASS_NAMES = {POSITIVES: "positives", NEGATIVES: "negatives"}


class Step(NamedTuple):
    """One change of a finding, with its full effect."""

    start: int
    effect: Effect
    moved: str | None
    """For ranking, whether the scores of the "positives" or of the "negatives" did the most."""

    def grown_by(self, amount: float) -> "Step":
        return self._replace(effect=Effect(self.effect.size + amount, self.effect.error))


class _RankingShift(NamedTuple):
    """What a slice's other scores from one start on do to AP, whatever has caused them."""

    effect: float
    class_effects: Floats
    """Each class's part in the effect, to first order."""


class MassAroundChange(NamedTuple):
    """The mass in the stretches before and after one change, with the axes (class, cell)."""

    earlier: Floats
    later: Floats
    """These two are the slice's own."""
    earlier_rest: Floats
    later_rest: Floats

    @staticmethod
    def from_mass(by_stretch: Floats, change: int) -> "MassAroundChange":
        """Take them from mass by (stretch, side, class, cell). Change 0 ends the first stretch."""
        return MassAroundChange(
            earlier=by_stretch[change, INSIDE],
            later=by_stretch[change + 1, INSIDE],
            earlier_rest=by_stretch[change, OUTSIDE],
            later_rest=by_stretch[change + 1, OUTSIDE],
        )

    def effect(self, counterfactual: Floats, space: SearchSpace) -> float:
        """Return the AP of all later rows, less their AP with the counterfactual for the slice."""
        actual_ap = space.average_precision(self.later + self.later_rest)
        counterfactual_ap = space.average_precision(counterfactual + self.later_rest)
        return float(actual_ap - counterfactual_ap)


def confirmed_steps(
    finding: Finding,
    mass: SliceMass,
    space: SearchSpace,
    late_labels: LateLabels | None,
    min_change: float,
) -> list[Step]:
    """Return the changes of a finding whose full effects are clear, and at least `min_change`."""
    if finding.kind != "ranking":
        return _large_enough(_share_steps(finding, mass, space), min_change)

    # A step is measured between its neighbours. If a neighbour is not confirmed, the step is
    # reported for a longer stretch, and so has to hold over that stretch. Otherwise the end of one
    # stormy day could be reported as a lasting fall.
    shifts = _ranking_shifts(finding.edges, mass, space, late_labels)
    steps = _large_enough(_ranking_steps(finding, shifts, space), min_change)
    while len(steps) < len(shifts):
        edges = [0, *(step.start for step in steps), space.period_count]
        longer_shifts = _ranking_shifts(edges, mass, space, late_labels)
        steps = [
            step.grown_by(longer_shifts[step.start].effect - shifts[step.start].effect)
            for step in steps
        ]
        steps = _large_enough(steps, min_change)
        shifts = longer_shifts
    return steps


def slice_figures(
    kind: ChangeKind, mass: Floats, class_totals: Floats, space: SearchSpace
) -> Floats:
    """Return the figure that a kind of change moves, with the axes (time, side).

    It is the AP at the prevalence of `class_totals`, the share of the rows, or the prevalence.
    `mass` has the axes (time, side, class, cell), where a time is a period or a stretch.
    """
    if kind == "ranking":
        return space.average_precision(at_prevalence(mass, class_totals))
    side_mass = mass.sum(axis=(2, 3))
    if kind == "mix":
        shares: Floats = side_mass / side_mass.sum(axis=1, keepdims=True)
        return shares
    prevalences: Floats = mass[:, :, POSITIVES].sum(axis=-1) / side_mass
    return prevalences


def class_totals_of(mass: Floats) -> Floats:
    """Return each class's total, given mass with the axes (time, side, class, cell)."""
    totals: Floats = mass.sum(axis=(0, 1, 3))
    return totals


def _large_enough(steps: list[Step], min_change: float) -> list[Step]:
    clear = [step for step in steps if abs(step.effect.size) > _CONFIRMING_Z * step.effect.error]
    return [step for step in clear if abs(step.effect.size) >= min_change]


def _ranking_shifts(
    edges: list[int], mass: SliceMass, space: SearchSpace, late_labels: LateLabels | None
) -> dict[int, _RankingShift]:
    """Return the shift from each stretch to the next, by its start. The `edges` bound them."""
    by_stretch = np.add.reduceat(mass.corrected, edges[:-1])
    starts = edges[1:-1]
    missing_share_rises = np.zeros(len(starts))
    if late_labels is not None:
        negatives = mass.corrected[:, INSIDE, NEGATIVES].sum(axis=-1)
        missing_share_rises = late_labels.rises_in_missing_share(negatives, edges)

    shifts = {}
    for change, start in enumerate(starts):
        stretches = MassAroundChange.from_mass(by_stretch, change)
        counterfactual = _with_earlier_scores(stretches, missing_share_rises[change])
        moved_influence = ((stretches.later - counterfactual) * space.influences).sum(axis=1)
        class_effects = moved_influence / (stretches.later + stretches.later_rest).sum(axis=1)
        shifts[start] = _RankingShift(stretches.effect(counterfactual, space), class_effects)
    return shifts


def _ranking_steps(
    finding: Finding, shifts: dict[int, _RankingShift], space: SearchSpace
) -> list[Step]:
    """Work out the changes in a slice's ranking, without those that something else explains."""
    steps = []
    for start, first_order in zip(shifts, finding.effects, strict=True):
        size, class_effects = shifts[start]

        # Other findings of ranking are taken out of the search's influences, but not out of this
        # mass. So what the mass shows to first order, beyond the search's effect, is due to them.
        due_to_others = float(class_effects.sum()) - first_order.size
        if abs(due_to_others) > abs(size) / 2:
            continue  # They account for most of it.
        size -= due_to_others
        if size > 0 and space.is_immature(start):
            continue  # Where flagged rows get their labels first, young rows look better.

        error = first_order.error * max(_ratio_to_first_order(size, first_order), 1)
        moved = _CLASS_NAMES[int(np.argmax(class_effects * size))]
        steps.append(Step(start=start, effect=Effect(size, error), moved=moved))
    return steps


def _with_earlier_scores(stretches: MassAroundChange, missing_share_rise: float) -> Floats:
    """Return the slice's later mass, had each class kept the scores that it had earlier.

    A class without earlier rows stays as it is. A rise in the share of negatives that are positives
    still without labels would have come without the change too.
    """
    earlier_totals = stretches.earlier.sum(axis=1, keepdims=True)
    later_totals = stretches.later.sum(axis=1, keepdims=True)
    rescaled = stretches.earlier * later_totals / earlier_totals
    counterfactual = np.where(earlier_totals > 0, rescaled, stretches.later)
    counterfactual[NEGATIVES] = with_missing_positives(
        counterfactual[NEGATIVES], stretches.later[POSITIVES], missing_share_rise
    )
    return counterfactual


def _share_steps(finding: Finding, mass: SliceMass, space: SearchSpace) -> list[Step]:
    """Work out the changes of prevalence or of mix, without those that something else explains."""
    kind = finding.kind
    by_stretch = np.add.reduceat(mass.corrected, finding.edges[:-1])
    logged_by_stretch = np.add.reduceat(mass.as_logged, finding.edges[:-1])
    class_totals = class_totals_of(logged_by_stretch)
    moves = np.diff(slice_figures(kind, by_stretch, class_totals, space)[:, INSIDE])
    logged_moves = np.diff(slice_figures(kind, logged_by_stretch, class_totals, space)[:, INSIDE])
    factors = finding.correction.weight_factors
    # A flood of negatives lowers the prevalence too, and late labels do not explain that.
    positives_moved = kind == "prevalence" and np.all(factors[NEGATIVES] == 1)

    steps = []
    for change, first_order in enumerate(finding.effects):
        previous_start, start = finding.edges[change : change + 2]
        log_agrees = moves[change] * logged_moves[change] > 0
        if not log_agrees:
            continue  # The change only makes up for the corrections of the earlier findings.
        if positives_moved and moves[change] < 0 and space.is_immature(start):
            continue  # Late labels look the same as a loss of positives.

        stretches = MassAroundChange.from_mass(by_stretch, change)
        class_ratios = factors[:, start] / factors[:, previous_start]
        size = stretches.effect(_with_earlier_shares(kind, stretches, class_ratios), space)
        error = first_order.error * _ratio_to_first_order(size, first_order)
        steps.append(Step(start=start, effect=Effect(size, error), moved=None))
    return steps


def _with_earlier_shares(
    kind: ChangeKind, stretches: MassAroundChange, class_ratios: Floats
) -> Floats:
    """Return the slice's later mass, had its prevalence or its share of the rows stayed as it was.

    `class_ratios` has what each class's later mass must be multiplied by for that. A ratio is not
    finite if the class has vanished from the slice. The class's earlier rows then stand in, grown
    as much as the rows that did not change have.
    """
    if kind == "prevalence":
        moved = np.argmax(np.abs(np.log(class_ratios)))
        other = NEGATIVES if moved == POSITIVES else POSITIVES
        growth = stretches.later[other].sum() / stretches.earlier[other].sum()
    else:
        growth = stretches.later_rest.sum() / stretches.earlier_rest.sum()
    ratios = class_ratios[:, None]
    return np.where(np.isfinite(ratios), stretches.later * ratios, stretches.earlier * growth)


def _ratio_to_first_order(size: float, first_order: Effect) -> float:
    """Return how many times its first order a full effect is, by which its error is scaled.

    It is NaN if the first order is 0, and the change is then not confirmed.
    """
    return abs(size / first_order.size) if first_order.size else np.nan
