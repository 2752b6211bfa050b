"""A planted pattern is found, few others are, and a condition selects the rows it counts."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from streampr import evaluate, mistakes
from streampr.analysis.mistakes import survey
from streampr.analysis.mistakes.significance import z_scores
from streampr.sources import arrow

ROWS = 6000
_rng = np.random.default_rng(100)
TIMES = pd.Series(pd.Timestamp("2026-03-01") + pd.to_timedelta(_rng.random(ROWS) * 40, "D"))
TIMES = TIMES.dt.floor("s")
AMOUNTS = pd.Series(_rng.lognormal(4, 1, ROWS).round(2))
TENTHS = pd.Series((_rng.integers(10, size=ROWS) / 10).astype(np.float32))
NUMBERS = pd.Series(_rng.integers(60, size=ROWS))
IS_ODD = NUMBERS < 6


def with_mistakes(is_inside, seed=0, **columns):
    """Return a log in which 4 of every 10 rows of a slice are wrong at 0.5, and 1 in 20 others."""
    rng = np.random.default_rng(seed)
    is_inside = np.asarray(is_inside)
    labels = rng.random(len(is_inside)) < 0.3
    is_wrong = rng.random(len(labels)) < np.where(is_inside, 0.4, 0.05)
    scores = (rng.random(len(labels)) * 0.98 + (labels != is_wrong)) / 2
    return pd.DataFrame({"label": 1 * labels, "score": scores, **columns})


def conditions(kind):
    return [pattern.where for pattern in kind.patterns]


def assert_selects_its_rows(source, result, **options):
    [whole] = evaluate(source, thresholds=[0.5], **options).points
    for kind, wrong, right in ((result.false_alarms, "fp", "tn"), (result.misses, "fn", "tp")):
        for pattern in kind.patterns:
            [part] = evaluate(source, thresholds=[0.5], where=pattern.where, **options).points
            inside = np.array([getattr(part, wrong), getattr(part, right)])
            outside = np.array([getattr(whole, wrong), getattr(whole, right)]) - inside
            assert pattern.count == inside[0]
            assert pattern.rate == pytest.approx(inside[0] / inside.sum())
            assert pattern.rest_rate == pytest.approx(outside[0] / outside.sum())


def either(inside, outside):
    return pd.Series([inside if is_odd else outside for is_odd in IS_ODD])


PLANTED = {
    "x = 'O''Brien \\ \"x\"'": (either('O\'Brien \\ "x"', "plain"), IS_ODD),
    "x = 'Zürich'": (either("Zürich", "Bern").where(NUMBERS != 0, " Zürich"), IS_ODD),
    "x = 'NA'": (either("NA", "ZA"), IS_ODD),
    "x = '007'": (either("007", "8"), IS_ODD),
    "x = 17": (NUMBERS, NUMBERS == 17),
    "x = true": (IS_ODD, IS_ODD),
    "x = '2.5'": (AMOUNTS.mask(IS_ODD, 2.5), IS_ODD),
    "x is null": (AMOUNTS.mask(IS_ODD), IS_ODD),
    "x >= 200": (AMOUNTS, AMOUNTS >= 200),
    "x >= 20 and x < 30": (NUMBERS, NUMBERS.between(20, 29)),
    "x >= 0.7": (TENTHS, TENTHS > 0.65),
    "x < -200": (-AMOUNTS.mask(NUMBERS == 0), (AMOUNTS > 200) & (NUMBERS > 0)),
    "x >= '2026-03-14' and x < '2026-03-15'": (TIMES, TIMES.dt.day_of_year == 73),
    "x >= '2026-03-14' and x < '2026-03-17'": (TIMES.dt.date, TIMES.dt.day_of_year.between(73, 75)),
    "x >= '2026-03-30'": (TIMES, TIMES >= "2026-03-30"),
}


@pytest.mark.parametrize("name", ["log.parquet", "log.csv"])
@pytest.mark.parametrize("where", PLANTED)
def test_a_planted_pattern_is_the_only_one_and_selects_its_rows(folder, name, where):
    column, is_inside = PLANTED[where]
    log = with_mistakes(is_inside, x=column, noise=np.arange(ROWS) % 13)
    log.to_parquet("log.parquet")
    log.to_csv("log.csv", index=False)
    result = mistakes(name, threshold=0.5)
    assert conditions(result.false_alarms) == [where]
    assert (
        result.false_alarms.patterns[0].count == (is_inside & (log.label < log.score - 0.5)).sum()
    )
    assert_selects_its_rows(name, result)


@pytest.mark.parametrize("name", ["order", "two words", 'a"b', "a.b", "größe"])
def test_a_column_may_have_any_name(name):
    log = with_mistakes(IS_ODD, **{name: either("a", "b")})
    result = mistakes(log, threshold=0.5)
    assert len(result.false_alarms.patterns) == 1
    assert_selects_its_rows(log, result)


@pytest.mark.parametrize("source", ["frame", "log.parquet"])
def test_text_may_be_stored_as_codes_that_differ_between_row_groups(folder, source):
    places = either("b", "a").mask(NUMBERS >= 55)
    log = with_mistakes(IS_ODD | places.isna(), place=places).sort_values("place")
    log.to_parquet("log.parquet", row_group_size=1000, index=False)
    source = log.astype({"place": "category"}) if source == "frame" else source
    result = mistakes(source, threshold=0.5, rows=ROWS)
    assert sorted(conditions(result.false_alarms)) == ["place = 'b'", "place is null"]
    assert set(result.misses.rows["place"].to_pylist()) == {"a", "b", None}
    assert_selects_its_rows(source, result)


def test_numbers_in_text_may_have_decimal_commas_and_words_for_null(folder):
    log = with_mistakes((AMOUNTS >= 200) | IS_ODD, x=AMOUNTS.mask(IS_ODD))
    log.to_csv("log.csv", index=False, sep=";", decimal=",", na_rep="NA")
    result = mistakes("log.csv", threshold=0.5)
    assert sorted(conditions(result.false_alarms)) == ["x >= 200", "x is null"]
    assert_selects_its_rows("log.csv", result)


@pytest.mark.parametrize("written", ["instants", "epoch seconds"])
def test_days_are_those_of_the_time_zone(written):
    """New York's clocks go forward on the planted day."""
    times = TIMES.dt.tz_localize("UTC")
    is_inside = times.dt.tz_convert("America/New_York").dt.day_of_year == 67
    log = with_mistakes(
        is_inside, t=times if written == "instants" else times.map(pd.Timestamp.timestamp)
    )
    options = {"time": "t", "timezone": "America/New_York"}
    result = mistakes(log, threshold=0.5, **options)
    assert conditions(result.false_alarms) == ["t >= '2026-03-08' and t < '2026-03-09'"]
    assert_selects_its_rows(log, result, **options)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_pattern_from_a_sample_is_counted_in_the_whole_log(monkeypatch, threads):
    """The log is sorted by the columns, so its first rows show neither pattern."""
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 400)
    log = with_mistakes(IS_ODD | (AMOUNTS >= 200), place=either("b", "a"), x=AMOUNTS)
    log = log.sort_values(["place", "x"])
    at_once = mistakes(log, threshold=0.5)
    monkeypatch.setattr(arrow, "RAW_BATCH_ROWS", 70)
    result = mistakes(log, threshold=0.5, threads=threads)
    assert sorted(conditions(result.false_alarms)) == ["place = 'b'", "x >= 200"]
    assert result.to_dict() == at_once.to_dict()
    monkeypatch.undo()
    assert_selects_its_rows(log, result)


