"""Each class gives what torchmetrics' class of the same name does, and they share their rows."""

import inspect
import pickle
import re

import lightning
import pytest
import torch
import torchmetrics
from packaging.version import Version
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_auc_score
from torchmetrics.wrappers import BootStrapper, ClasswiseWrapper, MetricTracker

import streampr.torch as ours
from streampr import ExactPR, InputError
from streampr.curves import tally
from tests.reference import bin_lows

pytestmark = pytest.mark.filterwarnings("ignore:Metric `.*` will save all", "ignore:No .*ive sampl")
GOALS = {
    "AveragePrecision": {},
    "AUROC": {},
    "PrecisionRecallCurve": {},
    "RecallAtFixedPrecision": {"min_precision": 0.63},
    "PrecisionAtFixedRecall": {"min_recall": 0.63},
    "ROC": {},
    "SpecificityAtSensitivity": {"min_sensitivity": 0.63},
    "SensitivityAtSpecificity": {"min_specificity": 0.63},
}
IS_OLD = Version(torchmetrics.__version__) < Version("1.9")
"""Those releases give 0 or 1e6 in some places where later ones give NaN."""
TASKS = {"binary": {}, "multiclass": {"num_classes": 3}, "multilabel": {"num_labels": 3}}


def rows(task, logits=False, count=300, classes=3):
    generator = torch.Generator().manual_seed(0)
    target = torch.randint(classes, (count,), generator=generator)
    hot = torch.nn.functional.one_hot(target, classes)
    preds = torch.randn(count, classes, generator=generator) + hot
    # torch's sigmoid may round equal logits differently, so only probabilities are made to tie.
    preds = preds if logits else preds.round(decimals=1) + 0.013
    if task == "multiclass":
        return preds if logits else preds.softmax(1), target
    preds = preds if logits else preds.sigmoid()
    return (preds[:, 0], hot[:, 0]) if task == "binary" else (preds, hot)


def after_epoch(metric, preds, target):
    for batch in zip(preds.split(100), target.split(100), strict=True):
        metric.update(*batch)
    return metric.compute()


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, equal_nan=True)


@pytest.mark.parametrize("logits", [False, True])
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", GOALS)
def test_an_epoch_and_a_step_equal_torchmetrics(device, name, task, logits):
    preds, target = rows(task, logits)
    target[::17] = -1
    mine, theirs = (
        getattr(library, name)(task, **GOALS[name], **TASKS[task], ignore_index=-1).to(device)
        for library in (ours, torchmetrics)
    )
    assert (type(mine).__name__, mine.ignore_index) == (type(theirs).__name__, -1)
    assert mine.higher_is_better == theirs.higher_is_better
    preds, target = preds.to(device), target.to(device)
    assert_same(mine(preds[:50], target[:50]), theirs(preds[:50], target[:50]))
    assert_same(after_epoch(mine, preds, target), after_epoch(theirs, preds, target))


@pytest.mark.parametrize("thresholds", [11, [0.25, 0.5, 0.75]])
@pytest.mark.parametrize("logits", [False, True])
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", list(GOALS)[2:])
def test_points_at_given_thresholds_equal_torchmetrics(name, task, logits, thresholds):
    actual, expected = (
        after_epoch(
            getattr(library, name)(task, **GOALS[name], **TASKS[task], thresholds=thresholds),
            *rows(task, logits),
        )
        for library in (ours, torchmetrics)
    )
    if IS_OLD:
        actual, expected = (
            [t.nan_to_num() for t in actual],
            [t.nan_to_num() % 1e6 for t in expected],
        )
    assert_same(actual, expected)


@pytest.mark.parametrize("name", list(GOALS)[2:])
def test_scores_that_equal_a_listed_threshold_reach_it(name):
    preds, target = torch.tensor([0.7, 0.7, 0.9, 0.3, 0.1]), torch.tensor([1, 1, 1, 0, 0])
    mine, theirs = (
        getattr(library, name)("binary", **GOALS[name], thresholds=[0.1, 0.6, 0.7, 0.9])
        for library in (ours, torchmetrics)
    )
    assert_same(after_epoch(mine, preds, target), after_epoch(theirs, preds, target))
    assert torch.equal(mine.thresholds, theirs.thresholds)


