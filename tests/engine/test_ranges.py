"""Grouping a numeric column by ranges, at given edges or at its quantiles."""

import io
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import average_precision_score

import streampr
from streampr import InputError, evaluate
from tests.decisions import three_models

LOG = three_models(6000).rename(columns={"new": "score"})
BINS = "amount=5,20,100"
NAMES = ["under 5", "5 to under 20", "20 to under 100", "100 or more"]


def in_ranges(log=LOG):
    ranges = pd.cut(log.amount, [-np.inf, 5, 20, 100, np.inf], right=False, labels=NAMES)
    return dict(list(log.groupby(ranges, observed=True)))


def assert_has_the_ranges(result, log=LOG):
    assert list(result.groups) == NAMES
    for name, rows in in_ranges(log).items():
        expected = average_precision_score(rows.label, rows.score)
        assert result.groups[name].rows == len(rows)
        assert result.groups[name].average_precision == pytest.approx(expected)


@pytest.mark.parametrize(
    "options",
    [
        {"bins": BINS},
        {"bins": [BINS], "by": "amount"},
        {"bins": "AMOUNT = 5, 20, 1e2", "by": "amount"},
        {"bins": {"amount": [-np.inf, 5, 20, 100, np.inf]}},
        {"bins": {"amount": np.array([5, 20, 100])}},
    ],
)
def test_edges_give_ranges_that_sort_by_value(options):
    assert_has_the_ranges(evaluate(LOG, **options))


def test_the_command_reads_ranges_from_text_with_any_decimal_mark(cli):
    LOG.to_csv("log.csv", sep=";", decimal=",")
    groups = cli("eval", "log.csv", "--bins", BINS, "--json").json["groups"]
    expected = [([name], len(rows)) for name, rows in in_ranges().items()]
    assert [(group["key"], group["rows"]) for group in groups] == expected


def test_negative_and_missing_values_have_their_places():
    values = [-20, -3, -0.5, None, 1e20, np.inf, 0.7]
    log = {"label": [1] * 7, "score": [0.5] * 7, "x": pa.array(values, pa.float32())}
    groups = streampr.replay(log, bins="x=-10,-1,0.7,1e17", unlabelled="skip")
    assert {key: groups[key].rows for key in groups} == {
        "under -10": 1,
        "-10 to under -1": 1,
        "-1 to under 0.7": 1,
        "0.7 to under 1e+17": 1,
        "1e+17 or more": 2,
        None: 1,
    }
    assert list(groups)[:3] == ["under -10", "-10 to under -1", "-1 to under 0.7"]


def test_ranges_combine_with_other_groups_in_the_order_of_by():
    result = evaluate(LOG, by="amount,shop", bins=[BINS, "old=0,"], time="time", every="1w")
    assert result.key_names[:3] == ["amount", "shop", "old"]
    rows = LOG[(LOG.amount < 5) & (LOG.shop == "a") & (LOG.old >= 0)]
    keys = [key for key in result.groups if key[:3] == ("under 5", "a", "0 or more")]
    assert sum(result.groups[key].rows for key in keys) == len(rows)


def test_quantiles_are_of_the_rows_that_pass_the_filter(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(LOG.to_csv().encode())))
    flags = "--bins", "old=4", "--where", "shop = 'b'", "--json"
    groups = cli("eval", "-", *flags).json["groups"]
    quarter = (LOG.shop == "b").sum() / 4
    assert [group["rows"] for group in groups] == pytest.approx([quarter] * 4, rel=0.025)
    edge = float(groups[0]["key"][0].removeprefix("under "))
    assert groups[0]["rows"] == ((LOG.shop == "b") & (LOG.old < edge)).sum()


def test_a_long_sorted_column_of_distinct_values_is_cut_evenly():
    values = 1.7e9 + np.arange(1_500_000) / 7
    log = {"label": np.arange(len(values)) % 2, "score": values, "x": values}
    sizes = [group.rows for group in evaluate(log, bins="x=5").groups.values()]
    assert sizes == pytest.approx([300_000] * 5, rel=0.03)


@pytest.mark.parametrize(
    ("values", "names"), [([0] * 9 + [7], ["under 7", "7 or more"]), ([3] * 10, ["any number"])]
)
def test_equal_values_are_never_parted(values, names):
    result = evaluate({"label": [1, 0] * 5, "score": [0.9, 0.1] * 5, "x": values}, bins="x=4")
    assert list(result.groups) == names
    assert any("too many equal values" in note for note in result.notes)


def test_the_other_questions_take_ranges():
    ranges = in_ranges()
    choice = streampr.choose_threshold(LOG, bins=BINS, max_flagged="10%")
    assert [group.flagged for group in choice.groups.values()] == [
        len(rows) // 10 for rows in ranges.values()
    ]
    assert list(streampr.check(LOG, bins=BINS, min_ap=0.1).groups) == NAMES
    rows = ranges["5 to under 20"]
    old, new = (average_precision_score(rows.label, rows[name]) for name in ("old", "score"))
    compared = streampr.compare(LOG, scores=["old", "score"], bins=BINS)
    assert compared.groups["5 to under 20"].difference == pytest.approx(new - old)
    assert len(streampr.compare(LOG, scores=["old", "score"], bins="same=3").groups) == 3


