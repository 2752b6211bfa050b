"""`streampr threshold`."""

from typing import Annotated

from streampr.analysis.gate import single_curve
from streampr.analysis.summary import Summariser
from streampr.cli.messages import warn_if_bounds_are_wide
from streampr.cli.options import Json, LogOptions, flag, with_log_options
from streampr.curves.choice import Goal
from streampr.render.json import to_json
from streampr.render.wording import point_facts, rows_fact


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
    from streampr.render.terminal import print_facts

    goal = Goal(min_precision, min_recall, max_flagged, fp_cost, fn_cost, beta, confidence)
    summariser = Summariser(confidence or 0.95, options.negative_rate)
    query = query_of(options, score=only_score(options))
    pr, _ = accumulate(options, query, Needs(every_point=goal.fills_budget))
    curve = single_curve(pr, options.negative_rate)
    warn_if_bounds_are_wide(curve)
    point = curve.choose(**vars(goal))

    result = summariser.of_point(curve, point) | {"flagged": point.tp + point.fp}
    if fp_cost is not None and fn_cost is not None:
        result["cost"] = fp_cost * point.fp + fn_cost * point.fn
    if json:
        counts = {"rows": pr.rows, "skipped": pr.skipped, "confidence": summariser.confidence}
        print(to_json(result | counts))
    else:
        print_facts([rows_fact(pr.rows, pr.skipped), *point_facts(result, summariser.confidence)])
