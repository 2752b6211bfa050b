"""Figures in the top k, means over groups, and the containers of very many members."""

import copy
import pickle
import warnings
from fractions import Fraction
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

import streampr
from streampr import ExactPR, GroupedPR, HistogramPR, InputError, MulticlassPR, MultilabelPR
from tests.reference import assert_is_sklearn_curve
from tests.samples import filled


def hits_in_top(labels, scores, k):
    """Return the mean number of positives among the first k, over every way of breaking ties."""
    orders = [sorted(p, key=lambda row: -scores[row]) for p in permutations(range(len(scores)))]
    return Fraction(sum(int(labels[row]) for order in orders for row in order[:k]), len(orders))


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 2)), max_size=5), st.integers(1, 7))
def test_ties_in_the_top_k_have_their_expected_value(rows, k):
    labels, scores = zip((True, 1), *rows, strict=True)
    curve, hits = filled(ExactPR(), labels, scores).curve(), hits_in_top(labels, scores, k)
    assert curve.precision_at_k(k) == pytest.approx(hits / k)
    assert curve.recall_at_k(k) == pytest.approx(hits / sum(labels))


def test_with_weights_k_is_a_total_weight():
    pr = ExactPR()
    pr.update([1, 0, 1], [3, 2, 1], weights=[2, 1, 4])
    assert (pr.curve().precision_at_k(4), pr.curve().recall_at_k(4)) == (3 / 4, 3 / 6)
    with pytest.raises(InputError, match="top rows"):
        pr.curve().recall_at_k(0)


def queries(count, items=4):
    rng = np.random.default_rng(count)
    labels = rng.random((count, items)) < 0.4
    labels[0], labels[1] = False, True
    return labels, rng.integers(-1, 3, (count, items)) * np.where(labels, 1.0, -1.0)


@pytest.mark.parametrize("template", [ExactPR(), HistogramPR()])
@pytest.mark.parametrize("count", [4, 70])
def test_means_over_queries(count, template):
    labels, scores = queries(count)
    pr = GroupedPR(template)
    pr.update(labels[:, :3], scores[:, :3], groups=np.arange(count))
    pr.update(labels[::-1, 3], scores[::-1, 3].astype(np.float32), groups=np.arange(count)[::-1])
    rows = [(own, values) for own, values in zip(labels, scores, strict=True) if own.any()]
    each, support = [average_precision_score(*row) for row in rows], [own.sum() for own, _ in rows]
    hits = np.array([hits_in_top(*row, 2) for row in rows], float)
    with pytest.warns(UserWarning, match="for lack of positives: 0"):
        found = pr.mean_average_precision(), pr.mean_precision_at_k(2), pr.mean_recall_at_k(2)
    assert found == pytest.approx((np.mean(each), hits.mean() / 2, (hits / support).mean()))
    assert pr.mean_average_precision("weighted") == pytest.approx(np.average(each, weights=support))
    pooled = average_precision_score(labels.ravel(), scores.ravel())
    assert pr.mean_average_precision("micro") == pytest.approx(pooled)


def test_groups_of_classes_have_no_one_mean():
    with pytest.raises(InputError, match=r"total\(\)"):
        GroupedPR(MulticlassPR(2)).mean_average_precision()


ACTIONS = {
    "nothing": lambda pr: pr,
    "mean": lambda pr: (pr.mean_average_precision("weighted"), pr)[1],
    "member": lambda pr: (pr[3], pr)[1],
    "copy": copy.deepcopy,
    "pickle": lambda pr: pickle.loads(pickle.dumps(pr)),
}


@pytest.mark.parametrize("action", ACTIONS.values(), ids=ACTIONS)
@pytest.mark.parametrize("kind", [GroupedPR, MulticlassPR, MultilabelPR])
def test_many_members_hold_the_same_rows_whatever_comes_between_updates(kind, action):
    rng, count = np.random.default_rng(0), 40
    scores, classes = rng.integers(-9, 9, (200, count)) * -0.5, np.arange(200) % count
    classes[5::50] = -1
    cells = np.where(classes[:, None] < 0, -1, classes[:, None] == np.arange(count))
    template = ExactPR(ignore_label=-1)
    pr = GroupedPR(template) if kind is GroupedPR else kind(count, template)
    for part in (slice(90), slice(90, None)):
        given = scores[part].copy()
        if kind is GroupedPR:
            pr.update(cells[part].T, given.T, groups=np.arange(count))
        else:
            pr.update((classes if kind is MulticlassPR else cells)[part], given)
        given[:] = 0
        pr = action(pr)
    kept = classes >= 0
    each = [average_precision_score(cells[kept, c], scores[kept, c]) for c in range(count)]
    assert pr.mean_average_precision() == pytest.approx(np.mean(each))
    assert_is_sklearn_curve(pr[3].curve(), cells[kept, 3], scores[kept, 3])
    assert (pr[3].rows, pr[3].skipped, len(pr)) == (196, 4, count)


