"""How well each period's rows were ranked, in a form that neither prevalence nor scale affects.

A positive's *placement* is the share of its period's negatives that score higher, with ties counted
as half. A *ranking* is the positives of a period, counted by placement on a fixed grid. It is
their ROC curve. `drop_watch.py` makes the rankings and keeps them, and `drops.py` tests them.
"""

from copy import copy

import numpy as np

from streampr.curves.curve import Curve
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.monitoring.labelling import SMALLEST_SHARE
from streampr.monitoring.observations import Observations, inverse_or_zero
from streampr.state.node import Node, require

_LOGITS = np.linspace(-14, 4.8, 48)
"""The grid reaches a placement of one in a million, in steps of a factor of 1.5 in the odds.
Checkpoints hold rankings on this grid, so it cannot change."""
PLACEMENTS: Floats = 1 / (1 + np.exp(-_LOGITS))
"""The placements of the grid, ascending, and so with the best first."""
_BETWEEN_PLACEMENTS = np.sqrt(PLACEMENTS[:-1] * PLACEMENTS[1:])
"""The geometric means of neighbours, by which a placement is rounded to the grid."""
_FEWEST_NEGATIVES = 30
"""A period with fewer negatives borrows the rest from all the periods of its group. A smaller
number would give noisy placements, and a larger number would mix more periods' scores."""
FULL_HISTORY = 400
"""The most periods in a history. With days for periods, it has every season."""

# The order in which a full history drops its entries, lowest first.
_EMPTY_ENTRY = -1
_OLD_FAULTY_ENTRY = 0
_USEFUL_ENTRY = 1


def ranking_of_curve(curve: Curve) -> Floats:
    """Return the ranking of all of a curve's rows, which sums to the mass of its positives."""
    positives = curve.positive_runs.whole()
    negatives = curve.negative_runs.whole()
    above = negatives.mass_above(positives.scores, inclusive=False)
    at_or_above = negatives.mass_above(positives.scores, inclusive=True)
    placements = (above + at_or_above) / 2 / negatives.total
    grid_places = _BETWEEN_PLACEMENTS.searchsorted(placements)
    ranking = np.bincount(grid_places, weights=positives.masses(), minlength=len(PLACEMENTS))
    return ranking.astype(np.float64)


def rankings_of_periods(observed: Observations, first: int) -> Floats:
    """Return the rankings of the periods from place `first` on, by (group, period, placement).

    Labels come sooner in some cells of scores than in others. So each known positive is weighted
    by the inverse of its cell's known share, and a ranking is that of all positives. It is then
    scaled so that its sum is the number of evenly known positives that would tell as much.
    """
    known_positives = observed.positives[:, first:]  # The axes are (group, period, cell).
    weights = inverse_or_zero(observed.known_shares[first:])  # The axes are (period, cell).
    even_shares = _even_shares(observed, first)
    negatives = _estimate_negatives(observed, first, known_positives * weights)
    negatives_at_or_above = negatives.cumsum(axis=-1)

    # From here on, the arrays have an entry for each cell that has known positives.
    entries = np.nonzero(known_positives)
    groups, periods, cells = entries
    all_negatives = negatives_at_or_above[groups, periods, -1]
    placements = (negatives_at_or_above[entries] - negatives[entries] / 2) / all_negatives
    masses = known_positives[entries] * weights[periods, cells] * even_shares[periods]
    masses[np.isnan(placements)] = 0  # Without negatives, a positive has no placement.
    grid_places = _BETWEEN_PLACEMENTS.searchsorted(np.nan_to_num(placements))

    group_count, period_count, _ = known_positives.shape
    shape = group_count, period_count, len(PLACEMENTS)
    flat_places = np.ravel_multi_index((groups, periods, grid_places), shape)
    rankings = np.bincount(flat_places, weights=masses, minlength=np.prod(shape)).reshape(shape)
    inflation = observed.inflation_by_delays(
        known_positives=known_positives.sum(axis=-1),
        known_share=np.maximum(even_shares, SMALLEST_SHARE),
    )
    return np.asarray(rankings / inflation[..., None], np.float32)