def test_a_reference_is_cut_where_the_log_is():
    log = LOG.drop(columns="label")
    ranges = streampr.estimate(log, reference=LOG, bins="amount=2")
    edge = float(next(iter(ranges.groups)).removeprefix("under "))
    named = LOG.assign(amount=LOG.amount < edge)
    values = streampr.estimate(named.drop(columns="label"), reference=named, by="amount")
    first = ranges.to_dict()["groups"][0]
    assert first | {"key": [True]} == values.to_dict()["groups"][1]


def test_a_state_keeps_its_ranges_and_can_be_asked_for_wider_ones(cli):
    evaluate(LOG, bins=BINS, by="shop", save="state")
    assert_has_the_ranges(evaluate("state", by="amount"))
    assert_has_the_ranges(evaluate(pickle.loads(pickle.dumps(streampr.load("state"))), bins=BINS))
    wider = evaluate("state", bins="amount=20,").groups
    assert wider["under 20"].rows == (LOG.amount < 20).sum()
    with pytest.raises(InputError, match=r'other ranges of "amount".*\n?.*amount=5,20,100'):
        evaluate("state", bins="amount=30,")


def test_a_state_of_single_values_can_be_cut_at_edges():
    state = streampr.replay(LOG, by="amount,shop")
    assert_has_the_ranges(evaluate(state, bins=BINS))
    with pytest.raises(InputError, match="not saved with 4 quantiles"):
        evaluate(state, bins="amount=4")
    with pytest.raises(InputError, match="not all numbers"):
        evaluate(state, bins="shop=1,2")


def test_later_rows_are_cut_at_the_quantiles_of_the_first(cli):
    early, late = LOG[:3000], LOG[3000:].assign(old=lambda rows: rows.old + 1)
    early.to_parquet("early.parquet")
    late.to_parquet("late.parquet")
    names = list(evaluate("early.parquet", bins="old=3", save="state").groups)
    edge = float(names[0].removeprefix("under "))
    expected = (early.old < edge).sum() + (late.old < edge).sum()
    both = evaluate(["state", "late.parquet"], bins="old=3").groups
    assert (list(both), both[names[0]].rows) == (names, expected)
    into = streampr.replay(late, bins="old=3", into=streampr.load("state"))
    assert into[names[0]].rows == expected


def test_groups_that_were_cut_otherwise_are_not_mixed():
    state = streampr.replay(LOG, bins=BINS)
    with pytest.raises(InputError, match="other ranges"):
        state.merge(streampr.replay(LOG, bins="amount=5,50"))
    with pytest.raises(InputError, match="no ranges"):
        streampr.replay(LOG, bins=BINS, into=streampr.replay(LOG, by="amount"))
    with pytest.raises(InputError, match="The baseline has other ranges"):
        streampr.check(LOG, bins="amount=4", baseline=state, max_drop=0.1)
    with pytest.raises(InputError, match="The reference has other ranges"):
        streampr.estimate(LOG.drop(columns="label"), bins="amount=4", reference=state)
    assert state.rows == len(LOG)
    assert streampr.check(LOG, bins=BINS, baseline=state, max_drop=0)


@pytest.mark.parametrize(
    ("bins", "words"),
    [
        ("amount", "does not say how"),
        ("amount=", "does not say how"),
        ("amount=500", "for a single edge"),
        ("amount=1", "from 2 to 100"),
        ("amount=1,000", "do not ascend"),
        ("amount=a,b", "not all numbers"),
        ({"amount": []}, "no edges"),
        (["amount=4", "Amount=5"], "twice"),
        ("shop=4", 'column "shop" is not a number'),
        ("shop=1,2", 'column "shop" is not a number'),
        ("size=4", 'no column "size"'),
    ],
)
def test_what_gives_no_ranges_is_refused(bins, words):
    with pytest.raises(InputError, match=words):
        evaluate(LOG, bins=bins)


def test_a_search_goes_by_the_edges_that_were_given():
    log = three_models(20_000).rename(columns={"new": "score"})
    log.loc[log.amount >= 37, "score"] -= 2.6 * log.label
    [pattern] = streampr.mistakes(log, threshold=1.5, bins="amount=10,36.5").misses.patterns
    positives = log[log.label & (log.amount > 36.5)]
    assert (pattern.where, pattern.count) == ("amount >= 36.5", (positives.score < 1.5).sum())
    weak, *_ = streampr.diagnose(log, bins="amount=10,36.5").weak
    assert weak.where == {"amount": "36.5 or more"}
    for question in (streampr.mistakes, streampr.diagnose):
        with pytest.raises(InputError, match="is not a number"):
            question(log, bins="shop=1,2")


def test_each_range_gets_an_equal_share_of_a_sample():
    drawn = streampr.sample(LOG.drop(columns="label"), rows=200, seed=0, bins="amount=100,")
    assert (drawn["amount"].to_numpy() >= 100).sum() == pytest.approx(100, abs=5)
