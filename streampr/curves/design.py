"""How some rows came to have labels, and so which labels speak for the rows that have none."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from streampr.curves.band_edges import even_bands
from streampr.curves.bands import BandCounts, Bands, PartlyLabelled
from streampr.curves.bounds import SpanTable
from streampr.curves.inverse_probability import InverseProbabilityWeights
from streampr.curves.table import CurveTable
from streampr.curves.tallies import RunsTable
from streampr.curves.unlabelled import Imputed
from streampr.inputs.arrays import Bools, Floats


class Treatment(Enum):
    """What a whole log has decided for its unlabelled rows."""

    FAIR_SAMPLE = auto()
    """The labelled rows speak for themselves. Only a budget counts the others."""
    ESTIMATE = auto()
    """The user has said that, at a given score, getting a label is unrelated to the truth."""
    BY_PROBABILITIES = auto()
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
    stand_ins: InverseProbabilityWeights | None = None
    negative_factor: float = 1.0
    """What the negatives have since been multiplied by, against the positives."""

    @staticmethod
    def of(table: CurveTable, treatment: Treatment) -> "LabelDesign | None":
        """Return the design of a table of counts, or None if its labelled rows are all its rows."""
        unlabelled = table.unlabelled
        if unlabelled is None:
            return None
        by_probabilities = unlabelled.stood_for > 0
        is_estimated = by_probabilities | (unlabelled.counts.unlabelled.totals > 0)
        if not is_estimated.any():
            return None
        source = PartlyLabelled.of(table)
        if treatment is Treatment.ESTIMATE and unlabelled.imputed is not None:
            counts, unknown = _bands_of_imputed(source, unlabelled.imputed)
            return LabelDesign(treatment, counts, unknown, is_estimated, by_probabilities)

        bands, unknown = even_bands(source)
        counts = BandCounts(bands, source)
        if treatment is Treatment.UNKNOWN:
            unknown |= bands.segments.repeat(~by_probabilities)
        # Where every label was certain to come, the other rows had no chance of one.
        were_certain = unlabelled.has_probabilities & ~by_probabilities
        were_certain &= unlabelled.pending_rows == 0
        unknown |= bands.segments.repeat(were_certain) & (counts.unlabelled > 1e-9 * counts.rows)

        stand_ins = None
        if treatment is Treatment.SAMPLE_ALONE:
            drawn = source._replace(labelled=source.weighted, unlabelled=unlabelled.counts.pending)
            counts = BandCounts(bands, drawn)
        elif by_probabilities.any():
            stand_ins = InverseProbabilityWeights.of(counts, unknown, unlabelled.counts)
        return LabelDesign(treatment, counts, unknown, is_estimated, by_probabilities, stand_ins)

    def __len__(self) -> int:
        return len(self.is_estimated)

    @property
    def bands(self) -> Bands:
        return self.counts.bands

    @cached_property
    def shares(self) -> Floats:
        """The share of positives among the unlabelled rows of each band."""
        if self.stand_ins is None:
            return self.counts.shares
        has_stand_ins = self.bands.segments.repeat(self.by_probabilities)
        return np.where(has_stand_ins, self.stand_ins.shares(self.counts), self.counts.shares)

    @cached_property
    def unknown_spans(self) -> SpanTable:
        """The scores that have no labels by design: from each low, and below each high."""
        return self.bands.spans_where(self.unknown & self.bands.segments.repeat(self.is_estimated))

    def of_curve(self, curve: int) -> "LabelDesign":
        """Return the design of a table of one."""
        if len(self) == 1:
            return self
        has_stand_ins = self.by_probabilities[curve]
        return replace(
            self,
            counts=BandCounts(self.bands.of_curve(curve), self.counts.source.of_curve(curve)),
            unknown=self.unknown[self.bands.segments.slice_of(curve)],
            is_estimated=self.is_estimated[curve : curve + 1],
            by_probabilities=self.by_probabilities[curve : curve + 1],
            stand_ins=self.stand_ins.of_curve(curve) if self.stand_ins and has_stand_ins else None,
        )

    def scaled(self, positives: float, negatives: float) -> "LabelDesign":
        return replace(self, negative_factor=self.negative_factor * negatives / positives)

    def as_unknown(self, curves: Bools) -> "LabelDesign":
        """Return the design with nothing known of some curves that are estimates."""
        return replace(self, unknown=self.unknown | self.bands.segments.repeat(curves))


def _bands_of_imputed(
    source: PartlyLabelled, imputed: Imputed[RunsTable]
) -> tuple[BandCounts, Bools]:
    """Return the bands behind the intervals of an estimate that was made group by group."""
    positives, negatives = source.labelled
    lowered = source.labelled_spans.lowered
    source = source._replace(
        weighted=(
            positives.plus(lowered(imputed.stood_for_by_positives)),
            negatives.plus(lowered(imputed.stood_for_by_negatives)),
        )
    )
    bands, _ = even_bands(source)

    def are_unknown(bands: Bands) -> Bools:
        starts_above = imputed.unknown_starts.mass_above(*bands, inclusive=False)
        return imputed.unknown_ends.mass_above(*bands, inclusive=False) > starts_above

    # The ranges of many groups overlap, and only the edges of their union are needed.
    edges, _ = imputed.unknown_starts.plus(imputed.unknown_ends).distinct()
    if len(edges.tally):
        ranges = Bands(edges.tally.scores.astype(np.float64), edges.segments)
        is_unknown = are_unknown(ranges)
        # A curve's last range is above all its ends, so each curve begins after a known one.
        is_edge = (is_unknown != np.roll(is_unknown, 1)) & (ranges.lows < np.inf)
        bands = bands.cut_at(*ranges.where(is_edge))
    return BandCounts(bands, source), are_unknown(bands)
