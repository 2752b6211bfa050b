"""What `compare` can know of several models when the labels are not a fair sample of the rows.

Usually one model's score decided which rows were reviewed, and so got a label. That model is the
*selector*. Its bands of scores tell each row's chance of a label, from which every model's curve
can be estimated. If some of the selector's scores have no labels at all, nothing is known of the
other models.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.accumulators.unlabelled import why_groups_are_unlike
from streampr.curves.bands import BandCounts
from streampr.curves.conversion import label_designs
from streampr.curves.curve import Curve
from streampr.curves.design import Treatment
from streampr.curves.estimated import EstimatedTable
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Bools, Floats
from streampr.inputs.errors import InputError

_EVIDENCE_RTOL = 1e-9
_EVIDENCE_ATOL = 1e-6
"""Log likelihoods that are this close differ only by rounding, so neither model is ruled out."""


class Selection(NamedTuple):
    """Which model's score chose the rows to label. `RowReader.selection` takes it."""

    selector: int
    """The number of that model."""
    counts: BandCounts
    """The labelled and the unlabelled rows in each band of its scores."""


def find_selection(curves: Sequence[Curve]) -> Selection | None:
    """Return the model whose scores best explain which rows have labels, given each model's curve.

    Every model is then estimated by the selector's bands. Another model's own bands would not do:
    within them, labels still depend on the selector's score.

    The result is None if no curve is an estimate, if the log records each row's chance of a label,
    or if some of the selector's bands have no labels.
    """
    design_of_model = label_designs(curves)
    if not design_of_model:
        return None
    if any(design.by_probabilities.item() for design in design_of_model.values()):
        return None
    selector = max(design_of_model, key=lambda model: design_of_model[model].counts.evidence.item())
    design = design_of_model[selector]
    if design.unknown.any():
        return None
    return Selection(selector=selector, counts=design.counts)


def require_labels_by_score_alone(pr: Accumulator) -> None:
    """Raise if the chance of a label differs by group. A `Selection` knows only the score."""
    counts_by_group = pr._counts_by_group()
    if not counts_by_group:
        return
    cause = why_groups_are_unlike(counts_by_group)
    if cause:
        raise InputError(
            f"{cause} A comparison can estimate only labels that one model's score has chosen.",
            "Record each row's chance of a label as `sampling_probability=`, or compare one group "
            "at a time with `where=`.",
        )


def find_unknown_models(tables: Sequence[CurveTable]) -> Bools:
    """Say where another model's score kept rows from having labels, with the axes (model, curve).

    Nothing is known of a model there. The rows without labels may lie anywhere among its scores,
    even where its own labels look like a sample.
    """
    evidence = np.array([_evidence_of_withholding_labels(table) for table in tables])
    strongest = evidence.max(axis=0)
    # Where no model withheld labels, all have minus infinity, which is close to itself.
    is_unknown: Bools = ~np.isclose(evidence, strongest, rtol=_EVIDENCE_RTOL, atol=_EVIDENCE_ATOL)
    return is_unknown


def _evidence_of_withholding_labels(table: CurveTable) -> Floats:
    """Return, for each curve, the log likelihood that a model's scores chose the labelled rows.

    It is minus infinity unless a range of the model's scores has no labels at all, as only such a
    model can have kept rows from having labels.
    """
    if not isinstance(table, EstimatedTable):
        return np.full(len(table), -np.inf)
    return np.where(table.is_unknown, table.evidence, -np.inf)


def curves_of_models(
    pr: Accumulator, unknown_models: Bools, *, with_unlabelled: bool = False
) -> list[KeyedCurves]:
    """Return each model's curve of all rows or, if there are groups, its curve in each group.

    Args:
        pr: The rows, with a column of scores for each model.
        unknown_models: What `find_unknown_models` says of the curves of all rows. Such a model is
            marked as unknown on every curve. So is any model on a curve of which the same is found.
        with_unlabelled: Whether to count the rows without a label too, as a review budget does.
    """
    if isinstance(pr, GroupedPR):
        models = range(len(pr.classes))
        by_model = [pr._keyed_curves(model, of_all_rows=with_unlabelled) for model in models]
    else:
        by_model = []
        for model_rows in pr._leaves():
            curve = model_rows._curve_of_all_rows() if with_unlabelled else model_rows.curve()
            by_model.append(KeyedCurves.of_all_rows(model_rows, curve))
    if pr._design.treatment is Treatment.FAIR_SAMPLE:
        return by_model
    is_unknown = unknown_models | find_unknown_models([curves.table for curves in by_model])
    return [_mark_unknown(curves, is_unknown[model]) for model, curves in enumerate(by_model)]


def _mark_unknown(curves: KeyedCurves, is_unknown: Bools) -> KeyedCurves:
    """Return the curves with some marked as unknown. A table without estimates stays as it is."""
    if not isinstance(curves.table, EstimatedTable) or not is_unknown.any():
        return curves
    return replace(curves, table=curves.table.as_unknown(is_unknown))
