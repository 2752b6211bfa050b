"""How often a sound model raises an alarm, how soon one that has fallen does, and what that costs.

The first argument is the number of trials. Any others name the parts to run.
"""

import copy
import sys
import time
from functools import cache
from itertools import product

import numpy as np
from flights import flights
from sklearn.metrics import average_precision_score
from traffic_model import DAY, FEEDS, REVIEWED, START, delivered, traffic

import streampr

MONTH = 31
MODEL_SIGNALS = {"max_drop", "min_ap", "min_precision", "min_recall"}
AT_ONCE = {"window": "14d", "step": "1d", "maturity": "2d"}
LATE = {"window": "14d", "step": "1d", "maturity": "7d", "unlabelled": "negative"}


def followed(monitor, log, start, days):
    """Feed a monitor each of some days after `start`, and yield the signals that stand at its end.

    With a column `label_time` only positives get labels. Otherwise all labels come at once.
    """
    positives = np.flatnonzero(log["label"])
    for day in days:
        first, end = start + day * DAY, start + (day + 1) * DAY
        rows = slice(*log["time"].searchsorted([first, end]))
        units = log["user"][rows] if "user" in log else None
        monitor.predict(log["id"][rows], log["score"][rows], log["time"][rows], units=units)
        if "label_time" in log:
            arrivals = log["label_time"][positives]
            due = positives[(arrivals >= first) & (arrivals < end)]
            monitor.label(log["id"][due], 1, log["label_time"][due])
        else:
            monitor.label(log["id"][rows], log["label"][rows])
        monitor.advance(end)
        yield {alarm.signal for alarm in monitor.alarms()} & MODEL_SIGNALS


def days_to_an_alarm(signals_by_day):
    return next((day for day, signals in enumerate(signals_by_day, 1) if signals), np.inf)


def months_with_an_alarm(signals_by_day):
    """Return the number of months in which an alarm stood, and the number of months."""
    stood = np.array([bool(signals) for signals in signals_by_day])
    months = np.array_split(stood, round(len(stood) / MONTH))
    return np.array([sum(month.any() for month in months), len(months)])


def with_late_labels(log, seed=0):
    """Let labels take a day on average, and six at most."""
    delays = np.random.default_rng(seed).exponential(DAY, len(log["id"]))
    return log | {"label_time": log["time"] + np.minimum(delays, 6 * DAY)}


# Real traffic.


@cache
def real_logs():
    """Return the flights, and parts of them that differ in volume and prevalence."""
    frame = flights()
    frame = frame.assign(time=frame.time.astype("datetime64[s]").astype(np.int64))
    parts = {"all": frame, **dict(list(frame.groupby("origin")))}
    parts |= {carrier: frame[frame.carrier == carrier] for carrier in ("UA", "B6", "EV", "DL")}
    columns = "id", "time", "label", "score"
    return {name: {key: part[key].to_numpy() for key in columns} for name, part in parts.items()}


def first_midnight(log):
    return log["time"][0] // DAY * DAY


def unchanged_flights(trials):
    print("\nMonths with a --max-drop 0.05 alarm on unchanged flights (target: at most 10%)")
    cases = {
        "Labels at once": AT_ONCE,
        "The year as the baseline": AT_ONCE,
        "Late labels": LATE,
        "A window of 7 days, by the hour": {"window": "7d", "step": "1h", "maturity": "1d"},
        "A window of 24 hours, by the hour": {"window": "24h", "step": "1h", "maturity": "1d"},
    }
    for case, settings in cases.items():
        months = 0
        count = trials if settings["step"] == "1d" else 1  # Short periods take long to replay.
        for log in list(real_logs().values())[:count]:
            baseline = None
            if "baseline" in case:
                baseline = streampr.ExactPR()
                baseline.update(log["label"], log["score"])
            monitor = streampr.Monitor(**settings, max_drop=0.05, baseline=baseline)
            fed = with_late_labels(log) if settings is LATE else log
            months += months_with_an_alarm(followed(monitor, fed, first_midnight(log), range(365)))
        print(f"  {case:36} {months[0]} of {months[1]}", flush=True)


def shuffled(log, since, share, seed):
    """Return a log in which a share of the scores from a time on are shuffled among themselves."""
    rng = np.random.default_rng(seed)
    is_spoilt = (log["time"] >= since) & (log["time"] < since + MONTH * DAY)
    is_spoilt &= rng.random(len(is_spoilt)) < share
    scores = log["score"].copy()
    scores[is_spoilt] = rng.permutation(scores[is_spoilt])
    return log | {"score": scores}


