"""Cutting each curve's scores into bands in which labels came evenly.

There are three kinds of cut, each made within the stretches that the kinds before it have left:
around a *gap* that has no labels by design, where the labelled share *jumps*, and at ranks that
grow by a fixed ratio. Each step works on the stretches of all curves at once.
"""

from typing import NamedTuple

import numpy as np

from streampr.curves.bands import (
    BandCounts,
    Bands,
    PartlyLabelled,
    log_likelihood,
    mass_and_squares,
)
from streampr.curves.segments import Segments
from streampr.curves.sorting import SearchSide
from streampr.curves.tallies import RunsTable
from streampr.inputs.arrays import Array, Bools, Floats, Indices

_GROWTH = 1.3
"""The ratio of the ranks at which one band and the next end."""
_FEWEST_LABELS = 8
"""In a band."""
_NEIGHBOURS = 16
"""So many labels on each side of a stretch give the labelled share that it would be expected at."""
_MISSED_LABELS = 25
"""A stretch has no labels by design if it would have so many at its neighbours' labelled share."""
_JUMP = 12.0
"""The logarithm of the likelihood ratio at which the labelled share is taken to jump."""
_ROUNDS_OF_JUMPS = 5
"""Each round may split every stretch in two."""
_MOST_PLACES = 16_384
"""A longer stretch is searched for a jump in strides first, and then around the best of them."""


