"""From a command's flags to an accumulator that holds its logs and states."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, cast

from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.container import Container, with_template
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.saving import from_bytes
from streampr.cli.messages import progress_bar, warn
from streampr.cli.options import LogOptions, label_settings
from streampr.columns.classes import ClassScores
from streampr.columns.keys import Grouping
from streampr.columns.values import meaning
from streampr.engine.folding import Means, Selection, fold
from streampr.engine.join import Join
from streampr.inputs.errors import InputError, shown
from streampr.sources.files import File
from streampr.sources.log import Log
from streampr.sources.partitions import find_sources

_CONNECTION_SECONDS = 10


def input_files(options: LogOptions) -> list[File]:
    return cast(list[File], find_sources(_log(options.logs, options)))


def selected(
    options: LogOptions, grouping: Grouping | None = None, class_scores: ClassScores | None = None
) -> Selection:
    labels = _log(options.labels, options) if options.labels else None
    join = Join.of(labels, options.id, options.unlabelled.value)
    score = options.score[0] if options.score else None
    return Selection(options.label, score, options.weight, grouping, class_scores, join)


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
    )


def accumulate(
    options: LogOptions,
    files: list[File],
    cuts: Sequence[float] = (),
    selection: Selection | None = None,
    to_merge: bool = False,
    every_point: bool = False,
) -> Accumulator:
    """Return the state files merged, or a new accumulator, with the logs replayed into it."""
    states, logs = [f for f in files if f.is_state], [f for f in files if not f.is_state]
    if len(options.score or ()) > 1:
        raise InputError(
            "--score is given more than once.", "For two models, use streampr compare."
        )
    selection = selection or selected(options)
    state = _resumed(options, merged(states), cuts) if states else None
    if state is not None and not logs:
        if selection.grouping and not isinstance(state, GroupedPR):
            raise InputError("The state was saved without groups, and has no columns to group by.")
        if selection != Selection():
            warn("A state file has no columns, so the flags that name columns have no effect.")
        return state
    every_point = every_point or options.negative_rate is not None
    with _client(options.scheduler) as client, progress_bar(total_size(logs)) as progress:
        means = Means(
            options.threads, options.memory, client, cuts, to_merge, progress, every_point
        )
        return fold(logs, selection, means, state, template(options, cuts))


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


def total_size(files: list[File]) -> int | None:
    return None if any(f.size is None for f in files) else sum(f.size or 0 for f in files)


def merged(files: list[File]) -> Accumulator:
    """Return state files as one accumulator, which is binned if any of them is."""
    result = _loaded(files[0])
    for file in files[1:]:
        state = _loaded(file)
        if state._absorbs(result) and not result._absorbs(state):
            result, state = state, result
        try:
            result.merge(state)
        except InputError as error:
            cause = f"{file.name} does not fit the states before it. {error.cause}"
            raise InputError(cause, error.remedy) from None
    return result


def _loaded(file: File) -> Accumulator:
    with file.open() as opened:
        state = from_bytes(opened.read(), file.name)
    if not isinstance(state, Accumulator):
        remedy = "Give it to streampr monitor --state, or open it with streampr.load()."
        raise InputError(f"{file.name} is a monitor's checkpoint, not an accumulator.", remedy)
    return state


def _labels(options: LogOptions) -> dict[str, Any]:
    return label_settings(options.pos_label, options.ignore_label)


def template(options: LogOptions, cuts: Sequence[float] = (), **labels: Any) -> Buffered:
    """Return an empty accumulator of the kind that the flags ask for."""
    labels = labels or _labels(options)
    if options.resolution is not None:
        return HistogramPR(options.resolution, cuts, **labels)
    return HistogramPR(cuts=cuts, **labels) if options.histogram else ExactPR(**labels)


def _resumed(options: LogOptions, state: Accumulator, cuts: Sequence[float]) -> Accumulator:
    """Return the state, binned if the flags ask for that. They may not contradict its settings."""
    member = state._template if isinstance(state, Container) else state
    if isinstance(member, ExactPR) and (options.histogram or options.resolution is not None):
        member = template(options, cuts, **member._settings())
        state = with_template(state, member)
    for name, value in {**_labels(options), "resolution": options.resolution}.items():
        if value is not None and meaning(value) != meaning(member._settings().get(name)):
            raise InputError(
                f"The state was not built with {name.replace('_', ' ')} {shown(value)}: {state!r}.",
                f"Leave out `{name}=`, or replay the logs.",
            )
    return state
