"""Logs of a predicted class and the confidence in it, and lists of classes with their scores."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import streampr
from streampr import InputError, evaluate

RNG = np.random.default_rng(0)
IS_SPAM = RNG.random(400) < 0.3
P_SPAM = 1 / (1 + np.exp(-RNG.normal(2 * IS_SPAM - 1)))
LOG = pd.DataFrame(
    {
        "id": np.arange(400),
        "truth": np.where(IS_SPAM, "spam", "ham"),
        "label": np.where(P_SPAM > 0.5, "spam", "ham"),
        "score": np.maximum(P_SPAM, 1 - P_SPAM),
    }
)
AP = pytest.approx(average_precision_score(IS_SPAM, P_SPAM))
SPAM = {"label": "truth", "pos_label": "spam"}
GOLD = pd.DataFrame({"id": LOG.id, "label": LOG.truth})
NESTED = [
    {"truth": row.truth, "out": {"label": row.label, "score": row.score}}
    for row in LOG.itertuples()
]


def test_the_confidence_in_the_other_class_is_turned_round(cli):
    LOG.to_csv("log.csv")
    flags = "--label", "truth", "--pos-label", "spam", "--predicted", "label", "--json"
    assert cli("eval", "log.csv", *flags).json["average_precision"] == AP
    ham = evaluate(LOG, label="truth", pos_label="ham", predicted="label")
    assert ham.average_precision == pytest.approx(average_precision_score(~IS_SPAM, -P_SPAM))
    assert evaluate(NESTED, predicted="out.label", **SPAM).average_precision == AP


@pytest.mark.parametrize(
    ("log", "options", "column"),
    [
        (LOG, SPAM, "label"),
        (LOG, SPAM | {"score": "score"}, "label"),
        (LOG, {"labels": GOLD, "id": "id", "label": "label", "pos_label": "spam"}, "label"),
        (NESTED, SPAM, "out.label"),
    ],
)
def test_confidences_are_not_taken_for_scores(log, options, column):
    with pytest.raises(InputError, match=f'predicted="{column}"'):
        evaluate(log, **options)
    assert evaluate(log, predicted=column, **options).average_precision == AP
    as_they_are = evaluate(log, predicted="none", **options)
    assert as_they_are.average_precision == pytest.approx(
        average_precision_score(IS_SPAM, LOG.score)
    )


def test_scores_of_the_positive_class_are_not_doubted():
    log = LOG.assign(score=P_SPAM)
    assert evaluate(log, **SPAM).average_precision == AP
    assert evaluate(log, where="score > 0.5", **SPAM).rows == (P_SPAM > 0.5).sum()
    assert evaluate(LOG.assign(score=1 + P_SPAM), **SPAM).average_precision == AP
    assert evaluate(LOG.drop(columns="truth"), pos_label="spam").rows == 400
    with pytest.raises(InputError, match=r"row \d+: .* is not from 0\.5 to 1"):
        evaluate(log, predicted="label", **SPAM)


def test_predicted_classes_may_be_spelt_otherwise_than_the_labels():
    log = LOG.assign(truth=IS_SPAM, label=np.where(P_SPAM > 0.5, "LABEL_1", "LABEL_0"))
    for rows in (log, log[log.label == "LABEL_1"]):
        with pytest.raises(InputError, match='predicted="label=CLASS"'):
            evaluate(rows, label="truth", predicted="label")
    assert evaluate(log, label="truth", predicted="label=LABEL_1").average_precision == AP
    numbered = log.assign(label=(P_SPAM > 0.5).astype(int))
    assert evaluate(numbered, label="truth", predicted="label").average_precision == AP
    with pytest.raises(InputError, match='never "LABEL_2"'):
        evaluate(log, label="truth", predicted="label=LABEL_2")


def test_a_third_class_and_a_missing_one_are_refused():
    with pytest.raises(InputError, match="more than two classes"):
        evaluate(LOG.assign(label=["scam", *LOG.label[1:]]), predicted="label", **SPAM)
    lacking = LOG.assign(label=[None, *LOG.label[1:]])
    with pytest.raises(InputError, match=r"row 0: predicted class .* is missing"):
        evaluate(lacking, predicted="label", **SPAM)
    assert evaluate(lacking, predicted="label", missing="skip", **SPAM).skipped == 1


def test_models_in_two_logs_each_have_their_predicted_classes():
    worse = LOG.assign(label=LOG.label[::-1].to_numpy())
    options = {"against": worse, "id": "id", **SPAM}
    with pytest.raises(InputError, match='predicted="label"'):
        streampr.compare(LOG, **options)
    result = streampr.compare(LOG, predicted="label", **options)
    scores = np.where(worse.label == "spam", worse.score, 1 - worse.score)
    expected = [AP, pytest.approx(average_precision_score(IS_SPAM, scores))]
    assert [model.average_precision for model in result.models.values()] == expected
    with pytest.raises(InputError, match="several columns of scores"):
        streampr.compare(LOG.assign(b=0.6), scores=["score", "b"], predicted="label", **SPAM)


def test_a_decision_is_checked_on_rows_of_the_same_form():
    choice = streampr.choose_threshold(LOG, predicted="label", min_recall=0.9, **SPAM)
    assert (choice.threshold - 1e-12 <= P_SPAM).sum() == choice.flagged
    assert streampr.check(LOG, decision=choice.to_decision())


def test_high_scores_of_a_named_class_are_not_doubted():
    rows = [{"y": y, "out": [{"label": "spam", "score": 0.6 + y / 4}]} for y in (0, 1)]
    assert evaluate(rows, label="y", score="out[spam].score").average_precision == 1


def test_gold_is_a_customary_name_of_the_labels():
    assert evaluate({"gold": IS_SPAM, "score": P_SPAM}).average_precision == AP


@pytest.mark.parametrize("form", ["jsonl", "json", "parquet", "csv", "frame"])
@pytest.mark.parametrize("name", ["out[spam].score", "out['SPAM'].score"])
def test_a_class_is_found_by_its_name_in_a_list_of_pairs(folder, form, name):
    def pairs(score):
        both = [{"label": "spam", "score": score}, {"label": "ham", "score": 1 - score}]
        return sorted(both, key=lambda pair: -pair["score"])

    frame = pd.DataFrame({"truth": IS_SPAM, "out": list(map(pairs, P_SPAM.tolist()))})
    records = frame.to_dict("records")
    frame.to_parquet("parquet")
    frame.to_csv("csv")
    (folder / "json").write_text(json.dumps(records))
    (folder / "jsonl").write_text("\n".join(map(json.dumps, records)))
    log = frame if form == "frame" else form
    assert evaluate(log, label="truth", score=name).average_precision == AP
    with pytest.raises(InputError, match="is missing"):
        evaluate(log, label="truth", score="out[scam].score")
    with pytest.raises(InputError, match=r'predicted="out\[0\].label"'):
        evaluate(log, label="truth", score="out[0].score")
