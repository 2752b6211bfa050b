"""Making a `Decision` of a chosen threshold, for `ThresholdChoice.to_decision`.

A decision is what a service loads to apply the thresholds to new scores. It is built from the
choice's JSON, so that its figures have the same names and values as in `threshold --json`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from streampr.accumulators.origin import Origin
from streampr.columns.classes import as_class_scores, columns_for, is_one_list
from streampr.decisions.decision import Decision
from streampr.decisions.rules import Rule
from streampr.engine.filters import time_text
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Grouping, parts_of, respelt
from streampr.inputs.labels import Label, LabelRule

_FIGURES = (
    "rows",
    "flagged",
    "tp",
    "fp",
    "fn",
    "tn",
    "precision",
    "precision_interval",
    "recall",
    "recall_interval",
    "false_positive_rate",
    "f1",
    "amount_caught",
    "amount_missed",
    "cost",
    "cost_without_flags",
    "budget",
    "review",
)
"""The keys of a choice's JSON that a decision keeps, as a record of what a threshold achieved."""


def decision_of(
    choice: Mapping[str, Any],
    *,
    goal: Mapping[str, Any],
    labels: LabelRule,
    grouping: Grouping | None,
    origin: Origin,
    source: str,
) -> Decision:
    """Return the decision that holds a choice's thresholds.

    Args:
        choice: What `ThresholdChoice.to_dict` returns. The other arguments are not part of that.
        goal: The arguments of `choose_threshold` that the thresholds were chosen for.
        labels: What the labels and the scores were taken to mean.
        grouping: What the parts of a group's key stand for.
        origin: The columns and the filters that the rows were read with.
        source: The names of the logs.
    """
    grouping = grouping or Grouping()
    require_lasting_groups(grouping)
    groups = choice.get("groups", ())
    if groups and not grouping.by:  # Groups that were made in Python have no column names.
        key_width = len(groups[0]["key"])
        grouping = Grouping(tuple(f"group {number}" for number in range(1, key_width + 1)))
    rules_by_group = {}
    for group in groups:
        key = respelt(tuple(group["key"]))  # As a log would give it, so that new rows find it.
        rules_by_group[parts_of(key)] = _rules_in(group)

    options = _options_read_with(origin, labels)
    score = options.pop("score", None)
    classes = tuple(class_choice["class"] for class_choice in choice.get("classes", ()))

    chosen_on = {"source": source, "rows": choice["rows"]}
    if origin.times.is_known:
        first_time, last_time = origin.times
        chosen_on["first_time"] = time_text(first_time)
        chosen_on["last_time"] = time_text(last_time)
    if "filters" in choice:
        chosen_on["filters"] = choice["filters"]
    chosen_on["options"] = options

    return Decision(
        summary=choice["summary"],
        goal=goal,
        score=score,
        lower_is_positive=labels.lower_is_positive,
        classes=classes,
        class_columns=_class_columns(options.get("class_scores"), classes),
        grouping=Grouping(grouping.by, ranges=grouping.ranges),
        common=_rules_in(choice),
        groups=rules_by_group,
        together=choice.get("together"),
        chosen_on=chosen_on,
    )


def require_lasting_groups(grouping: Grouping | None) -> None:
    """Raise if the groups are periods of time, since no new row would belong to any of them."""
    if grouping is not None and grouping.every:
        cause = "A decision is for rows to come, and the thresholds of past periods apply to none."
        raise InputError(cause, "Leave out `every=`.")


def _options_read_with(origin: Origin, labels: LabelRule) -> dict[str, Any]:
    """Return the options that the rows were read with. Where scans differ, the latest counts."""
    options: dict[str, Any] = {}
    for scan_record in origin.scan_records:
        options |= scan_record.options
    label_options = {name: value for name, value in labels.settings.items() if value is not None}
    del label_options["lower_is_positive"]  # A decision has a field for it.
    return options | label_options


def _class_columns(class_scores: str | None, classes: Sequence[Label]) -> tuple[str | None, ...]:
    """Return the column of each class's scores, or Nones if the classes have no column each."""
    score_columns = as_class_scores(class_scores)
    if not classes or score_columns is None or is_one_list(score_columns):
        return (None,) * len(classes)
    return tuple(columns_for(score_columns, classes))


def _rules_in(choice: Mapping[str, Any]) -> tuple[Rule, ...]:
    """Return a rule for each class in the JSON of a choice, or else its one rule."""
    if "classes" not in choice:
        return (_rule_of(choice),)
    return tuple(_rule_of(class_choice) for class_choice in choice["classes"])


def _rule_of(choice: Mapping[str, Any]) -> Rule:
    """Return the rule for one curve, given the JSON of that curve's choice."""
    achieved = _figures_in(choice)
    auto_threshold = None
    auto_point = choice.get("auto")
    if auto_point is not None:
        achieved["auto"] = _figures_in(auto_point)
        auto_threshold = _threshold_of(auto_point)
    return Rule(
        threshold=_threshold_of(choice),
        auto_threshold=auto_threshold,
        reason=choice.get("reason"),
        achieved=achieved,
    )


def _figures_in(point: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the `_FIGURES` that the JSON of a point has."""
    return {name: point[name] for name in _FIGURES if name in point}


def _threshold_of(point: Mapping[str, Any]) -> float | None:
    """Return the threshold in the JSON of a point, or None if the point flags nothing.

    Every chosen threshold that flags some rows is inclusive.
    """
    return float(point["threshold"]) if point.get("inclusive") else None
