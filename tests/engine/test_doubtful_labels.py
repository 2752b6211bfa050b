"""Labels that cannot be what they seem are refused, and the flag that is named settles it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from streampr import ExactPR, InputError, Log, replay
from tests.samples import model

SCORES = {"id": [1, 2, 3, 4], "score": [0.1, 0.2, 0.8, 0.9]}


@pytest.mark.filterwarnings("ignore:Predictions without")
@pytest.mark.parametrize(
    "given",
    [
        {"source": SCORES, "labels": {"id": [1, 2], "label": [1, 1]}, "id": "id"},
        {"source": SCORES, "labels": {"label": ["yes", "1", None, ""]}, "by_position": True},
        {"source": Log(SCORES | {"label": [1, 1, None, np.nan]}, missing="skip")},
    ],
)
def test_labels_that_are_all_positive_do_not_make_a_perfect_model(given):
    with pytest.raises(InputError, match=r'Every label is positive, .*unlabelled="negative"'):
        replay(**given)
    assert replay(**given, unlabelled="negative").curve().average_precision == pytest.approx(5 / 12)
    assert replay(**given, unlabelled="skip").rows == 2


@pytest.mark.filterwarnings("ignore:Predictions without")
def test_a_filter_may_leave_only_the_positives_of_a_full_log_of_labels():
    labels = {"id": [1, 3], "label": [0, 1]}
    assert replay(SCORES, labels=labels, id="id", where="id > 2").rows == 1


def test_a_positive_label_that_is_neither_label_is_refused(cli, folder):
    (folder / "both").write_text("label,score\nfraud,0.9\nok,0.1\n")
    (folder / "quiet").write_text("label,score\nok,0.9\nOK,0.1\n")
    result = cli("eval", "both", "--pos-label", "frod")
    assert (result.status, '"frod" never occurs' in result.err) == (2, True)
    assert cli("eval", "quiet", "--pos-label", "fraud", "--json").json["negatives"] == 2


def test_a_state_that_has_met_the_positive_label_takes_a_day_without_it():
    pr = ExactPR(pos_label="fraud")
    pr.update("fraud", 0.9)
    assert replay({"label": ["ok", "refund"], "score": [0.1, 0.2]}, into=pr).rows == 3


@pytest.fixture
def young():
    """The positives of the last 30% of the hours have not been reported."""
    labels, scores = model(5000, 0.2)
    log = pd.DataFrame({"id": range(5000), "score": scores, "known": labels})
    log["t"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(log.id, "h")
    log.loc[3500:, "known"] = False
    return log


@pytest.mark.parametrize("rows", [3500, 5000])
def test_negatives_by_default_need_a_maturity_whatever_the_newest_rows_look_like(young, rows):
    log = young[:rows]
    own = log.assign(label=log.known.astype(float).where(log.known))
    positives = log[log.known == 1][["id"]]
    with pytest.raises(InputError, match=r"too young.*maturity=0"):
        replay(log, positives=positives, id="id", time="t")
    with pytest.raises(InputError, match=r"too young.*maturity=0"):
        replay(own, unlabelled="negative", time="t")


def test_a_calm_season_in_a_complete_log_is_not_taken_for_late_labels(young):
    assert replay(young, label="known", time="t").rows == 5000


def test_a_maturity_says_which_rows_have_their_labels(young):
    joined = {"positives": young[young.known == 1][["id"]], "id": "id", "time": "t"}
    for maturity, rows in (("1500h", young[:3500]), (0, young), ("0d", young)):
        found = replay(young, **joined, maturity=maturity).curve().average_precision
        assert found == pytest.approx(average_precision_score(rows.known, rows.score))


def test_the_order_of_the_rows_says_nothing_of_their_age(young):
    assert replay(young, positives=young[young.known == 1][["id"]], id="id").rows == 5000