@pytest.mark.parametrize(
    ("name", "task", "settings"),
    [
        ("AUROC", "binary", {"max_fpr": 0.3}),
        ("AUROC", "multiclass", {"average": "weighted"}),
        ("AUROC", "multilabel", {"average": "micro"}),
        ("AUROC", "multilabel", {"average": None}),
        ("PrecisionRecallCurve", "multiclass", {"average": "micro"}),
        ("ROC", "multiclass", {"average": "micro"}),
        ("ROC", "multiclass", {"average": "macro"}),
        ("RecallAtFixedPrecision", "multiclass", {"min_precision": 1.0}),
    ],
)
def test_other_settings_equal_torchmetrics(name, task, settings):
    actual, expected = (
        after_epoch(getattr(library, name)(task, **TASKS[task], **settings), *rows(task))
        for library in (ours, torchmetrics)
    )
    assert_same(actual, expected)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", GOALS)
def test_functions_have_torchmetrics_arguments_and_results(name, task):
    name, goal = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower(), GOALS[name]
    libraries = ours.functional, torchmetrics.functional.classification
    for function, more in ((name, {"task": task}), (f"{task}_{name}", {})):
        mine, theirs = (getattr(library, function) for library in libraries)
        arguments = [*inspect.signature(theirs).parameters]
        assert [*inspect.signature(mine).parameters][: len(arguments)] == arguments
        batch, settings = rows(task, logits=True), goal | TASKS[task] | more
        assert_same(mine(*batch, **settings), theirs(*batch, **settings))


def test_a_function_takes_weights():
    (preds, target), weight = rows("binary"), torch.linspace(0, 1, 300)
    actual = ours.functional.auroc(preds, target, "binary", weight=weight)
    assert actual == pytest.approx(roc_auc_score(target, preds, sample_weight=weight))


def test_the_best_f1_is_the_highest_on_sklearns_curve():
    preds, target = rows("multilabel", logits=True)
    curves = [precision_recall_curve(target[:, at], preds[:, at]) for at in range(3)]
    best = [max(2 * p * r / (p + r + 1e-300)) for p, r, _ in curves]
    assert ours.BestF1("binary")(preds[:, 0], target[:, 0]) == pytest.approx(best[0])
    assert ours.BestF1("multilabel", num_labels=3)(preds, target) == pytest.approx(sum(best) / 3)


def test_the_macro_curve_is_the_mean_of_the_best_recalls():
    preds, target = torch.tensor([[0.6, 0.4], [0.7, 0.3], [0.1, 0.9]]), torch.tensor([0, 1, 1])
    precision, recall, _ = ours.MulticlassPrecisionRecallCurve(2, average="macro")(preds, target)
    means = dict(zip(precision.tolist(), recall.tolist(), strict=True))
    assert (means[0.5], means[1.0]) == (1.0, (0 + 0.5) / 2)


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
@pytest.mark.parametrize("name", ["AveragePrecision", "AUROC"])
def test_many_classes_equal_torchmetrics(name, task):
    preds, target = rows(task, count=600, classes=40)
    target[::17] = -1
    settings = {"num_classes": 40, "num_labels": 40, "average": None, "ignore_index": -1}
    actual, expected = (
        after_epoch(getattr(library, name)(task, **settings), preds, target)
        for library in (ours, torchmetrics)
    )
    assert_same(actual, expected)