class _Places(NamedTuple):
    """The places at which a band may end, from the top of each curve down.

    The first flags nothing, and the last flags everything. Between them each labelled score has
    two: an odd place just above the score, and an even place at it. The rows are counted in units
    of a typical row's weight.
    """

    segments: Segments
    scores: Array
    """The labelled scores, from the top of each curve down."""
    rows: Floats
    labels: Floats
    """The rows and the labels from the top down to each place."""

    @staticmethod
    def of(source: PartlyLabelled, units: Floats) -> "_Places":
        # Rows in one bin of either kind must tie, or a wide bin would look like a gap.
        labelled = source.unlabelled_spans.lowered(RunsTable.plus(*source.labelled))
        unlabelled = source.labelled_spans.lowered(source.unlabelled)
        unlabelled = source.unlabelled_spans.lowered(unlabelled)
        distinct, labels_through = labelled.distinct()
        scores = distinct.tally.scores
        segments = distinct.segments
        others_above = unlabelled.mass_above(scores, segments, inclusive=False)
        others_through = unlabelled.mass_above(scores, segments, inclusive=True)

        # An even place and the odd one after it have the same labels above them.
        turned = segments.each_reversed()
        labels = np.insert(labels_through[turned], segments.starts, 0).repeat(2)
        rows = labels.copy()
        rows[0::2] += np.insert(others_through[turned], segments.starts, 0)
        rows[1::2] += np.insert(others_above[turned], segments.ends, unlabelled.totals)
        places = Segments.of_sizes(2 * segments.sizes + 2)
        if (units != 1).any():
            rows /= places.repeat(units)
            labels /= places.repeat(units)
        return _Places(places, scores[turned], rows, labels)

    def lows_at(self, places: Indices) -> Floats:
        """Return the lowest score that each of some places flags. None may be a curve's first."""
        curves = self.curves_of(places)
        lows = np.full(len(places), -np.inf)
        has_score = places < self.segments.ends[curves] - 1
        lows[has_score] = self.scores[((places - 1) // 2 - curves)[has_score]]
        return np.where(has_score & (places % 2 == 1), np.nextafter(lows, np.inf), lows)

    def curves_of(self, places: Indices) -> Indices:
        curves: Indices = self.segments.ends.searchsorted(places, "right")
        return curves

    def search(self, column: Floats, keys: Floats, places: Indices, side: SearchSide) -> Indices:
        """Search a column for a key of each of some ascending places, within that place's curve."""
        return self.segments.search(column, keys, self.segments.kept(places), side)

    def stretches(self, is_cut: Bools) -> tuple[Indices, Indices]:
        """Return the places at which each stretch between two cuts of a curve starts and ends."""
        cuts = np.flatnonzero(is_cut)
        curves = self.curves_of(cuts)
        is_within_a_curve = curves[:-1] == curves[1:]
        return cuts[:-1][is_within_a_curve], cuts[1:][is_within_a_curve]


def even_bands(source: PartlyLabelled) -> tuple[Bands, Bools]:
    """Return each curve's bands, and which of them have no labels by design."""
    mass, squares = mass_and_squares(*source.labelled)
    units = np.where((mass > 0) & (squares > 0), squares / np.where(mass > 0, mass, 1), 1.0)
    places = _Places.of(source, units)
    is_first = np.zeros(len(places.rows), bool)
    is_first[places.segments.starts] = True

    # A gap has to be large enough to hide a hundredth of the positives.
    gap_ends = _gaps(places, least_rows=source.weighted[0].totals / units / 100)
    is_cut = is_first | np.roll(is_first, -1)
    is_cut[gap_ends - 1] = True
    is_cut[gap_ends] = True
    is_cut[_jumps(places, *places.stretches(is_cut))] = True
    is_cut[_cuts_by_rank(places, *places.stretches(is_cut))] = True

    ends = np.flatnonzero(is_cut & ~is_first)
    segments = places.segments.kept(ends)
    ends = ends[segments.each_reversed()]
    unknown = np.isin(ends, gap_ends) | segments.repeat(mass == 0)
    bands = Bands(places.lows_at(ends), segments)
    return _with_margins(bands, unknown, source, units), unknown


def _gaps(places: _Places, least_rows: Floats) -> Indices:
    """Return the ends of the stretches without a label that chance does not explain."""
    rows, labels = places.rows, places.labels
    sizes = rows[1::2] - rows[0::2]
    least = places.segments.repeat(np.maximum(least_rows, _MISSED_LABELS))[0::2]
    ends = 2 * np.flatnonzero(sizes > least) + 1
    starts = ends - 1
    curves = places.curves_of(ends)
    top = places.segments.starts[curves] + 1
    bottom = places.segments.ends[curves] - 2
    seen = labels[ends]

    # The share on either side is that of the nearest few labels, and the lower of the two counts.
    first = np.maximum(places.search(labels, seen - _NEIGHBOURS, ends, "right") - 1, top)
    last = np.minimum(places.search(labels, seen + _NEIGHBOURS, ends, "left"), bottom)
    with np.errstate(all="ignore"):
        share_above = (seen - labels[first]) / (rows[starts] - rows[first])
        share_below = (labels[last] - seen) / (rows[last] - rows[ends])
    share_above[seen == 0] = np.nan
    share_below[seen >= labels[bottom]] = np.nan
    expected_labels = (rows[ends] - rows[starts]) * np.fmin(share_above, share_below)
    return ends[expected_labels > _MISSED_LABELS]


def _jumps(places: _Places, starts: Indices, ends: Indices) -> Indices:
    """Return the places at which the labelled share jumps, by binary segmentation."""
    jumps = [np.empty(0, np.intp)]
    for _ in range(_ROUNDS_OF_JUMPS):
        cuts, gains = _likeliest_jumps(places, starts, ends)
        is_jump = gains >= _JUMP
        if not is_jump.any():
            break
        jumps.append(cuts[is_jump])
        starts = np.column_stack([starts, cuts])[is_jump].ravel()
        ends = np.column_stack([cuts, ends])[is_jump].ravel()
    return np.concatenate(jumps)


def _likeliest_jumps(places: _Places, starts: Indices, ends: Indices) -> tuple[Indices, Floats]:
    """Return the best place to split each stretch, and the log likelihood that this gains."""
    rows, labels = places.rows, places.labels

    def likelihood(start: Indices, end: Indices) -> Floats:
        return log_likelihood(labels[end] - labels[start], rows[end] - rows[start])

    # Each side has to keep a label.
    first = places.search(labels, labels[starts] + 1, starts, "left")
    last = np.maximum(places.search(labels, labels[ends] - 1, starts, "right"), first)
    lacks_no_label = labels[ends] - labels[starts] >= rows[ends] - rows[starts]
    last[lacks_no_label] = first[lacks_no_label]
    while True:
        strides = (last - first) // _MOST_PLACES + 1
        tried = Segments.of_sizes(-((first - last) // strides))
        cuts = tried.repeat(first) + tried.repeat(strides) * tried.places_within()
        split = likelihood(tried.repeat(starts), cuts) + likelihood(cuts, tried.repeat(ends))
        most = tried.max(split)
        best = np.append(cuts, -1)[tried.first_where(split == tried.repeat(most))]
        if (strides == 1).all():
            return best, most - likelihood(starts, ends)
        first = np.maximum(first, best - strides)
        last = np.maximum(np.minimum(last, best + strides + 1), first)


def _cuts_by_rank(places: _Places, starts: Indices, ends: Indices) -> Indices:
    """Return the ends of bands whose ranks grow by a fixed ratio, each with enough labels."""
    rows, labels = places.rows, places.labels
    found = [np.empty(0, np.intp)]
    while len(starts):
        by_labels = places.search(labels, labels[starts] + _FEWEST_LABELS, starts, "left")
        by_rank = places.search(rows, rows[starts] * _GROWTH, starts, "left")
        cuts = np.maximum(by_labels, by_rank)
        cuts = np.minimum(cuts + cuts % 2, ends)  # An even place is at a labelled score.
        leaves_enough = labels[ends] - labels[cuts] >= _FEWEST_LABELS
        starts = cuts[leaves_enough]
        ends = ends[leaves_enough]
        found.append(starts)
    return np.concatenate(found)


def _with_margins(bands: Bands, unknown: Bools, source: PartlyLabelled, units: Floats) -> Bands:
    """Extend each band that lies above a gap by as many rows as would have a few labels.

    Labels thin out by chance before they stop by design, so those rows are still known.
    """
    is_above_a_gap = ~unknown & np.roll(unknown, 1)
    is_above_a_gap[bands.segments.starts] = False
    extended = np.flatnonzero(is_above_a_gap)
    if not len(extended):
        return bands
    counts = BandCounts(bands, source)
    lows, segments = bands.where(is_above_a_gap)
    unlabelled_per_label = counts.unlabelled[extended] / counts.labels[extended]
    margins = _FEWEST_LABELS * segments.repeat(units) * unlabelled_per_label
    margins = np.minimum(margins, counts.rows[extended - 1] / 2)

    distinct, mass_from_each = source.unlabelled.distinct()
    most_mass = source.unlabelled.mass_above(lows, segments, inclusive=True) + margins
    # The masses fall as the scores rise, so they are searched with their signs changed.
    lowest = distinct.segments.search(-mass_from_each, -most_mass, segments, "left")
    is_found = lowest < segments.repeat(distinct.segments.ends)
    scores = np.where(is_found, distinct.tally.scores.take(lowest, mode="clip"), np.inf)
    new_lows = bands.lows.copy()
    new_lows[extended] = np.minimum(scores, lows)
    return Bands(new_lows, bands.segments)
