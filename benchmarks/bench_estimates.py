"""How far estimates fall from the AP that rows show in the end, and how often intervals hold it.

Each trial has 2M rows over 70 days, with a maturity of 30, and estimates the last 14 days. For the
feeds of labels it has 700,000 rows, and each trial is at another hour of the week. The part
`changes` is like that for the feeds, but all rows change some days before the end. The part
`groups` has 300,000 rows, and estimates each of 12 countries in each immature week.

The parts `real` and `days` use the flights, with made-up delays. A trial there is a date in the
year, so neighbouring trials share rows.
"""

import sys

import numpy as np
from flights import flights
from sklearn.metrics import average_precision_score, precision_score, recall_score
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


def trial(log, end, recent=14, maturity=30):
    units = "user" if "user" in log else None
    log = {key: log[key] for key in ("time", "label", "score", "label_time", units) if key}
    times = {"time": "time", "label_time": "label_time", "as_of": end}
    times |= {"maturity": f"{maturity}d", "recent": f"{recent}d"}
    result = streampr.estimate(log, thresholds=[REVIEWED], units=units, **times)
    young = (log["time"] > end - recent * DAY) & (log["time"] <= end)
    labels, scores = log["label"][young], log["score"][young]
    truth = average_precision_score(labels, scores)
    precision = precision_score(labels, scores >= REVIEWED, zero_division=np.nan)
    figures = []
    for found in (result.from_scores, result.from_early_labels):
        low, high = found.average_precision_interval
        least, most = found.points[0].precision_interval
        figures += [abs(found.average_precision - truth), high - low, low <= truth <= high]
        figures += [np.nan if np.isnan(precision) else least - 1e-9 <= precision <= most + 1e-9]
    return [*figures, result.agree is False, result.agree is True]


def report(name, trials):
    means = np.nanmean(list(trials), axis=0)
    rows = means[:-2].reshape(2, 4)
    cells = (f"{e:.4f} {w:.3f} {100 * a:5.1f} {100 * p:5.1f}  " for e, w, a, p in rows)
    print(f"{name:36}", *cells, f"{100 * means[-2]:8.1f} {100 * means[-1]:5.1f}", flush=True)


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


def flight_columns():
    log = flights()
    times = log.time.to_numpy().astype("datetime64[s]").astype(int)
    return {"time": times, "label": log.label.to_numpy(), "score": log.score.to_numpy()}


def between(log, start, end):
    rows = (log["time"] > start) & (log["time"] <= end)
    return {name: column[rows] for name, column in log.items()}


def dates(log, history, trials):
    """Return moments that are spread over a log, each with so many days before it."""
    first, last = log["time"].min() + history * DAY, log["time"].max()
    return np.linspace(first, last, trials).astype(int).tolist()


def real(trials):
    """Estimate the flights from the 90 days before each date."""
    year = flight_columns()
    found = {}
    for seed, end in enumerate(dates(year, 90, trials)):
        rng = np.random.default_rng(seed)
        log = between(year, end - 90 * DAY, end)
        waits = DAY * rng.beta(1.3, 3, len(log["time"]))
        slow = log | {"label_time": log["time"] + (30 * waits).astype(int)}
        fast = log | {"label_time": log["time"] + (7 * waits).astype(int)}
        scores = log["score"].copy()
        is_broken = log["time"] > end - 7 * DAY
        scores[is_broken] = rng.permutation(scores[is_broken])
        cases = {
            "flights, last 14d": trial(slow, end),
            "flights, last 28d": trial(slow, end, recent=28),
            "flights, last 7d, labels within 7d": trial(fast, end, recent=7, maturity=7),
            "flights, last 14d, 7d of noise": trial(slow | {"score": scores}, end),
        }
        for name, figures in cases.items():
            found.setdefault(name, []).append(figures)
    for name, figures in found.items():
        report(name, figures)
    print("Targets: an error of at most 0.03 from early labels, and 90% covered.")


def with_shuffled_days(log, seed):
    """Return a log without seasons."""
    days, places = np.unique(log["time"] // DAY, return_inverse=True)
    new_days = np.random.default_rng(seed).permutation(days)
    return log | {"time": new_days[places] * DAY + log["time"] % DAY}


def from_scores_trial(log, end, recent):
    """Return whether AP, precision and recall are held, and AP's width: by days, and by rows."""
    settled = between(log, end - (60 + recent) * DAY, end - recent * DAY)
    young = between(log, end - recent * DAY, end)
    labels, is_flagged = young["label"], young["score"] >= REVIEWED
    truths = [
        average_precision_score(labels, young["score"]),
        precision_score(labels, is_flagged, zero_division=np.nan),
        recall_score(labels, is_flagged),
    ]
    figures = []
    for time in ("time", None):
        scores = {"time": young["time"], "score": young["score"]}
        reference = {name: settled[name] for name in ("time", "label", "score")}
        found = streampr.estimate(scores, reference=reference, time=time, thresholds=REVIEWED)
        estimate = found.from_scores
        [point] = estimate.points
        ends = [
            estimate.average_precision_interval,
            point.precision_interval,
            point.recall_interval,
        ]
        sides = np.prod(np.array(ends) - np.array(truths)[:, None], axis=1)
        figures += [*np.where(np.isnan(sides), np.nan, sides <= 0), np.ptp(ends[0])]
    return figures


def days(trials):
    """Estimate from the scores and 60 settled days, with and without allowing for days."""
    year = flight_columns()
    logs = {
        "flights": lambda seed: year,
        "flights, days shuffled": lambda seed: with_shuffled_days(year, seed),
        "days that are alike": lambda seed: traffic(seed, 300_000, 100),
    }
    print("From scores: percent covered for AP, precision and recall, and AP's width")
    print(f"{'':36} {'by days':26} by rows")
    for name, log_of in logs.items():
        found = {recent: [] for recent in (2, 7, 14, 28)}
        for seed in range(trials):
            log = log_of(seed)
            for recent, figures in found.items():
                end = dates(log, 60 + recent, trials)[seed] // DAY * DAY
                figures.append(from_scores_trial(log, end, recent))
        for recent, figures in found.items():
            rows = np.nanmean(figures, axis=0).reshape(2, 4)
            cells = (f"{a:5.0%} {p:5.0%} {r:5.0%} {w:.3f}  " for a, p, r, w in rows)
            print(f"{f'{name}, last {recent}d':36}", *cells, flush=True)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 100
    print(f"Over {count} trials: AP's mean error and width, percent covered for AP and precision")
    print(f"{'':36} {'from scores':27} {'from early labels':27} disagree agree")
    for part in sys.argv[2:] or ("faults", "feeds", "changes", "groups", "real", "days"):
        globals()[part](count)
