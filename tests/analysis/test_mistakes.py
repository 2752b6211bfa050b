"""`mistakes` lists the rows that pandas finds, from any source, and shows their text as text."""

import csv
import datetime as dt
import io
import json
import math
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import confusion_matrix, precision_recall_curve

from streampr import InputError, Log, evaluate, mistakes, sample
from streampr.sources import arrow

pytestmark = pytest.mark.filterwarnings("ignore:ROC AUC is")


@pytest.fixture
def log():
    """Scores have two digits, so many tie. The model is too eager in Germany."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(4000), "label": 1 * (rng.random(4000) < 0.2)})
    rows["country"] = rng.choice(["DE", "FR", "US"], 4000)
    logits = 2 * rows.label - 1.5 + (rows.country == "DE") + rng.normal(size=4000)
    rows["score"] = (1 / (1 + np.exp(-logits))).round(2)
    return rows


def expected(rows, threshold, score="score"):
    false_alarms = rows[(rows.label == 0) & (rows[score] >= threshold)]
    misses = rows[(rows.label == 1) & (rows[score] < threshold)]
    return (
        false_alarms.sort_values(score, ascending=False, kind="stable"),
        misses.sort_values(score, kind="stable"),
    )


def kinds(result):
    return result.false_alarms, result.misses


def best_f1_threshold(labels, scores):
    precision, recall, thresholds = precision_recall_curve(labels, scores)
    return thresholds[np.nanargmax((precision * recall / (precision + recall + 1e-300))[:-1])]


@pytest.mark.parametrize("raw_batch_rows", [50, 1 << 19])
@pytest.mark.parametrize("rows", [1, 25, 5000])
def test_the_worst_rows_come_first_and_ties_in_the_logs_order(
    log, monkeypatch, raw_batch_rows, rows
):
    monkeypatch.setattr(arrow, "RAW_BATCH_ROWS", raw_batch_rows)
    result = mistakes(log, threshold=0.5, rows=rows)
    for kind, wrong, label in zip(kinds(result), expected(log, 0.5), (0, 1), strict=True):
        assert kind.count == kind.row_count == len(wrong)
        assert kind.rate == pytest.approx(len(wrong) / (log.label == label).sum())
        assert kind.rows.to_pylist() == wrong[:rows].to_dict("records")


def test_without_a_threshold_that_of_the_best_f1_is_used(log):
    result, threshold = mistakes(log), best_f1_threshold(log.label, log.score)
    assert result.threshold == threshold
    assert [kind.count for kind in kinds(result)] == list(map(len, expected(log, threshold)))
    assert f"score >= {threshold}, for the best F1" in str(result)


def test_a_log_too_large_for_its_memory_gives_the_same_threshold(log):
    assert mistakes(log, memory="30kB").threshold == best_f1_threshold(log.label, log.score)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("threshold", [0.7, 0.3, 0.69999999, 0.7000000001, 0, math.inf])
def test_rows_are_flagged_as_eval_counts_them(log, lower, dtype, threshold):
    log = log.astype({"score": dtype})
    [point] = evaluate(log, thresholds=[threshold], lower_is_positive=lower).points
    result = mistakes(log, threshold=threshold, lower_is_positive=lower)
    assert (result.false_alarms.count, result.misses.count) == (point.fp, point.fn)


def test_low_scores_may_be_the_positive_ones_and_labels_may_be_words(log):
    turned = log.assign(score=-log.score, label=np.where(log.label, "fraud", "fine"))
    result = mistakes(turned, threshold=-0.5, lower_is_positive=True, pos_label="fraud")
    for kind, wrong in zip(kinds(result), expected(log, 0.5), strict=True):
        assert kind.rows["id"].to_pylist() == wrong.id[:10].tolist()
    assert "score <= -0.5" in str(result)


def test_weights_and_a_negative_rate_count_as_in_eval(log):
    log["weight"] = 1 + log.id % 3
    result = mistakes(log, threshold=0.5, weight="weight", negative_rate=0.25)
    false_alarms, misses = expected(log, 0.5)
    assert result.false_alarms.count == 4 * false_alarms.weight.sum()
    assert result.misses.count == misses.weight.sum()
    assert result.false_alarms.row_count == len(false_alarms)
    germans = log[(log.country == "DE") & (log.label == 0)]
    [pattern] = result.false_alarms.patterns
    assert pattern.count == 4 * germans.weight[germans.score >= 0.5].sum()
    assert pattern.rate == pytest.approx(np.average(germans.score >= 0.5, weights=germans.weight))


@pytest.mark.parametrize("source", ["a.parquet", "a.csv", "a.jsonl", "parts", "-"])
@pytest.mark.parametrize("threshold", [(), ("--threshold", 0.5)])
def test_every_source_gives_the_same_answer(cli, folder, log, monkeypatch, source, threshold):
    log.to_parquet("a.parquet", row_group_size=700)
    log.to_csv("a.csv", index=False)
    log.to_json("a.jsonl", orient="records", lines=True)
    (folder / "parts").mkdir()
    log[:1500].to_parquet("parts/0.parquet")
    log[1500:].to_parquet("parts/1.parquet", index=False)
    piped = io.TextIOWrapper(io.BufferedReader(io.BytesIO((folder / "a.csv").read_bytes())))
    monkeypatch.setattr(sys, "stdin", piped)
    answer = cli("mistakes", source, *threshold, "--json").json
    assert answer == mistakes(log, threshold=threshold[1] if threshold else None).to_dict()
    assert type(answer["misses"]["rows"][0]["id"]) is int
    assert answer["false_alarms"]["patterns"][0]["where"] == "country = 'DE'"


def test_a_cluster_gives_the_same_answer(folder, log, client):
    for part in range(4):
        log[1000 * part :][:1000].to_parquet(f"{part}.parquet", index=False)
    files = [(folder / f"{part}.parquet").resolve() for part in range(4)]
    assert mistakes(files, client=client).to_dict() == mistakes(log).to_dict()


def test_filters_and_skipped_rows_leave_out_the_same_rows_in_every_pass(log):
    log["other"] = np.where(log.id % 2, "odd", "even")
    log.loc[log.id % 7 == 0, "score"] = np.nan
    log.loc[log.id % 11 == 0, "label"] = 2
    result = mistakes(log, threshold=0.5, where="other = 'odd'", missing="skip", ignore_label=2)
    false_alarms, misses = expected(log[log.other == "odd"], 0.5)
    assert result.false_alarms.rows["id"].to_pylist() == false_alarms.id[:10].tolist()
    assert result.misses.count == len(misses)
    assert result.false_alarms.patterns[0].count == (false_alarms.country == "DE").sum()


@pytest.mark.parametrize("threshold", [None, 0.5])
def test_labels_may_be_joined_and_are_then_shown_with_their_rows(log, threshold):
    predictions, labels = log.drop(columns="label"), log[["id", "label"]][::-1]
    result = mistakes(predictions, labels=labels, id="id", threshold=threshold)
    positives = log[["id"]][log.label == 1]
    listed = mistakes(predictions, positives=positives, id="id", threshold=threshold)
    for kind, other, wrong in zip(
        kinds(result), kinds(listed), expected(log, result.threshold), strict=True
    ):
        assert kind.rows.to_pylist() == wrong[:10].to_dict("records")
        assert other.rows["id"].to_pylist() == wrong.id[:10].tolist()
        assert kind.patterns == other.patterns
    assert result.searched == ("country",)


def test_a_reviewed_sample_is_said_to_be_no_estimate(log):
    items = log.drop(columns="label")
    drawn = sample(items, rows=500, seed=0).to_pandas()
    drawn["label"] = log.label[drawn.id].to_numpy()
    result = mistakes(items, labels=drawn, id="id", threshold=0.5)
    assert result.misses.count == len(expected(drawn, 0.5)[1])
    assert any("no estimates for all rows" in warning for warning in result.warnings)


@pytest.mark.parametrize("given", [None, 0.5, "0.4,0.6"])
def test_two_models_give_the_rows_that_the_second_newly_gets_wrong(log, given):
    rng = np.random.default_rng(1)
    log["old"] = (1 / (1 + np.exp(1.5 - 2 * log.label - rng.normal(size=len(log))))).round(2)
    thresholds = {0.5: (0.5, 0.5), "0.4,0.6": (0.4, 0.6)}.get(given) or [
        best_f1_threshold(log.label, log[name]) for name in ("old", "score")
    ]
    result = mistakes(log, scores=["old", "score"], threshold=given)
    was_right = log[(log.old >= thresholds[0]) == log.label]
    assert result.thresholds == tuple(thresholds)
    for kind, wrong in zip(kinds(result), expected(was_right, thresholds[1]), strict=True):
        assert kind.count == len(wrong)
        assert kind.rows.to_pylist() == wrong[:10].to_dict("records")
    assert result.searched == ("country",)
    assert result.summary.startswith("In rows that old gets right, score raises")


def log_of_classes(classes):
    rng = np.random.default_rng(2)
    labels = rng.integers(classes, size=3000)
    scores = rng.random((3000, classes)) + 0.4 * np.eye(classes)[labels]
    return {"id": np.arange(3000), "label": labels, "proba": scores}


@pytest.mark.parametrize("classes", [3, 40])
def test_classes_give_each_pairs_surest_confusions(classes):
    log = log_of_classes(classes)
    labels, predicted, confidence = log["label"], log["proba"].argmax(1), log["proba"].max(1)
    matrix = confusion_matrix(labels, predicted)
    result = mistakes(log, class_scores="proba", rows=2)
    counts = sorted(matrix[~np.eye(classes, dtype=bool)], reverse=True)[:100]
    assert [pair.count for pair in result.confusions] == counts
    assert result.rate == pytest.approx(np.mean(labels != predicted))
    for pair in result.confusions:
        ids = np.flatnonzero((labels == pair.true_class) & (predicted == pair.predicted))
        assert pair.rows["id"].to_pylist() == ids[np.argsort(-confidence[ids])][:2].tolist()
        assert pair.rate == pytest.approx(len(ids) / matrix[pair.true_class].sum())
    first = result.to_dict()["confusions"][0]
    assert first["rows"][0]["proba"] == log["proba"][first["rows"][0]["id"]].tolist()
    assert len(result.worst_rows()) == 2 * len(result.to_arrow()) == 2 * len(counts)


def test_one_class_against_the_rest_has_patterns_but_none_in_the_other_scores():
    log = log_of_classes(3)
    rows = pd.DataFrame(log["proba"], columns=["dog", "cat", "fox"])
    rows = rows.assign(label=rows.columns[log["label"]], day=log["id"] % 7)
    result = mistakes(rows, class_scores="dog,cat,fox", pos_label="cat", threshold=0.8)
    assert result.misses.count == ((rows.label == "cat") & (rows.cat < 0.8)).sum()
    assert result.searched == ("day",)
    pairs = mistakes(rows, class_scores="dog,cat,fox").confusions
    wrong = rows[(rows.label == pairs[0].true_class)][["dog", "cat", "fox"]].idxmax(axis=1)
    assert pairs[0].count == (wrong == pairs[0].predicted).sum()


def test_a_row_has_all_its_columns_whatever_their_types(cli):
    moment = dt.datetime(2026, 1, 31, 9, 30)
    cells = {
        "label": (pa.array([0]), 0),
        "score": (pa.array([0.9]), 0.9),
        "nan": (pa.array([math.nan]), None),
        "inf": (pa.array([-math.inf]), "-inf"),
        "none": (pa.nulls(1), None),
        "bytes": (pa.array([b"a\xff"]), "a\\xff"),
        "when": (pa.array([moment], pa.timestamp("ns", "UTC")), "2026-01-31T09:30:00+00:00"),
        "day": (pa.array([moment.date()]), "2026-01-31"),
        "clock": (pa.array([moment.time()]), "09:30:00"),
        "wait": (pa.array([dt.timedelta(seconds=90)]), "0:01:30"),
        "price": (pa.array([Decimal("1.50")]), 1.5),
        "kind": (pa.array(["a"]).dictionary_encode(), "a"),
        "vector": (pa.array([[1.0, math.nan]]), [1.0, None]),
        "matrix": (pa.array([[[1], [2]]]), [[1], [2]]),
        "items": (
            pa.array([[{"at": moment, "raw": b"\xff", "price": Decimal("2.5")}]]),
            [{"at": "2026-01-31T09:30:00", "raw": "\\xff", "price": "2.5"}],
        ),
        "tags": (pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())), [["a", 1]]),
    }
    columns = {name: column for name, (column, _) in cells.items()}
    table = pa.table(columns | {"user": [{"age": 7}]})
    pq.write_table(pa.concat_tables([table] * 6), "log.parquet")
    words = "mistakes", "log.parquet", "--threshold", 0.5, "--rows", 1
    [row] = cli(*words, "--json", "-o", "worst.parquet").json["false_alarms"]["rows"]
    assert row == {name: cell for name, (_, cell) in cells.items()} | {"user.age": 7}
    assert pq.read_table("worst.parquet")["items"] == table["items"]
    assert cli(*words, "-o", "worst.csv", "--report", "page.html").status == 0
    assert list(pd.read_csv("worst.csv")) == ["mistake", *row]


def test_a_frames_column_of_mixed_objects_is_shown_and_searched_as_text(log):
    log["mixed"] = [7 if country == "DE" else "other" for country in log.country]
    result = mistakes(log, threshold=0.5, by="mixed")
    [pattern] = result.false_alarms.patterns
    [point] = evaluate(log, thresholds=[0.5], where=pattern.where).points
    assert pattern.count == point.fp == (expected(log, 0.5)[0].country == "DE").sum()
    assert "7" in result.false_alarms.rows["mixed"].to_pylist()
    assert 7 in set(log.mixed)


def test_json_lines_keep_their_lists(folder):
    rows = [{"label": 0, "score": 0.9, "tags": ["a", "b"]}, {"label": 1, "score": 0.8, "tags": []}]
    (folder / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert mistakes("log.jsonl", threshold=0.5).false_alarms.rows.to_pylist() == rows[:1]
    rows[0]["tags"] = [{"name": "a"}]
    (folder / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    [tags] = mistakes("log.jsonl", threshold=0.5).false_alarms.rows["tags"].to_pylist()
    assert json.loads(tags) == rows[0]["tags"]


def test_files_may_differ_in_their_columns_and_types(folder, log):
    log[:2000].assign(extra="a", code=7).to_parquet("a.parquet", index=False)
    log[2000:].assign(code="x").to_csv("b.csv", index=False)
    result = mistakes(["a.parquet", "b.csv"], threshold=0.5)
    false_alarms, _ = expected(log, 0.5)
    assert result.false_alarms.rows["id"].to_pylist() == false_alarms.id[:10].tolist()
    assert result.false_alarms.patterns[0].count == (false_alarms.country == "DE").sum()
    assert result.left_out == {"extra": "missing from some files", "id": "ids, or no common value"}


def test_a_rows_text_stays_text_everywhere(cli, folder):
    texts = ["=cmd|'/C calc'!A0", "\x1b[31mred\r\n", "<img src=x>|[a](b)", "</script>@all"]
    log = {"label": [0] * 4, "score": [0.9, 0.8, 0.7, 0.6], "+\x1b<b>": texts, "mistake": [1] * 4}
    pq.write_table(pa.table(log), "log.parquet")
    words = "mistakes", "log.parquet", "--threshold", 0.5
    text = cli(*words, "-o", "worst.csv", "--report", "page.html").out
    assert r"\x1b[31mred\r\n" in text
    assert "\x1b" not in text
    with (folder / "worst.csv").open(newline="") as file:
        header, first, *_ = csv.reader(file)
    assert header == ["mistake", "label", "score", "'+\x1b<b>", "earlier_mistake"]
    assert first == ["false alarm", "0", "0.9", "'" + texts[0], "1"]
    assert r"\<img src=x>\|[a]\(b)" in cli(*words, "--markdown").out
    notebook = mistakes(log, threshold=0.5)._repr_html_()
    for page in ((folder / "page.html").read_text(), notebook):
        assert "&lt;img src=x&gt;" in page
        assert not any(raw in page for raw in ("<img src=x", "</script>@", "\x1b"))


def test_the_command_says_why_it_takes_no_query(cli, log):
    log.to_csv("log.csv", index=False)
    status, _, error = cli("mistakes", "log.csv", "--query", "country")
    assert status == 2
    assert "a ranking has none" in error
    assert "Leave out --query" in error


def test_metrics_and_the_table_hold_no_rows(log):
    result = mistakes(log, threshold=0.5)
    false_alarms, misses = map(len, expected(log, 0.5))
    assert result.metrics() == {
        "rows": 4000,
        "threshold": 0.5,
        "count": false_alarms + misses,
        "rate": (false_alarms + misses) / 4000,
        "false_alarms/count": false_alarms,
        "false_alarms/rate": false_alarms / (log.label == 0).sum(),
        "misses/count": misses,
        "misses/rate": misses / log.label.sum(),
    }
    assert result.to_arrow().select(["mistake", "where"]).to_pylist()[0] == {
        "mistake": "false alarm",
        "where": "country = 'DE'",
    }
    assert result.summary.startswith(
        f"At 0.5, the model raises {false_alarms} false alarms and misses {misses} positives."
    )


@pytest.mark.filterwarnings("ignore:No row of the log passes")
@pytest.mark.parametrize("where", ["score < 2", "score > 2"])
def test_a_log_without_mistakes_says_so_in_every_form(cli, folder, where):
    (folder / "log.csv").write_text("label,score,x\n1,0.9,a\n0,0.1,b\n")
    files = "-o", "a.csv", "--report", "a.html", "--plot", "a.png", "--table", "a.parquet"
    answer = cli("mistakes", "log.csv", "--threshold", 0.5, "--where", where, "--json", *files).json
    assert answer["summary"] == "At 0.5, the model raises no false alarms and misses no positives."
    assert answer["misses"]["rows"] == answer["misses"]["patterns"] == []
    assert pd.read_csv("a.csv").empty


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"query": "country"}, "a ranking has none"),
        ({"every": "1w"}, "runs of days"),
        ({"rows": 0}, "number of rows must be a whole number"),
        ({"threshold": [0.1, 0.2]}, "more than there are models"),
        ({"threshold": math.nan}, "NaN cannot be a threshold"),
        ({"scores": ["score"] * 3}, "one model or two"),
        ({"scores": ["score"], "score": "id"}, "named twice"),
        ({"by": "Score"}, 'Column "score" is the score'),
        ({"by": "contry"}, 'Did you mean "country"'),
        ({"where": "label = 0"}, "no positives.*`threshold=`"),
        ({"unlabelled": "estimate"}, "Only a row that has a label"),
        ({"output": "worst.xlsx"}, "must end in .csv or .parquet"),
        ({"output": "log.csv"}, "overwrite an input. Give `output=` another name"),
        ({"class_scores": "0=id,1=score", "threshold": 0.5}, "the highest score is predicted"),
        ({"class_scores": "0=id,1=score", "by": "country"}, "one class against the rest"),
        ({"class_scores": "0=id,1=score", "multilabel": True}, "no one class to confuse"),
    ],
)
def test_what_makes_no_sense_is_refused(folder, log, options, message):
    log.to_csv("log.csv", index=False)
    with pytest.raises(InputError, match=message):
        mistakes(Log("log.csv"), **options)
