"""The sentences that each result starts with, its short thresholds, and its Markdown."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from streampr import check, choose_threshold, compare, evaluate

# Two days. The top 50 scores have 46 of the 160 positives.
LOG = pd.DataFrame({"score": np.linspace(1, 0, 1000, endpoint=False)})
LOG["label"] = (LOG.index < 46) | (LOG.index >= 886)
LOG["time"] = pd.Timestamp("2026-03-01") + pd.to_timedelta(LOG.index % 48, unit="h")
LOG["reverse"] = 1 - LOG.score
AT_50 = "the model catches 29 of every 100 positives, and 92 of every 100 flags are right."


@pytest.mark.parametrize(
    ("options", "volume"),
    [
        ({"max_flagged": 50}, "5 flags for every 100 rows"),
        ({"max_flagged": 50, "time": "time"}, "25 flags a day"),
        ({"max_flagged": "25/1d", "time": "time"}, "25 flags a day"),
    ],
)
def test_a_threshold_is_told_in_plain_words(options, volume):
    assert choose_threshold(LOG, **options).summary == f"At 0.951, {AT_50} That is {volume}."


@pytest.mark.parametrize(
    ("start", "hours", "volume"),
    [
        ("00:00", 1, "5 flags for every 100 rows"),
        ("12:00", 24, "5 flags for every 100 rows"),
        ("00:00", 24, "50 flags a day"),
        ("09:00", 24 * 24 + 8, "2 flags a day"),
    ],
)
def test_part_of_a_day_is_not_taken_for_a_whole_one(start, hours, volume):
    offsets = pd.to_timedelta(np.linspace(0, hours, len(LOG), endpoint=False), unit="h")
    log = LOG.assign(time=pd.Timestamp(f"2026-03-01 {start}") + offsets.round("s"))
    assert choose_threshold(log, max_flagged=50, time="time").summary.endswith(f"That is {volume}.")


def test_flags_are_not_counted_by_the_day_where_rows_were_skipped():
    log = LOG.assign(label=LOG.label.mask(LOG.index % 2 == 1))
    result = choose_threshold(log, min_precision=1, time="time", unlabelled="skip")
    assert result.summary.endswith("That is 4.6 flags for every 100 rows.")


def test_the_rows_that_need_no_review_are_on_the_side_of_the_positives():
    goal = {"auto_precision": 0.9, "max_flagged": 20}
    assert " From 0.955 on they need" in choose_threshold(LOG, **goal).summary
    lowest_first = choose_threshold(LOG.assign(score=-LOG.score), lower_is_positive=True, **goal)
    assert " Up to -0.955 they need" in lowest_first.summary


def test_the_figures_of_the_common_threshold_are_not_passed_off_as_the_groups():
    result = choose_threshold(LOG.assign(odd=LOG.index % 2), by="odd", max_flagged=50)
    assert result.together.flagged == 100
    expected = f"With one threshold of 0.951 for all groups, {AT_50} That is 5 flags for every"
    assert result.summary.startswith(expected)
    assert result.to_decision().summary.startswith(expected)


def test_a_history_knows_its_dates_and_a_filter_narrows_them(folder):
    first, second = (rows for _, rows in LOG.groupby(LOG.time.dt.day))
    options = {"time": "time", "every": "1d", "timezone": "Asia/Tokyo"}
    evaluate(first, save="first", **options)
    evaluate(second, save="second", **options)
    both = ["first", "second"]
    assert "| Dates | 2026-03-01 to 2026-03-02 |" in evaluate(both).to_markdown()
    assert "| Dates | 2026-03-01 |" in evaluate(both, until="2026-03-02").to_markdown()
    evaluate(first, save="timeless")
    evaluate(second, time="time", save="timed")
    assert "Dates" not in evaluate(["timeless", "timed"]).to_markdown()


def test_a_comparison_names_the_best_model():
    log = LOG.assign(perfect=LOG.label + LOG.score / 2)
    result = compare(log.assign(worst=-log.perfect), scores=["score", "worst", "perfect"])
    assert result.summary.startswith("The best model is perfect. The average precision of perfect")


def test_a_winner_is_not_called_the_best_beside_a_model_that_may_be_as_good():
    perfect = LOG.label + LOG.score / 2
    log = LOG.assign(perfect=perfect, nearly=perfect.mask(perfect == perfect.min(), 1.1))
    result = compare(log, scores=["score", "nearly", "perfect"])
    assert result.better == "perfect"
    assert result.summary.startswith(
        "perfect is better than score. It also leads the other models, but was not tested against"
    )


def test_a_check_gives_its_verdict_and_its_baseline(folder):
    evaluate(LOG.assign(score=LOG.label + 0.5), save="perfect.state")
    summary = check(LOG, baseline="perfect.state", max_drop=0.01).summary
    assert summary.startswith("The check failed: the drop in average precision is 0.")
    assert summary.endswith("The baseline is perfect.state, whose average precision is 1.00.")


def test_a_check_counts_the_groups_that_fail():
    log = LOG.assign(half=LOG.index < 500)
    summary = check(log, by="half", min_ap=0.3).summary
    assert summary == "The check failed: the model misses a requirement in 1 of the 2 groups."


@pytest.mark.parametrize(("label", "lacking"), [(0, "positives"), (1, "negatives")])
@pytest.mark.filterwarnings("ignore")
def test_rows_of_one_class_are_not_praised(label, lacking):
    assert evaluate(LOG.assign(label=label)).summary.startswith(f"The rows have no {lacking}")


def test_an_evaluation_at_one_threshold_says_what_happens_at_it():
    assert evaluate(LOG, thresholds=[0.9505]).summary.startswith(f"At 0.9505, {AT_50} Its average")
    above = evaluate(LOG, thresholds=[0.9505], exclusive=True)
    assert above.summary.startswith(f"Above 0.9505, {AT_50}")
    assert evaluate(LOG, thresholds=[2]).summary.startswith("At 2.0, the model flags nothing. Its")
    assert evaluate(LOG, thresholds=[0.3, 0.5]).summary.startswith("At its best balance")


@pytest.mark.filterwarnings("ignore")
def test_the_goal_of_an_upper_threshold_is_not_rounded():
    choice = choose_threshold(LOG, min_precision=0.5, auto_precision=0.9999999)
    assert "precision 0.9999999 with" in " ".join(str(choice).split())


@pytest.mark.filterwarnings("ignore")
def test_flagging_nothing_is_put_down_to_its_real_cause():
    log = {"label": [1, 1, 0, 0, 1, 0], "score": [0.9, 0.8, 0.7, 0.2, 0.1, 0], "g": list("aaabbb")}
    shared = choose_threshold(log, by="g", max_flagged=2, share_budget=True)
    assert "best use of the budget" in shared.groups["b"].summary
    costly = choose_threshold(log, by="g", fp_cost=9, fn_cost=1)
    assert "costs more than it saves" in costly.groups["b"].summary
    limited = choose_threshold(log, by="g", fp_cost=1, fn_cost=9, max_fpr=0.1)
    assert "limit on false alarms" in limited.groups["b"].summary


@pytest.mark.filterwarnings("ignore")
def test_the_precision_at_one_threshold_is_told_where_only_flagged_rows_have_labels():
    log = LOG.assign(label=LOG.label.mask(LOG.index >= 100))
    summary = evaluate(log, thresholds=[0.9505], unlabelled="estimate").summary
    assert summary.startswith("At 0.9505, about 92 of every 100 flags are right. Some ranges")


@pytest.mark.filterwarnings("ignore")
def test_the_thresholds_of_classes_are_told_by_what_they_catch():
    # The best F1 of b flags both of its rows, and one of a.
    log = {"label": list("aabb"), "a": [0.9, 0.8, 0.2, 0.1], "b": [0.9, 0.1, 0.8, 0.7]}
    assert choose_threshold(log, class_scores="a,b").summary == (
        "With a threshold for each of the 2 classes, the model catches all positives, "
        "and 80 of every 100 flags are right."
    )
    assert choose_threshold(log, class_scores="a,b", min_precision=0.9).summary == (
        "The goal can be met for 1 of the 2 classes. "
        "There, the model catches all positives, and all flags are right."
    )


@pytest.mark.filterwarnings("ignore")
def test_a_mean_that_is_not_known_is_left_out():
    log = LOG.assign(odd=LOG.index % 2)
    assert "Mean AP" in str(evaluate(log, by="odd"))
    only_flagged = log.assign(label=LOG.label.mask(LOG.index >= 100))
    result = evaluate(only_flagged, by="odd", unlabelled="estimate")
    assert np.isnan(result.mean_average_precision)
    assert "Mean AP" not in str(result)


@pytest.mark.parametrize("goal", [{}, {"max_flagged": 300}, {"min_recall": 0.5}])
@pytest.mark.parametrize("options", [{}, {"by": "odd"}, {"resolution": 16}])
@pytest.mark.parametrize("has_probabilities", [False, True])
@pytest.mark.filterwarnings("ignore")
def test_the_short_threshold_of_an_estimate_flags_the_same_unlabelled_rows(
    goal, options, has_probabilities
):
    rng = np.random.default_rng(0)
    scores = rng.random(4000)
    chances = np.where(scores > 0.7, 0.3, 0.1)
    labels = np.where(rng.random(4000) < chances, rng.random(4000) < scores**3, np.nan)
    log = {"score": scores, "label": labels, "odd": np.arange(4000) % 2}
    if has_probabilities:
        log["sampling_probability"] = chances
    result = choose_threshold(log, unlabelled="estimate", **goal, **options)
    printed = float(re.search(r"0\.\d+", result.summary)[0])
    assert np.array_equal(scores >= printed, scores >= result.threshold)
    # Inside a bin, no other number is known to flag the same rows.
    assert significant_digits(printed) <= 7 or not result.point.exact


@pytest.mark.parametrize(("unlabelled", "rows"), [("skip", 99), ("estimate", 50)])
@pytest.mark.filterwarnings("ignore")
def test_a_budget_counts_unlabelled_rows_unless_they_are_skipped(unlabelled, rows):
    log = LOG.assign(label=LOG.label.mask(LOG.index % 2 == 1))
    result = choose_threshold(log, max_flagged=50, unlabelled=unlabelled)
    assert (LOG.score >= result.threshold).sum() == rows


@pytest.mark.parametrize("limit", [0.75 + 5e-14, 0.625])
@pytest.mark.filterwarnings("ignore")
def test_a_figure_that_just_meets_its_limit_is_not_written_below_it(limit):
    positives = round(8 * limit)
    log = {"label": [1] * positives + [0] * (8 - positives), "score": [0.5] * 8}
    summary = check(log, min_ap=limit, min_positives=1).summary
    assert summary.startswith(f"The check passed: the average precision is {limit}, where")


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.filterwarnings("ignore")
def test_a_short_threshold_does_not_reach_into_a_bin_of_unlabelled_rows(seed):
    rng = np.random.default_rng(seed)
    scores = rng.random(200_000)
    labels = np.where(rng.random(200_000) < 0.002, rng.random(200_000) < scores**3, np.nan)
    log = {"score": scores, "label": labels}
    result = choose_threshold(log, unlabelled="estimate", resolution=256, min_recall=0.5)
    printed = float(re.search(r"0\.\d+", result.summary)[0])
    assert np.array_equal(scores >= printed, scores >= result.threshold)


def test_a_monitor_without_settled_rows_says_so(cli):
    rows = LOG.assign(id=LOG.index, time=LOG.index)
    rows.to_json("log.jsonl", orient="records", lines=True)
    text = cli("monitor", "log.jsonl", "--time", "time", "--min-ap", "0.9").out
    assert text.startswith("No alarm stands. There are no settled rows to measure the model on.")


@given(
    scores=st.lists(st.floats(-1e6, 1e6, width=32), min_size=2, max_size=20, unique=True),
    dtype=st.sampled_from([np.float32, np.float64]),
    lower_is_positive=st.booleans(),
)
@pytest.mark.filterwarnings("ignore")
def test_a_printed_threshold_flags_the_same_rows_and_no_shorter_one_does(
    scores, dtype, lower_is_positive
):
    sign = -1 if lower_is_positive else 1
    scores = np.array(scores, dtype)
    is_positive = sign * scores > np.median(sign * scores.astype(float))
    log = {"label": is_positive, "score": scores}
    result = choose_threshold(log, score="score", lower_is_positive=lower_is_positive)
    [printed] = map(float, re.findall(r"Flag when +score [<>]= (\S+)", str(result)))
    for precise in (scores, scores.astype(np.float64)):
        assert np.array_equal(sign * precise >= sign * printed, is_positive)
    shorter = (float(f"{result.threshold:.{digits}e}") for digits in range(17))
    for number in shorter:
        flags = [sign * s >= sign * number for s in (scores, scores.astype(np.float64))]
        if (flags == is_positive).all():
            assert significant_digits(printed) <= significant_digits(number)


def significant_digits(number):
    return len(np.format_float_scientific(abs(number)).partition("e")[0].replace(".", ""))


def test_a_threshold_in_a_histogram_does_not_reach_into_a_bin():
    rng = np.random.default_rng(0)
    labels = rng.random(20_000) < 0.3
    scores = rng.normal(labels)
    result = choose_threshold({"label": labels, "score": scores}, resolution=16)
    [printed] = map(float, re.findall(r"Flag when +score >= (\S+)", str(result)))
    assert np.count_nonzero(scores >= printed) == result.flagged


def test_lines_that_say_nothing_are_left_out():
    text = str(choose_threshold(LOG, min_precision=1, max_flagged=46))
    assert "Goal lost" not in text
    assert "Over budget" not in text
    one_false_alarm = LOG.assign(label=LOG.label & (LOG.index != 3))
    assert "Goal lost" not in str(choose_threshold(one_false_alarm, min_precision=45 / 46))
    assert "Goal lost" in str(choose_threshold(one_false_alarm, min_precision=0.5))
    assert "[0.0000, 0.0000]" not in str(compare(LOG.assign(b=LOG.score), scores=["score", "b"]))


NAMES = ["a|b", "*a*", "_a_", "<img src=x>", "[a](b)", "![a](b)", "`a`", "a\\", "&amp;", "~~a~~"]
NAMES += ["# a", "- a", "1. a", "> a", "$a$", "http://a.example", "www.a.example", "@a", "#1"]


@pytest.mark.parametrize("name", NAMES)
def test_a_name_stays_text_in_markdown(name):
    log = LOG.assign(group=np.where(LOG.index % 2, name, "other"))
    log.loc[log.group == name, "label"] = False
    markdown = choose_threshold(log, by="group").to_markdown()
    markdown = markdown.replace("\n> Warning", "\nWarning")
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)
    assert set(re.findall(r"<(\w+)", page)) <= {
        *("p", "strong", "h3", "table", "thead", "tbody", "tr", "th", "td")
    }
    shown = [html.unescape(text) for text in re.findall(r"<(?:td|p)\b[^>]*>([^<]*)", page)]
    shown = [text.replace("\u2060", "") for text in shown]
    assert name in shown
    assert any(text.startswith(f"{name}: There are no positives") for text in shown)
    assert not re.search(r"[@#]\w|\w://|www\.", markdown.replace("&#8288;", " "))


def test_markdown_has_the_warnings_and_the_first_rows_of_a_long_table(cli):
    LOG.assign(score=LOG.reverse * ~LOG.label, group=LOG.index % 130).to_csv("log.csv")
    markdown = cli("eval", "log.csv", "--by", "group", "--markdown").out
    assert "> Warning: " in markdown
    assert "And 30 more rows" in markdown
    assert "one form" in cli("eval", "log.csv", "--json", "--markdown").err


def test_metrics_have_readable_names_that_stay_apart():
    log = LOG.assign(group=np.resize(["a/b", "a:b", None, "a_b 2"], len(LOG)))
    names = {name.split("/")[1] for name in evaluate(log, by="group").metrics() if "s/" in name}
    assert names == {"a_b", "a_b 2", "a_b 2 2", "missing"}
    assert "groups/2026-03-01 12.00/rows" in evaluate(LOG, time="time", every="12h").metrics()
