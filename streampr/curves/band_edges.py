"""Cutting each curve's scores into bands in which labels came evenly.

`design.py`, `imputation.py` and `probabilities.py` call `even_bands`.

There are three kinds of cut, each made within the *stretches* that the kinds before it have left:
around a *gap* that has no labels by design, where the labelled share *jumps*, and at ranks that
grow by a fixed ratio. Each step works on the stretches of all curves at once.
"""

from typing import NamedTuple

import numpy as np

from streampr.curves.bands import BandCounts, Bands, PartlyLabelled, log_likelihood, weight_sums
from streampr.curves.segments import Segments
from streampr.curves.sorting import SearchSide
from streampr.inputs.arrays import Array, Bools, Floats, Indices

_GROWTH = 1.3
"""The ratio of the ranks at which one band and the next end.

A larger ratio would flatten the curve within a band. A smaller one would make more bands to draw.
"""
_FEWEST_LABELS = 8
"""A cut by rank leaves this many labels on each side. Fewer would give a noisier share."""
_NEIGHBOURS = 16
"""This many labels on each side of a stretch give the labelled share that it is expected to have.

Fewer would give a noisier share, and more would lie among scores whose share is different.
"""
_MISSED_LABELS = 25
"""A stretch has no labels by design if it would have this many at its neighbours' labelled share.

A smaller number would call chance a gap, and make recall unknown. A larger one would miss gaps.
"""
_POSITIVES_PER_GAP_ROW = 100
"""A gap has to be large enough to hide a hundredth of the positives."""
_JUMP = 12.0
"""The logarithm of the likelihood ratio at which the labelled share is taken to jump.

It is large because every place of a stretch is tried, and some do well by chance.
"""
_ROUNDS_OF_JUMPS = 5
"""Each round may split every stretch in two, so a stretch gets up to 32 parts."""
_MOST_PLACES = 16_384
"""A longer stretch is searched for a jump in strides first, and then around the best of them."""


class _RowStretches(NamedTuple):
    """Runs of rows, each from one of the `_Places` down to a later place of the same curve."""

    starts: Indices
    ends: Indices

    def where(self, mask: Bools) -> "_RowStretches":
        return _RowStretches(starts=self.starts[mask], ends=self.ends[mask])

    def split_at(self, cuts: Indices) -> "_RowStretches":
        """Return the two parts of each stretch, given a place within each. They stay in order."""
        return _RowStretches(
            starts=np.column_stack([self.starts, cuts]).ravel(),
            ends=np.column_stack([cuts, self.ends]).ravel(),
        )


class _Places(NamedTuple):
    """The places at which a band may end, from the top of each curve down.

    A curve with the labelled scores 0.9 and 0.4 has six places, which flag these rows:

        0: nothing    1: score > 0.9    2: score >= 0.9    3: score > 0.4    4: score >= 0.4
        5: everything

    So the rows from an even place to the next place have no labels. Every curve has an even number
    of places, and a place is thus odd or even alike in its curve and in the whole array.
    """

    segments: Segments
    """The places of each curve."""
    scores: Array
    """The distinct labelled scores, from the top of each curve down."""
    rows: Floats
    """The rows that each place flags, counted in multiples of a typical labelled row's weight."""
    labels: Floats
    """The labelled rows among them, counted likewise."""

    @staticmethod
    def from_rows(source: PartlyLabelled, row_weights: Floats) -> "_Places":
        """Return the places of some curves, given each curve's typical weight of a labelled row."""
        # Rows in one bin of either kind must tie, or a wide bin would look like a gap.
        labelled = source.labelled.positives.plus(source.labelled.negatives)
        labelled = source.unlabelled_spans.move_to_lowest(labelled)
        unlabelled = source.labelled_spans.move_to_lowest(source.unlabelled)
        unlabelled = source.unlabelled_spans.move_to_lowest(unlabelled)

        distinct, labels_at_or_above = labelled.distinct()
        scores = distinct.tally.scores
        segments = distinct.segments
        unlabelled_above = unlabelled.mass_above(scores, segments, inclusive=False)
        unlabelled_at_or_above = unlabelled.mass_above(scores, segments, inclusive=True)

        # An even place and the odd place after it flag the same labels. The inserted values are for
        # each curve's first place and its last.
        descending = segments.reversing_order()
        labels = np.insert(labels_at_or_above[descending], segments.starts, 0).repeat(2)
        rows = labels.copy()
        rows[0::2] += np.insert(unlabelled_at_or_above[descending], segments.starts, 0)
        rows[1::2] += np.insert(unlabelled_above[descending], segments.ends, unlabelled.totals)
        places = Segments.from_sizes(2 * segments.sizes + 2)
        if (row_weights != 1).any():
            rows /= places.repeat(row_weights)
            labels /= places.repeat(row_weights)
        return _Places(segments=places, scores=scores[descending], rows=rows, labels=labels)

    def lows_at(self, places: Indices) -> Floats:
        """Return the lowest score that each of some places flags. None may be a curve's first."""
        curves = self.curves_of(places)
        has_score = places < self.segments.ends[curves] - 1  # A curve's last place has none.
        # A score has two places, and each earlier curve has one more pair than it has scores.
        score_numbers = (places - 1) // 2 - curves
        lows = np.full(len(places), -np.inf)
        lows[has_score] = self.scores[score_numbers[has_score]]
        is_above_score = has_score & (places % 2 == 1)
        return np.where(is_above_score, np.nextafter(lows, np.inf), lows)

    def curves_of(self, places: Indices) -> Indices:
        """Return the curve that each of some places belongs to."""
        curves: Indices = self.segments.ends.searchsorted(places, "right")
        return curves

    def search(self, column: Floats, keys: Floats, places: Indices, side: SearchSide) -> Indices:
        """Return `searchsorted` of some keys in `rows` or `labels`, each key within one curve.

        Each key has one of the ascending `places`, which only says which curve to search.
        """
        return self.segments.search(column, keys, self.segments.kept(places), side)

    def stretches_between(self, is_cut: Bools) -> _RowStretches:
        """Return the stretches from each cut to the next cut of the same curve."""
        cuts = np.flatnonzero(is_cut)
        curves = self.curves_of(cuts)
        is_within_a_curve = curves[:-1] == curves[1:]
        return _RowStretches(starts=cuts[:-1], ends=cuts[1:]).where(is_within_a_curve)


