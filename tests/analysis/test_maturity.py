"""A maturity that the times of a log's labels show to be too short."""

import re
from functools import partial

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

import streampr
from streampr import InputError, evaluate
from tests.traffic import DAY, START, traffic

END = START + 40 * DAY
TIMES = {"time": "time", "label_time": "label_time", "as_of": END}
QUESTIONS = {
    "evaluate": evaluate,
    "replay": streampr.replay,
    "threshold": partial(streampr.choose_threshold, min_recall=0.5),
    "check": partial(streampr.check, min_ap=0.1),
    "compare": partial(streampr.compare, scores=["score", "evidence"]),
    "diagnose": partial(streampr.diagnose, by="country"),
    "estimate": streampr.estimate,
}


@pytest.fixture(scope="module")
def rows():
    return traffic(40_000, 40, prevalence=0.1)


@pytest.mark.parametrize("question", QUESTIONS)
def test_every_question_refuses_it(rows, question):
    with pytest.raises(InputError, match="longer than the maturity"):
        QUESTIONS[question](rows, **TIMES, maturity="4d", unlabelled="negative")


@pytest.mark.parametrize("form", ["own", "skipped", "joined", "named"])
def test_the_error_gives_the_share_that_lacks_and_a_maturity_that_does(rows, form):
    log, options = rows, TIMES | {"unlabelled": "skip" if form == "skipped" else "negative"}
    if form == "joined":
        positives = rows.loc[rows.label == 1, ["id", "label_time"]]
        log, options = rows[["id", "time", "score"]], TIMES | {"positives": positives, "id": "id"}
    elif form == "named":
        log = rows.assign(
            label=rows.label.map({0: "ok", 1: "fraud"}),
            label_time=rows.label_time.where(rows.label == 1),
        )
        options = TIMES | {"pos_label": "fraud"}
    with pytest.raises(InputError) as refusal:
        evaluate(log, **options, maturity="4d")
    lacking = (rows.label_time > END)[(rows.label == 1) & (rows.time <= END - 4 * DAY)].mean()
    assert int(re.search(r"(\d+)%", str(refusal.value))[1]) == pytest.approx(100 * lacking, abs=1.5)
    days = int(re.search(r'maturity="(\d+)d"', refusal.value.remedy)[1])
    settled = rows[rows.time <= END - days * DAY]
    assert evaluate(log, **options, maturity=f"{days}d").average_precision == pytest.approx(
        average_precision_score(settled.label, settled.score), abs=0.003
    )


def test_a_trend_needs_its_newest_period_to_be_complete(rows):
    options = TIMES | {"maturity": "11d", "unlabelled": "negative"}
    assert evaluate(rows, **options).rows == (rows.time <= END - 11 * DAY).sum()
    with pytest.raises(InputError, match="the newest rows taken as settled"):
        evaluate(rows, **options, every="1d")


@pytest.mark.parametrize("options", [{"as_of": END + 20 * DAY, "maturity": "4d"}, {"maturity": 0}])
def test_late_labels_that_have_come_or_are_vouched_for_are_no_fault(rows, options):
    assert evaluate(rows, **TIMES | options, unlabelled="negative").rows == len(rows)


def with_delays(rows, delays):
    came = (rows.time + delays).where(rows.label == 1)
    return rows.assign(label_time=came)


def test_a_backfill_long_ago_does_not_refuse_a_sound_maturity(rows):
    delays = np.random.default_rng(1).exponential(DAY / 4, len(rows))
    log = with_delays(rows, np.maximum(delays, START + 20 * DAY - rows.time))
    result = evaluate(log, **TIMES, maturity="3d", unlabelled="negative")
    settled = rows[rows.time <= END - 3 * DAY]
    expected = average_precision_score(settled.label, settled.score)
    assert result.average_precision == pytest.approx(expected)


@pytest.mark.parametrize("slow_share", [0.5, 1])
def test_labels_that_still_come_for_rows_many_maturities_old_refuse_it(rows, slow_share):
    is_slow = np.random.default_rng(1).random(len(rows)) < slow_share
    log = with_delays(rows, np.where(is_slow, 15 * DAY, 60))
    with pytest.raises(InputError, match="longer than the maturity"):
        evaluate(log, **TIMES, maturity="2d", unlabelled="negative")
