"""What a log's sampling probabilities say of the rows that its sample was drawn from.

`accumulators/unlabelled.py` calls this. Each function takes the counts of a whole log, as a table
of one curve. A row with a probability has been *drawn*, and is *pending* if it still lacks a label.

The sum of 1 / p over the drawn rows estimates the number that they were drawn from (Horvitz and
Thompson). The sum of 1 / p² is taken as its variance.
"""

import math

from streampr.curves.band_edges import even_bands
from streampr.curves.bands import MASS_ROUNDING, BandCounts, PartlyLabelled, weight_sums
from streampr.curves.inverse_probability import BEYOND_CHANCE, missing_share
from streampr.curves.table import CurveTable
from streampr.curves.unlabelled import UnlabelledTable

_FAR_MORE = 1.5
"""A sample lacks its log only if its labels stand for this many times the unlabelled rows.

With a ratio nearer to 1, a whole log whose probabilities are a little off would pass for a sample.
"""
_ALIKE_WEIGHTS = 1.2
"""Pending rows are like the labelled rows if their mean 1 / p is under this many times as large.

It leaves room for chance. A larger ratio would take more whole logs for samples.
"""
_LEAST_MISSING = 1 / 3
"""A sample is half done only if its labels fail to stand for over this share of the given rows.

In a whole log, that share is about 0.
"""


def is_sample_alone(log: CurveTable) -> bool:
    """Say whether rows with probabilities are a sample without the log that it was drawn from."""
    unlabelled = log.unlabelled
    if unlabelled is None or _has_rows_not_drawn(unlabelled):
        return False
    if not unlabelled.stood_for.item():
        return False
    source = PartlyLabelled.from_counts(log)
    return _stands_for_absent_rows(source, unlabelled) or _is_half_done(source, unlabelled)


def share_stood_for(log: CurveTable) -> float:
    """Return the share of the log's rows that its sample stands for, which may be over 1.

    It is exactly 1 if chance explains the difference, or if no row is known not to have been drawn.
    """
    unlabelled = log.unlabelled
    if unlabelled is None or not _has_rows_not_drawn(unlabelled):
        return 1.0
    source = PartlyLabelled.from_counts(log)
    bands, unknown = even_bands(source)
    rows_by_band = BandCounts(bands, source).rows
    all_rows = float(rows_by_band.sum())

    # The sample stands for too many rows if its labelled rows alone do.
    labelled = weight_sums(*source.weighted)
    stood_for = labelled.mass.item()
    if stood_for - all_rows > BEYOND_CHANCE * math.sqrt(labelled.squares.item()):
        return float(stood_for / all_rows)

    # It stands for too few if it does so even with its pending rows, and without the ranges of
    # scores that had no chance of a label.
    drawn = weight_sums(*source.weighted, unlabelled.counts.pending)
    stood_for = drawn.mass.item()
    if not stood_for:
        return 1.0
    rows_with_a_chance = float(rows_by_band[~unknown].sum())
    # A sample that falls short by chance also understates its variance, by about as much.
    standard_error = math.sqrt(drawn.squares.item() * rows_with_a_chance / stood_for)
    if rows_with_a_chance - stood_for > BEYOND_CHANCE * standard_error:
        return float(stood_for / all_rows)
    return 1.0


def _has_rows_not_drawn(unlabelled: UnlabelledTable) -> bool:
    """Say whether some unlabelled rows have no probability, and so are not pending."""
    unlabelled_mass = unlabelled.counts.unlabelled.totals
    return bool(unlabelled.pending_rows < unlabelled_mass * (1 - MASS_ROUNDING))


def _stands_for_absent_rows(source: PartlyLabelled, unlabelled: UnlabelledTable) -> bool:
    """Say whether the labels stand for far more rows than lack a label, and not by chance."""
    stood_for = unlabelled.stood_for.item()
    unlabelled_mass = source.unlabelled.totals.item()
    if not unlabelled_mass:
        return True
    # If these are all the rows, each adds w² (1/p - 1) to the variance of what is stood for. That
    # is taken as a typical w, times the sum of w (1/p - 1) over the labelled and the pending rows.
    given = weight_sums(*source.labelled, source.unlabelled)
    typical_weight = given.squares.item() / given.mass.item()
    stood_for_by_all = stood_for + unlabelled.counts.pending.totals.item() - unlabelled_mass
    standard_error = math.sqrt(max(typical_weight * stood_for_by_all, 0))
    is_beyond_chance = stood_for - unlabelled_mass > BEYOND_CHANCE * standard_error
    return stood_for > _FAR_MORE * unlabelled_mass and is_beyond_chance


def _is_half_done(source: PartlyLabelled, unlabelled: UnlabelledTable) -> bool:
    """Say whether rows that all have probabilities are a partly labelled sample, and no whole log.

    In a whole log the labelled rows stand for all rows, and had better chances than the others.
    """
    labels = weight_sums(*source.labelled).mass
    weighted_labels = weight_sums(*source.weighted).mass
    mean_pending_weight = unlabelled.counts.pending.totals / unlabelled.pending_rows
    are_alike = mean_pending_weight < _ALIKE_WEIGHTS * weighted_labels / labels
    missing = missing_share(source, rows=source.unlabelled.totals + labels)
    return bool(are_alike and missing > _LEAST_MISSING)
