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
"""About a screen of them."""
_READING = "Each row is a true class, and each column the class that had the highest score."


def confusion_facts(result: Evaluation) -> Facts:
    if result.accuracy is None or result.macro_f1 is None:
        return []
    if _confusions_of(result) is None:
        return [("Accuracy", "unknown, as the state did not keep each row's highest score")]
    return [("Accuracy", ratio(result.accuracy)), ("Macro F1", ratio(result.macro_f1))]


def confusion_tables(result: Evaluation) -> list[TextTable]:
    """Return the confusion matrix or, if it is too wide, the commonest confusions."""
    confusions = _confusions_of(result)
    if confusions is None:
        return []
    if len(confusions.classes.labels) <= _MOST_IN_TEXT:
        return [_matrix_table(confusions)]
    return _mistakes_table(confusions)


def add_confusion(page: "Page", result: Evaluation) -> None:
    """Draw the matrix, in which a cell is the darker the more of its true class it holds."""
    confusions = _confusions_of(result)
    if confusions is None:
        return
    class_count = len(confusions.classes.labels)
    if class_count <= _MOST_DRAWN:
        matrix = confusions.matrix(0)
        totals = matrix.sum(axis=1, keepdims=True)
        shares = matrix / np.where(totals > 0, totals, 1)
        page.add_matrix(_matrix_table(confusions), shares)
    if class_count > _MOST_IN_TEXT:
        for table in _mistakes_table(confusions):
            page.add_table(table)


def _confusions_of(result: Evaluation) -> Confusions | None:
    """Return the result's own matrix, as that of the only group, or None if it is unknown."""
    measured, index = result.answers_and_index
    assert isinstance(measured, Evaluations)
    if measured.confusions is None or not measured.confusions.is_known[index]:
        return None
    if measured.curves.is_all_rows:
        return measured.confusions
    return measured.alone(index).confusions


def _matrix_table(confusions: Confusions) -> TextTable:
    names = key_names(confusions.classes.labels)
    figures = [columns.texts("True class", names)]
    for name, counts in zip(names, confusions.matrix(0).T, strict=True):
        figures.append(columns.masses(name, counts))
    return TextTable("Confusion matrix", figures, text_columns=1, notes=[_READING])


def _mistakes_table(confusions: Confusions) -> list[TextTable]:
    cells = confusions.cells
    mistakes = np.flatnonzero(cells.true != cells.predicted)
    commonest_first = np.argsort(-cells.mass[mistakes], kind="stable")
    commonest = mistakes[commonest_first[:_MOST_MISTAKES]]
    if not len(commonest):
        return []
    names = key_names(confusions.classes.labels)
    mass_by_class = weighted_counts(cells.true, cells.mass, 0)
    shares = share_of(cells.mass[commonest], mass_by_class[cells.true[commonest]])
    figures = [
        columns.categories("True class", cells.true[commonest], names),
        columns.categories("Taken for", cells.predicted[commonest], names),
        columns.masses("Rows", cells.mass[commonest]),
        columns.ratios("Share of the class", shares),
    ]
    return [TextTable("The commonest confusions", figures, text_columns=2)]
