"""What becomes of a log's rows without labels. It is decided once, and holds for every curve.

They are estimated if their probabilities were recorded, or if the user asked for that. Otherwise
the labelled rows speak for themselves, which needs them to be a fair sample.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np

from streampr.accumulators.keyed_rows import KeyedBatch, Rows
from streampr.accumulators.labelling import Labelling
from streampr.curves.curve import Curve
from streampr.curves.design import Treatment, is_sample_alone, share_stood_for
from streampr.curves.fairness import FALSE_ALARMS, depends_on_score, effective_rows, unlike_group
from streampr.curves.imputation import Imputed, Stratum, imputed_by_group
from streampr.curves.runs import Runs
from streampr.curves.sampling import SamplingDesign
from streampr.inputs.arrays import Floats
from streampr.inputs.errors import InputError, shown
from streampr.inputs.keys import Key, key_text, parts_of
from streampr.inputs.labels import UNLABELLED_CHOICES


class SingleCurve(Protocol):
    """An accumulator of one curve."""

    design: SamplingDesign

    @property
    def labelling(self) -> Labelling | None: ...

    @property
    def has_labelling(self) -> bool: ...

    def drop_unlabelled(self) -> None: ...

    def labelled_curve(self) -> Curve: ...


class ScoreColumn(NamedTuple):
    """The rows of one class or model: all together, and by group if there are groups."""

    whole: SingleCurve
    groups: Mapping[Key, SingleCurve] = {}
    other_groups: Mapping[Key, tuple[float, float]] = {}
    """The labelled rows and all rows of the groups that have no accumulator, and so no estimate."""

    @property
    def has_probabilities(self) -> bool:
        labelling = self.whole.labelling
        return labelling is not None and labelling.unlabelled_rows.has_probabilities


def labelled_and_all_rows(keys: Sequence[Key], batch: KeyedBatch) -> dict[Key, tuple[float, float]]:
    """Return how many rows of equal weight each key's labelled rows are worth, and all its rows."""

    def mass_and_squares(rows: Rows) -> Floats:
        if rows.weights is None:
            return np.array([rows.segments.sizes] * 2, np.float64)
        return np.array([rows.segments.sum(rows.weights), rows.segments.sum(rows.weights**2)])

    labelled = mass_and_squares(batch.positives) + mass_and_squares(batch.negatives)
    labels, rows = effective_rows(labelled, mass_and_squares(batch.unlabelled))
    return dict(zip(keys, zip(labels.tolist(), rows.tolist(), strict=True), strict=True))


def decide(column: ScoreColumn, declared: Treatment) -> None:
    """Decide on the sampling design of some rows, and give it to every curve of them."""
    whole = column.whole
    if not whole.has_labelling:
        return
    design = whole.design._replace(treatment=_treatment(whole, declared), imputed=None)
    groups = list(column.groups.values())
    for group in groups:
        group.design = design
    if design.treatment is Treatment.ESTIMATE and groups:
        estimates = imputed_by_group(list(map(_stratum, groups)), _stratum(whole))
        for group, estimate in zip(groups, estimates, strict=True):
            group.design = design._replace(imputed=estimate)
        design = design._replace(imputed=reduce(Imputed.plus, estimates))
    whole.design = design


def _treatment(whole: SingleCurve, declared: Treatment) -> Treatment:
    """Recorded probabilities go before whatever was declared."""
    labelling = whole.labelling
    if labelling is None or not labelling.unlabelled_rows.has_probabilities:
        return declared
    if is_sample_alone(whole.labelled_curve().runs, labelling.unlabelled_rows):
        return Treatment.SAMPLE_ALONE
    return Treatment.BY_PROBABILITIES


def why_unfair(columns: Sequence[ScoreColumn], key_names: Sequence[str]) -> str | None:
    """Return what having a label depends on, or None if the labelled rows are a fair sample."""
    for column in columns:
        whole = _stratum(column.whole)
        labels, rows = whole.effective_rows()
        if not 0 < labels < rows:
            continue
        if column is columns[0] and (cause := why_groups_are_unlike(column, key_names)):
            return cause
        if depends_on_score(whole.labelled, whole.unlabelled, FALSE_ALARMS / len(columns)):
            share = _labelled(labels, rows)
            return f"{share} of the rows have a label, and which ones depends on the score."
    return None


def why_groups_are_unlike(column: ScoreColumn, key_names: Sequence[str]) -> str | None:
    """Test the groups. If a key has several parts, also test by each part alone."""
    counts = {key: _stratum(group).effective_rows() for key, group in column.groups.items()}
    counts.update(column.other_groups)
    partitions = {" and ".join(key_names) or "group": counts}
    for index, name in enumerate(key_names if len(key_names) > 1 else ()):
        by_part: defaultdict[Key, Floats] = defaultdict(lambda: np.zeros(2))
        for key, pair in counts.items():
            by_part[parts_of(key)[index]] += pair
        partitions = {name: {part: tuple(pair) for part, pair in by_part.items()}} | partitions
    return why_shares_differ(partitions)


def why_shares_differ(partitions: Mapping[str, Mapping[Key, Sequence[float]]]) -> str | None:
    """Take, for each way of parting the rows, the labelled rows and all rows of each part."""
    for name, counts in partitions.items():
        labels, rows = np.reshape(list(counts.values()), (-1, 2)).T
        index = unlike_group(labels, rows, FALSE_ALARMS / len(partitions))
        if index is not None:
            key = ", ".join(map(key_text, parts_of(list(counts)[index])))
            others = _labelled(labels.sum() - labels[index], rows.sum() - rows[index])
            return (
                f"Which rows have a label depends on the {name}: "
                f"{_labelled(labels[index], rows[index])} of those of {shown(key)} have one, and "
                f"{others} of the others."
            )
    return None


def require_fair(columns: Sequence[ScoreColumn], key_names: Sequence[str]) -> None:
    if cause := why_unfair(columns, key_names):
        raise unfair(cause)


def unfair(cause: str) -> InputError:
    return InputError(f"{cause} So the labelled rows are no fair sample.", UNLABELLED_CHOICES)


def require_drawn_from_these_rows(columns: Sequence[ScoreColumn]) -> None:
    """Refuse a sample whose probabilities stand for more rows than were given, or for fewer.

    Rows that one model's scores gave no chance of a label do not count against it.
    """
    share = 1.0
    for column in columns:
        labelling = column.whole.labelling
        assert labelling is not None
        curve = column.whole.labelled_curve()
        share = share_stood_for(curve.runs, curve.spans, labelling.unlabelled_rows)
        if share == 1:
            break
    if share != 1:
        raise InputError(
            f"By its sampling probabilities, the sample stands for {share:.0%} of the rows that "
            "are given. So it was drawn from other rows.",
            "Give the log and the filter that it was drawn with. If it is half done, keep the rows "
            "that are still to be reviewed, with an empty label.",
        )


def _stratum(pr: SingleCurve) -> Stratum:
    curve = pr.labelled_curve()
    stratum = Stratum(*curve.runs, spans=curve.spans, amounts=curve.amounts or Runs())
    if (labelling := pr.labelling) is None:
        return stratum
    unlabelled_rows = labelling.unlabelled_rows
    return stratum._replace(
        unlabelled=unlabelled_rows.unlabelled, unlabelled_spans=unlabelled_rows.spans
    )


def _labelled(labels: float, rows: float) -> str:
    return f"{100 * labels / rows:.3g}%" if rows else "none"
