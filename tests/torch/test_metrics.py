import copy
import io
import math
import pickle
from functools import partial

import numpy as np
import pytest
import torch
import torchmetrics.classification as theirs
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score
from torchmetrics import MetricCollection
from torchmetrics.wrappers import Running

from streampr import ExactPR, GridPR, HistogramPR, InputError, RollingPR
from streampr.torch import (
    BinaryAveragePrecision,
    BinaryRecallAtFixedPrecision,
    MulticlassAveragePrecision,
    MultilabelAveragePrecision,
    counting,
)
from tests.reference import assert_is_sklearn_curve, bin_lows, confusion, matrix
from tests.samples import AP, LABELS, SCORES, model


def binary(rows=1000, seed=0):
    labels, scores = model(rows, seed=seed)
    return torch.tensor(scores, dtype=torch.float32), torch.tensor(labels).long()


def multiclass(shape=(500,), classes=4):
    generator = torch.Generator().manual_seed(0)
    target = torch.randint(classes, shape, generator=generator)
    logits = torch.randn(*shape, classes, generator=generator) + torch.eye(classes)[target]
    return logits.movedim(-1, 1), target


def fed(metric, *columns, device="cpu", size=64):
    metric.to(device)
    for batch in zip(*(column.to(device).split(size) for column in columns), strict=True):
        metric.update(*batch)
    return metric


def value(metric):
    return pytest.approx(metric.compute().tolist(), abs=1e-6, nan_ok=True)


EVENTS = st.tuples(
    st.sampled_from([0, 1, 255]),
    st.sampled_from([0.0, -0.0, 0.5, math.inf, -math.inf]) | st.floats(-4, 4, width=32),
    st.sampled_from([0.0, 1.0, 1e-20, 1e20]) | st.floats(0.1, 10),
)
TYPES = st.sampled_from([torch.float32, torch.float64, torch.bfloat16, torch.float16])
BATCHES = st.lists(st.tuples(st.lists(EVENTS, max_size=80), TYPES, st.booleans()), max_size=12)


@settings(max_examples=40)
@given(BATCHES)
def test_any_batches_give_sklearns_curve_and_the_bin_rules_bins(device, batches):
    exact, binned = (
        BinaryAveragePrecision(template=template, ignore_index=255).to(device)
        for template in (ExactPR(), HistogramPR(1, cuts=[0.5]))
    )
    rows = []
    for events, dtype, weighted in batches:
        labels, scores, weights = torch.tensor(events, dtype=torch.float64).reshape(-1, 3).T
        scores, weights = scores.to(dtype), weights if weighted else torch.ones_like(weights)
        rows += zip(labels.tolist(), scores.tolist(), weights.tolist(), strict=True)
        for metric in (exact, binned):
            weight = weights.to(device) if weighted else None
            metric.update(scores.to(device), labels.to(device, torch.uint8), weight)
        binned.curve()  # So that later batches meet its bins.
    kept = np.array([row for row in rows if row[0] != 255]).reshape(-1, 3)
    labels, scores, weights = kept.T
    assert_is_sklearn_curve(exact.curve(), labels, scores, weights)
    assert binned.curve().thresholds.tolist() == bin_lows(scores[weights > 0], 1, [0.5])
    for threshold in binned.curve().thresholds:
        expected = confusion(labels, scores, threshold, weights=weights)
        assert matrix(binned.curve().at(threshold)) == pytest.approx(expected)
    assert (exact.accumulator().rows, exact.accumulator().skipped) == (
        len(kept),
        len(rows) - len(kept),
    )


def test_logits_are_not_guessed_batch_by_batch(device):
    metric = BinaryAveragePrecision().to(device)
    metric.update(torch.tensor([0.9, 0.8], device=device), torch.tensor([0, 0], device=device))
    metric.update(torch.tensor([1.1, -3.0], device=device), torch.tensor([1, 0], device=device))
    assert metric.compute() == 1


