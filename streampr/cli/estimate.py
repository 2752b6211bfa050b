"""`streampr estimate`."""

from functools import partial
from typing import Annotated

from streampr.analysis.summary import Summariser
from streampr.cli.messages import warn_about
from streampr.cli.options import Confidence, Json, LogOptions, Report, flag, with_log_options
from streampr.cli.thresholds import parse_thresholds
from streampr.render.estimates import estimated_points_table, estimates_table, summary_facts
from streampr.render.json import to_json
from streampr.stats.estimates import Estimator

_own = partial(flag, panel="What to estimate")


@with_log_options
def estimate(
    options: LogOptions,
    reference: Annotated[
        list[str] | None,
        _own("--reference", "LOG|STATE", "Learn from this. The log then needs no labels."),
    ] = None,
    recent: Annotated[
        str | None, _own("--recent", "TIME", "Estimate the last 14d or so, and no older rows.")
    ] = None,
    thresholds: Annotated[
        str | None, _own("--thresholds", "LIST", "Estimate precision and recall at these.")
    ] = None,
    confidence: Confidence = 0.95,
    report: Report = None,
    json: Json = False,
) -> None:
    """Estimate AP on the rows whose labels have yet to come, from scores and from early labels."""
    from streampr.analysis.estimation import estimated
    from streampr.cli.context import context_of
    from streampr.cli.loading import logs_or_state, only_score, query_of, running, template
    from streampr.cli.outputs import check_outputs, inputs_of
    from streampr.render.report.commands import estimates_page
    from streampr.render.terminal import print_facts, print_table

    cuts = [] if thresholds is None else parse_thresholds(thresholds)
    summariser = Summariser(confidence, options.negative_rate, cuts)
    estimator = Estimator(cuts, confidence, options.negative_rate or 1.0)
    learnt_from = logs_or_state(reference, options) if reference else None
    query = query_of(options, score=only_score(options))
    references = learnt_from if isinstance(learnt_from, list) else []
    check_outputs({"--report": report}, inputs_of(query) + references)
    with running(query, options) as query:
        result, reading = estimated(query, learnt_from, recent, template(options, cuts), estimator)
    warn_about(result.settled, result.settled_rows)
    summary = summariser.of_estimates(result, query.grouping.names if query.grouping else None)
    if report:
        context = context_of(options, query, reading)
        estimates_page(result.settled, summary, confidence, context).write(report)
    if json:
        print(to_json(summary | reading.counts | {"confidence": confidence}))
        return
    print_facts(summary_facts(summary, confidence))
    if "groups" in summary:
        print_table(estimates_table(summary, confidence))
    if cuts:
        print_table(estimated_points_table(summary, confidence))
