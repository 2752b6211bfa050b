"""The models of a comparison: their names, and where their scores are.

The scores are either columns of one log, or each model has a log of its own, which the user gives
as `against=`. Several logs are held in memory and paired by id, by `engine/other_logs.py`. Either
way, `compare` gets a single `Query` that reads every model's scores side by side.
"""

import math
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
from streampr.engine.one_class import narrow_to_one_class
from streampr.engine.other_logs import LoadedLog, LogLoader, LogToLoad, PairedLogs
from streampr.engine.query import Query
from streampr.engine.ranges import with_ranges
from streampr.engine.ranking_ids import with_query_in_id
from streampr.engine.scan import rereadable, scanning
from streampr.engine.scan_records import as_flag_text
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

ModelScores = ColumnName | ClassScores | None
"""One model's column of scores, or its columns for the classes. None is the customary column."""


class ClassLayout(NamedTuple):
    """How each model's rows are read and counted, where there are several classes."""

    empty: Accumulator
    """An accumulator of those classes, without rows or groups."""
    lists: Lists
    """What the column of labels holds, if it holds lists."""


class Models(NamedTuple):
    """The models of a comparison, with the incumbent first."""

    names: Sequence[str]
    query: Query
    """The query of a log that has every model's scores."""
    score_columns: Roles
    """The columns of scores, model by model, and within a model class by class."""
    classes: ClassLayout | None
    """None if each model has one score for a row."""
    other_files: Sequence[File] = ()
    """The files of the challengers' logs, which no output may overwrite."""

    def columns(self, query: Query) -> Roles:
        """Return all the columns to read for `self.query`, or for a query that was made from it."""
        others = {role: name for role, name in query.columns().items() if role != SCORE}
        return {**self.score_columns, **others}


def find_models(
    query: Query,
    scores: Sequence[ColumnName],
    against: Sequence[object],
    template: Buffered | None,
    stack: ExitStack,
) -> Models:
    """Settle which columns of which logs to read.

    Args:
        query: The query of the first log, with its columns not yet settled.
        scores: The argument `scores` of `compare`.
        against: The log of each challenger. It is empty if the first log has all the scores.
        template: The empty accumulator that the user gave, if any.
        stack: A pipe is copied to a file, to be read again, which lasts as long as this stack.
    """
    require_logs(query)
    scores_by_model = _scores_by_model(query, scores, against)
    names = _model_names(query, scores_by_model, against)

    label_partitions = rereadable(query.label_partitions, stack)
    query = query.but(rereadable(query.partitions, stack), score=None)
    query.label_partitions = label_partitions
    challenger_logs = [
        rereadable(find_partitions(log, query.log.of_files), stack) for log in against
    ]
    prediction_ids, label_ids = with_query_in_id(query).id_columns
    if against and isinstance(query.log.label_source, LabelsInLog):
        query = query.without(["id", "unmatched"])  # Alone, an id would mean a log of events.

    # These are the steps of `resolve_query`, with the first taken for each model.
    if query.class_scores is not None:
        query, scores_by_model = _narrow_to_positive_class(query, scores_by_model, challenger_logs)
    if not against:
        query = joined_to_itself(query)
    query = query.with_label_rule(query.template(given=template)._rule)
    query = with_query_in_id(query)
    query = with_ranges(query, stack)

    classes = None if query.class_scores is None else _find_classes(query, template)
    roles_by_model = [_score_roles(model_scores, classes) for model_scores in scores_by_model]
    scores_per_model = 1 if classes is None else len(classes.empty.classes)
    if not against:
        score_columns = _side_by_side(roles_by_model, scores_per_model)
        return Models(names=names, query=query, score_columns=score_columns, classes=classes)

    logs = _logs_by_ids(
        query, names, [query.partitions, *challenger_logs], roles_by_model, prediction_ids
    )
    has_tags = query.positive_tag is not None or (classes is not None and classes.lists is not None)
    paired_logs = _load_and_pair(query, logs, label_ids, scores_per_model, has_tags=has_tags)
    return Models(
        names=names,
        query=query.but([paired_logs], predicted=None),  # Loading has applied `predicted`.
        score_columns=by_role(SCORE, [name for name in names for _ in range(scores_per_model)]),
        classes=classes,
        other_files=[part for log in challenger_logs for part in log if isinstance(part, File)],
    )


