"""`streampr threshold`."""

from functools import partial
from typing import Annotated

from streampr.analysis.budgets import choose_by_period
from streampr.analysis.curves import single_curve
from streampr.analysis.summary import Summariser
from streampr.cli.messages import warn_about
from streampr.cli.options import Json, LogOptions, flag, with_log_options
from streampr.curves.choice import Goal
from streampr.inputs.errors import InputError, shown
from streampr.render.decisions import choices_table, point_facts
from streampr.render.json import to_json
from streampr.render.wording import count_facts

_own = partial(flag, panel="The goal")


@with_log_options
def threshold(
    options: LogOptions,
    min_precision: Annotated[
        float | None, _own("--min-precision", "X", "The most recall at this precision or more.")
    ] = None,
    min_recall: Annotated[
        float | None, _own("--min-recall", "X", "The most precision at this recall or more.")
    ] = None,
    max_flagged: Annotated[
        str | None, _own("--max-flagged", "N", "Flag no more than this, or as 500/1d for each day.")
    ] = None,
    fp_cost: Annotated[
        float | None, _own("--fp-cost", "X", "The least total cost, at this for a false alarm...")
    ] = None,
    fn_cost: Annotated[
        float | None, _own("--fn-cost", "X", "...and this for a miss, or a unit of its --amount.")
    ] = None,
    beta: Annotated[float | None, _own("--beta", "X", "The best F-beta.")] = None,
    confidence: Annotated[
        float | None,
        _own("--confidence", "LEVEL", "Hold a minimum at the lower end of its interval."),
    ] = None,
    json: Json = False,
) -> None:
    """Choose a threshold: the one with the best F1, unless another goal is given."""
    from streampr.cli.loading import accumulate, only_score, query_of
    from streampr.engine.accumulate import Needs
    from streampr.render.terminal import print_facts, print_table

    most, period = _budget(max_flagged, options)
    goal = Goal(min_precision, min_recall, most, fp_cost, fn_cost, beta, confidence)
    summariser = Summariser(confidence or 0.95, options.negative_rate)
    query = query_of(options, score=only_score(options), every=period or options.every)
    needs = Needs(to_merge=bool(period and options.by), every_point=goal.fills_budget)
    pr, reading = accumulate(options, query, needs)
    warn_about(single_curve(pr, options.negative_rate), pr.rows)
    if period:
        summary = choose_by_period(summariser, pr, goal) | reading.counts
    else:
        summary = summariser.choose(pr, goal, by_group=query.grouping is not None) | reading.counts
    if json:
        print(to_json(summary))
        return
    print_facts([*count_facts(summary), *point_facts(summary, summariser.confidence)])
    if "groups" in summary:
        print_table(choices_table(summary, most is not None))


def _budget(text: str | None, options: LogOptions) -> tuple[float | None, str | None]:
    """Return the number in `--max-flagged`, and its period if it has one."""
    if text is None:
        return None, None
    number, slash, period = text.partition("/")
    try:
        most = float(number)
    except ValueError:
        most = None
    if most is None or (slash and not period.strip()):
        raise InputError(
            f"--max-flagged {shown(text)} is no budget.", "Give one such as 500 or 500/1d."
        )
    if period and options.every:
        raise InputError(
            "A budget for each period has one threshold for all of them.", "Leave out `every=`."
        )
    return most, period or None
