"""Three real processes, joined by gloo on loopback. The last has no rows."""

import json
import math
import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score
from torch.utils.data import DistributedSampler

from streampr import HistogramPR, InputError
from streampr.torch import (
    BinaryAveragePrecision,
    MetricCollection,
    MulticlassAveragePrecision,
    MultilabelAveragePrecision,
    functional,
    ranks,
    rows,
)
from tests.reference import bin_lows
from tests.samples import model

TARGET, PREDS = map(torch.tensor, model(1000))
SHARES = [slice(0, 800), slice(800, 1000), slice(0)]
AP = average_precision_score(TARGET, PREDS)
LOGITS = torch.randn(90, 3, generator=torch.Generator().manual_seed(0))
LOGITS[:30] = LOGITS[:30].sigmoid() / 4
CLASSES = torch.arange(90) % 3


class Counting(BinaryAveragePrecision):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.add_state("seen", torch.tensor(0), "sum")

    def update(self, preds, target):
        self.seen += len(preds)
        super().update(preds, target)

    def compute(self):
        return torch.stack([super().compute(), self.seen])


def outcome(read):
    try:
        return read()
    except InputError as error:
        return str(error)


def padded(shuffle):
    """Yield what the shards of 100 rows give, of which those of ranks 1 and 2 end in padding."""
    shard = torch.tensor(list(DistributedSampler(range(100), shuffle=shuffle)))
    preds, target = PREDS[:100], TARGET[:100]
    metrics = MetricCollection({name: BinaryAveragePrecision(dataset_size=100) for name in "ab"})
    subclass, images = Counting(dataset_size=100), BinaryAveragePrecision(dataset_size=100)
    for epoch in range(2):
        metrics.reset()
        for batch in shard.split(11 + epoch):  # The last is 1 row, and then 10.
            (metrics if epoch else metrics.update)(preds[batch], target[batch])
        yield metrics.compute()["b"].item()
    for batch in shard.split(11):
        subclass(preds[batch], target[batch])
        images.update(PREDS.view(100, 2, 5)[batch], TARGET.view(100, 2, 5)[batch])
    yield subclass.compute()[0].item()
    yield images.compute().item()


def work(rank, folder):
    """Yield what one rank finds."""
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/store", timedelta(seconds=60), world_size=3, rank=rank
    )
    rows.MOST_SCORES = 250
    ranks._CHUNK_BYTES = 4000
    preds, target = PREDS[SHARES[rank]], TARGET[SHARES[rank]]

    def fed(metric, *more):
        for batch in [*more, *zip(preds.split(100), target.split(100), strict=True)]:
            if len(batch[0]):
                metric.update(*batch)
        return metric

    metric = fed(BinaryAveragePrecision())
    yield "twice", [metric.compute().item(), metric.compute().item()]
    if rank == 1:
        metric.update(PREDS[:50], TARGET[:50])
    yield "after one rank's update", metric.compute().item()
    yield "bins", fed(BinaryAveragePrecision(template=HistogramPR(2))).curve().thresholds.tolist()
    yield "own rows", fed(BinaryAveragePrecision(sync_on_compute=False)).accumulator().rows
    yield "step", BinaryAveragePrecision(dist_sync_on_step=True)(preds, target).item()

    labels = MultilabelAveragePrecision(2, average=None)
    labels.update(torch.stack([preds, -preds], 1), torch.stack([target, target], 1))
    yield "labels", labels.compute().tolist()

    metric = fed(BinaryAveragePrecision(), *[([0.5, math.nan], [1, 0])] * (rank == 0))
    yield "error", outcome(metric.compute)
    yield "after the error", metric.compute().item()

    metric.persistent(True)
    torch.save(metric.state_dict(), f"{folder}/{rank}.pt")
    with metric.sync_context():
        torch.save(metric.state_dict(), f"{folder}/pooled {rank}.pt")
        yield "while synced", metric.accumulator().rows
    yield "after syncing", metric.accumulator().rows
    torch.distributed.barrier()
    for name, file in (("own checkpoints", rank), ("one checkpoint", 0), ("pooled", "pooled 0")):
        resumed = BinaryAveragePrecision()
        resumed.load_state_dict(torch.load(f"{folder}/{file}.pt", weights_only=True))
        yield name, outcome(lambda resumed=resumed: resumed.accumulator().rows)

    subclass = fed(Counting())
    yield "subclass", [*subclass.compute().tolist(), subclass.seen.item()]
    yield "subclass step", Counting(dist_sync_on_step=True)(preds, target).tolist()
    yield "function", functional.binary_average_precision(PREDS[rank::3], TARGET[rank::3]).item()

    for name, scores in (("logits", LOGITS), ("mixed", LOGITS if rank else LOGITS.softmax(1))):
        metric = MulticlassAveragePrecision(3)
        metric.update(scores.chunk(3)[rank], CLASSES.chunk(3)[rank])
        yield name, outcome(lambda metric=metric: metric.compute().item())

    yield "padded", [*padded(shuffle=False), *padded(shuffle=True)]
    for name, samples in (("masked", 30 + rank), ("flattened", 68)):
        metric = BinaryAveragePrecision(dataset_size=100)
        metric.update(PREDS[:samples], TARGET[:samples])
        yield name, outcome(metric.compute)
    shard = torch.tensor(list(DistributedSampler(range(100))))
    metric, resumed = (BinaryAveragePrecision(dataset_size=100) for _ in "ab")
    metric.persistent(True)
    metric.update(PREDS[shard[:20]], TARGET[shard[:20]])
    with metric.sync_context():
        resumed.load_state_dict(metric.state_dict())
    resumed.update(PREDS[shard[20:]], TARGET[shard[20:]])
    yield "padded and resumed", resumed.accumulator().rows

    with torch.device("meta"):  # It stands in for a default device that gloo cannot use.
        metric, resumed = fed(BinaryAveragePrecision()), BinaryAveragePrecision()
        metric.persistent(True)
        resumed.load_state_dict(metric.state_dict())
        average_precision = resumed.curve().average_precision
    yield "another default device", average_precision
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="module")
def by_rank(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.torch.test_ranks", str(rank), folder],
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[2],
            env=os.environ | loopback,
        )
        for rank in range(3)
    ]
    results = [json.loads(p.communicate(timeout=180)[0].splitlines()[-1]) for p in processes]
    return {name: [result.get(name) for result in results] for name in results[0]}


