"""The rows of the recent window, in the form that the estimator of `stats/` takes.

A *cohort* is the recent rows of one group, or of all rows. A row's *age* is the place of its pane
in the window, oldest first. A *stratum* is a range of scores. `ViewFigures.estimated` is the
caller.
"""

import numpy as np

from streampr.curves.tallies import RunsTable
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Floats
from streampr.inputs.times import DAY
from streampr.monitoring.events import ALL_ROWS
from streampr.monitoring.groups import GroupCodes
from streampr.monitoring.labelling import LabelArrivals
from streampr.monitoring.ledger import Ledger
from streampr.stats.cohorts import AgedRows, AgeTable, Cohorts, EarlyPositives
from streampr.stats.day_scatter import CohortDays, effective_days


class RecentCohorts:
    """Reads cohorts from a monitor's ledger and from its waiting positives."""

    def __init__(
        self,
        ledger: Ledger,
        groups: GroupCodes,
        arrivals: LabelArrivals,
        shown_panes: range,
        now: float,
    ) -> None:
        """Prepare to read the `shown_panes` of the window that ends `now`."""
        self._ledger = ledger
        self._groups = groups
        self._arrivals = arrivals
        self._shown_panes = shown_panes
        self._window_panes = ledger.panes_at(now)
        self._now = now

    def cohorts_of(self, names: list[str], strata: Floats) -> Cohorts:
        """Return a cohort for each name. `strata` has the ascending scores that part the strata."""
        waiting = self._waiting_positives()
        stratum_lows = np.append(-np.inf, strata)
        all_scores = []
        rows = []
        positives = []
        for cohort, name in enumerate(names):
            codes = self._groups.codes_for(name)
            in_group = (
                waiting if name == ALL_ROWS else waiting.take(np.isin(waiting.cohorts, codes))
            )
            positives.append(in_group._replace(cohorts=np.full(len(in_group.mass), cohort)))

            mass, settled_positives = self._read_panes(codes, cohort, strata)
            positives += settled_positives
            ages, stratum_places = np.nonzero(mass)
            aged_rows = AgedRows(
                cohorts=np.full(len(ages), cohort),
                ages=ages,
                scores=stratum_lows[stratum_places],
                mass=mass[ages, stratum_places],
            )
            rows.append(aged_rows)
            # The ledger's histograms have every prediction as a negative.
            histogram = self._ledger.total_histogram(codes, self._shown_panes)
            all_scores.append(histogram.curve().negative_runs)
        return Cohorts.from_unweighted_rows(
            rows=RunsTable.from_runs(all_scores),
            by_age=AgeTable.from_rows(AgedRows.concatenated(rows), strata, len(names)),
            early_positives=EarlyPositives.from_rows(AgedRows.concatenated(positives), len(names)),
        )

    def days_of(self, cohorts: Cohorts) -> CohortDays | None:
        """Return how the cohorts' rows are spread over days in UTC, or None without rows."""
        by_age = cohorts.by_age
        if not len(by_age.ages):
            return None
        step = self._ledger.step
        pane_starts = (by_age.ages + self._window_panes.start) * step
        days = (pane_starts // DAY).astype(np.intp)
        by_day = AgedRows(
            cohorts=by_age.segments.segment_of_value,
            ages=days - days.min(),
            scores=np.zeros(len(days)),
            mass=by_age.mass,
        )
        days_spanned = max(self._now - pane_starts.min(), step) / DAY
        return CohortDays(effective=effective_days(by_day, len(cohorts)), spanned=days_spanned)

    def _read_panes(
        self, codes: list[int], cohort: int, strata: Floats
    ) -> tuple[Floats, list[AgedRows]]:
        """Return some groups' predictions by (age, stratum), and their settled positives."""
        mass = np.zeros((len(self._window_panes), len(strata) + 1))
        settled_positives = []
        for pane, histogram in self._ledger.pane_histograms(codes, self._shown_panes):
            age = pane - self._window_panes.start
            curve = histogram.curve()
            # The histogram has every prediction as a negative, and the settled positives once more.
            for tally in curve.positive_runs.tallies:
                settled_positives.append(_as_aged_rows(tally, cohort, age))
            for tally in curve.negative_runs.tallies:
                np.add.at(mass[age], strata.searchsorted(tally.scores, "right"), tally.masses())
        return mass, settled_positives

    def _waiting_positives(self) -> AgedRows:
        """Return the recent positives that have yet to settle, with group codes as their cohorts.

        The positives of a load of labels that may be under way are left out.
        """
        arrivals = self._arrivals
        panes = (arrivals.waiting.times // self._ledger.step).astype(np.intp)
        positives = AgedRows(
            cohorts=arrivals.waiting_groups,
            ages=panes - self._window_panes.start,
            scores=arrivals.waiting.scores,
            mass=np.ones(len(panes)),
        )
        is_shown = (panes >= self._shown_panes.start) & (panes < self._shown_panes.stop)
        return positives.take(is_shown & ~arrivals.is_in_unfinished_load)


def _as_aged_rows(rows: Tally, cohort: int, age: int) -> AgedRows:
    """Return rows that all have one cohort and one age."""
    return AgedRows(
        cohorts=np.full(len(rows), cohort),
        ages=np.full(len(rows), age),
        scores=rows.scores,
        mass=rows.masses(),
    )
