"""Making a `Decision` of a chosen threshold. It holds the same figures as the result's JSON."""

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
"""Those that a decision keeps, where the result has them."""


def decision_of(
    answer: Mapping[str, Any],
    *,
    goal: Mapping[str, Any],
    labels: LabelRule,
    grouping: Grouping | None,
    origin: Origin,
    source: str,
) -> Decision:
    """Take the JSON of a choice, and what that leaves out."""
    grouping = grouping or Grouping()
    require_lasting_groups(grouping)
    options = _options_of(origin, labels)
    classes = tuple(item["class"] for item in answer.get("classes", ()))
    groups = answer.get("groups", ())
    if groups and not grouping.by:  # They were made in Python, and have no names.
        width = len(groups[0]["key"])
        grouping = Grouping(tuple(f"group {number}" for number in range(1, width + 1)))

    chosen_on = {"source": source, "rows": answer["rows"]}
    if origin.times.is_known:
        chosen_on["first_time"], chosen_on["last_time"] = map(time_text, origin.times)
    if "filters" in answer:
        chosen_on["filters"] = answer["filters"]
    score = options.pop("score", None)
    return Decision(
        summary=answer["summary"],
        goal=goal,
        score=score,
        lower_is_positive=labels.lower_is_positive,
        classes=classes,
        class_columns=_class_columns(options.get("class_scores"), classes),
        grouping=Grouping(grouping.by, ranges=grouping.ranges),
        common=_rules_in(answer),
        groups={parts_of(respelt(tuple(group["key"]))): _rules_in(group) for group in groups},
        together=answer.get("together"),
        chosen_on=chosen_on | {"options": options},
    )


def require_lasting_groups(grouping: Grouping | None) -> None:
    if grouping is not None and grouping.every:
        cause = "A decision is for rows to come, and the thresholds of past periods apply to none."
        raise InputError(cause, "Leave out `every=`.")


def _options_of(origin: Origin, labels: LabelRule) -> dict[str, Any]:
    """Return how the rows were read. Of rows that were read in several ways, the latest counts."""
    options: dict[str, Any] = {}
    for scan_record in origin.scan_records:
        options |= scan_record.options
    of_labels = {name: value for name, value in labels.settings.items() if value is not None}
    del of_labels["lower_is_positive"]
    return options | of_labels


def _class_columns(class_scores: str | None, classes: Sequence[Label]) -> tuple[str | None, ...]:
    given = as_class_scores(class_scores)
    if not classes or given is None or is_one_list(given):
        return (None,) * len(classes)
    return tuple(columns_for(given, classes))


def _rules_in(answer: Mapping[str, Any]) -> tuple[Rule, ...]:
    return tuple(map(_rule_of, answer.get("classes", [answer])))


def _rule_of(answer: Mapping[str, Any]) -> Rule:
    achieved = {name: answer[name] for name in _FIGURES if name in answer}
    auto = answer.get("auto")
    if auto is not None:
        achieved["auto"] = {name: auto[name] for name in _FIGURES if name in auto}
    return Rule(
        threshold=_threshold_of(answer),
        auto_threshold=None if auto is None else _threshold_of(auto),
        reason=answer.get("reason"),
        achieved=achieved,
    )


def _threshold_of(point: Mapping[str, Any]) -> float | None:
    """The only chosen threshold that is not inclusive is the one that flags nothing."""
    return float(point["threshold"]) if point.get("inclusive") else None
