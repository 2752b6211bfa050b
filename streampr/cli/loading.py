"""From a command's flags to a query, and to an accumulator that holds its logs and states."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, cast

from streampr.accumulators.base import Accumulator, require_same_origin
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.saving import from_bytes
from streampr.cli.messages import progress_bar, warn
from streampr.cli.options import LogOptions, label_settings
from streampr.columns.labels import meaning
from streampr.engine.accumulate import Needs
from streampr.engine.query import Query
from streampr.engine.replay import replayed
from streampr.engine.scan import Reading
from streampr.inputs.errors import InputError, shown
from streampr.monitoring.monitor import Monitor
from streampr.sources.files import File
from streampr.sources.log import Log
from streampr.sources.partitions import find_partitions

_CONNECTION_SECONDS = 10


def query_of(options: LogOptions, **more: Any) -> Query:
    """Return what the flags ask for. Its `source`, and any log of labels, are lists of files."""
    names = ["label", "weight", "id", "time", "every", "since", "until", "timezone", "threads"]
    shared = {
        name: getattr(options, name)
        for name in [*names, "memory", "maturity", "as_of", "label_time"]
    }
    shared["by"] = [name for names in options.by or [] for name in names.split(",")] or None
    shared["where"] = options.where
    return Query(
        find_partitions(_log(options.logs, options)),
        labels=find_partitions(_log(options.labels, options)) if options.labels else None,
        positives=find_partitions(_log(options.positives, options)) if options.positives else None,
        unlabelled=options.unlabelled and options.unlabelled.value,
        by_position=options.by_position,
        units=options.unit,
        amounts=options.amount,
        **shared | more,
    )


def logs_or_state(names: list[str], options: LogOptions) -> list[File] | Accumulator:
    """Return the files of some logs, or the accumulator in some state files."""
    files = files_of(find_partitions(_log(names, options)))
    if not all(file.is_state for file in files):
        return files
    state = merged(files)
    record_origin(state, negative_rate=options.negative_rate)
    return state


def record_origin(pr: Accumulator, **facts: Any) -> None:
    known = {name: value for name, value in facts.items() if value is not None}
    require_same_origin(pr.origin, known)
    pr.origin = known | pr.origin


def only_score(options: LogOptions) -> str | None:
    if len(options.score or ()) > 1:
        raise InputError(
            "--score is given more than once.", "For two models, use streampr compare."
        )
    return options.score[0] if options.score else None


def files_of(source: object) -> list[File]:
    return cast(list[File], source or [])


@contextmanager
def running(query: Query, options: LogOptions) -> Iterator[Query]:
    """Yield the query with its cluster connected, and a bar for its progress."""
    sizes = [file.size for file in files_of(query.source)]
    total = None if None in sizes else sum(filter(None, sizes))
    with _client(options.scheduler) as client, progress_bar(total) as progress:
        yield replace(query, client=client, progress=progress)


def _log(path: list[str], options: LogOptions) -> Log:
    return Log(
        path,
        delimiter=options.delimiter,
        encoding=options.encoding,
        header=not options.no_header,
        missing=options.missing.value,
        decimal=cast(Any, options.decimal),
        quoting=cast(Any, options.quoting),
        null_labels=options.null_labels,
        date_order=cast(Any, options.date_order),
        time_format=options.time_format,
    )


def accumulate(options: LogOptions, query: Query, needs: Needs) -> tuple[Accumulator, Reading]:
    """Return the state files merged, or a new accumulator, with the logs replayed into it.

    What the scan has found comes with it.
    """
    files = files_of(query.source)
    states, logs = [f for f in files if f.is_state], [f for f in files if not f.is_state]
    state = _resumed(options, merged(states), needs.cuts) if states else None
    if state is not None:
        record_origin(state, negative_rate=options.negative_rate)
    if states and (query.where or query.moments or query.waiting or query.as_of):
        if not logs:
            raise InputError("A state file has no columns, so its rows cannot be filtered.")
        warn("The filter applies to the logs alone. Every row of a state file is counted.")
    if state is not None and not logs:
        if query.grouping:
            if state.traits.grouping is None:
                raise InputError(
                    "The state was saved without groups, and has no columns to group by."
                )
            member = state.settings["template"]
            state.merge(GroupedPR.by(query.grouping.names, member))  # If they are its groups.
        elif query != Query(files, threads=query.threads, memory=query.memory):
            warn("A state file has no columns, so the flags that name columns have no effect.")
        return state, Reading({}, state.origin.get("score"))
    needs = replace(needs, every_point=needs.every_point or options.negative_rate is not None)
    with running(replace(query, source=logs), options) as ready:
        pr, reading = replayed(ready, state, template(options, needs.cuts), needs)
    record_origin(pr, score=reading.score, negative_rate=options.negative_rate)
    return pr, reading


def _client(address: str | None) -> Any:
    if address is None:
        return nullcontext()
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise InputError("--scheduler needs Dask.", "Install it: pip install distributed") from None
    try:
        return Client(address, timeout=_CONNECTION_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {shown(address)}: {error}.") from None


def merged(files: list[File]) -> Accumulator:
    if isinstance(state := merged_states(files), Accumulator):
        return state
    remedy = "Give it to streampr monitor --state, or open it with streampr.load()."
    raise InputError(f"{files[0].name} is a monitor's checkpoint, not an accumulator.", remedy)


def merged_states(files: list[File]) -> Accumulator | Monitor:
    """Return state files as one monitor, or one accumulator that is binned if any of them is."""
    result: Any = None
    for file in files:
        with file.open() as opened:
            state = from_bytes(opened.read(), file.name)
        if result is None:
            result = state
            continue
        alike = isinstance(state, Accumulator) and isinstance(result, Accumulator)
        if alike and state.absorbs(result) and not result.absorbs(state):
            result, state = state, result
        try:
            result.merge(state)
        except InputError as error:
            cause = f"{file.name} does not fit the states before it. {error.cause}"
            raise InputError(cause, error.remedy) from None
    return cast(Accumulator | Monitor, result)


def _labels(options: LogOptions) -> dict[str, Any]:
    turned = {"lower_is_positive": True} if options.lower_is_positive else {}
    return label_settings(options.pos_label, options.ignore_label) | turned


def template(options: LogOptions, cuts: Sequence[float] = (), **labels: Any) -> Buffered:
    """Return an empty accumulator of the kind that the flags ask for."""
    labels = labels or _labels(options)
    if options.resolution is not None:
        return HistogramPR(options.resolution, cuts, **labels)
    return HistogramPR(cuts=cuts, **labels) if options.histogram else ExactPR(**labels)


def _resumed(options: LogOptions, state: Accumulator, cuts: Sequence[float]) -> Accumulator:
    """Return the state, binned if the flags ask for that. They may not contradict its settings."""
    traits = state.traits
    if traits.exact and (options.histogram or options.resolution is not None):
        state = state.rebuilt(template(options, cuts, **traits.settings))
    for name, value in {**_labels(options), "resolution": options.resolution}.items():
        if value is not None and meaning(value) != meaning(state.traits.settings.get(name)):
            raise InputError(
                f"The state was not built with {name.replace('_', ' ')} {shown(value)}: {state!r}.",
                f"Leave out `{name}=`, or replay the logs.",
            )
    return state
