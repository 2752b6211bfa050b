"""The tests for the three kinds of change in a slice. `search.py` runs them.

Each kind is a shift in a mean, which `shifts.py` tests:

- *ranking*: the mean influence of the slice's positives, or of its negatives
- *prevalence*: the share of positives among the slice's rows
- *mix*: the slice's share of the negatives, if its share of the positives moves the same way

Each test also estimates, to first order, what the change does to the AP of all rows. A change whose
effect is too small to be reported does not count, however significant it is.
"""

from typing import Literal, NamedTuple

import numpy as np

from streampr.analysis.diagnosis.features import FEWEST_ROWS
from streampr.analysis.diagnosis.moments import (
    AFTER,
    BEFORE,
    Moments,
    share_moments,
    split_at_starts,
)
from streampr.analysis.diagnosis.shifts import mean_shifts, squared_plain_z
from streampr.analysis.diagnosis.space import NEGATIVES, POSITIVES
from streampr.inputs.arrays import Floats

ChangeKind = Literal["ranking", "prevalence", "mix"]

_CONFIRMING_Z = 3.0
"""The standard errors for a figure that only has to confirm a finding, and so is no search."""
_VARIANCE_RATIO = 4
"""A gap is measured before a start, unless its standard error there is over twice that after."""
_TIE_BREAK = 1e-6
"""A share of a strength that is far above rounding, and too small to decide anything but a tie."""


class Evidence(NamedTuple):
    """The evidence for one kind of change. The arrays have the axes (slice, start)."""

    strength: Floats
    """A z-score by sampling error alone, by which slices and starts are ranked."""
    z: Floats
    """The z-score that must be significant. It is 0 where the change could not matter."""
    effect: Floats
    """The change in the AP of all rows, to first order."""
    error: Floats
    """The standard error of the effect."""