def _even_shares(observed: Observations, first: int) -> Floats:
    """Return one known share for each period from place `first` on, in place of its cells' shares.

    It is the harmonic mean of the cells' shares, weighted by the positives that each cell usually
    has. Were that share known in every cell, the period would tell as much as it does.
    """
    known_in_all_rows = observed.positives[0].sum(axis=0)
    mean_shares = np.maximum(observed.known_shares.mean(axis=0), SMALLEST_SHARE)
    usual_positives = known_in_all_rows / mean_shares  # For each cell.
    has_positives = usual_positives > 0
    shares = observed.known_shares[first:][:, has_positives]
    harmonic_means = usual_positives.sum() / (usual_positives[has_positives] / shares).sum(axis=1)
    even_shares: Floats = np.nan_to_num(harmonic_means)
    return even_shares


def _estimate_negatives(observed: Observations, first: int, positives: Floats) -> Floats:
    """Return the negatives of the periods from place `first` on, given their estimated positives.

    They are the rows less the positives, but no fewer than the known negatives. `positives` and
    the result have the axes (group, period, cell).
    """
    rows = observed.rows[:, first:]
    # Positives whose labels are late would pass for negatives that score high. So a period that is
    # not trusted is taken to have at least its usual number of positives.
    usual_positives = observed.prevalence[:, None] * rows.sum(axis=-1)
    scale = np.maximum(usual_positives / np.maximum(positives.sum(axis=-1), 1), 1)
    scale[:, observed.is_trusted[first:]] = 1
    negatives = np.maximum(rows - positives * scale[..., None], observed.negatives[:, first:])

    to_borrow = np.maximum(_FEWEST_NEGATIVES - negatives.sum(axis=-1, keepdims=True), 0)
    if to_borrow.any():
        pooled = (observed.rows - observed.positives).sum(axis=1, keepdims=True)
        negatives += to_borrow * pooled / np.maximum(pooled.sum(axis=-1, keepdims=True), 1)
    return np.asarray(negatives)


def separation_by_placement(prevalence: Floats) -> Floats:
    """Return the *separation* of a positive at each placement, on a new last axis.

    ROC AUC is the mean of 1 - u over the positives' placements u. A ranking's separation is the
    mean of the logit of 1 - u, which tells apart the placements at the top that AP depends on.
    Below about the prevalence p, a smaller placement no longer raises AP. So that the separation
    levels off too, it is log((1 - u + p / 2) / (u + p / 2)).
    """
    offsets = prevalence[..., None] / 2
    return np.log((1 - PLACEMENTS + offsets) / (PLACEMENTS + offsets))


def average_precision(ranking: Floats, prevalence: float) -> float:
    """Return the AP that one ranking has at a prevalence p.

    It is the mean over the positives of the precision p r / (p r + (1 - p) u), where u is the
    placement and r is the recall in the middle of the positives at that placement.
    """
    shares = ranking / ranking.sum()
    recall = shares.cumsum() - shares / 2
    hits = prevalence * recall
    false_alarms = (1 - prevalence) * PLACEMENTS
    return float(shares @ (hits / (hits + false_alarms)))


