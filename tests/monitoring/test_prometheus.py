"""With a real Prometheus on loopback."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.monitoring.test_command import FLAGS, lines, stream

RULES = Path(__file__).parents[2] / "examples/alerts.yml"
pytestmark = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool"))
    and not os.environ.get("STREAMPR_REQUIRE_ALL"),
    reason="Prometheus is not installed.",
)


def flagged(ids, labels=()):
    events = [{"id": n, "score": 0.9, "time": 1.7e9, "model": 'v"1'} for n in ids]
    events += [{"id": n, "label": label} for n, label in zip(ids, labels, strict=False)]
    return "".join(json.dumps(event) + "\n" for event in events)


def promtool(*arguments, text=None):
    run = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


@contextmanager
def scraping(running, folder):
    """Yield a function that gives the series that a query finds."""
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "m", "static_configs": [{"targets": [running.address]}]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(settings))
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command, log = ["prometheus", *flags, "--web.listen-address=127.0.0.1:0"], folder / "log"
    with log.open("w") as file, subprocess.Popen(command, stderr=file) as server:
        try:
            pattern = re.compile(r"Listening on.*address=(127\.0\.0\.1:\d+)")
            running.wait_for(lambda: pattern.search(log.read_text()))
            address = pattern.search(log.read_text())[1]
            running.wait_for(lambda: "ready to receive" in log.read_text())

            def query(text):
                with suppress(OSError):
                    answer = running.get(f"{address}/api/v1/query?query={quote(text)}")
                    return [series["metric"] for series in json.loads(answer)["data"]["result"]]

            yield query
        finally:
            server.terminate()


def test_the_rules_are_valid_and_fire_when_they_should():
    promtool("check", "rules", RULES)
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yml"))


def test_an_incident_fires_the_alert_and_a_healthy_day_does_not(start, folder):
    running = start("--thresholds", "0.5", "--by", "model", "--min-precision", "0.9")
    firing = 'ALERTS{alertname="ModelBelowLimit", alertstate="firing"}'
    # The labelled rows alone read 0.67, and the pending ones could bring that to 0.89.
    running.send(flagged(range(300), [1, 1, 0] * 33))
    with scraping(running, folder) as query:
        running.wait_for(lambda: query("count_over_time(streampr_recent_fp[1m]) >= 3"))
        assert query("streampr_recent_precision_range_high == 0.89")
        assert query(firing) == []
        running.send(flagged(range(300, 400), [0, 0] * 50))
        running.wait_for(lambda: len(query(firing) or ()) == 2)
        assert {series.get("group") for series in query(firing)} == {None, 'v"1'}
    promtool("check", "metrics", text=running.metrics())


def test_each_panel_is_described_and_its_legends_tell_jobs_and_groups_apart():
    for panel in json.loads(RULES.with_name("grafana.json").read_text())["panels"]:
        assert panel["description"].endswith(".")
        for target in panel["targets"]:
            query, legend = target["expr"], target["legendFormat"]
            assert "{{job}}" in legend
            assert "by (" not in query or "by (job, group" in query
            if re.search("_(alarm|settled|recent|estimated)", query):
                assert ("all rows" if 'group=""' in query else "{{group}}") in legend


def test_each_query_of_the_dashboard_finds_series(start, folder):
    dashboard = json.loads(RULES.with_name("grafana.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    templates = dashboard["templating"]["list"]
    variables = [template["query"] for template in templates if template["type"] == "query"]
    for metric, label in (re.findall(r"\w+", text)[1:] for text in variables):
        queries.append(f'{metric}{{{label}!=""}}')
    running = start(*FLAGS[4:], "--by", "model", "--min-ap", "0.1")
    running.send(lines(stream(2000)))
    with scraping(running, folder) as query:
        running.wait_for(lambda: query("count_over_time(streampr_estimated_recall[1m]) >= 3"))
        for text in queries:
            assert query(re.sub(r"\$(job|group)", ".*", text).replace("$__rate_interval", "1m")), (
                text
            )
        series = query('streampr_recent_pending{model="v1"}')
        assert [labels["group"] for labels in series] == ["v1"]
