"""Groups and classes over the whole time and by period, and budgets for each period."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from streampr.render.report import points
from tests.render.pages import (
    CELLS,
    aim,
    as_flags,
    assert_threshold_stands_for,
    regions,
    shown_matrix,
    visible_rows,
)
from tests.samples import model

DAILY = "--time", "t", "--every", "1d"


def sixty_days(rows=24_000):
    """Return three countries from the middle of January, with more traffic early on."""
    labels, scores = model(rows, prevalence=0.05)
    rng = np.random.default_rng(1)
    times = pd.Timestamp("2026-01-15") + pd.to_timedelta(60 * rng.random(rows) ** 1.3, "D")
    log = {"label": labels, "score": scores, "t": times, "amount": rng.integers(1, 40, rows)}
    return pd.DataFrame(log | {"country": rng.choice(["DE", "FR", "US"], rows)})


def choose(page, name):
    page.locator(".table").first.get_by_role("cell", name=name, exact=True).click()


def assert_as_the_command(page, expected):
    assert not page.inner_text("#remark")
    assert_threshold_stands_for(page, expected["threshold"])
    assert shown_matrix(page) == pytest.approx([expected[name] for name in CELLS], abs=0.0051)
    if use := expected.get("budget"):
        words = page.inner_text("#budget").replace(",", "")
        pattern = r"(\d+) of (.+) periods go over (.+);\sthe worst is (.+) with ([\d.]+)\."
        over, periods, limit, worst, most = re.fullmatch(pattern, words).groups()
        figures = [use[name] for name in ("periods_over", "periods", "limit", "worst_flagged")]
        assert [*map(float, (over, periods, limit, most))] == pytest.approx(figures, abs=0.0051)
        assert worst == use["worst_period"][:10]


@pytest.mark.parametrize(
    ("every", "name", "limit", "flags"),
    [
        ("1mo", "a month", 500, []),
        ("1d", "a day", 20, ["--timezone", "Asia/Tokyo", "--lower-is-positive"]),
        ("1w", "a week", 3000, ["--weight", "amount"]),
        ("10d", "every 10d", 200, ["--amount", "amount", "--negative-rate", 0.5]),
    ],
)
@pytest.mark.parametrize("is_thinned", [False, True])
def test_a_budget_for_a_named_period_is_the_commands(
    report, cli, monkeypatch, every, name, limit, flags, is_thinned
):
    if is_thinned:
        monkeypatch.setattr(points, "_POINTS_OF_ALL_ROWS", 5000)
        monkeypatch.setattr(points, "_POINTS_OF_THE_PARTS", 13_500)
    flags = [*flags, "--time", "t", "--by", "country"]
    page = report(sixty_days(), *flags, "--every", every)
    page.select_option("#period", name)
    for goal in ({}, {"fp_cost": 0.01, "fn_cost": 9}):
        budget = "--max-flagged", f"{limit}/{every}", *as_flags(goal)
        expected = cli("threshold", "log", "--json", *flags, *budget).json
        aim(page, max_flagged=limit, **goal)
        assert_as_the_command(page, expected)
        choose(page, "FR")
        assert_as_the_command(page, expected["groups"][1])
        page.get_by_role("button", name="Back to all rows").click()


@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        ("fair", []),
        ("fair", ["--prevalence", 0.02]),
        ("selected", []),
        ("all", ["--prevalence", 0.02]),
        ("all", ["--resolution", 64]),
    ],
)
def test_goals_are_the_commands_however_the_rows_are_counted(report, cli, labels, flags):
    log, rng = sixty_days(), np.random.default_rng(3)
    chance = {"fair": 0.4, "selected": np.where(log.score > 0.6, 0.9, 0.3), "all": 1}[labels]
    is_labelled = rng.random(len(log)) < chance
    log["label"] = log.label.astype(float).where(is_labelled)
    if labels == "selected":
        log["sampling_probability"] = np.where(is_labelled, chance, np.nan)
    flags, by = [*flags, "--time", "t", "--missing", "skip"], ("--by", "country")
    page = report(log, *flags, *by, "--every", "1d")
    page.select_option("#period", "a day")
    for goal in (
        {"min_precision": 0.1},
        {"max_flagged": 20},
        {"max_flagged": 30, "min_recall": 0.1},
    ):
        typed = {name: f"{n}/1d" if name == "max_flagged" else n for name, n in goal.items()}
        command = "threshold", "log", "--json", *flags, *as_flags(typed)
        expected = cli(*command).json
        aim(page, **goal)
        assert_as_the_command(page, expected)
        caption = page.inner_text("#matrix caption")
        assert ("estimates for all rows" in caption) == expected.get("reweighted", False)
        assert ("assumed prevalence" in caption) == ("--prevalence" in flags)
        choose(page, "FR")
        assert_as_the_command(page, cli(*command, *by).json["groups"][1])
        page.get_by_role("button", name="Back to all rows").click()


@pytest.mark.parametrize("is_thinned", [False, True])
def test_a_group_gets_a_budget_only_from_its_first_period_to_its_last(
    report, cli, monkeypatch, is_thinned
):
    if is_thinned:
        monkeypatch.setattr(points, "_POINTS_OF_THE_PARTS", 13_500)
    log = sixty_days()
    is_early = (log.country == "DE") & (log.t < "2026-02-16")
    is_outside = (log.country == "FR") & ~log.t.between("2026-01-19", "2026-02-23", "left")
    is_in_a_pause = (log.country == "FR") & log.t.between("2026-02-02", "2026-02-09", "left")
    flags = "--time", "t", "--by", "country"
    page = report(log[~(is_early | is_outside | is_in_a_pause)], *flags, "--every", "1w")
    page.select_option("#period", "a week")
    aim(page, max_flagged=70)
    expected = cli("threshold", "log", "--json", *flags, "--max-flagged", "70/1w").json["groups"]
    for name, weeks, of_group in zip(("DE", "FR"), (4, 5), expected, strict=False):
        choose(page, name)
        assert sum(shown_matrix(page)[:2]) == 70 * weeks
        assert_as_the_command(page, of_group)
    choose(page, "US")  # It reaches the log's first week, which begins on a Thursday.
    assert_as_the_command(page, expected[2])


def test_a_group_with_scores_that_have_no_labels_leaves_the_page_without_cells(report):
    log = sixty_days()
    is_labelled = (log.score > 0.6) | ((log.country != "DE") & (log.index % 3 == 0))
    log["label"] = log.label.astype(float).where(is_labelled)
    page = report(
        log, "--by", "country", "--time", "t", "--every", "1mo", "--unlabelled", "estimate"
    )
    assert "lack labels, so AP and recall are unknown" in page.inner_text("body")
    assert page.is_hidden("#matrix")
    assert page.is_hidden("#scores figure")


def test_periods_on_grids_of_their_own_are_not_merged(report):
    log = sixty_days(400_000)
    log["label"] &= log.index % 10 == 0
    page = report(log, "--by", "country", "--time", "t", "--every", "1mo", "--memory", "2MB")
    assert [row[1] for row in visible_rows(page)] == ["", "", ""]
    assert "give more --memory" in page.inner_text(".table")
    choose(page, "DE")
    choose(page, "2026-02-01")
    own = log[(log.country == "DE") & (log.t.dt.month == 2)]
    value = average_precision_score(own.label, own.score)
    assert f"DE, 2026-02-01: AP = {value:.4f}" in page.inner_text("#curve .legend")


def test_with_few_counts_for_each_period_a_small_budget_is_exact_and_a_large_one_a_bound(
    report, cli, monkeypatch
):
    monkeypatch.setattr(points, "_POINTS_OF_THE_PARTS", 10_800)
    monkeypatch.setattr(points, "_TALLIES", 4000)
    flags = "--time", "t", "--by", "country"
    page = report(sixty_days(), *flags, "--every", "1d")
    page.select_option("#period", "a day")
    choose(page, "DE")
    small, large = (
        cli("threshold", "log", "--json", *flags, "--max-flagged", f"{limit}/1d").json["groups"][0]
        for limit in (7, 61)
    )
    aim(page, max_flagged=7)
    assert_as_the_command(page, small)
    aim(page, max_flagged=61)
    assert_threshold_stands_for(page, large["threshold"])
    over, most = map(int, re.findall(r"at least (\d+)", page.inner_text("#budget")))
    assert 0 < over <= large["budget"]["periods_over"]
    assert 61 < most <= large["budget"]["worst_flagged"]


def test_a_group_opens_to_its_periods(report, cli):
    log = sixty_days()
    page = report(log, "--by", "country", "--time", "t", "--every", "1mo", "--amount", "amount")
    assert sorted(row[0] for row in visible_rows(page)) == ["DE", "FR", "US"]
    aim(page, fp_cost=5, fn_cost=1)
    flags = "--json", "--amount", "amount", "--fp-cost", 5, "--fn-cost", 1, "--where"
    choose(page, "DE")
    assert_as_the_command(page, cli("threshold", "log", *flags, "country = 'DE'").json)
    own = log[log.country == "DE"]
    parts = {"DE": own} | {f"2026-0{n}-01": own[own.t.dt.month == n] for n in (1, 2, 3)}
    shown = {row[0]: (row[1], row[3]) for row in visible_rows(page)}
    for name, part in parts.items():
        value = average_precision_score(part.label, part.score)
        assert shown[name] == (f"{value:.4f}", f"{len(part):,}")
    choose(page, "2026-02-01")
    february = "country = 'DE'", "--time", "t", "--since", "2026-02-01", "--until", "2026-03-01"
    assert_as_the_command(page, cli("threshold", "log", *flags, *february).json)
    assert page.inner_text("#shown b") == "DE, 2026-02-01"


def test_a_real_fault_ranks_above_small_groups_that_were_unlucky(report):
    log = sixty_days()
    log["score"] += 0.3 * log.label * ~((log.country == "US") & (log.t.dt.month == 2))
    for name, positives in (("LU", 4), ("MT", 5), ("IS", 1)):
        small = log[log.t.dt.month == 3].head(100).assign(country=name)
        ranks = small.score.rank(ascending=False)
        log = pd.concat([log, small.assign(label=(ranks % 6 == 0) & (ranks <= 6 * positives))])
    page = report(log, "--by", "country", "--time", "t", "--every", "1mo")
    first, *others = visible_rows(page)
    assert (first[0], first[-2]) == ("US", "2026-02-01")
    assert all(float(row[1]) < float(first[-1]) for row in others if row[0] in ("LU", "MT", "IS"))


@pytest.mark.parametrize("by", [(), ("--by", "country")])
def test_a_class_opens_to_its_periods(report, by):
    log, rng = sixty_days(6000), np.random.default_rng(2)
    log["kind"] = rng.choice([*"abc"], len(log))
    for name, separation in zip("abc", (2, 0.5, 3), strict=True):
        log[name] = rng.normal(size=len(log)) + separation * (log.kind == name)
    flags = "--label", "kind", "--class-scores", "a,b,c", "--time", "t", "--every", "1mo"
    page = report(log, *flags, *by, "--thresholds", 1)
    choose(page, "b")
    parts = [log, *(part for _, part in log.groupby(log.t.dt.month))]
    values = [f"{average_precision_score(own.kind == 'b', own.b):.4f}" for own in parts]
    rows = visible_rows(page)
    assert [row[1] for row in rows[:4]] == values
    assert [row[0] for row in rows[4:]] == ["a", "c"]
    assert f"b: AP = {values[0]}" in page.inner_text("#curve .legend")
    if by:
        own = log[log.country == "FR"]
        value = f"{average_precision_score(own.kind == 'c', own.c):.4f}"
        assert ["FR", "c", value] in [row[:3] for row in visible_rows(page, 1)]


def test_the_trend_has_all_rows_and_one_group_in_colour_and_dates_its_points(report):
    log = pd.DataFrame(regions())
    page = report(log, "--by", "region", *DAILY)
    legend, loud = page.locator("#trend .legend span"), page.locator("#trend g:not(.faint)")
    assert legend.all_inner_texts() == ["All rows", "r29", "23 others"]
    assert "6 more are not drawn" in page.inner_text("#trend")
    assert loud.locator("path").first.get_attribute("d").count("M") == 2  # Two days have no rows.
    for pick, name in (
        (choose, "r3"),
        (lambda page, n: page.select_option("#member", label=n), "r4"),
    ):
        pick(page, name)
        assert legend.all_inner_texts()[:2] == ["All rows", name]
        expected = {
            f"{title}, {pd.Timestamp(day, unit='s').date()}": average_precision_score(
                own.label, own.score
            )
            for title, rows in (("All rows", log), (name, log[log.region == name]))
            for day, own in rows.groupby("t")
        }
        tips = dict(text.split(": ") for text in loud.locator("title").all_text_contents())
        assert {key: float(tip) for key, tip in tips.items()} == pytest.approx(expected, rel=1e-5)
