"""`streampr check`."""

from functools import partial
from typing import Annotated

from streampr.accumulators.saving import load
from streampr.analysis.curves import single_curve
from streampr.analysis.gate import Requirements
from streampr.analysis.summary import Summariser
from streampr.cli.messages import warn_about
from streampr.cli.options import Json, LogOptions, flag, with_log_options
from streampr.inputs.numbers import as_threshold
from streampr.render.decisions import check_table, verdict_facts
from streampr.render.json import to_json
from streampr.render.wording import count_facts

_ENDINGS = {
    "passed": (0, "Passed"),
    "failed": (1, "Failed"),
    "undecided": (3, "Too little data to judge"),
}


class Verdict(Exception):
    """Ends the program with the status of a check. Nothing else may end it with 1."""

    def __init__(self, status: int) -> None:
        self.status = status


_own = partial(flag, panel="Requirements")


@with_log_options
def check(
    options: LogOptions,
    min_ap: Annotated[float | None, _own("--min-ap", "X", "Require this AP.")] = None,
    threshold: Annotated[
        float | None, _own("--threshold", "T", "Flag score >= T, for the next two.")
    ] = None,
    min_precision: Annotated[
        float | None, _own("--min-precision", "X", "Require this precision there.")
    ] = None,
    min_recall: Annotated[
        float | None, _own("--min-recall", "X", "Require this recall there.")
    ] = None,
    baseline: Annotated[
        str | None, _own("--baseline", "STATE", "A state saved by eval --save, for the next.")
    ] = None,
    max_drop: Annotated[
        float | None, _own("--max-drop", "X", "Require AP no more than this below the baseline's.")
    ] = None,
    min_positives: Annotated[
        int | None, _own("--min-positives", "N", "Judge nothing on fewer positive rows.")
    ] = None,
    confidence: Annotated[
        float | None, _own("--confidence", "LEVEL", "Pass or fail only what the data show.")
    ] = None,
    json: Json = False,
) -> None:
    """Gate a model: exit 0 if it meets the requirements, 1 if not, 3 for too little data."""
    from streampr.cli.loading import accumulate, only_score, query_of
    from streampr.engine.accumulate import Needs
    from streampr.render.terminal import print_facts, print_table

    earlier = None if baseline is None else load(baseline)
    requirements = Requirements(
        min_ap, threshold, min_precision, min_recall, earlier, max_drop, min_positives, confidence
    )
    summariser = Summariser(confidence or 0.95, options.negative_rate)
    cuts = [] if threshold is None else [as_threshold(threshold)]
    query = query_of(options, score=only_score(options))
    pr, reading = accumulate(options, query, Needs(cuts))
    result = requirements.judge(pr, options.negative_rate, by_group=query.grouping is not None)
    curve = single_curve(pr, options.negative_rate)
    warn_about(curve, pr.rows)
    summary = summariser.of_check(result, pr, curve) | reading.counts

    status, words = _ENDINGS[result.status]
    if json:
        print(to_json(summary))
    else:
        print_facts([("Result", words), *count_facts(summary), *verdict_facts(summary)])
        print_table(check_table(summary))
    raise Verdict(status)
