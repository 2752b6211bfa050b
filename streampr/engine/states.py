"""One accumulator from any mix of logs, state files and accumulators.

The questions that take states, `evaluate`, `choose_threshold` and `check`, get their rows from
`accumulate_sources`. Here a *state* is a state file or a given accumulator. States are merged
first. Logs are then added as a night of `nights.py`. Without logs, `narrowing.py` applies the
filter to the state.
"""

import os
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from streampr.accumulators.base import Accumulator
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.rolling import RollingPR
from streampr.accumulators.saving import Saveable, from_bytes
from streampr.engine.budget import MemoryBudget
from streampr.engine.consistency import NO_ESTIMATE_OF_CLASSES
from streampr.engine.log_parts import state_files, without_states
from streampr.engine.narrowing import end_of_last_period, narrow_state
from streampr.engine.one_class import state_of_one_class
from streampr.engine.query import Query
from streampr.engine.ranges import with_saved_ranges
from streampr.engine.replay import add_logs
from streampr.engine.scan import ScanCounts
from streampr.engine.scan_records import recorded_options
from streampr.engine.shapes import require_settings_of
from streampr.inputs.errors import InputError, shown
from streampr.inputs.keys import Grouping
from streampr.options import Destination, LogOptions, Scope, UnlabelledAs, options_outside
from streampr.sources.log import given_among
from streampr.storage import shown_name

NamedState = tuple[str, Saveable]
"""What messages call a state, and the state."""


def accumulate_sources(query: Query, budget: MemoryBudget) -> tuple[Accumulator, ScanCounts]:
    """Return the query's states merged, with its logs added. Given accumulators are not changed."""
    logs = without_states(query.partitions)
    states = _load_states(query)
    if not states:
        return add_logs(query, None, budget)
    state = merge_states(states, append=query.log.filter.append)
    assert isinstance(state, Accumulator)  # `from_bytes` refuses a monitor's state.
    if query.log.resources.is_binned and isinstance(state._curve_template, ExactPR):
        histogram = query.template(budget.cuts)._empty_copy(**state._rule.settings)
        state = state._rebuilt(histogram)
    if logs:
        return _add_logs_to_state(state, query.but(logs), budget)
    return _apply_options_to_state(state, query)


def state_if_no_logs(query: Query, negative_rate: float | None) -> Accumulator | None:
    """Return the query's sources as one accumulator, or None if any of them is a log.

    The negative rate applies unless the state has its own.
    """
    if without_states(query.partitions):
        return None
    state, _ = accumulate_sources(query, MemoryBudget())
    return _with_negative_rate(state, negative_rate)


def has_states(query: Query) -> bool:
    """Say whether any of the query's sources is a state file or an accumulator."""
    return bool(query.accumulators or state_files(query.partitions))


def refuse_overwriting_with_part(query: Query, path: Destination) -> None:
    """Raise if saving to a path would replace a state by only some of what it holds.

    That is so if the query reads the state there, adds no logs, and asks for some of its rows, for
    other groups, or for one of its classes.
    """
    picks_a_class = query.log.meaning.pos_label is not None and _any_state_has_classes(query)
    is_narrowed = query.where.terms or query.has_time_limits or query.grouping or picks_a_class
    if not is_narrowed or without_states(query.partitions):
        return
    for file in query.files:
        if file.identity == os.path.realpath(path) or file.name == shown_name(path):
            cause = f"{file.name} would be replaced by only some of what it holds."
            raise InputError(cause, "Give `save=` another name.")


# Loading and merging.


@runtime_checkable
class _Mergeable(Protocol):
    """An accumulator or a monitor. Each refuses to merge with the other."""

    def merge(self, other: Saveable) -> None: ...


def merge_states(states: Sequence[NamedState], *, append: bool) -> Saveable:
    """Merge states into one monitor, or into one accumulator that is binned if any of them is.

    The result is one of the given states, changed in place.
    """
    (_, result), *others = states
    for name, state in others:
        try:
            result = _merge_pair(result, state, append)
        except InputError as error:
            cause = f"{name} does not fit the states before it. {error.cause}"
            raise InputError(cause, error.remedy) from None
    return result


def _merge_pair(first: Saveable, second: Saveable, append: bool) -> Saveable:
    """Merge two states into whichever can hold the other, and return that state."""
    if not (isinstance(first, Accumulator) and isinstance(second, Accumulator)):
        assert isinstance(first, _Mergeable)
        first.merge(second)
        return first
    # A histogram can take an exact accumulator's rows, but not the other way round.
    if second._can_merge(first) and not first._can_merge(second):
        first, second = second, first
    first.merge(second, append=append)
    return first


def _load_states(query: Query) -> list[NamedState]:
    """Return copies of the query's accumulators, and then the contents of its state files."""
    files = state_files(query.partitions)
    states: list[NamedState] = [(shown(pr), pr.copy()) for pr in query.accumulators]
    for file in files:
        with file.open() as stream:
            states.append((file.name, from_bytes(stream.read(), file.name)))
    return states


