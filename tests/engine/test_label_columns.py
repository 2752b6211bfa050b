"""Grouping and filtering by a column that only the log of labels has."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import streampr
from streampr import InputError, evaluate
from tests.decisions import three_models

ROWS = three_models(3000).rename(columns={"new": "score"}).assign(id=np.arange(3000))
ROWS["Usage"] = np.where(ROWS.id % 3, "Private", "Public")
PREDICTIONS = ROWS[["id", "score", "old", "shop"]]
LABELS = ROWS[["id", "label", "Usage", "amount"]].sample(frac=1, random_state=0)
JOIN = {"labels": LABELS, "id": "id"}

pytestmark = pytest.mark.usefixtures("folder")


def ap(rows, score="score"):
    return pytest.approx(average_precision_score(rows.label, rows[score]))


@pytest.mark.parametrize(
    "join", [JOIN, JOIN | {"memory": "200kB"}, {"labels": LABELS.sort_index(), "by_position": True}]
)
def test_rows_are_grouped_and_filtered_by_columns_of_both_logs(join):
    PREDICTIONS.to_parquet("log.parquet", row_group_size=500)
    where = "amount > 10 and (usage = 'Public' or shop = 'c') and id >= 1000"
    result = evaluate("log.parquet", by="Usage,shop", where=where, **join)
    kept = ROWS.query("amount > 10 and (Usage == 'Public' or shop == 'c') and id >= 1000")
    assert (result.rows, result.average_precision) == (len(kept), ap(kept))
    public = kept[(kept.Usage == "Public") & (kept.shop == "b")]
    assert result.groups["Public", "b"].average_precision == ap(public)


def test_the_other_questions_and_a_cluster_see_those_columns(client):
    PREDICTIONS.to_parquet("log.parquet")
    public = ROWS[ROWS.Usage == "Public"]
    shared = evaluate("log.parquet", by="Usage", client=client, **JOIN)
    assert shared.groups["Public"].average_precision == ap(public)
    compared = streampr.compare(PREDICTIONS, scores=["old", "score"], by="Usage", **JOIN)
    assert compared.groups["Public"].models["old"].average_precision == ap(public, "old")
    against = streampr.compare(
        ROWS[["id", "score"]], against=ROWS[["id"]].assign(score=ROWS.old), by="Usage", **JOIN
    )
    assert against.groups["Public"].difference == pytest.approx(
        -compared.groups["Public"].difference
    )
    sizes = [group.rows for group in evaluate(PREDICTIONS, bins="amount=2", **JOIN).groups.values()]
    assert sizes == pytest.approx([1500, 1500], abs=60)


def test_the_predictions_column_stands_if_both_logs_have_one():
    result = evaluate(PREDICTIONS.assign(Usage="mine"), by="Usage", **JOIN)
    assert list(result.groups) == ["mine"]


def test_a_prediction_without_a_label_has_no_value():
    labels = LABELS[LABELS.id >= 600]
    with pytest.warns(UserWarning, match="without a label"):
        result = evaluate(PREDICTIONS, labels=labels, id="id", by="Usage", unlabelled="skip")
    assert (result.groups["Public"].rows, result.skipped) == (800, 600)
    for options in ({"unlabelled": "negative"}, {"unlabelled": "estimate"}):
        with pytest.raises(InputError, match='Only the log of labels has "Usage"'):
            evaluate(PREDICTIONS, labels=labels, id="id", where="Usage = 'Public'", **options)


def test_files_of_labels_may_differ_in_their_types():
    LABELS[:1000].to_csv("first.csv")
    LABELS[1000:].to_parquet("second.parquet")
    result = evaluate(
        PREDICTIONS, labels=["first.csv", "second.parquet"], id="id", where="amount < 9"
    )
    assert result.average_precision == ap(ROWS[ROWS.amount < 9])


def test_an_id_with_two_values_is_refused():
    assert evaluate(PREDICTIONS, labels=[LABELS, LABELS], id="id", by="Usage").rows == 3000
    labels = pd.concat([LABELS, LABELS[:1].assign(Usage="Ignored")])
    with pytest.raises(InputError, match='several values of "Usage"'):
        evaluate(PREDICTIONS, labels=labels, id="id", by="Usage")


def test_a_prediction_without_an_id_is_still_refused_or_skipped():
    log = PREDICTIONS.assign(id=PREDICTIONS.id.astype("Int64").where(PREDICTIONS.id != 7))
    with pytest.raises(InputError, match="row 7: id"):
        evaluate(log, by="Usage", **JOIN)
    result = evaluate(log, by="Usage", missing="skip", unmatched="skip", **JOIN)
    private = ROWS[(ROWS.Usage == "Private") & (ROWS.id != 7)]
    assert result.groups["Private"].average_precision == ap(private)
