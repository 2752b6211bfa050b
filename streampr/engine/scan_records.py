"""What a state records of the query that its rows were read with."""

from collections.abc import Mapping

from streampr.accumulators.origin import ScanRecord
from streampr.engine.query import Query
from streampr.inputs.label_sources import LabelsById, LabelsByPosition, ListedPositives
from streampr.options import Scope, options_in
from streampr.sources.log import Log, given_among

LABELS_FROM = "labels_from"
"""In an origin, whether a join took `labels` or `positives`."""


def recorded_options(log: Log) -> dict[str, str]:
    """Return the given options that an origin records, as they would be typed."""
    given = given_among(log, options_in(Scope.ORIGIN))
    return {name: as_typed(value) for name, value in given.items()}


def described_options(log: Log) -> dict[str, str]:
    """Return the recorded options, with the kind of log that the labels are joined from."""
    described = recorded_options(log)
    if isinstance(log.label_source, LabelsById | LabelsByPosition):
        described[LABELS_FROM] = "labels"
    elif isinstance(log.label_source, ListedPositives):
        described[LABELS_FROM] = "positives"
    return described


def scan_record_of(query: Query, found: Mapping[str, str] = {}) -> ScanRecord:
    """Return how a query's rows are read, given the columns that were found by their names."""
    options = {**found, **described_options(query.log)}
    return ScanRecord(options, query.log.filter.where, query.meaning, *query.fixed_times)


def as_typed(value: object) -> str:
    """Return an option's value as the text of its flag."""
    if isinstance(value, Mapping):
        return ",".join(f"{key}={column}" for key, column in value.items())
    return ",".join(map(str, value)) if isinstance(value, list | tuple | range) else str(value)
