"""Labels and scores that are given as two arrays, as scikit-learn's metrics take them.

`evaluate(labels, scores)` turns the arrays into a log here, and then reads it like any other log.
"""

from typing import cast

from streampr.inputs.arrays import Array, as_array
from streampr.inputs.errors import InputError
from streampr.options import QuestionOptions


def log_of_arrays(
    labels: object, scores: object, options: QuestionOptions
) -> tuple[dict[str, Array], QuestionOptions]:
    """Return the arrays as a dict of columns, and the options with those columns' names added.

    A matrix of scores has a column for each class, as the result of `predict_proba` has. If it has
    two columns, only the second is kept, as the score of the positive class. Both are kept if the
    labels are a matrix too, or if `pos_label` names a class.
    """
    label_array = _as_column_or_matrix(labels, "labels")
    score_array = _as_column_or_matrix(scores, "scores")
    if len(label_array) != len(score_array):
        raise InputError(
            f"There are {len(label_array):,} labels and {len(score_array):,} scores.",
            "Give a label and a score for each row.",
        )

    has_two_columns = score_array.shape[1:] == (2,)
    if has_two_columns and label_array.ndim == 1 and options.get("pos_label") is None:
        score_array = score_array[:, 1]

    log = {"label": label_array, "score": score_array}
    score_option = "score" if score_array.ndim == 1 else "class_scores"
    column_options = {"label": "label", score_option: "score"}
    return log, cast(QuestionOptions, column_options | options)


def _as_column_or_matrix(values: object, name: str) -> Array:
    """Return an array with one or two axes. A matrix of a single column loses its second axis."""
    array = as_array(values, name)
    if array.ndim not in (1, 2):
        raise InputError(
            f"With two arguments, the {name} must be an array with an entry for each row.",
            "To read a log, give it alone, and name its columns with `label=` and `score=`.",
        )
    has_one_column = array.shape[1:] == (1,)
    return array[:, 0] if has_one_column else array
