import pytest
from sklearn.metrics import average_precision_score

from streampr import ExactPR, GridPR, HistogramPR, InputError, MulticlassPR, check
from tests.samples import filled, model

PERFECT, BARREN = filled(ExactPR(), [1, 0], [0.9, 0.1]), filled(ExactPR(), [0], [0.5])


@pytest.mark.parametrize(
    ("requirements", "status"),
    [
        ({"min_ap": 5 / 6}, "passed"),
        ({"min_ap": 0.834}, "failed"),
        ({"threshold": 0.25, "min_precision": 2 / 3, "min_recall": 0.8}, "passed"),
        ({"threshold": 0.25, "min_precision": 0.7, "min_recall": 0.8}, "failed"),
        ({"threshold": 0.99, "min_precision": 0}, "undecided"),
        ({"threshold": 0.99, "min_precision": 0, "min_recall": 0.1}, "failed"),
        ({"baseline": PERFECT, "max_drop": 0.17}, "passed"),
        ({"baseline": PERFECT, "max_drop": 0.16}, "failed"),
        ({"baseline": BARREN, "max_drop": 1}, "undecided"),
        ({"min_ap": 0.5, "min_positives": 5}, "passed"),
        ({"min_ap": 0.99, "min_positives": 6}, "undecided"),
    ],
)
def test_the_worked_example_is_judged(requirements, status):
    weights = None if "baseline" in requirements else 1000
    result = check(filled(ExactPR(), weights=weights), **requirements)
    assert (result.status, bool(result)) == (status, status == "passed")


def test_nan_never_passes():
    assert check(BARREN, min_ap=0, min_positives=0).status == "undecided"


def test_a_binned_result_passes_only_if_its_lower_bound_does():
    labels, scores = model(5000)
    pr, exact = filled(HistogramPR(2), labels, scores), filled(ExactPR(), labels, scores)
    assert not check(pr, min_ap=pr.curve().average_precision - 1e-9)
    assert check(pr, min_ap=average_precision_score(labels, scores) - 0.2)
    assert not check(exact, baseline=pr, max_drop=1e-9)


def test_a_threshold_inside_a_bin_passes_or_fails_only_if_every_order_in_it_would():
    # The true precision at 0.3 is 1/2, though the bins above it alone give 1.
    pr = filled(GridPR([0.5]), [1, 0, 1], [0.9, 0.4, 0.1])
    assert check(pr, threshold=0.3, min_precision=0.6).status == "undecided"
    assert check(pr, threshold=0.3, min_precision=0.5).status == "passed"
    pr.update(0, 0.9)
    assert check(pr, threshold=0.3, min_precision=0.7).status == "failed"


@pytest.mark.parametrize(
    ("pr", "requirements"),
    [
        (PERFECT, {}),
        (PERFECT, {"min_ap": 80}),
        (PERFECT, {"min_ap": float("nan")}),
        (PERFECT, {"min_precision": 0.5}),
        (PERFECT, {"min_ap": 0.5, "threshold": 0.5}),
        (PERFECT, {"max_drop": 0.1}),
        (MulticlassPR(2), {"threshold": 0.5, "min_recall": 0.5}),
    ],
)
def test_a_check_that_could_not_fail_is_refused(pr, requirements):
    with pytest.raises(InputError):
        check(pr, **requirements)
