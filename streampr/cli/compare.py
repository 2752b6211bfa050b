"""`streampr compare`."""

from streampr.analysis.summary import Summariser
from streampr.cli.messages import warn, warn_about
from streampr.cli.options import Confidence, Json, LogOptions, Plot, Report, with_log_options
from streampr.inputs.errors import InputError
from streampr.render.json import to_json


@with_log_options
def compare(
    options: LogOptions,
    confidence: Confidence = 0.95,
    plot: Plot = None,
    report: Report = None,
    json: Json = False,
) -> None:
    """Compare two models on the same rows: --score A --score B gives B's AP minus A's."""
    from streampr.analysis.comparison import compared
    from streampr.cli.context import context_of
    from streampr.cli.loading import query_of, running, template
    from streampr.cli.outputs import check_outputs, inputs_of
    from streampr.render.comparison import comparison_charts, comparison_facts, comparisons_table
    from streampr.render.plot import write_plot
    from streampr.render.report.commands import comparison_page
    from streampr.render.terminal import print_facts, print_table

    scores, rate = options.score or [], options.negative_rate
    if len(scores) != 2:
        raise InputError("A comparison takes two columns of scores.", "Give --score A --score B.")
    summariser, query = Summariser(confidence, rate), query_of(options)
    check_outputs({"--plot": plot, "--report": report}, inputs_of(query))
    if options.amount:
        warn("--amount has no effect here, as a comparison is of AP, which counts rows.")
    with running(query, options) as query:
        result, reading, band = compared(
            query, scores, template(options), rate, confidence, bool(plot or report)
        )
    for curve in result.curves:
        warn_about(curve, result.rows)
    grouping = query.grouping.names if query.grouping else None
    summary = summariser.of_comparison(result, scores, grouping) | reading.counts
    context = context_of(options, query, reading)
    if plot:
        write_plot(
            plot, context.line, [], comparison_charts(scores, result.curves, band, confidence)
        )
    if report:
        comparison_page(result, summary, band, context).write(report)
    if json:
        print(to_json(summary))
        return
    print_facts(comparison_facts(summary))
    if "groups" in summary:
        print_table(comparisons_table(summary))
