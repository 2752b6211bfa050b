"""A subclass behaves as the same subclass of torchmetrics' metric does."""

import math
import pickle
from types import SimpleNamespace

import pytest
import torch
import torchmetrics.classification as theirs
from sklearn.metrics import average_precision_score
from torchmetrics import Metric
from torchmetrics.utilities.compute import auc

import streampr.torch as ours
from streampr import InputError

pytestmark = pytest.mark.filterwarnings("ignore:The ``compute`` method of metric")
PREDS, NOISE = torch.rand(2, 5, 40, 2, generator=torch.Generator().manual_seed(0))
TARGET = (PREDS + NOISE > 1).long()
PAIRS = list(zip(PREDS, TARGET, strict=True))


class FromFields:
    """Takes one object for a batch, and skips it if it lacks labels, as anomalib's metrics do."""

    def __init_subclass__(cls):
        """It does not call its bases'."""

    def update(self, batch):
        if batch.mask is None:
            self._update_count -= 1
        else:
            super().update(batch.heat, batch.mask)

    def compute(self):
        return super().compute() if self._update_count else None


class Masked:
    """Takes six arguments, as chemprop's metrics do."""

    def __init__(self):
        super().__init__()
        self.register_buffer("task_weights", torch.ones(2))

    def update(self, preds, targets, mask, weights, below, above):
        super().update(preds[mask], targets[mask].long())


class Area(Masked):
    def compute(self):
        precision, recall, _ = super().compute()
        return auc(recall, precision)


class WithStates:
    def __init__(self):
        super().__init__()
        self.add_state("seen", torch.tensor(0), "sum")
        self.add_state("means", [], "cat")

    def update(self, preds, target):
        self.seen += len(preds)
        self.means.append(preds.mean(0))
        super().update(1 - preds, target)

    def compute(self):
        return {"ap": super().compute(), "seen": self.seen, "means": torch.cat(self.means)}


class WithFullState(WithStates):
    full_state_update = True


class Doubled:
    def compute(self):
        return 2 * super().compute()


class Counting(WithStates, ours.BinaryAveragePrecision):
    pass


OBJECTS = [
    (SimpleNamespace(heat=p, mask=t if at % 2 else None),) for at, (p, t) in enumerate(PAIRS)
]
SIX = [
    (p, t.float(), n > 0.2, None, None, None) for p, t, n in zip(PREDS, TARGET, NOISE, strict=True)
]
PATTERNS = [
    (FromFields, "BinaryAveragePrecision", OBJECTS),
    (Masked, "BinaryAUROC", SIX),
    (Area, "BinaryPrecisionRecallCurve", SIX),
    (WithStates, "BinaryAveragePrecision", PAIRS),
    (WithFullState, "BinaryAveragePrecision", PAIRS),
    (Doubled, "BinaryAUROC", PAIRS),
]


@pytest.mark.parametrize("calls", ["uuuuu", "fffff", "ufufu", "fufcu", "ffrfu"])
@pytest.mark.parametrize(("mixin", "name", "batches"), PATTERNS)
def test_a_subclass_does_what_it_would_in_torchmetrics(mixin, name, batches, calls):
    """The calls are update, forward, clone and reset."""

    def results(library):
        metric = type("Sub", (mixin, getattr(library, name)), {})()
        for call, batch in zip(calls, batches, strict=True):
            if call == "c":
                metric = metric.clone()
            else:
                yield (
                    metric.reset()
                    if call == "r"
                    else {"u": metric.update, "f": metric}[call](*batch)
                )
            yield metric.update_count
        yield metric.compute()

    torch.testing.assert_close(list(results(ours)), list(results(theirs)))


def test_a_collection_shares_no_rows_with_a_subclass():
    metrics = ours.MetricCollection(
        {"a": ours.BinaryAveragePrecision(), "b": Counting(), "c": Counting()}
    )
    for batch in PAIRS:
        metrics.update(*batch)
    values = metrics.compute()
    turned = average_precision_score(TARGET.flatten(), 1 - PREDS.flatten())
    assert (values["b_ap"], values["c_ap"]) == pytest.approx((turned, turned))
    assert values["a"] == pytest.approx(average_precision_score(TARGET.flatten(), PREDS.flatten()))


def test_a_method_replaced_on_one_metric_is_called():
    metric = ours.BinaryAveragePrecision()
    update = metric.update
    metric.update = lambda preds, target: update(1 - preds, target)
    assert metric(torch.tensor([0.9, 0.1]), torch.tensor([1, 0])) == metric.compute() == 0.5


def test_added_states_are_saved_merged_and_pickled_with_the_rows():
    whole, first, second, resumed = (Counting() for _ in range(4))
    for at, batch in enumerate(PAIRS):
        for metric in (whole, second if at < 2 else first):
            metric.update(*batch)
    first.merge_state(second)
    first.persistent(True)
    resumed.load_state_dict(first.state_dict())
    for metric in (first, resumed, pickle.loads(pickle.dumps(first))):
        torch.testing.assert_close(metric.compute(), whole.compute())
    with pytest.raises(InputError, match="lacks `means`"):
        first.merge_state(ours.BinaryAveragePrecision())


def test_a_bad_batch_in_forward_costs_a_subclass_nothing_else():
    metric, twin = Counting(), Counting()
    for forward in (metric, twin):
        forward(*PAIRS[0])
    with pytest.raises(InputError, match="Batch 1 was not counted"):
        metric(PREDS[1] * math.nan, TARGET[1])
    torch.testing.assert_close(metric.compute(), twin.compute())


def test_torchmetrics_lists_of_rows_are_refused_by_name():
    metric = ours.BinaryAveragePrecision()
    for use in (lambda: metric.preds, lambda: metric.target, lambda: metric.add_state("preds", [])):
        with pytest.raises(AttributeError, match=r"curve\(\)"):
            use()


def test_a_class_that_only_builds_others_is_a_metric_whose_methods_cannot_be_overridden():
    assert issubclass(ours.AveragePrecision, Metric)
    with pytest.raises(InputError, match="Subclass BinaryAveragePrecision"):
        type("Sub", (Doubled, ours.AveragePrecision), {})("binary")