def test_a_reused_buffer_is_copied(device):
    preds, target = binary()
    metric, scores, labels = BinaryAveragePrecision(), preds[:10].clone(), target[:10].clone()
    scores, labels = scores.to(device), labels.to(device)
    for some_preds, some_target in zip(preds.split(10), target.split(10), strict=True):
        metric.update(scores.copy_(some_preds), labels.copy_(some_target))
    assert average_precision_score(target, preds) == value(metric)


def test_masks_with_grad_under_autocast_and_inference_mode(device):
    torch.manual_seed(0)
    net = torch.nn.Conv2d(1, 1, 1).to(device)
    images, metric = torch.randn(3, 1, 8, 8, device=device), BinaryAveragePrecision().to(device)
    masks = (images + torch.randn_like(images) > 0)[:, 0]
    with torch.autocast(device, torch.bfloat16):
        logits = net(images)
        metric.update(logits[:2], masks[:2])
    with torch.inference_mode():
        metric.update(logits[2:], masks[2:])
    assert logits.dtype == torch.bfloat16
    assert logits.requires_grad
    scores = logits.detach().float().flatten().cpu()
    assert average_precision_score(masks.flatten().cpu(), scores) == value(metric)


def test_half_does_not_touch_the_counts(device):
    preds, target = binary(5000)
    net = torch.nn.ModuleList([fed(BinaryAveragePrecision(), preds, target, device=device)])
    net.half().to(torch.bfloat16)
    assert net[0].compute().dtype == torch.float32
    assert_is_sklearn_curve(net[0].curve(), target, preds)


def test_lists_and_doubles_are_not_rounded(device):
    metric = BinaryAveragePrecision()
    metric.update([0.1 + 1e-12, 0.1], [1, 0], 2)
    metric.update(torch.tensor([2**24 + 1, 2**24], device=device).double(), [1, 0])
    metric.update(torch.tensor([0.0], device=device), torch.tensor([0]))
    scores = [0.1 + 1e-12, 0.1, 2**24 + 1, 2**24, 0]
    assert_is_sklearn_curve(metric.curve(), [1, 0, 1, 0, 0], scores, [2, 2, 1, 1, 1])


@pytest.mark.parametrize("template", [ExactPR(), HistogramPR(4), GridPR(3)])
def test_forward_gives_the_batchs_exact_value_and_loses_no_rows(device, template):
    preds, target = binary()
    metric = BinaryAveragePrecision(template=template).to(device)
    for step, (scores, labels) in enumerate(zip(preds.split(100), target.split(100), strict=True)):
        if step % 2:
            metric.update(scores.to(device), labels.to(device))
        else:
            batch = metric(scores.to(device), labels.to(device))
            assert float(batch) == pytest.approx(average_precision_score(labels, scores))
    low, high = metric.curve().average_precision_bounds
    assert low - 1e-12 <= average_precision_score(target, preds) <= high + 1e-12
    assert (metric.accumulator().rows, metric.update_count) == (1000, 10)
    metric.reset()
    with pytest.warns(UserWarning, match="no rows|No positive"):
        assert metric.compute() == 0


@pytest.mark.parametrize(
    ("column", "bad", "words"),
    [
        (0, math.nan, "score NaN is missing"),
        (1, 2, "label 2 is neither"),
        (1, -1, "label -1 follows 0"),
        (2, -1, "weight -1 is negative"),
        (2, math.inf, "weight inf is infinite"),
        (2, math.nan, "weight NaN is missing"),
    ],
)
@pytest.mark.parametrize("batches", [3, 9])
def test_a_bad_value_names_its_batch_and_only_that_is_lost(device, column, bad, words, batches):
    columns = [*binary(50 * batches), torch.ones(50 * batches)]
    columns[column][57] = bad
    metric, errors = BinaryAveragePrecision().to(device), []
    steps = zip(*(column.to(device).split(50) for column in columns), strict=True)
    for call, arguments in [*((metric.update, step) for step in steps), (metric.compute, ())]:
        try:
            call(*arguments)
        except InputError as error:
            errors.append((call.__name__, str(error)))
    [(call, message)] = errors
    assert call == ("compute" if batches == 3 else "update")
    assert message.startswith(f"Batch 1 was not counted. Row 7: {words}")
    good = np.r_[:50, 100 : 50 * batches]
    assert_is_sklearn_curve(metric.curve(), columns[1][good], columns[0][good])


