"""Several models on the same rows: by their AP, and by what each achieves for one goal."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Unpack

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import MultilabelPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.band import Band, BucketSums
from streampr.analysis.choice import Choices
from streampr.analysis.class_comparison import compare_classes
from streampr.analysis.contest import Contest
from streampr.analysis.differences import Comparison, Comparisons
from streampr.analysis.doubts import warn_about, warn_about_means
from streampr.analysis.groups import GroupResults
from streampr.analysis.models import Models, models_of
from streampr.analysis.outputs import check_outputs
from streampr.analysis.paired import PairedSums
from streampr.analysis.paired_labels import (
    beyond_judging,
    curves_of_models,
    require_labels_by_score_alone,
    selection_of,
)
from streampr.analysis.parts import Parted
from streampr.analysis.policy import Policy
from streampr.analysis.question import Refused, UnusableOption, WithoutEffect, asking
from streampr.analysis.ranking_comparison import compare_rankings
from streampr.curves.choice import ROUNDING, Goal
from streampr.curves.curve import Curve
from streampr.curves.intervals import FEW_POSITIVES, z_score
from streampr.curves.sampling import SamplingDesign
from streampr.curves.views import label_designs
from streampr.engine.accumulate import accumulate
from streampr.engine.budget import Budget
from streampr.engine.scan import Scan, scanning
from streampr.engine.shapes import with_groups
from streampr.inputs.arrays import Bools
from streampr.inputs.errors import InputError
from streampr.notes import caution, warn
from streampr.options import ColumnName, QuestionOptions, with_options

_DOWN_SAMPLED = 1.5
"""Negatives that weigh this many times a positive are taken to stand for dropped ones."""


@with_options(QuestionOptions)
def compare(
    source: object,
    *,
    scores: Sequence[ColumnName] = (),
    against: object = None,
    min_precision: float | None = None,
    min_recall: float | None = None,
    max_flagged: float | str | None = None,
    max_fpr: float | None = None,
    fp_cost: float | None = None,
    fn_cost: float | None = None,
    beta: float | None = None,
    confidence: float = 0.95,
    template: Buffered | None = None,
    **options: Unpack[QuestionOptions],
) -> Comparison:
    """Compare models on the same rows, by their AP or by what they catch at a threshold.

    With a goal, as for `choose_threshold`, each model gets its own threshold, and the verdict is on
    what they achieve there. A row that lacks any score is an error, or is skipped for all models.
    The log is read twice: for the curves, and then for the intervals of their differences.

    For several classes, `class_scores` has an item for each model, and the verdict is on macro AP.
    With `query`, it is on the mean AP, paired by query.

    Args:
        source: A `Log`, or anything that one is made of.
        scores: The columns of two or more models' scores, the incumbent's first.
        against: Another model's log, or a list of such logs, whose rows are paired by `id`.
        min_precision: Compare what the models catch at this precision.
        min_recall: Compare their precision at this recall.
        max_flagged: Compare what they catch within this budget, such as 500, 500/1d or 5%.
        max_fpr: Compare what they catch at this false-positive rate.
        fp_cost: Compare their least total costs, with this cost for a false alarm.
        fn_cost: The cost of a miss or, with amounts, of each unit of amount that is missed.
        beta: Compare their best F-beta.
        confidence: The level of the intervals (default 0.95).
        template: An empty accumulator to copy for each model; by default an `ExactPR`.
        **options: Any option of `Log`.

    >>> log = {"y": [1, 0] * 50, "old": [0.5, 0.5] * 50, "new": [0.7, 0.2] * 50}
    >>> result = compare(log, scores=["old", "new"])
    >>> result.difference, result.better
    (0.5, 'new')
    """
    z_score(confidence)
    policy = Policy.of(
        min_precision=min_precision,
        min_recall=min_recall,
        max_flagged=max_flagged,
        max_fpr=max_fpr,
        fp_cost=fp_cost,
        fn_cost=fn_cost,
        beta=beta,
    )
    aim = None if policy.goal == Goal() else policy
    unusable: list[UnusableOption] = [
        WithoutEffect("append", "A comparison adds no rows to a state")
    ]
    if aim is None:
        unusable.append(WithoutEffect("amounts", "Without a goal, a comparison is of AP"))
    others = [] if against is None else [against]
    if isinstance(against, list | tuple):
        others = list(against)
    if others:
        unusable.append(Refused("client", "The logs of several models are paired on this machine"))
    with asking(source, options, unusable, settles_columns=False) as question, ExitStack() as stack:
        models = models_of(question.query, scores, others, template, stack)
        check_outputs(question.outputs, models.files)
        query = models.query
        empty = query.template(given=template)
        is_ranked = query.log.groups.query is not None
        if aim is not None and (is_ranked or models.classes is not None):
            raise InputError(
                "Rankings, and models of several classes, are compared by their mean AP.",
                "Leave out the goal, or name one class with `pos_label=`.",
            )
        with_periods, budget = policy.to_read(query)
        scan = stack.enter_context(scanning(with_periods, again=True))
        bands: Sequence[Band | None] = [None] * (len(models.names) - 1)
        if models.classes is not None:
            pr, answers = compare_classes(scan, models, confidence)
        elif is_ranked:
            pr, answers = compare_rankings(scan, models, empty, confidence)
        else:
            budget = replace(budget, limit=query.bytes)
            pr, answers, bands = _compare_curves(scan, models, empty, aim, budget, confidence)

        whole, *groups = answers
        result = whole.row(0)
        comparisons = zip(result.comparisons, bands, strict=True)
        result = replace(
            result,
            comparisons=tuple(replace(challenger, band=band) for challenger, band in comparisons),
            groups=GroupResults(groups[0]) if groups else None,
            grouping=query.grouping.without_queries if groups and query.grouping else None,
        )
        for model in result.models.values():
            warn_about_means(model)
            if not is_ranked:
                warn_about(model.curve, pr.rows)
        if groups and whole.models[0].mean is None and aim is None:
            _warn_if_groups_contradict(result, groups[0])
        return question.answered(result, pr.origin, scan.counts)


def _compare_curves(
    scan: Scan,
    models: Models,
    template: Buffered,
    aim: Policy | None,
    budget: Budget,
    confidence: float,
) -> tuple[Accumulator, list[Comparisons], list[Band | None]]:
    """Compare models that have one score for a row.

    Return their rows, the comparisons of all rows and of any groups, and each challenger's band.
    """
    names = models.names
    query = models.query
    has_periods = aim is not None and aim.period is not None
    columns, _ = scan.peek(models.columns(query))
    member = MultilabelPR(len(names), template)
    empty, reader, _ = with_groups(scan.query, member, columns)
    pr, _ = accumulate(scan, reader, empty, budget)
    parted = Parted(pr, query.grouping, has_periods=has_periods)
    curves = [model.curve() for model in parted.whole._leaves()]
    unknown = beyond_judging([curve.table for curve in curves])
    if selection := selection_of(curves):
        require_labels_by_score_alone(pr)
        reader.selection = selection
        pr, _ = accumulate(scan, reader, empty, budget)
        parted = Parted(pr, query.grouping, has_periods=has_periods)

    of_models = curves_of_models(parted.whole, unknown)
    # The rows that a join has skipped are in no group, and so not in the groups' total.
    of_models = [replace(model, skipped=np.array([pr.skipped])) for model in of_models]
    curves = [model.curve(0) for model in of_models]
    estimates = label_designs(curves)
    with_intervals = 0 in estimates or not _lacks_negatives(pr._design, curves[0])

    def contest_on(rows: Accumulator, of_models: list[KeyedCurves]) -> Contest:
        choices = [] if aim is None else _choices(aim, parted, rows, unknown, confidence)
        return Contest(names, of_models, choices, confidence, with_intervals=with_intervals)

    contests = [contest_on(parted.whole, of_models)]
    if parted.groups is not None:
        contests.append(contest_on(parted.groups, curves_of_models(parted.groups, unknown)))
    requests = [request for contest in contests for request in contest.requests]
    buckets = None
    positive_rows = of_models[0].positive_rows.item()
    if with_intervals and not estimates and _can_have_a_band(curves, positive_rows):
        buckets = BucketSums(curves)
    sums = {}
    if requests:
        _, again, _ = with_groups(query, member, columns)
        again.selection = reader.selection
        found = scan.run(PairedSums(again, requests, buckets))
        sums = dict(zip((request.summand for request in requests), found.sums, strict=True))
        buckets = found.buckets

    answers = [contest.result(sums) for contest in contests]
    if aim and not any(c.chosen.has_point.any() for part in answers for c in part.choices):
        raise InputError(answers[0].choices[0].chosen.reasons[0])
    z = z_score(confidence)
    bands = [buckets.band(curves, model, z) if buckets else None for model in range(1, len(names))]
    return pr, answers, bands


def _warn_if_groups_contradict(result: Comparison, groups: Comparisons) -> None:
    """Warn if a model wins only by how its scores compare between groups, and not within them."""
    if result.better is None or len(groups.curves) < 2:
        return
    average_precision = np.array([model.average_precision for model in groups.models])
    average_precision = average_precision[:, ~np.isnan(average_precision).any(axis=0)]
    if not average_precision.size:
        return
    means = average_precision.mean(axis=1)
    winner = result.scores.index(result.better)
    if means[winner] <= np.delete(means, winner).min() + ROUNDING:
        caution(
            f"{result.better} is better on all rows pooled, and no better within the groups on "
            "average. If rows are ranked within those groups, name them with `query=`."
        )


def _choices(
    policy: Policy, parted: Parted, rows: Accumulator, unknown: Bools, confidence: float
) -> list[Choices]:
    """Choose each model's thresholds, on all rows or on the groups."""
    of_models = curves_of_models(rows, unknown, of_all_rows=policy.counts_all_rows)
    return [
        Choices.for_policy(parted.with_periods(curves, model), policy, confidence)
        for model, curves in enumerate(of_models)
    ]


def _can_have_a_band(curves: Sequence[Curve], positive_rows: int) -> bool:
    return positive_rows >= FEW_POSITIVES and not any(curve.has_missed for curve in curves)


def _lacks_negatives(design: SamplingDesign, curve: Curve) -> bool:
    """Say whether some negatives were dropped, and warn if they were."""
    positive_weight, negative_weight = curve.row_weights
    if design.is_down_sampled or negative_weight > _DOWN_SAMPLED * positive_weight:
        cause = "The negatives are down-sampled, or weighted as if they were"
        warn(f"{cause}, so no interval for the difference would hold.")
        return True
    return False
