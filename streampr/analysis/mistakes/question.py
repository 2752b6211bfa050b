"""`mistakes`: its options, and the order of its passes."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Unpack

import numpy as np

from streampr.accumulators.classes import MultilabelPR
from streampr.analysis.doubts import warn_about
from streampr.analysis.mistakes.confusions import confusions_in
from streampr.analysis.mistakes.listing import ALL_COLUMNS, WorstRows
from streampr.analysis.mistakes.outcomes import Kind
from streampr.analysis.mistakes.patterns import patterns_in
from streampr.analysis.mistakes.result import Mistakes, MistakesOfKind
from streampr.analysis.mistakes.survey import UNITS, Survey
from streampr.analysis.question import Refused, WithoutEffect, asking
from streampr.analysis.tables import write_table
from streampr.columns.classes import columns_for, require_clear_numbering
from streampr.curves.curve import Curve
from streampr.engine.accumulate import accumulate
from streampr.engine.budget import Budget
from streampr.engine.query import Query
from streampr.engine.replay import settled
from streampr.engine.scan import Scan, scanning
from streampr.engine.shapes import shape_of, with_groups
from streampr.inputs.batch import PROBABILITY
from streampr.inputs.errors import InputError, shown
from streampr.inputs.numbers import as_count
from streampr.inputs.roles import FEATURE, TIME, ColumnKind, Roles, by_role, of_kind, without_kind
from streampr.inputs.thresholds import as_threshold_list
from streampr.notes import caution
from streampr.options import ColumnName, Destination, QuestionOptions, with_options
from streampr.sources.schema import folded

_MOST_ROWS = 1_000_000
"""Of each kind. The listed rows are held in memory."""
_CANNOT_USE = (
    Refused("query", "Mistakes are those of a threshold, and a ranking has none"),
    Refused("every", "Patterns in time are runs of days, and no other periods"),
    WithoutEffect("amounts", "The worst mistakes are those with the most extreme scores"),
    WithoutEffect("append", "Listing mistakes adds no rows to a state"),
)
_ONE_CLASS = "Name one class with `pos_label=`"


@with_options(QuestionOptions)
def mistakes(
    source: object,
    *,
    threshold: float | Sequence[float] | str | None = None,
    rows: int = 10,
    scores: Sequence[ColumnName] = (),
    output: Destination | None = None,
    **options: Unpack[QuestionOptions],
) -> Mistakes:
    """Show the worst false alarms and misses, and what each kind has in common.

    The worst are also the likeliest wrong labels. Patterns are looked for in every column, or in
    those of `by`. A log that has none shows one in at most 5% of runs. With several classes, the
    result has the most confident confusions of each pair.

    Args:
        source: A `Log`, or anything that one is made of.
        threshold: Flag the scores from this one on (default: that of the best F1). Two models may
            each have their own, as in 0.5,0.7.
        rows: List so many rows of each kind, or of each pair of classes (default 10).
        scores: The column of scores. With two, show what the second model newly gets wrong.
        output: Write the listed rows to this file, as .csv or .parquet.
        **options: Any option of `Log`.

    >>> log = {"id": ["a", "b", "c"], "label": [1, 0, 1], "score": [0.9, 0.6, 0.3]}
    >>> result = mistakes(log, threshold=0.5)
    >>> result.false_alarms.count, result.misses.rows.to_pylist()
    (1.0, [{'id': 'c', 'label': 1, 'score': 0.3}])
    """
    rows = as_count(rows, "number of rows", 1, _MOST_ROWS)
    thresholds = as_threshold_list(threshold)
    with (
        asking(source, options, _CANNOT_USE, settles_columns=False, mistakes=output) as question,
        ExitStack() as stack,
    ):
        given = question.query
        models = _models(given, scores)
        query = settled(given.but(score=models[-1]) if models else given, stack)
        query = query.with_labels_of(query.template()._rule)
        _require_rows_to_list(query)
        with scanning(query, again=True) as scan:
            if query.class_scores is None:
                class_scores = columns_for(given.class_scores, ()) if given.class_scores else []
                result, listing = _of_two_classes(scan, models, thresholds, rows, class_scores)
            else:
                result, listing = _of_several_classes(scan, thresholds, rows)
        _warn_of_unlabelled(listing, query)
        if output is not None:
            write_table(result.worst_rows(), output)
        return question.answered(result, scan.origin(listing.reader), scan.counts)


def _models(query: Query, scores: Sequence[ColumnName]) -> list[ColumnName]:
    """Return the columns that `scores` names."""
    models: list[ColumnName] = [scores] if isinstance(scores, ColumnName) else list(scores)
    if models and query.log.columns.score is not None:
        raise InputError("The scores are named twice, as `score` and as `scores`.")
    if len(models) > 2:
        cause = f"Mistakes are shown for one model or two, and {len(models)} are named."
        raise InputError(cause, "Give `scores=` once or twice. To rank more models, use compare.")
    return models


def _require_rows_to_list(query: Query) -> None:
    query.refuse_missed("A list of mistakes")
    if query.log.filter.unlabelled == "estimate":
        cause = "Only a row that has a label can be shown to be a mistake."
        raise InputError(cause, 'Give `unlabelled="skip"`.')


def _warn_of_unlabelled(listing: WorstRows, query: Query) -> None:
    is_sample = listing.has_unlabelled or PROBABILITY in listing.totals.extras
    if is_sample and query.log.filter.unlabelled != "skip":
        caution(
            "Some rows have no label. The counts and the patterns are those of the labelled rows "
            "alone, and are no estimates for all rows."
        )


def _plain_query(query: Query) -> Query:
    """Return the query without the columns that only group rows or weigh intervals."""
    return query.without(["by", "units", "amounts"])


def _of_two_classes(
    scan: Scan,
    models: Sequence[ColumnName],
    thresholds: Sequence[float],
    rows: int,
    unsearched: Sequence[str],
) -> tuple[Mistakes, WorstRows]:
    query, plain = scan.query, _plain_query(scan.query)
    template, is_pair = query.template(), len(models) == 2
    if len(thresholds) > (2 if is_pair else 1):
        cause = f"There are {len(thresholds)} thresholds, which is more than there are models."
        raise InputError(cause, "Give one with `threshold=`, or one for each of two models.")
    empty = MultilabelPR(2, template) if is_pair else template
    named = by_role(FEATURE, query.log.groups.by)
    if query.log.columns.units is not None:
        named[UNITS] = query.log.columns.units

    # Only the survey reads the times and the log's other columns.
    wanted = plain.columns(models if is_pair else None)
    times = {TIME: wanted[TIME]} if TIME in wanted else {}
    basic: Roles = without_kind(wanted, ColumnKind.TIME)
    basic = scan.peek(basic, also={**times, **named, **ALL_COLUMNS} if thresholds else {})[0]
    _require_searchable(query.log.groups.by, basic)
    reader = with_groups(plain, empty, basic).reader
    curves: list[Curve] = []
    if not thresholds:
        pr, _ = accumulate(scan, reader, empty, Budget(limit=query.bytes))
        curves = [model.curve() for model in pr._leaves()]
        thresholds = [_best_threshold(curve, pr.rows) for curve in curves]
    elif is_pair and len(thresholds) == 1:
        thresholds = [*thresholds, *thresholds]
    edges = [template._rule.sign * threshold for threshold in thresholds]

    timed_reader = with_groups(plain, empty, {**basic, **times}).reader
    survey = scan.run(Survey(timed_reader, edges, rows, named, unsearched, query.bytes))
    scan.verify(survey.reader)
    scales = np.array([1 / (template._rule.negative_rate or 1), 1])
    patterns = patterns_in(scan, survey, reader, edges, scales.tolist())

    counts, masses = survey.sums.mistake_mass * scales, survey.sums.class_mass * scales
    groups, _, table = survey.listed()
    first_miss = int(groups.searchsorted(Kind.MISS))
    false_alarms, misses = (
        MistakesOfKind(
            count=counts.item(kind),
            rate=counts.item(kind) / (masses.item(kind) or math.nan),
            row_count=survey.sums.mistake_rows.item(kind),
            rows=table[first_miss:] if kind is Kind.MISS else table[:first_miss],
            patterns=tuple(patterns.by_kind[kind]),
        )
        for kind in Kind
    )
    result = Mistakes(
        rows=survey.totals.rows,
        skipped=survey.totals.skipped,
        count=counts.sum().item(),
        rate=counts.sum().item() / (masses.sum().item() or math.nan),
        false_alarms=false_alarms,
        misses=misses,
        scores=tuple(name or "score" for name in of_kind(basic, ColumnKind.SCORE).values()),
        thresholds=tuple(thresholds),
        curves=tuple(curves),
        lower_is_positive=template._rule.lower_is_positive,
        searched=tuple(patterns.searched),
        left_out=patterns.left_out,
    )
    return result, survey


def _require_searchable(by: Sequence[str], columns: Roles) -> None:
    answers = of_kind(columns, ColumnKind.LABEL, ColumnKind.SCORE)
    for role, name in answers.items():
        if folded(name or "") in map(folded, by):
            cause = f"Column {shown(name)} is the {role.kind}, which says what a mistake is."
            raise InputError(cause, "Give other columns with `by=`.")


def _best_threshold(curve: Curve, rows: int) -> float:
    try:
        point = curve.choose()
    except InputError as error:
        raise InputError(error.cause, error.remedy or "Give one with `threshold=`.") from None
    warn_about(curve, rows)
    return point.threshold


def _of_several_classes(
    scan: Scan, thresholds: Sequence[float], rows: int
) -> tuple[Mistakes, WorstRows]:
    query = scan.query
    if thresholds:
        cause = "Of several classes, the one with the highest score is predicted."
        raise InputError(cause, f"{_ONE_CLASS}, or leave out `threshold=`.")
    if query.log.groups.by or query.log.columns.units is not None:
        cause = "Patterns are those of one class against the rest."
        raise InputError(cause, f"{_ONE_CLASS}, or leave out `by=` and `units=`.")
    empty, reader, guessed = shape_of(scan, None, query.template(), ALL_COLUMNS)
    if isinstance(empty, MultilabelPR):
        raise InputError("A row with several labels has no one class to confuse.", f"{_ONE_CLASS}.")
    listing, confusions = confusions_in(scan, reader, empty.classes, rows)
    masses = zip(empty.classes, listing.class_mass, strict=True)
    require_clear_numbering(guessed, [label for label, mass in masses if mass] if guessed else [])
    count = float(listing.pair_mass.total())
    result = Mistakes(
        rows=listing.totals.rows,
        skipped=listing.totals.skipped,
        count=count,
        rate=count / (listing.class_mass.sum().item() or math.nan),
        confusions=tuple(confusions),
        lower_is_positive=empty._rule.lower_is_positive,
    )
    return result, listing
