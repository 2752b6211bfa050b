"""`streampr threshold`."""

from typing import Annotated

from streampr.analysis.curves import single_curve
from streampr.analysis.summary import Summariser
from streampr.cli.messages import warn_about
from streampr.cli.options import Json, LogOptions, flag, with_log_options
from streampr.curves.choice import Goal
from streampr.render.decisions import choices_table, point_facts
from streampr.render.json import to_json
from streampr.render.wording import count_facts


@with_log_options
def threshold(
    options: LogOptions,
    min_precision: Annotated[
        float | None, flag("--min-precision", "X", "The most recall at this precision or more.")
    ] = None,
    min_recall: Annotated[
        float | None, flag("--min-recall", "X", "The most precision at this recall or more.")
    ] = None,
    max_flagged: Annotated[
        float | None, flag("--max-flagged", "N", "Flag no more rows, or weight, than this.")
    ] = None,
    fp_cost: Annotated[
        float | None, flag("--fp-cost", "X", "The least total cost, at this for a false alarm...")
    ] = None,
    fn_cost: Annotated[
        float | None, flag("--fn-cost", "X", "...and this for a missed positive.")
    ] = None,
    beta: Annotated[float | None, flag("--beta", "X", "The best F-beta.")] = None,
    confidence: Annotated[
        float | None,
        flag("--confidence", "LEVEL", "Hold a minimum at the lower end of its interval."),
    ] = None,
    json: Json = False,
) -> None:
    """Choose a threshold: the one with the best F1, unless another goal is given."""
    from streampr.cli.loading import accumulate, only_score, query_of
    from streampr.engine.accumulate import Needs
    from streampr.render.terminal import print_facts, print_table

    goal = Goal(min_precision, min_recall, max_flagged, fp_cost, fn_cost, beta, confidence)
    summariser = Summariser(confidence or 0.95, options.negative_rate)
    query = query_of(options, score=only_score(options))
    pr, counts = accumulate(options, query, Needs(every_point=goal.fills_budget))
    warn_about(single_curve(pr, options.negative_rate), pr.rows)
    summary = summariser.choose(pr, goal, by_group=query.grouping is not None) | counts
    if json:
        print(to_json(summary))
        return
    print_facts([*count_facts(summary), *point_facts(summary, summariser.confidence)])
    if "groups" in summary:
        print_table(choices_table(summary))
