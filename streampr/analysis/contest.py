"""Models with one score for each row, compared on all rows or on each group.

`compare` makes one `Contest` for all rows, and another for any groups. Each has the curves of the
first pass. It says what the second pass must sum (see `paired.py`), and turns those sums into each
challenger's lead over the incumbent, with an interval.

A *margin* is what is added to a lead to get a limit of its interval, so a lower margin is negative.
It is NaN where no interval would hold.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.choice import Choices
from streampr.analysis.differences import (
    INCUMBENT,
    Comparisons,
    EstimatedDifferences,
    Gains,
    Leads,
    level_for_each_challenger,
    no_margins,
)
from streampr.analysis.measurement import Measurements
from streampr.analysis.paired import (
    Disagreement,
    LeadInfluence,
    PairedRequest,
    PairedStatistic,
    Sums,
)
from streampr.analysis.paired_simulations import Simulation, Simulations
from streampr.curves.choice import ROUNDING, Goal
from streampr.curves.intervals import FEW_POSITIVES, Intervals
from streampr.inputs.arrays import Bools, Floats


class _Statistics(NamedTuple):
    """What is summed for one challenger. Each is None if no curve needs it."""

    ap_influence: LeadInfluence | None
    """For the lead in AP, on the curves that are counts."""
    ap_simulations: Simulations | None
    """For the lead in AP, on the curves that are estimates from selected labels."""
    disagreement: Disagreement | None = None
    """With a goal, for the positives that only one model catches, and for the effect of units."""
    gain_simulations: Simulations | None = None
    """With a goal, for the gain."""


class Contest:
    """Every model's curves of the same rows, between the two passes of a comparison."""

    def __init__(
        self,
        names: Sequence[str],
        curves: Sequence[KeyedCurves],
        choices: Sequence[Choices],
        confidence: float,
        *,
        with_intervals: bool,
    ) -> None:
        """Decide what the second pass must sum.

        Args:
            names: The models' names, with the incumbent's first.
            curves: For each model, its curve of all rows or its curve in each group.
            choices: With a goal, each model's thresholds on those rows. Otherwise it is empty.
            confidence: The level of the challengers' intervals, which are simultaneous.
            with_intervals: False if no interval of a lead would hold for these rows.
        """
        self._names = names
        self._curves = curves
        self._choices = choices
        self._goal = choices[INCUMBENT].policy.goal if choices else None
        self._with_intervals = with_intervals
        self._measurements = [Measurements(model_curves, confidence) for model_curves in curves]
        self._level = level_for_each_challenger(confidence, len(names))
        self._statistics_of_challenger = {
            challenger: self._plan_statistics(challenger) for challenger in range(1, len(names))
        }

    @property
    def requests(self) -> list[PairedRequest]:
        """Everything that the second pass must sum for `result`."""
        curves = self._curves[INCUMBENT]
        return [
            PairedRequest(statistic=statistic, curves=curves, challenger=challenger)
            for challenger, statistics in self._statistics_of_challenger.items()
            for statistic in statistics
            if statistic is not None
        ]

    def result(self, sums: Mapping[PairedStatistic, Sums]) -> Comparisons:
        """Return the comparisons, given the sums of the statistic of each of the `requests`."""
        all_leads = []
        for challenger in self._statistics_of_challenger:
            leads = self._leads_in_ap(challenger, sums)
            if self._goal is not None:
                leads = replace(leads, gains=self._gains(self._goal, challenger, sums))
            all_leads.append(leads)
        has_amounts = self._curves[INCUMBENT].table.amounts is not None
        return Comparisons(
            names=self._names,
            models=self._measurements,
            choices=self._choices,
            leads=all_leads,
            measure=None if self._goal is None else self._goal.measure_name(has_amounts),
        )

    def _plan_statistics(self, challenger: int) -> _Statistics:
        """Return what must be summed for one challenger."""
        old = self._curves[INCUMBENT]
        new = self._curves[challenger]
        gets_interval = self._gets_interval(old, new)
        is_estimated = old.table.is_estimated

        ap_influence = None
        if (gets_interval & ~is_estimated).any():
            ap_influence = LeadInfluence(old.table, new.table)
        simulation_of_curve = {
            curve: Simulation.for_ap(old.curve(curve), new.curve(curve))
            for curve in np.flatnonzero(gets_interval & is_estimated).tolist()
        }
        ap_simulations = Simulations(simulation_of_curve) if simulation_of_curve else None
        statistics = _Statistics(ap_influence=ap_influence, ap_simulations=ap_simulations)
        if self._goal is None:
            return statistics

        old_choices = self._choices[INCUMBENT]
        new_choices = self._choices[challenger]
        disagreement = Disagreement(
            incumbent_edges=old_choices.table.edges_of(old_choices.points).values,
            challenger_edges=new_choices.table.edges_of(new_choices.points).values,
            counts_amounts=self._goal.counts_amounts,
        )
        gain_simulations = self._plan_gain_simulations(old_choices, new_choices, disagreement)
        return statistics._replace(disagreement=disagreement, gain_simulations=gain_simulations)

    def _plan_gain_simulations(
        self, old: Choices, new: Choices, disagreement: Disagreement
    ) -> Simulations | None:
        """Return a simulation for each curve whose gain gets an interval, or None if none does."""
        # The choices have their own curves, which under a budget include the unlabelled rows.
        gets_interval = self._gets_interval(old.curves, new.curves)
        simulation_of_curve = {}
        for curve in np.flatnonzero(gets_interval).tolist():
            simulation_of_curve[curve] = Simulation.for_gain(
                incumbent=old.curves.curve(curve),
                challenger=new.curves.curve(curve),
                goal=old.policy.goal_within(old.budgets.item(curve)),
                incumbent_edge=disagreement.incumbent_edges[curve],
                challenger_edge=disagreement.challenger_edges[curve],
            )
        return Simulations(simulation_of_curve) if simulation_of_curve else None

    def _gets_interval(self, incumbent: KeyedCurves, challenger: KeyedCurves) -> Bools:
        """Say on which curves a lead gets an interval.

        The two models' curves must both be estimates, with any positives, or both be counts, with
        at least `FEW_POSITIVES`.
        """
        is_estimated = incumbent.table.is_estimated
        are_alike: Bools = is_estimated == challenger.table.is_estimated
        has_positives = incumbent.table.positives > 0
        has_enough = is_estimated | (incumbent.positive_rows >= FEW_POSITIVES)
        return are_alike & has_positives & has_enough & self._with_intervals

    def _leads_in_ap(self, challenger: int, sums: Mapping[PairedStatistic, Sums]) -> Leads:
        """Return one challenger's lead in AP on each curve, without any gains."""
        statistics = self._statistics_of_challenger[challenger]
        old = self._curves[INCUMBENT]
        new = self._curves[challenger]
        margins = no_margins(len(old))

        if statistics.ap_influence is not None:
            influence_sums = sums[statistics.ap_influence]
            from_influence = LeadInfluence.margins(influence_sums, old.table, self._level)
            uses_influence = self._gets_interval(old, new) & ~old.table.is_estimated
            margins.low[uses_influence] = from_influence.low[uses_influence]
            margins.high[uses_influence] = from_influence.high[uses_influence]
        if statistics.ap_simulations is not None:
            design_effects = np.maximum(
                old.table.design_effects(self._level), new.table.design_effects(self._level)
            )
            self._fill_by_simulation(margins, statistics.ap_simulations, sums, design_effects)

        return Leads.from_margins(
            model=challenger,
            incumbent=self._measurements[INCUMBENT],
            challenger=self._measurements[challenger],
            margins=margins,
        )

    def _gains(self, goal: Goal, challenger: int, sums: Mapping[PairedStatistic, Sums]) -> Gains:
        """Return how much more of a goal one challenger achieves, each model at its threshold."""
        statistics = self._statistics_of_challenger[challenger]
        assert statistics.disagreement is not None
        disagreement_sums = sums[statistics.disagreement]
        old = self._choices[INCUMBENT]
        new = self._choices[challenger]
        is_unknown = _achievement_is_unknown(old, goal) | _achievement_is_unknown(new, goal)

        old_achieved = goal.achieved_at(old.points)
        new_achieved = goal.achieved_at(new.points)
        # The same rows, summed in another order, must not make a model the better one.
        is_tie = np.isclose(new_achieved, old_achieved, rtol=ROUNDING, atol=0)
        gain = np.where(is_tie, 0.0, new_achieved - old_achieved)
        gain[is_unknown] = np.nan
        both_tp = Disagreement.caught_by_both(disagreement_sums, old.points.tp, new.points.tp)
        both_tp[is_unknown] = np.nan

        margins = no_margins(len(gain))
        if statistics.gain_simulations is not None:
            table = self._curves[INCUMBENT].table
            design_effects = Disagreement.design_effects(disagreement_sums, table, self._level)
            design_effects = np.where(np.isnan(gain), np.nan, design_effects)
            self._fill_by_simulation(margins, statistics.gain_simulations, sums, design_effects)
        interval = Intervals(low=gain + margins.low, high=gain + margins.high)
        return Gains(
            gain=EstimatedDifferences.from_interval(gain, interval),
            newly_caught=new.points.tp - both_tp,
            newly_missed=old.points.tp - both_tp,
        )

    def _fill_by_simulation(
        self,
        margins: Intervals,
        simulations: Simulations,
        sums: Mapping[PairedStatistic, Sums],
        design_effects: Floats,
    ) -> None:
        """Write the margins of the simulated curves, except where the design effect is NaN."""
        sums_of_curve = sums[simulations]
        day_effects = self._curves[INCUMBENT].table.day_effects(self._level)
        for curve, simulation in simulations.by_curve.items():
            design_effect = design_effects.item(curve)
            if curve not in sums_of_curve or np.isnan(design_effect):
                continue
            margins.low[curve], margins.high[curve] = simulation.margins(
                sums_of_curve[curve], self._level, design_effect, day_effects.item(curve)
            )


def _achievement_is_unknown(choices: Choices, goal: Goal) -> Bools:
    """Say on which curves it is unknown what a model achieves for a goal.

    A model that no threshold serves is taken to flag nothing, if that is known to be its best
    course. It is not with a minimum recall, or where some scores have no labels.
    """
    lacks_point: Bools = ~choices.chosen.has_point
    if goal.min_recall:
        return lacks_point
    return lacks_point & choices.table.is_unknown