def _scores_by_model(
    query: Query, scores: Sequence[ColumnName], against: Sequence[object]
) -> list[ModelScores]:
    """Return the columns that the user named for each model, or raise if they make no models."""
    named = _named_scores(query, scores, has_other_logs=bool(against))
    if not against:
        if len(named) < 2:
            raise InputError(
                "A comparison takes two or more models.",
                "Give each model's column, as in `scores=A` `scores=B`, or `class_scores=` once "
                "for each. If a model has a log of its own, give that as `against=`.",
            )
        return named

    if not query.log.label_source.id:
        raise InputError("The models' logs are paired by an id.", "Name its columns with `id=`.")
    log_count = 1 + len(against)
    if not named:
        named = [query.log.columns.score]
    if len(named) == 1:  # One name serves for all the logs.
        named = named * log_count
    if len(named) != log_count:
        cause = f"There are {log_count} logs, and scores for {len(named)} models."
        raise InputError(cause, "Name the scores once for all the logs, or once for each.")
    for challenger, log in enumerate(against, start=1):
        named[challenger] = _scores_named_by_log(log, query) or named[challenger]
    return named


def _named_scores(
    query: Query, scores: Sequence[ColumnName], *, has_other_logs: bool
) -> list[ModelScores]:
    """Return the items of `scores=` or of `class_scores=`, whichever the user gave."""
    columns = query.log.columns
    if isinstance(scores, str):
        scores = [scores]
    # `score=` has a meaning only as the name of the column in each of several logs.
    if columns.score is not None and (scores or not has_other_logs):
        raise InputError("A comparison takes its columns as `scores=`, and no others.")
    if columns.class_scores is None:
        return list(scores)
    if scores:
        cause = "Several classes take no single score."
        raise InputError(cause, "Give `class_scores=` without `scores=`.")
    return _split_class_scores(columns.class_scores, has_other_logs=has_other_logs)


def _split_class_scores(class_scores: ClassScores, *, has_other_logs: bool) -> list[ModelScores]:
    """Return `class_scores=` as an item for each model, or as one item if it names only one.

    A list usually has an item for each model, such as "a,b" or the name of a column of lists. But
    where each model has a log, a list of plain names is the classes' columns in all the logs.
    """
    if isinstance(class_scores, str | Mapping):
        return [as_class_scores(class_scores)]
    are_plain_names = all(
        isinstance(item, str | int) and "," not in str(item) for item in class_scores
    )
    if has_other_logs and are_plain_names:
        return [class_scores]
    return [as_class_scores(str(item) if isinstance(item, int) else item) for item in class_scores]


def _scores_named_by_log(source: object, query: Query) -> ModelScores:
    """Return the scores that a challenger's `Log` names, or None if it names none.

    Raise if it has any other option about its rows that differs from the first log's.
    """
    log = Log(source)
    for name, value in log.of_rows.items():
        if name not in ("score", "class_scores") and value != query.log.given.get(name):
            cause = "Another model's Log may only name its scores, and say how its files look."
            raise InputError(cause, f"Give `{name}=` once, for all the logs.")
    return log.columns.score or as_class_scores(log.columns.class_scores)


def _model_names(
    query: Query, scores_by_model: Sequence[ModelScores], against: Sequence[object]
) -> list[str]:
    """Return each model's name: that of its log if each has a log, and otherwise of its columns.

    Logs that share a title also get their number, counted from 1.
    """
    if not against:
        return [as_flag_text(model_scores) for model_scores in scores_by_model]
    titles = [query.title, *(title_of(Log(log)) for log in against)]
    counts = Counter(titles)
    return [
        title if counts[title] == 1 else f"{title} {number}"
        for number, title in enumerate(titles, start=1)
    ]


def _narrow_to_positive_class(
    query: Query,
    scores_by_model: list[ModelScores],
    challenger_logs: Sequence[Sequence[Partition]],
) -> tuple[Query, list[ModelScores]]:
    """Return the query to go on with, and each model's scores, for models of several classes.

    If `pos_label` names a class, each model keeps only its score for that class, and the query is
    one of two classes. Otherwise the scores stay, and the query has the incumbent's `class_scores`.
    """
    if challenger_logs:
        log_by_model = [query.partitions, *challenger_logs]
    else:
        log_by_model = [query.partitions] * len(scores_by_model)
    query_by_model = [
        narrow_to_one_class(query.but(log).with_options({"class_scores": class_scores}))
        for log, class_scores in zip(log_by_model, scores_by_model, strict=True)
    ]
    incumbent_query = query_by_model[0]
    if incumbent_query.class_scores is not None:
        return incumbent_query, scores_by_model
    single_scores: list[ModelScores] = [narrowed.log.columns.score for narrowed in query_by_model]
    return incumbent_query.without(["score"]), single_scores


