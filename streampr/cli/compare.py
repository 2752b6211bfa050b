"""`streampr compare`."""

from streampr.analysis.comparison import compared
from streampr.analysis.summary import Summariser
from streampr.cli.messages import progress_bar, warn_if_bounds_are_wide
from streampr.cli.options import Confidence, Json, LogOptions, with_log_options
from streampr.inputs.errors import InputError
from streampr.render.json import to_json
from streampr.render.wording import comparison_facts


@with_log_options
def compare(options: LogOptions, confidence: Confidence = 0.95, json: Json = False) -> None:
    """Compare two models on the same rows: --score A --score B gives B's AP minus A's."""
    from streampr.cli.loading import input_files, selected, template, total_size
    from streampr.engine.folding import Means
    from streampr.render.terminal import print_facts

    scores, rate = options.score or [], options.negative_rate
    if len(scores) != 2:
        raise InputError("A comparison takes two columns of scores.", "Give --score A --score B.")
    if options.scheduler:
        raise InputError("A comparison runs on one machine.", "Leave out --scheduler.")
    summariser, files = Summariser(confidence, rate), input_files(options)
    with progress_bar(total_size(files)) as progress:
        means = Means(options.threads, options.memory, progress=progress)
        result = compared(
            files, scores, selected(options), means, template(options), rate, confidence
        )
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
