"""`mistakes`: its options, and the order of its passes.

The docstring of this package says which file does each step.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple, Unpack

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.classes import MultilabelPR
from streampr.analysis.doubts import warn_about_curve
from streampr.analysis.mistakes.confusions import find_confusions
from streampr.analysis.mistakes.listing import ALL_COLUMNS, WorstRows
from streampr.analysis.mistakes.outcomes import MistakeKind
from streampr.analysis.mistakes.patterns import Patterns, find_patterns
from streampr.analysis.mistakes.result import Mistakes, MistakesOfKind
from streampr.analysis.mistakes.survey import RAW_UNITS, Survey
from streampr.analysis.question import Refused, WithoutEffect, asking
from streampr.analysis.tables import write_table
from streampr.columns.classes import columns_for, require_clear_numbering
from streampr.columns.rows import RowReader
from streampr.curves.curve import Curve
from streampr.engine.accumulate import accumulate
from streampr.engine.budget import MemoryBudget
from streampr.engine.query import Query
from streampr.engine.replay import resolve_query
from streampr.engine.scan import Scan, scanning
from streampr.engine.shapes import shape_of, shape_with_groups
from streampr.inputs.arrays import Floats
from streampr.inputs.batch import PROBABILITY
from streampr.inputs.errors import InputError, shown
from streampr.inputs.numbers import as_count
from streampr.inputs.roles import FEATURE, TIME, ColumnKind, Roles, by_role, of_kind, without_kind
from streampr.inputs.thresholds import as_threshold_list
from streampr.notes import caution
from streampr.options import ColumnName, Destination, QuestionOptions, with_options
from streampr.sources.schema import folded

_MOST_ROWS = 1_000_000
"""The most rows of each kind that may be listed, as they are held in memory."""
_CANNOT_USE = (
    Refused("query", "Mistakes are those of a threshold, and a ranking has none"),
    Refused("every", "Patterns in time are runs of days, and no other periods"),
    WithoutEffect("amounts", "The worst mistakes are those with the most extreme scores"),
    WithoutEffect("append", "Listing mistakes adds no rows to a state"),
)
_NAME_ONE_CLASS = "Name one class with `pos_label=`"


class _Answer(NamedTuple):
    result: Mistakes
    listing: WorstRows
    """The pass that counted the rows, which knows where they came from."""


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
        models = _model_columns(given, scores)
        query = resolve_query(given.but(score=models[-1]) if models else given, stack)
        query = query.with_label_rule(query.template()._rule)
        _require_rows_to_list(query)
        with scanning(query, needs_several_passes=True) as scan:
            if query.class_scores is None:
                # Of one class against the rest, the other classes' scores give the answer away.
                unsearched = columns_for(given.class_scores, ()) if given.class_scores else []
                answer = _answer_for_two_classes(scan, models, thresholds, rows, unsearched)
            else:
                answer = _answer_for_several_classes(scan, thresholds, rows)
        _warn_of_unlabelled(answer.listing, query)
        if output is not None:
            write_table(answer.result.worst_rows(), output)
        return question.answered(answer.result, scan.origin(answer.listing.reader), scan.counts)


def _model_columns(query: Query, scores: Sequence[ColumnName]) -> list[ColumnName]:
    """Return the columns that `scores` names: none, the judged model's, or an earlier one's too."""
    models: list[ColumnName] = [scores] if isinstance(scores, ColumnName) else list(scores)
    if models and query.log.columns.score is not None:
        cause = "The scores are named twice, as `score` and as `scores`."
        raise InputError(cause, "Give only one of the two.")
    if len(models) > 2:
        cause = f"Mistakes are shown for one model or two, and {len(models)} are named."
        raise InputError(cause, "Give `scores=` once or twice. To rank more models, use compare.")
    return models


def _require_rows_to_list(query: Query) -> None:
    """Raise if the query counts rows that the log lacks, or that have no label."""
    query.refuse_missed("A list of mistakes")
    if query.log.filter.unlabelled == "estimate":
        cause = "Only a row that has a label can be shown to be a mistake."
        raise InputError(cause, 'Give `unlabelled="skip"`.')


def _warn_of_unlabelled(listing: WorstRows, query: Query) -> None:
    """Warn if only some rows have labels, unless the user asked to skip the others."""
    is_sample = listing.has_unlabelled or PROBABILITY in listing.totals.extras
    if is_sample and query.log.filter.unlabelled != "skip":
        caution(
            "Some rows have no label. The counts and the patterns are those of the labelled rows "
            "alone, and are no estimates for all rows."
        )


def _answer_for_two_classes(
    scan: Scan,
    models: Sequence[ColumnName],
    thresholds: Sequence[float],
    rows_per_kind: int,
    unsearched: Sequence[str],
) -> _Answer:
    """Choose any thresholds that were not given, survey the log, and find the patterns."""
    query = scan.query
    template = query.template()
    has_two_models = len(models) == 2
    thresholds = _one_for_each_model(thresholds, model_count=2 if has_two_models else 1)
    empty = MultilabelPR(2, template) if has_two_models else template
    named_columns = by_role(FEATURE, query.log.groups.by)
    if query.log.columns.units is not None:
        named_columns[RAW_UNITS] = query.log.columns.units

    # Every pass reads the core columns. Only the survey reads the times and all the others.
    ungrouped = query.without(["by", "units", "amounts"])
    wanted = ungrouped.columns(models if has_two_models else None)
    time_column = {TIME: wanted[TIME]} if TIME in wanted else {}
    # The first pass goes on from the peek. If no threshold has to be chosen, that is the survey.
    also_in_first_pass = {**time_column, **named_columns, **ALL_COLUMNS} if thresholds else {}
    core_columns, _ = scan.peek(without_kind(wanted, ColumnKind.TIME), also=also_in_first_pass)
    _require_searchable(query.log.groups.by, core_columns)
    core_reader = shape_with_groups(ungrouped, empty, core_columns).reader

    curves: list[Curve] = []
    if not thresholds:
        curves, thresholds = _choose_thresholds(scan, core_reader, empty)
    signed_thresholds = [template._rule.sign * threshold for threshold in thresholds]

    survey = Survey(
        shape_with_groups(ungrouped, empty, {**core_columns, **time_column}).reader,
        signed_thresholds,
        rows_per_kind=rows_per_kind,
        named_columns=named_columns,
        unsearched=unsearched,
        memory=query.memory_limit,
    )
    survey = scan.run(survey)
    scan.verify(survey.reader)
    class_scales = np.ones(len(MistakeKind))
    # If the negatives were sampled, each stands for more than itself.
    class_scales[MistakeKind.FALSE_ALARM] = 1 / (template._rule.negative_rate or 1)
    patterns = find_patterns(scan, survey, core_reader, signed_thresholds, class_scales.tolist())

    by_kind = _mistakes_by_kind(survey, patterns, class_scales)
    count = sum(kind.count for kind in by_kind.values())
    total_mass = (survey.counts.class_mass * class_scales).sum().item()
    score_columns = of_kind(core_columns, ColumnKind.SCORE).values()
    result = Mistakes(
        rows=survey.totals.rows,
        skipped=survey.totals.skipped,
        count=count,
        rate=_rate(count, total_mass),
        false_alarms=by_kind[MistakeKind.FALSE_ALARM],
        misses=by_kind[MistakeKind.MISS],
        scores=tuple(name or "score" for name in score_columns),
        thresholds=tuple(thresholds),
        curves=tuple(curves),
        lower_is_positive=template._rule.lower_is_positive,
        searched=tuple(patterns.searched),
        left_out=patterns.left_out,
    )
    return _Answer(result=result, listing=survey)


def _one_for_each_model(thresholds: Sequence[float], model_count: int) -> Sequence[float]:
    """Return a threshold for each model, or none if none is given. One serves for two models."""
    if len(thresholds) > model_count:
        cause = f"There are {len(thresholds)} thresholds, which is more than there are models."
        raise InputError(cause, "Give one with `threshold=`, or one for each of two models.")
    if len(thresholds) == 1:
        return list(thresholds) * model_count
    return thresholds


def _require_searchable(by: Sequence[str], columns: Roles) -> None:
    """Raise if a column to search is the label or a score."""
    for role, name in of_kind(columns, ColumnKind.LABEL, ColumnKind.SCORE).items():
        if folded(name or "") in map(folded, by):
            cause = f"Column {shown(name)} is the {role.kind}, which says what a mistake is."
            raise InputError(cause, "Give other columns with `by=`.")


def _choose_thresholds(
    scan: Scan, reader: RowReader, empty: Accumulator
) -> tuple[list[Curve], list[float]]:
    """Read the log for each model's curve. Return the curves, and their thresholds of best F1."""
    pr, _ = accumulate(scan, reader, empty, MemoryBudget(limit=scan.query.memory_limit))
    curves = [model.curve() for model in pr._leaves()]
    thresholds = []
    for curve in curves:
        try:
            point = curve.choose()
        except InputError as error:
            raise InputError(error.cause, error.remedy or "Give one with `threshold=`.") from None
        warn_about_curve(curve, pr.rows)
        thresholds.append(point.threshold)
    return curves, thresholds


