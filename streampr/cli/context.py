"""What a picture or a report says of where its figures came from."""

from datetime import datetime
from typing import Any

from streampr.cli.messages import warnings_given
from streampr.cli.options import LogOptions
from streampr.engine.query import Query
from streampr.engine.scan import Reading
from streampr.render.charts import wall_clock
from streampr.render.report.page import Context
from streampr.storage import shown_name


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
        "Where": query.where,
        "Since": options.since,
        "Until": options.until,
        "As of": options.as_of,
        "Maturity": options.maturity,
        "Time zone": options.timezone,
    }
    immature = None
    if reading.immature:
        first, last = (
            wall_clock(datetime.fromtimestamp(at, query.zone)) for at in reading.immature
        )
        immature = first, last
    title = ", ".join(map(shown_name, options.logs))
    return Context(title, [(k, v) for k, v in facts.items() if v], list(warnings_given), immature)
