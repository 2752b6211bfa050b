"""`compare` for models that give each row one score, where rows are not ranked within queries.

The first pass counts every model's curves, from which any thresholds are chosen. It is repeated if
one model's score turns out to have chosen the labelled rows (see `paired_labels.py`). The last pass
sums what the paired intervals need, as `contest.py` asks for it, and what the bands need.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import MultilabelPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.band import BucketSums
from streampr.analysis.choice import Choices
from streampr.analysis.contest import Contest
from streampr.analysis.differences import INCUMBENT, ComparedLog, Comparisons
from streampr.analysis.models import Models
from streampr.analysis.paired import PairedStatistic, PairedSums, Sums
from streampr.analysis.paired_labels import (
    curves_of_models,
    find_selection,
    find_unknown_models,
    require_labels_by_score_alone,
)
from streampr.analysis.parts import Parted
from streampr.analysis.policy import Policy
from streampr.curves.conversion import label_designs
from streampr.curves.curve import Curve
from streampr.curves.intervals import FEW_POSITIVES, z_score
from streampr.engine.accumulate import accumulate
from streampr.engine.budget import MemoryBudget
from streampr.engine.scan import Scan
from streampr.engine.shapes import Shape, shape_with_groups
from streampr.inputs.errors import InputError
from streampr.notes import warn

_DOWN_SAMPLED_WEIGHT_RATIO = 1.5
"""Negatives that weigh over this many times a positive are taken to stand for dropped negatives.

