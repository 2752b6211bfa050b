"""Chooses the accumulator that a query's columns call for, and the reader that feeds it.

A question calls `shape_of` before `accumulate`, or `shape_with_groups` if it brings an accumulator
of its own. `require_fit` checks that new rows suit an accumulator that already exists.

A *member* is the accumulator of one group: a single curve, or a container of classes. The *head* is
the log's first batch. Where a row can have several classes, its label is a list of *tags*, such as
["cat", "dog"], or of *flags*, with a 0 or a 1 for each class.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import MulticlassPR, MultilabelPR
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.rolling import RollingPR
from streampr.accumulators.windowed import WindowedPR
from streampr.columns import lists
from streampr.columns.classes import (
    ClassScores,
    classes_of,
    columns_for,
    is_one_list,
    tags_with_scores,
)
from streampr.columns.labels import LabelReader, as_number_if_any, meaning
from streampr.columns.rows import Lists, RowReader
from streampr.engine.query import Query
from streampr.engine.scan import Scan
from streampr.inputs.errors import InputError, shown
from streampr.inputs.labels import Label, LabelRule
from streampr.inputs.roles import ALL_SCORES, NO_COLUMNS, Roles
from streampr.sources.log import given_among
from streampr.sources.raw_batches import RawBatch


class Shape(NamedTuple):
    """An empty accumulator, and the reader that checks rows for it."""

    empty: Accumulator
    reader: RowReader
    guessed_score_columns: Sequence[str] = ()
    """The columns of scores, if their classes were guessed from their names and the first rows."""


def require_fit(query: Query, into: Accumulator) -> None:
    """Raise unless the query's rows can be added to an accumulator."""
    if not (isinstance(into, Accumulator) and _has_shape_for(query, into)):
        raise InputError(
            f"These columns cannot be replayed into {shown(into)}.",
            "Groups, and only they, take `by=` or `time=`; several classes take `class_scores=`.",
        )
    if isinstance(into._curve_template, RollingPR):
        _require_fit_for_rolling(query)
    if query.grouping and into._grouping:
        into._require_mergeable(GroupedPR._grouped_by(query.grouping, into._group_template))
    require_settings_of(query, into)
    has_down_sampled_logs = into._design.is_down_sampled and into.origin.scan_records
    if has_down_sampled_logs and query.log.meaning.negative_rate is None:
        raise InputError(
            f"The state's rows kept {into._rule.negative_rate:g} of their negatives.",
            f"If the logs did too, say so with `negative_rate={into._rule.negative_rate:g}`.",
        )


def _has_shape_for(query: Query, into: Accumulator) -> bool:
    """Say whether an accumulator has groups and classes exactly where the query has them."""
    if isinstance(into._group_template, WindowedPR):
        return False
    has_classes = query.class_scores is not None
    is_multilabel = has_classes and (query.log.columns.multilabel or query.label_columns)
    if is_multilabel and not isinstance(into._group_template, MultilabelPR):
        return False
    groups_agree = (into._grouping is None) == (query.grouping is None)
    classes_agree = bool(into.classes) == has_classes
    return groups_agree and classes_agree


def _require_fit_for_rolling(query: Query) -> None:
    """Raise if the query has an option that a rolling window cannot follow."""
    log = query.log
    if log.columns.units is not None or log.columns.amounts is not None:
        remedy = "Leave out `units=` and `amounts=`, or replay into another accumulator."
        raise InputError("A rolling window keeps no units and no amounts.", remedy)
    if log.filter.unlabelled == "estimate":
        cause = "A rolling window cannot estimate the rows without a label."
        raise InputError(cause, 'Give `unlabelled="skip"`, or replay into another accumulator.')
    query.refuse_missed("A rolling window")
    if log.resources.client is not None:
        raise InputError("A rolling window cannot be shared by a cluster.", "Leave out `client=`.")


def require_settings_of(query: Query, pr: Accumulator) -> None:
    """Raise if the options contradict the settings that an accumulator was built with."""
    # An accumulator without a negative rate has kept all its negatives, which is a rate of 1.
    built_with = pr._curve_template._settings | {"negative_rate": pr._rule.negative_rate or 1}
    setting_names = [*vars(query.log.meaning), "resolution"]
    for name, given in given_among(query.log, setting_names).items():
        value = as_number_if_any(given) if isinstance(given, str) else given
        if meaning(value) != meaning(built_with.get(name)):
            raise InputError(
                f"The state was not built with {name.replace('_', ' ')} {shown(value)}: {pr!r}.",
                f"Leave out `{name}=`, or replay the logs.",
            )


