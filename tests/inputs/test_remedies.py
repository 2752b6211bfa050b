"""Following the remedy of an error about a batch gives the right figure."""

import re

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

import streampr.sklearn
from streampr import ExactPR, GroupedPR, InputError, MulticlassPR

RNG = np.random.default_rng(0)
CLASSES, LOGITS = np.arange(60) % 3, RNG.normal(size=(60, 3))
Y, SCORES = CLASSES == 1, softmax(LOGITS, 1)[:, 1]
PAIRS, KNOWN = softmax(LOGITS[:, :2], 1), CLASSES < 2
GAPS, HUGE = np.where(KNOWN, SCORES, np.nan), 2**60 + SCORES.argsort().argsort()
SIGNED = np.where(KNOWN, CLASSES, -1)
ALL = metrics.average_precision_score(Y, SCORES)
SOME = metrics.average_precision_score(Y[KNOWN], SCORES[KNOWN])
OF_PAIRS = metrics.average_precision_score(Y, PAIRS[:, 1])


def ap(labels, scores, weights=None, **settings):
    pr = ExactPR(**settings)
    pr.update(labels, scores, weights=weights)
    return pr.curve().average_precision


def class_ap(classes, scores, **settings):
    pr = MulticlassPR(classes, ExactPR(**settings))
    pr.update(CLASSES, scores)
    return pr[1].curve().average_precision


def group_ap(groups):
    pr = GroupedPR()
    pr.update(Y, SCORES, groups=groups)
    return pr["a"].curve().average_precision


def roc(scores, **settings):
    return streampr.sklearn.roc_auc_score(CLASSES, scores, **settings)


# The remedy's words, the call that gets them, the call that follows them, and its right result.
CASES = [
    (
        "ignore_label=2",
        lambda: ap(CLASSES, SCORES),
        lambda: ap(CLASSES, SCORES, ignore_label=2),
        SOME,
    ),
    ("pos_label=", lambda: ap(CLASSES, SCORES), lambda: ap(CLASSES, SCORES, pos_label=1), ALL),
    (
        "ignore_label=-1",
        lambda: ap(SIGNED, SCORES),
        lambda: ap(SIGNED, SCORES, ignore_label=-1),
        SOME,
    ),
    ("pos_label=1", lambda: ap(SIGNED, SCORES), lambda: ap(SIGNED, SCORES, pos_label=1), ALL),
    ("look swapped", lambda: ap(SCORES, 1 * Y), lambda: ap(1 * Y, SCORES), ALL),
    (
        "Leave out the rows whose score",
        lambda: ap(Y, GAPS),
        lambda: ap(Y[KNOWN], GAPS[KNOWN]),
        SOME,
    ),
    ("Subtract an offset", lambda: ap(Y, HUGE), lambda: ap(Y, HUGE - 2**60), ALL),
    ("Scale them down", lambda: ap(Y, SCORES, 1e307), lambda: ap(Y, SCORES, 1e300), ALL),
    (
        "probabilities, give scores[:, 1]",
        lambda: ap(Y, PAIRS),
        lambda: ap(Y, PAIRS[:, 1]),
        OF_PAIRS,
    ),
    (
        "y_score[:, 1] - y_score[:, 0]",
        lambda: streampr.sklearn.average_precision_score(Y, LOGITS[:, :2]),
        lambda: streampr.sklearn.average_precision_score(Y, LOGITS[:, 1] - LOGITS[:, 0]),
        OF_PAIRS,
    ),
    (
        "such rows out with `ignore_label=2`",
        lambda: class_ap(2, softmax(LOGITS, 1)[:, :2]),
        lambda: class_ap(2, softmax(LOGITS, 1)[:, :2], ignore_label=2),
        SOME,
    ),
    (
        "last axis",
        lambda: class_ap(3, softmax(LOGITS, 1).T),
        lambda: class_ap(3, softmax(LOGITS, 1)),
        ALL,
    ),
    (
        "Give a list",
        lambda: group_ap(tuple("aab" * 20)),
        lambda: group_ap(list("aab" * 20)),
        SOME,
    ),
    (
        "Apply a softmax",
        lambda: roc(LOGITS, multi_class="ovr"),
        lambda: roc(softmax(LOGITS, 1), multi_class="ovr"),
        metrics.roc_auc_score(CLASSES, softmax(LOGITS, 1), multi_class="ovr"),
    ),
]


@pytest.mark.parametrize(("words", "wrong", "mended", "expected"), CASES, ids=[c[0] for c in CASES])
def test_following_a_remedy_gives_the_right_figure(words, wrong, mended, expected):
    with pytest.raises(InputError, match=re.escape(words)):
        wrong()
    assert mended() == pytest.approx(expected)