def _find_classes(query: Query, template: Buffered | None) -> ClassLayout:
    """Find the classes from the incumbent's columns and the log's first rows."""
    ungrouped = query.without(["by", "every"])
    with scanning(ungrouped) as scan:
        shape = shape_of(scan, None, query.template(given=template))
    return ClassLayout(empty=shape.empty, lists=shape.reader.lists)


def _score_roles(scores: ModelScores, classes: ClassLayout | None) -> dict[Role, str | None]:
    """Return one model's columns of scores by their roles, in the order of any classes."""
    if scores is None:
        return {SCORE: None}
    if classes is None or isinstance(scores, int):
        return {SCORE: str(scores)}
    columns = columns_for(scores, classes.empty.classes)
    if is_one_list(scores):
        return {ALL_SCORES: columns[0]}
    return by_role(SCORE, columns)


def _side_by_side(roles_by_model: Sequence[Roles], scores_per_model: int) -> Roles:
    """Return all models' columns of scores, with positions that run on from model to model."""
    columns = {}
    for model, roles in enumerate(roles_by_model):
        for role, name in roles.items():
            position = model * scores_per_model + (role.position or 0)
            columns[role._replace(position=position)] = name
    return columns


def _logs_by_ids(
    query: Query,
    names: Sequence[str],
    log_by_model: Sequence[Sequence[Partition]],
    roles_by_model: Sequence[Roles],
    ids: Roles,
) -> list[LogToLoad]:
    """Return what is to be loaded from each model's log: its ids, its scores and any labels."""
    labels = _labels_to_look_for(query)
    predicted = Predicted.of(query.log) if query.class_scores is None else None
    return [
        LogToLoad(
            title=name, partitions=log, ids=ids, scores=scores, labels=labels, predicted=predicted
        )
        for name, log, scores in zip(names, log_by_model, roles_by_model, strict=True)
    ]


def _labels_to_look_for(query: Query) -> Roles:
    """Return the columns in which a model's log may have labels of its own.

    A position in the log of labels says nothing of the other logs. In the files of TREC, the
    fourth column has the grades of the judgements, and the ranks of a run.
    """
    labels = of_kind(query.columns(), ColumnKind.LABEL)
    if not query.label_partitions:
        return labels
    return {role: name for role, name in labels.items() if not str(name).isdecimal()}


def _load_and_pair(
    query: Query,
    sources: Sequence[LogToLoad],
    label_ids: Roles,
    scores_per_model: int,
    *,
    has_tags: bool,
) -> Partition:
    """Load the models' logs, and return one partition that has each id with all its scores.

    Raise if the logs are not of the same rows and labels. `label_ids` are the id's columns in any
    log of labels, and `has_tags` says whether the labels are lists.
    """
    loader = LogLoader(scores_per_model, has_tags, query.memory_limit)
    logs = [loader.load(source) for source in sources]
    query_column = query.log.groups.query
    is_ranked = query_column is not None
    _check_ids(logs, is_ranked=is_ranked)
    _require_same_labels(query, logs, label_ids, loader)

    lowest_score = None
    if is_ranked:  # An item that a ranker did not retrieve comes last in its ranking.
        lowest_score = -query.template()._rule.sign * math.inf
    return PairedLogs(
        logs=logs, lowest_score=lowest_score, has_tags=has_tags, query_column=query_column
    )


def _check_ids(logs: Sequence[LoadedLog], *, is_ranked: bool) -> None:
    """Raise if a log repeats an id, or if the logs differ in their ids.

    Rankers may retrieve different items, so their logs only get a warning, and only
    if they have no id in common.
    """
    for log in logs:
        other_logs.require_distinct_ids(log)
    incumbent, *challengers = logs
    for challenger in challengers:
        if is_ranked:
            other_logs.warn_if_disjoint(incumbent, challenger)
        else:
            other_logs.require_same_ids(incumbent, challenger)


def _require_same_labels(
    query: Query, logs: Sequence[LoadedLog], label_ids: Roles, loader: LogLoader
) -> None:
    """Raise if labels in the models' logs differ from each other, or from the log of labels."""
    labelled = [log for log in logs if log.labels]
    label_source = query.log.label_source
    # Labels that have times may have been revised since a model's log was written.
    has_final_labels = query.log.columns.label_time is None
    if labelled and isinstance(label_source, LabelsById) and has_final_labels:
        log_of_labels = LogToLoad(
            title=title_of(Log(label_source.log)),
            partitions=query.label_partitions,
            ids=label_ids,
            scores={},
            labels=by_role(LABEL, query.log.columns.label),
        )
        labelled.insert(0, loader.load(log_of_labels))
    for earlier, later in combinations(labelled, 2):
        other_logs.require_same_labels(earlier, later)
