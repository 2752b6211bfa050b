"""Several models on labels that were not a fair sample of the rows."""

import math
from collections.abc import Sequence

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import ALL_ROWS, KeyedCurves
from streampr.accumulators.unlabelled import why_groups_are_unlike
from streampr.curves.bands import RankBands
from streampr.curves.curve import Curve
from streampr.curves.views import as_unknown, label_designs
from streampr.inputs.errors import InputError


def selection_of(curves: Sequence[Curve]) -> tuple[int, RankBands] | None:
    """Return which model's score chose the rows to label, and its bands, if nothing else says.

    Another model's own bands would not do: within them, labels still depend on the first score.
    """
    designs = label_designs(curves)
    if not designs or any(design.has_probabilities for design in designs.values()):
        return None
    selector = max(designs, key=lambda model: designs[model].bands.evidence)
    return selector, designs[selector].bands


def require_labels_by_score_alone(pr: Accumulator) -> None:
    """Raise if the chances of a label differ by group, as a selection has one for each score."""
    grouping = pr.grouping
    if grouping and (cause := why_groups_are_unlike(pr.score_columns()[0], grouping.names)):
        raise InputError(
            f"{cause} A comparison can estimate only labels that one model's score has chosen.",
            "Record each row's chance of a label as `sampling_probability=`, or compare one group "
            "at a time with `where=`.",
        )


def beyond_judging(curves: Sequence[Curve]) -> set[int]:
    """Return the models of which nothing is known, as another's score kept rows from having labels.

    Those rows may lie anywhere among their scores, even where their own labels look like a sample.
    """
    evidence = {
        model: design.bands.evidence
        for model, design in label_designs(curves).items()
        if curves[model].unknown_scores
    }
    best = max(evidence.values(), default=0.0)
    selectors = {model for model in evidence if math.isclose(evidence[model], best, abs_tol=1e-6)}
    return set(range(len(curves))) - selectors if selectors else set()


def curves_of_models(
    pr: Accumulator, unknown: set[int], *, of_all_rows: bool = False
) -> list[KeyedCurves]:
    """Return each model's curve of all rows or, if there are groups, its curve in each group.

    Nothing is known of the models that are `unknown`, nor of those that a group's labels pass by.
    """
    if isinstance(pr, GroupedPR) and not unknown:
        models = range(len(pr.classes))
        of_models = [pr.keyed_curves(model, of_all_rows=of_all_rows) for model in models]
        if not any(curves.table.is_unknown.any() for curves in of_models):
            return of_models
    members = dict(pr.items()) if isinstance(pr, GroupedPR) else {ALL_ROWS: pr}
    leaves = [member.leaves() for member in members.values()]
    curves = [_judged_curves(of_key, unknown, of_all_rows) for of_key in leaves]
    return [
        KeyedCurves.of(
            keys=list(members),
            accumulators=[of_key[model] for of_key in leaves],
            curves=[of_key[model] for of_key in curves],
        )
        for model in range(len(pr.classes))
    ]


def _judged_curves(
    models: Sequence[Accumulator], unknown: set[int], of_all_rows: bool
) -> list[Curve]:
    curves = [pr.curve() for pr in models]
    unknown = unknown | beyond_judging(curves)
    if of_all_rows:
        curves = [pr.curve_of_all_rows() for pr in models]
    for model in unknown:
        curves[model] = as_unknown(models[model].curve_of_all_rows())
    return curves
