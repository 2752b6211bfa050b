"""When logits get a softmax, and what the thresholds of logits flag."""

import math

import pytest
import torch
from sklearn.metrics import average_precision_score, precision_score, recall_score

import streampr.torch as ours
from streampr import InputError

NOISE = torch.randn(300, 3, generator=torch.Generator().manual_seed(0))
CLASSES = torch.arange(300) % 3
LOGITS = NOISE + torch.eye(3)[CLASSES]
SMALL = LOGITS.sigmoid() / 4
"""Logits that happen to lie in [0, 1]."""


def expected(*batches):
    labels = CLASSES.repeat(len(batches))
    return pytest.approx(average_precision_score(labels, torch.cat(batches)), abs=1e-6)


@pytest.mark.parametrize("call", ["update", "forward"])
@pytest.mark.parametrize("batches", [(LOGITS, SMALL), (SMALL, LOGITS), (SMALL, SMALL, LOGITS)])
def test_one_batch_of_logits_gives_the_whole_epoch_a_softmax(batches, call):
    metric = ours.MulticlassAveragePrecision(3)
    for batch in batches:
        getattr(metric, call)(batch, CLASSES)
    assert metric.compute() == expected(*(batch.softmax(1) for batch in batches))
    assert metric(SMALL, CLASSES) == expected(SMALL.softmax(1))
    metric.reset()
    assert metric(SMALL, CLASSES) == expected(SMALL)


@pytest.mark.parametrize("call", ["update", "forward"])
@pytest.mark.parametrize("first", ["sums to 1", "was read"])
def test_logits_that_follow_probabilities_are_refused_and_only_they_are_lost(first, call):
    metric, batch = ours.MulticlassAveragePrecision(3), SMALL.softmax(1)
    if first == "was read":
        metric.update(batch := SMALL, CLASSES)
        metric.compute()
    else:
        metric.update(batch, CLASSES)
    with pytest.raises(InputError, match=r"Batch 1 .* logits.*softmax=True"):
        (getattr(metric, call)(LOGITS, CLASSES), metric.compute())
    assert metric.compute() == expected(batch)


def test_ignored_rows_and_empty_batches_decide_nothing(device):
    metric = ours.MulticlassAveragePrecision(3, ignore_index=-1).to(device)
    for scores, labels in ((LOGITS[:0], CLASSES[:0]), (LOGITS, 0 * CLASSES - 1), (SMALL, CLASSES)):
        metric.update(scores.to(device), labels.to(device))
    assert metric.compute().item() == expected(SMALL)


@pytest.mark.parametrize(("softmax", "ranked"), [(True, SMALL.softmax(1)), (False, LOGITS)])
def test_the_softmax_can_be_asked_for_or_forbidden(softmax, ranked):
    metric = ours.MulticlassAveragePrecision(3, softmax=softmax)
    assert metric(SMALL if softmax else LOGITS, CLASSES) == expected(ranked) == metric.compute()


def test_a_checkpoint_and_a_merge_keep_the_decision():
    old, resumed, merged, other = (ours.MulticlassAveragePrecision(3) for _ in range(4))
    old.persistent(True)
    old.update(LOGITS, CLASSES)
    resumed.load_state_dict(old.state_dict())
    merged.merge_state(old)
    for metric in (resumed, merged):
        metric.update(SMALL, CLASSES)
        assert metric.compute() == expected(LOGITS.softmax(1), SMALL.softmax(1))
    other.update(LOGITS.softmax(1), CLASSES)
    with pytest.raises(InputError, match="softmax=True"):
        other.merge_state(old)


POINT_METRICS = [
    (ours.BinaryPrecisionRecallCurve, ()),
    (ours.BinaryROC, ()),
    (ours.BinaryRecallAtFixedPrecision, (0.9,)),
    (ours.BinaryPrecisionAtFixedRecall, (0.9,)),
    (ours.BinarySensitivityAtSpecificity, (0.9,)),
    (ours.BinarySpecificityAtSensitivity, (0.9,)),
]


@pytest.mark.parametrize(("kind", "goal"), POINT_METRICS)
def test_raw_scores_that_a_sigmoid_would_make_equal_are_refused(kind, goal):
    batch = torch.tensor([23.0, 16, 26, 79, 33]), torch.tensor([0, 0, 0, 1, 1])
    with pytest.raises(InputError, match="normalization=None"):
        kind(*goal)(*batch)
    assert 33 in kind(*goal, normalization=None)(*batch)[-1].flatten()


def test_thresholds_that_no_sigmoid_reaches_are_refused():
    batch = torch.tensor([23.0, 33]), torch.tensor([0, 1])
    with pytest.raises(InputError, match="normalization=None"):
        ours.BinaryRecallAtFixedPrecision(0.9, [20.0, 30.0])(*batch)
    assert ours.BinaryRecallAtFixedPrecision(0.9, [20.0, 30.0], normalization=None)(*batch) == (
        1,
        30,
    )


SCORES = {
    "logits": 3 * NOISE[:, 0],
    "a few saturate": torch.cat([3 * NOISE[3:, 0], torch.tensor([20.0, 30, math.inf])]),
    "doubles": 0.5 + 1e-9 * NOISE[:, 0].double(),
    "up to 1": NOISE[:, 0].clamp(0, 1),
}


@pytest.mark.parametrize("scores", SCORES.values(), ids=SCORES)
def test_every_threshold_flags_the_rows_of_its_point(scores):
    labels = scores.argsort().argsort() + 60 * NOISE[:, 1] > 170
    labels |= scores > 15
    seen = scores.sigmoid() if scores.min() < 0 else scores
    precision, recall, thresholds = ours.BinaryPrecisionRecallCurve()(scores, labels)
    flagged = seen >= thresholds[:, None]
    torch.testing.assert_close(precision[:-1], (flagged & labels).sum(1) / flagged.sum(1))
    torch.testing.assert_close(recall[:-1], (flagged & labels).sum(1) / labels.sum())
    fpr, _, thresholds = ours.BinaryROC()(scores, labels)
    torch.testing.assert_close(fpr, (seen[~labels] >= thresholds[:, None]).float().mean(1))
    for minimum in (0.1, 0.5, 0.9):
        value, threshold = ours.BinaryPrecisionAtFixedRecall(minimum)(scores, labels)
        assert value == pytest.approx(precision_score(labels, seen >= threshold))
        assert recall_score(labels, seen >= threshold) >= minimum


def test_a_tie_that_costs_nothing_is_not_refused():
    """No threshold parts the logits 8 and 7.99999, and flagging both still reaches the goal."""
    scores, labels = torch.tensor([9, 8, 7.99999, -1]), torch.tensor([1, 1, 0, 0])
    recall, threshold = ours.BinaryRecallAtFixedPrecision(0.6)(scores, labels)
    assert (recall, (scores.sigmoid() >= threshold).tolist()) == (1, [True, True, True, False])