def _any_state_has_classes(query: Query) -> bool:
    """Say whether any of the query's states has several classes. This loads them all."""
    return any(isinstance(state, Accumulator) and state.classes for _, state in _load_states(query))


# A question about states alone.


def _apply_options_to_state(state: Accumulator, query: Query) -> tuple[Accumulator, ScanCounts]:
    """Return what the query asks for of a state, or raise if that would need the logs."""
    of_one_class = state_of_one_class(state, query)
    if of_one_class is not state:
        state = of_one_class
        query = query.without(["pos_label"])  # It has chosen the class, and has no other use.
    _declare_unlabelled(state, query.log.filter.unlabelled)
    state = _with_negative_rate(state, query.log.meaning.negative_rate)
    require_settings_of(query, state)
    _refuse_options_that_need_logs(query, state)

    query = _with_saved_grouping(query, state, adds_logs=False)
    narrowed = narrow_state(state, query)
    narrowed._require_usable_labels()
    return narrowed, ScanCounts(latest_time=end_of_last_period(state, query))


def _declare_unlabelled(state: Accumulator, unlabelled: UnlabelledAs | None) -> None:
    """Have a state skip or estimate its unlabelled rows, if it has kept them."""
    if unlabelled not in ("skip", "estimate"):
        return
    # Rows that were skipped, or counted as negatives, are no longer known as unlabelled.
    if any(earlier != "estimate" for earlier in state.origin.values_of("unlabelled")):
        return
    if unlabelled == "skip":
        state._drop_unlabelled()
    elif state.classes:
        raise InputError(NO_ESTIMATE_OF_CLASSES, 'Give `unlabelled="skip"`.')
    state.origin = state.origin.with_option("unlabelled", unlabelled)
    state._decide_design()


def _with_negative_rate(state: Accumulator, rate: float | None) -> Accumulator:
    """Return a state that knows its negative rate. A state that was saved with a rate keeps it."""
    if rate is None or state._rule.negative_rate is not None:
        return state
    if state.classes or isinstance(state._curve_template, RollingPR):
        cause = f"A negative rate cannot apply to {shown(state)}."
        raise InputError(cause, "Leave out `negative_rate=`.")
    return state._rebuilt(negative_rate=rate)


def _refuse_options_that_need_logs(query: Query, state: Accumulator) -> None:
    """Raise if an option needs a log's columns, unless the state was read with that option."""
    given_values = recorded_options(query.log)
    for name in sorted(given_among(query.log, options_outside(Scope.STATE))):
        saved_values = state.origin.values_of(name)
        if not saved_values and name == "time" and state._grouping is not None:
            saved_values = [str(state._grouping.time)]
        if {value.casefold() for value in saved_values} == {given_values.get(name, "").casefold()}:
            continue
        # `header` is on by default, so it is `header=False` that was given.
        argument = "header=False" if name == "header" else f"{name}="
        raise InputError(
            "A state has no columns, and this one was not saved with that setting of "
            f"{name.replace('_', ' ')}.",
            f"Leave out `{argument}`, or replay the logs.",
        )


# Logs that are added to a state.


def _add_logs_to_state(
    state: Accumulator, query: Query, budget: MemoryBudget
) -> tuple[Accumulator, ScanCounts]:
    """Add a query's logs to a state, unless they would be narrowed and the state would not."""
    if state.classes and query.chosen_class is not None:
        raise InputError(
            "The state has several classes, and the logs would add rows of only one.",
            "Add the logs to the state with `save=`, and then ask the state about that class.",
        )
    query = _with_saved_grouping(query, state, adds_logs=True)
    has_filter = bool(query.where.terms) or query.has_time_limits
    if has_filter and not budget.to_merge and _has_unfiltered_rows(state):
        raise InputError(
            "The filter would apply to the logs alone, and every row of the state would count.",
            "Add the logs to the state with `save=`, and then filter the state alone.",
        )
    return add_logs(query, state, budget)


def _has_unfiltered_rows(state: Accumulator) -> bool:
    """Say whether a state has rows, and is not known to have read all its logs with a filter."""
    if not state.rows:
        return False
    scan_records = state.origin.scan_records
    return not scan_records or not all(record.is_filtered for record in scan_records)


def _with_saved_grouping(query: Query, state: Accumulator, *, adds_logs: bool) -> Query:
    """Return a query with defaults from a state's grouping. What the user gave comes first.

    The state supplies its ranges, its column of times with their zone, and its column of queries.
    If the query `adds_logs` and names no groups, the state supplies its groups and periods too.
    """
    saved = state._grouping
    query = with_saved_ranges(query, saved or Grouping())
    if saved is None:
        return query
    asked = query.grouping
    defaults = LogOptions()
    adds_groups_without_periods = adds_logs and asked is not None and not asked.every
    if not adds_groups_without_periods:
        defaults |= LogOptions(time=saved.time, timezone=saved.timezone)
    if adds_logs and asked is None:
        defaults |= LogOptions(by=saved.without_queries.by or None, every=saved.every)
    if saved.has_queries and (adds_logs or asked is not None):
        defaults |= LogOptions(query=saved.by[-1])
    return query.with_options({**defaults, **query.log.given})
