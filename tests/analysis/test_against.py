"""Comparing models whose scores are in separate logs."""

import subprocess
import sys

import pytest

from streampr import InputError, Log, compare
from tests.classes import CLASSES, NEW, animals, class_ap, macro_ap

CLASSED = animals()
LOG = CLASSED.assign(label=1 * (CLASSED.label == "fox"))
OLD = LOG[["id", "label", "shop", "time"]].assign(score=LOG.fox)
SECOND = LOG[["id"]].assign(score=LOG.new_fox).sample(frac=1, random_state=0)
DIFFERENCE = class_ap(CLASSED, "fox", "new_") - class_ap(CLASSED, "fox")


@pytest.mark.parametrize(
    "options",
    [{}, {"by": "shop"}, {"where": "shop > 0"}, {"max_flagged": "10/1d", "time": "time"}],
    ids=str,
)
def test_two_logs_give_what_one_log_with_both_scores_does(options):
    result = compare(OLD, against=SECOND, id="id", **options)
    expected = compare(LOG, scores=["fox", "new_fox"], **options)
    assert list(result.metrics().values()) == pytest.approx(list(expected.metrics().values()))
    assert result.scores == ("DataFrame 1", "DataFrame 2")


def test_submissions_take_their_labels_from_a_solution(cli):
    """The submissions call their scores what the solution calls its labels."""
    OLD[["id", "label"]].rename(columns={"label": "target"}).to_csv("solution.csv", index=False)
    OLD[["id"]].assign(target=OLD.score).to_parquet("old.parquet")
    submission = SECOND.rename(columns={"score": "target"})
    submission.to_csv("new.csv", sep=";", decimal=",", index=False)
    submission.to_json("new.jsonl", orient="records", lines=True)
    flags = "--labels", "solution.csv", "--id", "id", "--score", "target", "--json"
    result = cli("compare", "old.parquet", "--against", "new.csv", "--against", "new.jsonl", *flags)
    assert [model["score"] for model in result.json["models"]] == [
        "old.parquet",
        "new.csv",
        "new.jsonl",
    ]
    differences = [challenger["difference"] for challenger in result.json["comparisons"]]
    assert differences == pytest.approx([DIFFERENCE] * 2)


def test_each_log_may_have_its_own_name_for_the_scores():
    second = SECOND.rename(columns={"score": "risk"})
    by_list = compare(OLD, against=second, id="id", scores=["score", "risk"])
    by_log = compare(OLD, against=Log(second, score="risk"), id="id")
    assert [by_list.difference, by_log.difference] == pytest.approx([DIFFERENCE] * 2)


def test_a_log_may_come_through_a_pipe(folder):
    SECOND.to_csv("new.csv", index=False)
    command = [
        sys.executable,
        "-m",
        "streampr",
        "compare",
        "-",
        "--against",
        "new.csv",
        "--id",
        "id",
    ]
    done = subprocess.run(command, input=OLD.to_csv(), text=True, capture_output=True, check=True)
    assert f"{DIFFERENCE:.4f}" in done.stdout


@pytest.mark.parametrize("class_scores", [CLASSES, ",".join(CLASSES)])
def test_logs_of_several_classes_are_paired_too(class_scores):
    second = CLASSED[["id", "label", *NEW]].rename(columns=dict(zip(NEW, CLASSES, strict=True)))
    options = {"against": second[::-1], "id": "id", "class_scores": class_scores}
    expected = macro_ap(CLASSED, "new_") - macro_ap(CLASSED)
    assert compare(CLASSED, **options).difference == pytest.approx(expected)
    assert compare(CLASSED, pos_label="fox", **options).difference == pytest.approx(DIFFERENCE)


def test_a_missing_score_is_refused_in_its_own_file_or_skipped_for_all(cli):
    OLD.to_csv("old.csv", index=False)
    SECOND.assign(score=SECOND.score.mask(SECOND.id == SECOND.id.iloc[3])).to_csv("new.csv")
    flags = "compare", "old.csv", "--against", "new.csv", "--id", "id"
    assert "new.csv, line 5" in cli(*flags).err
    assert cli(*flags, "--missing", "skip", "--json").json["skipped"] == 1


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        (SECOND[SECOND.id != 7], {}, "the id 7 is not in DataFrame 2"),
        (SECOND.reindex([*SECOND.index, -1], fill_value=-1), {}, "the id -1 is not in DataFrame 1"),
        (SECOND.iloc[[*range(3000), 0]], {}, "is also in an earlier row"),
        (SECOND.assign(label=LOG.label ^ (LOG.id == 7)), {}, "the id 7 has another label"),
        (SECOND, {"labels": LOG[["id"]].assign(label=LOG.label ^ (LOG.id == 7))}, "another label"),
        (SECOND.round(), {}, "like hard predictions"),
        (SECOND, {"id": None}, "paired by an id"),
        (SECOND, {"scores": ["score"] * 3}, "once for each"),
        (SECOND, {"memory": 10_000}, "do not fit"),
        (Log(SECOND, where="id > 3"), {}, "Give `where=` once"),
    ],
)
def test_logs_that_are_not_of_the_same_rows_and_labels_are_refused(second, options, message):
    with pytest.raises(InputError, match=message):
        compare(OLD, against=second, **{"id": "id"} | options)


def test_labels_that_are_only_spelt_otherwise_are_the_same():
    second = SECOND.assign(label=LOG.label.map({1: "yes", 0: "no"}))
    assert compare(OLD, against=second, id="id").difference == pytest.approx(DIFFERENCE)


def test_an_output_may_not_replace_the_other_log(cli):
    OLD.to_csv("old.csv")
    SECOND.to_csv("new.csv")
    done = cli("compare", "old.csv", "--against", "new.csv", "--id", "id", "--table", "new.csv")
    assert "would overwrite an input" in done.err