def _mistakes_by_kind(
    survey: Survey, patterns: Patterns, class_scales: Floats
) -> dict[MistakeKind, MistakesOfKind]:
    """Return the false alarms and the misses, each with its figures, worst rows and patterns."""
    mistake_mass = survey.counts.mistake_mass * class_scales
    class_mass = survey.counts.class_mass * class_scales
    listed = survey.listed_rows()
    by_kind = {}
    for kind in MistakeKind:
        start, end = listed.groups.searchsorted([kind, kind + 1])
        by_kind[kind] = MistakesOfKind(
            count=mistake_mass.item(kind),
            rate=_rate(mistake_mass.item(kind), class_mass.item(kind)),
            row_count=survey.counts.mistake_rows.item(kind),
            rows=listed.table[start:end],
            patterns=tuple(patterns.by_kind[kind]),
        )
    return by_kind


def _answer_for_several_classes(
    scan: Scan, thresholds: Sequence[float], rows_per_pair: int
) -> _Answer:
    """List the commonest confusions, or raise for an option that needs two classes."""
    query = scan.query
    if thresholds:
        cause = "Of several classes, the one with the highest score is predicted."
        raise InputError(cause, f"{_NAME_ONE_CLASS}, or leave out `threshold=`.")
    if query.log.groups.by or query.log.columns.units is not None:
        cause = "Patterns are those of one class against the rest."
        raise InputError(cause, f"{_NAME_ONE_CLASS}, or leave out `by=` and `units=`.")
    shape = shape_of(scan, None, query.template(), ALL_COLUMNS)
    empty = shape.empty
    if isinstance(empty, MultilabelPR):
        cause = "A row with several labels has no one class to confuse."
        raise InputError(cause, f"{_NAME_ONE_CLASS}.")

    listing, confusions = find_confusions(scan, shape.reader, empty.classes, rows_per_pair)
    seen_classes = []
    if shape.guessed_score_columns:
        masses = zip(empty.classes, listing.class_mass, strict=True)
        seen_classes = [label for label, mass in masses if mass]
    require_clear_numbering(shape.guessed_score_columns, seen_classes)

    count = float(listing.pair_mass.total())
    result = Mistakes(
        rows=listing.totals.rows,
        skipped=listing.totals.skipped,
        count=count,
        rate=_rate(count, listing.class_mass.sum().item()),
        confusions=tuple(confusions),
        lower_is_positive=empty._rule.lower_is_positive,
    )
    return _Answer(result=result, listing=listing)


def _rate(mistake_mass: float, mass: float) -> float:
    """Return the share of some rows that are mistakes. It is NaN without rows."""
    return mistake_mass / mass if mass else math.nan
