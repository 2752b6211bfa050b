"""Rows that come in units, and the gate that knows about noise. Coverage is in benchmarks/."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streampr
from streampr import ExactPR, GroupedPR, HistogramPR, InputError
from streampr.accumulators.saving import to_bytes
from tests.traffic import scored, traffic

USERS = traffic(rows=4000, prevalence=0.2)
COPIES = pd.concat([USERS] * 9)
"""Nine rows of each user, which say no more than one."""


def filled(log, pr=None, **options):
    pr = ExactPR() if pr is None else pr
    pr.update(log.label, log.score, **options)
    return pr


def widths(curve):
    """Return the widths of the intervals of AP, precision and recall."""
    point = curve.at(0.3)
    at_point = curve.precision_interval(point), curve.recall_interval(point)
    return np.ptp([curve.average_precision_interval(), *at_point], axis=1)


@pytest.mark.parametrize("kind", [ExactPR, HistogramPR])
def test_copies_of_a_row_count_as_that_row(kind):
    once = widths(filled(USERS).curve())
    assert widths(filled(COPIES, kind()).curve()) == pytest.approx(once / 3, rel=0.1)
    assert widths(filled(COPIES, kind(), units=COPIES.id).curve()) == pytest.approx(once, rel=0.35)


def test_a_perfect_ranking_is_as_certain_as_its_units_make_it():
    once, copies = (log.assign(score=log.label) for log in (USERS, COPIES))
    with_units = widths(filled(copies, units=copies.id).curve())
    assert with_units == pytest.approx(widths(filled(once).curve()), rel=0.6)


def test_units_merge_in_any_order_and_spelling():
    whole = filled(COPIES, HistogramPR(), units=COPIES.id)
    parts = COPIES[:20_000], COPIES[20_000:35_900], COPIES[35_900:]
    merged = HistogramPR()
    for part, spelling in zip(parts[::-1], (str, float, int), strict=True):
        merged.merge(pickle.loads(pickle.dumps(filled(part, units=part.id.map(spelling)))))
    assert to_bytes(merged) == to_bytes(whole)
    assert (
        widths(pickle.loads(pickle.dumps(merged.curve()))).tolist()
        == widths(whole.curve()).tolist()
    )


def test_a_format_1_state_with_units_opens_whole():
    pr = streampr.load(Path(__file__).parents[1] / "state/format-1/units.state")
    rows = np.arange(200)
    again = ExactPR()
    again.update(rows % 3 == 0, rows % 7, units=[f"u{n % 50}" if n % 2 else n % 50 for n in rows])
    assert to_bytes(pr) == to_bytes(again)


@pytest.mark.parametrize("options", [{}, {"memory": "100KB"}, {"by": "device"}])
def test_a_log_gives_the_intervals_of_its_rows(folder, options):
    log = COPIES.assign(user="u" + COPIES.id.astype(str))
    log.to_csv("log.csv")
    curve = streampr.replay("log.csv", units="user", **options).curve()
    assert widths(curve) == pytest.approx(widths(filled(log, units=log.user).curve()))


def test_rows_without_a_unit_are_independent():
    units_missing = widths(filled(USERS, units=[None] * len(USERS)).curve())
    assert units_missing == pytest.approx(widths(filled(USERS).curve()), rel=0.35)


def test_rows_with_and_without_units_do_not_mix():
    pr = filled(USERS, GroupedPR(), groups="a", units=USERS.id)
    with pytest.raises(InputError, match="Rows with units cannot"):
        filled(USERS, pr, groups="b")
    with pytest.raises(InputError, match="Rows with units cannot"):
        streampr.load(io.BytesIO(to_bytes(pr["a"]))).merge(filled(USERS))
    assert pr.keys() == ["a"]


def test_the_commands_take_units(cli, folder):
    other = USERS.evidence + np.random.default_rng(5).normal(0, 0.3, len(USERS))
    USERS.assign(other=other).to_csv("once.csv")
    COPIES.assign(other=np.tile(other, 9)).to_csv("copies.csv")
    scores = "--score", "score", "--score", "other", "--json"
    once = cli("compare", "once.csv", *scores).json["difference_interval"]
    copies = cli("compare", "copies.csv", *scores, "--unit", "id").json["difference_interval"]
    assert np.ptp(copies) == pytest.approx(np.ptp(once), rel=0.35)
    goal = "threshold", "copies.csv", "--min-precision", "0.9", "--confidence", "0.95", "--json"
    plain, careful = cli(*goal).json, cli(*goal, "--unit", "id").json
    assert careful["precision"] > plain["precision"]
    assert careful["precision_interval"][0] >= 0.9
    assert "under about 30 units" in cli("eval", "copies.csv", "--unit", "country").err


def test_a_perfect_ranking_has_a_tight_interval():
    pr = ExactPR()
    pr.update(np.arange(1000) >= 658, np.arange(1000))
    low, high = pr.curve().average_precision_interval()
    assert 0.98 < low < 0.025 ** (1 / 342) < high  # The limit for 342 successes in 342.


def test_a_gate_with_a_confidence_fails_only_what_the_data_show(cli, folder):
    earlier, later = (traffic(rows=100_000, seed=seed) for seed in (1, 3))
    for log in (earlier, later):
        log.loc[log.id % 100 == 0, "country"] = "LU"
    earlier.to_parquet("earlier.parquet")
    scored(later, 1.0 * (later.country == "FR") + 0.4 * (later.country == "LU")).to_parquet(
        "later.parquet"
    )
    cli("eval", "earlier.parquet", "--by", "country", "--save", "state")
    command = (
        "check",
        "later.parquet",
        "--by",
        "country",
        "--baseline",
        "state",
        "--max-drop",
        "0.06",
    )

    def statuses(*flags):
        result = cli(*command, *flags, "--json")
        return result.status, {group["key"][0]: group["status"] for group in result.json["groups"]}

    assert statuses() == (1, {"DE": "passed", "FR": "failed", "LU": "failed", "US": "passed"})
    status, careful = statuses("--confidence", "0.95")
    assert (status, careful["FR"], careful["LU"], careful["US"]) == (
        1,
        "failed",
        "undecided",
        "passed",
    )


@pytest.mark.parametrize(
    ("gap", "status"), [(-0.1, "passed"), (0.005, "undecided"), (0.1, "failed")]
)
def test_a_requirement_is_undecided_within_its_noise(gap, status):
    recall = (USERS.score[USERS.label == 1] >= 0.3).mean()
    result = streampr.check(filled(USERS), threshold=0.3, min_recall=recall + gap, confidence=0.95)
    low, high = result.intervals["min_recall"]
    assert (result.status, low < recall < high) == (status, True)
