"""Scores in one column of lists, rows with several labels, and classes within groups."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import average_precision_score

import streampr
from streampr import GridPR, GroupedPR, InputError, Log, MulticlassPR, MultilabelPR, replay

NAMES = ["cat", "big dog", "fox"]
WRITERS = {
    "parquet": lambda frame: frame.to_parquet("log"),
    "csv": lambda frame: frame.to_csv("log"),
    "jsonl": lambda frame: frame.to_json("log", orient="records", lines=True),
    "untidy jsonl": lambda frame: frame.to_json("log", orient="records", indent=1),
}


@pytest.fixture
def scores():
    return np.random.default_rng(0).random((300, 3)).round(6)


@pytest.fixture
def truth(scores):
    return scores + np.random.default_rng(1).normal(0, 0.3, scores.shape) > 0.7


def each_ap(pr):
    return pytest.approx([member.curve().average_precision for _, member in pr.items()])


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("cell", [list, np.array])
def test_one_column_holds_every_classs_score(cli, scores, kind, cell):
    labels = scores.argmax(axis=1) * (np.arange(300) % 5 > 0)
    lists = [None, *(cell(row) for row in scores.tolist())]
    WRITERS[kind](pd.DataFrame({"label": [0, *labels], "proba": lists}))
    found = cli("eval", "log", "--class-scores", "proba", "--missing", "skip", "--json").json
    expected = average_precision_score(labels, scores, average=None)
    assert {c["class"]: c["average_precision"] for c in found["classes"]} == pytest.approx(
        dict(enumerate(expected))
    )
    assert (found["rows"], found["skipped"]) == (300, 1)


def test_a_list_of_another_length_or_with_a_bad_score_is_named():
    for last, message in {(0.1,): "has 1 values", (0.1, None): r'null in column "p\[1\]"'}.items():
        with pytest.raises(InputError, match=f"row 1: score.*{message}"):
            replay(pa.table({"label": [0, 1], "p": [(0.5, 0.5), last]}), class_scores="p")


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("form", ["columns", "tags", "text", "flags", "numbers"])
def test_rows_with_several_labels(cli, scores, truth, kind, form):
    frame = pd.DataFrame(scores, columns=[f"p_{name}" for name in NAMES])
    tags = [np.compress(row, NAMES).tolist() for row in truth]
    flags = ["--class-scores", ",".join(frame.columns)]
    if form == "columns":  # In another order than the scores.
        frame[NAMES] = truth * 1
        flags = ["--class-scores", ",".join(frame.columns[2::-1]), "--label", ",".join(NAMES)]
    elif form == "text":
        frame["label"], flags = list(map("|".join, tags)), [*flags, "--multilabel"]
    else:
        numbers = [np.flatnonzero(row).tolist() for row in truth]
        frame["label"] = {"tags": tags, "flags": (truth * 1).tolist(), "numbers": numbers}[form]
    WRITERS[kind](frame)
    found = cli("eval", "log", *flags, "--json").json
    expected = average_precision_score(truth, scores, average=None)
    assert [c["average_precision"] for c in found["classes"]] == pytest.approx(expected)
    if form in ("columns", "tags", "text"):
        assert [c["class"] for c in found["classes"]] == NAMES


def test_a_tag_without_a_score_is_pointed_out_and_a_null_list_is_missing():
    table = pa.table({"label": [["a", "z"], [], None], "a": [0.9, 0.1, 0.5], "b": [0.1, 0.2, 0.5]})
    with pytest.raises(InputError, match="row 2: label null"):
        replay(table, class_scores=["a", "b"])
    with pytest.warns(UserWarning, match='no score are left out: "z"'):
        pr = replay(
            Log(table, missing="skip"), class_scores=["b", "a"], into=MultilabelPR(["a", "b"])
        )
    assert (pr.rows, pr["a"].curve().at(0.9).tp) == (2, 1)


@pytest.mark.parametrize("memory", ["1GB", "300kB"])
def test_classes_within_groups(cli, memory):
    rng = np.random.default_rng(0)
    labels, scores, groups = rng.integers(100, size=900), rng.random((900, 100)), np.arange(900) % 2
    labels[:200] = np.arange(200) // 2
    pd.DataFrame({"label": labels, "p": list(scores), "g": groups}).to_parquet("log")
    pr = replay("log", class_scores="p", by="g", memory=memory)
    assert isinstance(pr[0][0], GridPR) == (memory != "1GB")
    for own, rows in ((pr.total(), slice(None)), (pr[1], groups == 1)):
        truth = np.eye(100)[labels[rows]]
        assert average_precision_score(truth, scores[rows], average=None).tolist() == each_ap(own)
        micro = average_precision_score(truth, scores[rows], average="micro")
        assert own.curve().average_precision == pytest.approx(micro)

    flags = "--class-scores", "p", "--by", "g", "--table", "t.csv", "--report", "r.html"
    found = cli("eval", "log", *flags, "--json", "--save", "state").json
    macro = average_precision_score(labels[1::2], scores[1::2])
    assert (found["groups"][1]["key"], found["groups"][1]["average_precision"]) == (
        [1],
        pytest.approx(macro),
    )
    assert len(pd.read_csv("t.csv").groupby(["g", "class"])) == 200
    assert f"1 450 {macro:.4f}" in " ".join(cli("eval", "state").out.split())
    direct = GroupedPR(MulticlassPR(100))
    direct.update(labels, scores, groups=groups)
    direct.merge(streampr.load("state"))
    assert (direct.rows, direct[1].mean_average_precision()) == (1800, pytest.approx(macro))


@pytest.mark.parametrize("scores", [["p_dog", "p_cat"], ["dog_prob", "cat_prob"], ["dog", "cat"]])
def test_columns_of_labels_and_of_scores_pair_by_their_names(scores):
    log = {"y_cat": [1, 0], "y_dog": [0, 1], scores[1]: [0.9, 0.2], scores[0]: [0.1, 0.8]}
    assert replay(log, label=["y_cat", "y_dog"], class_scores=scores).mean_average_precision() == 1


def test_names_that_pair_only_in_part_are_refused():
    log = {"y_cat": [1], "y_dog": [0], "p_dog": [0.1], "p_kitten": [0.9]}
    with pytest.raises(InputError, match="do not pair"):
        replay(log, label=["y_cat", "y_dog"], class_scores=["p_dog", "p_kitten"])
