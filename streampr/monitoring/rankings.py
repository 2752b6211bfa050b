"""How well each period's rows were ranked, in a form that neither prevalence nor scale affects.

A positive's *placement* is the share of its period's negatives that score higher. A *ranking* is
the positives of a period, counted by placement on a fixed grid. It is their ROC curve.
"""

from copy import copy

import numpy as np

from streampr.curves.curve import Curve
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.monitoring.observations import Observations
from streampr.state.node import Node, require

_LOGITS = np.linspace(-14, 4.8, 48)
"""The grid reaches a placement of one in a million, in steps of a factor of 1.5."""
PLACEMENTS: Floats = 1 / (1 + np.exp(-_LOGITS))
_BETWEEN_PLACEMENTS = np.sqrt(PLACEMENTS[:-1] * PLACEMENTS[1:])
_FEWEST_NEGATIVES = 30
"""A period with fewer borrows the rest from the other periods of its group."""
_MOST_KEPT = 400
"""With days for periods, a history has every season."""


def ranking_of_curve(curve: Curve) -> Floats:
    """Return the ranking of all of a curve's rows."""
    positives = curve.positive_runs.whole()
    negatives = curve.negative_runs.whole()
    above = negatives.mass_above(positives.scores, inclusive=False)
    at_or_above = negatives.mass_above(positives.scores, inclusive=True)
    placements = (above + at_or_above) / 2 / negatives.total
    places = _BETWEEN_PLACEMENTS.searchsorted(placements)
    return np.bincount(places, positives.masses(), len(PLACEMENTS)).astype(np.float64)


def rankings_of_periods(observed: Observations, first: int) -> Floats:
    """Return the ranking of each group in each period, from one place among the periods on.

    Positives whose labels come sooner than others count for less than one, so that a ranking is
    that of all positives. Its sum is the number of evenly known positives that would tell as much.
    """
    shares = observed.shares[first:]
    known = observed.positives[:, first:]
    weights = np.divide(1, shares, out=np.zeros_like(shares), where=shares > 0)
    negatives = _negatives(observed, first, known * weights)
    above = negatives.cumsum(axis=-1)

    # The harmonic mean of the shares, over the cells in which positives usually lie.
    usual = observed.positives[0].sum(axis=0) / np.maximum(observed.shares.mean(axis=0), 1e-9)
    even_shares = np.nan_to_num(usual.sum() / (usual[usual > 0] / shares[:, usual > 0]).sum(axis=1))

    groups, periods, cells = entries = np.nonzero(known)
    placements = (above[entries] - negatives[entries] / 2) / above[groups, periods, -1]
    masses = known[entries] * weights[periods, cells] * even_shares[periods]
    masses[np.isnan(placements)] = 0
    shape = *known.shape[:2], len(PLACEMENTS)
    places = _BETWEEN_PLACEMENTS.searchsorted(np.nan_to_num(placements))
    flat_places = np.ravel_multi_index((groups, periods, places), shape)
    rankings = np.bincount(flat_places, masses, np.prod(shape)).reshape(shape)
    inflation = observed.inflation_by_delays(known.sum(axis=-1), np.maximum(even_shares, 1e-9))
    return np.asarray(rankings / inflation[..., None], np.float32)


def _negatives(observed: Observations, first: int, positives: Floats) -> Floats:
    """Return the negatives in each cell, given the positives that the known ones stand for."""
    rows = observed.rows[:, first:]
    # Positives whose labels are late would pass for negatives that score high.
    usual = observed.prevalence[:, None] * rows.sum(axis=-1)
    scale = np.maximum(usual / np.maximum(positives.sum(axis=-1), 1), 1)
    scale[:, observed.is_trusted[first:]] = 1
    negatives = np.maximum(rows - positives * scale[..., None], observed.negatives[:, first:])

    lacking = np.maximum(_FEWEST_NEGATIVES - negatives.sum(axis=-1, keepdims=True), 0)
    if lacking.any():
        pooled = (observed.rows - observed.positives).sum(axis=1, keepdims=True)
        negatives += lacking * pooled / np.maximum(pooled.sum(axis=-1, keepdims=True), 1)
    return np.asarray(negatives)


def separations(prevalence: Floats) -> Floats:
    """Return what a positive at each placement adds to the *separation*, for each prevalence.

    ROC AUC is the mean of one minus the placement. The separation is the mean of its logit, which
    tells apart the placements at the top that AP depends on. Below about the prevalence, a smaller
    placement no longer raises AP, and half the prevalence is added so that it levels off too.
    """
    offsets = prevalence[..., None] / 2
    return np.log((1 - PLACEMENTS + offsets) / (PLACEMENTS + offsets))


