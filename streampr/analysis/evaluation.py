"""How good a model is: its curve and its AP, for all rows and for each group or class."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Unpack

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.saving import sole_writer
from streampr.analysis.arrays import log_of_arrays
from streampr.analysis.calibration import BAND_EDGES, could_be_probabilities
from streampr.analysis.doubts import warn_about, warn_about_means
from streampr.analysis.evaluated import Evaluation, EvaluationRequest
from streampr.analysis.groups import GroupResults
from streampr.analysis.prevalence import Shift, as_prevalence
from streampr.analysis.queries import queries_of
from streampr.analysis.question import asking
from streampr.analysis.ranked import as_cutoffs, evaluate_rankings
from streampr.analysis.tables import write_table
from streampr.curves.intervals import z_score
from streampr.engine.budget import Budget
from streampr.engine.states import require_whole, rows_of
from streampr.inputs.errors import InputError
from streampr.inputs.thresholds import as_threshold_list
from streampr.notes import caution
from streampr.options import Destination, QuestionOptions, with_options


@with_options(QuestionOptions)
def evaluate(
    source: object,
    scores: object = None,
    *,
    thresholds: object = None,
    exclusive: bool = False,
    calibration: bool = False,
    prevalence: float | None = None,
    at_k: object = None,
    confidence: float = 0.95,
    curve: Destination | None = None,
    save: Destination | None = None,
    **options: Unpack[QuestionOptions],
) -> Evaluation:
    """Measure the precision-recall curve and the average precision (AP) of a model.

    Args:
        source: Logs, state files or accumulators, or a list of any of them. A log's files that a
            state has already counted are skipped. With `scores`, it is the array of true labels.
        scores: An array of scores, or a matrix with a column for each class.
        thresholds: Tabulate the points at these: a list, or a range such as 0:0.9:0.1.
        exclusive: In that table, flag only the scores above a threshold, and not those at it.
        calibration: Also say whether the scores can be read as probabilities.
        prevalence: Give the figures for a future in which this share of the rows is positive.
        at_k: With `query`, give the figures of each query's top rows, for ranks such as 5,10.
        confidence: The level of the intervals (default 0.95).
        curve: Write the curve's points to this file, as .csv or .parquet.
        save: Write the state to this file, to add to it or to evaluate it later.
        **options: Any option of `Log`.

    >>> result = evaluate({"label": [1, 0, 1], "score": [0.9, 0.6, 0.3]}, thresholds=[0.5])
    >>> round(result.average_precision, 4), result.points[0].precision
    (0.8333, 0.5)
    >>> evaluate([1, 0, 1], [0.9, 0.6, 0.3]).average_precision == result.average_precision
    True
    """
    if scores is not None:
        source, options = log_of_arrays(source, scores, options)
    z_score(confidence)
    cuts, prevalence = as_threshold_list(thresholds), as_prevalence(prevalence)
    if exclusive and not cuts:
        raise InputError("There are no thresholds to be exclusive.", "Give `thresholds=` as well.")
    ks = as_cutoffs(at_k)

    writing = nullcontext(None) if save is None else sole_writer(save)
    with writing as replace_with, asking(source, options, curve=curve, save=save) as question:
        if save is not None:
            require_whole(question.query, save)
        every_point = bool(curve or options.get("report"))
        kept_exact = [*cuts, *(BAND_EDGES if calibration and save is None else ())]
        is_saved = save is not None
        budget = Budget(kept_exact, to_merge=is_saved, every_point=every_point, is_kept=is_saved)
        pr, counts = rows_of(question.query, budget)
        if (queries := queries_of(pr)) is not None:
            asked = {"thresholds": cuts, "calibration": calibration, "prevalence": prevalence}
            _refuse_for_rankings(asked | {"curve": curve})
            result: Evaluation = evaluate_rankings(queries, ks, confidence)
        elif ks:
            cause = "The figures at k are means over queries."
            raise InputError(cause, "Name their column with `query=`.")
        else:
            request = EvaluationRequest(
                confidence, cuts, not exclusive, with_calibration=calibration
            )
            result = _evaluate_curves(pr, request, prevalence)
        if not result.positives:
            caution("There are no positives, so AP and recall are undefined.")
        warn_about_means(result)
        if curve is not None:
            write_table(result.curve.to_arrow(), curve)
        result = question.answered(result, pr.origin, counts)
        if replace_with is not None:  # Last, so that a run that fails leaves the state as it was.
            replace_with(pr)
    return result


def _evaluate_curves(
    pr: Accumulator, request: EvaluationRequest, prevalence: float | None
) -> Evaluation:
    """Measure rows that are not ranked within queries."""
    if request.with_calibration and "missed" in pr.origin.values_of("unmatched"):
        cause = "Calibration needs a score for every row, and a missed positive has none."
        raise InputError(cause, 'Give `unmatched="skip"`.')
    if prevalence and pr.classes:
        raise InputError("Each class has a prevalence of its own.", "Leave out `prevalence=`.")
    observed = pr.curve()
    request = request._replace(
        are_probabilities=request.with_calibration and could_be_probabilities(observed),
        shift=Shift.to(prevalence, observed),
    )
    groups = GroupResults(request.of_groups(pr)) if isinstance(pr, GroupedPR) else None
    whole = request.of_all_rows(pr, observed)
    result = replace(
        whole.row(0),
        groups=groups,
        grouping=pr._grouping,
        observed_prevalence=None if prevalence is None else observed.prevalence,
        _accumulator=pr,
    )
    _, parts = result.parts()
    for measured in (result.group_columns, whole, result.class_columns, parts):
        if measured is not None and measured.calibrations is not None:
            measured.calibrations.warn_of_unknown_figures()
    warn_about(result.curve, result.rows, None if parts is None else parts.table)
    return result


def _refuse_for_rankings(asked: Mapping[str, object]) -> None:
    for name, value in asked.items():
        if value:
            cause = "A ranking is judged query by query, and not by one curve of all rows."
            raise InputError(cause, f"Leave out `{name}=` or `query=`.")
