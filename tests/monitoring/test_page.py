"""The page leads from an alarm to its cause, and says what it knows and what it does not."""

import html
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from streampr import Monitor, run_monitor
from streampr.monitoring.alarms import Alarm
from streampr.render.monitor import as_text
from tests.monitoring.test_command import FLAGS, append, lines, stream
from tests.reference import confusion
from tests.samples import model
from tests.traffic import DAY, START, scored, traffic

ODD_NAME = "<b>it's $(DE)"
SETTINGS = {"window": "7d", "step": "1d", "maturity": "20d", "thresholds": [0.3]}


def words_of(page):
    body = page[page.index("<body>") : page.index("<script")]
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", body)).split())


def command_of(page):
    [line] = re.findall(r"<pre>streampr (.*?)</pre>", page)
    return shlex.split(html.unescape(line))


def write_events(path, log, predictions, labels):
    """Write the predictions, and the positives' labels that have come, in order of time."""
    known = log[(log.label == 1) & (log.label_time < log.time.max())]
    events = log[predictions].to_dict("records")
    events += known.assign(time=known.label_time)[labels].to_dict("records")
    events.sort(key=lambda event: event["time"])
    Path(path).write_text(lines(events))


def broken_lately():
    log = traffic(rows=100_000, days=50, prevalence=0.1)
    return scored(log, 2.0 * ((log.day >= 40) & (log.country == "DE")))


def test_the_pages_command_finds_a_fault_in_immature_rows(cli, folder):
    log = broken_lately().replace({"DE": ODD_NAME}).assign(outcome="fraud")
    log = log.rename(columns={"id": "request", "score": "the risk"})
    path = "-it's events.jsonl"
    write_events(
        path, log, ["request", "time", "the risk", "country"], ["request", "time", "outcome"]
    )
    monitor = Monitor(**SETTINGS, unlabelled="negative", pos_label="fraud", min_recall=0.5)
    fields = {"id": "request", "score": "the risk", "label": "outcome", "by": "country"}
    snapshot = run_monitor(monitor, path, **fields)
    page = snapshot.to_html()
    assert ODD_NAME in {alarm.group for alarm in snapshot.alarms}
    assert ODD_NAME not in page
    assert re.search(rf"<tr class=marked><td[^>]*>{re.escape(html.escape(ODD_NAME))}<", page)

    change = cli(*command_of(page), "--json").json["changes"][0]
    assert (change["where"], change["kind"]) == ({"country": ODD_NAME}, "ranking")
    [in_text] = re.findall(r"streampr (diagnose .*)", as_text(snapshot))
    assert shlex.split(in_text) == command_of(page)


def test_the_command_joins_by_the_group_where_groups_share_ids(cli, folder):
    log = broken_lately()
    log["id"] = log.groupby("country").cumcount()
    log["time"] = log.groupby("id").time.transform("min")
    log = scored(log, 2.0 * ((log.time >= START + 40 * DAY) & (log.country == "US")))
    log["label_time"] = log.time + DAY
    write_events(
        "events.jsonl", log, ["id", "time", "score", "country"], ["id", "time", "label", "country"]
    )
    monitor = Monitor(**SETTINGS, unlabelled="negative", min_recall=0.5)
    command = command_of(run_monitor(monitor, "events.jsonl", by="country").to_html())
    result = cli(*command, "--json").json
    assert (result["rows"], result["changes"][0]["kind"]) == (len(log), "ranking")


