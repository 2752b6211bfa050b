"""Rows of which only some have labels, cut into bands of scores in which labels came evenly.

Every row's score is known, so only the share of positives in each band has to be estimated. That
assumes that, at a given score, getting a label does not depend on the truth. The method is in
docs/selected-labels.md.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streampr.curves.bounds import Spans
from streampr.curves.runs import Runs
from streampr.curves.sorting import search
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Bools, Floats

_GROWTH = 1.3
"""Of the ranks at which bands end."""
_FEWEST_LABELS = 8
_NEIGHBOURS = 16
_MISSED_LABELS = 25
"""A range has no labels by design if it would have so many at its neighbours' labelled share."""
_JUMP = 12.0
"""The logarithm of the likelihood ratio at which the labelled share is taken to jump."""
_MOST_JUMPS = 16
_PLACES = 16_384


class Labelled(NamedTuple):
    """The rows that have labels."""

    rows: tuple[Runs, Runs]
    """The positives and the negatives."""
    weighted: tuple[Runs, Runs]
    """The same, each over its probability of getting a label where that is known."""
    spans: Spans


class RankBands(NamedTuple):
    """From the top down. A band holds the scores from its low up to the low of the one before."""

    lows: Floats
    rows: Floats
    """The mass of all rows."""
    labels: Floats
    """That of the labelled ones."""
    mass: Floats
    squares: Floats
    """The labelled rows' weights and their squares, in a row for each class."""
    unknown: Bools
    """Which bands have no labels by design."""

    @staticmethod
    def of(labelled: Labelled, unlabelled: Runs, spans: Spans) -> "RankBands":
        """Cut the rows into bands. `spans` are the bins of the unlabelled ones."""
        scores, labels, above, through = _ranked(labelled, unlabelled, spans)
        # A band may end just above a labelled score, or at it.
        ends = np.append(np.column_stack([np.nextafter(scores, np.inf), scores]), -np.inf)
        total = unlabelled.total + sum(runs.total for runs in labelled.rows)
        rows = np.append(np.column_stack([above, through]), total) / _unit(labelled)
        counts = np.append(0, labels.repeat(2)) / _unit(labelled)
        positives = labelled.weighted[0].total / _unit(labelled)
        gaps = _gaps(rows, counts, least=positives / 100)
        fixed = sorted({*(gap - 1 for gap in gaps if gap), *gaps, len(ends) - 1})
        cuts: list[int] = []
        for start, end in pairwise([-1, *fixed]):
            parts = [start, *([] if end in gaps else _jumps(rows, counts, start, end)), end]
            cuts += [cut for part in pairwise(parts) for cut in _by_rank(rows, counts, *part)]
        unknown = np.isin(cuts, gaps) | (not len(scores))
        bands = RankBands.at(ends[cuts], labelled, unlabelled)
        lows = bands.lows.copy()
        # Labels thin out by chance before they stop by design, so a few labels' worth is known.
        for band in np.flatnonzero(~unknown[:-1] & unknown[1:]):
            more = _FEWEST_LABELS * _unit(labelled) * (bands.rows[band] / bands.labels[band] - 1)
            lows[band] = _lowered(lows[band], unlabelled, min(more, bands.rows[band + 1] / 2))
        return RankBands.at(lows, labelled, unlabelled)._replace(unknown=unknown)

    @staticmethod
    def at(lows: Floats, labelled: Labelled, unlabelled: Runs) -> "RankBands":
        labels = sum(_between(runs, lows) for runs in labelled.rows)
        mass, squares = (
            np.array(
                [_between(runs.squared if square else runs, lows) for runs in labelled.weighted]
            )
            for square in (False, True)
        )
        rows = labels + _between(unlabelled, lows)
        return RankBands(lows, rows, np.asarray(labels), mass, squares, np.zeros(len(lows), bool))

    def of_scores(self, scores: Array) -> Array:
        return np.searchsorted(-self.lows, -scores.astype(np.float64))

    @property
    def unlabelled(self) -> Floats:
        return (self.rows - self.labels).clip(0)

    @property
    def shares(self) -> Floats:
        """Of positives, and 0 in a band without labels."""
        shares: Floats = self.mass[0] / np.maximum(self.mass.sum(axis=0), 1e-300)
        return shares

    @property
    def row_weights(self) -> Floats:
        """The typical weight of a labelled row."""
        weights: Floats = self.squares.sum(axis=0) / np.maximum(self.mass.sum(axis=0), 1e-300)
        return weights

    @property
    def unknown_spans(self) -> Spans:
        """The scores that have no labels by design: from each low, and below each high."""
        highs = np.append(np.inf, self.lows[:-1])
        edges = np.diff(self.unknown.astype(int), prepend=0, append=0)
        return Spans(self.lows[edges[1:] < 0][::-1], highs[edges[:-1] > 0][::-1])

    @property
    def evidence(self) -> float:
        """How well the bands say which rows have labels, as the logarithm of a likelihood."""
        return float(log_likelihood(self.labels, self.rows).sum())


def scaled_by_band(runs: Runs, bands: RankBands, factors: Floats, weights: Floats) -> Runs:
    """Return rows with each band's mass multiplied, as if made of rows of these weights."""
    tallies = []
    for tally in runs.tallies:
        ends = search(tally.scores, bands.lows[::-1].copy(), "left")
        sizes = np.diff(ends, append=len(tally))
        mass = tally.masses() * factors[::-1].repeat(sizes)
        (kept,) = np.nonzero(mass)
        squares = mass * np.maximum(weights, 1e-300)[::-1].repeat(sizes)
        if len(kept):
            tallies.append(Tally(tally.scores[kept], mass[kept], squares[kept]))
    return Runs(tuple(tallies))