def days_to_notice_noise(log, settings, fault_days):
    """Return, for all scores and for half, the days to an alarm from each of some days on."""
    start = first_midnight(log)
    sound = streampr.Monitor(**settings, max_drop=0.05)
    found = {1: [], 0.5: []}
    for before, day in zip([0, *fault_days], fault_days, strict=False):
        *_, signals = followed(sound, log, start, range(before, day))
        for share in found if not signals else ():
            spoilt = shuffled(log, start + day * DAY, share, seed=day)
            signals_by_day = followed(copy.deepcopy(sound), spoilt, start, range(day, day + 30))
            found[share].append(days_to_an_alarm(signals_by_day))
    return found


def print_days_to_notice(case, found):
    cells = [
        f"{np.median(days):4.1f}, {np.isinf(days).sum()} of {len(days)} missed"
        for days in found.values()
    ]
    print(f"  {case:36} all: {cells[0]:24} half: {cells[1]}", flush=True)


def noise_in_flights(trials):
    print("\nMedian days to notice noise in the flights (targets: 6, none missed in 30; half: 15)")
    fault_days = np.linspace(45, 330, trials).astype(int).tolist()
    whole = real_logs()["all"]
    by_day = whole | {"user": whole["time"] // DAY}
    cases = {
        "Labels at once": (whole, AT_ONCE),
        "Late labels": (with_late_labels(whole), LATE),
        "Late labels, the day as the unit": (with_late_labels(by_day), LATE),
        "A window of 24 hours, by the hour": (whole, AT_ONCE | {"window": "24h", "step": "1h"}),
        "One airport": (real_logs()["JFK"], AT_ONCE),
    }
    for case, (log, settings) in cases.items():
        print_days_to_notice(case, days_to_notice_noise(log, settings, fault_days))


# Generated traffic with good and bad days.

WEATHERS = {
    "Days are alike": (0, 0, 0),
    "Days differ a little": (0.08, 0.15, 0),
    "Good and bad days": (0.25, 0.5, 0),
    "Good and bad spells": (0.25, 0.5, 0.7),
}
"""The deviations of a day's gap and log odds, and their correlation with the day before."""


def in_weather(seed, days, weather, daily=1000):
    """Return rows with about 5% positives, whose evidence is about two deviations higher."""
    rng = np.random.default_rng(seed)
    of_gap, of_odds, correlation = WEATHERS[weather]
    effects = rng.normal(size=(days, 2))
    for day in range(1, days):
        effects[day] = correlation * effects[day - 1] + np.sqrt(1 - correlation**2) * effects[day]
    day = np.arange(days).repeat(daily)
    label = rng.random(len(day)) < 1 / (1 + 19 * np.exp(-of_odds * effects[day, 1]))
    evidence = rng.normal(label * (2 + of_gap * effects[day, 0]))
    return {
        "id": np.arange(len(day)),
        "time": START + DAY * np.sort(day + rng.random(len(day))),
        "label": label.astype(int),
        "score": 1 / (1 + np.exp(2 - evidence)),
    }


def limits_of(log, threshold):
    labels, flagged = log["label"] == 1, log["score"] >= threshold
    return {
        "min_ap": average_precision_score(labels, log["score"]),
        "min_precision": labels[flagged].mean(),
        "min_recall": flagged[labels].mean(),
    }


def unchanged_weather(trials):
    print("\nMonths with an alarm on generated traffic (targets: at most 5%)")
    for weather, settings in product(WEATHERS, (AT_ONCE, LATE)):
        at_limits = limits_of(in_weather(10**6, 3000, weather), 0.5)
        cells = []
        for limits in ({"max_drop": 0.05}, at_limits):
            months = 0
            for seed in range(trials):
                log = in_weather(seed, 6 * MONTH, weather)
                log = with_late_labels(log) if settings is LATE else log
                monitor = streampr.Monitor(**settings, thresholds=[0.5], **limits)
                months += months_with_an_alarm(followed(monitor, log, START, range(6 * MONTH)))
            cells.append(f"{months[0]} of {months[1]}")
        case = weather + (", late labels" if settings is LATE else "")
        print(f"  {case:36} --max-drop: {cells[0]:10} at three limits: {cells[1]}", flush=True)


def noise_in_weather(trials):
    print("\nMedian days to notice noise in generated traffic")
    fault_days = np.linspace(45, 330, trials).astype(int).tolist()
    for weather in WEATHERS:
        log = with_late_labels(in_weather(0, 365, weather))
        print_days_to_notice(weather, days_to_notice_noise(log, LATE, fault_days))


# Tidy traffic whose labels take weeks.

_DAILY, _LEARNING = 14_000, 45
_FALL = {"broken": {}, "damage": 0.47}


def days_in_tidy_traffic(seed, feed, limits, **model):
    days = _LEARNING + MONTH
    log = delivered(traffic(seed, _DAILY * days, days, since=_LEARNING, **model), feed)
    times = {"window": "14d", "step": "1d", "maturity": "30d"}
    found = []
    for some in limits:
        monitor = streampr.Monitor(**times, thresholds=[REVIEWED], unlabelled="negative", **some)
        list(followed(monitor, log, START, range(_LEARNING)))
        found.append(days_to_an_alarm(followed(monitor, log, START, range(_LEARNING, days))))
    return found


def tidy_traffic(trials, feeds=FEEDS, bursts=(1, 5)):
    """There are 140 positives a day, and only they get labels. The fall comes after 45 days."""
    healthy = limits_of(traffic(10**6, 4_000_000, 1), REVIEWED)
    fallen = limits_of(traffic(10**6, 4_000_000, 1, **_FALL), REVIEWED)
    print(
        f"\nTidy traffic. AP is {healthy['min_ap']:.2f}, and after the fall {fallen['min_ap']:.2f}"
    )
    print("Months with an alarm at all four limits, and the median days to notice the fall")
    alone = [{"min_ap": healthy["min_ap"]}, {"max_drop": 0.02}]
    for burst, feed in product(bursts, feeds):
        seeds = range(trials)
        at_limits = [healthy | {"max_drop": 0}]
        false = [days_in_tidy_traffic(seed, feed, at_limits, burst=burst) for seed in seeds]
        days = [days_in_tidy_traffic(seed, feed, alone, burst=burst, **_FALL) for seed in seeds]
        by_limit, by_drop = np.median(days, axis=0)
        case = feed + (", in bursts" if burst > 1 else "")
        months = f"{np.isfinite(false).sum()} of {trials}"
        print(f"  {case:36} {months:8} --min-ap: {by_limit:4}  --max-drop: {by_drop}", flush=True)


# The cost of groups.


def seconds_to_follow(log, groups, size):
    """Return the CPU time of a log's events, and that of those and of a snapshot after them."""
    limits = {"min_ap": 0.1, "min_recall": 0.1, "max_drop": 0.05}
    monitor = streampr.Monitor(**LATE | {"window": "7d"}, thresholds=[REVIEWED], **limits)
    began = time.process_time()
    for first in range(0, len(log["id"]), size):
        rows = slice(first, first + size)
        ids = log["id"][rows]
        monitor.predict(ids, log["score"][rows], log["time"][rows], groups=ids % groups)
        monitor.label(ids[log["label"][rows] == 1], 1)
    of_events = time.process_time() - began
    monitor.snapshot()
    return of_events, time.process_time() - began


def many_groups(trials):
    print("\nThe CPU time of a prediction with 300 groups and with one (target: at most 2x)")
    for daily, size in ((100_000, 1000), (100_000, 10_000), (10_000, 1000)):
        log = traffic(0, 30 * daily, 30)
        many, one = (
            np.min([seconds_to_follow(log, groups, size) for _ in range(min(trials, 3))], axis=0)
            for groups in (300, 1)
        )
        of_events, with_snapshot = many / one
        each = 1e6 / len(log["id"])
        case = f"{daily:,} a day, {size:,} at a time"
        print(
            f"  {case:36} {each * many[0]:.1f} and {each * one[0]:.1f} µs: {of_events:.1f}x", end=""
        )
        print(f"; with a snapshot at the end {with_snapshot:.1f}x", flush=True)


if __name__ == "__main__":
    parts = (
        unchanged_flights,
        noise_in_flights,
        unchanged_weather,
        noise_in_weather,
        tidy_traffic,
        many_groups,
    )
    for part in [globals()[name] for name in sys.argv[2:]] or parts:
        part(int(sys.argv[1]) if sys.argv[1:] else 8)
