"""`streampr diagnose`."""

import textwrap
from typing import Annotated

from streampr.analysis.summary import Summariser
from streampr.cli.messages import warn_about
from streampr.cli.options import Confidence, Json, LogOptions, flag, with_log_options
from streampr.inputs.errors import printable
from streampr.render.json import to_json
from streampr.render.wording import count_facts, summary_average_precision


@with_log_options
def diagnose(
    options: LogOptions,
    depth: Annotated[
        int, flag("--depth", "N", "The most --by columns in one slice (default 2).")
    ] = 2,
    min_change: Annotated[
        float, flag("--min-change", "X", "Hide smaller effects on AP (default 0.005).")
    ] = 0.005,
    confidence: Confidence = 0.95,
    plot: Annotated[
        str | None, flag("--plot", "FILE", "Each change over time, as .png or .svg.")
    ] = None,
    json: Json = False,
) -> None:
    """Find since when and for whom AP has changed, and which slices the model is weak on."""
    from streampr.analysis.diagnosis.diagnose import diagnosed
    from streampr.cli.loading import files_of, only_score, query_of, running, template
    from streampr.cli.outputs import check_outputs
    from streampr.render.diagnosis import sentences, weak_table, write_changes
    from streampr.render.terminal import print_facts, print_table

    summariser = Summariser(confidence, options.negative_rate)
    query = query_of(options, score=only_score(options))
    inputs = files_of(query.source) + files_of(query.labels or query.positives)
    check_outputs({"--plot": plot}, inputs)
    with running(query, options) as query:
        result, counts = diagnosed(
            query, depth, min_change, template(options), options.negative_rate, confidence
        )
    warn_about(result.curve, result.rows)
    summary = summariser.of_diagnosis(result) | counts
    if plot:
        write_changes(summary, plot)
    if json:
        print(to_json(summary))
        return
    value = summary_average_precision(summary, confidence)
    print_facts([*count_facts(summary), ("Average precision", value)])
    for paragraph in sentences(summary):
        print(f"\n{textwrap.fill(printable(paragraph), 100, break_on_hyphens=False)}")
    if summary["weak"]:
        print_table(weak_table(summary))
    elif query.by:
        print("\nNo slice is clearly weaker than the rest.")
