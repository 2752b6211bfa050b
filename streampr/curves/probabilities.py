"""What a log's sampling probabilities say of the rows that its sample was drawn from.

Each function takes the counts of a whole log, as a table of one curve.
"""

import math

from streampr.curves.band_edges import even_bands
from streampr.curves.bands import BandCounts, PartlyLabelled, mass_and_squares
from streampr.curves.inverse_probability import BEYOND_CHANCE, missing_share
from streampr.curves.table import CurveTable
from streampr.curves.unlabelled import UnlabelledTable


def is_sample_alone(log: CurveTable) -> bool:
    """Say whether rows with probabilities are a sample without the log that it was drawn from."""
    unlabelled = log.unlabelled
    if unlabelled is None or _has_rows_not_drawn(unlabelled):
        return False
    if not unlabelled.stood_for.item():
        return False
    source = PartlyLabelled.of(log)
    return _stands_for_absent_rows(source, unlabelled) or _is_half_done(source, unlabelled)


def share_stood_for(log: CurveTable) -> float:
    """Return the share of all rows that a sample stands for, or 1 if chance explains the rest.

    The sum of 1 / p over the rows that were drawn estimates the number that they were drawn from
    (Horvitz and Thompson). Ranges of scores that had no chance of a label are left out.
    """
    unlabelled = log.unlabelled
    if unlabelled is None or not _has_rows_not_drawn(unlabelled):
        return 1.0
    source = PartlyLabelled.of(log)
    bands, unknown = even_bands(source)
    rows = BandCounts(bands, source).rows
    given = float(rows.sum())
    stood_for, variance = mass_and_squares(*source.weighted).ravel().tolist()
    if stood_for - given > BEYOND_CHANCE * math.sqrt(variance):
        return float(stood_for / given)

    with_a_chance = float(rows[~unknown].sum())
    drawn = mass_and_squares(*source.weighted, unlabelled.counts.pending)
    stood_for, variance = drawn.ravel().tolist()
    if not stood_for:
        return 1.0
    # A sample that falls short by chance also understates its variance, by about as much.
    error = math.sqrt(variance * with_a_chance / stood_for)
    if with_a_chance - stood_for > BEYOND_CHANCE * error:
        return float(stood_for / given)
    return 1.0


def _has_rows_not_drawn(unlabelled: UnlabelledTable) -> bool:
    return bool(unlabelled.pending_rows < unlabelled.counts.unlabelled.totals * (1 - 1e-9))


def _stands_for_absent_rows(source: PartlyLabelled, unlabelled: UnlabelledTable) -> bool:
    """Say whether the labels stand for far more rows than lack one, and not by chance."""
    stood_for = unlabelled.stood_for.item()
    lacking = source.unlabelled.totals.item()
    mass, squares = mass_and_squares(*source.labelled, source.unlabelled).ravel().tolist()
    # If these are all the rows, each adds w² (1/p - 1) to the variance of what is stood for.
    variance = squares / mass * (stood_for + unlabelled.counts.pending.totals.item() - lacking)
    is_beyond_chance = stood_for - lacking > BEYOND_CHANCE * math.sqrt(max(variance, 0))
    return not lacking or (stood_for > 1.5 * lacking and is_beyond_chance)


def _is_half_done(source: PartlyLabelled, unlabelled: UnlabelledTable) -> bool:
    """Tell a sample on its own from a whole log in which every row has its probability.

    In a whole log the labelled rows stand for all rows, and had better chances than the others.
    """
    labels, _ = mass_and_squares(*source.labelled)
    weighted_labels, _ = mass_and_squares(*source.weighted)
    weight_of_pending = unlabelled.counts.pending.totals / unlabelled.pending_rows
    are_alike = weight_of_pending < 1.2 * weighted_labels / labels
    missing = missing_share(source, source.unlabelled.totals + labels)
    return bool(are_alike and missing > 1 / 3)
