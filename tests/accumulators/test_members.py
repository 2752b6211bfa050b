"""An accumulator shows its users only what they call."""

import pytest

from streampr import (
    ExactPR,
    GridPR,
    GroupedPR,
    HistogramPR,
    MulticlassPR,
    MultilabelPR,
    RollingPR,
    WindowedPR,
)

VERBS = {"update", "merge", "curve", "reset", "copy", "save"}
FACTS = {"rows", "skipped", "classes", "origin"}
OF_CONTAINERS = {"keys", "items", "total", "plot", "to_arrow"}
MEANS = {"mean_average_precision", "mean_precision_at_k", "mean_recall_at_k"}


@pytest.mark.parametrize(
    ("accumulator", "further"),
    [
        (ExactPR(), set()),
        (HistogramPR(), set()),
        (GridPR([0.5]), set()),
        (RollingPR(10), {"at"}),
        (GroupedPR(ExactPR()), OF_CONTAINERS | MEANS),
        (MulticlassPR(3), OF_CONTAINERS | {"mean_average_precision"}),
        (MultilabelPR(3), OF_CONTAINERS | {"mean_average_precision"}),
        (WindowedPR("1d"), OF_CONTAINERS | {"advance", "dropped"}),
    ],
)
def test_an_accumulator_shows_only_what_users_call(accumulator, further):
    shown = {name for name in dir(accumulator) if not name.startswith("_")}
    assert shown == VERBS | FACTS | further
