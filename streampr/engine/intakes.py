"""What a state records of the query that its rows were read with."""

from collections.abc import Mapping

from streampr.accumulators.origin import Intake
from streampr.engine.query import Query
from streampr.sources.log import conditions_in

LABELS_FROM = "labels_from"
"""In an origin, whether a join took `labels` or `positives`."""
_DESCRIBING = (
    *("score", "class_scores", "label", "weight", "amounts", "units", "multilabel", "time"),
    *("timezone", "id", "by_position", "unlabelled", "maturity", "label_time", "missing"),
    *("sampling_probability", "unmatched"),
)


def described_options(query: Query) -> dict[str, str]:
    """The options that an origin records, as they would be typed."""
    given = {name: query.log.given[name] for name in _DESCRIBING if name in query.log.given}
    described = {name: _as_typed(value) for name, value in given.items()}
    for name in query.log.given.keys() & {"labels", "positives"}:
        described[LABELS_FROM] = name
    return described


def intake_of(query: Query, found: Mapping[str, str] = {}) -> Intake:
    """Return how its rows are read, given the columns that were found by their names."""
    where = tuple(conditions_in(query.options["where"]))
    return Intake({**found, **described_options(query)}, where, query.meaning, *query.fixed_times)


def _as_typed(value: object) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{key}={column}" for key, column in value.items())
    return ",".join(map(str, value)) if isinstance(value, list | tuple | range) else str(value)
