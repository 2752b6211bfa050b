"""How some rows came to have labels, and so which labels speak for the rows that have none.

`sampling.py` makes the `LabelDesign` of a table of counts, and `reweighted.py` then estimates the
curves of all rows from it.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from streampr.curves.band_edges import even_bands
from streampr.curves.bands import MASS_ROUNDING, BandCounts, Bands, PartlyLabelled, RowsByClass
from streampr.curves.bounds import SpanTable
from streampr.curves.inverse_probability import InverseProbabilityWeights
from streampr.curves.table import CurveTable
from streampr.curves.tallies import RunsTable
from streampr.curves.unlabelled import Imputed, UnlabelledTable
from streampr.inputs.arrays import Bools, Floats


class Treatment(Enum):
    """What a whole log has decided for its unlabelled rows."""

    FAIR_SAMPLE = auto()
    """The labelled rows speak for themselves. Only a budget counts the others."""
    ESTIMATE = auto()
    """The user has said that, at a given score, getting a label is unrelated to the truth."""
    BY_PROBABILITIES = auto()
    """Each labelled row has the probability with which it was drawn from the log's rows."""
    SAMPLE_ALONE = auto()
    """There are probabilities, and the rows that were not drawn are absent."""
    UNKNOWN = auto()
    """The labels are no fair sample, and nobody could be asked what the other rows are."""


@dataclass(frozen=True, eq=False)
class LabelDesign:
    """The bands in which the curves of a table are estimated, and the rows in them."""

    treatment: Treatment
    counts: BandCounts
    unknown: Bools
    """Which bands have no labels by design."""
    is_estimated: Bools
    """Which curves have labelled rows that speak for others. The rest are left as they are."""
    by_probabilities: Bools
    """Which curves have labelled rows that stand for others by their probabilities."""
    probability_weights: InverseProbabilityWeights | None = None
    """How those rows stand in for the unlabelled rows. None if no curve goes by probabilities, or
    for a sample alone, whose weighted rows are all that there is to go by."""
    negative_factor: float = 1.0
    """What the negatives have since been multiplied by, against the positives."""

    @staticmethod
    def from_counts(table: CurveTable, treatment: Treatment) -> "LabelDesign | None":
        """Return the design of a table of counts, or None if its labelled rows are all its rows."""
        unlabelled = table.unlabelled
        if unlabelled is None:
            return None
        by_probabilities = unlabelled.stood_for > 0
        is_estimated = by_probabilities | (unlabelled.counts.unlabelled.totals > 0)
        if not is_estimated.any():
            return None
        source = PartlyLabelled.from_counts(table)
        stand_ins = None
        if treatment is Treatment.ESTIMATE and unlabelled.imputed is not None:
            counts, unknown = _bands_of_imputed(source, unlabelled.imputed)
        else:
            counts, unknown = _bands_of_counted(source, unlabelled, treatment)
            if treatment is Treatment.SAMPLE_ALONE:
                # The log is absent, so its rows are those that the drawn rows stand for.
                pending = unlabelled.counts.pending
                stood_for = source._replace(labelled=source.weighted, unlabelled=pending)
                counts = BandCounts(counts.bands, stood_for)
            elif by_probabilities.any():
                stand_ins = InverseProbabilityWeights.from_counts(
                    counts, unknown, unlabelled.counts
                )
        return LabelDesign(
            treatment=treatment,
            counts=counts,
            unknown=unknown,
            is_estimated=is_estimated,
            by_probabilities=by_probabilities,
            probability_weights=stand_ins,
        )

    def __len__(self) -> int:
        """Return the number of curves."""
        return len(self.is_estimated)

    @property
    def bands(self) -> Bands:
        return self.counts.bands

    @cached_property
    def shares(self) -> Floats:
        """The share of positives among the unlabelled rows of each band."""
        if self.probability_weights is None:
            return self.counts.shares
        has_stand_ins = self.bands.segments.repeat(self.by_probabilities)
        return np.where(
            has_stand_ins, self.probability_weights.shares(self.counts), self.counts.shares
        )

    @cached_property
    def unknown_spans(self) -> SpanTable:
        """The scores that have no labels by design: from each low, and below each high."""
        return self.bands.spans_where(self.unknown & self.bands.segments.repeat(self.is_estimated))

    def of_curve(self, curve: int) -> "LabelDesign":
        """Return the design of one curve, as a table of one."""
        if len(self) == 1:
            return self
        stand_ins = None
        if self.probability_weights is not None and self.by_probabilities[curve]:
            stand_ins = self.probability_weights.of_curve(curve)
        return replace(
            self,
            counts=BandCounts(self.bands.of_curve(curve), self.counts.source.of_curve(curve)),
            unknown=self.unknown[self.bands.segments.slice_of(curve)],
            is_estimated=self.is_estimated[curve : curve + 1],
            by_probabilities=self.by_probabilities[curve : curve + 1],
            probability_weights=stand_ins,
        )

    def scaled(self, positives: float, negatives: float) -> "LabelDesign":
        """Return the design of the same curves with each class's weights multiplied."""
        return replace(self, negative_factor=self.negative_factor * negatives / positives)

    def as_unknown(self, curves: Bools) -> "LabelDesign":
        """Return the design with nothing known of some curves that are estimates."""
        return replace(self, unknown=self.unknown | self.bands.segments.repeat(curves))