def test_a_member_of_many_sees_later_updates_and_a_bad_batch_names_its_class():
    pr = MultilabelPR(40)
    with pytest.raises(InputError, match=r"Row 1: score\[7\] NaN"):
        pr.update(np.ones((2, 40)), np.where(np.arange(80).reshape(2, 40) == 47, np.nan, 0))
    member = pr[7]
    pr.update(np.ones((2, 40)), np.zeros((2, 40)))
    assert member.rows == 2


def test_states_with_classes_in_another_order_merge():
    first, second = MulticlassPR(["cat", "dog"]), MulticlassPR(["dog", "cat"])
    first.update(["cat"], [[0.6, 0.4]])
    second.update(["dog", "dog"], [[0.3, 0.7], [0.9, 0.1]])
    first.merge(second)
    assert_is_sklearn_curve(first["dog"].curve(), [0, 1, 1], [0.4, 0.3, 0.9])


@pytest.mark.parametrize("weights", [(None, 2), (2, None)])
@pytest.mark.parametrize("through", ["update", "merge"])
def test_mixing_weighted_and_unweighted_batches_warns_once(weights, through):
    pr, other, rows = ExactPR(), ExactPR(), (np.array([0, 1]), np.array([0.1, 0.2]))
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(3):
            pr.update(*rows, weights=weights[0])
        assert not caught
        for _ in range(2):
            (pr if through == "update" else other).update(*rows, weights=weights[1])
            pr.merge(other)
    assert [str(each.message)[:25] for each in caught] == ["Some batches have weights"]


@pytest.mark.parametrize(
    ("kind", "more"),
    [
        (ExactPR, {}),
        (lambda: streampr.RollingPR(9), {}),
        (streampr.WindowedPR, {"times": 0}),
        (GroupedPR, {"groups": "DE"}),
    ],
)
@pytest.mark.parametrize("scale", [1, 3], ids=["probabilities", "logits"])
def test_one_hot_labels_with_two_columns_are_refused_and_the_remedy_is_right(kind, more, scale):
    truth, scores = np.array([1, 0, 1, 0]), np.array([0.9, 0.6, 0.3, 0.1])
    labels, pairs, pr = np.eye(2)[truth], scale * np.transpose([1 - scores, scores]), kind()
    for shaped in (np.asarray, lambda pixels: pixels.T.reshape(1, 2, 1, 4)):
        with pytest.raises(InputError, match=r"one-hot.* labels\[:, 1\].* scores\[:, 1\]"):
            pr.update(shaped(labels), shaped(pairs), **more)
    pr.update(labels[:, 1], pairs[:, 1], **more)
    assert_is_sklearn_curve(pr.curve(), truth, scale * scores)


def test_queries_of_two_items_are_not_taken_for_one_hot_labels():
    pr = GroupedPR()
    pr.update([[1, 0], [0, 1]], [[0.9, 0.1], [0.6, 0.4]], groups=["q1", "q2"])
    assert pr.mean_average_precision() == 0.75


def test_images_take_a_weight_each_and_name_a_bad_pixel():
    labels, scores = np.arange(24).reshape(2, 3, 4) % 3 == 0, np.arange(24.0).reshape(2, 3, 4) % 7
    pr = ExactPR()
    with pytest.raises(InputError, match=r"shape \(2, 1\)"):
        pr.update(labels, scores, weights=[1, 5])
    pr.update(labels, scores, weights=np.reshape([1, 5], (2, 1)))
    assert_is_sklearn_curve(pr.curve(), labels.ravel(), scores.ravel(), np.repeat([1, 5], 12))
    scores[1, 2, 3] = np.nan
    with pytest.raises(InputError, match=r"Row \[1, 2, 3\]: score NaN"):
        pr.update(labels, scores, weights=1)


def test_a_tuple_as_long_as_the_queries_is_refused_and_a_list_settles_it():
    pr = GroupedPR()
    with pytest.raises(InputError, match="Give a list"):
        pr.update(np.eye(3), np.eye(3), groups=(7, 8, 9))
    pr.update(np.eye(3), np.eye(3), groups=[(7, 8, 9)])
    assert pr.keys() == [(7, 8, 9)]