A ratio nearer to 1 would deny intervals to logs whose classes merely have uneven weights.
"""


def compare_curves(
    scan: Scan,
    models: Models,
    template: Buffered,
    policy: Policy | None,
    budget: MemoryBudget,
    confidence: float,
) -> ComparedLog:
    """Read the log, and compare the models on all rows and on each group.

    Args:
        scan: The scan of `models.query`. With a budget for each period, it groups by period too.
        models: Where each model's scores are.
        template: The empty accumulator to copy for each model.
        policy: The goal for which each model gets a threshold, or None to compare only AP.
        budget: The memory for the rows of all models.
        confidence: The level of the intervals.
    """
    columns, _ = scan.peek(models.columns(models.query))
    # Each model is counted as if it were one class of a multilabel log.
    empty_of_all_models = MultilabelPR(len(models.names), template)
    shape = shape_with_groups(scan.query, empty_of_all_models, columns)
    rows = _CountedModels(scan, shape, budget, models, policy)

    whole = rows.curves_of_all_rows()
    curves = [model_curves.curve(0) for model_curves in whole]
    estimated_models = label_designs(curves)
    with_intervals = True
    if INCUMBENT not in estimated_models and _lacks_negatives(rows.pr, curves[INCUMBENT]):
        with_intervals = False
        warn(
            "The negatives are down-sampled, or weighted as if they were, "
            "so no interval for the difference would hold."
        )
    contests = rows.contests(whole, confidence, with_intervals=with_intervals)

    band_sums = None
    if with_intervals and not estimated_models and _can_have_bands(whole[INCUMBENT], curves):
        band_sums = BucketSums(curves)
    requests = [request for contest in contests for request in contest.requests]
    sums: dict[PairedStatistic, Sums] = {}
    if requests:
        # This reader has the user's groups, without the periods of a budget.
        reader = shape_with_groups(models.query, empty_of_all_models, columns).reader
        reader.selection = shape.reader.selection
        last_pass = scan.run(PairedSums(reader, requests, band_sums))
        statistics = [request.statistic for request in requests]
        sums = dict(zip(statistics, last_pass.sums, strict=True))
        band_sums = last_pass.buckets

    all_rows, *groups = [contest.result(sums) for contest in contests]
    if policy is not None:
        _require_some_threshold(all_rows, groups)
    bands = None
    if band_sums is not None:
        z = z_score(confidence)
        bands = [band_sums.band(curves, challenger, z) for challenger in range(1, len(curves))]
    return ComparedLog(
        pr=rows.pr, all_rows=all_rows, groups=groups[0] if groups else None, bands=bands
    )


class _CountedModels:
    """The result of the first pass: every model's rows, as a whole and in the user's groups."""

    def __init__(
        self, scan: Scan, shape: Shape, budget: MemoryBudget, models: Models, policy: Policy | None
    ) -> None:
        """Count the rows. If a model's score chose the labels, set `shape.reader.selection`."""
        self._names = models.names
        self._policy = policy
        grouping = models.query.grouping
        has_periods = policy is not None and policy.period is not None

        self.pr, _ = accumulate(scan, shape.reader, shape.empty, budget)
        self._parted = Parted(self.pr, grouping, has_periods=has_periods)
        curves = [model_rows.curve() for model_rows in self._parted.whole._leaves()]
        self._unknown_models = find_unknown_models([curve.table for curve in curves])

        selection = find_selection(curves)
        if selection is not None:
            # Count again, this time with each row's chance of a label.
            require_labels_by_score_alone(self.pr)
            shape.reader.selection = selection
            self.pr, _ = accumulate(scan, shape.reader, shape.empty, budget)
            self._parted = Parted(self.pr, grouping, has_periods=has_periods)

    def curves_of_all_rows(self) -> list[KeyedCurves]:
        """Return, for each model, the table of its one curve of all rows."""
        by_model = curves_of_models(self._parted.whole, self._unknown_models)
        # The rows that a join has skipped are in no group, and so not in the groups' total.
        return [replace(curves, skipped=np.array([self.pr.skipped])) for curves in by_model]

    def contests(
        self, whole: list[KeyedCurves], confidence: float, *, with_intervals: bool
    ) -> list[Contest]:
        """Return the contest on all rows, whose curves are given, and then that on any groups."""

        def contest_on(pr: Accumulator, curves: list[KeyedCurves]) -> Contest:
            choices = self._choose_thresholds(pr, confidence)
            return Contest(self._names, curves, choices, confidence, with_intervals=with_intervals)

        contests = [contest_on(self._parted.whole, whole)]
        groups = self._parted.groups
        if groups is not None:
            contests.append(contest_on(groups, curves_of_models(groups, self._unknown_models)))
        return contests

    def _choose_thresholds(self, pr: Accumulator, confidence: float) -> list[Choices]:
        """Return each model's thresholds on all rows or on the groups, or none without a goal."""
        policy = self._policy
        if policy is None:
            return []
        by_model = curves_of_models(
            pr, self._unknown_models, with_unlabelled=policy.counts_all_rows
        )
        return [
            Choices.for_policy(self._parted.with_periods(curves, model), policy, confidence)
            for model, curves in enumerate(by_model)
        ]


def _lacks_negatives(pr: Accumulator, curve: Curve) -> bool:
    """Say whether negatives were dropped from the log, as it declares or as its weights suggest."""
    positive_weight, negative_weight = curve.row_weights
    weighs_like_a_sample = negative_weight > _DOWN_SAMPLED_WEIGHT_RATIO * positive_weight
    return pr._design.is_down_sampled or weighs_like_a_sample


def _can_have_bands(incumbent: KeyedCurves, curves: Sequence[Curve]) -> bool:
    """Say whether there are enough positives for a band, and every model has scored them all."""
    has_enough = incumbent.positive_rows.item() >= FEW_POSITIVES
    return has_enough and not any(curve.has_missed for curve in curves)


def _require_some_threshold(all_rows: Comparisons, groups: Sequence[Comparisons]) -> None:
    """Raise, with the incumbent's reason, if no model meets the goal on any curve."""
    for comparisons in (all_rows, *groups):
        if any(choices.chosen.has_point.any() for choices in comparisons.choices):
            return
    raise InputError(all_rows.choices[INCUMBENT].chosen.reasons[0])
