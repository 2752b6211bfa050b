"""What the mistakes have in common: searched in a sample, and then counted in the whole log."""

from collections.abc import Sequence
from typing import NamedTuple

from streampr.analysis.mistakes.counting import PatternCounts
from streampr.analysis.mistakes.features import CodedFeature, FeatureReader
from streampr.analysis.mistakes.giveaways import Giveaways
from streampr.analysis.mistakes.outcomes import Kind, Sums
from streampr.analysis.mistakes.result import Pattern
from streampr.analysis.mistakes.search import CandidatePattern, findings_in
from streampr.analysis.mistakes.survey import RowSample, Survey
from streampr.columns.rows import RowReader
from streampr.engine.query import Query
from streampr.engine.scan import Scan
from streampr.inputs.errors import InputError, RowError, shown
from streampr.inputs.keys import Grouping
from streampr.inputs.roles import TIME
from streampr.sources.fields import is_text


class Patterns(NamedTuple):
    by_kind: dict[Kind, list[Pattern]]
    searched: list[str]
    left_out: dict[str, str]
    """Why some other columns were not searched."""


def patterns_in(
    scan: Scan, survey: Survey, reader: RowReader, edges: Sequence[float], scales: Sequence[float]
) -> Patterns:
    """`scales` has what a row of each class stands for, beyond its weight."""
    by_kind: dict[Kind, list[Pattern]] = {kind: [] for kind in Kind}
    sample = survey.sample()
    if sample is None:
        return Patterns(by_kind, [], {})
    left_out = dict.fromkeys(sorted(survey.partial_columns), "missing from some files")
    features = _features(sample, scan.query, survey.columns.get(TIME), left_out)

    if findings := findings_in(sample, features):
        texts = [name for name, column in sample.columns.items() if is_text(column)]
        counts = scan.run(PatternCounts(reader, edges, findings, scan.query.zone, texts))
        left_out |= dict.fromkeys(sorted(counts.unreadable), "values of several kinds")
        for finding, inside in zip(findings, counts.sums, strict=True):
            if finding.coded.feature.name not in left_out:
                pattern = _pattern(finding, inside, survey.sums, scales[finding.kind])
                by_kind[finding.kind] += [] if pattern is None else [pattern]
    return Patterns(by_kind, [name for name in sample.columns if name not in left_out], left_out)


def _features(
    sample: RowSample, query: Query, time: str | None, left_out: dict[str, str]
) -> list[CodedFeature]:
    """Return the features to search, and add the columns that have none to `left_out`."""
    are_named = bool(query.log.groups.by)
    reader = FeatureReader(
        log=query.log,
        zone=query.zone,
        decimal_mark=sample.decimal_mark,
        time=time,
        spares_ids=not are_named,
        grouping=query.grouping or Grouping(),
    )
    giveaways = None if are_named else Giveaways(sample)
    features = []
    for name, column in sample.columns.items():
        try:
            of_column = [coded for coded in reader.features(name, column) if coded.feature.size > 1]
        except RowError as error:
            if are_named:
                cause = f"The value {shown(error.value)} in column {shown(name)} {error.fault}."
                raise InputError(cause, error.remedy) from None
            left_out[name] = f"a value {error.fault}"
            continue
        if giveaways and (reason := next(filter(None, map(giveaways.reason, of_column)), None)):
            left_out[name] = reason
        elif not of_column:
            left_out[name] = "ids, or no common value"
        else:
            features += of_column
    return features


def _pattern(finding: CandidatePattern, inside: Sums, total: Sums, scale: float) -> Pattern | None:
    """Return a finding with its figures, unless the whole log contradicts the sample."""
    kind = finding.kind
    mistakes, mass = inside.mistake_mass.item(kind), inside.class_mass.item(kind)
    other_mistakes = max(total.mistake_mass.item(kind) - mistakes, 0.0)
    other_mass = total.class_mass.item(kind) - mass
    if min(mass, other_mass) <= 0 or mistakes / mass <= other_mistakes / other_mass:
        return None
    return Pattern(
        where=finding.coded.condition(finding.level),
        count=mistakes * scale,
        rate=mistakes / mass,
        rest_rate=other_mistakes / other_mass,
        row_count=inside.mistake_rows.item(kind),
    )
