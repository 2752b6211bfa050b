"""A threshold as it is typed flags the rows that a user would expect, or is refused."""

import pickle

import numpy as np
import pandas as pd
import pytest

from streampr import ExactPR, GridPR, GroupedPR, HistogramPR, RollingPR
from tests.reference import confusion

TENTHS = [n / 10 for n in range(1, 10)]
KINDS = [
    ExactPR,
    lambda: RollingPR(10_000),
    lambda: GridPR(TENTHS),
    lambda: HistogramPR(2, TENTHS),
]


def rows(dtype):
    rng = np.random.default_rng(0)
    scores = np.append(rng.integers(0, 11, 500) / 10, rng.random(500)).astype(np.float32)
    return rng.integers(0, 2, 1000), scores.astype(dtype)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("inclusive", [True, False])
def test_a_threshold_flags_what_numpy_flags(kind, dtype, inclusive):
    (labels, scores), pr = rows(dtype), kind()
    for part in np.split(np.arange(1000), 10):
        pr.update(labels[part], scores[part])
    for curve in (pickle.loads(pickle.dumps(pr)).curve(), pickle.loads(pickle.dumps(pr.curve()))):
        for threshold in TENTHS:
            point = curve.at(threshold, inclusive=inclusive)
            flagged = scores >= threshold if inclusive else scores > threshold
            assert (point.tp, point.fp) == (labels[flagged].sum(), (1 - labels[flagged]).sum())
            assert (point.threshold, point.exact) == (threshold, True)


def test_many_groups_single_events_and_low_scores_keep_float32s_rule():
    groups, events, low = GroupedPR(), RollingPR(5), ExactPR(lower_is_positive=True)
    groups.update(np.ones(50), np.full(50, 0.7, np.float32), groups=np.arange(50))
    events.update(1, np.float32(0.7))
    low.update(1, np.float32(0.3))
    assert (groups[7].curve().at(0.7).tp, events.at(0.7).tp, low.curve().at(0.3).tp) == (1, 1, 1)


@pytest.mark.parametrize("flags", [[], ["--histogram"], ["--memory", "3kB"], ["--exclusive"]])
def test_float32_parquet_and_its_csv_give_one_table_alone_and_together(cli, flags):
    labels, scores = rows(np.float32)
    labels[20:] = 0
    log = pd.DataFrame({"label": labels, "score": scores})
    log.to_parquet("log.parquet")
    log.to_csv("log.csv", index=False)
    written = pd.read_csv("log.csv").score
    for logs in (["log.parquet"], ["log.csv", "log.parquet"]):
        points = cli("eval", *logs, "--thresholds", "0.1:0.9:0.1", *flags, "--json").json["points"]
        for point, threshold in zip(points, TENTHS, strict=True):
            expected = confusion(labels, written, threshold, "--exclusive" not in flags)
            assert [point[name] / len(logs) for name in ("tp", "fp")] == list(expected[:2])


def test_a_threshold_inside_a_heavy_bin_is_refused_and_the_remedy_is_right(cli):
    rng = np.random.default_rng(0)
    labels = rng.random(100_000) < 0.1
    scores = np.where(rng.random(len(labels)) < 0.3, 0.3, rng.normal(labels))
    pd.DataFrame({"label": labels, "score": scores}).to_parquet("log.parquet")
    save = "eval", "log.parquet", "--memory", "100kB", "--save", "state"
    cli(*save)
    assert "inside a bin" in cli("eval", "state", "--thresholds", 0.3).err
    assert cli("check", "state", "--threshold", 0.3, "--min-recall", 0.7).status == 3
    [light] = cli("eval", "state", "--thresholds", 0.31, "--json").json["points"]
    assert light["recall"] == pytest.approx(np.mean(scores[labels] >= 0.31), abs=0.005)
    cli(*save, "--thresholds", 0.3)
    [point] = cli("eval", "state", "--thresholds", 0.3, "--json").json["points"]
    assert point["recall"] == np.mean(scores[labels] >= 0.3)
