import enum
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from scipy.special import softmax
from sklearn.metrics import average_precision_score

from streampr import ExactPR, InputError
from tests.reference import assert_is_sklearn_curve
from tests.samples import AP, LABELS, SCORES, filled

CONTAINERS = {
    "tuple": tuple,
    "column": lambda values: np.array(values)[:, None],
    "strided": lambda values: np.repeat(values, 2)[::2],
    "objects": lambda values: np.array(values, object),
    "masked": np.ma.array,
    "decimals": lambda values: [Decimal(str(value)) for value in values],
    "pandas": lambda values: pd.Series(values, index=range(10, 0, -1)),
    "nullable": lambda values: pd.Series(values).convert_dtypes(),
    "categorical": lambda values: pd.Series(values, dtype="category"),
    "frame": lambda values: pd.DataFrame({"a": values}),
    "polars": pl.Series,
    "arrow": pa.array,
    "arrow scalars": lambda values: list(pa.array(values)),
    "arrow table": lambda values: pa.table({"a": values}),
    "arrow lists": lambda values: pa.array([[value] for value in values]),
    "tensors": lambda values: list(torch.tensor(values, dtype=torch.bfloat16, requires_grad=True)),
    "chunked": lambda values: pa.chunked_array([values[:3], values[3:]]),
    "dictionary": lambda values: pa.array(values).dictionary_encode(),
    "half": lambda values: np.array(values, np.float16),
    "grad": lambda values: torch.tensor(values, dtype=torch.float32, requires_grad=True) * 1,
    "bfloat16": lambda values: torch.tensor(values, dtype=torch.bfloat16),
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_serves_for_labels_scores_and_weights(container):
    pr = filled(ExactPR(), container(LABELS), container(SCORES), weights=container([2] * 10))
    assert (pr.curve().average_precision, pr.curve().positives) == (pytest.approx(AP), 10)


def test_any_shape_is_flattened():
    labels, scores = np.reshape(LABELS, (2, 5)).T, np.reshape(SCORES, (2, 1, 5)).T.copy()
    assert_is_sklearn_curve(filled(ExactPR(), labels, scores).curve(), LABELS, SCORES)


@pytest.mark.parametrize(
    ("labels", "scores", "weights"),
    [((4,), (4, 2), None), ((1,), (4,), None), ((2, 3), (3, 2), None), ((4,), (4,), (2,))],
)
def test_shapes_are_never_broadcast(labels, scores, weights):
    with pytest.raises(InputError, match="shape"):
        ExactPR().update(np.ones(labels), np.ones(scores), weights=weights and np.ones(weights))


class Kind(enum.StrEnum):
    SPAM = "spam"


@pytest.mark.parametrize(
    ("negative", "positive", "pos_label"),
    [
        (False, True, None),
        (-1, 1, None),
        (-1.0, 1.0, None),
        (1, 0, 0),
        (True, False, False),
        (1, 2, np.int64(2)),
        (1, 2, torch.tensor(2)),
        ("ok", "spam", "spam"),
        ("ok", "spam", Kind.SPAM),
        (b"ok", b"spam", "spam"),
    ],
)
def test_labels_may_be_spelt_in_many_ways(make, negative, positive, pos_label):
    labels = [positive if label else negative for label in LABELS]
    pr = pickle.loads(pickle.dumps(make(pos_label=pos_label)))
    assert filled(pr, labels).curve().average_precision == pytest.approx(AP)


def test_with_a_positive_label_every_other_is_negative():
    pr = filled(ExactPR(pos_label=3), [3, 0, -1, 7], [0.4, 0.3, 0.2, 0.9])
    assert (pr.curve().positives, pr.curve().negatives) == (1, 3)


@pytest.mark.parametrize("ignored", [-100, 0.5, "unsure", -1])
def test_ignored_rows_are_dropped_before_any_other_check(make_merging, ignored):
    pr = make_merging(ignore_label=ignored)
    pr.update([ignored, *LABELS], [np.nan, *SCORES], weights=[-1] + [1] * 10)
    pr.update([ignored], ["n/a"])
    assert (pr.curve().average_precision, pr.rows, pr.skipped) == (pytest.approx(AP), 10, 2)


def test_zero_may_be_the_ignored_label():
    pr = filled(filled(ExactPR(ignore_label=0), [0, 1], [0.9, 0.5]), [-1, 0], [0.1, 0.7])
    assert (pr.curve().average_precision, pr.rows, pr.skipped) == (1, 2, 2)


GOOD = [0.1, 0.2, 0.3]
BAD_BATCHES = [
    ([0, 2, 3], GOOD, "Row 1: label 2 is neither 0 nor 1.*pos_label"),
    ([0, 1, 0.5], GOOD, "Row 2: label 0.5 .*ignore_label=0.5"),
    (["1", "0", "1"], GOOD, 'Row 0: label "1" .*pos_label'),
    ([1, -1, 1], GOOD, "Row 1: .*both 0 and -1"),
    (GOOD, [0, 1, 1], "swapped"),
    ([0, np.nan, 1], GOOD, "Row 1: label NaN is missing"),
    ([0, None, 1], GOOD, "Row 1: label null is missing"),
    (pd.Series([True, None, False], dtype="boolean"), GOOD, "Row 1: label .* is missing"),
    (pl.Series([0, None, 1]), GOOD, "Row 1: label .* is missing"),
    (pa.chunked_array([pa.array([1, None, 0]).dictionary_encode()]), GOOD, "Row 1: .*missing"),
    ([1, 0, 2], [np.nan, 0.1, 0.2], "Row 0: score NaN"),
    ([0, 1, 1], pd.Series([2**53 + 1, 1, None], dtype="Int64"), "Row 0: .*float64"),
    ([0, 1, 1], [0, Decimal(2**53 + 1), 1], "Row 1: .*float64"),
    ([0, 1, 1], [0.1, 0.2, np.nan], "Row 2: score NaN is missing"),
    ([0, 1, 1], [-np.inf, None, 0.2], "Row 1: score .*null"),
    ([0, 1, 1], pd.Series([1, None, 2], dtype="Int64"), "Row 1: score .* is missing"),
    ([0, 1, 1], np.ma.array(GOOD, mask=[0, 1, 0]), "Row 1: score .* is missing"),
    ([0, 1, 1], [0.1, "0.2", 0.3], 'Row 1: score "0.2" is not a number'),
    ([0, 1, 1], np.array([1j, 2, 3]), "not a real number"),
    ([0, 1, 1], np.array([1, 2, 3], "M8[ns]"), "not a real number"),
    ([0, 1, 1], np.array([2**53, 2**53 + 1, 0]), "Row 1: .*float64"),
    ([0, 1, 1], np.array([0, 2**64 - 1, 0], np.uint64), "Row 1: .*float64"),
    ([0, 1, 1], np.array([0, 2**63 - 1, 0]), "Row 1: .*float64"),
    ([0, 1, 1], [0.5, 2**53 + 1, 0], "Row 1: .*float64"),
    ([0, 1, 1], [0.5, 10**400, 0], "Row 1: .*float64"),
    ([0, 1], [[0.1, 0.2], [0.3]], "do not form an array"),
]


@pytest.mark.parametrize(("labels", "scores", "message"), BAD_BATCHES)
def test_a_refused_batch_names_its_first_bad_row_and_changes_nothing(make, labels, scores, message):
    pr = filled(make())
    with pytest.raises(InputError, match=message) as caught:
        pr.update(labels, scores)
    assert (pr.curve().average_precision, pr.rows, pr.skipped) == (pytest.approx(AP), 10, 0)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -2], "Row 1: weight -2 is negative"),
        ([1, np.inf], "Row 1: weight inf is infinite"),
        ([np.nan, 1], "Row 0: weight NaN"),
        ([1e308, 1e308], "more than float64 holds"),
    ],
)
def test_bad_weights_are_refused(make_merging, weights, message):
    pr = make_merging()
    with pytest.raises(InputError, match=message):
        pr.update([0, 1], [0.1, 0.2], weights=weights)
    assert pr.rows == 0


