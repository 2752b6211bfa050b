"""Makes the `ScanRecord` in which a state keeps the options that its rows were read with.

`Scan.origin` puts the record in a state. When more rows are added to that state, or it is merged
with another, the records show whether all the rows were read alike.
"""

from collections.abc import Mapping

from streampr.accumulators.origin import ScanRecord
from streampr.engine.query import Query
from streampr.inputs.label_sources import LabelsById, LabelsByPosition, ListedPositives
from streampr.options import Scope, options_in
from streampr.sources.log import Log, given_among

LABELS_FROM = "labels_from"
"""The key among a record's options that says whether a join took `labels` or `positives`."""


def recorded_options(log: Log) -> dict[str, str]:
    """Return the given options that a state records, each as the text of its flag."""
    given = given_among(log, options_in(Scope.ORIGIN))
    return {name: as_flag_text(value) for name, value in given.items()}


def described_options(log: Log) -> dict[str, str]:
    """Return `recorded_options`, and under `LABELS_FROM` the kind of any log that is joined."""
    options = recorded_options(log)
    if isinstance(log.label_source, LabelsById | LabelsByPosition):
        options[LABELS_FROM] = "labels"
    elif isinstance(log.label_source, ListedPositives):
        options[LABELS_FROM] = "positives"
    return options


def scan_record_of(query: Query, guessed_columns: Mapping[str, str] = {}) -> ScanRecord:
    """Return the record of a query's options and filter, as yet without any files.

    `guessed_columns` are the columns that the user did not name, by the option that names each.
    """
    times = query.fixed_times
    return ScanRecord(
        options={**guessed_columns, **described_options(query.log)},
        where=query.log.filter.where,
        terms=query.canonical_terms,
        start=times.start,
        end=times.end,
    )


def as_flag_text(value: object) -> str:
    """Return an option's value as the text of its flag.

    >>> as_flag_text(["a", "b"]), as_flag_text({"cat": "p0", "dog": "p1"})
    ('a,b', 'cat=p0,dog=p1')
    """
    if isinstance(value, Mapping):
        return ",".join(f"{key}={column}" for key, column in value.items())
    if isinstance(value, list | tuple | range):
        return ",".join(map(str, value))
    return str(value)
