"""`streampr compare`."""

from streampr.analysis.summary import Summariser
from streampr.cli.messages import warn_if_bounds_are_wide
from streampr.cli.options import Confidence, Json, LogOptions, with_log_options
from streampr.inputs.errors import InputError
from streampr.render.json import to_json
from streampr.render.wording import comparison_facts


@with_log_options
def compare(options: LogOptions, confidence: Confidence = 0.95, json: Json = False) -> None:
    """Compare two models on the same rows: --score A --score B gives B's AP minus A's."""
    from streampr.analysis.comparison import compared
    from streampr.cli.loading import query_of, running, template
    from streampr.render.terminal import print_facts

    scores, rate = options.score or [], options.negative_rate
    if len(scores) != 2:
        raise InputError("A comparison takes two columns of scores.", "Give --score A --score B.")
    summariser = Summariser(confidence, rate)
    with running(query_of(options), options) as query:
        result = compared(query, scores, template(options), rate, confidence)
    warn_if_bounds_are_wide(*result.curves)

    models = [
        {"score": name} | summariser.of_curve(curve, result.rows, result.skipped)
        for name, curve in zip(scores, result.curves, strict=True)
    ]
    if json:
        figures = {name: value for name, value in vars(result).items() if name != "curves"}
        print(to_json(figures | {"confidence": confidence, "models": models}))
    else:
        print_facts(comparison_facts(result, models, confidence))