def test_many_labels_keep_their_resolution_and_merge_at_the_coarser_of_two():
    preds, target = rows("multilabel", count=3000, classes=128)
    preds += torch.rand(preds.shape, generator=torch.Generator().manual_seed(0)) / 100
    finer, coarser = (ours.MultilabelAveragePrecision(128, thresholds=n) for n in (40, 10))
    finer.update(preds[:1000], target[:1000])
    coarser.update(preds[1000:], target[1000:])
    assert finer.curves()[5].thresholds.tolist() == bin_lows(preds[:1000, 5], 40)
    for metric, other in ((finer.clone(), coarser), (coarser.clone(), finer)):
        metric.merge_state(other)
        assert metric.curves()[5].thresholds.tolist() == bin_lows(preds[:, 5], 10)


@pytest.mark.skipif(IS_OLD, reason="This torchmetrics has other values for what is undefined.")
@pytest.mark.filterwarnings("ignore:.*has no rows")
@pytest.mark.parametrize("thresholds", [None, 5])
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", GOALS)
def test_a_class_without_positives_gets_torchmetrics_value_and_a_warning(name, task, thresholds):
    settings = GOALS[name] | TASKS[task] | {"thresholds": thresholds}
    settings |= {"average": None} if name[0] == "A" and task != "binary" else {}
    mine, theirs = (getattr(library, name)(task, **settings) for library in (ours, torchmetrics))
    mine.compute()
    preds, target = rows(task, count=20)
    target = target % 2 if task == "multiclass" else 0 * target
    for read in (mine, lambda *_: mine.compute()):
        with pytest.warns(UserWarning, match="No positive samples"):
            actual = read(preds, target)
        expected = theirs(preds, target)
        if name[0] == "A":  # With thresholds, the other classes' values are binned differently.
            actual, expected = actual.flatten()[-1], expected.flatten()[-1]
        assert_same(actual, expected)


def test_a_mean_leaves_out_such_a_class_and_is_0_if_none_is_left():
    preds, target = rows("multilabel")
    target[:, 1] = 0
    with pytest.warns(UserWarning, match="Left out of the mean ROC AUC.*: 1"):
        actual = after_epoch(ours.MultilabelAUROC(3), preds, target)
    assert actual == pytest.approx(roc_auc_score(target[:, ::2], preds[:, ::2]))
    for average in ("macro", "weighted", "micro"):
        with pytest.warns(UserWarning, match="No positive samples"):
            assert ours.MultilabelAveragePrecision(3, average)(preds, 0 * target) == 0


def test_an_epoch_without_positives_is_not_the_best_and_spoils_no_bootstrap():
    preds, target = torch.tensor([0.9, 0.1, 0.2]), torch.tensor([1, 0, 0])
    tracker = MetricTracker(ours.BinaryAveragePrecision(), maximize=True)
    for labels in (target, 0 * target):
        tracker.increment()
        tracker.update(preds, labels)
    assert tracker.best_metric(return_step=True) == (1, 0)
    torch.manual_seed(0)
    resampled = BootStrapper(ours.BinaryAUROC(), 20, sampling_strategy="multinomial", raw=True)
    assert set(after_epoch(resampled, preds, target)["raw"].tolist()) == {0, 1}


def collection(library, task="binary"):
    names = [name for name in GOALS if name != "PrecisionAtFixedRecall"]
    metrics = [getattr(library, name)(task, **GOALS[name], **TASKS[task]) for name in names]
    return ours.MetricCollection(metrics)


@pytest.mark.parametrize("task", TASKS)
def test_a_collection_sorts_its_rows_once(task, monkeypatch):
    preds, target = rows(task)
    sizes, sort = [], tally.sort
    monkeypatch.setattr(tally, "sort", lambda scores: (sizes.append(len(scores)), sort(scores)))
    metrics = collection(ours, task)
    assert_same(
        after_epoch(metrics, preds, target),
        after_epoch(collection(torchmetrics, task), preds, target),
    )
    assert (len(metrics.compute_groups), sum(sizes)) == (1, preds.numel())


