"""`Decision`: the thresholds that were chosen for a goal, to be applied to new rows."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, overload

import numpy as np

from streampr.decisions.rows import checked_scores, keys_of_rows
from streampr.decisions.rules import Rule, thresholds_of
from streampr.inputs.arrays import Array, Bools, Floats
from streampr.inputs.errors import InputError, listed
from streampr.inputs.keys import Grouping, Key, parts_of, respelt
from streampr.inputs.labels import Label
from streampr.inputs.numbers import among_float32
from streampr.inputs.ranges import Ranges
from streampr.storage import read_bytes, replacing, shown_name

FORMAT_VERSION = 1
"""That of a decision's JSON file. It is counted apart from the format of states."""
_KIND = "streampr decision"


class _Missing(Enum):
    """Marks that no groups were given, since None is the key of the rows that lack a value."""

    NOT_GIVEN = "not given"


@dataclass(frozen=True, kw_only=True)
class Decision:
    """Thresholds to apply in a service. `threshold --save` writes one, and `load` reads it.

    >>> import streampr
    >>> log = {"label": [1, 0, 1], "score": [0.9, 0.6, 0.3]}
    >>> decision = streampr.choose_threshold(log, min_precision=0.9).to_decision()
    >>> decision.flag(0.95), decision.flag([0.9, 0.6]).tolist()
    (True, [True, False])
    """

    summary: str = field(default="", repr=False)
    """What the thresholds achieved, in plain sentences."""
    goal: Mapping[str, Any]
    """The arguments of `choose_threshold` that the thresholds were chosen for."""
    score: str | None = None
    """The column of scores, if the rows came from a log that had one."""
    lower_is_positive: bool = False
    classes: Sequence[Label] = ()
    """With several classes, the order in which their scores are given."""
    class_columns: Sequence[str | None] = field(default=(), repr=False)
    """The column of each class's scores, if it had its own."""
    grouping: Grouping = field(default=Grouping(), repr=False)
    common: Sequence[Rule] = field(repr=False)
    """The rule for a row of no known group. With several classes, there is one for each."""
    groups: Mapping[tuple[Key, ...], Sequence[Rule]] = field(default_factory=dict, repr=False)
    """The same for each group, by a tuple of its values."""
    together: Mapping[str, Any] | None = field(default=None, repr=False)
    """With a budget, what the groups' own thresholds achieved together."""
    chosen_on: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The logs, their number of rows, their dates, their filters and how they were read."""

    @property
    def threshold(self) -> float | None:
        """The common threshold. It is None with several classes, and if no row is to be flagged."""
        return None if self.classes else self.common[0].threshold

    @property
    def by(self) -> tuple[str, ...]:
        """The columns whose values `groups=` takes."""
        return self.grouping.by

    @overload
    def flag(self, scores: float, *, groups: object = ...) -> bool: ...
    @overload
    def flag(self, scores: Array | Sequence[Any], *, groups: object = ...) -> Bools: ...
    @overload
    def flag(self, scores: object, *, groups: object = ...) -> bool | Bools: ...
    def flag(self, scores: object, *, groups: object = _Missing.NOT_GIVEN) -> bool | Bools:
        """Return whether each score is flagged: a bool for one score, or else an array of bools.

        On the rows that the thresholds were chosen on, it flags exactly those that were counted.

        Args:
            scores: One score, or an array. With several classes, a row has a score for each.
            groups: If the decision has groups, each row's value, or one value for all. For several
                columns, give a tuple of them, or a mapping or a data frame that has them by name.
                A column that was cut into ranges takes its numbers. A group that the decision does
                not know gets the common threshold.
        """
        return self._reach_thresholds(scores, groups, auto=False)

    def flag_auto(self, scores: object, *, groups: object = _Missing.NOT_GIVEN) -> bool | Bools:
        """Return whether each score is acted on unseen. The other flagged rows are for review.

        Args:
            scores: As for `flag`.
            groups: As for `flag`.
        """
        return self._reach_thresholds(scores, groups, auto=True)

    def rules_of(self, key: Key) -> Sequence[Rule]:
        """Return a group's rule or, with several classes, its rule for each class.

        Args:
            key: That of a group of a result. It starts with the values of `by`.
        """
        return self.groups.get(parts_of(key)[: len(self.by)], self.common)

    def _reach_thresholds(self, scores: object, groups: object, *, auto: bool) -> bool | Bools:
        """Return whether each score reaches its row's threshold, or with `auto` the upper one."""
        values = checked_scores(scores, self.class_columns)
        rows = values[..., 0] if self.classes else values
        rule_sets, codes = self._rules_of_rows(groups, rows)
        rules = [rule for rule_set in rule_sets for rule in rule_set]
        thresholds = thresholds_of(rules, auto=auto)
        if values.dtype == np.float32:
            thresholds = self._thresholds_for_float32(thresholds)

        # Both arrays have a column for each class, and a row for each row or one for all.
        class_count = len(self.common)
        row_thresholds = thresholds.reshape(len(rule_sets), class_count)[codes]
        row_scores = values.reshape(-1, class_count)
        # No score reaches NaN, which stands for a lacking threshold.
        if self.lower_is_positive:
            reaches = row_scores <= row_thresholds
        else:
            reaches = row_scores >= row_thresholds
        flags: Bools = reaches.reshape(values.shape)
        return flags if flags.ndim else bool(flags)

    def _rules_of_rows(self, groups: object, rows: Array) -> tuple[list[Sequence[Rule]], Array]:
        """Return some sets of rules, and which of those each row has, or one code for all rows."""
        if not self.by:
            return [self.common], np.zeros(1, np.intp)
        if groups is _Missing.NOT_GIVEN:
            raise InputError(
                f"The decision has a threshold for each group by {listed(self.by)}.",
                "Give each row's group with `groups=`.",
            )
        keys, codes = keys_of_rows(groups, self.grouping, rows)
        return list(map(self.rules_of, keys)), codes

    def _thresholds_for_float32(self, thresholds: Floats) -> Floats:
        """Return what float32 scores are compared with, so that their 0.7 reaches 0.7."""
        sign = -1.0 if self.lower_is_positive else 1.0
        signed = (sign * thresholds).tolist()
        return np.array([sign * among_float32(value, inclusive=True) for value in signed])

    # The stored form.

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the decision as JSON. A crash leaves the old file or the new one, whole.

        Args:
            path: A path or a URI.
        """
        text = json.dumps(self.to_dict(), indent=2, ensure_ascii=False, allow_nan=False)
        with replacing(path) as file:
            file.write(f"{text}\n".encode())

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Decision":
        """Read a decision. A file that is none, or is of a newer format, raises an `InputError`.

        Args:
            path: A path or a URI.
        """
        name = shown_name(path)
        try:
            saved = json.loads(read_bytes(path))
        except (ValueError, RecursionError):
            saved = None
        if not isinstance(saved, dict) or saved.get("kind") != _KIND:
            raise InputError(f"{name} is no decision.", "Write one with `threshold --save`.")
        try:
            is_newer = saved["format_version"] > FORMAT_VERSION
            decision = None if is_newer else Decision._from_dict(saved)
        except (ArithmeticError, LookupError, TypeError, ValueError, AttributeError) as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise InputError(f"The decision {name} is not valid: {fault}.") from None
        if decision is None:
            raise InputError(
                f"{name} has format {saved['format_version']}, and this streampr reads decisions "
                f"up to format {FORMAT_VERSION}.",
                "Upgrade streampr.",
            )
        return decision

    def to_dict(self) -> dict[str, Any]:
        """Return what `save` writes."""
        fields = {
            "kind": _KIND,
            "format_version": FORMAT_VERSION,
            "summary": self.summary,
            "goal": dict(self.goal),
            "score": self.score,
            "lower_is_positive": self.lower_is_positive,
            **self._rules_to_dict(self.common),
            "chosen_on": dict(self.chosen_on),
        }
        if not self.by:
            return fields
        fields["grouped_by"] = list(self.by)
        if self.grouping.ranges:
            fields["ranges"] = [ranges.to_json() for ranges in self.grouping.ranges]
        if self.together is not None:
            fields["together"] = dict(self.together)
        fields["groups"] = [
            {"key": list(key), **self._rules_to_dict(rules)} for key, rules in self.groups.items()
        ]
        return fields

    def _rules_to_dict(self, rules: Sequence[Rule]) -> dict[str, Any]:
        if not self.classes:
            return rules[0].to_json()
        classes = zip(self.classes, self.class_columns, rules, strict=True)
        return {
            "classes": [
                {"class": label, "score": column, **rule.to_json()}
                for label, column, rule in classes
            ]
        }

    @staticmethod
    def _from_dict(saved: Mapping[str, Any]) -> "Decision":
        classes = saved.get("classes", [])
        labels = tuple(item["class"] for item in classes)
        by = tuple(map(str, saved.get("grouped_by", ())))

        def rules_in(fields: Mapping[str, Any]) -> tuple[Rule, ...]:
            if not labels:
                return (Rule.from_json(fields),)
            by_class = {item["class"]: item for item in fields["classes"]}
            return tuple(Rule.from_json(by_class[label]) for label in labels)

        listed_groups = saved.get("groups", [])
        groups = {}
        for group in listed_groups:
            key = respelt(tuple(group["key"]))
            groups[parts_of(key)] = rules_in(group)
        if len(groups) < len(listed_groups) or any(len(key) != len(by) for key in groups):
            raise ValueError("a group is listed twice, or lacks a value for each column")
        if not isinstance(saved["lower_is_positive"], bool):
            raise ValueError("lower_is_positive is neither true nor false")
        ranges = tuple(map(Ranges.from_json, saved.get("ranges", ())))
        return Decision(
            summary=saved.get("summary", ""),
            goal=dict(saved["goal"]),
            score=saved["score"],
            lower_is_positive=saved["lower_is_positive"],
            classes=labels,
            class_columns=tuple(item["score"] for item in classes),
            grouping=Grouping(by, ranges=ranges),
            common=rules_in(saved),
            groups=groups,
            together=saved.get("together"),
            chosen_on=dict(saved.get("chosen_on", {})),
        )
