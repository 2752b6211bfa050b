"""Three real processes, joined by gloo on loopback. The last has no rows."""

import json
import math
import os
import subprocess
import sys
import warnings
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score

from streampr import HistogramPR, InputError
from streampr.torch import BinaryAveragePrecision, MultilabelAveragePrecision, ranks, rows
from tests.reference import bin_lows
from tests.samples import model

TARGET, PREDS = map(torch.tensor, model(1000))
SHARES = [slice(0, 800), slice(800, 1000), slice(0)]
AP = average_precision_score(TARGET, PREDS)


def work(rank, folder):
    """Yield what one rank finds."""
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/store", timedelta(seconds=60), world_size=3, rank=rank
    )
    rows.MOST_SCORES, ranks._CHUNK = 250, 4000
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
    try:
        metric.compute()
    except InputError as error:
        yield "error", str(error)
    yield "after the error", metric.compute().item()

    metric.persistent(True)
    torch.save(metric.state_dict(), f"{folder}/{rank}.pt")
    torch.distributed.barrier()
    for name, file in (("own checkpoints", rank), ("one checkpoint", 0)):
        resumed = BinaryAveragePrecision()
        with warnings.catch_warnings(record=True) as caught:
            resumed.load_state_dict(torch.load(f"{folder}/{file}.pt", weights_only=True))
        yield name, [resumed.accumulator().rows, [str(warning.message) for warning in caught]]
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="module")
def found(tmp_path_factory):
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


def test_every_rank_gets_the_single_process_result_however_often_it_asks(found):
    assert found["twice"] == [pytest.approx([AP, AP])] * 3
    again = np.r_[:1000, :50]
    expected = average_precision_score(TARGET[again], PREDS[again])
    assert found["after one rank's update"] == pytest.approx([expected] * 3)
    assert found["bins"] == [bin_lows(PREDS, 2)] * 3
    assert found["labels"] == [pytest.approx([AP, average_precision_score(TARGET, -PREDS)])] * 3


def test_syncing_follows_torchmetrics_settings(found):
    assert found["own rows"] == [800, 200, 0]
    assert found["step"] == pytest.approx([AP] * 3)


def test_a_bad_batch_is_reported_on_every_rank_and_alone_is_lost(found):
    for message in found["error"]:
        assert message.startswith("Rank 0: Batch 0 was not counted. Row 1: score NaN")
    assert found["after the error"] == pytest.approx([AP] * 3)


def test_checkpoints_count_no_row_twice(found):
    assert found["own checkpoints"] == [[1000, []]] * 3
    assert [count for count, _ in found["one checkpoint"]] == [800] * 3
    assert "only the rows that rank 0 of 3" in found["one checkpoint"][1][1][0]


if __name__ == "__main__":
    print(json.dumps(dict(work(int(sys.argv[1]), sys.argv[2]))))