def test_every_rank_gets_the_single_process_result_however_often_it_asks(by_rank):
    assert by_rank["twice"] == [pytest.approx([AP, AP])] * 3
    again = np.r_[:1000, :50]
    expected = average_precision_score(TARGET[again], PREDS[again])
    assert by_rank["after one rank's update"] == pytest.approx([expected] * 3)
    assert by_rank["bins"] == [bin_lows(PREDS, 2)] * 3
    assert by_rank["labels"] == [pytest.approx([AP, average_precision_score(TARGET, -PREDS)])] * 3


def test_syncing_follows_torchmetrics_settings(by_rank):
    assert by_rank["own rows"] == [800, 200, 0]
    assert by_rank["step"] == pytest.approx([AP] * 3)


def test_a_bad_batch_is_reported_on_every_rank_and_alone_is_lost(by_rank):
    for message in by_rank["error"]:
        assert message.startswith("Rank 0: Batch 0 was not counted. Row 1: score NaN")
    assert by_rank["after the error"] == pytest.approx([AP] * 3)


def test_checkpoints_count_each_row_once_or_the_loss_is_refused(by_rank):
    for name in ("own checkpoints", "pooled", "while synced", "after syncing"):
        assert by_rank[name] == [1000] * 3
    for message in by_rank["one checkpoint"]:
        assert "only the rows of rank 0 of 3" in message


def test_a_subclasss_states_are_synced_with_the_rows(by_rank):
    assert by_rank["subclass"] == [pytest.approx([AP, 1000, count]) for count in (800, 200, 0)]
    assert by_rank["subclass step"] == [pytest.approx([AP, 1000])] * 3


def test_ranks_are_merged_whatever_the_default_device(by_rank):
    assert by_rank["another default device"] == pytest.approx([AP] * 3)


def test_a_function_merges_no_ranks(by_rank):
    expected = [average_precision_score(TARGET[at::3], PREDS[at::3]) for at in range(3)]
    assert by_rank["function"] == pytest.approx(expected)


def test_all_ranks_take_their_scores_for_logits_if_one_does(by_rank):
    expected = average_precision_score(CLASSES, LOGITS.softmax(1))
    assert by_rank["logits"] == pytest.approx([expected] * 3)
    assert all("softmax=True" in message for message in by_rank["mixed"])


def test_a_samplers_padding_is_left_out(by_rank):
    first = average_precision_score(TARGET[:100], PREDS[:100])
    assert by_rank["padded"] == [pytest.approx([first, first, first, AP] * 2)] * 3
    assert by_rank["padded and resumed"] == [100] * 3


def test_batches_that_are_not_the_samplers_are_refused(by_rank):
    for message in by_rank["masked"] + by_rank["flattened"]:
        assert "the padding cannot be told apart" in message


if __name__ == "__main__":
    print(json.dumps(dict(work(int(sys.argv[1]), sys.argv[2]))))
