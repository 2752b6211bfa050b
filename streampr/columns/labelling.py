"""Which rows of a piece have a label, and with what probability they got one."""

from typing import NamedTuple

import numpy as np

from streampr.columns.values import numbers
from streampr.inputs.arrays import Array, Bools, Floats, is_null
from streampr.inputs.batch import PROBABILITY, Batch, Totals, as_probabilities
from streampr.inputs.labels import Categorical, LabelRule, Verdict
from streampr.inputs.roles import SAMPLING_PROBABILITY
from streampr.sources.raw_batches import RawBatch

DEFAULT_COLUMN = "sampling_probability"


class Drawn(NamedTuple):
    labels: Array | Categorical[object]
    """With the unlabelled rows among those to ignore."""
    unlabelled: Bools | None
    probabilities: Floats | None
    """0 for a row that was not drawn."""

    @staticmethod
    def of(raw_batch: RawBatch, labels: Array | Categorical[object], may_lack: bool) -> "Drawn":
        """An empty label is left to be refused, unless labels `may_lack` or have probabilities."""
        probabilities = (
            probabilities_in(raw_batch) if SAMPLING_PROBABILITY in raw_batch.columns else None
        )
        may_lack = may_lack or probabilities is not None
        if not isinstance(labels, Categorical):
            has_gaps = may_lack and labels.dtype.kind == "f" and np.isnan(labels).any()
            if probabilities is None and not has_gaps:
                return Drawn(labels, None, None)
            labels = Categorical.of(labels, "labels")
        lacking = [
            each is Verdict.IGNORED or (may_lack and is_null(each)) for each in labels.values
        ]
        if probabilities is None and not any(lacking):
            return Drawn(labels, None, None)
        unlabelled = np.array(lacking, bool).take(labels.codes)
        if probabilities is not None:
            unlabelled |= probabilities == 0
        codes = np.where(unlabelled, len(labels.values), labels.codes)
        return Drawn(
            Categorical([*labels.values, Verdict.IGNORED], codes), unlabelled, probabilities
        )

    def added_to(
        self, batch: Batch, scores: Array, weights: Array | None, rule: LabelRule
    ) -> Batch:
        """Return a batch of the labelled rows with their probabilities, and with the other rows.

        An unlabelled row that lacks its score or its weight is no error, and tells nothing.
        """
        if self.unlabelled is None:
            return batch
        extras, probabilities = dict(batch.extras), self.probabilities
        if probabilities is not None:
            extras[PROBABILITY] = probabilities[slice(None) if batch.kept is None else batch.kept]
        scores, weights = lenient(scores), None if weights is None else lenient(weights)
        usable = self.unlabelled & (scores == scores)
        if weights is not None:
            usable &= (weights >= 0) & (weights < np.inf)
        (rows,) = np.nonzero(usable)
        own = -scores[rows] if rule.lower_is_positive else scores[rows]
        rest = Batch(
            np.zeros(len(rows), bool),
            own,
            None if weights is None else weights[rows].astype(np.float64),
            Totals(),
            rows,
            {} if probabilities is None else {PROBABILITY: probabilities[rows]},
        )
        return batch._replace(extras=extras, unlabelled=rest if len(rows) else None)


def probabilities_in(raw_batch: RawBatch) -> Floats:
    return as_probabilities(numbers(raw_batch, SAMPLING_PROBABILITY))


def lenient(values: Array) -> Array:
    """Return floats, with NaN for whatever is no number."""
    if values.dtype == object:
        return np.array([v if isinstance(v, int | float) else np.nan for v in values], np.float64)
    return values if values.dtype in (np.float32, np.float64) else values.astype(np.float64)
