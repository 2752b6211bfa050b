"""How often 95% intervals from some random days hold the figure of all the days of a log.

The logs are the real flights, and made-up traffic with good and bad days or with days all alike.
Give the number of trials as an argument.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from flights import flights
from measure import predictions, print_times, race
from sklearn.metrics import average_precision_score, precision_recall_curve

import streampr

DAY = 86_400
MODELS = ["tree", "score"]
BUDGET = 0.05
"""A share of the rows."""


def made_up(spread, days=1500, daily=700):
    """Each day has its own volume, prevalence and separation, which vary with the `spread`."""
    rng = np.random.default_rng(1)
    day = np.arange(days).repeat(rng.poisson(daily * rng.lognormal(0, spread / 3, days)))
    odds = 0.06 * rng.lognormal(0, spread, days)[day]
    label = rng.random(len(day)) < odds / (1 + odds)
    shared = rng.normal(label * rng.normal(2, spread / 2, days)[day])
    second = shared + rng.normal(0, 0.6 * rng.lognormal(0, spread / 2, days)[day])
    score, tree = 1 / (1 + np.exp(3 - np.array([shared, second])))
    time = pd.to_datetime(DAY * (day + rng.random(len(day)) * 0.999), unit="s")
    return pd.DataFrame({"time": time, "label": label.astype(int), "score": score, "tree": tree})


def caught_within_budget(log, model):
    """Return the positives caught for each row of the log. A tie is flagged whole or not at all."""
    precision, recall, _ = precision_recall_curve(log.label, log[model])
    caught = recall[:-1] * log.label.mean()
    return caught[caught <= BUDGET * precision[:-1]].max(initial=0)


def caught_at_precision(log, model, least):
    precision, recall, _ = precision_recall_curve(log.label, log[model])
    return recall[precision >= least].max() * log.label.mean()


def truths_of(log, threshold, least_precision):
    flagged = log.score >= threshold
    old, new = (average_precision_score(log.label, log[model]) for model in MODELS)
    in_a_band = log.score.between(0.1, 0.3, inclusive="left")
    within_budget = [caught_within_budget(log, model) for model in MODELS]
    at_precision = [caught_at_precision(log, model, least_precision) for model in MODELS]
    return {
        "AP": new,
        "precision": log.label[flagged].mean(),
        "recall": flagged[log.label == 1].mean(),
        "a calibration band": log.label[in_a_band].mean(),
        "difference in AP": new - old,
        "gain within a budget": within_budget[1] - within_budget[0],
        "gain at a precision": at_precision[1] - at_precision[0],
    }


def intervals_of(rows, threshold, least_precision, time):
    result = streampr.evaluate(
        rows, score="score", thresholds=threshold, calibration=True, time=time
    )
    [band] = (band for band in result.calibration.bands if band.lowest_score == 0.1)
    compare = partial(streampr.compare, rows, scores=MODELS, time=time)
    [within_budget] = compare(max_flagged=int(BUDGET * len(rows))).comparisons
    try:
        at_precision = compare(min_precision=least_precision).comparisons[0].gain_interval
    except streampr.InputError:  # Neither model reaches it on these days, which counts as a miss.
        at_precision = np.nan, np.nan
    return [
        result.average_precision_interval,
        result.points[0].precision_interval,
        result.points[0].recall_interval,
        band.precision_interval,
        within_budget.difference_interval,
        np.divide(within_budget.gain_interval, len(rows)),
        np.divide(at_precision, len(rows)),
    ]


def coverage(name, log, days, trials):
    threshold = log.score.quantile(1 - BUDGET)
    least_precision = round(log.label[log.score >= threshold].mean() * 0.8, 2)
    truths = truths_of(log, threshold, least_precision)
    rows_by_day = list(log.groupby(log.time.dt.floor("D")).indices.values())
    rng = np.random.default_rng(0)
    intervals = {"time": [], None: []}
    for _ in range(trials):
        chosen = rng.choice(len(rows_by_day), days, replace=False)
        rows = log.iloc[np.concatenate([rows_by_day[day] for day in chosen])]
        for time, found in intervals.items():
            found.append(intervals_of(rows, threshold, least_precision, time))

    by_days, by_rows = (np.array(found, float) for found in intervals.values())
    print(f"\n{name}, {days} days: coverage by days, by rows, and the ratio of their widths")
    for place, (figure, truth) in enumerate(truths.items()):
        held = [
            np.mean((ends[:, place, 0] <= truth) & (truth <= ends[:, place, 1]))
            for ends in (by_days, by_rows)
        ]
        wider = np.nanmedian(np.ptp(by_days[:, place], axis=1) / np.ptp(by_rows[:, place], axis=1))
        print(f"  {figure:24} {held[0]:5.0%} {held[1]:5.0%} {wider:6.2f}x")
    passed = np.mean(by_days[:, 0, 0] >= truths["AP"] + 0.005)
    print(f"  A limit just above the true AP is passed in {passed:.1%} of the trials.")


def cost(rows=10_000_000):
    labels, scores = predictions(rows, 0.05)
    rng = np.random.default_rng(0)
    times = 1.7e9 + np.sort(rng.random(rows)) * 365 * DAY
    log = {"label": labels, "score": scores, "time": times, "shop": rng.integers(200, size=rows)}

    def job(**options):
        return streampr.evaluate(log, **options).to_arrow()

    jobs = {
        "without a time": job,
        "with a time": partial(job, time="time"),
        "200 groups, without a time": partial(job, by="shop"),
        "200 groups, with a time": partial(job, by="shop", time="time"),
    }
    print_times("The cost of allowing for days, on 10M rows", race(jobs, 3)[0])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    coverage("The flights", flights(), 28, trials)
    coverage("The flights", flights(), 10, trials)
    coverage("Good and bad days", made_up(spread=0.8), 28, trials)
    coverage("Days that are alike", made_up(spread=0), 28, trials)
    cost()
