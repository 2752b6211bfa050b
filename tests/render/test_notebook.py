"""What a notebook does with a curve or a container."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import precision_recall_curve

import streampr
from tests.samples import AP, LABELS, SCORES, filled

READERS = [pa.table, pl.DataFrame, getattr(pd.DataFrame, "from_arrow", pa.table)]


def animals():
    pr = streampr.MulticlassPR(["cat", "dog", "<b>yak"])
    pr.update(["cat", "dog", "dog"], [[0.6, 0.4, 0], [0.7, 0.3, 0], [0.1, 0.9, 0]])
    return pr


@pytest.mark.parametrize("read", READERS)
def test_frames_take_a_curve_and_a_container(read):
    points = read(filled(streampr.ExactPR()).curve())
    precision, _, thresholds = precision_recall_curve(LABELS, SCORES)
    assert np.array_equal(points["threshold"], thresholds[::-1])
    assert np.allclose(points["precision"], precision[-2::-1])
    assert np.array_equal(read(animals())["positives"], [1, 2, 0])


def test_the_table_of_classes_tolerates_an_empty_one():
    cat, _, yak = animals().to_arrow().to_pylist()
    assert cat == {"class": "cat", "rows": 3, "positives": 1, "average_precision": 0.5} | {
        "threshold": 0.6,
        "precision": 0.5,
        "recall": 1,
        "f1": pytest.approx(2 / 3),
    }
    assert (yak["average_precision"], yak["threshold"]) == (None, None)


def test_keys_become_columns():
    log = {"label": LABELS, "score": SCORES, "rows": ["a"] * 10, "b": [2**70] * 10}
    table = streampr.replay(pa.table(log | {"b": [7] * 10}), by=["rows", "b"]).to_arrow()
    assert table.column_names[:3] == ["rows (key 1)", "b", "rows"]
    assert table["average_precision"].to_pylist() == pytest.approx([AP])
    pr = streampr.GroupedPR(streampr.MulticlassPR(2))
    assert pr.to_arrow().column_names[:2] == ["group", "class"]
    pr.update([0, 1], np.eye(2), groups=[2**70, "x"])
    assert pr.to_arrow()["group"].to_pylist() == [str(2**70)] * 2 + ["x"] * 2


def test_the_panes_of_a_window_are_named_by_their_start():
    pr = streampr.WindowedPR("1d", "1h")
    pr.update(LABELS, SCORES, times="2026-01-31T09:30:00Z")
    assert pr.to_arrow()["start"].to_pylist() == [pd.Timestamp("2026-01-31T09:00Z")]


def test_a_container_draws_its_worst_members_or_those_asked_for():
    pr = streampr.GroupedPR()
    pr.update(np.eye(12), np.tile(np.arange(12), (12, 1)), groups=np.arange(12))
    labels = [line.get_label() for line in pr.plot(Figure().subplots()).lines]
    assert labels[0].startswith("All (3 more not drawn)")
    assert {"0: AP = 0.0833", "8: AP = 0.2500"} < set(labels)
    assert "11: AP = 1.0000" in [
        line.get_label() for line in pr.plot(Figure().subplots(), [11]).lines
    ]


def text_of(shown):
    return list(ElementTree.fromstring(f"<x>{shown._repr_html_()}</x>").itertext())


def test_html_shows_the_figures_and_keeps_text_as_text():
    assert f"{AP:.4f}" in text_of(filled(streampr.ExactPR()).curve())
    assert "n/a" in text_of(streampr.ExactPR().curve())
    assert {"<b>yak", "0.5000", "n/a"} < set(text_of(animals()))
    assert "And 10 more. " in text_of(streampr.MultilabelPR(40))
