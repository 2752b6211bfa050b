"""The results of `threshold` and `check` as lines and tables of plain text."""

from streampr.analysis.summary import Summary
from streampr.render.figures import mass, ratio, span
from streampr.render.wording import (
    RATIOS,
    Facts,
    TextTable,
    groups_table,
    key_cells,
    keyed_groups,
    level,
    point_rule,
    ratio_of,
)

_MOST_NAMED = 20
_OWN_BUDGET = ["Each group has the whole budget to itself, so together they may go over it."]


def point_facts(point: Summary, confidence: float) -> Facts:
    if "reason" in point:
        return [("All rows", point["reason"])]
    counts = (f"{name.upper()} {mass(point[name])}" for name in ("tp", "fp", "fn", "tn"))
    return [
        ("Flag when", point_rule(point)),
        *((name.title(), ratio_of(point, name, confidence)) for name in RATIOS),
        ("F1", ratio(point["f1"])),
        ("Flagged", f"{mass(point['flagged'])} ({', '.join(counts)})"),
        *([("Amount", _amount(point))] if "amount_caught" in point else []),
        *([("Cost", _cost(point))] if "cost" in point else []),
        *([("Budget", _budget(point["budget"]))] if "budget" in point else []),
    ]


def _amount(point: Summary) -> str:
    caught, missed = mass(point["amount_caught"]), mass(point["amount_missed"])
    return f"{caught} caught and {missed} missed, a recall of {ratio(point['amount_recall'])}"


def _cost(point: Summary) -> str:
    return f"{mass(point['cost'])}, against {mass(point['cost_without_flags'])} with no flags"


def _budget(budget: Summary) -> str:
    [[worst]] = key_cells([[budget["worst_period"]]])
    return (
        f"{mass(budget['mean_flagged'])} a period on average. {budget['periods_over']:,} of "
        f"{budget['periods']:,} periods go over {mass(budget['limit'])}; the worst is {worst}, "
        f"with {mass(budget['worst_flagged'])}."
    )


def choices_table(summary: Summary, has_budget: bool) -> TextTable:
    """Return the threshold of each group, and below the table why some have none."""
    interval, (_, keys, groups) = level(summary["confidence"]), keyed_groups(summary)
    titles = {"amount_caught": "Amount caught", "cost": "Cost", "budget": "Periods over"}
    costs = [title for name, title in titles.items() if any(name in group for group in groups)]
    header = ["Flag when", "Precision", interval, "Recall", interval, "Flagged", *costs]

    def cells(point: Summary) -> list[str]:
        if "reason" in point:
            return ["none", *[""] * (len(header) - 1)]
        ratios = [c for n in RATIOS for c in (ratio(point[n]), span(*point[f"{n}_interval"]))]
        totals = [
            mass(point[name]) for name in ("flagged", "amount_caught", "cost") if name in point
        ]
        totals += [f"{point['budget']['periods_over']:,}"] if "budget" in point else []
        return [point_rule(point), *ratios, *totals]

    named = zip(key_cells(keys), groups, strict=True)
    notes = [f"{', '.join(key)}: {group['reason']}" for key, group in named if "reason" in group]
    return groups_table(summary, header, cells)._replace(notes=notes + _OWN_BUDGET * has_budget)


def verdict_facts(summary: Summary) -> Facts:
    """Return how many groups passed, and name those that failed or could not be judged."""
    _, keys, groups = keyed_groups(summary)
    statuses = [group["status"] for group in groups]
    facts = [("Groups", f"{statuses.count('passed'):,} of {len(groups):,} passed")] * bool(groups)
    for status, words in (("failed", "  failed"), ("undecided", "  too little to judge")):
        names = [
            ", ".join(key)
            for key, own in zip(key_cells(keys), statuses, strict=True)
            if own == status
        ]
        more = f"; and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
        facts += [(words, "; ".join(names[:_MOST_NAMED]) + more)] * bool(names)
    return facts


def check_table(summary: Summary) -> TextTable:
    """Return every requirement for all rows, and those that a group did not pass."""
    names, keys, groups = keyed_groups(summary)
    found = [(["(all)"] * len(names), each) for each in summary["requirements"]]
    for key, group in zip(key_cells(keys), groups, strict=True):
        found += [(key, each) for each in group["requirements"] if each["status"] != "passed"]
    rows = [
        [
            *key,
            f"--{each['name'].replace('_', '-')} {each['limit']!r}",
            each["status"],
            _found(each),
        ]
        for key, each in found
    ]
    binned = not all(each["exact"] for _, each in found)
    notes = ["* The worst that it could be, given the bins."] * binned
    return TextTable([*names, "Requirement", "Result", "Found"], rows, len(names) + 2, notes)


def _found(requirement: Summary) -> str:
    """Write a value, with all its digits if rounding would make it look like the limit."""
    value = requirement["value"]
    if requirement["name"] == "min_positives":
        return mass(value)
    close = 0 < abs(value - requirement["limit"]) < 1e-4
    text = (repr(value) if close else ratio(value)) + "*" * (not requirement["exact"])
    return f"{text} {span(*requirement['interval'])}" if "interval" in requirement else text
