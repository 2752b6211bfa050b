import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import average_precision_score

from streampr import GridPR, InputError, compare, evaluate, replay
from streampr.engine.fingerprints import Fingerprints
from streampr.engine.labels import LabelLog
from tests.reference import assert_is_sklearn_curve
from tests.samples import model

JOIN = "eval", "scores.csv", "--labels", "labels.csv", "--id", "id"


@pytest.fixture
def rows(folder, small_raw_batches):
    """3,000 predictions, of which a third have no label; ten repeats; five stray labels."""
    labels, scores = model(3000)
    rows = pd.DataFrame({"id": np.arange(3000) + 10**15, "score": scores, "label": 1 * labels})
    rows["model"], rows["other"] = rows.id % 2, rows.score.round(1)
    pd.concat([rows, rows[:10]]).drop(columns="label").to_parquet("scores")
    strays = pd.DataFrame({"id": range(5), "label": 1})
    known = pd.concat([rows[:2000], rows[:7], strays, rows[-3:].assign(label=np.nan)])
    known[["id", "label"]].sample(frac=1, random_state=0).to_csv("labels", float_format="%.1f")
    return rows


@pytest.mark.parametrize("unlabelled", ["skip", "negative"])
def test_the_join_equals_sklearn_and_reports_both_sides(cli, rows, unlabelled):
    flags = "--labels", "labels", "--id", "id", "--unlabelled", unlabelled, "--by", "model"
    result = cli("eval", "scores", *flags, "--json")
    rows = (
        rows[:2000] if unlabelled == "skip" else rows.assign(label=rows.label * (rows.index < 2000))
    )
    for part, own in ((result.json, rows), (result.json["groups"][1], rows[1::2])):
        expected = average_precision_score(own.label, own.score)
        assert (part["average_precision"], part["rows"]) == (pytest.approx(expected), len(own))
    assert result.json["skipped"] == 3010 - len(rows)
    assert result.json["join"] == {
        "matched": 2000,
        "unlabelled": 1000,
        "repeated_predictions": 10,
        "unmatched_labels": 5,
        "repeated_labels": 7,
    }
    assert ": 1,000. Labels without a prediction: 5." in result.err


def test_two_passes_and_comparisons_join_too(rows):
    join, known = {"labels": "labels", "id": "id"}, rows[:2000]
    with pytest.warns(UserWarning, match="without a label: 1,000"):
        difference = compare("scores", scores=["other", "score"], **join).difference
    a, b = (average_precision_score(known.label, known[name]) for name in ("other", "score"))
    assert difference == pytest.approx(b - a)
    with pytest.warns(UserWarning, match="counted as negative: 1,000"):
        pr = replay("scores", **join, unlabelled="negative", weight="other", memory="40kB")
    assert (type(pr), pr.rows) == (GridPR, 3000)


def test_two_models_may_score_one_id():
    scores = pd.DataFrame({"id": [1, 2, 1, 2], "score": [0.9, 0.1, 0.2, 0.8], "m": list("aabb")})
    labels = pd.DataFrame({"id": ["2", " 1"], "y": ["no", "TRUE"]})
    pr = replay(scores, labels=labels, id="id", by="m")
    assert_is_sklearn_curve(pr["b"].curve(), [1, 0], [0.2, 0.8])