@pytest.mark.parametrize("labels", [["a", np.nan], ["a", None], pd.Series(["a", None])])
def test_a_missing_text_label_is_not_a_negative(labels):
    with pytest.raises(InputError, match=r"Row 1: label .* is missing"):
        ExactPR(pos_label="a").update(labels, [0.1, 0.2])


def test_rows_are_numbered_as_given_even_after_ignored_ones():
    with pytest.raises(InputError, match="Row 3: score NaN"):
        ExactPR(ignore_label=9).update([9, 9, 1, 0], [0.1, np.nan, 0.3, np.nan])


def test_a_zero_after_a_batch_of_minus_ones_is_refused():
    with pytest.raises(InputError, match="Row 1: label 0 follows -1"):
        filled(ExactPR(), [-1], [0.5]).update([1, 0], [0.1, 0.2])


def test_large_integers_that_float64_holds_are_accepted():
    scores = np.array([2**60, 2**60 + 1024, 2**31 + 1])
    assert filled(ExactPR(), [0, 1, 0], scores).curve().thresholds.tolist() == sorted(scores)[::-1]


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-17, reason="long double is float64 here")
def test_long_doubles_are_not_narrowed():
    with pytest.raises(InputError, match="float64"):
        ExactPR().update([0, 1], np.longdouble(1) + np.array([0, 1e-18], np.longdouble))


def test_the_advice_for_logits_and_for_smoothed_labels_leads_to_the_right_figure():
    rng = np.random.default_rng(0)
    labels, scores = rng.integers(2, size=500), rng.normal(size=(500, 2))
    with pytest.raises(InputError, match="logits") as raised:
        ExactPR().update(labels, scores)
    pr = ExactPR()
    pr.update(labels, eval(raised.value.remedy.split("logits, give ")[1].rstrip(".")))
    assert pr.curve().average_precision == pytest.approx(
        average_precision_score(labels, softmax(scores, axis=1)[:, 1])
    )
    with pytest.raises(InputError, match=r"0\.05.* smoothed.* round them\.$"):
        ExactPR().update([0.05, 0.95], [0.1, 0.9])
    with pytest.raises(InputError, match=r"one for each score\.$"):
        ExactPR().update(labels, scores[:, 0], weights=scores)