@pytest.mark.parametrize("calls", ["ufu", "fuf", "uff", "uiuf", "uifu", "ufrfu", "ucuf", "upf"])
def test_a_collection_counts_each_row_once_however_it_is_called(calls):
    """The calls are update, forward, items, reset, clone and pickle."""
    preds, target = rows("binary", count=50 * len(calls))
    metrics, counted = collection(ours), []
    for call, batch in zip(calls, torch.arange(len(preds)).split(50), strict=True):
        if call in "uf":
            (metrics if call == "f" else metrics.update)(preds[batch], target[batch])
            counted += batch.tolist()
        elif call == "i":
            dict(metrics.items())
        elif call == "r":
            metrics.reset()
            counted = []
        else:
            metrics = metrics.clone() if call == "c" else pickle.loads(pickle.dumps(metrics))
    values, kept = metrics.compute(), (target[counted], preds[counted])
    assert values["BinaryAveragePrecision"] == pytest.approx(average_precision_score(*kept))
    assert values["BinaryAUROC"] == pytest.approx(roc_auc_score(*kept))
    assert {metric.accumulator().rows for metric in metrics.values()} == {len(counted)}


def test_metrics_that_hold_other_rows_do_not_share():
    preds, target = rows("binary")
    ap, auroc = ours.BinaryAveragePrecision(), ours.BinaryAUROC()
    ap.update(preds[:100], target[:100])
    auroc.update(preds[100:200], target[100:200])
    values = after_epoch(ours.MetricCollection(ap, auroc), preds[200:], target[200:])
    assert values["BinaryAUROC"] == pytest.approx(roc_auc_score(target[100:], preds[100:]))


def test_classwise_wrappers_work_in_a_collection():
    def make(library):
        return ours.MetricCollection(
            {
                name: ClasswiseWrapper(
                    getattr(library, name)("multiclass", num_classes=3, average=None)
                )
                for name in ("AveragePrecision", "AUROC")
            }
        )

    assert_same(
        *(after_epoch(make(package), *rows("multiclass")) for package in (ours, torchmetrics))
    )


class Module(lightning.LightningModule):
    def __init__(self, library):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))
        areas = [library.AveragePrecision("binary"), library.AUROC("binary")]
        self.training_metrics = ours.MetricCollection(areas, prefix="train ")
        self.metrics = self.training_metrics.clone(prefix="val ")
        self.recall = library.RecallAtFixedPrecision("binary", min_precision=0.99)

    def training_step(self, batch):
        self.training_metrics(*batch)
        self.log_dict(self.training_metrics, on_step=False, on_epoch=True)
        return self.scale**2

    def validation_step(self, batch):
        self.metrics.update(*batch)
        self.recall.update(*batch)
        self.log_dict(self.metrics)

    def on_validation_epoch_end(self):
        self.log("recall", self.recall.compute()[0])
        self.recall.reset()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.filterwarnings("ignore")  # Lightning's advice on workers and devices.
def test_a_lightning_module_logs_the_same_with_either_import():
    def logged(library):
        data = torch.utils.data.TensorDataset(*rows("binary", logits=True))
        loaders = [torch.utils.data.DataLoader(data, size) for size in (100, 60)]
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", **quiet)
        trainer.fit(Module(library), *loaders)
        return dict(trainer.callback_metrics)

    assert_same(logged(ours), logged(torchmetrics))


def test_the_curve_and_a_best_point_can_be_plotted():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    curve, best = ours.BinaryPrecisionRecallCurve(), ours.BinaryRecallAtFixedPrecision(0.5)
    precision, *_ = after_epoch(curve, *rows("binary"))
    assert curve.plot(score=True)[1].lines[0].get_ydata().tolist() == precision.tolist()
    recall, _ = after_epoch(best, *rows("binary"))
    assert best.plot()[1].lines[0].get_ydata()[0] == recall
    roc = ours.BinaryROC()
    fpr, *_ = after_epoch(roc, *rows("binary"))
    assert roc.plot(score=True)[1].lines[0].get_xdata().tolist() == fpr.tolist()
    pyplot.close("all")


