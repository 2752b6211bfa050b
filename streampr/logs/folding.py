"""Folding the pieces of a log into an accumulator."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from streampr.accumulators.base import Accumulator, Binary
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import MulticlassPR
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.grouped import GroupedPR
from streampr.inputs.batch import Batch
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.labels import Label
from streampr.logs.classes import classes_of, confirm, in_order_of
from streampr.logs.groups import Grouping, refuse_timeless
from streampr.logs.pieces import Piece
from streampr.logs.reading import Progress, find_sources, read_pieces
from streampr.logs.rows import Name, Numbers, located, wanted_columns
from streampr.logs.times import is_missing
from streampr.logs.values import LabelReader, meaning

ClassScores = Sequence[str | int] | Mapping[Label, str | int]


@dataclass(frozen=True)
class Selection:
    """What to take from a log. The fields are as the arguments of `replay`."""

    label: Name = None
    score: Name = None
    weight: Name = None
    grouping: Grouping | None = None
    class_scores: ClassScores | None = None


def fold(
    source: object,
    selection: Selection,
    into: Accumulator | None = None,
    template: Buffered | None = None,
    progress: Progress | None = None,
) -> Accumulator:
    """Add all of a log's rows to `into`, or none of them; or to a new one made from `template`."""
    _check_fit(selection, into)
    template = ExactPR() if template is None else template
    if selection.class_scores is not None:
        assert into is None or isinstance(into, MulticlassPR)
        part: Accumulator = _fold_classes(source, selection, into, template, progress)
    else:
        part = template if into is None else into
        part = GroupedPR(template) if into is None and selection.grouping else part._empty()
        _fold_binary(source, selection, part, progress)
    if into is None:
        return part
    into._append(part)
    return into


def _check_fit(selection: Selection, into: object) -> None:
    classes, groups = selection.class_scores is not None, selection.grouping is not None
    if classes and (groups or selection.score is not None):
        remedy = "Give `class_scores=` without `score=`, `by=` and `time=`."
        raise InputError("Several classes take no single score and no groups.", remedy)
    kind = MulticlassPR if classes else GroupedPR if groups else Binary
    if into is not None and not isinstance(into, kind):
        raise InputError(
            f"These columns cannot be replayed into {shown(into)}.",
            "Groups, and only they, take `by=` or `time=`; several classes take `class_scores=`.",
        )


def _fold_binary(
    source: object, selection: Selection, pr: Accumulator, progress: Progress | None
) -> None:
    grouping, labels = selection.grouping, LabelReader(pr._rule)
    wanted = wanted_columns(selection.label, selection.score, selection.weight)
    wanted |= grouping.columns if grouping else {}
    hard_predictions = selection.score is None
    if grouping and isinstance(pr, GroupedPR):
        pr._group_by(grouping.names)
    for piece in read_pieces(find_sources(source), wanted, progress):
        with located(piece):
            batch = _add_piece(piece, labels, grouping, pr)
        hard_predictions = hard_predictions and bool(np.isin(batch.scores, (0, 1)).all())
    if hard_predictions and pr.rows:
        raise InputError(
            f"Column {shown(piece.names['score'])} holds only 0 and 1, like hard predictions.",
            "Name the column of scores with `score=`, even if it is this one.",
        )
    labels.remark(pr._totals)


def _add_piece(
    piece: Piece, labels: LabelReader, grouping: Grouping | None, pr: Accumulator
) -> Batch:
    lacking = is_missing(piece.columns["time"]) if "time" in piece.columns else None
    [scores], weights, skip = Numbers.of(piece, lacking)
    batch = pr._check(labels.read(piece), scores, weights, skip_missing=skip)
    if grouping and isinstance(pr, GroupedPR):
        keys, timeless = grouping.keys(piece)
        refuse_timeless(piece, timeless, batch)
        pr._add_groups(batch, keys)
    elif isinstance(pr, Binary):
        pr._add(batch)
    return batch


def _fold_classes(
    source: object,
    selection: Selection,
    into: MulticlassPR | None,
    template: Buffered,
    progress: Progress | None,
) -> MulticlassPR:
    given = selection.class_scores
    if isinstance(given, str) or not given:
        raise InputError("class_scores must be a list of columns, or a dict from label to column.")
    if isinstance(given, Mapping) and into is not None:
        by_meaning = {meaning(label): column for label, column in given.items()}
        if set(by_meaning) != set(map(meaning, into)):
            raise InputError(f"The score columns must be those of the classes {listed(into)}.")
        given = [by_meaning[meaning(label)] for label in into]
    elif into is not None:
        given = in_order_of(into.keys(), list(map(str, given)))
    columns = list(map(str, given.values() if isinstance(given, Mapping) else given))
    wanted = wanted_columns(selection.label, columns, selection.weight)
    pieces: Iterator[Piece] = read_pieces(find_sources(source), wanted, progress)
    if into is not None:
        pr = into._empty()
    elif isinstance(given, Mapping):
        pr = MulticlassPR(list(given), template)
    else:
        head = next(pieces, None)
        pieces = chain([head] if head else [], pieces)
        seen = LabelReader(template._rule).distinct(head) if head else []
        pr = MulticlassPR(classes_of(columns, seen), template)
    labels = LabelReader(pr._rule, pr.keys())
    for piece in pieces:
        with located(piece):
            pr._add_classes(pr._batches(labels.coded(piece), *Numbers.of(piece)))
    if into is None and not isinstance(given, Mapping):
        confirm(columns, [label for label, member in pr.items() if member._totals.positive_rows])
    return pr
