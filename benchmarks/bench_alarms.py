"""How often a model at its limits raises an alarm, and how soon one that has fallen does.

Traffic has 140 positives a day in three groups that are alike, and only positives get labels. The
maturity is 30 days. After 45 days to learn the delays, the alarms are read twice a day for a month.
"""

import sys

import numpy as np
from sklearn.metrics import average_precision_score
from traffic_model import DAY, START, traffic

import streampr

TRIALS = int(sys.argv[1]) if sys.argv[1:] else 100
DAILY, LEARNING, MONTH, THRESHOLD = 14_000, 45, 31, 0.3
FALL = {"broken": {}, "damage": 0.47}


def truth(**fault):
    log = traffic(10**6, 10_000_000, 1, **fault)
    labels, flagged = log["label"], log["score"] >= THRESHOLD
    return {
        "min_ap": average_precision_score(labels, log["score"]),
        "min_precision": labels[flagged].mean(),
        "min_recall": flagged[labels].mean(),
    }


def days_to_an_alarm(seed, limits, **fault):
    days = LEARNING + MONTH
    log = traffic(seed, DAILY * days, days, since=LEARNING, **fault)
    monitor = streampr.Monitor(
        window="14d",
        step="1d",
        maturity="30d",
        thresholds=[THRESHOLD],
        unlabelled="negative",
        **limits,
    )
    positives = np.flatnonzero(log["label"])
    before = 0
    for day in [*range(1, LEARNING + 1), *np.arange(LEARNING + 0.5, days + 0.1, 0.5)]:
        now = START + day * DAY
        rows = slice(*log["time"].searchsorted([before, now]))
        monitor.predict(
            log["id"][rows], log["score"][rows], log["time"][rows], groups=log["channel"][rows]
        )
        times = log["label_time"][positives]
        due = positives[(times >= before) & (times < now)]
        monitor.label(due, 1, log["label_time"][due])
        before = now
        if day > LEARNING and monitor.alarms():
            return day - LEARNING
    return np.inf


healthy, fallen = truth(), truth(**FALL)
print(f"AP is {healthy['min_ap']:.3f}, and after the fall {fallen['min_ap']:.3f}")
for name, limits in {
    "--min-ap": {"min_ap": healthy["min_ap"]},
    "--max-drop 0.02": {"max_drop": 0.02},
}.items():
    days = np.array([days_to_an_alarm(seed, limits, **FALL) for seed in range(TRIALS // 2)])
    print(
        f"  {name}: an alarm after {days.min()} to {days.max()} days, with a median of "
        f"{np.median(days)} (target: at most 8)",
        flush=True,
    )
false = [days_to_an_alarm(seed, healthy | {"max_drop": 0}) < np.inf for seed in range(TRIALS)]
print(f"At all four limits: {sum(false)} of {TRIALS} months had an alarm (target: at most 5%)")
