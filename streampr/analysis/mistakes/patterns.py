"""What the mistakes have in common: searched in a sample, and then counted in the whole log.

`question.py` calls this once the survey has run.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streampr.analysis.mistakes.counting import PatternCounts
from streampr.analysis.mistakes.features import CodedFeature, FeatureReader
from streampr.analysis.mistakes.giveaways import Giveaways
from streampr.analysis.mistakes.outcomes import MistakeCounts, MistakeKind
from streampr.analysis.mistakes.result import Pattern
from streampr.analysis.mistakes.search import CandidatePattern, find_candidates
from streampr.analysis.mistakes.survey import RowSample, Survey
from streampr.columns.rows import RowReader
from streampr.engine.query import Query
from streampr.engine.scan import Scan
from streampr.inputs.errors import InputError, RowError, shown
from streampr.inputs.keys import Grouping
from streampr.inputs.roles import TIME
from streampr.sources.fields import is_text


class Patterns(NamedTuple):
    """The patterns of both kinds, and where they were looked for."""

    by_kind: Mapping[MistakeKind, list[Pattern]]
    searched: list[str]
    """The columns that were searched."""
    left_out: dict[str, str]
    """Why some other columns were not searched."""


def find_patterns(
    scan: Scan,
    survey: Survey,
    reader: RowReader,
    signed_thresholds: Sequence[float],
    class_scales: Sequence[float],
) -> Patterns:
    """Search the survey's sample, and count what it shows in one more pass over the log.

    Args:
        scan: The log.
        survey: The pass that has sampled the log.
        reader: Reads the labels and the scores.
        signed_thresholds: See `Outcomes.from_batches`.
        class_scales: What a row stands for beyond its weight, indexed by `MistakeKind`.
    """
    by_kind: dict[MistakeKind, list[Pattern]] = {kind: [] for kind in MistakeKind}
    sample = survey.sample()
    if sample is None:
        return Patterns(by_kind=by_kind, searched=[], left_out={})
    left_out = dict.fromkeys(sorted(survey.partial_columns), "missing from some files")
    features, without_features = _features_to_search(sample, scan.query, survey.columns.get(TIME))
    left_out |= without_features

    candidates = find_candidates(sample, features)
    if candidates:
        text_columns = [name for name, column in sample.columns.items() if is_text(column)]
        counter = PatternCounts(
            reader, signed_thresholds, candidates, scan.query.zone, text_columns
        )
        counter = scan.run(counter)
        left_out |= dict.fromkeys(sorted(counter.unreadable), "values of several kinds")
        for candidate, inside in zip(candidates, counter.counts, strict=True):
            if candidate.column in left_out:
                continue
            pattern = _confirm(candidate, inside, survey.counts, class_scales[candidate.kind])
            if pattern is not None:
                by_kind[candidate.kind].append(pattern)

    searched = [name for name in sample.columns if name not in left_out]
    return Patterns(by_kind=by_kind, searched=searched, left_out=left_out)


def _features_to_search(
    sample: RowSample, query: Query, time_column: str | None
) -> tuple[list[CodedFeature], dict[str, str]]:
    """Return the features of the sample's columns, and why some columns give none.

    A column that the user named is searched even if it looks like ids or a score, and a value in it
    that cannot be read is an error.
    """
    are_named = bool(query.log.groups.by)
    reader = FeatureReader(
        log=query.log,
        zone=query.zone,
        decimal_mark=sample.decimal_mark,
        time_column=time_column,
        skips_ranges_of_ids=not are_named,
        grouping=query.grouping or Grouping(),
    )
    giveaways = None if are_named else Giveaways(sample)
    features = []
    left_out = {}
    for name, column in sample.columns.items():
        try:
            of_column = list(reader.features(name, column))
        except RowError as error:
            if are_named:
                cause = f"The value {shown(error.value)} in column {shown(name)} {error.fault}."
                raise InputError(cause, error.remedy) from None
            left_out[name] = f"a value {error.fault}"
            continue
        # A feature with one code has only the pool of rare values.
        of_column = [coded for coded in of_column if coded.feature.code_count > 1]
        reason = _why_left_out(of_column, giveaways)
        if reason is None:
            features += of_column
        else:
            left_out[name] = reason
    return features, left_out


def _why_left_out(features: Sequence[CodedFeature], giveaways: Giveaways | None) -> str | None:
    """Return why a column with these features is not to be searched, or None if it is."""
    if not features:
        return "ids, or no common value"
    if giveaways is not None:
        for coded in features:
            reason = giveaways.reason(coded)
            if reason is not None:
                return reason
    return None


def _confirm(
    candidate: CandidatePattern, inside: MistakeCounts, total: MistakeCounts, class_scale: float
) -> Pattern | None:
    """Return a candidate with its figures, unless the whole log contradicts the sample."""
    kind = candidate.kind
    mistakes = inside.mistake_mass.item(kind)
    mass = inside.class_mass.item(kind)
    rest_mistakes = max(total.mistake_mass.item(kind) - mistakes, 0.0)
    rest_mass = total.class_mass.item(kind) - mass
    if min(mass, rest_mass) <= 0:
        return None
    rate = mistakes / mass
    rest_rate = rest_mistakes / rest_mass
    if rate <= rest_rate:
        return None
    return Pattern(
        where=candidate.condition(),
        count=mistakes * class_scale,
        rate=rate,
        rest_rate=rest_rate,
        row_count=inside.mistake_rows.item(kind),
    )
