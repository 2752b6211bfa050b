"""`objects.pickle` was written by release 0.1, from the worked example. It may never change."""

import pickle
from pathlib import Path

import pyarrow as pa
import pytest

from streampr import GroupedPR, MulticlassPR, replay
from tests.reference import assert_is_sklearn_curve, exact_ap
from tests.samples import AP, LABELS, SCORES

NOT_DATA = {"Log", "Comparison", "CheckResult", "Requirement", "OperatingPoint"}
NOT_DATA |= {"Recent", "RecentPoint", "InputError"}


class StandIn:
    def __init__(self, *_):
        pass


class Unpickler(pickle.Unpickler):
    """The file also holds options, results and an error, whose classes may move or go."""

    def find_class(self, module, name):
        return StandIn if name in NOT_DATA else super().find_class(module, name)


@pytest.fixture
def saved():
    with (Path(__file__).with_name("format-1") / "objects.pickle").open("rb") as file:
        return Unpickler(file).load()


def test_curves_and_accumulators_load(saved):
    assert_is_sklearn_curve(saved["curve"], LABELS, SCORES)
    assert_is_sklearn_curve(saved["exact"].curve(), LABELS, SCORES)
    low, high = saved["binned_curve"].average_precision_bounds
    assert low < exact_ap([n % 3 == 0 for n in range(100)], range(100)) < high
    for value in saved.values():
        assert type(pickle.loads(pickle.dumps(value))) is type(value), repr(value)


def test_groups_and_classes_from_two_passes_load(saved):
    groups, classes = saved["recounted_groups"], saved["recounted_classes"]
    assert isinstance(groups, GroupedPR)
    assert isinstance(classes, MulticlassPR)
    for pr in (groups, groups["a"], groups["1.0"], classes[1]):
        assert pr.curve().average_precision == pytest.approx(AP)


def test_keys_and_ids_in_their_earlier_spelling_still_meet_their_rows(saved):
    pr = replay(pa.table({"g": [1], "label": [1], "score": [0.5]}), by="g", into=saved["groups"])
    assert (len(pr), pr["1.0"].rows, pr[1].rows) == (2, 1001, 1001)
    monitor = saved["monitor"]  # The id "7.0" waits in it, in the group "1.0".
    monitor.label("7.0", 1)
    monitor.predict(["8.0", " 9"], [0.9, 0.9], times=1, groups=1)
    monitor.label([8, "9.00"], 1)
    assert (monitor.groups, monitor.recent(1.0).labelled, monitor.waiting) == (["1.0"], 3, 4)