@pytest.mark.parametrize(
    ("alarm", "sentence"),
    [
        (
            Alarm("DE", "min_precision", START, threshold=0.3, limit=0.7, value=0.41),
            "--min-precision has been missed in the group DE since 2026-01-01 00:00:00 UTC. "
            "Precision at score >= 0.3 was 0.4100 when the alarm was raised, "
            "against a limit of 0.7.",
        ),
        (
            Alarm(None, "max_drop", START, limit=0.05, value=0.2, until=START + DAY),
            "--max-drop was exceeded in all rows from 2026-01-01 00:00:00 UTC to "
            "2026-01-02 00:00:00 UTC. AP was 0.2000 lower than usual when the alarm was raised, "
            "against a limit of 0.05.",
        ),
        (
            Alarm(None, "labels_slow", START, value=0.4),
            "Young rows had 40% of their usual number of labels.",
        ),
        (Alarm(None, "labels_stopped", START), "The last came at 2026-01-01 00:00:00 UTC."),
    ],
)
def test_the_page_and_the_text_give_an_alarm_in_the_same_words(alarm, sentence):
    monitor = Monitor(**SETTINGS)
    monitor.predict(1, 0.5, START + 2 * DAY)
    field = "alarms" if alarm.until is None else "past_alarms"
    snapshot = replace(monitor.snapshot(), **{field: [alarm]})
    for shown in (words_of(snapshot.to_html()), as_text(snapshot)):
        assert sentence in shown
        assert ("ALARM" in shown) == (alarm.until is None)
        assert ("streampr diagnose EVENTS.jsonl" in shown) == (alarm.limit is not None)


def test_with_groups_the_page_has_all_rows_at_the_live_threshold():
    (labels, scores), monitor = model(2000), Monitor(thresholds=[0.5])
    monitor.predict(np.arange(2000), scores, START, groups=np.arange(2000) % 2)
    monitor.label(np.arange(2000), labels)
    monitor.advance(START + DAY)
    tp, fp, fn, _ = confusion(labels, scores, 0.5)
    row = rf"\(all\) 0.5 {tp / (tp + fp):.4f} \[.*?\] {tp / (tp + fn):.4f}"
    assert re.search(f"All settled rows .*? {row}", words_of(monitor.snapshot().to_html()))


def test_the_page_states_no_precision_where_only_positives_have_labels():
    (labels, scores), monitor = model(2000), Monitor(window="2d", thresholds=[0.5])
    monitor.predict(np.arange(2000), scores, START)
    monitor.label(np.flatnonzero(labels), 1)
    monitor.advance(START + DAY)
    snapshot = monitor.snapshot()
    for shown in (words_of(snapshot.to_html()), as_text(snapshot)):
        assert "1.0000" not in shown
        assert "Precision cannot be known" in shown
    [point] = snapshot.to_dict()["recent"]["points"]
    assert (point["precision_range"], point["precision_upper_limit"]) == ([None, None], None)
    assert np.isnan(monitor.recent().points[0].precision_range).all()


def test_the_page_says_which_input_is_missing_or_silent(start):
    append(lines(stream(10)))
    running = start("--follow", "events.jsonl", "labels.jsonl", "--window", "2s", "--step", "1s")

    def says(words):
        return words in words_of(running.get(running.address))

    assert says("An input is missing: no file matches labels.jsonl.")
    running.wait_for(lambda: says("An input is silent: events.jsonl has brought no line for"))
    assert says("Reads events.jsonl, whose last line came")
    Path("events.jsonl").rename("labels.jsonl")
    running.wait_for(lambda: says("no file matches events.jsonl"))
    assert not says("no file matches labels.jsonl")


def test_the_page_reloads_itself_and_keeps_the_readers_threshold(start, browser):
    running = start(*FLAGS)
    running.send(lines(events := stream(1000)))
    running.wait_for_value("streampr_lines_total", len(events))

    def sooner(route):
        body = running.get(running.address).replace('content="60"', 'content="2"')
        route.fulfill(body=body, content_type="text/html")

    with browser.new_page() as page:
        page.route("**/*", sooner)
        page.goto(f"http://{running.address}/#typed=0.25")
        running.send(lines([{"id": "new", "score": 0.5}]))
        page.wait_for_selector(f"dd:text-is('{len(events) + 1:,}')")
        page.wait_for_selector("main[aria-busy=false]")
        assert page.input_value("#typed") == "0.25"