def test_forward_refuses_a_bad_batch_at_once():
    metric = BinaryAveragePrecision()
    with pytest.raises(InputError, match="Batch 0"):
        metric(torch.tensor([math.nan]), torch.tensor([1]))
    assert float(metric(SCORES, LABELS)) == pytest.approx(AP) == float(metric.compute())


@pytest.mark.parametrize(
    ("metric", "preds", "target"),
    [
        (BinaryAveragePrecision(), (4, 2), (4,)),
        (MulticlassAveragePrecision(3), (3, 4), (3,)),
        (MulticlassAveragePrecision(3), (4, 3), (4, 3)),
        (MultilabelAveragePrecision(3), (4, 3), (4,)),
    ],
)
def test_a_wrong_shape_is_refused_at_once(metric, preds, target):
    with pytest.raises(InputError, match="shape"):
        metric.update(torch.zeros(preds), torch.zeros(target))


@pytest.mark.parametrize(
    "settings",
    [
        {"template": RollingPR(5)},
        {"template": ExactPR(), "thresholds": 5},
        {"template": ExactPR(ignore_label=3), "ignore_index": 4},
        {"average": "samples"},
    ],
)
def test_settings_that_cannot_hold_are_refused(settings):
    with pytest.raises(InputError):
        MultilabelAveragePrecision(2, **settings)


def test_thresholds_ask_for_a_histogram():
    preds, target = binary()
    metric = fed(BinaryAveragePrecision(torch.tensor([0.25, 0.5])), preds, target)
    assert isinstance(metric.accumulator(), HistogramPR)
    assert matrix(metric.curve().at(0.5)) == confusion(target, preds, 0.5)
    coarse = fed(BinaryAveragePrecision(thresholds=3), preds, target)
    assert coarse.curve().thresholds.tolist() == bin_lows(preds, 3)


def test_update_reads_no_value_before_a_flush():
    """A tensor on the meta device has no values, so anything that would wait for them raises."""
    logits, target = (tensor.to("meta") for tensor in multiclass((5, 6)))
    BinaryAveragePrecision(ignore_index=9).update(logits[:, 0], target, 0.5)
    MulticlassAveragePrecision(4, softmax=True).update(logits, target, logits[:, 0])
    metric = MultilabelAveragePrecision(4)
    metric.update(logits, logits > 0)
    with pytest.raises(NotImplementedError, match="meta"):
        metric.compute()


def test_a_device_sends_a_histogram_only_a_reduced_table(monkeypatch):
    monkeypatch.setattr(counting, "_REDUCING_DEVICES", ("cpu",))
    pr = HistogramPR(16)
    pr.update(*model(100_000))
    pr.curve()
    preds, target = binary(100_000, seed=1)
    added = []
    monkeypatch.setattr(pr, "_add_prepared", added.append)
    counting.count(pr, counting.Rows(target, preds, None))
    [[table]] = added
    assert table.totals.positive_rows == target.sum()
    assert len(table.positives) + len(table.negatives) < 5000


@pytest.mark.filterwarnings("ignore:Left out of the mean", "ignore:Average precision score for")
@pytest.mark.filterwarnings("ignore:No positive samples")
@pytest.mark.parametrize("average", ["macro", "weighted", "none", None])
@pytest.mark.parametrize(("shape", "ignored"), [((500,), None), ((20, 5, 6), -100)])
def test_multiclass_equals_torchmetrics(device, average, shape, ignored):
    logits, target = multiclass(shape)
    if ignored:
        target[::3, 0] = ignored
    arguments = 4, average, None, ignored
    ours = fed(MulticlassAveragePrecision(*arguments, softmax=True), logits, target, device=device)
    assert theirs.MulticlassAveragePrecision(*arguments)(logits, target).tolist() == value(ours)


