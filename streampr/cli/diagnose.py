"""`streampr diagnose`."""

import textwrap
from functools import partial
from typing import Annotated

from streampr.analysis.summary import Summariser
from streampr.cli.messages import warn, warn_about
from streampr.cli.options import Confidence, Json, LogOptions, Plot, Report, flag, with_log_options
from streampr.inputs.errors import printable
from streampr.render.json import to_json

_own = partial(flag, panel="The search")


@with_log_options
def diagnose(
    options: LogOptions,
    depth: Annotated[
        int, _own("--depth", "N", "The most --by columns in one slice (default 2).")
    ] = 2,
    min_change: Annotated[
        float, _own("--min-change", "X", "Hide smaller effects on AP (default 0.005).")
    ] = 0.005,
    confidence: Confidence = 0.95,
    plot: Plot = None,
    report: Report = None,
    json: Json = False,
) -> None:
    """Find since when and for whom AP has changed, and which slices the model is weak on."""
    from streampr.analysis.diagnosis.diagnose import daily_by_default, diagnosed
    from streampr.cli.context import context_of
    from streampr.cli.loading import only_score, query_of, running, template
    from streampr.cli.outputs import check_outputs, inputs_of
    from streampr.render.charts import Chart
    from streampr.render.diagnosis import change_charts, diagnosis_facts, sentences, weak_table
    from streampr.render.plot import write_plot
    from streampr.render.report.commands import diagnosis_page
    from streampr.render.terminal import print_facts, print_table

    summariser = Summariser(confidence, options.negative_rate)
    query = daily_by_default(query_of(options, score=only_score(options)))
    check_outputs({"--plot": plot, "--report": report}, inputs_of(query))
    if options.amount:
        warn("--amount has no effect here, as a diagnosis is of AP, which counts rows.")
    with running(query, options) as query:
        result, reading = diagnosed(
            query, depth, min_change, template(options), options.negative_rate, confidence
        )
    warn_about(result.curve, result.rows)
    summary = summariser.of_diagnosis(result) | reading.counts
    context = context_of(options, query, reading)
    if plot:
        charts = change_charts(summary, context.period) or [
            Chart(sentences(summary)[0], "", "", [])
        ]
        write_plot(plot, context.line, [], charts)
    if report:
        diagnosis_page(result.curve, summary, context).write(report)
    if json:
        print(to_json(summary))
        return
    print_facts(diagnosis_facts(summary))
    for paragraph in sentences(summary):
        print(f"\n{textwrap.fill(printable(paragraph), 100, break_on_hyphens=False)}")
    if summary["weak"]:
        print_table(weak_table(summary))
    elif query.by:
        print("\nNo slice is clearly weaker than the rest.")
