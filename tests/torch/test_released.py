"""Pickles and checkpoints that earlier releases wrote open whole. Never write these files again.

Each metric of `metrics.pickle` and `checkpoints.pt` has had the first 18 rows of `rows.pt`, and in
the pickle the last six of those still wait in the buffer.
"""

import pickle
from pathlib import Path

import pytest
import torch
import torchmetrics.functional.classification as theirs
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_auc_score

import streampr.torch as ours
from streampr import InputError

FOLDER = Path(__file__).with_name("released")
ROWS = torch.load(FOLDER / "rows.pt", weights_only=True)
LOGITS, LABELS, WIDE = ROWS["logits"], ROWS["labels"], (ROWS["wide"], ROWS["wide_labels"])
HOT = torch.nn.functional.one_hot(LABELS)
BINARY = LOGITS[:, 0], HOT[:, 0]
SOFTMAX_AP = average_precision_score(HOT, LOGITS.softmax(1))
CASES = {
    "collection": (
        ours.MetricCollection([ours.BinaryAveragePrecision(), ours.BinaryAUROC()]),
        BINARY,
        {
            "BinaryAveragePrecision": average_precision_score(*BINARY[::-1]),
            "BinaryAUROC": roc_auc_score(*BINARY[::-1]),
        },
    ),
    "softmax": (ours.MulticlassAveragePrecision(3), (LOGITS, LABELS), SOFTMAX_AP),
    "probabilities": (ours.MulticlassAveragePrecision(3), (LOGITS.softmax(1), LABELS), SOFTMAX_AP),
    # These logits were counted without a softmax, so the rest of their epoch has to be.
    "raw logits": (
        ours.MulticlassAveragePrecision(3),
        (LOGITS, LABELS),
        average_precision_score(HOT, LOGITS),
    ),
    # Its histograms are coarser than those of the metric that loads them.
    "many bins": (
        ours.MultilabelAveragePrecision(40, thresholds=200),
        WIDE,
        average_precision_score(*WIDE[::-1]),
    ),
    "grid": (
        ours.BinaryRecallAtFixedPrecision(0.6, thresholds=5),
        BINARY,
        theirs.binary_recall_at_fixed_precision(*BINARY, 0.6, thresholds=5),
    ),
    "point": (
        ours.MultilabelPrecisionAtFixedRecall(3, 0.5),
        (LOGITS, HOT),
        theirs.multilabel_precision_at_fixed_recall(LOGITS, HOT, 3, 0.5),
    ),
    "curve": (
        ours.BinaryPrecisionRecallCurve(normalization=None),
        BINARY,
        [torch.tensor(column.copy()) for column in precision_recall_curve(*BINARY[::-1])],
    ),
}


def checkpoint(name):
    return torch.load(FOLDER / "checkpoints.pt", weights_only=True)[name]


def unpickled(name):
    return pickle.loads((FOLDER / "metrics.pickle").read_bytes())[name]


def resumed(name):
    metric = CASES[name][0].clone()
    metric.load_state_dict(checkpoint(name))
    return metric


@pytest.mark.parametrize("opened", [unpickled, resumed])
@pytest.mark.parametrize("name", CASES)
def test_a_released_metric_goes_on_counting(name, opened):
    _, (preds, target), expected = CASES[name]
    metric = pickle.loads(pickle.dumps(opened(name)))
    metric.update(preds[18:], target[18:])
    actual = metric.compute()
    expected = torch.tensor(expected) if isinstance(expected, float) else expected
    if isinstance(expected, dict):
        expected = {key: torch.tensor(value) for key, value in expected.items()}
    torch.testing.assert_close(actual, expected, check_dtype=False)


def test_its_next_epoch_gets_a_softmax():
    metric = unpickled("raw logits")
    metric.reset()
    metric.update(LOGITS, LABELS)
    assert metric.compute() == pytest.approx(SOFTMAX_AP)


def test_the_checkpoint_of_one_rank_says_what_it_lacks_and_keeps_what_it_has():
    metric = ours.BinaryAveragePrecision()
    metric.load_state_dict(checkpoint("rank 1"))
    with pytest.raises(InputError, match="only the rows of rank 1 of 2"):
        metric.compute()
    assert metric.compute() == pytest.approx(average_precision_score(HOT[1::2, 0], LOGITS[1::2, 0]))


def test_the_oldest_pickle_goes_on_counting():
    """It was made with scores 0.9 and 0.6, labelled 1 and 0, the second still in its buffer."""
    metric = pickle.loads((FOLDER / "binary-metric.pickle").read_bytes())
    metric.update(torch.tensor([0.3]), torch.tensor([1]))
    metric.update(torch.tensor([0.1]), torch.tensor([0]))
    assert (metric.compute(), metric.accumulator().rows) == (pytest.approx(5 / 6), 4)
