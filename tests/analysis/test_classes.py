"""Every question, for rows that have one of several classes or any number of them."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import streampr
from streampr import InputError, MulticlassPR, check, choose_threshold, compare, evaluate
from tests.classes import CLASSES, NEW, TAGGED, animals, class_ap, macro_ap

LOG = animals()
BOTH = [CLASSES, NEW]
PREDICTED = LOG[CLASSES].idxmax(axis=1)


def binary(log, name):
    return log.assign(label=log.label == name)


def assert_judges_highest(result, truth, predicted, classes, weights=None):
    weighted = {"sample_weight": weights}
    assert result.accuracy == pytest.approx(metrics.accuracy_score(truth, predicted, **weighted))
    macro_f1 = metrics.f1_score(truth, predicted, average="macro", **weighted)
    assert result.macro_f1 == pytest.approx(macro_f1)
    expected = metrics.confusion_matrix(truth, predicted, labels=classes, **weighted)
    assert result.confusion == pytest.approx(expected)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_dict_may_hold_the_matrix_of_predict_proba(order):
    probabilities = np.array(LOG[CLASSES], order=order)
    log = {"label": LOG.label.map(CLASSES.index), "proba": probabilities}
    assert evaluate(log, class_scores="proba").average_precision == pytest.approx(macro_ap(LOG))


# The highest score of each row.


@pytest.mark.parametrize("weight", [None, "id"])
@pytest.mark.parametrize("options", [{}, {"histogram": True}, {"by": "many"}], ids=str)
def test_the_highest_score_is_judged_as_by_scikit_learn(folder, options, weight):
    log = LOG.assign(many=LOG.id % 60)
    result = evaluate(log, class_scores=CLASSES, weight=weight, save="state", **options)
    for found in (result, evaluate("state")):
        assert_judges_highest(found, log.label, PREDICTED, CLASSES, weight and log.id)
        for key, group in list((found.groups or {}).items())[:3]:
            rows = log[log.many == key]
            for copy in (group, pickle.loads(pickle.dumps(group))):
                truth, weights = rows.label, weight and rows.id
                assert_judges_highest(copy, truth, PREDICTED[rows.index], CLASSES, weights)


def test_the_matrix_follows_the_order_of_the_columns_also_after_a_merge():
    first = streampr.replay(LOG[:1000], class_scores=CLASSES, by="shop")
    first.merge(streampr.replay(LOG[1000:], class_scores=CLASSES[::-1], by="shop"))
    assert_judges_highest(evaluate(first), LOG.label, PREDICTED, CLASSES)


def test_the_lowest_score_wins_where_lower_is_positive():
    log = LOG.assign(**{name: -LOG[name] for name in CLASSES})
    result = evaluate(log, class_scores=CLASSES, lower_is_positive=True)
    assert_judges_highest(result, LOG.label, PREDICTED, CLASSES)


@pytest.mark.filterwarnings("ignore:Left out of the mean")
@pytest.mark.parametrize("count", [5, 200, 201])
def test_an_accumulator_keeps_the_pairs_that_occur(count):
    rng = np.random.default_rng(0)
    truth = rng.integers(count - 1, size=1500)
    scores = rng.normal(3 * np.eye(count)[truth]).round(1)
    pr = MulticlassPR(count, streampr.ExactPR(ignore_label=0))
    for rows in np.array_split(np.arange(1500), 70):
        pr.update(truth[rows], scores[rows])
    truth, predicted = truth[truth != 0], scores[truth != 0].argmax(axis=1)
    result = evaluate(pickle.loads(pickle.dumps(pr)))
    listed = result.to_dict()["confusion"]
    if count <= 200:
        assert_judges_highest(result, truth, predicted, range(count))
        assert listed == metrics.confusion_matrix(truth, predicted, labels=range(count)).tolist()
    else:
        expected = dict(pd.Series(zip(truth, predicted, strict=True)).value_counts())
        assert {pair[:2]: pair.rows for pair in result.confusion} == expected
        assert {(p["true_class"], p["predicted"]): p["rows"] for p in listed} == expected
    assert ("Taken for" in str(result)) is (count > 12)
    assert not any("confusion" in name for name in result.metrics())


def test_two_passes_keep_the_highest_scores():
    rng = np.random.default_rng(0)
    truth = rng.integers(60, size=3000)
    scores = rng.normal(3 * np.eye(60)[truth])
    log = {"label": truth, "proba": scores.tolist()}
    result = evaluate(log, class_scores="proba", memory="1MB")
    assert any("read twice" in note for note in result.notes)
    assert_judges_highest(result, truth, scores.argmax(axis=1), range(60))


def test_a_row_that_was_never_scored_is_wrong():
    options = {"labels": LOG[["id", "label"]], "id": "id", "unmatched": "missed"}
    result = evaluate(LOG[500:].drop(columns="label"), class_scores=CLASSES, **options)
    assert result.accuracy == pytest.approx((LOG.label == PREDICTED)[500:].sum() / len(LOG))
    assert result.confusion.sum() == len(LOG) - 500


@pytest.mark.filterwarnings("ignore")
def test_rows_of_an_earlier_release_leave_the_accuracy_unknown():
    pr = streampr.load(Path(__file__).parents[1] / "state/format-1/multiclass.state")
    pr.update(pr.classes[0], np.ones(len(pr)))
    result = evaluate(pr)
    assert (result.confusion, result.to_dict()["accuracy"]) == (None, None)
    assert "unknown, as the state did not keep" in str(result)


def test_several_labels_have_no_highest_score():
    result = evaluate(LOG, class_scores=CLASSES, label=TAGGED)
    assert (result.accuracy, "confusion" in result.to_dict()) == (None, False)


# Intervals.


@pytest.mark.parametrize("label", ["label", TAGGED], ids=["multiclass", "multilabel"])
def test_the_intervals_of_macro_ap_and_of_its_difference_hold(label):
    options = {"class_scores": BOTH, "label": label}
    everything = animals(200_000)
    truth = everything[TAGGED] if label == TAGGED else pd.get_dummies(everything.label)[CLASSES]
    old, new = (metrics.average_precision_score(truth, everything[model]) for model in BOTH)
    results = [compare(animals(500, seed), **options) for seed in range(1, 81)]
    models = [result.models[result.scores[0]] for result in results]
    for truth, values, intervals in (
        (
            old,
            [m.average_precision for m in models],
            [m.average_precision_interval for m in models],
        ),
        (new - old, [r.difference for r in results], [r.difference_interval for r in results]),
    ):
        low, high = np.transpose(intervals)
        assert np.mean((low <= truth) & (truth <= high)) >= 0.9
        assert np.mean(high - low) < 1.6 * 2 * 1.96 * np.std(values)


def test_copies_of_one_label_are_no_surer_than_the_label():
    log = pd.DataFrame(
        {f"y{n}": LOG.is_fox for n in range(8)} | {f"p{n}": LOG.fox for n in range(8)}
    )
    result = evaluate(log, label=list(log)[:8], class_scores=list(log)[8:])
    alone = evaluate(log, label="y0", score="p0")
    assert result.average_precision_interval == pytest.approx(alone.average_precision_interval)


@pytest.mark.parametrize("options", [{"units": "id"}, {"time": "time"}], ids=str)
def test_repeated_rows_do_not_narrow_the_intervals(options):
    single = animals(600).assign(time=lambda log: 1.7e9 + 86_400 * (log.id % 40))
    results = [compare(single, class_scores=BOTH)]
    results.append(compare(pd.concat([single] * 9), class_scores=BOTH, **options))
    for interval_of in (
        lambda result: result.difference_interval,
        lambda result: result.models[result.scores[0]].average_precision_interval,
    ):
        assert 0.8 < np.ptp(interval_of(results[1])) / np.ptp(interval_of(results[0])) < 1.8


# Thresholds.


@pytest.mark.parametrize(
    "goal",
    [{}, {"min_precision": 0.8}, {"max_flagged": "10/1d", "time": "time"}, {"auto_precision": 0.9}],
    ids=str,
)
def test_each_class_gets_the_threshold_that_it_would_alone(goal):
    result = choose_threshold(LOG, class_scores=CLASSES, by="shop", **goal)
    assert (result.point, list(result.classes)) == (None, CLASSES)
    for name in CLASSES:
        alone = choose_threshold(binary(LOG, name), score=name, by="shop", **goal)
        assert result.classes[name].metrics().items() <= alone.metrics().items()
        for shop, group in result.groups.items():
            assert group.classes[name].metrics() == pytest.approx(alone.groups[shop].metrics())
    table = result.to_arrow().to_pandas().set_index(["shop", "class"])
    assert table.threshold[2, "fox"] == result.groups[2].classes["fox"].threshold
    assert [entry["class"] for entry in result.to_dict()["groups"][0]["classes"]] == CLASSES


def test_a_threshold_for_a_tag_meets_its_goal_by_scikit_learn():
    state = streampr.replay(LOG, class_scores=CLASSES, label=TAGGED)
    choice = choose_threshold(state, min_precision=0.7).classes["is_fox"]
    precision, recall, _ = metrics.precision_recall_curve(LOG.is_fox, LOG.fox)
    assert choice.point.recall == pytest.approx(recall[precision >= 0.7].max())


def test_a_class_that_cannot_meet_the_goal_has_a_reason():
    log = LOG.assign(fox=0.5)
    result = choose_threshold(log, class_scores=CLASSES, min_precision=0.8)
    assert (result.classes["fox"].threshold, "fox: " in str(result)) == (None, True)
    with pytest.raises(InputError, match="No class can meet"):
        choose_threshold(log.assign(cat=0.5, dog=0.5), class_scores=CLASSES, min_precision=0.8)


# Gates.


def test_check_holds_the_macro_ap_and_with_each_class_every_class():
    limit = (macro_ap(LOG) + class_ap(LOG, "fox")) / 2
    macro = check(LOG, class_scores=CLASSES, min_ap=limit)
    assert (macro.status, macro.classes) == ("passed", None)
    assert macro.requirements[1].value == pytest.approx(macro_ap(LOG))
    result = check(LOG, class_scores=CLASSES, min_ap=limit, each_class=True, by="shop")
    assert result.status == "failed"
    assert [bool(result.classes[name]) for name in CLASSES] == [True, True, False]
    table = (
        result.to_arrow().to_pandas().query("name == 'min_ap'").fillna({"class": "", "shop": -1})
    )
    values = table.set_index(["shop", "class"]).value
    assert values[1, "fox"] == pytest.approx(class_ap(LOG[LOG.shop == 1], "fox"))
    assert values[1, ""] == pytest.approx(macro_ap(LOG[LOG.shop == 1]))
    assert values[-1, "cat"] == pytest.approx(class_ap(LOG, "cat"))


def test_a_class_with_too_few_positives_does_not_count():
    options = {"class_scores": CLASSES, "each_class": True, "min_ap": 0.7}
    assert check(LOG, min_positives=1000, **options).status == "passed"
    assert check(LOG, min_positives=2000, **options).status == "undecided"


def test_a_drop_is_measured_class_by_class_whatever_their_order(folder):
    evaluate(LOG, class_scores=NEW[::-1], by="shop", save="new.state")
    options = {"class_scores": CLASSES, "baseline": "new.state", "max_drop": 0.01, "by": "shop"}
    result = check(LOG, each_class=True, **options)
    assert result.requirements[1].value == pytest.approx(macro_ap(LOG, "new_") - macro_ap(LOG))
    rows = LOG[LOG.shop == 2]
    drop = class_ap(rows, "dog", "new_") - class_ap(rows, "dog")
    assert result.groups[2].classes["dog"].requirements[1].value == pytest.approx(drop)
    assert check(LOG, pos_label="dog", **options).groups[2].requirements[1].value == pytest.approx(
        drop
    )
    with pytest.raises(InputError, match="The baseline has"):
        check(binary(LOG, "dog"), score="dog", baseline="new.state", max_drop=0.01)


def test_a_limit_at_a_threshold_is_for_each_class():
    options = {"class_scores": CLASSES, "threshold": 0.5, "min_recall": 0.6}
    with pytest.raises(InputError, match="each_class=True"):
        check(LOG, **options)
    found = check(LOG, each_class=True, **options).classes["fox"].requirements[1].value
    assert found == pytest.approx(metrics.recall_score(LOG.label == "fox", LOG.fox >= 0.5))


# Comparisons.


@pytest.mark.parametrize("groups", [3, 50])
def test_each_class_is_compared_as_it_would_be_alone(groups):
    log = LOG.assign(shop=LOG.id % groups)
    result = compare(log, class_scores=[CLASSES, NEW[::-1]], by="shop")
    assert result.difference == pytest.approx(macro_ap(log, "new_") - macro_ap(log))
    assert result.better == ",".join(NEW[::-1])
    rows = log[log.shop == 1]
    assert result.groups[1].difference == pytest.approx(macro_ap(rows, "new_") - macro_ap(rows))
    alone = compare(binary(log, "dog"), scores=["dog", "new_dog"], by="shop")
    for found, expected in ((result, alone), (result.groups[1], alone.groups[1])):
        interval = found.classes["dog"].difference_interval
        assert interval == pytest.approx(expected.difference_interval)
    assert compare(log, class_scores=BOTH, pos_label="dog").difference == alone.difference


def test_a_class_of_one_row_makes_no_winner():
    labels = np.append(np.arange(200) % 2, 2)
    new = np.eye(3)[labels]
    old = new.copy()
    old[-1] = [0, 0, -1]
    result = compare({"label": labels, "old": old, "new": new}, class_scores=["old", "new"])
    assert result.difference == pytest.approx((1 - 1 / 201) / 3, abs=0.01)
    assert result.better is None


def test_models_may_have_lists_of_scores_and_rows_may_lack_one(cli):
    log = pd.DataFrame({"label": LOG.label.map(CLASSES.index)})
    log["old"], log["new"] = (LOG[model].to_numpy().tolist() for model in BOTH)
    log.loc[:9, "new"] = None
    log.to_parquet("log.parquet")
    flags = "compare", "log.parquet", "--class-scores", "old", "--class-scores", "new"
    assert 'column "new[0]" is missing' in cli(*flags).err
    result = cli(*flags, "--missing", "skip", "--json").json
    assert result["difference"] == pytest.approx(macro_ap(LOG[10:], "new_") - macro_ap(LOG[10:]))
    assert (result["rows"], result["skipped"], result["better"]) == (len(LOG) - 10, 10, "new")


def test_labels_that_leave_out_different_rows_are_paired_row_by_row():
    log = LOG.assign(is_fox=LOG.is_fox.mask(LOG.id % 3 == 0, -1))
    result = compare(log, class_scores=BOTH, label=TAGGED, ignore_label=-1, by="shop")
    alone = compare(log, scores=["fox", "new_fox"], label="is_fox", ignore_label=-1)
    assert result.classes["is_fox"].difference_interval == pytest.approx(alone.difference_interval)


def test_a_cluster_gives_the_same_comparison(client, tmp_path):
    for part, rows in LOG.groupby("shop"):
        rows.to_parquet(tmp_path / f"{part}.parquet")
    expected = compare(LOG, class_scores=BOTH, by="shop").metrics()
    found = compare(tmp_path, class_scores=BOTH, by="shop", client=client).metrics()
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("by", [[], ["--by", "shop"]])
@pytest.mark.parametrize(
    "command",
    [
        ["eval"],
        ["threshold", "--min-precision", 0.8],
        ["check", "--min-ap", 0.1, "--each-class", "--confidence", 0.9],
        ["compare", "--class-scores", ",".join(NEW)],
    ],
    ids=lambda command: command[0],
)
def test_every_output_names_the_classes(cli, command, by):
    LOG.to_csv("log.csv", index=False)
    outputs = "--report", "report.html", "--plot", "plot.svg", "--table", "table.csv"
    done = cli(*command, "log.csv", "--class-scores", ",".join(CLASSES), *by, *outputs)
    assert done.status == 0, done.err
    assert set(pd.read_csv("table.csv")["class"].dropna()) == set(CLASSES)
    assert ('class="wide confusion"' in Path("report.html").read_text()) is (command == ["eval"])
