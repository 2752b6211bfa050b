import inspect
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import streampr.sklearn
from tests.samples import model

RNG = np.random.default_rng(0)
LABELS, SCORES = model(300)
WEIGHTS = RNG.random(300) * (RNG.random(300) > 0.2)
MATRIX = RNG.random((300, 4)).round(2)
CLASSES = RNG.integers(0, 4, 300)
INDICATORS = (RNG.random((300, 4)) < [0.3, 0.5, 0.1, 0]).astype(int)


def assert_same(name, labels, scores, **keywords):
    # scikit-learn 1.10 counts in the type of the scores, so it is given narrow floats as float64.
    is_narrow = getattr(scores, "dtype", None) in (np.float16, np.float32)
    outcomes = []
    for module in (metrics, streampr.sklearn):
        arguments = labels, scores.astype(float) if is_narrow and module is metrics else scores
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = getattr(module, name)(*arguments, **keywords)
        outcomes.append((result, {str(w.message).partition(",")[0] for w in caught}))
    (expected, expected_warnings), (found, found_warnings) = outcomes
    if is_narrow and name == "precision_recall_curve":
        expected = (*expected[:2], expected[2].astype(scores.dtype))
    assert found_warnings == expected_warnings
    assert type(found) is type(expected)
    pairs = zip(found, expected, strict=True) if type(found) is tuple else [(found, expected)]
    for ours, theirs in pairs:
        assert_allclose(np.asarray(ours, float), np.asarray(theirs, float), 1e-12, strict=True)
        assert np.asarray(ours).dtype == np.asarray(theirs).dtype


@pytest.mark.parametrize("name", streampr.sklearn.__all__)
def test_the_signatures_are_sklearns(name):
    ours, theirs = (inspect.signature(getattr(m, name)) for m in (streampr.sklearn, metrics))
    for mine, other in zip(ours.parameters.values(), theirs.parameters.values(), strict=True):
        assert (mine.name, mine.kind, mine.default) == (other.name, other.kind, other.default)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i8", "?"])
@pytest.mark.parametrize(
    ("labels", "named"),
    [
        (LABELS, {}),
        (2 * LABELS - 1, {}),
        (LABELS * 0, {}),
        (LABELS[:, None] * 1.0, {"pos_label": 0}),
        (pd.Series(np.where(LABELS, "bad", "good")), {"pos_label": "bad"}),
    ],
)
def test_binary_results_are_sklearns(labels, named, dtype, weights):
    scores = (SCORES * 30 - 0.9).astype(dtype)
    assert_same("average_precision_score", labels, scores, sample_weight=weights, **named)
    for drop in (False, True):
        keywords = {"sample_weight": weights, "drop_intermediate": drop, **named}
        assert_same("precision_recall_curve", labels, scores, **keywords)
        assert_same("roc_curve", labels, scores, **keywords)


def test_a_roc_curve_without_negatives():
    assert_same("roc_curve", [1, 1], [0.2, 0.4])


def test_auc_in_either_direction():
    assert_same("auc", *metrics.roc_curve(LABELS, SCORES)[:2])
    assert_same("auc", *metrics.precision_recall_curve(LABELS, SCORES)[1::-1])
    assert_same("auc", [[3], [2], [2]], [1, 2, 5])


@pytest.mark.parametrize("weights", [None, WEIGHTS[:60]])
@pytest.mark.parametrize("average", ["micro", "macro", "weighted", "samples", None])
@pytest.mark.parametrize("labels", [CLASSES, np.array(list("dbca"))[CLASSES], INDICATORS])
def test_averages_are_sklearns(labels, average, weights):
    keywords = {"average": average, "sample_weight": weights}
    assert_same("average_precision_score", labels[:60], MATRIX[:60], **keywords)


def test_one_class_of_several_may_be_the_positive_one_of_a_curve():
    assert_same("precision_recall_curve", CLASSES, SCORES, pos_label=2)


def test_labels_one_and_two_take_one_as_positive():
    assert_same("average_precision_score", LABELS + 1, SCORES)


