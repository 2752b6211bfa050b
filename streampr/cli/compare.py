"""`streampr compare`."""

from streampr.analysis.summary import Summariser
from streampr.cli.messages import warn_about
from streampr.cli.options import Confidence, Json, LogOptions, with_log_options
from streampr.inputs.errors import InputError
from streampr.render.decisions import comparison_facts, comparisons_table
from streampr.render.json import to_json


@with_log_options
def compare(options: LogOptions, confidence: Confidence = 0.95, json: Json = False) -> None:
    """Compare two models on the same rows: --score A --score B gives B's AP minus A's."""
    from streampr.analysis.comparison import compared
    from streampr.cli.loading import query_of, running, template
    from streampr.render.terminal import print_facts, print_table

    scores, rate = options.score or [], options.negative_rate
    if len(scores) != 2:
        raise InputError("A comparison takes two columns of scores.", "Give --score A --score B.")
    summariser = Summariser(confidence, rate)
    with running(query_of(options), options) as query:
        result, counts = compared(query, scores, template(options), rate, confidence)
    for curve in result.curves:
        warn_about(curve, result.rows)
    summary = (
        summariser.of_comparison(result, scores, query.grouping.names if query.grouping else None)
        | counts
    )
    if json:
        print(to_json(summary))
        return
    print_facts(comparison_facts(summary))
    if "groups" in summary:
        print_table(comparisons_table(summary))