class RankingHistory:
    """The rankings of each group's settled periods. An *entry* is the ranking of one period.

    Methods replace the arrays and never write into them, so a shallow copy of a history is safe.
    """

    def __init__(self) -> None:
        self.names: list[str] = []
        """The name of each group."""
        self.rankings: Array = np.zeros((0, 0, len(PLACEMENTS)), np.float32)
        """The axes are (group, entry, placement), with the oldest entry first."""
        self.periods: Floats = np.zeros((0, 0))
        """The number of each entry's period, by (group, entry), or minus infinity for padding.

        The groups have different periods, as `trim` chooses the entries to drop group by group.
        """
        self.next_period = -np.inf
        """The number of the first period that has not been added."""

    def set_groups(self, names: list[str]) -> None:
        """Keep only the groups with these names, in this order. A new group has empty rankings."""
        if names == self.names:
            return
        old_places = {name: place for place, name in enumerate(self.names)}
        rankings = np.zeros((len(names), *self.rankings.shape[1:]), np.float32)
        periods = np.full(rankings.shape[:2], -np.inf)
        for group, name in enumerate(names):
            if name in old_places:
                rankings[group] = self.rankings[old_places[name]]
                periods[group] = self.periods[old_places[name]]
        self.names = names
        self.rankings = rankings
        self.periods = periods

    def add(self, rankings: Floats, period_numbers: Indices) -> None:
        """Add rankings by (group, period, placement), except for periods without any positives."""
        has_positives = rankings.any(axis=(0, 2))
        periods = np.tile(period_numbers[has_positives], (len(self.names), 1))
        self.rankings = np.concatenate([self.rankings, rankings[:, has_positives]], axis=1)
        self.periods = np.concatenate([self.periods, periods], axis=1)

    def trim(self, is_faulty: Bools, protected_count: int) -> None:
        """Bound the history. Empty entries go first, then old faulty entries, then the oldest.

        So a fault that lasts never takes the place of the usual ranking. `is_faulty` has the axes
        (group, entry). The latest `protected_count` entries are not dropped for being faulty, as a
        recovery is compared with them.
        """
        surplus = self.periods.shape[1] - FULL_HISTORY
        if surplus <= 0:
            return
        is_old = np.arange(self.periods.shape[1]) < self.periods.shape[1] - protected_count
        worth = np.full(is_faulty.shape, _USEFUL_ENTRY, np.int8)
        worth[is_faulty & is_old] = _OLD_FAULTY_ENTRY
        worth[~self.rankings.any(axis=2)] = _EMPTY_ENTRY
        # The sort is stable, so the oldest go first among entries of equal worth.
        kept_entries = np.sort(worth.argsort(axis=1, kind="stable")[:, surplus:])
        groups = np.arange(len(self.names))[:, None]
        self.rankings = self.rankings[groups, kept_entries]
        self.periods = self.periods[groups, kept_entries]

    def merge(self, other: "RankingHistory") -> None:
        """Take each group's entries from the history that has more of that group's positives."""
        names = list(dict.fromkeys([*self.names, *other.names]))
        entry_count = max(self.periods.shape[1], other.periods.shape[1])
        ours = self._padded(names, entry_count)
        theirs = other._padded(names, entry_count)
        takes_theirs = theirs.rankings.sum(axis=(1, 2)) > ours.rankings.sum(axis=(1, 2))
        self.names = names
        self.rankings = np.where(takes_theirs[:, None, None], theirs.rankings, ours.rankings)
        self.periods = np.where(takes_theirs[:, None], theirs.periods, ours.periods)
        self.next_period = max(self.next_period, other.next_period)

    def _padded(self, names: list[str], entry_count: int) -> "RankingHistory":
        """Return a copy with these groups, and with empty entries in front up to `entry_count`."""
        padded = copy(self)
        padded.set_groups(names)
        unchanged = (0, 0)
        in_front = (entry_count - padded.periods.shape[1], 0)
        padded.rankings = np.pad(padded.rankings, (unchanged, in_front, unchanged))
        padded.periods = np.pad(padded.periods, (unchanged, in_front), constant_values=-np.inf)
        return padded

    def store(self, node: Node) -> None:
        """Write the history into a checkpoint's node."""
        node.counters["ranked_groups"] = self.names
        node.counters["next_period"] = self.next_period
        node.arrays["rankings"] = self.rankings.reshape(-1)
        node.arrays["ranking_periods"] = self.periods.reshape(-1)

    def restore(self, node: Node) -> None:
        """Read what `store` wrote."""
        self.names = list(map(str, node.counters["ranked_groups"]))
        self.next_period = float(node.counters["next_period"])
        periods = node.arrays["ranking_periods"].astype(np.float64)
        entry_count = len(periods) // max(len(self.names), 1)
        self.periods = periods.reshape(len(self.names), entry_count)
        rankings = node.arrays["rankings"].astype(np.float32)
        require(np.all(rankings >= 0), "a ranking is not valid")
        self.rankings = rankings.reshape(*self.periods.shape, len(PLACEMENTS))
