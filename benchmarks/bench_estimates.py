"""How far estimates fall from the AP that rows show in the end, and how often intervals hold it.

Each trial has 2M rows over 70 days, with a maturity of 30, and estimates the last 14 days. For the
feeds of labels it has 700,000 rows, and each trial is at another hour of the week.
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
        figures += [abs(found.average_precision - truth), low <= truth <= high]
        figures += [least - 1e-9 <= precision <= most + 1e-9]
    return [*figures, result.agree is False]


def report(name, trials):
    means = np.nanmean(list(trials), axis=0)
    cells = (f"{e:.4f} {100 * a:5.1f} {100 * p:5.1f}  " for e, a, p in means[:6].reshape(2, 3))
    print(f"{name:36}", *cells, f"{100 * means[6]:5.1f}", flush=True)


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


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 100
    print(f"Over {count} trials: mean error of AP, and percent covered for AP and for precision")
    print(f"{'':36} {'from scores':21} {'from early labels':21} disagree")
    for part in sys.argv[2:] or ("faults", "feeds"):
        globals()[part](count)