def average_precision(ranking: Floats, prevalence: float) -> float:
    """Return the AP that a ranking has at a prevalence."""
    shares = ranking / ranking.sum()
    hits = prevalence * (shares.cumsum() - shares / 2)
    return float(shares @ (hits / (hits + (1 - prevalence) * PLACEMENTS)))


class RankingHistory:
    """The rankings of each group's settled periods, oldest first."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.rankings: Array = np.zeros((0, 0, len(PLACEMENTS)), np.float32)
        """By group, entry and placement."""
        self.periods: Floats = np.zeros((0, 0))
        """The number of each entry's period. Groups differ, as each drops its own entries."""
        self.next_period = -np.inf
        """The first period that has not been added."""

    def align(self, names: list[str]) -> None:
        """Keep some groups, in their order. A new group has empty rankings."""
        if names == self.names:
            return
        places = {name: place for place, name in enumerate(self.names)}
        rankings = np.zeros((len(names), *self.rankings.shape[1:]), np.float32)
        periods = np.full(rankings.shape[:2], -np.inf)
        for group, name in enumerate(names):
            if name in places:
                rankings[group] = self.rankings[places[name]]
                periods[group] = self.periods[places[name]]
        self.names, self.rankings, self.periods = names, rankings, periods

    def add(self, rankings: Floats, numbers: Indices) -> None:
        """Add the rankings of some periods, apart from those in which no group had a positive."""
        has_positives = rankings.any(axis=(0, 2))
        periods = np.tile(numbers[has_positives], (len(self.names), 1))
        self.rankings = np.concatenate([self.rankings, rankings[:, has_positives]], axis=1)
        self.periods = np.concatenate([self.periods, periods], axis=1)

    def trim(self, is_faulty: Bools, latest: int) -> None:
        """Bound the history. Empty entries go first, then old faulty ones, then the oldest.

        So a fault that lasts never takes the place of the usual ranking. The `latest` entries
        stay though they are faulty, as a recovery is set against them.
        """
        surplus = self.periods.shape[1] - _MOST_KEPT
        if surplus <= 0:
            return
        worth = np.ones(is_faulty.shape, np.int8)
        worth[:, :-latest] -= is_faulty[:, :-latest]
        worth[~self.rankings.any(axis=2)] = -1
        entries = np.sort(worth.argsort(axis=1, kind="stable")[:, surplus:])
        groups = np.arange(len(self.names))[:, None]
        self.rankings = self.rankings[groups, entries]
        self.periods = self.periods[groups, entries]

    def merge(self, other: "RankingHistory") -> None:
        """Take each group's entries from the history that has more of its positives."""
        names = list(dict.fromkeys([*self.names, *other.names]))
        ours, theirs = copy(self), copy(other)
        entries = max(ours.periods.shape[1], theirs.periods.shape[1])
        for history in (ours, theirs):
            history.align(names)
            lacking = entries - history.periods.shape[1]
            history.rankings = np.pad(history.rankings, ((0, 0), (lacking, 0), (0, 0)))
            history.periods = np.pad(
                history.periods, ((0, 0), (lacking, 0)), constant_values=-np.inf
            )
        has_more = theirs.rankings.sum(axis=(1, 2)) > ours.rankings.sum(axis=(1, 2))
        self.names = names
        self.rankings = np.where(has_more[:, None, None], theirs.rankings, ours.rankings)
        self.periods = np.where(has_more[:, None], theirs.periods, ours.periods)
        self.next_period = max(self.next_period, other.next_period)

    def store(self, node: Node) -> None:
        node.counters["ranked_groups"] = self.names
        node.counters["next_period"] = self.next_period
        node.arrays["rankings"] = self.rankings.reshape(-1)
        node.arrays["ranking_periods"] = self.periods.reshape(-1)

    def restore(self, node: Node) -> None:
        self.names = list(map(str, node.counters["ranked_groups"]))
        self.next_period = float(node.counters["next_period"])
        periods = node.arrays["ranking_periods"].astype(np.float64)
        self.periods = periods.reshape(len(self.names), len(periods) // max(len(self.names), 1))
        rankings = node.arrays["rankings"].astype(np.float32)
        require(np.all(rankings >= 0), "a ranking is not valid")
        self.rankings = rankings.reshape(*self.periods.shape, len(PLACEMENTS))