def test_a_column_that_a_filter_would_refuse_gives_no_pattern(monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 100)
    log = with_mistakes(AMOUNTS >= 100, x=AMOUNTS.astype(str))
    assert mistakes(log, threshold=0.5).false_alarms.patterns
    log.loc[log.index[(log.label == 0) & (log.score < 0.5)][-1], "x"] = "unknown"
    result = mistakes(log, threshold=0.5)
    assert result.left_out == {"x": "values of several kinds"}
    assert not result.false_alarms.patterns


def test_a_pattern_is_not_repeated_by_the_columns_that_go_with_it():
    places = {"country": either("DE", "FR"), "city": NUMBERS // 2, "currency": either("a", "b")}
    result = mistakes(with_mistakes(IS_ODD, **places), threshold=0.5)
    assert conditions(result.false_alarms) == conditions(result.misses) == ["country = 'DE'"]


def test_by_names_the_only_columns_to_search():
    log = with_mistakes(IS_ODD | (AMOUNTS >= 200), place=either("b", "a"), x=AMOUNTS)
    assert conditions(mistakes(log, threshold=0.5, by="x").false_alarms) == ["x >= 200"]


def test_columns_that_give_the_answer_away_are_searched_only_if_named():
    rng = np.random.default_rng(3)
    labels = rng.random(ROWS) < 0.3
    logits = np.sort(2 * labels - 1 + rng.normal(size=ROWS))
    labels = rng.random(ROWS) < 1 / (1 + np.exp(-2 * logits))
    log = pd.DataFrame({"label": labels, "score": 1 / (1 + np.exp(-logits)), "raw": logits})
    log["prediction"] = np.where(logits > 0.3, "fraud", "fine")
    log["old"] = 1 / (1 + np.exp(-logits - rng.normal(size=ROWS)))
    log = log.assign(row=range(ROWS), order_id=np.arange(ROWS) // 2, key=log.index.map(hex))
    result = mistakes(log, threshold=0.5)
    assert not result.false_alarms.patterns
    assert not result.misses.patterns
    assert list(result.left_out) == ["raw", "prediction", "old", "row", "order_id", "key"]
    for name in ("raw", "prediction", "old", "row", "order_id"):
        assert mistakes(log, threshold=0.5, by=name).false_alarms.patterns


def test_large_whole_numbers_that_differ_by_chance_are_not_taken_for_ids():
    cents = np.random.default_rng(5).choice(10**9, ROWS, replace=False)
    result = mistakes(with_mistakes(cents >= 5 * 10**8, x=cents), threshold=0.5)
    assert conditions(result.false_alarms) == ["x >= 500000000"]


def test_a_share_that_makes_the_model_err_is_not_taken_for_a_score():
    shares = np.random.default_rng(4).random(ROWS)
    result = mistakes(with_mistakes(shares >= 0.5, x=shares), threshold=0.5)
    assert conditions(result.false_alarms) == ["x >= 0.5"]


def null_log(seed):
    rng = np.random.default_rng(seed)
    columns = {"a": rng.choice(list("abcdefgh"), 1500), "b": rng.normal(size=1500)}
    return with_mistakes(np.ones(1500, bool), seed + 1000, **columns), rng


def runs_with_patterns(results):
    return sum(bool(result.false_alarms.patterns + result.misses.patterns) for result in results)


def test_a_log_without_a_pattern_seldom_shows_one():
    """At a rate of 5%, over 7 of 60 runs would have a chance of 1%."""
    logs = (null_log(seed)[0].assign(t=TIMES[:1500]) for seed in range(60))
    assert runs_with_patterns(mistakes(log, threshold=0.5) for log in logs) <= 7


def test_a_few_heavy_rows_make_no_pattern():
    logs = (log.assign(w=rng.lognormal(0, 2, 1500)) for log, rng in map(null_log, range(30)))
    assert runs_with_patterns(mistakes(log, threshold=0.5, weight="w") for log in logs) <= 4


def test_the_rows_of_a_few_users_make_no_pattern_once_the_unit_is_named():
    logs = []
    for seed in range(15):
        rng = np.random.default_rng(seed)
        user = rng.integers(40, size=ROWS)
        is_hard, country = rng.random(40) < 0.3, rng.choice(list("abcdefgh"), 40)
        logs.append(with_mistakes(is_hard[user], seed + 1000, user=user, country=country[user]))
    assert runs_with_patterns(mistakes(log, threshold=0.5, by="country") for log in logs) >= 12
    assert runs_with_patterns(mistakes(log, threshold=0.5, units="user") for log in logs) <= 2


def test_a_pattern_across_many_users_is_found_with_weights_and_units():
    log = with_mistakes(IS_ODD, place=either("b", "a"), w=AMOUNTS, user=np.arange(ROWS) // 10)
    result = mistakes(log, threshold=0.5, weight="w", units="user")
    assert conditions(result.false_alarms) == ["place = 'b'"]


@pytest.mark.parametrize(
    "table", [(5, 0, 20, 5000), (30, 100, 300, 5000), (12, 1, 40, 60), (400, 300, 9000, 9000)]
)
def test_the_chance_of_a_slice_is_close_to_fishers_and_not_far_below(table):
    wrong, right, wrong_outside, right_outside = table
    inside = np.array([[[right], [wrong]]] * 2, float)
    total = inside + np.array([[right_outside], [wrong_outside]])
    chance = stats.norm.sf(z_scores(inside, total, np.ones(1)).item())
    exact = stats.fisher_exact(np.reshape(table, (2, 2)), alternative="greater").pvalue
    assert chance >= 0.9 * exact
    assert np.log(chance) <= 0.85 * np.log(exact)
