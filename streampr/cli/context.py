"""What a picture or a report says of where its figures came from."""

from datetime import datetime
from typing import Any

from streampr.cli.loading import files_of
from streampr.cli.messages import warnings_given
from streampr.cli.options import LogOptions
from streampr.engine.query import Query
from streampr.engine.scan import Reading
from streampr.inputs.times import DAY
from streampr.render.charts import wall_clock
from streampr.render.report.page import Context
from streampr.storage import shown_name

_UNKNOWN_FILTERS = "A state does not record the filters that its rows passed."


def context_of(options: LogOptions, query: Query, reading: Reading) -> Context:
    columns: Any = options.score or query.class_scores or ()
    scores = reading.score or ", ".join(columns.values() if isinstance(columns, dict) else columns)
    facts = {
        "Score column": scores and scores + ", where lower is positive" * options.lower_is_positive,
        "Label column": options.label,
        "Positive label": options.pos_label,
        "Ignored label": options.ignore_label,
        "Weight column": options.weight,
        "Amount column": options.amount,
        "Unit column": options.unit,
        "Where": " and ".join(options.where or ()),
        "Since": options.since,
        "Until": options.until,
        "As of": options.as_of,
        "Maturity": options.maturity,
        "Time zone": options.timezone,
        "Saved states": _UNKNOWN_FILTERS * any(file.is_state for file in files_of(query.source)),
    }
    immature = None
    if reading.immature:
        first, last = (
            wall_clock(datetime.fromtimestamp(at, query.zone)) for at in reading.immature
        )
        immature = first, last
    title = ", ".join(map(shown_name, options.logs))
    periods = query.grouping.periods if query.grouping else None
    period = (periods.seconds or periods.months * 28 * DAY) if periods else None
    given = [(name, text) for name, text in facts.items() if text]
    return Context(title, given, list(warnings_given), immature, period)
