"""Choosing a threshold for a goal, for all rows and for each group."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Unpack

from streampr.analysis.choice import GroupTotals, ThresholdChoice, chosen
from streampr.analysis.doubts import warn_about
from streampr.analysis.measurement import require_two_classes
from streampr.analysis.policy import Policy, Rows, parted
from streampr.analysis.prevalence import as_prevalence, limits_of, shift_to
from streampr.analysis.question import asking
from streampr.analysis.shared_budget import held_out_gain, require_shareable, shared
from streampr.engine.accumulate import accumulate
from streampr.engine.scan import scanning
from streampr.engine.shapes import shape_of
from streampr.engine.states import has_states, rows_of
from streampr.inputs.errors import InputError
from streampr.options import QuestionOptions, with_options
from streampr.stats.allocation import common_point, is_small


@with_options(QuestionOptions)
def choose_threshold(
    source: object,
    *,
    min_precision: float | None = None,
    min_recall: float | None = None,
    max_flagged: float | str | None = None,
    fp_cost: float | None = None,
    fn_cost: float | None = None,
    beta: float | None = None,
    auto_precision: float | None = None,
    share_budget: bool = False,
    prevalence: float | None = None,
    confidence: float | None = None,
    **options: Unpack[QuestionOptions],
) -> ThresholdChoice:
    """Choose a threshold: the one with the best F1, unless another goal is given.

    The three limits combine with each other, and with the costs or `beta`. With `by` or `every`,
    each group gets a threshold too.

    Args:
        source: Logs, state files or accumulators, as for `evaluate`.
        min_precision: Find the most recall at this precision or more.
        min_recall: Find the most precision at this recall or more.
        max_flagged: Flag no more rows than this. 500/1d allows so many a day, on average.
        fp_cost: Find the least total cost, with this cost for a false alarm.
        fn_cost: The cost of a miss or, with amounts, of each unit of amount that is missed.
        beta: Find the best F-beta.
        auto_precision: Also find an upper threshold that is shown to have this precision, above
            which rows are acted on unseen. The budget is then for the rows between the two.
        share_budget: Give the groups one budget, and the thresholds that catch the most within it.
        prevalence: Choose for a future in which this share of the rows is positive.
        confidence: Hold a minimum at the lower end of its interval at this level. With
            `auto_precision` or down-sampled negatives, the default is 0.95.
        **options: Any option of `Log`.

    >>> log = {"label": [1, 0, 1], "score": [0.9, 0.6, 0.3]}
    >>> choice = choose_threshold(log, fp_cost=5, fn_cost=1)
    >>> choice.threshold, choice.cost, choice.cost_without_flags
    (0.9, 1.0, 2.0)
    """
    minimums = {"min_precision": min_precision, "min_recall": min_recall, "confidence": confidence}
    aims = {"fp_cost": fp_cost, "fn_cost": fn_cost, "beta": beta}
    policy = Policy.of(max_flagged, auto_precision, **minimums, **aims)
    prevalence, level = as_prevalence(prevalence), (policy.auto or policy.goal).confidence or 0.95
    with asking(source, options) as question, ExitStack() as stack:
        query, scan = question.query, None
        with_periods, budget = policy.to_read(query, is_shared=share_budget)
        if share_budget:
            require_shareable(policy, query)
        if share_budget and not has_states(query):  # A second pass is to test the gain.
            scan = stack.enter_context(scanning(with_periods, again=True))
            empty, reader, _ = shape_of(scan, None, query.template())
            pr = accumulate(scan, reader, empty, replace(budget, limit=query.bytes))[0]
            counts = scan.counts
        else:
            pr, counts = rows_of(with_periods, budget)
        require_two_classes(pr)
        all_rows, parts = parted(pr, query, policy.period)
        observed = policy.curve_of(all_rows.pr)
        shift = shift_to(prevalence, observed)

        def read(own: Any) -> Any:
            return shift(observed if own is all_rows.pr else policy.curve_of(own))

        whole, rows = all_rows.read(read), {key: own.read(read) for key, own in parts.items()}
        if share_budget:
            groups, together = shared(whole, rows, policy, level)
            large = [key for key, own in rows.items() if not is_small(own.curve)]
            if scan and large:
                goal = policy.goal_for(whole.periods)
                unspent = together.flagged - whole.curve.rows_flagged(
                    common_point(whole.curve, goal)
                )
                found = held_out_gain(
                    scan, query, reader.columns, large, goal, shift, unspent, level
                )
                if found:
                    together = replace(together, gain=found[0], gain_interval=found[1])
        else:
            groups = {key: _with_limits(own, policy, level) for key, own in rows.items()}
            together = GroupTotals._of(groups.values())
        result = replace(
            _with_limits(whole, policy, level),
            observed_prevalence=prevalence and observed.prevalence,
            groups=groups if query.grouping else None,
            grouping=query.grouping and (query.grouping if policy.period else pr.traits.grouping),
            together=together if groups and max_flagged is not None else None,
        )
        if not any(own.point for own in (result, *groups.values())):
            raise InputError(str(result.reason))
        warn_about(result.curve, result.rows, [own.curve for own in groups.values()])
        return question.answered(result, pr.origin, counts)


def _with_limits(rows: Rows, policy: Policy, confidence: float) -> ThresholdChoice:
    """Choose, and add the prevalences at which the choice would fail its goal."""
    choice = chosen(rows, policy, confidence)
    if choice.point is None:
        return choice
    auto = (policy.auto, choice.auto) if policy.auto and choice.auto else None
    limits = limits_of(rows.curve, policy.goal_for(rows.periods), choice.point, auto)
    return replace(choice, prevalence_limits=limits)
