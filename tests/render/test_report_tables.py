"""Sorting, filtering and choosing the rows of a report's tables."""

import re

import numpy as np
import pytest

from tests.render.pages import aim, regions, shown_matrix, visible_rows, wait_until_drawn

BOTH = "--score", "score", "--score", "other"
COMMANDS = {
    "eval": ("--score", "score"),
    "threshold": ("--score", "score"),
    "compare": BOTH,
    "check": ("--score", "score", "--min-ap", 0.99),
    "estimate": ("--score", "score", "--time", "t", "--maturity", "3d"),
}


def markets():
    """Return three countries and two devices. The other model is better in DE, and worse in US."""
    log = regions()
    rows = np.arange(len(log["t"]))
    log["country"] = np.array(["DE", "US", "FR"])[rows % 3]
    log["device"] = np.array(["ios", "web"])[rows % 2]
    return log | {"other": log["score"] + np.array([0.2, -0.2, 0])[rows % 3] * log["label"]}


def sorted_by(page, heading, table=0):
    headings = page.locator(".table").nth(table).locator("th")
    column = headings.all_text_contents().index(heading)
    headings.nth(column).click()
    return [row[column] for row in visible_rows(page, table)]


def test_a_table_starts_with_the_worst_and_sorts_names_by_their_numbers(report):
    page = report(regions(), "--by", "region")
    assert visible_rows(page)[0][0] == "r29"
    assert sorted_by(page, "region") == [f"r{n}" for n in range(30)]
    page.get_by_role("searchbox").fill("R1")
    assert len(visible_rows(page)) == 11


@pytest.mark.parametrize("command", COMMANDS)
def test_the_filter_takes_a_name_as_it_is_shown_and_says_if_none_matches(report, command):
    flags = "--by", "country,device", *COMMANDS[command]
    page = report(markets(), *flags, command=command, status=int(command == "check"))
    for typed in ("DE, ios", "ios de"):
        page.get_by_role("searchbox").first.fill(typed)
        assert [row[:2] for row in visible_rows(page)] == [["DE", "ios"]]
        assert not page.inner_text(".table [role=status]")
    page.get_by_role("searchbox").first.fill("DE, tv")
    assert not visible_rows(page)
    assert page.inner_text(".table [role=status]") == 'No row matches "DE, tv".'


def test_the_filter_finds_a_period_of_a_group(report):
    page = report(regions(), "--by", "region", "--time", "t", "--every", "1d")
    page.get_by_role("searchbox").first.fill("r29, 2026-01-12")
    assert [row[0] for row in visible_rows(page)] == ["r29", "2026-01-12"]


def test_columns_of_words_sort_with_empty_cells_last(report):
    page = report(markets(), *BOTH, "--by", "country,device", command="compare")
    assert sorted_by(page, "Better") == ["other", "other", "score", "score", "", ""]
    assert sorted_by(page, "Better") == ["score", "score", "other", "other", "", ""]


def test_agreements_sort(report):
    log = markets()
    is_turned = (log["t"] > log["t"].max() - 3 * 86_400) & (log["country"] == "FR")
    log["label"] = np.where(is_turned, np.roll(log["label"], 3), log["label"])
    log["known"] = log["t"] + np.arange(len(log["t"])) % 50 * 3600
    flags = "--by", "country", "--label-time", "known", *COMMANDS["estimate"]
    cells = sorted_by(report(log, *flags, command="estimate"), "Agree")
    assert (cells[0], cells[-1]) == ("NO", "yes")


def test_thresholds_and_counts_sort_as_numbers(report):
    log = regions()
    page = report(log | {"score": 40 * log["score"] - 15}, "--by", "region", command="threshold")
    for heading in ("Flag when", "Flagged"):
        numbers = [float(cell.split()[-1].replace(",", "")) for cell in sorted_by(page, heading)]
        assert numbers == sorted(numbers)


def test_gains_and_their_intervals_rank_and_sort_as_numbers(report):
    log = markets()
    log["w"] = np.where(log["device"] == "ios", 1, 30)
    flags = "--by", "country,device", "--weight", "w", "--fp-cost", 1, "--fn-cost", 9
    page = report(log, *BOTH, *flags, command="compare")
    tops = [float(row[3].split()[1].strip("]").replace(",", "")) for row in visible_rows(page)]
    assert tops == sorted(tops)
    assert tops[0] < -1000
    for heading in ("Gain", "95% interval"):
        cells = sorted_by(page, heading)
        numbers = [float(cell.split()[0].strip("[").replace(",", "")) for cell in cells]
        assert numbers == sorted(numbers)