def _bands_of_counted(
    source: PartlyLabelled, unlabelled: UnlabelledTable, treatment: Treatment
) -> tuple[BandCounts, Bools]:
    """Return each curve's rows in its own bands, and which of the bands are unknown."""
    bands, unknown = even_bands(source)
    counts = BandCounts(bands, source)
    stands_for_none = ~(unlabelled.stood_for > 0)
    if treatment is Treatment.UNKNOWN:
        unknown |= bands.segments.repeat(stands_for_none)
    # Where every label was certain to come, the other rows had no chance of a label.
    were_certain = unlabelled.has_probabilities & stands_for_none & (unlabelled.pending_rows == 0)
    has_unlabelled = counts.unlabelled > MASS_ROUNDING * counts.rows
    unknown |= bands.segments.repeat(were_certain) & has_unlabelled
    return counts, unknown


def _bands_of_imputed(
    source: PartlyLabelled, imputed: Imputed[RunsTable]
) -> tuple[BandCounts, Bools]:
    """Return each curve's rows in bands, and which bands are unknown, if the curves are imputed.

    `imputation.py` has already estimated the rows, so these bands serve for the intervals. Each
    label is weighted by the rows that it stood for in its group, and a band is unknown if it is
    unknown in any of the curve's groups.
    """
    labelled = source.labelled
    spans = source.labelled_spans
    weighted = RowsByClass(
        positives=labelled.positives.plus(spans.move_to_lowest(imputed.stood_for_by_positives)),
        negatives=labelled.negatives.plus(spans.move_to_lowest(imputed.stood_for_by_negatives)),
    )
    source = source._replace(weighted=weighted)
    bands, _ = even_bands(source)
    bands = _cut_at_unknown_ranges(bands, imputed)
    return BandCounts(bands, source), _start_in_unknown_range(bands, imputed)


def _cut_at_unknown_ranges(bands: Bands, imputed: Imputed[RunsTable]) -> Bands:
    """Return the bands cut so that each is either unknown throughout, or known throughout."""
    starts_and_ends, _ = imputed.unknown_starts.plus(imputed.unknown_ends).distinct()
    if not len(starts_and_ends.tally):
        return bands
    # The ranges of many groups overlap, and only the edges of their union are needed.
    pieces = Bands(starts_and_ends.tally.scores.astype(np.float64), starts_and_ends.segments)
    is_unknown = _start_in_unknown_range(pieces, imputed)
    # A curve's last piece is above all its ends, so each curve begins after a known piece.
    is_edge = (is_unknown != np.roll(is_unknown, 1)) & (pieces.lows < np.inf)
    edges = pieces.where(is_edge)
    return bands.cut_at(edges.lows, edges.segments)


def _start_in_unknown_range(bands: Bands, imputed: Imputed[RunsTable]) -> Bools:
    """Say which bands have their low in an unknown range: more ranges end above it than start."""
    starts_above = imputed.unknown_starts.mass_above(bands.lows, bands.segments, inclusive=False)
    ends_above = imputed.unknown_ends.mass_above(bands.lows, bands.segments, inclusive=False)
    return ends_above > starts_above
