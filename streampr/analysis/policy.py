"""What a threshold is chosen for, and the rows that it is chosen on."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from streampr.accumulators.base import Accumulator
from streampr.curves.choice import Goal
from streampr.curves.curve import Curve
from streampr.engine.budget import Budget
from streampr.engine.query import Query
from streampr.inputs.errors import InputError, shown
from streampr.inputs.keys import Key, key_of, parts_of
from streampr.inputs.numbers import as_number

_USUAL_CONFIDENCE = 0.95


class Rows(NamedTuple):
    """All rows, or those of a group."""

    curve: Curve
    rows: int
    skipped: int
    by_period: Sequence[tuple[datetime, Curve]] = ()
    """If there is a budget for each period. A period may have several curves."""
    periods: float = 1.0
    """How many times the rows get the budget."""


@dataclass(frozen=True)
class Policy:
    goal: Goal
    period: str | None = None
    """That of the goal's `max_flagged`, which then holds on average."""
    auto: Goal | None = None
    """The goal of an upper threshold, above which rows use none of the budget."""

    @staticmethod
    def of(
        max_flagged: float | str | None, auto_precision: float | None = None, **others: Any
    ) -> "Policy":
        """Check the arguments of `choose_threshold`."""
        (most, period), auto = _parsed(max_flagged), None
        if auto_precision is not None:
            precision = as_number(auto_precision, "precision for automatic action", 0, 1, "[]")
            # Nobody sees these rows, so their precision has to be shown, and not just observed.
            confidence = others["confidence"]
            if confidence is None:
                confidence = _USUAL_CONFIDENCE
            auto = Goal(min_precision=precision, confidence=confidence)
            if others["min_precision"] is None and others["min_recall"] is None:
                others["confidence"] = None
        return Policy(Goal(max_flagged=most, **others), period, auto)

    def for_curve(self, curve: Curve) -> "Policy":
        """Return the policy with its minimums held by their intervals, if negatives were dropped.

        A high threshold then flags few sampled negatives or none, whatever its true precision.
        """
        if curve.is_down_sampled and self.goal.has_minimum and self.goal.confidence is None:
            return replace(self, goal=replace(self.goal, confidence=_USUAL_CONFIDENCE))
        return self

    def to_read(self, query: Query, *, is_shared: bool = False) -> tuple[Query, Budget]:
        """Return the query whose accumulator `parted` takes, and what that has to allow for."""
        if self.period and query.options["every"]:
            cause = "A budget for each period has one threshold for all of them."
            raise InputError(cause, "Leave out `every=`.")
        # Groups from two passes have grids of their own, which another's threshold would cut.
        to_merge = bool(self.period) or is_shared
        budget = Budget(to_merge=to_merge, every_point=self.goal.fills_budget)
        return query.but(every=self.period) if self.period else query, budget

    def curve_of(self, pr: Accumulator) -> Curve:
        return pr.curve() if self.goal.max_flagged is None else pr.curve_of_all_rows()

    def goal_for(self, periods: float, unseen: float = 0.0) -> Goal:
        """Return the goal with its budget for so many periods, and for the rows that use none."""
        limit = self.goal.max_flagged
        return replace(self.goal, max_flagged=None if limit is None else limit * periods + unseen)


class Part(NamedTuple):
    """The accumulators that `Rows` are read from."""

    pr: Any
    by_period: Sequence[tuple[datetime, Any]] = ()
    periods: float = 1.0

    def of_model(self, index: int) -> "Part":
        by_period = [(start, own[index]) for start, own in self.by_period]
        return Part(self.pr[index], by_period, self.periods)

    def read(self, curve_of: Callable[[Accumulator], Curve]) -> Rows:
        by_period = [(start, curve_of(own)) for start, own in self.by_period]
        return Rows(curve_of(self.pr), self.pr.rows, self.pr.skipped, by_period, self.periods)


def parted(pr: Any, query: Query, period: str | None) -> tuple[Part, dict[Key, Part]]:
    """Return all rows, and the query's groups. With a period, that is the last part of each key."""
    whole = pr.total() if pr.traits.grouping else pr
    if period is None:
        return Part(whole), {key: Part(own) for key, own in pr.items()} if query.grouping else {}
    keys = {key: key_of(parts_of(key)[:-1]) for key, own in pr.items() if _has_rows(own)}
    count = pr.origin.traffic.periods(len({parts_of(key)[-1] for key in keys}))
    by_period = defaultdict[Key, list[tuple[datetime, Any]]](list)
    for key, group in keys.items():
        by_period[group].append((parts_of(key)[-1], pr[key]))
    totals = pr.regrouped(query.grouping, keys).items() if query.grouping else ()
    every = [each for own in by_period.values() for each in own]
    return Part(whole, every, count), {key: Part(own, by_period[key], count) for key, own in totals}


def _has_rows(pr: Accumulator) -> bool:
    return bool(pr.rows) or any(runs.total for runs in pr.curve_of_all_rows().runs)


def _parsed(max_flagged: float | str | None) -> tuple[float | None, str | None]:
    """Return the number of rows, and their period if they have one."""
    if not isinstance(max_flagged, str):
        return max_flagged, None
    number, slash, period = max_flagged.partition("/")
    with suppress(ValueError):
        if not slash or period.strip():
            return float(number), period or None
    raise InputError(f"{shown(max_flagged)} is no budget.", "Give one such as 500 or 500/1d.")