@pytest.mark.parametrize("ignored", [0, 1])
def test_an_ignored_class_is_left_out(device, ignored):
    logits, target = multiclass()
    weights = torch.linspace(0, 1, 500)
    metric = MulticlassAveragePrecision(4, ignore_index=ignored, softmax=False)
    fed(metric, logits, target, weights, device=device)
    kept = target != ignored
    by_class = [
        average_precision_score(target[kept] == c, logits[kept, c], sample_weight=weights[kept])
        for c in range(4)
        if c != ignored
    ]
    with pytest.warns(UserWarning, match=f"for lack of positives: {ignored}"):
        assert np.mean(by_class) == value(metric)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64])
@pytest.mark.parametrize("kind", [BinaryAveragePrecision, partial(MultilabelAveragePrecision, 2)])
def test_predicted_classes_are_refused(kind, dtype):
    with pytest.raises(InputError, match="predicted classes"):
        kind().update(torch.eye(2, dtype=dtype), torch.eye(2))


@pytest.mark.parametrize("ignored", [None, -1])
@pytest.mark.parametrize("shape", [(200, 4), (40, 4, 5), (100, 40)])
@pytest.mark.parametrize("weighted", [False, True])
def test_each_cell_may_have_a_weight_or_no_label(device, weighted, shape, ignored):
    generator = torch.Generator().manual_seed(0)
    preds, noise, weights = torch.rand(3, *shape, generator=generator)
    target = (preds + noise > 1).half().masked_fill(weights < 0.3, math.nan)
    preds[weights < 0.1] = math.nan
    metric = MultilabelAveragePrecision(shape[1], None, ignore_index=ignored)
    fed(metric, preds, target, *[weights] * weighted, device=device)
    expected = []
    for y, s, w in zip(*(tensor.unbind(1) for tensor in (target, preds, weights)), strict=True):
        known = ~y.isnan()
        weight = w[known] if weighted else None
        expected.append(average_precision_score(y[known], s[known], sample_weight=weight))
    assert expected == value(metric)


def test_a_row_whose_label_is_nan_is_skipped(device):
    logits, target = multiclass()
    known = torch.arange(500) % 7 > 0
    labels = target.float().masked_fill(~known, math.nan)
    several = fed(MulticlassAveragePrecision(4), logits, labels, device=device)
    assert average_precision_score(target[known], logits[known].softmax(1)) == value(several)
    two = fed(BinaryAveragePrecision(), logits[:, 1], labels % 2, device=device)
    assert average_precision_score(target[known] % 2, logits[known, 1]) == value(two)
    assert two.accumulator().skipped == several.accumulator().skipped == 72


@pytest.mark.parametrize("average", ["macro", "micro", "weighted", None])
def test_multilabel_equals_torchmetrics(device, average):
    logits, _ = multiclass((30, 7))
    noise = torch.randn(logits.shape, generator=torch.Generator().manual_seed(1))
    target = (logits + noise > 1).long().masked_fill(noise.abs() < 0.1, -1)
    ours = fed(MultilabelAveragePrecision(4, average, None, -1), logits, target, device=device)
    assert theirs.MultilabelAveragePrecision(4, average, None, -1)(logits, target).tolist() == (
        value(ours)
    )


def test_a_collection_keeps_each_metrics_rows_apart():
    preds, target = binary()
    collection = MetricCollection(
        {
            "ap": BinaryAveragePrecision(),
            "of negatives": BinaryAveragePrecision(template=ExactPR(pos_label=0)),
            "auroc": theirs.BinaryAUROC(),
        }
    ).clone(prefix="val ")
    collection(preds[:100], target[:100], weight=2.0)
    for scores, labels in zip(preds[100:].split(300), target[100:].split(300), strict=True):
        collection.update(scores, labels, weight=2.0)
    result = collection.compute()
    assert result["val ap"] == pytest.approx(average_precision_score(target, preds))
    assert result["val of negatives"] == pytest.approx(average_precision_score(1 - target, preds))


