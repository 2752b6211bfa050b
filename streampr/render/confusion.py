"""How the class with each row's highest score is shown against the row's true class."""

from typing import TYPE_CHECKING

import numpy as np

from streampr.analysis.confusion import Confusions
from streampr.analysis.evaluated import Evaluation, Evaluations
from streampr.curves.point import share_of
from streampr.curves.segments import weighted_counts
from streampr.render import columns
from streampr.render.figures import ratio
from streampr.render.tables import TextTable, key_names
from streampr.render.wording import Facts

if TYPE_CHECKING:
    from streampr.render.report.page import Page

_MOST_IN_TEXT = 12
_MOST_DRAWN = 60
"""With more classes than these, a matrix is too wide, and the commonest mistakes are listed."""
_MOST_MISTAKES = 20
_READING = "Each row is a true class, and each column the class that had the highest score."


def confusion_facts(result: Evaluation) -> Facts:
    if result.accuracy is None or result.macro_f1 is None:
        return []
    if _known(result) is None:
        return [("Accuracy", "unknown, as the state did not keep each row's highest score")]
    return [("Accuracy", ratio(result.accuracy)), ("Macro F1", ratio(result.macro_f1))]


def confusion_tables(result: Evaluation) -> list[TextTable]:
    if (known := _known(result)) is None:
        return []
    is_small = len(known.classes.labels) <= _MOST_IN_TEXT
    return [_matrix_table(known)] if is_small else _mistakes_table(known)


def add_confusion(page: "Page", result: Evaluation) -> None:
    """Draw the matrix, in which a cell is the darker the more of its true class it holds."""
    if (known := _known(result)) is None:
        return
    count = len(known.classes.labels)
    if count <= _MOST_DRAWN:
        matrix = known.matrix(0)
        totals = matrix.sum(axis=1, keepdims=True)
        page.add_matrix(_matrix_table(known), matrix / np.where(totals > 0, totals, 1))
    for table in _mistakes_table(known) if count > _MOST_IN_TEXT else ():
        page.add_table(table)


def _known(result: Evaluation) -> Confusions | None:
    """Return the result's own matrix, as that of the only group."""
    measured, index = result.own_row
    assert isinstance(measured, Evaluations)
    if measured.confusions is None or not measured.confusions.is_known[index]:
        return None
    return measured.confusions if measured.curves.is_all_rows else measured.alone(index).confusions


def _matrix_table(confusions: Confusions) -> TextTable:
    names = key_names(confusions.classes.labels)
    counts = map(columns.masses, names, confusions.matrix(0).T)
    return TextTable(
        "Confusion matrix", [columns.texts("True class", names), *counts], 1, [_READING]
    )


def _mistakes_table(confusions: Confusions) -> list[TextTable]:
    cells = confusions.cells
    mistakes = np.flatnonzero(cells.true != cells.predicted)
    commonest = mistakes[np.argsort(-cells.mass[mistakes], kind="stable")[:_MOST_MISTAKES]]
    if not len(commonest):
        return []
    names = key_names(confusions.classes.labels)
    of_true_class = weighted_counts(cells.true, cells.mass, 0)[cells.true[commonest]]
    figures = [
        columns.named("True class", cells.true[commonest], names),
        columns.named("Taken for", cells.predicted[commonest], names),
        columns.masses("Rows", cells.mass[commonest]),
        columns.ratios("Share of the class", share_of(cells.mass[commonest], of_true_class)),
    ]
    return [TextTable("The commonest confusions", figures, text_columns=2)]