def shape_of(
    scan: Scan, into: Accumulator | None, template: Buffered, also: Roles = NO_COLUMNS
) -> Shape:
    """Peek at the log, and return an empty accumulator for its rows with the reader for them.

    Args:
        scan: The scan, whose next pass must read the columns of the returned reader.
        into: An accumulator whose classes and settings are to be copied, or None.
        template: The accumulator of each curve, if `into` is None.
        also: Any further columns that the next pass reads.
    """
    query = scan.query
    member = None
    if into is not None:
        member = into._empty_copy()
        if query.grouping:
            member = member._group_template
    if query.class_scores is not None:
        return _shape_with_classes(scan, query.class_scores, into, member, template, also)
    columns, _head = scan.peek(query.columns(), also=also)
    return shape_with_groups(query, template if member is None else member, columns)


def _shape_with_classes(
    scan: Scan,
    class_scores: ClassScores,
    into: Accumulator | None,
    member: Accumulator | None,
    template: Buffered,
    also: Roles,
) -> Shape:
    """Do the work of `shape_of` for several classes. `member` is that of `into`, or None."""
    query = scan.query
    label_columns = query.label_columns
    classes = _declared_classes(query, member)
    score_columns = columns_for(class_scores, classes)
    if is_one_list(class_scores):
        list_column = score_columns[0]
        columns, head = scan.peek(query.columns(list_column, ALL_SCORES), also=also)
        if head:
            length = lists.scores_in_each_list(head)
            score_columns = [f"{list_column}[{index}]" for index in range(length)]
    else:
        columns, head = scan.peek(query.columns(score_columns), also=also)
    label_lists = kind_of_lists(query, member, head)

    if member is not None:
        if label_columns and label_columns != list(map(str, classes)):
            raise InputError(
                f"The columns of labels are not the classes of {shown(into)}, in order.",
                "Name one column for each of its classes with `label=`.",
            )
        return shape_with_groups(query, member, columns, label_lists)

    guessed: Sequence[str] = ()
    if not classes:
        labels = labels_in_head(head, template._rule, label_lists, score_columns)
        classes = classes_of(score_columns, labels)
        guessed = score_columns
    container = MultilabelPR if label_lists or label_columns else MulticlassPR
    shape = shape_with_groups(query, container(classes, template), columns, label_lists)
    return shape._replace(guessed_score_columns=guessed)


def _declared_classes(query: Query, member: Accumulator | None) -> Sequence[Label]:
    """Return the classes that are known before any row is read, or none if they must be guessed."""
    if member is not None:
        return member.classes
    if not query.label_columns and isinstance(query.class_scores, Mapping):
        return list(query.class_scores)
    return query.label_columns


def shape_with_groups(
    query: Query, member: Accumulator, columns: Roles, kind: Lists = None
) -> Shape:
    """Return the shape with a copy of `member` for each group, or with `member` alone if ungrouped.

    Args:
        query: The query, which may have groups.
        member: An empty accumulator.
        columns: The columns that the reader is to read.
        kind: What the column of labels holds, if it holds lists. See `kind_of_lists`.
    """
    empty = GroupedPR._grouped_by(query.grouping, member) if query.grouping else member
    reader = RowReader(
        columns,
        empty,
        lists=kind,
        unlabelled=query.log.filter.unlabelled,
        has_classes=query.class_scores is not None,
        zone_of_days=query.zone,
    )
    return Shape(empty, reader)


def kind_of_lists(query: Query, member: Accumulator | None, head: RawBatch | None) -> Lists:
    """Return "tags" or "flags" if each label is a list of that kind, and otherwise None.

    `member` is that of the accumulator that the rows will be added to, if there is one.
    """
    if query.label_columns:
        return None
    if member is not None:
        has_lists = isinstance(member, MultilabelPR)
    else:
        has_lists = bool(query.log.columns.multilabel or (head and lists.holds_tags(head)))
    if not has_lists:
        return None
    return "flags" if head and lists.holds_flags(head) else "tags"


def labels_in_head(
    head: RawBatch | None, rule: LabelRule, label_lists: Lists, score_columns: list[str]
) -> Sequence[object]:
    """Return the labels of the first rows, from which each score column's class is guessed.

    Flags name no classes, so they give no labels. Raise if the rule cannot apply to lists.
    """
    if label_lists and (rule.names_positives or rule.ignore_label is not None):
        remedy = "Leave out `min_label=` and `ignore_label=`."
        raise InputError("In a list of labels, each class is positive in turn.", remedy)
    if head is None or label_lists == "flags":
        return []
    if label_lists == "tags":
        return tags_with_scores(score_columns, lists.tags_in(head))
    return LabelReader(rule).distinct(head)