def _unit(labelled: Labelled) -> float:
    """Return the weight of a typical row, by which masses become numbers of rows."""
    squares = sum(runs.squared.total for runs in labelled.rows)
    return squares / (sum(runs.total for runs in labelled.rows) or 1) or 1.0


def _between(runs: Runs, lows: Floats) -> Floats:
    """Return the mass in each band."""
    return np.diff(runs.mass_above(lows[::-1].copy(), inclusive=True)[::-1], prepend=0).clip(0)


def _lowered(low: float, runs: Runs, mass: float) -> float:
    """Return the score down to which so much more mass lies below `low`."""
    scores = np.unique(np.concatenate([t.scores for t in runs.tallies]))
    scores = np.append(scores[scores < low].astype(np.float64), low)
    above = runs.mass_above(scores, inclusive=True)
    return float(scores[np.argmax(above - above[-1] <= mass)])


def _ranked(labelled: Labelled, unlabelled: Runs, spans: Spans) -> tuple[Floats, ...]:
    """Return the labelled scores from the top, with the labels through each and all rows above
    and through each."""
    every = [tally for runs in labelled.rows for tally in runs.tallies]
    own = spans.lowered(Tally.merged(every)).distinct() if every else Tally(np.empty(0))
    # Rows in one bin of either kind must tie, or a wide bin would look like a gap in the labels.
    rest = Runs(tuple(spans.lowered(labelled.spans.lowered(t)) for t in unlabelled.tallies))
    labels = own.mass_from_each()
    above = rest.mass_above(own.scores, inclusive=False) + labels - own.masses()
    through = rest.mass_above(own.scores, inclusive=True) + labels
    return tuple(column[::-1].astype(np.float64) for column in (own.scores, labels, above, through))


def _gaps(rows: Floats, counts: Floats, least: float) -> list[int]:
    """Return the ends of the stretches without a label that chance does not explain."""
    ends = np.arange(0, len(rows), 2)
    before = np.append(0.0, rows)[ends]
    ends = ends[rows[ends] - before > max(least, _MISSED_LABELS)]
    before, known = np.append(0.0, rows)[ends], counts[ends]
    # The share on either side is that of the nearest few labels, and the lower of the two counts.
    first = counts.searchsorted(known - _NEIGHBOURS, "right") - 1
    last = counts.searchsorted(known + _NEIGHBOURS).clip(max=len(rows) - 2)
    first = first.clip(0)
    with np.errstate(all="ignore"):
        above = (known - counts[first]) / (before - rows[first])
        below = (counts[last] - known) / (rows[last] - rows[ends])
    share = np.fmin(np.where(known > 0, above, np.nan), np.where(known < counts[-1], below, np.nan))
    found: list[int] = ends[(rows[ends] - before) * share > _MISSED_LABELS].tolist()
    return found


def _jumps(
    rows: Floats, counts: Floats, start: int, end: int, most: int = _MOST_JUMPS
) -> list[int]:
    """Return the ends at which the labelled share jumps, by splitting at the likeliest one."""
    known, above = (counts[start], rows[start]) if start >= 0 else (0, 0)
    labels, size = counts[end] - known, rows[end] - above
    first, last = counts.searchsorted(known + 1), counts.searchsorted(counts[end] - 1, "right")
    if first >= last or most < 1 or labels >= size:
        return []
    while True:  # Coarsely first, and then around the best place.
        step = (last - first) // _PLACES + 1
        inner = np.arange(first, last, step)
        gain = log_likelihood(counts[inner] - known, rows[inner] - above) - log_likelihood(
            labels, size
        )
        gain += log_likelihood(counts[end] - counts[inner], rows[end] - rows[inner])
        cut = int(inner[gain.argmax()])
        if step == 1:
            break
        first, last = max(first, cut - step), min(last, cut + step + 1)
    if gain.max() < _JUMP:
        return []
    halves = (_jumps(rows, counts, *part, most // 2) for part in ((start, cut), (cut, end)))
    return [*next(halves), cut, *next(halves)]


def _by_rank(rows: Floats, counts: Floats, start: int, end: int) -> list[int]:
    """Return the ends of bands whose ranks grow by a fixed ratio, each with enough labels."""
    cuts: list[int] = []
    known, rank = (counts[start], rows[start]) if start >= 0 else (0, 0)
    while True:
        limits = counts.searchsorted(known + _FEWEST_LABELS), rows.searchsorted(rank * _GROWTH)
        cut = int(max(limits)) | 1  # At a labelled score.
        if cut >= end or counts[end] - counts[cut] < _FEWEST_LABELS:
            return [*cuts, end]
        cuts.append(cut)
        known, rank = counts[cut], rows[cut]


def log_likelihood(labels: Array | float, rows: Array | float) -> Floats:
    """Return the logarithm of the likelihood of so many labels, at the share that fits best."""
    rest = np.maximum(np.subtract(rows, labels), 0)
    terms = (each * np.log(np.maximum(each, 1e-300)) for each in (labels, rest, rows))
    found: Floats = next(terms) + next(terms) - next(terms)
    return found