def even_bands(source: PartlyLabelled) -> tuple[Bands, Bools]:
    """Return each curve's bands, and which of them are *unknown*: without labels by design.

    A curve that has no labels at all is unknown throughout.
    """
    labelled = weight_sums(*source.labelled)
    row_weights = np.ones(len(labelled.mass))
    has_weight = (labelled.mass > 0) & (labelled.squares > 0)
    np.divide(labelled.squares, labelled.mass, out=row_weights, where=has_weight)
    places = _Places.from_rows(source, row_weights)
    positives = source.weighted.positives.totals / row_weights
    gaps = _find_gaps(places, least_rows=positives / _POSITIVES_PER_GAP_ROW)

    is_cut = np.zeros(len(places.rows), bool)
    is_cut[places.segments.starts] = True
    is_cut[places.segments.ends - 1] = True
    is_cut[gaps.starts] = True
    is_cut[gaps.ends] = True
    is_cut[_find_jumps(places, places.stretches_between(is_cut))] = True
    is_cut[_cuts_by_rank(places, places.stretches_between(is_cut))] = True

    # Each cut but a curve's first ends a band. Places descend by score, and bands must ascend.
    is_cut[places.segments.starts] = False
    band_ends = np.flatnonzero(is_cut)
    segments = places.segments.kept(band_ends)
    band_ends = band_ends[segments.reversing_order()]
    unknown = np.isin(band_ends, gaps.ends) | segments.repeat(labelled.mass == 0)
    bands = Bands(places.lows_at(band_ends), segments)
    return _extended_into_gaps(bands, unknown, source, row_weights), unknown


def _find_gaps(places: _Places, least_rows: Floats) -> _RowStretches:
    """Return the stretches without a label that chance does not explain.

    A gap has over its curve's `least_rows`, and would have over `_MISSED_LABELS` labels at the
    labelled share of its neighbours.
    """
    rows = places.rows
    # The rows from an even place to the next place have no labels.
    sizes = rows[1::2] - rows[0::2]
    least_sizes = places.segments.repeat(np.maximum(least_rows, _MISSED_LABELS))[0::2]
    is_large = sizes > least_sizes
    starts = 2 * np.flatnonzero(is_large)
    candidates = _RowStretches(starts=starts, ends=starts + 1)
    expected_labels = sizes[is_large] * _labelled_share_around(places, candidates)
    return candidates.where(expected_labels > _MISSED_LABELS)


def _labelled_share_around(places: _Places, stretches: _RowStretches) -> Floats:
    """Return the labelled share next to each stretch without labels, or NaN if it has no neighbour.

    The share on either side is that of the nearest few labels, and the lower of the two counts.
    """
    rows = places.rows
    labels = places.labels
    starts, ends = stretches
    curves = places.curves_of(ends)
    above_first_label = places.segments.starts[curves] + 1
    at_last_label = places.segments.ends[curves] - 2
    labels_above = labels[ends]

    top = places.search(labels, labels_above - _NEIGHBOURS, ends, "right") - 1
    top = np.maximum(top, above_first_label)
    bottom = places.search(labels, labels_above + _NEIGHBOURS, ends, "left")
    bottom = np.minimum(bottom, at_last_label)
    with np.errstate(all="ignore"):  # A side may have no labels, and is set to NaN below.
        share_above = (labels_above - labels[top]) / (rows[starts] - rows[top])
        share_below = (labels[bottom] - labels_above) / (rows[bottom] - rows[ends])
    share_above[labels_above == 0] = np.nan
    share_below[labels_above >= labels[at_last_label]] = np.nan
    return np.fmin(share_above, share_below)