class ChangeTests(NamedTuple):
    """The three tests, with what they need to know of the whole search.

    The methods take the moments of the influences, with the axes (slice, class, period). `inside`
    has the slices to test, and `whole` has all rows as one slice, in the same periods.
    """

    average_precision: float
    """The AP of all rows."""
    least_effect: float
    """A change with a smaller effect to first order does not matter."""
    least_row_variances: Floats
    """The variance of one row's influence among all rows, which is the floor for any slice's."""

    def evidence(self, kind: ChangeKind, inside: Moments, whole: Moments) -> Evidence:
        """Run the test for one kind. A figure that cannot be computed is 0."""
        if kind == "ranking":
            evidence = self._test_ranking(inside, whole)
        elif kind == "prevalence":
            evidence = self._test_prevalence(inside, whole)
        else:
            evidence = self._test_mix(inside, whole)
        return Evidence(*map(np.nan_to_num, evidence))

    def highest_squared_z(self, kind: ChangeKind, inside: Moments, whole: Moments) -> Floats:
        """Return for each slice a cheap upper bound on `Evidence.z` squared, at any start."""
        negatives = inside.of_class(NEGATIVES)
        if kind == "ranking":
            bounds = squared_plain_z(inside, self.least_row_variances).sum(axis=1)  # Both classes.
        elif kind == "prevalence":
            bounds = squared_plain_z(share_moments(inside.of_class(POSITIVES), negatives))
        else:
            other_negatives = whole.of_class(NEGATIVES).minus(negatives)
            bounds = squared_plain_z(share_moments(negatives, other_negatives))
        highest: Floats = bounds.max(axis=1)
        return highest

    def _test_ranking(self, inside: Moments, whole: Moments) -> Evidence:
        """Test both classes' mean influences at once, with z = sqrt(z₊² + z₋²).

        A class's effect is the shift in its mean, times the slice's later share of that class.
        """
        shifts = mean_shifts(inside, self.least_row_variances)  # By (slice, class, start).
        later_shares = split_at_starts(inside.w)[AFTER] / split_at_starts(whole.w)[AFTER]
        class_effects = np.nan_to_num(later_shares * shifts.size)
        class_errors = np.nan_to_num(later_shares * shifts.error)
        matters = np.abs(class_effects).sum(axis=1) >= self.least_effect
        return Evidence(
            strength=_hypot_of_classes(shifts.plain_z),
            z=np.where(matters, _hypot_of_classes(shifts.z), 0),
            effect=class_effects.sum(axis=1),
            error=_hypot_of_classes(class_errors),
        )

    def _test_prevalence(self, inside: Moments, whole: Moments) -> Evidence:
        """Test the share of positives in each slice. The effect's error is in proportion to it."""
        positives = inside.of_class(POSITIVES)
        shifts = mean_shifts(share_moments(positives, inside.of_class(NEGATIVES)))
        mass = split_at_starts(inside.w)  # The axes are (before or after, slice, class, start).
        effect = self._prevalence_effect(mass, split_at_starts(inside.wx), whole)

        # Few positives on one side may be the change itself. So it is enough that the smaller side
        # would have had `FEWEST_ROWS` positives at the higher of the two prevalences.
        side_mass = mass.sum(axis=2)
        higher_prevalence = (mass[:, :, POSITIVES] / side_mass).max(axis=0)
        expected_mass = higher_prevalence * side_mass.min(axis=0)
        effective_rows_per_mass = positives.w.sum(axis=-1) / positives.ww.sum(axis=-1)
        expected_positives = expected_mass * effective_rows_per_mass[:, None]

        matters = (np.abs(effect) >= self.least_effect) & (expected_positives >= FEWEST_ROWS)
        return Evidence(
            strength=shifts.plain_z,
            z=np.where(matters, shifts.z, 0),
            effect=effect,
            error=np.abs(effect / shifts.size) * shifts.error,
        )

    def _prevalence_effect(self, mass: Floats, influence: Floats, whole: Moments) -> Floats:
        """Return the effect of a change in each slice's prevalence, by (slice, start).

        The slice has gained or lost either positives or negatives, and the larger effect is taken.
        `mass` and `influence` are its w and wx, by (before or after, slice, class, start).
        """
        positives_before, positives_after = mass[:, :, POSITIVES]
        negatives_before, negatives_after = mass[:, :, NEGATIVES]
        whole_after = split_at_starts(whole.w)[AFTER]

        # One more positive moves AP by (its influence - AP) / all positives.
        gained = positives_after - negatives_after * positives_before / negatives_before
        positive_influence = influence[:, :, POSITIVES].sum(axis=0)
        mean_influence = positive_influence / (positives_before + positives_after)
        all_positives = np.maximum(whole_after[:, POSITIVES], -gained)  # At least those lost.
        by_positives = gained * (mean_influence - self.average_precision) / all_positives

        # One more negative moves AP by its influence / all negatives, whatever the slice's
        # positives are worth. The slice's later negatives are new in this share.
        new_share = 1 - negatives_before / positives_before * positives_after / negatives_after
        by_negatives = new_share * influence[AFTER, :, NEGATIVES] / whole_after[:, NEGATIVES]
        negatives_matter_more = np.abs(by_negatives) > np.abs(by_positives)
        effect: Floats = np.where(negatives_matter_more, by_negatives, by_positives)
        return effect

    def _test_mix(self, inside: Moments, whole: Moments) -> Evidence:
        """Test each slice's share of the negatives. The effect is its shift times the `_gap`."""
        rest = whole.minus(inside)
        positives = mean_shifts(share_moments(inside.of_class(POSITIVES), rest.of_class(POSITIVES)))
        negatives = mean_shifts(share_moments(inside.of_class(NEGATIVES), rest.of_class(NEGATIVES)))
        gap, gap_error = self._gap(inside, rest, whole)
        effect = negatives.size * gap

        # If only one class's share moves, it is the slice's prevalence that has changed.
        both_move = (positives.size * negatives.size > 0) & (positives.plain_z >= _CONFIRMING_Z)
        has_clear_gap = np.abs(gap) >= _CONFIRMING_Z * gap_error
        matters = both_move & has_clear_gap & (np.abs(effect) >= self.least_effect)
        return Evidence(
            # Of two slices that are each other's rest, the one that grew is named.
            strength=negatives.plain_z * (1 + _TIE_BREAK * np.sign(negatives.size)),
            z=np.where(matters, negatives.z, 0),
            effect=effect,
            error=np.hypot(negatives.size * gap_error, gap * negatives.error),
        )

    def _gap(self, inside: Moments, rest: Moments, whole: Moments) -> tuple[Floats, Floats]:
        """Return what a row of a slice does to AP beyond a row of its rest, and the standard error.

        Both arrays have the axes (slice, start). The gap is measured before the start, unless the
        later rows measure it far better, as they do for a slice that is new.
        """
        whole_mass = split_at_starts(whole.w)
        inverse_class_shares = whole_mass.sum(axis=2, keepdims=True) / whole_mass
        inside_worth, inside_variance = self._mean_worth(inside, inverse_class_shares)
        rest_worth, rest_variance = self._mean_worth(rest, inverse_class_shares)
        gaps = inside_worth - rest_worth
        variances = inside_variance + rest_variance

        use_later = np.isnan(variances[BEFORE])
        use_later |= variances[BEFORE] > _VARIANCE_RATIO * variances[AFTER]
        gap = np.where(use_later, gaps[AFTER], gaps[BEFORE])
        variance = np.where(use_later, variances[AFTER], variances[BEFORE])
        return gap, np.sqrt(variance)

    def _mean_worth(self, rows: Moments, inverse_class_shares: Floats) -> tuple[Floats, Floats]:
        """Return the mean worth of some rows, and its variance, by (before or after, slice, start).

        A row's *worth* is the derivative of AP by the share of rows that are like it. That is
        (influence - AP) / p for a positive and influence / (1 - p) for a negative, at prevalence p.
        """
        split = rows.split()  # The axes are (before or after, slice, class, start).
        centres = np.zeros((2, 1))
        centres[POSITIVES] = self.average_precision
        mass = split.w.sum(axis=2)
        total_worth = ((split.wx - centres * split.w) * inverse_class_shares).sum(axis=2)
        squares = (split.squared_deviations(centres) * inverse_class_shares**2).sum(axis=2)
        return total_worth / mass, squares / mass**2


def _hypot_of_classes(values: Floats) -> Floats:
    """Return the root of the sum of squares over the classes, given (slice, class, start)."""
    return np.hypot(values[:, POSITIVES], values[:, NEGATIVES])
