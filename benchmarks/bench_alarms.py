"""How often a model at its limits raises an alarm, and how soon one that has fallen does.

Traffic has 140 positives a day, and only positives get labels, from each of `FEEDS`, with bursts of
five rows and without. The maturity is 30 days. After 45 days to learn the delays, the alarms are
read for a month. The arguments are the number of trials, and the hours between two reads.
"""

import sys
from functools import partial
from itertools import product

import numpy as np
from sklearn.metrics import average_precision_score
from traffic_model import DAY, FEEDS, REVIEWED, START, delivered, traffic

import streampr

DAILY, LEARNING, MONTH = 14_000, 45, 31
FALL = {"broken": {}, "damage": 0.47}


def truth(**fault):
    log = traffic(10**6, 10_000_000, 1, **fault)
    labels, flagged = log["label"], log["score"] >= REVIEWED
    return {
        "min_ap": average_precision_score(labels, log["score"]),
        "min_precision": labels[flagged].mean(),
        "min_recall": flagged[labels].mean(),
    }


def days_to_an_alarm(seed, feed, hours, limits, **model):
    days = LEARNING + MONTH
    log = delivered(traffic(seed, DAILY * days, days, since=LEARNING, **model), feed)
    times = {"window": "14d", "step": "1d", "maturity": "30d"}
    monitor = streampr.Monitor(**times, thresholds=[REVIEWED], unlabelled="negative", **limits)
    positives, before = np.flatnonzero(log["label"]), 0
    arrivals = log["label_time"][positives]
    for day in [*range(1, LEARNING), *np.arange(LEARNING, days, hours / 24)]:
        now = START + day * DAY + 600  # At midnight, that is in the middle of a load.
        rows = slice(*log["time"].searchsorted([before, now]))
        units = log["user"][rows] if "user" in log else None
        monitor.predict(log["id"][rows], log["score"][rows], log["time"][rows], units=units)
        due, before = positives[(arrivals >= before) & (arrivals < now)], now
        monitor.label(due, 1, log["label_time"][due])
        if day > LEARNING and monitor.alarms():
            return day - LEARNING
    return np.inf


if __name__ == "__main__":
    trials, hours = map(int, sys.argv[1:] or (100, 1))
    healthy, fallen = truth(), truth(**FALL)
    print(f"AP is {healthy['min_ap']:.3f}, and after the fall {fallen['min_ap']:.3f}")
    print("Months with an alarm at all four limits (target: at most 5%), and days to find the fall")
    for burst, feed in product((1, 5), FEEDS):
        run = partial(days_to_an_alarm, feed=feed, hours=hours, burst=burst)
        false = sum(run(seed, limits=healthy | {"max_drop": 0}) < np.inf for seed in range(trials))
        print(f"{feed + ', in bursts' * (burst > 1):36} {false} of {trials}", end="")
        for limits in ({"min_ap": healthy["min_ap"]}, {"max_drop": 0.02}):
            days = [run(seed, limits=limits, **FALL) for seed in range(trials // 2)]
            [name] = limits
            print(
                f"  {name}: {min(days):.1f} to {max(days):.1f}, {np.median(days):.1f}",
                end="",
            )
        print(flush=True)