def test_a_task_needs_its_number_of_classes():
    with pytest.raises(InputError, match="num_labels="):
        ours.AUROC("multilabel", num_classes=3)
    with pytest.raises(InputError, match="Invalid task"):
        ours.AUROC("regression")


def test_a_weight_for_each_image(device):
    preds, target = (tensor.view(3, 1, 10, 10).to(device) for tensor in rows("binary"))
    weights = torch.tensor([1.0, 5.0, 0.5])
    metric = ours.BinaryAveragePrecision().to(device)
    metric.update(preds, target, weights.view(3, 1, 1).to(device))
    expected = average_precision_score(
        *rows("binary")[::-1], sample_weight=weights.repeat_interleave(100)
    )
    assert metric.compute().item() == pytest.approx(expected)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.uint32, torch.uint64])
def test_unsigned_labels(device, dtype):
    preds, target = rows("binary")
    value = after_epoch(ours.BinaryAveragePrecision(), preds.to(device), target.to(device, dtype))
    assert value.item() == pytest.approx(average_precision_score(target, preds))


def test_a_bad_pixel_is_named_by_its_index_and_the_remedies_work(device):
    preds, target = (tensor.view(3, 10, 10).to(device) for tensor in rows("binary"))
    target[1, 7, 9] = 255
    remedies = r"Row \[1, 7, 9\].*`ignore_index=255`.*`template=ExactPR\(pos_label=...\)`"
    with pytest.raises(InputError, match=remedies):
        after_epoch(ours.BinaryAveragePrecision(), preds, target)
    scores, labels = preds.flatten().cpu(), target.flatten().cpu()
    for settings, kept in (
        ({"ignore_index": 255}, labels < 2),
        ({"template": ExactPR(pos_label=1)}, labels >= 0),
    ):
        value = after_epoch(ours.BinaryAveragePrecision(**settings), preds, target)
        assert value.item() == pytest.approx(
            average_precision_score(labels[kept] == 1, scores[kept])
        )


@pytest.mark.parametrize("shape", [(300,), (3, 10, 10)])
@pytest.mark.parametrize("logits", [False, True])
def test_a_column_for_each_of_two_classes_is_refused(device, logits, shape):
    batch = (torch.stack([1 - t.view(shape), t.view(shape)], 1) for t in rows("binary", logits))
    with pytest.raises(InputError, match="one-hot"):
        after_epoch(ours.BinaryAveragePrecision(), *(tensor.to(device) for tensor in batch))


def test_a_later_step_that_is_one_hot_by_chance_is_counted():
    metric, logits = ours.BinaryAveragePrecision(), torch.arange(8.0).view(4, 2)
    metric(logits, torch.ones(4, 2))
    metric(logits, torch.eye(2).repeat(2, 1))
    assert metric.accumulator().rows == 16


def test_a_float32_score_reaches_the_threshold_that_it_prints_as(device):
    metric = ours.BinaryAveragePrecision()
    metric.update(torch.tensor([0.7, 0.1], device=device), torch.tensor([1, 0], device=device))
    assert metric.curve().at(0.7).tp == 1


def test_weights_in_some_batches_warn():
    preds, target = rows("binary")
    metric = ours.BinaryAveragePrecision()
    metric.update(preds, target, 2.0)
    with pytest.warns(UserWarning, match="Some batches have weights"):
        after_epoch(metric, preds, target)


@pytest.mark.parametrize("classes", [1, 40])
def test_a_saturated_sigmoid_warns_and_its_logits_do_not(classes):
    generator = torch.Generator().manual_seed(0)
    target = (torch.rand(2000, classes, generator=generator) < 0.1).long()
    logits = (3 * (torch.randn(2000, classes, generator=generator) + target) + 3).bfloat16()
    with pytest.warns(UserWarning, match="sigmoid runs in bfloat16"):
        after_epoch(ours.MultilabelAveragePrecision(classes), logits.sigmoid().float(), target)
    value = after_epoch(ours.MultilabelAveragePrecision(classes), logits, target)
    assert value.item() == pytest.approx(average_precision_score(target, logits.float()))