def _find_jumps(places: _Places, stretches: _RowStretches) -> Indices:
    """Return the places at which the labelled share jumps, by binary segmentation."""
    jumps = [np.empty(0, np.intp)]
    for _ in range(_ROUNDS_OF_JUMPS):
        cuts, gains = _likeliest_jumps(places, stretches)
        is_jump = gains >= _JUMP
        if not is_jump.any():
            break
        jumps.append(cuts[is_jump])
        stretches = stretches.where(is_jump).split_at(cuts[is_jump])
    return np.concatenate(jumps)


def _likeliest_jumps(places: _Places, stretches: _RowStretches) -> tuple[Indices, Floats]:
    """Return the best place to split each stretch, and the log likelihood that the split gains.

    A stretch that cannot be split gets the place -1, and a gain of minus infinity.
    """
    rows = places.rows
    labels = places.labels
    starts, ends = stretches

    def log_likelihood_between(start: Indices, end: Indices) -> Floats:
        return log_likelihood(labels[end] - labels[start], rows[end] - rows[start])

    # The places from `first` up to `stop`, which is excluded, leave a label on each side.
    first = places.search(labels, labels[starts] + 1, starts, "left")
    stop = np.maximum(places.search(labels, labels[ends] - 1, starts, "right"), first)
    is_fully_labelled = labels[ends] - labels[starts] >= rows[ends] - rows[starts]
    stop[is_fully_labelled] = first[is_fully_labelled]  # Their share cannot jump, so none is tried.
    while True:
        strides = (stop - first) // _MOST_PLACES + 1
        cut_counts = (stop - first + strides - 1) // strides
        cuts_of_stretches = Segments.from_sizes(cut_counts)
        for_each_cut = cuts_of_stretches.repeat
        cuts = for_each_cut(first) + for_each_cut(strides) * cuts_of_stretches.places_within()
        if_split = log_likelihood_between(for_each_cut(starts), cuts)
        if_split += log_likelihood_between(cuts, for_each_cut(ends))

        highest = cuts_of_stretches.max(if_split)
        best_tries = cuts_of_stretches.first_where(if_split == for_each_cut(highest))
        best_cuts = np.append(cuts, -1)[best_tries]  # A stretch without cuts has the try -1.
        if (strides == 1).all():
            return best_cuts, highest - log_likelihood_between(starts, ends)
        # Search again, within one stride of the best cut so far.
        first = np.maximum(first, best_cuts - strides)
        stop = np.maximum(np.minimum(stop, best_cuts + strides + 1), first)


def _cuts_by_rank(places: _Places, stretches: _RowStretches) -> Indices:
    """Return the ends of bands whose ranks grow by a fixed ratio, each with enough labels.

    Each round cuts one band off the top of every stretch that then has enough labels left.
    """
    rows = places.rows
    labels = places.labels
    all_cuts = [np.empty(0, np.intp)]
    while len(stretches.starts):
        starts, ends = stretches
        by_labels = places.search(labels, labels[starts] + _FEWEST_LABELS, starts, "left")
        by_rank = places.search(rows, rows[starts] * _GROWTH, starts, "left")
        cuts = np.maximum(by_labels, by_rank)
        cuts += cuts % 2  # A band ends at a labelled score, which is an even place.
        cuts = np.minimum(cuts, ends)
        leaves_enough = labels[ends] - labels[cuts] >= _FEWEST_LABELS
        stretches = _RowStretches(starts=cuts, ends=ends).where(leaves_enough)
        all_cuts.append(stretches.starts)
    return np.concatenate(all_cuts)


def _extended_into_gaps(
    bands: Bands, unknown: Bools, source: PartlyLabelled, row_weights: Floats
) -> Bands:
    """Extend each band that lies above a gap by as many rows as would have `_FEWEST_LABELS` labels.

    Labels thin out by chance before they stop by design, so those rows are still known. A band
    takes at most half of the gap.
    """
    is_above_a_gap = ~unknown & np.roll(unknown, 1)
    is_above_a_gap[bands.segments.starts] = False
    extended = np.flatnonzero(is_above_a_gap)
    if not len(extended):
        return bands
    counts = BandCounts(bands, source)
    lows, segments = bands.where(is_above_a_gap)
    unlabelled_per_label = counts.unlabelled[extended] / counts.labels[extended]
    added_mass = _FEWEST_LABELS * segments.repeat(row_weights) * unlabelled_per_label
    gap_mass = counts.rows[extended - 1]
    added_mass = np.minimum(added_mass, gap_mass / 2)

    # The new low is the lowest unlabelled score that adds no more than that mass.
    distinct, mass_at_or_above = source.unlabelled.distinct()
    most_mass = source.unlabelled.mass_above(lows, segments, inclusive=True) + added_mass
    # The masses fall as the scores rise, so they are searched with their signs changed.
    lowest = distinct.segments.search(-mass_at_or_above, -most_mass, segments, "left")
    has_such_score = lowest < segments.repeat(distinct.segments.ends)
    scores = np.where(has_such_score, distinct.tally.scores.take(lowest, mode="clip"), np.inf)
    new_lows = bands.lows.copy()
    new_lows[extended] = np.minimum(scores, lows)
    return Bands(new_lows, bands.segments)
