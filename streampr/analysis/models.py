"""The models of a comparison: their names, and where their scores are."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import combinations
from typing import NamedTuple

from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered
from streampr.columns.classes import ClassScores, as_class_scores, columns_for, is_one_list
from streampr.columns.predicted import Predicted
from streampr.columns.rows import Lists
from streampr.engine import other_logs
from streampr.engine.consistency import require_logs
from streampr.engine.events import joined_to_itself
from streampr.engine.log_parts import title_of
from streampr.engine.one_class import about_one_class
from streampr.engine.other_logs import HeldLog, LogByIds, LogLoader, PairedLogs
from streampr.engine.queries import with_query_in_id
from streampr.engine.query import Query
from streampr.engine.ranges import with_ranges
from streampr.engine.scan import rereadable, scanning
from streampr.engine.scan_records import as_typed
from streampr.engine.shapes import shape_of
from streampr.inputs.errors import InputError
from streampr.inputs.label_sources import LabelsById, LabelsInLog
from streampr.inputs.roles import (
    ALL_SCORES,
    LABEL,
    SCORE,
    ColumnKind,
    Role,
    Roles,
    by_role,
    of_kind,
)
from streampr.options import ColumnName
from streampr.sources.files import File
from streampr.sources.log import Log
from streampr.sources.partitions import find_partitions
from streampr.sources.raw_batches import Partition

Scores = ColumnName | ClassScores | None
"""One model's column of scores, or its columns for the classes. None is the customary column."""


class Classes(NamedTuple):
    """What each model's rows are counted in, where there are several classes."""

    empty: Accumulator
    lists: Lists


class Models(NamedTuple):
    names: Sequence[str]
    query: Query
    """That of a log which has every model's scores."""
    score_columns: Roles
    """Model by model, and within a model class by class."""
    classes: Classes | None
    files: Sequence[File] = ()
    """Those of the other models' logs."""

    def columns(self, query: Query) -> Roles:
        """Return all the columns to read for `self.query`, or for one that was made from it."""
        others = {role: name for role, name in query.columns().items() if role != SCORE}
        return {**self.score_columns, **others}


def models_of(
    query: Query,
    scores: Sequence[ColumnName],
    against: Sequence[object],
    template: Buffered | None,
    stack: ExitStack,
) -> Models:
    """Settle which columns of which logs to read. A pipe is copied for as long as the `stack`."""
    require_logs(query)
    given = _scores_of_each(query, scores, against)
    for model, log in enumerate(against, 1):
        given[model] = _scores_of_own_log(log, query) or given[model]
    names = _names(query, given, against)
    labels = rereadable(query.labels, stack)
    query = query.but(rereadable(query.partitions, stack), score=None)
    query.labels = labels
    others = [rereadable(find_partitions(log, query.log.of_files), stack) for log in against]
    ids = with_query_in_id(query).id_columns
    if against and isinstance(query.log.label_source, LabelsInLog):
        query = query.without(["id", "unmatched"])  # Alone, an id would mean a log of events.

    if query.class_scores is not None:
        logs = [query.partitions, *(others or [query.partitions] * (len(given) - 1))]
        narrowed = [
            about_one_class(query.but(log).with_options({"class_scores": columns}))
            for log, columns in zip(logs, given, strict=True)
        ]
        query = narrowed[0]
        if query.class_scores is None:
            given = [model.log.columns.score for model in narrowed]
            query = query.without(["score"])
    query = query if against else joined_to_itself(query)
    query = with_query_in_id(query.with_labels_of(query.template(given=template)._rule))
    query = with_ranges(query, stack)

    classes = None if query.class_scores is None else _classes(query, template)
    by_model = [_score_roles(columns, classes) for columns in given]
    width = 1 if classes is None else len(classes.empty.classes)
    if not against:
        roles = {
            role._replace(position=model * width + (role.position or 0)): name
            for model, columns in enumerate(by_model)
            for role, name in columns.items()
        }
        return Models(names, query, roles, classes)

    partitions = [query.partitions, *others]
    label_roles = _labels_to_look_for(query)
    predicted = Predicted.of(query.log) if classes is None else None
    sources = [
        LogByIds(name, parts, ids[0], columns, label_roles, predicted)
        for name, parts, columns in zip(names, partitions, by_model, strict=True)
    ]
    has_tags = query.positive_tag is not None or bool(classes and classes.lists)
    paired = _paired(query, sources, ids[1], LogLoader(width, has_tags, query.bytes), has_tags)
    roles = by_role(SCORE, [name for name in names for _ in range(width)])
    files = [part for log in others for part in log if isinstance(part, File)]
    return Models(names, query.but([paired], predicted=None), roles, classes, files)


