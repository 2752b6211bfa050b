"""How far estimates fall from the AP that rows show in the end, and how often intervals hold it.

Each trial has 2M rows over 70 days, with a maturity of 30, and estimates the last 14 days. For the
feeds of labels it has 700,000 rows, and each trial is at another hour of the week. The part
`changes` is like that for the feeds, but all rows change some days before the end. The part
`groups` has 300,000 rows, and estimates each of 12 countries in each immature week.
"""

import sys

import numpy as np
from sklearn.metrics import average_precision_score
from traffic_model import DAY, FEEDS, REVIEWED, START, delivered, traffic

import streampr
from streampr.stats import delays

SETTINGS = {
    "healthy": {},
    "harder everywhere": {"harder": 0.15},
    "one country broken": {"broken": {"country": "US"}, "damage": 1.5},
    "flagged rows reviewed at once": {},
    "the same, with one band": {},
}
CHANGES = {
    "7d broken": (7, {"broken": {}, "damage": 1.5}),
    "2d broken": (2, {"broken": {}, "damage": 1.5}),
    "3d better": (3, {"broken": {}, "damage": -1.0}),
    "3d thrice": (3, {"rarer": 3.0}),
}
"""For how many days the change has held. In the last, positives are thrice as common."""


def trial(log, end):
    units = "user" if "user" in log else None
    log = {key: log[key] for key in ("time", "label", "score", "label_time", units) if key}
    times = {"time": "time", "label_time": "label_time", "as_of": end, "maturity": "30d"}
    result = streampr.estimate(log, recent="14d", thresholds=[REVIEWED], units=units, **times)
    young = (log["time"] > end - 14 * DAY) & (log["time"] <= end)
    labels, scores = log["label"][young], log["score"][young]
    truth, precision = average_precision_score(labels, scores), labels[scores >= REVIEWED].mean()
    figures = []
    for found in (result.from_scores, result.from_early_labels):
        low, high = found.average_precision_interval
        least, most = found.points[0].precision_interval
        figures += [abs(found.average_precision - truth), high - low, low <= truth <= high]
        figures += [least - 1e-9 <= precision <= most + 1e-9]
    return [*figures, result.agree is False]


def report(name, trials):
    means = np.nanmean(list(trials), axis=0)
    rows = means[:-1].reshape(2, 4)
    cells = (f"{e:.4f} {w:.3f} {100 * a:5.1f} {100 * p:5.1f}  " for e, w, a, p in rows)
    print(f"{name:36}", *cells, f"{100 * means[-1]:5.1f}", flush=True)


def faults(trials):
    def log_of(seed, name):
        log = traffic(seed, 2_000_000, 70, since=56, **SETTINGS[name])
        if "reviewed" in name or "same" in name:
            log["label_time"] = np.where(log["score"] >= REVIEWED, log["time"], log["label_time"])
        return log

    bands = delays._MOST_BANDS
    for name in SETTINGS:
        delays._MOST_BANDS = 1 if "one band" in name else bands
        report(name, (trial(log_of(seed, name), START + 70 * DAY) for seed in range(trials)))
    delays._MOST_BANDS = bands
    print(
        "Targets: errors of at most 0.012 from scores and 0.03 from early labels, and 92% covered,"
    )
    print("wherever the estimate's assumption holds.")


def feeds(trials):
    for burst in (1, 5):
        found = {feed: [] for feed in FEEDS}
        for seed in range(trials):
            log, hour = traffic(seed, 700_000, 70, burst=burst), 1 + seed * 101 % 168
            for feed, own in found.items():
                own.append(trial(delivered(log, feed), START + 63 * DAY + 3600 * hour))
        for feed, own in found.items():
            report(feed + ", in bursts" * (burst > 1), own)
    print("Target: 90% covered.")


def changes(trials):
    for name, (days, change) in CHANGES.items():
        found = {feed: [] for feed in FEEDS}
        for seed in range(trials):
            end = 63 + (1 + seed * 101 % 168) / 24
            log = traffic(seed, 700_000, 70, since=end - days, **change)
            for feed, own in found.items():
                own.append(trial(delivered(log, feed), START + round(end * DAY)))
        for feed, own in found.items():
            report(f"{name}, {feed}", own)
    print("Target: 90% covered from early labels.")


def groups(trials):
    times = {"time": "time", "label_time": "label_time", "maturity": "30d"}
    held, apart = [], []
    for seed in range(trials):
        log, end = traffic(seed, 300_000, 70), START + 70 * DAY
        result = streampr.estimate(log, by="country", every="1w", as_of=end, **times)
        apart.append(result.agree is False)
        for (country, week), own in result.groups.items():
            start = week.timestamp()
            rows = (log["time"] >= max(start, end - 30 * DAY + 1)) & (log["country"] == country)
            rows &= log["time"] < start + 7 * DAY
            if log["label"][rows].any():
                truth = average_precision_score(log["label"][rows], log["score"][rows])
                ends = [own.from_scores, own.from_early_labels]
                ends = np.array([found.average_precision_interval for found in ends])
                held.append(np.where(np.isnan(ends[:, 0]), np.nan, (ends - truth).prod(1) <= 0))
    scores, early = 100 * np.nanmean(held, axis=0)
    print(f"Healthy countries by week: {scores:.1f} and {early:.1f} covered,", end=" ")
    print(f"and {100 * np.mean(apart):.1f} of the logs have any disagreement.")


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 100
    print(f"Over {count} trials: AP's mean error and width, percent covered for AP and precision")
    print(f"{'':36} {'from scores':27} {'from early labels':27} disagree")
    for part in sys.argv[2:] or ("faults", "feeds", "changes", "groups"):
        globals()[part](count)
