"""Labels and scores that are given as two arrays, as scikit-learn's metrics take them."""

from typing import cast

from streampr.inputs.arrays import Array, as_array
from streampr.inputs.errors import InputError
from streampr.options import QuestionOptions


def log_of_arrays(
    labels: object, scores: object, options: QuestionOptions
) -> tuple[dict[str, Array], QuestionOptions]:
    """Return the two as a dict of columns, and the options that name those columns.

    A matrix has a column for each class, as that of `predict_proba` has. Of two columns the
    second is the score, unless the labels are a matrix too, or `pos_label` names a class.
    """
    label_array = _column_or_matrix(labels, "labels")
    score_array = _column_or_matrix(scores, "scores")
    if len(label_array) != len(score_array):
        raise InputError(f"There are {len(label_array):,} labels and {len(score_array):,} scores.")
    is_binary = label_array.ndim == 1 and options.get("pos_label") is None
    if is_binary and score_array.shape[1:] == (2,):
        score_array = score_array[:, 1]
    names = {"label": "label", "score" if score_array.ndim == 1 else "class_scores": "score"}
    return {"label": label_array, "score": score_array}, cast(QuestionOptions, names | options)


def _column_or_matrix(values: object, name: str) -> Array:
    array = as_array(values, name)
    if array.ndim not in (1, 2):
        raise InputError(
            f"With two arguments, the {name} must be an array with an entry for each row.",
            "To read a log, give it alone, and name its columns with `label=` and `score=`.",
        )
    return array[:, 0] if array.shape[1:] == (1,) else array
