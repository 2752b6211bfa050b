"""Which rows of a batch have a label, and with what probability they got one."""

from typing import NamedTuple

import numpy as np

from streampr.columns.values import numbers
from streampr.inputs.arrays import Array, Bools, Floats, is_null
from streampr.inputs.batch import PROBABILITY, Batch, Totals, as_probabilities
from streampr.inputs.labels import Categorical, LabelRule, Verdict
from streampr.inputs.roles import SAMPLING_PROBABILITY
from streampr.sources.raw_batches import RawBatch

DEFAULT_COLUMN = "sampling_probability"
"""The column that `sample` writes, and that is read without being named."""


class SampledLabels(NamedTuple):
    """A batch's labels, with the rows that lack one set apart."""

    labels: Array | Categorical[object]
    """The label of an unlabelled row is `Verdict.IGNORED` here."""
    unlabelled: Bools | None = None
    """Which rows have no label. None if all have one, and there are no probabilities."""
    probabilities: Floats | None = None
    """Each row's probability of being drawn for a label, or 0 for a row that was not drawn."""

    @staticmethod
    def of(
        raw_batch: RawBatch, labels: Array | Categorical[object], may_lack: bool
    ) -> "SampledLabels":
        """Find the unlabelled rows.

        An empty label is left to be refused later, unless labels `may_lack` or have probabilities.
        """
        probabilities = None
        if SAMPLING_PROBABILITY in raw_batch.columns:
            probabilities = probabilities_in(raw_batch)
            may_lack = True
        if not isinstance(labels, Categorical):
            has_gaps = may_lack and labels.dtype.kind == "f" and np.isnan(labels).any()
            if probabilities is None and not has_gaps:
                return SampledLabels(labels)
            labels = Categorical.of(labels, "labels")

        value_is_lacking = [
            value is Verdict.IGNORED or (may_lack and is_null(value)) for value in labels.values
        ]
        if probabilities is None and not any(value_is_lacking):
            return SampledLabels(labels)
        unlabelled = np.array(value_is_lacking, bool).take(labels.codes)
        if probabilities is not None:
            unlabelled |= probabilities == 0

        ignored_code = len(labels.values)
        codes = np.where(unlabelled, ignored_code, labels.codes)
        with_ignored = Categorical([*labels.values, Verdict.IGNORED], codes)
        return SampledLabels(with_ignored, unlabelled, probabilities)

    def added_to(
        self, batch: Batch, scores: Array, weights: Array | None, rule: LabelRule
    ) -> Batch:
        """Return a batch of the labelled rows with their probabilities, and with the other rows.

        An unlabelled row that lacks its score or its weight is no error, and is left out.
        """
        if self.unlabelled is None:
            return batch
        probabilities = self.probabilities
        extras = dict(batch.extras)
        if probabilities is not None:
            extras[PROBABILITY] = probabilities if batch.kept is None else probabilities[batch.kept]

        scores = floats_or_nan(scores)
        is_usable = self.unlabelled & ~np.isnan(scores)
        if weights is not None:
            weights = floats_or_nan(weights)
            is_usable &= (weights >= 0) & (weights < np.inf)
        rows = np.flatnonzero(is_usable)
        if not len(rows):
            return batch._replace(extras=extras, unlabelled=None)

        unlabelled = Batch(
            positive=np.zeros(len(rows), bool),
            scores=-scores[rows] if rule.lower_is_positive else scores[rows],
            weights=None if weights is None else weights[rows].astype(np.float64),
            totals=Totals(),
            kept=rows,
            extras={} if probabilities is None else {PROBABILITY: probabilities[rows]},
        )
        return batch._replace(extras=extras, unlabelled=unlabelled)


def probabilities_in(raw_batch: RawBatch) -> Floats:
    return as_probabilities(numbers(raw_batch, SAMPLING_PROBABILITY))


def floats_or_nan(values: Array) -> Array:
    """Return floats, with NaN for whatever is no number."""
    if values.dtype == object:
        floats = [value if isinstance(value, int | float) else np.nan for value in values]
        return np.array(floats, np.float64)
    return values if values.dtype in (np.float32, np.float64) else values.astype(np.float64)
