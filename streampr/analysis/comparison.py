"""Several models on the same rows: by their AP, and by what each achieves for one goal."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import MultilabelPR
from streampr.analysis.band import BucketSums
from streampr.analysis.choice import ThresholdChoice, chosen
from streampr.analysis.differences import Challenger, ComparedModel, Comparison
from streampr.analysis.doubts import warn_about
from streampr.analysis.paired import (
    ALL_ROWS,
    Disagreement,
    Influences,
    PairedSums,
    Place,
    Resampled,
    Summand,
)
from streampr.analysis.paired_labels import (
    beyond_judging,
    require_labels_by_score_alone,
    selection_of,
    unknown_curve,
)
from streampr.analysis.policy import Part, Policy, parted
from streampr.analysis.question import asking
from streampr.curves.choice import Goal
from streampr.curves.curve import Curve
from streampr.curves.intervals import FEW_POSITIVES, Interval, z_score
from streampr.engine.accumulate import accumulate
from streampr.engine.scan import scanning
from streampr.engine.shapes import with_groups
from streampr.inputs.arrays import Floats
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key
from streampr.notes import caution, warn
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
    minimums = {"min_precision": min_precision, "min_recall": min_recall}
    policy = Policy.of(max_flagged, **minimums, fp_cost=fp_cost, fn_cost=fn_cost, beta=beta)
    aim = None if policy.goal == Goal() else policy
    with asking(source, options) as question:
        query = question.query.but(score=None)
        query = query.with_labels_of(query.template(given=template).rule)
        if query.options["amounts"] is not None and aim is None:
            caution("Without a goal, a comparison is of AP, so `amounts=` has no effect.")
        with_periods, budget = policy.to_read(query)
        budget = replace(budget, limit=query.bytes)
        with scanning(with_periods, again=True) as scan:
            columns, _ = scan.peek(query.columns(scores))
            member = MultilabelPR(len(names), query.template(given=template))
            empty, reader, _ = with_groups(with_periods, member, columns)
            pr: Any = accumulate(scan, reader, empty, budget)[0]
            whole, groups = parted(pr, query, policy.period)
            curves = [own.curve() for _, own in whole.pr.items()]
            selection, unknown = selection_of(curves), beyond_judging(curves)
            if selection and not selection[1].unknown.any():
                require_labels_by_score_alone(pr)
                reader.selection = selection
                pr = accumulate(scan, reader, empty, budget)[0]
                whole, groups = parted(pr, query, policy.period)
            contests = {
                key: _Contest(key, part, names, aim, confidence, unknown)
                for key, part in {ALL_ROWS: whole, **groups}.items()
            }
            curves = contests[ALL_ROWS].curves
            with_intervals = curves[0].is_reweighted or not _is_down_sampled(curves[0])
            summands = {k: v for own in contests.values() for k, v in own.summands(with_intervals)}
            has_band = with_intervals and contests[ALL_ROWS].is_plain
            sums, buckets = dict[Place, Floats](), BucketSums(curves) if has_band else None
            if summands:
                empty, again, _ = with_groups(query, member, columns)
                again.selection = reader.selection
                found = scan.run(PairedSums(again, empty, summands, buckets))
                sums, buckets = found.sums, found.buckets

        results = {key: own.result(summands, sums) for key, own in contests.items()}
        if aim and not any(own.point for r in results.values() for own in r.models.values()):
            raise InputError(str(contests[ALL_ROWS].choices[0].reason))
        result = results.pop(ALL_ROWS)
        for curve in curves:
            warn_about(curve, pr.rows)
        comparisons = (
            replace(own, band=buckets.band(curves, index, z) if buckets else None)
            for index, own in enumerate(result.comparisons, 1)
        )
        result = replace(
            result,
            skipped=pr.skipped,
            comparisons=tuple(comparisons),
            groups=results if query.grouping else None,
            grouping=query.grouping,
        )
        return question.answered(result, pr.origin, scan.counts)


def _is_down_sampled(curve: Curve) -> bool:
    positive_weight, negative_weight = curve.row_weights
    if curve.is_down_sampled or negative_weight > _DOWN_SAMPLED * positive_weight:
        cause = "The negatives are down-sampled, or weighted as if they were"
        warn(f"{cause}, so no interval for the difference would hold.")
        return True
    return False


class _Contest:
    """The models on all rows, or on a group: what to sum over those rows, and what comes of it."""

    def __init__(
        self,
        key: Key,
        part: Part,
        names: Sequence[str],
        aim: Policy | None,
        confidence: float,
        unknown: set[int],
    ) -> None:
        self._key, self._part, self._names, self._confidence = key, part, names, confidence
        # By Šidák's rule, which holds however the differences are correlated.
        self._level = confidence ** (1 / (len(names) - 1))
        models = [part.of_model(index) for index in range(len(names))]
        self.curves = [own.pr.curve() for own in models]
        for index in (unknown := unknown | beyond_judging(self.curves)):
            self.curves[index] = unknown_curve(models[index].pr)
        self._has_enough = models[0].pr.totals.positive_rows >= FEW_POSITIVES
        self.is_plain = self._has_enough and not any(
            curve.is_reweighted or curve.has_missed for curve in self.curves
        )
        self._goal = aim.goal_for(part.periods) if aim else None
        self.choices: list[ThresholdChoice] = []
        if aim:
            for index, own in enumerate(models):
                rows = own.read(unknown_curve if index in unknown else aim.curve_of)
                self.choices.append(chosen(rows, aim, confidence))

    def summands(self, intervals: bool) -> Iterator[tuple[Place, Summand]]:
        for index in range(1, len(self._names)):
            pair = self.curves[0], self.curves[index]
            if intervals and self._can_be_paired(*pair):
                of_ap = Resampled.of_ap(pair) if pair[0].is_reweighted else Influences(pair)
                yield (self._key, index, "AP"), of_ap
            if self._goal:
                first, second = self.choices[0], self.choices[index]
                pair, edges = (first.curve, second.curve), (_edge(first), _edge(second))
                yield (self._key, index, "disagreement"), Disagreement(*edges)
                if intervals and self._can_be_paired(*pair):
                    yield (self._key, index, "gain"), Resampled.of_gain(pair, self._goal, edges)

    def result(self, summands: Mapping[Place, Any], sums: Mapping[Place, Floats]) -> Comparison:
        pr, choices = self._part.pr, dict(enumerate(self.choices))
        counts = pr.rows, pr.skipped, self._confidence
        has_amounts = self.curves[0].amounts is not None
        models = {
            name: ComparedModel(curve, *counts, choice=choices.get(at))
            for at, (name, curve) in enumerate(zip(self._names, self.curves, strict=True))
        }
        indices = range(1, len(self._names))
        return Comparison(
            models=models,
            comparisons=tuple(self._challenger(index, summands, sums) for index in indices),
            rows=pr.rows,
            skipped=pr.skipped,
            confidence=self._confidence,
            measure=self._goal.measure(has_amounts) if self._goal else None,
        )

    def _can_be_paired(self, first: Curve, second: Curve) -> bool:
        if first.is_reweighted != second.is_reweighted or not first.positives > 0:
            return False
        return first.is_reweighted or self._has_enough

    def _challenger(
        self, index: int, summands: Mapping[Place, Any], sums: Mapping[Place, Floats]
    ) -> Challenger:
        def around(value: float, name: str, *more: Any) -> Interval | None:
            if (place := (self._key, index, name)) not in sums or math.isnan(value):
                return None
            below, above = summands[place].reach(pair, sums[place], self._level, *more)
            return value + below, value + above

        first, second = pair = self.curves[0], self.curves[index]
        difference = second.average_precision - first.average_precision
        (a_low, a_high), (b_low, b_high) = (own.average_precision_bounds for own in pair)
        interval = around(difference, "AP")
        challenger = Challenger(
            self._names[index],
            self._names[0],
            difference,
            (b_low - a_high, b_high - a_low),
            interval and (max(interval[0], -1.0), min(interval[1], 1.0)),
        )
        if self._goal is None:
            return challenger
        choices = self.choices[0], self.choices[index]
        old, new = (own.point or own.curve.flagging_none() for own in choices)
        gain = self._goal.achieved_at(new) - self._goal.achieved_at(old)
        lacking = [own.curve for own in choices if own.point is None]
        # Flagging nothing stands in for a missing point, if that is known to be the best course.
        if lacking and (self._goal.min_recall or any(own.unknown_scores for own in lacking)):
            return replace(challenger, gain=math.nan, newly_caught=math.nan, newly_missed=math.nan)
        differing = sums[self._key, index, "disagreement"]
        both = Disagreement.caught_by_both(differing, old.tp, new.tp)
        effect = Disagreement.design_effect(differing, first, self._level)
        return replace(
            challenger,
            gain=gain,
            gain_interval=around(gain, "gain", effect),
            newly_caught=new.tp - both,
            newly_missed=old.tp - both,
        )


def _edge(choice: ThresholdChoice) -> float:
    return choice.curve.edge_of(choice.point or choice.curve.flagging_none())