def test_a_file_of_positives_alone(cli, folder):
    (folder / "scores.csv").write_text("id,score\na,0.9\nb,0.6\nc,0.3\n")
    (folder / "labels.csv").write_text("id,label\na,fraud\nc,Fraud\n")
    result = cli(*JOIN, "--pos-label", "fraud", "--unlabelled", "negative", "--json")
    assert result.json["average_precision"] == pytest.approx(5 / 6)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("a,1\nb,0\na,0", 'labels.csv, line 4: label "0" in column "label" conflicts with'),
        ("b,1\na,maybe", 'labels.csv, line 3: label "maybe"'),
        ("a,1\n,0", 'labels.csv, line 3: id "" in column'),
        ("a,1\nNA,0", 'line 3: id "NA" in column "id" is missing'),
        ("A,0", 'No id is in both logs: the predictions have "a", and the labels "A"'),
        ("A,1", 'match no prediction, such as "A". The predictions have ids such as "a", "b"'),
        ("b,1\nc,0", 'scores.csv, line 4: score "high"'),
    ],
)
def test_a_fault_names_its_own_file_and_line(cli, folder, labels, message):
    (folder / "scores.csv").write_text("id,score\na,0.9\nb,0.6\nc,high\n")
    (folder / "labels.csv").write_text(f"id,label\n{labels}\n")
    result = cli(*JOIN)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_the_labels_are_not_overwritten_and_need_an_id(cli, rows):
    assert (
        "overwrite"
        in cli("eval", "scores", "--labels", "labels", "--id", "id", "--save", "labels").err
    )
    assert "--labels and --id" in cli("eval", "scores", "--labels", "labels").err
    with pytest.raises(InputError, match="unlabelled must be"):
        replay("scores", labels="labels", id="id", unlabelled="drop")


def test_several_files_of_labels_and_rows_without_an_id(cli, folder):
    (folder / "scores.csv").write_text("id,score\n1,0.9\n2.00,0.6\nNA,0.7\n3,0.3\n,0.1\n")
    (folder / "labels.csv").write_text("id,label\n1,1\nNA,0\n")
    (folder / "more.csv").write_text("id,label\n1,y\n2,0\n3,1\n")
    result = cli(
        *JOIN, "--labels", "more.csv", "--missing", "skip", "--unlabelled", "negative", "--json"
    ).json
    assert (result["average_precision"], result["skipped"]) == (pytest.approx(5 / 6), 2)


def test_a_uuid_matches_its_text_and_a_rounded_float_is_refused():
    ids = [uuid.UUID(int=2**127 + n) for n in range(2)]
    scores = pa.table(
        {"id": pa.array([each.bytes for each in ids], pa.uuid()), "score": [0.2, 0.4]}
    )
    labels = pa.table({"id": list(map(str, ids)), "label": [1, 0]})
    assert replay(scores, labels=labels, id="id").curve().average_precision == 0.5
    with pytest.raises(InputError, match="has lost digits"):
        replay(pa.table({"id": [2.0**60], "score": [0.5]}), labels=labels, id="id")


def test_the_two_logs_may_name_the_id_differently():
    scores, labels = (
        {"request": ["x", "y"], "score": [0.9, 0.2]},
        {"event": ["y", "x"], "y": [1, 0]},
    )
    assert replay(scores, labels=labels, id="request=event").curve().average_precision == 0.5


@pytest.mark.parametrize("spelt", ["{}", "-{}", "{:020}", "order {}", "é" * 90 + "{}"])
def test_a_join_past_its_memory_takes_the_ids_in_shares(cli, rows, spelt, monkeypatch):
    for name, read in (("scores", pd.read_parquet), ("labels", pd.read_csv)):
        table = read(name)
        table.assign(id=table.id.astype(int).map(spelt.format)).to_parquet(name)
    loads, load = [], LabelLog.load
    monkeypatch.setattr(LabelLog, "load", lambda *a: loads.append(load(*a)) or loads[-1])
    flags = "eval", "scores", "--labels", "labels", "--id", "id", "--histogram", "--json"
    whole, shared = cli(*flags).json, cli(*flags, "--memory", "30kB").json
    expected = average_precision_score(rows.label[:2000], rows.score[:2000])
    assert (shared, shared["average_precision"]) == (whole, pytest.approx(expected))
    assert max(len(table.ids) for table in loads[1:]) * 13 <= 30_000 / 3 < len(loads[0].ids) * 13