def test_merge_state_adds_the_others_rows():
    preds, target = binary()
    a, b, c = (fed(BinaryAveragePrecision(), preds[i::3], target[i::3]) for i in range(3))
    a.merge_state(b)
    a.merge_state(c.metric_state)
    assert_is_sklearn_curve(a.curve(), target, preds)
    assert_is_sklearn_curve(b.curve(), target[1::3], preds[1::3])
    for other in (theirs.BinaryAveragePrecision(), MultilabelAveragePrecision(2)):
        with pytest.raises(InputError):
            a.merge_state(other)


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_goes_its_own_way(twin_of):
    preds, target = binary()
    metric = fed(BinaryAveragePrecision(), preds[:500], target[:500])
    twin = fed(twin_of(metric), preds[500:], target[500:])
    assert_is_sklearn_curve(twin.curve(), target, preds)
    assert_is_sklearn_curve(metric.curve(), target[:500], preds[:500])


def test_a_checkpoint_resumes_in_the_middle_of_an_epoch(device):
    logits, target = multiclass()
    old, new = (torch.nn.ModuleList([MulticlassAveragePrecision(4, softmax=False)]) for _ in "ab")
    fed(old[0], logits[:210], target[:210], device=device)
    assert not old.state_dict()
    old[0].persistent(True)
    file = io.BytesIO()
    torch.save(old.state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert [tensor.dtype for tensor in state.values()] == [torch.uint8]
    fed(new[0], logits[:5], target[:5])  # Loading replaces these.
    new.load_state_dict(state)
    fed(new[0], logits[210:], target[210:], device=device)
    assert_is_sklearn_curve(new[0].curves()[1], target == 1, logits[:, 1])
    with pytest.raises(InputError, match="classes"):
        torch.nn.ModuleList([MulticlassAveragePrecision(5)]).load_state_dict(state)


def test_a_compiled_step_counts_exactly():
    metric, (preds, target) = BinaryAveragePrecision(), binary()

    @torch.compile(backend="eager")
    def step(scores, labels):
        metric.update(2 * scores, labels)
        return metric.compute()

    for batch in zip(preds.split(250), target.split(250), strict=True):
        result = step(*batch)
    assert result == pytest.approx(average_precision_score(target, preds))


def test_a_compiled_step_updates_a_collection():
    preds, target = binary()
    metrics = MetricCollection({name: BinaryAveragePrecision() for name in "ab"})
    step = torch.compile(lambda *batch: metrics.update(*batch), backend="eager")
    for batch in zip(preds.split(250), target.split(250), strict=True):
        step(*batch)
    assert metrics.compute()["b"] == pytest.approx(average_precision_score(target, preds))


@pytest.mark.parametrize(
    ("first", "error"),
    [
        (theirs.BinaryAveragePrecision(), AttributeError),
        (BinaryAveragePrecision(ignore_index=7), InputError),
    ],
)
def test_metrics_that_cannot_share_rows_are_not_made_to(first, error):
    metrics = {"a": first, "b": BinaryAveragePrecision()}
    collection = MetricCollection(metrics, compute_groups=[["a", "b"]])
    with pytest.raises(error, match="streampr"):  # Which call raises depends on torchmetrics.
        (collection.update(*binary()), collection.compute())


def test_running_gives_the_value_of_the_latest_batches():
    preds, target = binary()
    metric = Running(BinaryAveragePrecision(), window=3)
    for end in range(200, 1001, 200):
        (metric if end % 400 else metric.update)(preds[end - 200 : end], target[end - 200 : end])
        latest = slice(max(end - 600, 0), end)
        assert average_precision_score(target[latest], preds[latest]) == value(metric)


class Scorer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.metric = MulticlassAveragePrecision(2)
        self.others = torch.nn.ModuleList(
            [BinaryAveragePrecision(), BinaryRecallAtFixedPrecision(0.5, thresholds=3)]
        )

    def forward(self, x):
        return 2 * x


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*torch.jit")
def test_a_model_that_holds_a_metric_can_be_scripted():
    assert torch.jit.script(Scorer())(torch.ones(1)) == 2
