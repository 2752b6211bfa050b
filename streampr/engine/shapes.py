"""Which accumulator the columns of a query call for, and the reader that feeds it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import MulticlassPR, MultilabelPR
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.rolling import RollingPR
from streampr.accumulators.windowed import WindowedPR
from streampr.columns import lists
from streampr.columns.classes import classes_of, columns_for, is_one_list, tags_with_scores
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
    empty: Accumulator
    reader: RowReader
    guessed: Sequence[str] = ()
    """The columns of scores, if their classes were told from their names and the first rows."""


def require_fit(query: Query, into: Accumulator) -> None:
    """Raise unless the query's rows can be added to an accumulator."""
    if not (isinstance(into, Accumulator) and _takes_columns_of(query, into)):
        raise InputError(
            f"These columns cannot be replayed into {shown(into)}.",
            "Groups, and only they, take `by=` or `time=`; several classes take `class_scores=`.",
        )
    if isinstance(into._curve_template, RollingPR):
        _require_fit_for_rolling(query)
    if query.grouping and into._grouping:
        into._require_mergeable(GroupedPR._grouped_by(query.grouping, into._group_template))
    require_settings_of(query, into)
    if (
        into._design.is_down_sampled
        and into.origin.scan_records
        and query.log.meaning.negative_rate is None
    ):
        raise InputError(
            f"The state's rows kept {into._rule.negative_rate:g} of their negatives.",
            f"If the logs did too, say so with `negative_rate={into._rule.negative_rate:g}`.",
        )


def _takes_columns_of(query: Query, into: Accumulator) -> bool:
    if isinstance(into._group_template, WindowedPR):
        return False
    has_tags = query.log.columns.multilabel or query.label_columns
    if (
        has_tags
        and query.class_scores is not None
        and not isinstance(into._group_template, MultilabelPR)
    ):
        return False
    groups_agree = (into._grouping is None) == (query.grouping is None)
    classes_agree = bool(into.classes) == (query.class_scores is not None)
    return groups_agree and classes_agree


def _require_fit_for_rolling(query: Query) -> None:
    log = query.log
    if log.columns.units is not None or log.columns.amounts is not None:
        raise InputError("A rolling window keeps no units and no amounts.")
    if log.filter.unlabelled == "estimate":
        cause = "A rolling window cannot estimate the rows without a label."
        raise InputError(cause, 'Give `unlabelled="skip"`, or replay into another accumulator.')
    query.refuse_missed("A rolling window")
    if log.resources.client is not None:
        raise InputError("A rolling window cannot be shared by a cluster.")


def require_settings_of(query: Query, pr: Accumulator) -> None:
    """Raise if the options contradict the settings that an accumulator was built with."""
    built_with = pr._curve_template._settings | {"negative_rate": pr._rule.negative_rate or 1}
    asked = given_among(query.log, [*vars(query.log.meaning), "resolution"])
    for name, given in asked.items():
        value = as_number_if_any(given) if isinstance(given, str) else given
        if meaning(value) != meaning(built_with.get(name)):
            raise InputError(
                f"The state was not built with {name.replace('_', ' ')} {shown(value)}: {pr!r}.",
                f"Leave out `{name}=`, or replay the logs.",
            )


def shape_of(
    scan: Scan, into: Accumulator | None, template: Buffered, also: Roles = NO_COLUMNS
) -> Shape:
    """Return an accumulator like `into`, or one made from `template`, after a look at the log.

    `also` has any further columns that the next pass reads.
    """
    query, member = scan.query, None if into is None else into._empty_copy()
    if member is not None and query.grouping:
        member = member._group_template
    if query.class_scores is None:
        columns, _ = scan.peek(query.columns(), also=also)
        return with_groups(query, template if member is None else member, columns)

    given, label_columns = query.class_scores, query.label_columns
    classes: Sequence[Label] = label_columns if member is None else member.classes
    if isinstance(given, Mapping) and member is None:
        classes = label_columns or list(given)
    scores, in_one = columns_for(given, classes), is_one_list(given)
    columns, head = scan.peek(
        query.columns(scores[0], ALL_SCORES) if in_one else query.columns(scores), also=also
    )
    if head and in_one:
        scores = [f"{scores[0]}[{index}]" for index in range(lists.scores_in_each_list(head))]
    kind = kind_of_lists(query, member, head)
    if member is not None:
        if label_columns and label_columns != list(map(str, classes)):
            raise InputError(
                f"The columns of labels are not the classes of {shown(into)}, in order."
            )
        return with_groups(query, member, columns, kind)
    guessed = () if classes else scores
    classes = classes or classes_of(scores, labels_in_head(head, template._rule, kind, scores))
    container = MultilabelPR if kind or label_columns else MulticlassPR
    return with_groups(query, container(classes, template), columns, kind)._replace(guessed=guessed)


def with_groups(query: Query, member: Accumulator, columns: Roles, kind: Lists = None) -> Shape:
    empty = GroupedPR._grouped_by(query.grouping, member) if query.grouping else member
    has_classes = query.class_scores is not None
    reader = RowReader(columns, empty, kind, query.log.filter.unlabelled, has_classes, query.zone)
    return Shape(empty, reader)


def kind_of_lists(query: Query, member: Accumulator | None, head: RawBatch | None) -> Lists:
    """Say whether the labels are lists of tags, lists of flags, or neither."""
    if query.label_columns or (member is not None and not isinstance(member, MultilabelPR)):
        return None
    if not (
        query.log.columns.multilabel or member is not None or (head and lists.holds_tags(head))
    ):
        return None
    return "flags" if head and lists.holds_flags(head) else "tags"


def labels_in_head(
    head: RawBatch | None, rule: LabelRule, kind: Lists, scores: list[str]
) -> Sequence[object]:
    """Return the classes that the first rows have, by which the columns of scores are told."""
    if kind and (rule.names_positives or rule.ignore_label is not None):
        remedy = "Leave out `min_label=` and `ignore_label=`."
        raise InputError("In a list of labels, each class is positive in turn.", remedy)
    if head is None or kind == "flags":
        return []
    return (
        tags_with_scores(scores, lists.tags_in(head)) if kind else LabelReader(rule).distinct(head)
    )
