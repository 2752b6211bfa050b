"""`objects.pickle` was written by release 0.1, from the worked example. It may never change."""

import pickle
from pathlib import Path

import pytest

from streampr import GroupedPR, InputError, Log, MulticlassPR
from tests.reference import assert_is_sklearn_curve, exact_ap
from tests.samples import AP, LABELS, SCORES


@pytest.fixture
def saved():
    return pickle.loads((Path(__file__).with_name("format-1") / "objects.pickle").read_bytes())


def test_results_and_options_load(saved):
    assert saved["log"] == Log("log.csv", delimiter=";")
    assert_is_sklearn_curve(saved["curve"], LABELS, SCORES)
    assert_is_sklearn_curve(saved["exact"].curve(), LABELS, SCORES)
    low, high = saved["binned_curve"].average_precision_bounds
    assert low < exact_ap([n % 3 == 0 for n in range(100)], range(100)) < high
    assert saved["comparison"].difference == pytest.approx(AP - exact_ap(LABELS, SCORES[::-1]))
    assert (saved["point"].tp, saved["verdict"].status, saved["recent"].pending) == (4, "passed", 2)
    assert (type(saved["error"]), str(saved["error"])) == (InputError, "Cause. Remedy.")
    for value in saved.values():
        assert type(pickle.loads(pickle.dumps(value))) is type(value), repr(value)


def test_groups_and_classes_from_two_passes_load(saved):
    groups, classes = saved["recounted_groups"], saved["recounted_classes"]
    assert isinstance(groups, GroupedPR)
    assert isinstance(classes, MulticlassPR)
    for pr in (groups, groups["a"], groups["1.0"], classes[1]):
        assert pr.curve().average_precision == pytest.approx(AP)
