"""A goal in words, for the reader of a result, who has not seen the command that was typed."""

from streampr.analysis.policy import Policy
from streampr.curves.choice import Goal


def goal_fact(policy: Policy, *, has_amounts: bool) -> tuple[str, str]:
    """Say what the thresholds were chosen for.

    >>> goal_fact(Policy.of(max_flagged="5%", min_precision=0.9), has_amounts=False)
    ('Goal', 'precision at least 0.9; at most 5% of the rows flagged')
    """
    goal = policy.goal
    phrases = []
    if goal.fp_cost is not None and goal.fn_cost is not None:
        miss = "for each unit of amount missed" if has_amounts else "a miss"
        costs = f"{_number(goal.fp_cost)} a false alarm and {_number(goal.fn_cost)} {miss}"
        phrases.append(f"the least cost, at {costs}")
    if goal.beta is not None:
        phrases.append(f"the best F{_number(goal.beta)}")
    if goal.min_precision is not None:
        phrases.append(f"precision at least {_number(goal.min_precision)}{_with_confidence(goal)}")
    if goal.min_recall is not None:
        phrases.append(f"recall at least {_number(goal.min_recall)}{_with_confidence(goal)}")
    if goal.max_fpr is not None:
        phrases.append(f"a false-positive rate of at most {_number(goal.max_fpr)}")
    if goal.max_flagged is not None:
        phrases.append(_budget(policy, goal.max_flagged))
    text = "; ".join(phrases) or "the best F1"
    auto = policy.auto
    if auto is not None and auto.min_precision is not None:
        text += f"; precision {_number(auto.min_precision)}{_with_confidence(auto)} to act unseen"
    return "Goal", text


def _budget(policy: Policy, most: float) -> str:
    verb = "reviewed" if policy.auto else "flagged"
    if policy.is_share:
        return f"at most {_number(100 * most)}% of the rows {verb}"
    per_period = f" each {policy.period}" if policy.period else ""
    return f"at most {_number(most)} {verb}{per_period}"


def _with_confidence(goal: Goal) -> str:
    return f" with {100 * goal.confidence:g}% confidence" if goal.confidence else ""


def _number(value: float) -> str:
    return f"{value:,.15g}"
