import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray
from torch.utils.tensorboard import SummaryWriter

from streampr import ExactPR
from streampr.torch import add_pr_curve
from tests.reference import confusion
from tests.samples import filled, model


@pytest.fixture
def read_back(tmp_path):
    def written(labels, scores, **options):
        with SummaryWriter(tmp_path) as writer:
            add_pr_curve(writer, "val", filled(ExactPR(), labels, scores).curve(), 7, **options)
        events = EventAccumulator(str(tmp_path)).Reload()
        [event] = events.Tensors("val")
        assert (event.step, events.SummaryMetadata("val").plugin_data.plugin_name) == (
            7,
            "pr_curves",
        )
        return make_ndarray(event.tensor_proto)

    return written


def test_probabilities_are_written_at_the_thresholds_that_tensorboard_shows(read_back):
    labels, scores = model(2000)
    tp, fp, tn, fn, precision, recall = read_back(labels, scores)
    expected = [confusion(labels, scores, t) for t in np.linspace(0, 1, len(tp))]
    np.testing.assert_array_equal(np.c_[tp, fp, fn, tn], expected)
    np.testing.assert_allclose(precision, tp / np.maximum(tp + fp, 1))
    np.testing.assert_allclose(recall, tp / labels.sum())


def test_logits_are_written_at_even_steps_of_recall(read_back):
    labels, scores = model(2000)
    tp, fp, *_ = read_back(labels, 100 * scores - 50)
    ranked = np.sort(scores[labels])[::-1]
    wanted = [max(-(-len(ranked) * percent // 100), 1) for percent in range(100, -1, -1)]
    assert tp.tolist() == wanted
    assert fp.tolist() == [confusion(labels, scores, ranked[count - 1])[1] for count in wanted]


def test_a_curve_without_positives_is_written_as_zeros(read_back):
    assert not read_back([0, 0], [-1, 3])[[0, 4, 5]].any()