def test_a_comparison_goes_back_to_all_rows(report):
    page = report(markets(), *BOTH, "--by", "country", command="compare")
    whole = page.locator(".chart").all_inner_texts()
    page.get_by_role("cell", name="DE").click()
    assert page.inner_text(".chart h2") == "Precision against recall: DE"
    page.get_by_role("button", name="Back to all rows").click()
    assert page.locator(".chart").all_inner_texts() == whole


def test_a_comparison_shows_the_chosen_group_at_the_goal(report):
    log = markets()
    page = report(log, *BOTH, "--by", "country", "--max-flagged", 300, command="compare")

    def assert_shows(title, is_counted):
        assert page.inner_text(".by-view h2") == title
        caught = page.locator(".by-view td:last-child").all_inner_texts()
        tops = [np.argsort(-log[name][is_counted])[:300] for name in ("score", "other")]
        assert caught == [str(log["label"][is_counted][top].sum()) for top in tops]

    for country in ("US", "DE"):
        page.get_by_role("cell", name=country).click()
        assert_shows(f"At the goal: {country}", log["country"] == country)
    page.get_by_role("button", name="Back to all rows").click()
    assert_shows("At the goal", log["country"] != "")


def test_a_model_has_one_colour_in_every_chart(report):
    log = markets()
    log["third"] = log["score"] + 0.1 * log["label"]
    page = report(log, *BOTH, "--score", "third", "--max-flagged", 300, command="compare")
    entries = page.locator(".legend > span:has(i)").evaluate_all(
        "entries => entries.map(entry => [entry.innerText, entry.firstChild.style.background])"
    )
    pairs = {(re.match(r"\w+", text)[0], colour) for text, colour in entries}
    assert len(entries) == 3 + 3 + 2
    assert len(pairs) == len({colour for _, colour in pairs}) == 3


def test_a_link_works_in_a_tab_that_is_open(report):
    page = report(regions(), "--by", "region")
    plain, at_first = page.url.partition("#")[0], shown_matrix(page)
    aim(page, min_precision="50%")
    page.get_by_role("cell", name="r7", exact=True).click()
    link, linked = page.url, shown_matrix(page)
    aim(page, typed=0.9)
    page.get_by_role("cell", name="r8", exact=True).click()
    for address, name, matrix in ((link, "r7", linked), (f"{plain}#", "All rows", at_first)):
        page.goto(address)
        page.wait_for_selector(f"#shown b:text-is('{name}')")
        assert shown_matrix(page) == matrix
    assert linked != at_first


@pytest.mark.parametrize("command", COMMANDS)
def test_long_names_do_not_widen_the_page_of_a_phone(report, command):
    log = markets()
    log["name"] = np.char.add("W" * 120, log["country"])
    flags = ["--by", "name", *COMMANDS[command], "--every", "1w"]
    if "--time" not in flags:
        flags += ["--time", "t"]
    page = report(log, *flags, command=command, width=390, status=int(command == "check"))
    for row in page.locator("[data-view]").all()[:1]:
        row.click()
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_reload_keeps_the_goal_and_the_chosen_row(report):
    page = report(regions(), "--by", "region", "--time", "t", "--every", "1d")
    aim(page, min_precision=0.5, max_flagged=7)
    page.select_option("#period", "a day")
    page.get_by_role("cell", name="r7", exact=True).click()
    before = shown_matrix(page), page.inner_text("#point"), page.inner_text("#shown")
    page.reload()
    wait_until_drawn(page)
    assert (shown_matrix(page), page.inner_text("#point"), page.inner_text("#shown")) == before
    assert page.input_value("#max_flagged") == "7"


@pytest.mark.parametrize("command", ["eval", "compare"])
def test_rows_share_a_tab_stop_and_the_focus_follows_the_scroll(report, command):
    page = report(markets(), *COMMANDS[command], "--by", "region", command=command)
    third = visible_rows(page)[2][0]
    page.locator(".table th").last.focus()
    for key in ("Tab", "ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("#shown b") == third
    assert page.locator("tr[tabindex]").count() == 1
    page.wait_for_function(
        "() => Math.abs(document.activeElement.getBoundingClientRect().top) < 400"
    )
    page.keyboard.press("Tab")
    assert page.inner_text(":focus") == "Back to all rows"
