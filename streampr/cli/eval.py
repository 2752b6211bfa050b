"""`streampr eval`."""

from functools import partial
from typing import Annotated, Any

from streampr.analysis.summary import Evaluation, Summariser
from streampr.cli.messages import warn, warn_about
from streampr.cli.options import (
    Confidence,
    Json,
    LogOptions,
    Plot,
    Report,
    flag,
    group_flag,
    with_log_options,
    write_flag,
)
from streampr.cli.thresholds import parse_thresholds
from streampr.curves.curve import Curve
from streampr.inputs.errors import InputError
from streampr.render import wording
from streampr.render.json import to_json
from streampr.render.plot import MOST_CURVES, write_plot
from streampr.render.report.page import Context
from streampr.render.trends import trend_chart

_own = partial(flag, panel="A table of thresholds")


@with_log_options
def evaluate(
    options: LogOptions,
    thresholds: Annotated[
        str | None,
        _own("--thresholds", "LIST", "Tabulate a range such as 0:0.9:0.1, or a comma list."),
    ] = None,
    exclusive: Annotated[
        bool, _own("--exclusive", None, "In that table, flag score > threshold, not >=.")
    ] = False,
    confidence: Confidence = 0.95,
    class_scores: Annotated[
        str | None,
        group_flag("--class-scores", "COLUMNS", "Each class's scores: A,B, cat=A,dog=B or a list."),
    ] = None,
    multilabel: Annotated[
        bool, group_flag("--multilabel", None, "Read a label such as cat|dog as a list of tags.")
    ] = False,
    curve: Annotated[
        str | None, write_flag("--curve", "FILE", "The curve's points, as .csv or .parquet.")
    ] = None,
    table: Annotated[
        str | None, write_flag("--table", "FILE", "The groups or classes, as .csv or .parquet.")
    ] = None,
    plot: Plot = None,
    report: Report = None,
    save: Annotated[
        str | None, write_flag("--save", "STATE", "The state, to merge or evaluate later.")
    ] = None,
    json: Json = False,
) -> None:
    """Print the precision-recall curve and average precision (AP) of prediction logs."""
    # Commands import pyarrow's users only when they run, so that --help is quick.
    from streampr.cli.context import context_of
    from streampr.cli.loading import accumulate, files_of, only_score, query_of
    from streampr.cli.outputs import check_outputs, inputs_of
    from streampr.engine.accumulate import Needs

    if exclusive and thresholds is None:
        raise InputError("--exclusive applies to the table of --thresholds, which is not given.")
    cuts = [] if thresholds is None else parse_thresholds(thresholds)
    summariser = Summariser(confidence, options.negative_rate, cuts, not exclusive)
    label = options.label
    query = query_of(
        options,
        score=only_score(options),
        label=label.split(",") if class_scores and label and "," in label else label,
        multilabel=multilabel,
        class_scores=_class_scores(class_scores),
    )
    files = files_of(query.source)
    if table and not (query.grouping or class_scores or any(file.is_state for file in files)):
        raise InputError("--table needs groups or classes.", "Give --by, --time or --class-scores.")
    outputs = {"--curve": curve, "--table": table, "--plot": plot, "--report": report}
    check_outputs(outputs | {"--save": save}, inputs_of(query))

    pr, reading = accumulate(options, query, Needs(cuts, save is not None, bool(curve or report)))
    result = summariser.evaluate(pr)
    result.summary.update(reading.counts)
    if not result.curve.positives:
        warn("There are no positives, so AP and recall are undefined.")
    if save and options.negative_rate:
        warn("The state holds the counts as sampled: give --negative-rate whenever it is read.")
    warn_about(result.curve, pr.rows, result.parts)

    _write_tables(result, curve, table)
    if plot or report:
        _write_pictures(result, context_of(options, query, reading), plot, report)
    # The state is written last, so that a run that fails can be repeated without counting its logs
    # twice. Nothing is printed before, as a reader such as `head` may close the pipe.
    if save:
        pr.save(save)
    _print(result, json)


def _class_scores(text: str | None) -> Any:
    from streampr.columns.labels import typed

    if text is None:
        return None
    items = [item.strip() for item in text.split(",")]
    if not all("=" in item for item in items):
        return items
    pairs = [item.split("=", 1) for item in items]
    columns = {typed(label.strip()): column for label, column in pairs}
    if len(columns) < len(pairs):
        raise InputError("--class-scores names a label twice.")
    return columns


def _write_tables(result: Evaluation, curve: str | None, table: str | None) -> None:
    from streampr.render import tables

    if table:
        if not result.summary.keys() & {"groups", "classes"}:
            raise InputError("--table needs groups or classes, and the state has none.")
        tables.write_table(tables.part_columns(result.summary), table)
    if curve:
        tables.write_table(result.curve.to_arrow(), curve)


def _write_pictures(
    result: Evaluation, context: Context, plot: str | None, report: str | None
) -> None:
    from streampr.render.report.commands import evaluation_page

    if plot:
        named = zip(wording.part_names(result.summary), result.parts, strict=True)
        worst = sorted(named, key=lambda part: _at_best(part[1]))[:MOST_CURVES]
        whole = f"All {len(result.parts):,}, pooled" if result.parts else ""
        whole += f" ({len(result.parts) - len(worst):,} not drawn)" * (
            len(result.parts) > len(worst)
        )
        trend = trend_chart(result.summary, context.immature, context.period)
        write_plot(plot, context.line, [(whole, result.curve), *worst], [trend] if trend else [])
    if report:
        evaluation_page(result, context).write(report)


def _at_best(curve: Curve) -> float:
    """Return the top of AP's interval, by which a small group is not the worst through chance."""
    return curve.average_precision_interval()[1] if curve.positives else 2.0


def _print(result: Evaluation, json: bool) -> None:
    if json:
        print(to_json(result.summary))
        return
    from streampr.render import terminal

    terminal.print_facts(wording.summary_facts(result.summary))
    if "groups" in result.summary and "classes" in result.summary:
        terminal.print_table(wording.macro_table(result.summary))
    if result.parts:
        terminal.print_table(wording.parts_table(result.summary))
    else:
        terminal.print_plot(result.curve)
    if "points" in result.summary:
        terminal.print_table(wording.points_table(result.summary))
