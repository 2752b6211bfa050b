"""Graded labels, of which those from a grade up are positive."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import streampr
from streampr import ExactPR, GridPR, HistogramPR, InputError, RollingPR, evaluate

_rng = np.random.default_rng(0)
LOG = pd.DataFrame({"id": np.arange(2000), "label": _rng.integers(-1, 4, 2000)})
LOG["score"], LOG["other"] = _rng.normal(LOG.label, [[1], [2]]).round(2)
LOG["time"] = 1.7e9 + 900 * LOG.id
BINARY = LOG.assign(label=1 * (LOG.label >= 2))
EXPECTED = average_precision_score(BINARY.label, LOG.score)


@pytest.mark.parametrize("dtype", ["int8", "float32", "object"])
@pytest.mark.parametrize(
    "make",
    [
        ExactPR,
        HistogramPR,
        lambda **rule: GridPR(LOG.score, **rule),
        lambda **rule: RollingPR(2000, **rule),
    ],
)
def test_an_accumulator_counts_grades_from_the_lowest_positive_one_up(make, dtype):
    pr = make(min_label=2)
    pr.update(LOG.label[1:].astype(dtype).to_numpy(), LOG.score[1:].to_numpy())
    pr.update(int(LOG.label[0]), float(LOG.score[0]))
    assert pr.curve().average_precision == pytest.approx(EXPECTED)


def test_grades_of_zero_and_one_are_negative_even_in_a_batch_without_others():
    pr = ExactPR(min_label=2)
    for _ in range(2):
        pr.update(np.array([0, 1]), np.array([0.2, 0.7]))
    assert (pr.curve().positives, pr.curve().negatives) == (0, 4)


@pytest.mark.parametrize(
    ("question", "options"),
    [
        (streampr.evaluate, {"score": "score"}),
        (streampr.choose_threshold, {"score": "score"}),
        (streampr.check, {"score": "score", "min_ap": 0.5}),
        (streampr.compare, {"scores": ["score", "other"]}),
        (streampr.diagnose, {"score": "score", "time": "time"}),
        (streampr.estimate, {"score": "score", "time": "time", "maturity": "5d"}),
    ],
)
def test_every_question_answers_as_for_two_classes(question, options):
    assert question(LOG, min_label=2, **options).metrics() == question(BINARY, **options).metrics()


def test_grades_may_be_text_in_a_log_of_their_own(cli):
    LOG[["id", "score"]][100:].to_csv("run.csv", index=False)
    LOG[["id", "label"]].to_csv("grades.csv", index=False, float_format="%.1f")
    join = "--labels", "grades.csv", "--id", "id", "--unmatched", "missed"
    result = cli("eval", "run.csv", *join, "--min-label", 2, "--json").json
    assert result["missed_positives"] == BINARY.label[:100].sum()
    assert result["positives"] == BINARY.label.sum()


def test_a_middle_grade_can_be_ignored():
    rows = BINARY[LOG.label != 1]
    result = evaluate(LOG, score="score", min_label=2, ignore_label=1)
    assert result.average_precision == pytest.approx(
        average_precision_score(rows.label, rows.score)
    )


def test_a_state_keeps_its_lowest_positive_grade(folder):
    evaluate(LOG, score="score", min_label=2, save="state")
    assert evaluate("state", min_label=2).average_precision == pytest.approx(EXPECTED)
    with pytest.raises(InputError, match="not built with min label 3"):
        evaluate("state", min_label=3)
    with pytest.raises(InputError, match="min_label"):
        streampr.load("state").merge(ExactPR(min_label=1))
    with pytest.raises(InputError, match="other grades"):
        streampr.check(LOG, score="score", min_label=1, baseline="state", max_drop=0.1)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0, 1, 3], {}, "min_label="),
        (["2", "0", "high"], {"min_label": 2}, 'label "high" .* is no grade'),
        ([0, 1, 3], {"min_label": 2, "pos_label": 3}, "two ways"),
        ([0, 1, 3], {"min_label": float("nan")}, "finite number"),
    ],
)
def test_bad_grades_are_refused(labels, options, message):
    with pytest.raises(InputError, match=message):
        evaluate({"label": labels, "score": [0.1, 0.2, 0.3]}, **options)


def test_an_estimate_refuses_a_state_of_other_grades():
    state = streampr.replay(LOG, min_label=2)
    with pytest.raises(InputError, match="other grades"):
        streampr.estimate(LOG[["score"]], reference=state, min_label=1)
    result = streampr.estimate(LOG[["score"]], reference=state, min_label=2)
    assert result.from_scores.average_precision == pytest.approx(EXPECTED, abs=0.02)
