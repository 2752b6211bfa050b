"""A figure that is promised, and that few rows bear out, is judged by its interval."""

import re

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from streampr import check, choose_threshold, replay
from tests.samples import model

pytestmark = pytest.mark.filterwarnings("ignore:Few negatives were sampled")


def down_sampled(seed):
    """Return all rows, and a log that kept one negative in a hundred."""
    labels, scores = model(200_000, 0.002, seed, separation=2)
    kept = labels | (np.random.default_rng(seed + 100).random(len(labels)) < 0.01)
    return labels, scores, {"label": labels[kept], "score": scores[kept]}


def test_a_gate_on_down_sampled_negatives_seldom_passes_a_limit_above_the_truth():
    passed = 0
    for labels, scores, log in map(down_sampled, range(20)):
        limit = average_precision_score(labels, scores) + 0.01
        passed += check(log, negative_rate=0.01, min_ap=limit).status == "passed"
    assert passed <= 1


@pytest.mark.parametrize("is_state", [False, True])
def test_a_precision_that_is_chosen_on_down_sampled_negatives_holds_on_all_rows(is_state):
    missed = 0
    for labels, scores, log in map(down_sampled, range(20)):
        source = replay(log, negative_rate=0.01) if is_state else log
        options = {} if is_state else {"negative_rate": 0.01}
        choice = choose_threshold(source, min_precision=0.03, **options)
        missed += labels[scores >= choice.threshold].mean() < 0.03
    assert missed <= 2
    assert "precision at least 0.03 with 95% confidence" in str(choice)


def perfect_at_the_top(rows):
    """The highest scores are so many positives, and below them half of the rows are positive."""
    return {"label": [1] * rows + [0, 1] * 500, "score": [0.9] * rows + [0.1] * 1000}


def test_rows_are_acted_on_unseen_once_they_have_as_many_labels_as_were_asked_for():
    choice = choose_threshold(perfect_at_the_top(40), auto_precision=0.99)
    needed = int(re.search(r"about (\d+) labels", choice.reason)[1])
    assert choice.auto is None
    assert needed == 381  # Wilson's limit for n of n is n / (n + 1.96²).
    assert choose_threshold(perfect_at_the_top(needed - 1), auto_precision=0.99).auto is None
    assert choose_threshold(perfect_at_the_top(needed), auto_precision=0.99).auto.threshold == 0.9


@pytest.mark.parametrize(
    ("precision", "words"), [(0.99, "381 labels above a threshold"), (1, "No number of labels")]
)
def test_a_model_that_is_not_precise_enough_is_told_what_it_would_take(precision, words):
    choice = choose_threshold(perfect_at_the_top(0), auto_precision=precision)
    assert choice.auto is None
    assert words in str(choice)
