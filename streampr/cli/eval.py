"""`streampr eval`."""

from pathlib import Path
from typing import Annotated

from streampr.cli.messages import warn, warn_if_bounds_are_wide
from streampr.cli.options import Json, LogOptions, flag, with_log_options
from streampr.cli.thresholds import parse_thresholds
from streampr.inputs.errors import InputError


@with_log_options
def evaluate(
    options: LogOptions,
    thresholds: Annotated[
        str | None,
        flag("--thresholds", "LIST", "Tabulate a range such as 0:0.9:0.1, or a comma list."),
    ] = None,
    exclusive: Annotated[
        bool, flag("--exclusive", None, "In that table, flag score > threshold, not >=.")
    ] = False,
    curve_file: Annotated[
        Path | None, flag("--curve", "FILE", "Write the curve's points as .csv or .parquet.")
    ] = None,
    save: Annotated[
        Path | None, flag("--save", "STATE", "Save the state, to merge or evaluate later.")
    ] = None,
    json: Json = False,
) -> None:
    """Print the precision-recall curve and average precision (AP) of prediction logs."""
    # Commands import what does the work only when they run, so that --help is quick.
    from streampr.analysis.summary import summarise
    from streampr.cli.loading import accumulate, input_files
    from streampr.cli.outputs import check_outputs
    from streampr.render import tables, terminal
    from streampr.render.json import to_json

    if exclusive and thresholds is None:
        raise InputError("--exclusive applies to the table of --thresholds, which is not given.")
    cuts = [] if thresholds is None else parse_thresholds(thresholds)
    files = input_files(options)
    check_outputs({"--curve": curve_file, "--save": save}, files)

    pr = accumulate(options, files, cuts)
    curve = pr.curve()
    summary = summarise(curve, pr.rows, pr.skipped, cuts, not exclusive)
    if not curve.positives:
        warn("There are no positives, so AP and recall are undefined.")
    warn_if_bounds_are_wide(curve)

    if curve_file:
        tables.write_table(tables.curve_columns(curve), curve_file)
    if save:  # Last, so that a run that fails can be repeated without counting its logs twice.
        pr.save(save)
    if json:
        print(to_json(summary))
        return
    terminal.print_facts(terminal.summary_facts(summary))
    terminal.print_plot(curve)
    if cuts:
        terminal.print_points(summary["points"])
