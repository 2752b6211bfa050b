"""On a local Spark session, whose executors are Python processes of their own."""

import os
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from streampr import GridPR, InputError, RollingPR, compare, replay
from streampr.columns.rows import RowReader
from tests.engine.test_memory import assert_exact_where_recall_rises
from tests.lake.conftest import needs
from tests.reference import assert_is_sklearn_curve
from tests.samples import model

sql = needs("pyspark.sql")
HAS_JAVA = shutil.which("java") or os.environ.get("STREAMPR_REQUIRE_ALL")
pytestmark = [
    pytest.mark.skipif(not HAS_JAVA, reason="Spark needs Java."),
    pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::FutureWarning"),
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
]


@pytest.fixture(scope="module")
def rows():
    labels, scores = model(30_000, 0.02)
    frame = pd.DataFrame({"label": labels * 1, "score": scores, "old.model": scores.round(1)})
    return frame.assign(
        id=np.arange(30_000),
        t=pd.date_range("2026-03-01", periods=30_000, freq="10s", tz="UTC", unit="us"),
    )


@pytest.fixture(scope="module")
def frame(rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    for part in range(3):
        rows[part * 10_000 :][:10_000].to_parquet(folder / f"{part}.parquet", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        settings = {"spark.ui.enabled": "false", "spark.sql.session.timeZone": "Asia/Tokyo"}
        session = sql.SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    yield session.read.parquet(str(folder))
    session.stop()


def test_rows_are_reduced_on_the_executors(frame, rows, monkeypatch):
    monkeypatch.setattr(RowReader, "read", lambda *_: pytest.fail("The driver checked rows."))
    pr = replay(frame, time="t", every="1d", since="2d", where="id <> 20000")
    kept = rows[(rows.t >= rows.t.max() - pd.Timedelta(days=2)) & (rows.id != 20_000)]
    assert len(pr) == 3
    for day, own in kept.groupby(kept.t.dt.floor("D")):
        assert_is_sklearn_curve(pr[day].curve(), own.label, own.score)


def test_two_passes_and_a_comparison(frame, rows):
    pr = replay(frame, memory="100kB")
    assert type(pr) is GridPR
    assert_exact_where_recall_rises(pr.curve(), rows)
    ours, local = (compare(log, scores=["old.model", "score"]) for log in (frame, rows))
    a, b = (average_precision_score(rows.label, rows[name]) for name in ("old.model", "score"))
    assert ours.difference == pytest.approx(b - a)
    assert ours.difference_interval == pytest.approx(local.difference_interval)


def test_labels_join_on_the_executors_and_a_window_keeps_its_order(frame, rows):
    pr = replay(frame.drop("label"), labels=rows[["id", "label"]], id="id")
    assert_is_sklearn_curve(pr.curve(), rows.label, rows.score)
    latest = replay(frame.orderBy("id"), into=RollingPR(500))
    assert_is_sklearn_curve(latest.curve(), rows.label[-500:], rows.score[-500:])


def test_a_bad_value_on_an_executor_gets_its_message(frame):
    bad = frame.selectExpr("if(id = 29999, 7, label) as label", "score")
    with pytest.raises(InputError, match=r"^The DataFrame, partition \d, row \d+: label 7"):
        replay(bad)
