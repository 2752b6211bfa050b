"""One accumulator from any mix of logs, state files and accumulators."""

import os
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from streampr.accumulators.base import Accumulator
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.rolling import RollingPR
from streampr.accumulators.saving import Saveable, from_bytes
from streampr.engine.budget import Budget
from streampr.engine.consistency import NO_ESTIMATE_OF_CLASSES
from streampr.engine.history import latest_time, narrowed
from streampr.engine.log_parts import state_files, without_states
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
from streampr.sources.files import File
from streampr.sources.log import given_among
from streampr.storage import shown_name

NamedState = tuple[str, Saveable]
"""A state, with what messages call it."""


def rows_of(query: Query, budget: Budget) -> tuple[Accumulator, ScanCounts]:
    """Return the states merged, with the logs added. Given accumulators are left as they are."""
    logs = without_states(query.partitions)
    if not (states := _states_in(query)):
        return add_logs(query, None, budget)
    state = merged(states, append=query.log.filter.append)
    assert isinstance(state, Accumulator)  # `from_bytes` refuses a monitor's state.
    if query.log.resources.is_binned and isinstance(state._curve_template, ExactPR):
        state = state._rebuilt(query.template(budget.cuts)._empty_copy(**state._rule.settings))
    if not logs:
        of_one_class = state_of_one_class(state, query)
        if of_one_class is not state:
            state = of_one_class
            query = query.without(["pos_label"])
        _redeclare(state, query.log.filter.unlabelled)
        state = with_negative_rate(state, query.log.meaning.negative_rate)
        require_settings_of(query, state)
        _require_known(query, state)
        query = _with_keys_of(state, query, every=False)
        rows = narrowed(state, query)
        rows._require_usable_labels()
        return rows, ScanCounts(latest_time=latest_time(state, query))
    if state.classes and query.chosen_class is not None:
        raise InputError(
            "The state has several classes, and the logs would add rows of only one.",
            "Add the logs to the state with `save=`, and then ask the state about that class.",
        )
    query = _with_keys_of(state, query.but(logs), every=True)
    if not budget.to_merge and (query.where.terms or query.has_ends) and not _is_filtered(state):
        raise InputError(
            "The filter would apply to the logs alone, and every row of the state would count.",
            "Add the logs to the state with `save=`, and then filter the state alone.",
        )
    return add_logs(query, state, budget)


def state_in(query: Query, negative_rate: float | None) -> Accumulator | None:
    """Return a source as one accumulator, if it is made of states and accumulators alone.

    The negative rate applies unless the state has its own.
    """
    if without_states(query.partitions):
        return None
    return with_negative_rate(rows_of(query, Budget())[0], negative_rate)


def has_states(query: Query) -> bool:
    return bool(query.accumulators or state_files(query.partitions))


def require_whole(query: Query, path: Destination) -> None:
    """Refuse to replace a state by some of its rows, by coarser groups, or by one class."""
    names_a_class = query.log.meaning.pos_label is not None and any(
        state.classes for _, state in _states_in(query) if isinstance(state, Accumulator)
    )
    is_narrowed = query.where.terms or query.has_ends or query.grouping or names_a_class
    if not is_narrowed or without_states(query.partitions):
        return
    for file in query.files:
        if file.identity == os.path.realpath(path) or file.name == shown_name(path):
            cause = f"{file.name} would be replaced by only some of what it holds."
            raise InputError(cause, "Give `save=` another name.")


def with_negative_rate(state: Accumulator, rate: float | None) -> Accumulator:
    """Return a state that knows its negative rate. One that was saved with a rate keeps that."""
    if rate is None or state._rule.negative_rate is not None:
        return state
    if state.classes or isinstance(state._curve_template, RollingPR):
        raise InputError(f"A negative rate cannot apply to {shown(state)}.")
    return state._rebuilt(negative_rate=rate)


@runtime_checkable
class _Mergeable(Protocol):
    """An accumulator or a monitor. Each refuses to merge with the other."""

    def merge(self, other: Saveable) -> None: ...


def merged(states: Sequence[NamedState], *, append: bool) -> Saveable:
    """Return named states as one monitor, or one accumulator that is binned if any of them is."""
    (_, result), *others = states
    for name, state in others:
        try:
            result = _both(result, state, append)
        except InputError as error:
            cause = f"{name} does not fit the states before it. {error.cause}"
            raise InputError(cause, error.remedy) from None
    return result


def _both(first: Saveable, second: Saveable, append: bool) -> Saveable:
    """Merge two states into the one that can hold the other, and return that one."""
    if not (isinstance(first, Accumulator) and isinstance(second, Accumulator)):
        assert isinstance(first, _Mergeable)
        first.merge(second)
        return first
    if second._can_merge(first) and not first._can_merge(second):
        first, second = second, first
    first.merge(second, append=append)
    return first


def _opened(file: File) -> NamedState:
    with file.open() as data:
        return file.name, from_bytes(data.read(), file.name)


def _redeclare(state: Accumulator, unlabelled: UnlabelledAs | None) -> None:
    """Skip or estimate a state's unlabelled rows, if it has kept them."""
    was_decided = {*state.origin.values_of("unlabelled")} - {"estimate"}
    if unlabelled not in ("skip", "estimate") or was_decided:
        return
    if unlabelled == "skip":
        state._drop_unlabelled()
    elif state.classes:
        raise InputError(NO_ESTIMATE_OF_CLASSES, 'Give `unlabelled="skip"`.')
    state.origin = state.origin.with_option("unlabelled", unlabelled)
    state._decide_design()


def _states_in(query: Query) -> list[NamedState]:
    files = state_files(query.partitions)
    return [*((shown(pr), pr.copy()) for pr in query.accumulators), *map(_opened, files)]


def _is_filtered(state: Accumulator) -> bool:
    scan_records = state.origin.scan_records
    return not state.rows or (bool(scan_records) and all(own.is_filtered for own in scan_records))


def _with_keys_of(state: Accumulator, query: Query, *, every: bool) -> Query:
    """Return the query with the state's times, ranges and queries, and with `every` its groups."""
    saved = state._grouping
    query = with_saved_ranges(query, saved or Grouping())
    if saved is None:
        return query
    of_state = LogOptions()
    if not (every and query.grouping and not query.grouping.every):
        of_state |= LogOptions(time=saved.time, timezone=saved.timezone)
    if every and not query.grouping:
        of_state |= LogOptions(by=saved.without_queries.by or None, every=saved.every)
    if saved.has_queries and (every or query.grouping):
        of_state |= LogOptions(query=saved.by[-1])
    return query.with_options({**of_state, **query.log.given})


def _require_known(query: Query, state: Accumulator) -> None:
    """Refuse an option that needs a log's columns, unless the state was read with it."""
    grouping = state._grouping
    of_keys = {"time": [str(grouping.time)]} if grouping else {}
    recorded = recorded_options(query.log)
    for name in sorted(given_among(query.log, options_outside(Scope.STATE))):
        known = state.origin.values_of(name) or of_keys.get(name, [])
        if {each.casefold() for each in known} != {recorded.get(name, "").casefold()}:
            raise InputError(
                "A state has no columns, and this one was not saved with that setting of "
                f"{name.replace('_', ' ')}.",
                f"Leave out `{name}={'False' * (name == 'header')}`, or replay the logs.",
            )
