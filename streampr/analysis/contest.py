"""Several models on all rows or on each group: what to sum over the rows, and what comes of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.choice import Choices
from streampr.analysis.differences import (
    Comparisons,
    EstimatedDifferences,
    Gains,
    Leads,
    level_of_each,
)
from streampr.analysis.measurement import Measurements
from streampr.analysis.paired import (
    Disagreement,
    Influences,
    PairedRequest,
    Summand,
    Sums,
)
from streampr.analysis.paired_simulations import Pair, Resampled, Simulations
from streampr.curves.choice import ROUNDING, Goal
from streampr.curves.intervals import FEW_POSITIVES, Intervals
from streampr.inputs.arrays import Bools, Floats


class _Summands(NamedTuple):
    """What is summed for one model beside the incumbent. Each is None if no curve needs it."""

    influences: Influences | None
    simulated_differences: Simulations | None
    disagreement: Disagreement | None
    simulated_gains: Simulations | None


class Contest:
    def __init__(
        self,
        names: Sequence[str],
        curves: Sequence[KeyedCurves],
        choices: Sequence[Choices],
        confidence: float,
        *,
        with_intervals: bool,
    ) -> None:
        """Take each model's curves and, if there is a goal, its choices."""
        self._names = names
        self._curves = curves
        self._choices = choices
        self._goal = choices[0].policy.goal if choices else None
        self._with_intervals = with_intervals
        self._models = [Measurements(of_model, confidence) for of_model in curves]
        self._level = level_of_each(confidence, len(names))
        self._summands = {model: self._summands_of(model) for model in range(1, len(names))}

    @property
    def requests(self) -> list[PairedRequest]:
        return [
            PairedRequest(summand, self._curves[0], model)
            for model, summands in self._summands.items()
            for summand in summands
            if summand is not None
        ]

    def result(self, sums: Mapping[Summand, Sums]) -> Comparisons:
        has_amounts = self._curves[0].table.amounts is not None
        return Comparisons(
            names=self._names,
            models=self._models,
            choices=self._choices,
            leads=[self._leads(model, sums) for model in self._summands],
            measure=self._goal.measure(has_amounts) if self._goal else None,
        )

    def _summands_of(self, model: int) -> _Summands:
        first, second = self._curves[0], self._curves[model]
        can_be_paired = self._can_be_paired(first, second)
        is_estimated = first.table.is_estimated
        influences = None
        if (can_be_paired & ~is_estimated).any():
            influences = Influences(first.table, second.table)
        differences = {
            curve: Resampled.of_ap((first.curve(curve), second.curve(curve)))
            for curve in np.flatnonzero(can_be_paired & is_estimated).tolist()
        }
        summands = _Summands(
            influences, Simulations(differences) if differences else None, None, None
        )
        if self._goal is None:
            return summands

        old, new = self._choices[0], self._choices[model]
        old_edges = old.table.edges_of(old.points).values
        new_edges = new.table.edges_of(new.points).values
        gains = {
            curve: Resampled.of_gain(
                _pair(old, new, curve),
                old.policy.goal_within(old.budgets.item(curve)),
                (old_edges[curve], new_edges[curve]),
            )
            for curve in np.flatnonzero(self._can_be_paired(old.curves, new.curves)).tolist()
        }
        return summands._replace(
            disagreement=Disagreement(old_edges, new_edges),
            simulated_gains=Simulations(gains) if gains else None,
        )

    def _can_be_paired(self, first: KeyedCurves, second: KeyedCurves) -> Bools:
        is_estimated = first.table.is_estimated
        is_alike: Bools = (is_estimated == second.table.is_estimated) & (first.table.positives > 0)
        has_enough = is_estimated | (first.positive_rows >= FEW_POSITIVES)
        return is_alike & has_enough & self._with_intervals

    def _leads(self, model: int, sums: Mapping[Summand, Sums]) -> Leads:
        summands = self._summands[model]
        first, second = self._curves[0].table, self._curves[model].table
        below, above = _no_margins(len(first))
        if summands.influences is not None:
            margins = Influences.margins(sums[summands.influences], first, self._level)
            is_used = (
                self._can_be_paired(self._curves[0], self._curves[model]) & ~first.is_estimated
            )
            below[is_used], above[is_used] = margins.low[is_used], margins.high[is_used]
        if (simulations := summands.simulated_differences) is not None:
            effects = np.maximum(
                first.design_effects(self._level), second.design_effects(self._level)
            )
            self._simulate(simulations, sums[simulations], effects, Intervals(below, above))

        leads = Leads.in_ap(model, self._models[0], self._models[model], Intervals(below, above))
        if self._goal is None:
            return leads
        return replace(leads, gains=self._gains(self._goal, model, sums))

    def _gains(self, goal: Goal, model: int, sums: Mapping[Summand, Sums]) -> Gains:
        summands = self._summands[model]
        assert summands.disagreement is not None
        old, new = self._choices[0], self._choices[model]
        # Flagging nothing stands in for a missing point, if that is known to be the best course.
        is_unknown = np.zeros(len(old.table), bool)
        for choices in (old, new):
            is_unknown |= ~choices.chosen.has_point & (
                bool(goal.min_recall) | choices.table.is_unknown
            )
        unless_unknown = np.where(is_unknown, np.nan, 0.0)

        before, after = goal.achieved_at(old.points), goal.achieved_at(new.points)
        # The same rows, summed in another order, must not make a model the better one.
        is_tie = np.isclose(after, before, rtol=ROUNDING, atol=0)
        gain = np.where(is_tie, 0.0, after - before) + unless_unknown
        differing = sums[summands.disagreement]
        both = Disagreement.caught_by_both(differing, old.points.tp, new.points.tp) + unless_unknown
        below, above = _no_margins(len(gain))
        if (simulations := summands.simulated_gains) is not None:
            effects = Disagreement.design_effects(differing, self._curves[0].table, self._level)
            effects = np.where(np.isnan(gain), np.nan, effects)
            self._simulate(simulations, sums[simulations], effects, Intervals(below, above))
        interval = Intervals(gain + below, gain + above)
        return Gains(
            gain=EstimatedDifferences(gain, interval, ~np.isnan(interval.low)),
            newly_caught=new.points.tp - both,
            newly_missed=old.points.tp - both,
        )

    def _simulate(
        self, simulations: Simulations, sums: Sums, design_effects: Floats, margins: Intervals
    ) -> None:
        """Fill in the margins of the curves that have a simulation, and a design effect."""
        day_effects = self._curves[0].table.day_effects(self._level)
        for curve, of_curve in sums.items():
            if not np.isnan(effect := design_effects.item(curve)):
                limits = simulations.by_curve[curve].margins(
                    of_curve, self._level, effect, day_effects.item(curve)
                )
                margins.low[curve], margins.high[curve] = limits


def _pair(old: Choices, new: Choices, curve: int) -> Pair:
    return old.curves.curve(curve), new.curves.curve(curve)


def _no_margins(count: int) -> Intervals:
    return Intervals(np.full(count, np.nan), np.full(count, np.nan))