@pytest.mark.parametrize("id", ["q=query,doc", ["q=query", "doc"], ("q=query", "doc")])
@pytest.mark.parametrize("memory", ["1GB", "200kB"])
def test_an_id_may_have_several_columns(id, memory):
    rng = np.random.default_rng(0)
    q, doc = np.divmod(np.arange(3600), 60)  # (1, 11) and (11, 1) are both there.
    log = pd.DataFrame({"q": q, "doc": doc, "score": rng.random(3600), "y": rng.random(3600) < 0.3})
    labels = pd.DataFrame({"query": q.astype(str), "doc": doc * 1.0, "label": log.y})[::-1]
    curve = replay(log, labels=labels, id=id, memory=memory).curve()
    assert curve.average_precision == pytest.approx(average_precision_score(log.y, log.score))


@pytest.mark.parametrize("memory", ["1GB", "200kB"])
def test_labels_join_by_position_through_filters_and_files(
    frame, folder, small_raw_batches, memory
):
    rows = frame[frame.label != 9].sort_values("weight")
    rows[["score", "weight"]].to_parquet("scores.parquet", row_group_size=900)
    rows[["label"]][:5000].to_csv("labels-0.csv", index=False)
    rows[["label"]][5000:].to_csv("labels-1.csv", index=False)
    options = {"by_position": True, "where": "weight >= 1", "memory": memory}
    kept, pr = rows[rows.weight >= 1], replay("scores.parquet", labels="labels-*", **options)
    assert pr.curve().average_precision == pytest.approx(
        average_precision_score(kept.label, kept.score)
    )
    with pytest.raises(InputError, match=f"{len(rows):,} predictions and 5,000 labels"):
        replay("scores.parquet", labels="labels-0.csv", **options)


@pytest.mark.parametrize(
    ("written", "id"),
    [
        ("1e+05", 100_000),
        ("1.2e+07", 12_000_000),
        ("1.2345678E7", 12_345_678),
        ("1.230000000000000000e+02", 123),
        ("1e05", "1e05"),
    ],
)
def test_an_id_with_an_exponent_meets_its_number(written, id):
    scores = {"id": [str(id), "7"], "score": [0.9, 0.1]}
    assert replay(scores, positives={"id": [written]}, id="id").curve().average_precision == 1


@pytest.mark.parametrize("written", ["1.23457E+11", "1.2E+13", "1.23457e+06"])
def test_an_id_that_was_rounded_is_refused(written):
    with pytest.raises(InputError, match="has lost digits"):
        replay({"id": [7], "score": [0.9]}, positives={"id": ["7", written]}, id="id")


def test_ids_that_differ_only_in_their_last_bytes_do_not_meet():
    ids = ["a", "a\x01", "a\x00", "a\x00\x00", "abcdefgh", "abcdefgh\x00", "7", "07", "7\x00"]
    scores = {"id": ids, "score": np.arange(9.0)}
    for at, id in enumerate(ids):
        curve = replay(scores, positives={"id": [id]}, id="id").curve()
        assert curve.average_precision == pytest.approx(1 / (9 - at))


@pytest.mark.parametrize("crowded", [False, True])
@pytest.mark.filterwarnings("ignore:Predictions without a label")
def test_a_join_with_many_repeats_equals_that_of_pandas(small_raw_batches, monkeypatch, crowded):
    if crowded:  # Only the low words tell the ids apart.
        from_ids = Fingerprints.from_ids
        few = lambda high, low: Fingerprints(high >> 62 << 62, low)  # noqa: E731
        monkeypatch.setattr(Fingerprints, "from_ids", lambda ids: few(*from_ids(ids)))
    rng = np.random.default_rng(0)
    own, theirs = ([f"id-{n}" for n in rng.integers(1500, size=2500)] for _ in range(2))
    scores = pd.DataFrame({"id": own, "score": rng.random(2500)})
    scores["t"] = 1_700_000_000 + rng.permutation(2500)
    labels = pd.DataFrame({"id": theirs, "label": rng.integers(2, size=2500)})
    labels["came"] = 1_800_000_000 + rng.permutation(2500)
    options = {"time": "t", "label_time": "came", "unlabelled": "skip", "unmatched": "skip"}
    result = evaluate(scores, labels=labels, id="id", **options)
    first = scores.sort_values("t").drop_duplicates("id")
    last = labels.sort_values("came").groupby("id").tail(1)
    both = first.merge(last)
    assert result.average_precision == pytest.approx(
        average_precision_score(both.label, both.score)
    )
    assert result.counts.join == {
        "matched": len(both),
        "unlabelled": len(first) - len(both),
        "repeated_predictions": 2500 - len(first),
        "unmatched_labels": len(last) - len(both),
        "repeated_labels": 2500 - len(last),
    }


