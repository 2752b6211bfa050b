import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from streampr import InputError, MultilabelPR


@pytest.mark.parametrize("shape", [(60, 3), (3, 3), (6, 10, 3), (50, 40)])
def test_each_cell_of_a_multilabel_batch_may_have_its_own_weight(shape):
    rng, count = np.random.default_rng(0), shape[-1]
    labels, scores, weights = rng.random(shape) < 0.5, rng.random(shape), rng.random(shape)
    labels[0] = True
    pr = MultilabelPR(count)
    pr.update(labels, scores, weights=weights)
    for label in range(count):
        y, s, w = (array[..., label].ravel() for array in (labels, scores, weights))
        expected = average_precision_score(y, s, sample_weight=w)
        assert pr[label].curve().average_precision == pytest.approx(expected)


def test_a_bad_weight_is_named_by_its_cell():
    with pytest.raises(InputError, match=r"Row 1: weight\[0\] -1 is negative"):
        MultilabelPR(2).update(np.eye(2), np.eye(2), weights=[[1, 1], [-1, 1]])
