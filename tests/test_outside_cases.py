"""Faults reported against other libraries, and score shapes of real models, from ../shared."""

import json
import pickle
import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import average_precision_score

from streampr import ExactPR, GridPR, HistogramPR, InputError, diagnose
from tests.samples import filled

CASES = Path(__file__).parents[2] / "shared" / "cases"
if not CASES.is_dir():
    pytest.skip("the outside cases are not beside the checkout", allow_module_level=True)

FAULTS = json.loads((CASES / "reported-faults.json").read_text())
SHAPES = runpy.run_path(str(CASES / "score_shapes.py"))


def batches(case):
    if "runs" in case:
        *columns, counts = zip(*case["runs"], strict=True)
        labels, scores, weights = (np.repeat(column, counts) for column in columns)
        for start in range(0, len(labels), case["batch_rows"]):
            rows = slice(start, start + case["batch_rows"])
            yield 0, labels[rows], scores[rows], weights[rows]
    for batch in case.get("batches", []):
        dtype = batch.get("score_dtype", "float64")
        scores = [float(s) if isinstance(s, str) else s for s in batch["scores"]]
        if dtype == "bfloat16":
            scores = torch.tensor(scores, dtype=torch.bfloat16)
        else:
            scores = np.array(scores, dtype)
        yield batch.get("rank", 0), np.array(batch["labels"]), scores, batch.get("weights")


def feed(ranks, case):
    options, buffers = case["options"], None
    for rank, labels, scores, weights in list(batches(case)):
        if options.get("reuse_input_buffers"):
            buffers = buffers or (labels.copy(), scores.copy())
            buffers[0][:], buffers[1][:] = labels, scores
        tracemalloc.start()
        try:
            ranks[rank].update(*(buffers or (labels, scores)), weights=weights)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak < case["expected"].get("peak_extra_bytes_below", np.inf)
        assert not buffers or np.array_equal(buffers, (labels, scores))
        if options.get("query_after_each_batch"):
            repr(ranks[rank].curve())


@pytest.mark.parametrize("kind", [ExactPR, HistogramPR])
@pytest.mark.parametrize("case", FAULTS, ids=lambda case: case["id"])
def test_a_reported_fault_does_not_occur(case, kind):
    options, expected = case["options"], case["expected"]
    labels = {name: options.get(name) for name in ("pos_label", "ignore_label")}
    ranks = [
        GridPR(options["grid"]) if "grid" in options else kind(**labels)
        for _ in range(options.get("ranks", 1))
    ]
    if "error" in expected:
        with pytest.raises(InputError, match=expected["error"]):
            feed(ranks, case)
    else:
        feed(ranks, case)
    for other in ranks[1:]:
        ranks[0].merge(other)
    curve = ranks[0].curve()
    value = expected.get("average_precision", expected.get("average_precision_after_error", np.nan))
    assert curve.average_precision == pytest.approx(value, abs=1e-12, nan_ok=True)
    if "thresholds_descending" in expected:
        assert curve.thresholds.tolist() == expected["thresholds_descending"]
    for threshold, counts in expected.get("at_threshold", {}).items():
        point = curve.at(float(threshold))
        assert {"tp": point.tp, "fp": point.fp} == counts


@pytest.mark.parametrize("shape", SHAPES["SHAPES"])
def test_the_default_histogram_is_close_and_small_on_every_shape(shape):
    labels, scores = SHAPES["sample"](shape)
    pr, exact = filled(HistogramPR(), labels, scores), average_precision_score(labels, scores)
    low, high = pr.curve().average_precision_bounds
    assert pr.curve().average_precision == pytest.approx(exact, abs=2e-4)
    assert low - 1e-14 <= exact <= high + 1e-14
    assert high - low <= 1e-3
    assert len(pickle.dumps(pr)) < 2e6


@pytest.mark.filterwarnings("ignore:The newest")
def test_a_fault_planted_in_real_dated_predictions_is_the_first_of_few_findings():
    log = pd.read_csv(CASES / "logs" / "nannyml_california_housing_reference.csv")
    options = {"label": "clf_target", "score": "y_pred_proba", "time": "timestamp", "every": "1w"}
    options["by"] = ["HouseAge", "MedInc", "Population"]
    assert len(diagnose(log, **options).changes) <= 4
    fault = (log.timestamp >= "2021-03-01") & (log.Population >= 1200) & (log.clf_target == 1)
    log.loc[fault, "y_pred_proba"] *= 0.3
    first, *others = diagnose(log, **options).changes
    assert (first.kind, list(first.where), len(others) <= 4) == ("ranking", ["Population"], True)
    assert str(first.start.date()) == "2021-03-01"