@pytest.mark.parametrize(
    ("name", "labels", "scores", "keywords"),
    [
        ("precision_recall_curve", [1, 2], [0.1, 0.2], {}),
        ("precision_recall_curve", [], [], {}),
        ("roc_curve", [1, 2], [0.1, 0.2], {}),
        ("auc", [1], [1], {}),
        ("auc", [1, 2], [1, 2, 3], {}),
        ("auc", [1, 3, 2], [1, 2, 3], {}),
        ("precision_recall_curve", [0.2, 1, 0.4], [1, 0, 1], {"pos_label": 1}),
        ("precision_recall_curve", INDICATORS, MATRIX, {}),
        ("precision_recall_curve", [0, 1], [0.1, 0.2], {"sample_weight": [0, 0]}),
        ("average_precision_score", [0, 2], [0.1, 0.2], {}),
        ("average_precision_score", ["a", "b"], [0.1, 0.2], {}),
        ("average_precision_score", [0, 1], [0.1, np.nan], {}),
        ("average_precision_score", [0.5, 0.5], [0, 1], {}),
        ("average_precision_score", SCORES, LABELS, {}),
        ("average_precision_score", CLASSES, SCORES, {}),
        ("average_precision_score", LABELS, MATRIX[:, :2], {}),
        ("average_precision_score", CLASSES, MATRIX[:, :3], {}),
        ("average_precision_score", CLASSES, MATRIX, {"pos_label": 2}),
        ("average_precision_score", LABELS, SCORES, {"average": "mean"}),
    ],
)
def test_what_sklearn_refuses_is_refused(name, labels, scores, keywords):
    for module in (metrics, streampr.sklearn):
        with pytest.raises(ValueError, match=r"\w"):
            getattr(module, name)(labels, scores, **keywords)


def test_it_serves_as_a_scorer():
    scorer = metrics.make_scorer(
        streampr.sklearn.average_precision_score, response_method="decision_function"
    )
    found, expected = (
        cross_val_score(LogisticRegression(), SCORES[:, None], LABELS, scoring=scoring)
        for scoring in (scorer, "average_precision")
    )
    assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("binary", {}),
        ("binary", {"max_fpr": 0.2, "sample_weight": np.linspace(0, 2, 200)}),
        ("text", {}),
        ("multiclass", {"multi_class": "ovr", "average": None}),
        ("multiclass", {"multi_class": "ovr", "average": "micro", "sample_weight": np.arange(200)}),
        ("multiclass", {"multi_class": "ovo", "average": "weighted", "labels": [0, 1, 2]}),
        ("multilabel", {"average": "weighted", "max_fpr": 0.5}),
        ("multilabel", {"average": "samples"}),
    ],
)
def test_roc_auc_score(task, options):
    rng = np.random.default_rng(0)
    classes = rng.choice(3, 200, p=[0.5, 0.3, 0.2])
    scores = rng.integers(1, 5, (200, 3)) + np.eye(3)[classes]
    scores /= scores.sum(axis=1, keepdims=True)
    rows = {
        "binary": (np.where(classes, -1, 2), scores[:, 0]),
        "text": (np.where(classes, "ham", "spam"), scores[:, 0]),
        "multiclass": (classes, scores),
        "multilabel": (np.eye(3)[classes], scores),
    }[task]
    expected = metrics.roc_auc_score(*rows, **options)
    assert streampr.sklearn.roc_auc_score(*rows, **options) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
@pytest.mark.parametrize("average", ["micro", "macro", "weighted", "samples", None])
@pytest.mark.parametrize("name", ["average_precision_score", "roc_auc_score"])
def test_rows_of_weight_zero_count_as_in_sklearn_though_they_have_no_value(name, average, shape):
    labels = np.array([[1, 0, 0], [0, 1, 0], [1, 1, 0], [1, 1, 1], [0, 0, 0]])
    options = {"average": average, "sample_weight": np.reshape([1, 2, 0.5, 0, 0], shape)}
    expected = getattr(metrics, name)(labels, MATRIX[:5, :3], **options)
    assert_allclose(getattr(streampr.sklearn, name)(labels, MATRIX[:5, :3], **options), expected)


@pytest.mark.parametrize("name", ["precision_recall_curve", "roc_curve"])
@pytest.mark.parametrize("drop_intermediate", [False, True])
def test_a_row_of_weight_zero_adds_no_point_to_a_curve(name, drop_intermediate):
    options = {"sample_weight": [0, 1, 0, 2, 1, 0], "drop_intermediate": drop_intermediate}
    assert_same(name, [1, 0, 0, 1, 0, 1], np.linspace(1, 0, 6), **options)


@pytest.mark.parametrize("weights", [[0, 0], [2, -1], [1, np.nan]])
def test_the_mean_over_samples_refuses_weights_that_give_no_mean(weights):
    with pytest.raises(ValueError, match="weight"):
        streampr.sklearn.roc_auc_score(
            np.eye(2), np.eye(2), average="samples", sample_weight=weights
        )


def test_roc_auc_score_of_one_class_or_of_unnamed_several():
    with pytest.warns(UserWarning, match="Only one class"):
        assert np.isnan(streampr.sklearn.roc_auc_score([1, 1], [0.2, 0.4]))
    with pytest.raises(ValueError, match="multi_class"):
        streampr.sklearn.roc_auc_score([0, 1, 2], np.eye(3))
