"""`evaluate`: how good a model is, by its curve and its AP, for all rows and each group or class.

This file checks the arguments, reads the rows and writes the files. The figures are in
`evaluated.py`, or in `ranked.py` for rows that are ranked within queries.
"""

from contextlib import nullcontext
from dataclasses import replace
from typing import Unpack

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.saving import sole_writer
from streampr.analysis.arrays import log_of_arrays
from streampr.analysis.calibration import BAND_EDGES, could_be_probabilities
from streampr.analysis.doubts import warn_about_curve, warn_about_means
from streampr.analysis.evaluated import Evaluation, EvaluationRequest
from streampr.analysis.groups import GroupResults
from streampr.analysis.prevalence import Shift, as_prevalence
from streampr.analysis.queries import as_rankings
from streampr.analysis.question import asking
from streampr.analysis.ranked import as_cutoffs, evaluate_rankings
from streampr.analysis.tables import write_table
from streampr.curves.intervals import z_score
from streampr.engine.budget import MemoryBudget
from streampr.engine.states import accumulate_sources, refuse_overwriting_with_part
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
        source, options = log_of_arrays(labels=source, scores=scores, options=options)
    z_score(confidence)  # This refuses a bad level before any log is read.
    threshold_list = as_threshold_list(thresholds)
    prevalence = as_prevalence(prevalence)
    if exclusive and not threshold_list:
        raise InputError("There are no thresholds to be exclusive.", "Give `thresholds=` as well.")
    cutoffs = as_cutoffs(at_k)
    request = EvaluationRequest(
        confidence=confidence,
        thresholds=threshold_list,
        inclusive=not exclusive,
        with_calibration=calibration,
    )

    state_writer = nullcontext(None) if save is None else sole_writer(save)
    with state_writer as write_state, asking(source, options, curve=curve, save=save) as question:
        if save is not None:
            refuse_overwriting_with_part(question.query, save)
        reads_every_point = bool(curve or options.get("report"))
        budget = _memory_budget(request, is_saved=save is not None, every_point=reads_every_point)
        pr, counts = accumulate_sources(question.query, budget)

        result: Evaluation
        rankings = as_rankings(pr)
        if rankings is not None:
            _refuse_for_rankings(
                thresholds=threshold_list,
                calibration=calibration,
                prevalence=prevalence,
                curve=curve,
            )
            result = evaluate_rankings(rankings, cutoffs, confidence)
        elif cutoffs:
            cause = "The figures at k are means over queries."
            raise InputError(cause, "Name their column with `query=`.")
        else:
            result = _evaluate_curves(pr, request, prevalence)
        if not result.positives:
            caution("There are no positives, so AP and recall are undefined.")
        warn_about_means(result)

        if curve is not None:
            write_table(result.curve.to_arrow(), curve)
        result = question.answered(result, pr.origin, counts)
        if write_state is not None:  # Last, so that a run that fails leaves the state as it was.
            write_state(pr)
    return result


def _memory_budget(
    request: EvaluationRequest, *, is_saved: bool, every_point: bool
) -> MemoryBudget:
    """Return what the accumulator must preserve if it has to bin its scores to save memory."""
    exact_thresholds = list(request.thresholds)
    # The cuts become settings of a saved histogram, so a state gets only those that the user named.
    if request.with_calibration and not is_saved:
        exact_thresholds += BAND_EDGES
    return MemoryBudget(
        cuts=exact_thresholds, to_merge=is_saved, every_point=every_point, is_kept=is_saved
    )


def _evaluate_curves(
    pr: Accumulator, request: EvaluationRequest, prevalence: float | None
) -> Evaluation:
    """Measure rows that are not ranked within queries, as a whole and in any groups."""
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
    groups = GroupResults(request.measure_groups(pr)) if isinstance(pr, GroupedPR) else None
    all_rows = request.measure_all_rows(pr, observed)
    result = replace(
        all_rows.row(0),
        groups=groups,
        grouping=pr._grouping,
        observed_prevalence=None if prevalence is None else observed.prevalence,
        _accumulator=pr,
    )

    _, parts = result.finest_breakdown()
    for evaluations in (result.group_columns, all_rows, result.class_columns, parts):
        if evaluations is not None and evaluations.calibrations is not None:
            evaluations.calibrations.warn_of_unknown_figures()
    warn_about_curve(result.curve, result.rows, None if parts is None else parts.table)
    return result


def _refuse_for_rankings(**arguments: object) -> None:
    """Raise if the user gave any of these arguments of `evaluate`, which rankings cannot use."""
    for name, value in arguments.items():
        if value:
            cause = "A ranking is judged query by query, and not by one curve of all rows."
            raise InputError(cause, f"Leave out `{name}=` or `query=`.")
