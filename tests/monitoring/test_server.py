"""What `--listen` serves."""

import json
import threading
import time
from pathlib import Path
from urllib.error import HTTPError

import numpy as np
import pytest
from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families
from sklearn.metrics import average_precision_score

from streampr import Monitor
from streampr.monitoring import views
from streampr.monitoring.daemon.latest import LatestValue
from streampr.prometheus import MonitorCollector
from tests.monitoring.by_hand import ByHand
from tests.monitoring.test_command import FLAGS, append, lines, stream
from tests.reference import assert_is_sklearn_curve
from tests.samples import model


def test_the_page_has_the_curve_the_trend_the_groups_and_the_alarms(start):
    events = [e | {"model": "<v1>"} if e.get("model") == "v1" else e for e in stream(3000)]
    running = start(*FLAGS, "--by", "model", "--min-recall", "0.99")
    assert "none until rows mature" in running.get(running.address)
    running.send(lines(events))
    running.wait_for_value("streampr_lines_total", len(events))
    page = running.get(running.address)
    for group in (None, "<v1>"):
        assert f"{average_precision_score(*ByHand(events).settled(group)):.4f}" in page
    for words in ("ALARM: --min-recall", "rows over time", '"explorer"', "&lt;v1&gt;"):
        assert words in page
    assert "<v1>" not in page
    with pytest.raises(HTTPError, match="404") as refusal:
        running.get(f"{running.address}/state")
    refusal.value.close()


def test_a_browser_draws_every_chart_of_the_page(start, browser):
    running, errors = start(*FLAGS, "--by", "model"), []
    running.send(lines(events := stream(1000)))
    running.wait_for_value("streampr_lines_total", len(events))
    with browser.new_page(offline=True) as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.set_content(running.get(running.address))
        page.wait_for_selector("main[aria-busy=false]")
        drawn = [page.locator(f"{chart} svg").count() > 0 for chart in ("#curve", ".chart")]
    assert (drawn, errors) == ([True, True], [])


def test_each_field_has_a_label_of_its_own(start):
    running = start("--by", "model.version,source")
    running.send(lines([{"id": 1, "score": 0.5, "model.version": "a,b", "source": "web"}]))
    running.wait_for_value("streampr_lines_total", 1)
    families = text_string_to_metric_families(running.metrics())
    [family] = [family for family in families if family.name == "streampr_recent_predictions"]
    assert [sample.labels for sample in family.samples] == [
        {"group": "", "model_version": "", "by_source": ""},
        {"group": '"a,b",web', "model_version": "a,b", "by_source": "web"},
    ]


def test_health_says_whether_a_feed_is_being_read(start):
    append("")
    running = start("--follow", "*.jsonl")
    assert json.loads(running.get(f"{running.address}/healthz"))["reading"] is True

    def is_unhealthy():
        try:
            return not running.get(f"{running.address}/healthz")
        except HTTPError as error:
            with error:
                return (error.code, json.load(error)["inputs"]) == (503, 0)

    Path("events.jsonl").unlink()
    running.wait_for(is_unhealthy)


def test_a_scrape_has_the_counts_of_its_own_moment_however_slow_it_is(monkeypatch):
    def slowly(self, *arguments, estimated=views.ViewFigures.estimated):
        has_begun.set()
        time.sleep(0.9)
        return estimated(self, *arguments)

    monitor, registry, has_begun = Monitor(), CollectorRegistry(), threading.Event()
    registry.register(MonitorCollector(monitor))
    assert registry.get_sample_value("streampr_waiting_rows") == 0
    monkeypatch.setattr(views.ViewFigures, "estimated", slowly)
    (other_scrape := threading.Thread(target=list, args=[registry.collect()])).start()
    assert has_begun.wait(30)
    monitor.predict([1, 2], [0.5, 0.5], 0)
    assert registry.get_sample_value("streampr_waiting_rows") == 2
    other_scrape.join()


def test_with_a_patience_a_slow_answer_is_not_waited_for():
    values, gate = iter(range(9)), threading.Semaphore(1)
    latest = LatestValue(lambda: gate.acquire(timeout=30) and next(values), patience=0.01)
    assert [latest.get(), latest.get(), latest.get()] == [0, 0, 0]
    gate.release(9)
    while not (value := latest.get()):
        pass
    assert value in (1, 2)


def test_events_go_on_while_a_snapshot_is_worked_out_and_do_not_change_it(monkeypatch):
    (labels, scores), monitor = model(200), Monitor(window="1h", maturity="1s")

    def feed(rows, at):
        monitor.predict(rows, scores[rows], at)
        monitor.label(rows, labels[rows])
        monitor.advance(at + 2)

    def meanwhile(self, *arguments, estimated=views.ViewFigures.estimated):
        (thread := threading.Thread(target=feed, args=[np.arange(100, 200), 10])).start()
        thread.join(30)
        assert not thread.is_alive()
        return estimated(self, *arguments)

    feed(np.arange(100), 0)
    monkeypatch.setattr(views.ViewFigures, "estimated", meanwhile)
    settled, recent, estimated = monitor.snapshot().views[""]
    assert (recent.predictions, estimated.rows) == (100, 100)
    assert_is_sklearn_curve(settled.curve(), labels[:100], scores[:100])
    assert_is_sklearn_curve(monitor.settled(), labels, scores)
