"""Several models on labels that were not a fair sample of the rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.accumulators.unlabelled import why_groups_are_unlike
from streampr.curves.bands import BandCounts
from streampr.curves.curve import Curve
from streampr.curves.design import Treatment
from streampr.curves.estimated import EstimatedTable
from streampr.curves.table import CurveTable
from streampr.curves.views import label_designs
from streampr.inputs.arrays import Bools, Floats
from streampr.inputs.errors import InputError


def selection_of(curves: Sequence[Curve]) -> tuple[int, BandCounts] | None:
    """Return which model's score chose the rows to label, and its bands, if nothing else says.

    Another model's own bands would not do: within them, labels still depend on the first score.
    It is also None if some of those bands have no labels.
    """
    designs = label_designs(curves)
    if not designs or any(design.by_probabilities.item() for design in designs.values()):
        return None
    selector = max(designs, key=lambda model: designs[model].counts.evidence.item())
    return None if designs[selector].unknown.any() else (selector, designs[selector].counts)


def require_labels_by_score_alone(pr: Accumulator) -> None:
    """Raise if the chances of a label differ by group, as a selection has one for each score."""
    groups = pr._counts_by_group()
    if groups and (cause := why_groups_are_unlike(groups)):
        raise InputError(
            f"{cause} A comparison can estimate only labels that one model's score has chosen.",
            "Record each row's chance of a label as `sampling_probability=`, or compare one group "
            "at a time with `where=`.",
        )


def beyond_judging(tables: Sequence[CurveTable]) -> Bools:
    """Say, for each model and curve, whether another model's score kept rows from having labels.

    Nothing is then known of the model. Those rows may lie anywhere among its scores, even where its
    own labels look like a sample.
    """
    evidence = np.array(list(map(_evidence_of_having_chosen, tables)))
    best = evidence.max(axis=0)
    is_beyond: Bools = ~np.isclose(evidence, best, rtol=1e-9, atol=1e-6)
    return is_beyond


def _evidence_of_having_chosen(table: CurveTable) -> Floats:
    """Only a model that has scores without any labels can have kept rows from having them."""
    if not isinstance(table, EstimatedTable):
        return np.full(len(table), -np.inf)
    return np.where(table.is_unknown, table.evidence, -np.inf)


def curves_of_models(
    pr: Accumulator, unknown: Bools, *, of_all_rows: bool = False
) -> list[KeyedCurves]:
    """Return each model's curve of all rows or, if there are groups, its curve in each group.

    Nothing is known of the models that are `unknown`, nor of those that a group's labels pass by.
    """
    if isinstance(pr, GroupedPR):
        models = range(len(pr.classes))
        of_models = [pr._keyed_curves(model, of_all_rows=of_all_rows) for model in models]
    else:
        of_models = [
            KeyedCurves.of_all_rows(
                model, model._curve_of_all_rows() if of_all_rows else model.curve()
            )
            for model in pr._leaves()
        ]
    if pr._design.treatment is Treatment.FAIR_SAMPLE:
        return of_models
    are_unknown = unknown | beyond_judging([curves.table for curves in of_models])
    return list(map(_as_unknown, of_models, are_unknown))


def _as_unknown(curves: KeyedCurves, mask: Bools) -> KeyedCurves:
    if not (isinstance(curves.table, EstimatedTable) and mask.any()):
        return curves
    return replace(curves, table=curves.table.as_unknown(mask))
