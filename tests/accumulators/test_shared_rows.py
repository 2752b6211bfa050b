"""Containers of many keys, of which some have members and the others lie in shared arrays."""

import pickle

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from streampr import ExactPR, GroupedPR, HistogramPR, MulticlassPR
from streampr.accumulators import shared
from streampr.accumulators.saving import to_bytes

KEYS = 60


def rows(rng, count=600):
    """Return rows whose keys are skewed, so that a few groups grow far larger than the rest."""
    groups = np.append(rng.zipf(1.4, count - KEYS) % KEYS, np.arange(KEYS))
    labels = rng.random(count) < 0.4
    scores = (rng.normal(size=count) + labels).round(1).astype(rng.choice(["f4", "f8"]))
    return labels, scores, groups, rng.integers(0, 4, count).astype(float)


def assert_is_scikit_learns(pr, batches):
    labels, scores, groups, weights = map(np.concatenate, zip(*batches, strict=True))
    expected = [
        average_precision_score(labels[at], scores[at], sample_weight=weights[at])
        if weights[at][labels[at]].any()
        else np.nan
        for at in (groups == key for key in range(KEYS))
    ]
    curves = pr._keyed_curves()
    assert list(pr) == curves.keys_in_order == list(range(KEYS))
    assert curves.table.average_precision[curves.order] == pytest.approx(expected, nan_ok=True)
    assert curves.rows[curves.order].tolist() == np.bincount(groups).tolist()
    pooled = average_precision_score(labels, scores, sample_weight=weights)
    assert (pr.rows, pr.curve().average_precision) == (len(labels), pytest.approx(pooled))


@pytest.mark.parametrize("seed", range(12))
def test_no_row_is_lost_or_counted_twice_whatever_comes_between_updates(monkeypatch, seed):
    monkeypatch.setattr(ExactPR, "_shareable_rows", 300)
    monkeypatch.setattr(shared, "_MOST_PARTS", 3)
    rng = np.random.default_rng(seed)
    pr = GroupedPR()
    batches = []
    for _ in range(8):
        labels, scores, groups, weights = batch = rows(rng)
        batches.append(batch)
        target = pr if rng.random() < 0.6 else GroupedPR()
        target.update(labels, scores, groups=groups, weights=weights)
        for key in rng.integers(KEYS, size=rng.integers(3)):
            assert target[key].rows
        if target is not pr:
            pr.merge(target)
        match rng.integers(8):
            case 0:
                pr = pr.copy()
            case 1:
                pr = pickle.loads(pickle.dumps(pr))
            case 2 | 3:
                assert_is_scikit_learns(pr, batches)
    assert_is_scikit_learns(pr, batches)


def test_a_member_sees_later_rows_and_its_container_sees_the_members():
    rng = np.random.default_rng(0)
    first, second = rows(rng), rows(rng)
    pr = GroupedPR()
    pr.update(*first[:2], groups=first[2], weights=first[3])
    member = pr[5]
    pr.update(*second[:2], groups=second[2], weights=second[3])
    assert member.rows == np.sum(first[2] == 5) + np.sum(second[2] == 5)

    positives = pr.curve().positives
    member.update(1, 0.5, weights=7)
    assert pr.curve().positives == positives + 7


def test_reading_a_container_leaves_its_copy_as_it_was():
    labels, scores, groups, weights = batch = rows(np.random.default_rng(1))
    pr = GroupedPR()
    pr.update(labels, scores, groups=groups, weights=weights)
    twin = pr.copy()
    pr.mean_average_precision("weighted")
    pr.update(labels, scores, groups=groups, weights=weights)
    assert_is_scikit_learns(twin, [batch])


@pytest.mark.parametrize(
    "template",
    [
        ExactPR,
        lambda: HistogramPR(2),
        lambda: MulticlassPR(2),
        lambda: MulticlassPR(2, HistogramPR(2)),
    ],
)
def test_a_state_is_the_same_however_its_groups_were_kept(monkeypatch, template):
    def state():
        pr = GroupedPR(template())
        for seed in range(3):
            labels, scores, groups, amounts = rows(np.random.default_rng(seed), 200)
            scores = scores.astype(float)
            if pr.classes:
                scores = np.column_stack([-scores, scores])
            pr.update(labels.astype(int), scores, groups=groups, amounts=amounts, units=groups // 2)
        return to_bytes(pr)

    in_shared_arrays = state()
    monkeypatch.setattr(shared, "MANY_KEYS", 10**9)
    assert state() == in_shared_arrays


def test_groups_with_classes_in_another_order_merge():
    labels, scores, groups, _ = rows(np.random.default_rng(2))
    names = np.where(labels, "cat", "dog")
    first, second = (GroupedPR(MulticlassPR(order)) for order in (["cat", "dog"], ["dog", "cat"]))
    first.update(names, np.column_stack([scores, -scores]), groups=groups)
    second.update(names, np.column_stack([-scores, scores]), groups=groups)
    first.merge(second)
    expected = average_precision_score(labels[groups == 1], scores[groups == 1])
    assert first[1]["cat"].curve().average_precision == pytest.approx(expected)
