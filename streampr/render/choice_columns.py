"""The columns of many chosen thresholds, for the views of `choose_threshold` and `compare`."""

from collections.abc import Sequence

from streampr.analysis.choice import Choices
from streampr.curves.point import Points
from streampr.inputs.arrays import Indices
from streampr.inputs.keys import Key
from streampr.render import columns, wording
from streampr.render.columns import DisplayColumn
from streampr.render.short_thresholds import short_thresholds
from streampr.render.tables import TextTable, key_names, keyed_table

NOTABLE_CHANGE = 0.05
"""A goal's loss is mentioned only if it takes a change in prevalence of more than this share.

A threshold that just meets its goal loses it at any change, which is no news.
"""


def choices_table(
    title: str,
    names: Sequence[str],
    keys: Sequence[Key],
    choices: Choices,
    indices: Indices,
    is_shared: bool = False,
) -> TextTable:
    """Return a row for each key, and a note for each that has no threshold.

    `indices` has each key's index among the `choices`. If the budget `is_shared`, only the groups'
    sum is held to the limit, so no group is said to go over it.
    """
    figures = [flagged_column(choices)]
    if choices.review is not None:
        figures.append(columns.masses("Reviewed", choices.review.rows))
    figures += outcome_columns(choices)
    if not is_shared:
        figures += budget_columns(choices)
    figures += _auto_columns(choices)
    figures += _limit_columns(choices)
    figures = where_chosen(choices, figures)
    shown = [
        columns.counts("Rows", choices.curves.rows),
        *rule_columns(choices),
        *(column for column in figures if not column.is_blank),
    ]
    reasons = choices.chosen.reasons
    named = zip(key_names(keys), indices.tolist(), strict=True)
    notes = [f"{name}: {reasons[index]}" for name, index in named if index in reasons]
    return keyed_table(title, names, keys, columns.take(shown, indices), notes)


def rule_columns(choices: Choices) -> list[DisplayColumn]:
    """Return each curve's threshold, with the precision and the recall that it gives."""
    rules = _rule_column("Flag when", choices, choices.points)
    ratios = wording.precision_recall_columns(choices.measured)
    return [rules.only_where(choices.chosen.has_point, "none"), *where_chosen(choices, ratios)]


def _rule_column(title: str, choices: Choices, points: Points) -> DisplayColumn:
    thresholds = short_thresholds(choices.table, points)
    return columns.rules(title, thresholds, points.inclusive, choices.table.sign < 0)


def flagged_column(choices: Choices) -> DisplayColumn:
    return columns.masses_or_estimates("Flagged", choices.points.flagged, choices.table.is_sampled)


def outcome_columns(choices: Choices) -> list[DisplayColumn]:
    """Return the amount caught and the cost, if the rows have amounts and the goal has costs."""
    totals = {"Amount caught": choices.points.amount_caught, "Cost": choices.cost}
    return [columns.masses(title, total) for title, total in totals.items() if total is not None]


def budget_columns(choices: Choices) -> list[DisplayColumn]:
    budget = choices.budget
    if budget is None:
        return []
    return [columns.masses("Periods over", budget.periods_over).only_where(budget.has_periods)]


def where_chosen(choices: Choices, figures: list[DisplayColumn]) -> list[DisplayColumn]:
    """Return columns that are blank for the curves without a threshold."""
    has_point = choices.chosen.has_point
    masked = []
    for column in figures:
        applies = has_point if column.applies is None else has_point & column.applies
        masked.append(column.only_where(applies))
    return masked


def _auto_columns(choices: Choices) -> list[DisplayColumn]:
    """Return the upper threshold, above which rows need no review, if one was asked for."""
    if choices.auto is None:
        return []
    title = "Act unseen when"
    rules = _rule_column(title, choices, choices.chosen.upper)
    # The cells are written now, as `where_chosen` would turn "never" into a blank.
    cells = rules.only_where(choices.chosen.has_upper, "never").cells()
    return [columns.texts(title, cells)]


def _limit_columns(choices: Choices) -> list[DisplayColumn]:
    """Return the prevalence below which each goal is lost, where that is notably lower."""
    if choices.limits is None:
        return []
    floors = choices.limits.lost_below
    has_floor = (floors > 0) & (floors < (1 - NOTABLE_CHANGE) * choices.table.prevalence)
    return [
        columns.ratios("Prevalence", choices.table.prevalence).only_where(has_floor),
        columns.ratios("Goal lost at", floors).only_where(has_floor),
    ]