def _scores_of_each(
    query: Query, scores: Sequence[ColumnName], against: Sequence[object]
) -> list[Scores]:
    """Return what was given for each model. With several logs, one value may serve for all."""
    named = query.log.columns
    if isinstance(scores, str):
        scores = [scores]
    if named.score is not None and (scores or not against):
        raise InputError("A comparison takes its columns as `scores=`, and no others.")
    given: list[Scores] = list(scores)
    if named.class_scores is not None:
        if scores:
            cause = "Several classes take no single score."
            raise InputError(cause, "Give `class_scores=` without `scores=`.")
        given = _class_scores_of_each(named.class_scores, has_own_logs=bool(against))

    if not against and len(given) < 2:
        raise InputError(
            "A comparison takes two or more models.",
            "Give each model's column, as in `scores=A` `scores=B`, or `class_scores=` once for "
            "each. If a model has a log of its own, give that as `against=`.",
        )
    if not against:
        return given
    if not query.log.label_source.id:
        raise InputError("The models' logs are paired by an id.", "Name its columns with `id=`.")
    count = 1 + len(against)
    if len(given) not in (0, 1, count):
        cause = f"There are {count} logs, and scores for {len(given)} models."
        raise InputError(cause, "Name the scores once for all the logs, or once for each.")
    return given if len(given) == count else (given or [named.score]) * count


def _scores_of_own_log(log: object, query: Query) -> Scores:
    """Return the scores that another model's `Log` names. Its other options are the first's."""
    own = Log(log)
    for name, value in own.of_rows.items():
        if name not in ("score", "class_scores") and value != query.log.given.get(name):
            cause = "Another model's Log may only name its scores, and say how its files look."
            raise InputError(cause, f"Give `{name}=` once, for all the logs.")
    return own.columns.score or as_class_scores(own.columns.class_scores)


def _class_scores_of_each(given: ClassScores, *, has_own_logs: bool) -> list[Scores]:
    if isinstance(given, str | Mapping):
        return [as_class_scores(given)]
    are_plain_names = all(isinstance(item, str | int) and "," not in str(item) for item in given)
    if has_own_logs and are_plain_names:
        return [given]
    return [as_class_scores(str(item) if isinstance(item, int) else item) for item in given]


def _names(query: Query, given: Sequence[Scores], against: Sequence[object]) -> list[str]:
    """A model is named for its log if it has one of its own, and otherwise for its columns."""
    if not against:
        return list(map(as_typed, given))
    titles = [query.title, *(title_of(Log(log)) for log in against)]
    counts = Counter(titles)
    return [
        title if counts[title] == 1 else f"{title} {number}"
        for number, title in enumerate(titles, 1)
    ]


def _classes(query: Query, template: Buffered | None) -> Classes:
    """Find the classes from the first model's columns."""
    ungrouped = query.without(["by", "every"])
    with scanning(ungrouped) as scan:
        shape = shape_of(scan, None, query.template(given=template))
    return Classes(shape.empty, shape.reader.lists)


def _score_roles(given: Scores, classes: Classes | None) -> dict[Role, str | None]:
    """Return one model's columns, in the order of any classes."""
    if classes is None or given is None or isinstance(given, int):
        return {SCORE: None if given is None else str(given)}
    columns = columns_for(given, classes.empty.classes)
    if is_one_list(given):
        return {ALL_SCORES: columns[0]}
    return by_role(SCORE, columns)


def _labels_to_look_for(query: Query) -> Roles:
    """Return the columns in which a model's log may have labels of its own.

    A position in the log of labels says nothing of the other logs. In the files of TREC, the
    fourth column has the grades of the judgements, and the ranks of a run.
    """
    labels = of_kind(query.columns(), ColumnKind.LABEL)
    if not query.labels:
        return labels
    return {role: name for role, name in labels.items() if not str(name).isdecimal()}


def _paired(
    query: Query, sources: Sequence[LogByIds], label_ids: Roles, loader: LogLoader, has_tags: bool
) -> Partition:
    """Hold the models' logs, and refuse those that are not of the same rows and labels."""
    logs = list(map(loader.load, sources))
    is_ranked = query.log.groups.query is not None
    for log in logs:
        other_logs.require_distinct_ids(log)
    for log in logs[1:]:
        if is_ranked:
            other_logs.warn_if_disjoint(logs[0], log)
        else:
            other_logs.require_same_ids(logs[0], log)

    labelled: list[HeldLog] = [log for log in logs if log.labels]
    # Labels that have times may have been revised since a model's log was written.
    has_final_labels = query.log.columns.label_time is None
    source = query.log.label_source
    if labelled and isinstance(source, LabelsById) and has_final_labels:
        labels = by_role(LABEL, query.log.columns.label)
        title = title_of(Log(source.log))
        labelled.insert(0, loader.load(LogByIds(title, query.labels, label_ids, {}, labels)))
    for earlier, later in combinations(labelled, 2):
        other_logs.require_same_labels(earlier, later)
    lowest_score = -query.template()._rule.sign * float("inf") if is_ranked else None
    return PairedLogs(logs, lowest_score, has_tags, query.log.groups.query)
