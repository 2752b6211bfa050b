"""Several models on the same rows: by their AP, and by what each achieves for one goal."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import MultilabelPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.band import BucketSums
from streampr.analysis.choice import Choices
from streampr.analysis.contest import Contest
from streampr.analysis.differences import Comparison
from streampr.analysis.doubts import warn_about
from streampr.analysis.groups import Groups
from streampr.analysis.paired import PairedSums
from streampr.analysis.paired_labels import (
    beyond_judging,
    curves_of_models,
    require_labels_by_score_alone,
    selection_of,
)
from streampr.analysis.parts import Parted
from streampr.analysis.policy import Policy
from streampr.analysis.question import WithoutEffect, asking
from streampr.curves.choice import Goal
from streampr.curves.curve import Curve
from streampr.curves.intervals import FEW_POSITIVES, z_score
from streampr.curves.sampling import SamplingDesign
from streampr.curves.views import label_designs
from streampr.engine.accumulate import accumulate
from streampr.engine.scan import scanning
from streampr.engine.shapes import with_groups
from streampr.inputs.arrays import Bools
from streampr.inputs.errors import InputError
from streampr.notes import warn
from streampr.options import ColumnName, QuestionOptions, with_options

_DOWN_SAMPLED = 1.5
"""Negatives that weigh this many times a positive are taken to stand for dropped ones."""


@with_options(QuestionOptions)
def compare(
    source: object,
    *,
    scores: Sequence[ColumnName] = (),
    min_precision: float | None = None,
    min_recall: float | None = None,
    max_flagged: float | str | None = None,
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

    Args:
        source: A `Log`, or anything that one is made of.
        scores: The columns of two or more models' scores, the incumbent's first.
        min_precision: Compare what the models catch at this precision.
        min_recall: Compare their precision at this recall.
        max_flagged: Compare what they catch within this budget, such as 500 or 500/1d.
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
    if isinstance(scores, str) or len(scores) < 2:
        remedy = "Give each, as in `scores=A` `scores=B`."
        raise InputError("A comparison takes two or more columns of scores.", remedy)
    if options.get("score") is not None or options.get("class_scores") is not None:
        raise InputError("A comparison takes its columns as `scores=`, and no others.")
    z, names = z_score(confidence), tuple(map(str, scores))
    policy = Policy.of(
        min_precision=min_precision,
        min_recall=min_recall,
        max_flagged=max_flagged,
        fp_cost=fp_cost,
        fn_cost=fn_cost,
        beta=beta,
    )
    aim = None if policy.goal == Goal() else policy
    unusable = [WithoutEffect("append", "A comparison adds no rows to a state")]
    if aim is None:
        unusable.append(WithoutEffect("amounts", "Without a goal, a comparison is of AP"))
    with asking(source, options, unusable) as question:
        query = question.query.but(score=None)
        query = query.with_labels_of(query.template(given=template).rule)
        with_periods, budget = policy.to_read(query)
        budget = replace(budget, limit=query.bytes)
        with scanning(with_periods, again=True) as scan:
            columns, _ = scan.peek(query.columns(scores))
            member = MultilabelPR(len(names), query.template(given=template))
            empty, reader, _ = with_groups(with_periods, member, columns)
            pr, _ = accumulate(scan, reader, empty, budget)
            parted = Parted(pr, query.grouping, has_periods=policy.period is not None)
            curves = [model.curve() for model in parted.whole.leaves()]
            unknown = beyond_judging([curve.table for curve in curves])
            if selection := selection_of(curves):
                require_labels_by_score_alone(pr)
                reader.selection = selection
                pr, _ = accumulate(scan, reader, empty, budget)
                parted = Parted(pr, query.grouping, has_periods=policy.period is not None)

            of_models = curves_of_models(parted.whole, unknown)
            # The rows that a join has skipped are in no group, and so not in the groups' total.
            of_models = [replace(model, skipped=np.array([pr.skipped])) for model in of_models]
            curves = [model.curve(0) for model in of_models]
            estimates = label_designs(curves)
            with_intervals = 0 in estimates or not _lacks_negatives(pr.design, curves[0])

            def contest_on(rows: Accumulator, of_models: list[KeyedCurves]) -> Contest:
                choices = [] if aim is None else _choices(aim, parted, rows, unknown, confidence)
                goal = None if aim is None else aim.goal_for(parted.periods)
                return Contest(
                    names, of_models, choices, goal, confidence, with_intervals=with_intervals
                )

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

        whole, *groups = answers = [contest.result(sums) for contest in contests]
        if aim and not any(c.chosen.has_point.any() for part in answers for c in part.choices):
            raise InputError(whole.choices[0].chosen.reasons[0])
        for curve in curves:
            warn_about(curve, pr.rows)
        result = whole.row(0)
        comparisons = (
            replace(challenger, band=buckets.band(curves, model, z) if buckets else None)
            for model, challenger in enumerate(result.comparisons, 1)
        )
        result = replace(
            result,
            comparisons=tuple(comparisons),
            groups=Groups(groups[0]) if groups else None,
            grouping=query.grouping,
        )
        return question.answered(result, pr.origin, scan.counts)


def _choices(
    policy: Policy, parted: Parted, rows: Accumulator, unknown: Bools, confidence: float
) -> list[Choices]:
    """Choose each model's thresholds, on all rows or on the groups."""
    of_models = curves_of_models(rows, unknown, of_all_rows=policy.counts_all_rows)
    return [
        Choices.made(parted.with_periods(curves, model), policy, confidence)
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