@pytest.mark.parametrize("kinds", [255, 256, 1000])
def test_a_log_of_labels_may_have_more_kinds_than_a_byte_holds(small_raw_batches, kinds):
    ids = np.arange(3000)
    labels = {"id": ids[:-1], "label": [f"kind {n}" for n in ids[:-1] * kinds // 2999]}
    options = {"pos_label": f"kind {kinds - 1}", "unlabelled": "negative"}
    with pytest.warns(UserWarning, match="counted as negative: 1"):
        pr = replay({"id": ids, "score": ids % 7 / 7}, labels=labels, id="id", **options)
    truth = [*(label == options["pos_label"] for label in labels["label"]), False]
    assert_is_sklearn_curve(pr.curve(), truth, ids % 7 / 7)


@pytest.mark.parametrize("memory", ["1GB", "30kB"])
@pytest.mark.parametrize("seed", range(2))
def test_of_an_ids_scores_the_earliest_stands_in_any_order(rows, memory, seed):
    first = rows[["id", "score"]].assign(t=1_700_000_000)
    again = first[::2].assign(t=1_700_000_001, score=rows.label[::2] * 1.0)
    log = pd.concat([first, again, first[:50]]).sample(frac=1, random_state=seed)
    options = {"labels": rows[["id", "label"]], "id": "id", "memory": memory, "histogram": True}
    with pytest.warns(UserWarning, match="repeat an id, skipped: 1,550"):
        curve = replay(log, time="t", **options).curve()
    assert curve.average_precision == pytest.approx(average_precision_score(rows.label, rows.score))
    with pytest.raises(InputError, match=r"the id 1000\d+ has different scores, .*`time=`"):
        replay(log, **options)
    with pytest.raises(InputError, match="different scores at one time"):
        replay(log.assign(t=1_700_000_000), time="t", **options)


@pytest.mark.filterwarnings("ignore:Predictions that repeat")
def test_every_models_score_of_a_repeat_counts_and_a_missing_one_does_not():
    log = {"id": [1, 1, 2], "a": [0.9, 0.9, 0.1], "b": [0.2, 0.8, 0.5], "c": [None, 0.9, 0.1]}
    join = {"positives": {"id": [1]}, "id": "id"}
    with pytest.raises(InputError, match="different scores"):
        compare(log, scores=["a", "b"], **join)
    assert replay(log, score="c", missing="skip", **join).curve().average_precision == 1


def test_a_later_score_does_not_stand_because_the_earliest_is_before_the_start():
    log = {"id": [1, 1, 2], "score": [0.1, 0.9, 0.5], "t": ["2026-01-01", *["2026-01-02"] * 2]}
    options = {"labels": {"id": [1, 2], "label": [1, 0]}, "id": "id", "time": "t"}
    with pytest.warns(UserWarning, match="repeat an id"):
        pr = replay(log, **options, since="2026-01-02")
    assert (pr.rows, pr.curve().positives) == (1, 0)


def test_the_order_of_the_rows_does_not_decide_an_ids_weight():
    log = {"id": [1, 1, 2], "score": [0.9, 0.9, 0.5], "w": [1, 5, 1]}
    with pytest.raises(InputError, match="different scores or weights"):
        replay(log, positives={"id": [1]}, id="id", weight="w")
