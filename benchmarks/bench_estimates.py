"""How far estimates fall from the AP that rows show in the end, and how often intervals hold it.

Each trial has 2M rows over 70 days, with a maturity of 30, and estimates the last 14 days.
"""

import sys

import numpy as np
from sklearn.metrics import average_precision_score
from traffic_model import DAY, START, traffic

import streampr
from streampr.stats import delays

TRIALS = int(sys.argv[1]) if sys.argv[1:] else 100
END, REVIEWED = START + 70 * DAY, 0.3
SETTINGS = {
    "healthy": {},
    "harder everywhere": {"harder": 0.15},
    "one country broken": {"broken": {"country": "US"}, "damage": 1.5},
    "flagged rows reviewed at once": {},
    "the same, with one band": {},
}


def trial(seed, name):
    log = traffic(seed, 2_000_000, 70, since=56, **SETTINGS[name])
    if "reviewed" in name or "same" in name:
        log["label_time"] = np.where(log["score"] >= REVIEWED, log["time"], log["label_time"])
    log = {key: log[key] for key in ("time", "label", "score", "label_time")}
    times = {"time": "time", "label_time": "label_time", "as_of": END, "maturity": "30d"}
    result = streampr.estimate(log, recent="14d", thresholds=[REVIEWED], **times)
    labels, scores = (log[key][log["time"] > END - 14 * DAY] for key in ("label", "score"))
    truth, precision = average_precision_score(labels, scores), labels[scores >= REVIEWED].mean()
    figures = []
    for found in (result.from_scores, result.from_early_labels):
        (low, high), (least, most) = (
            found.average_precision_interval,
            found.points[0].precision_interval,
        )
        figures += [abs(found.average_precision - truth), low <= truth <= high]
        figures += [least - 1e-9 <= precision <= most + 1e-9]
    return [*figures, not result.agree]


print(f"Over {TRIALS} trials: mean error of AP, and percent covered for AP and for precision")
print(f"{'':30} {'from scores':21} {'from early labels':21} disagree")
for name in SETTINGS:
    delays._MOST_BANDS = 1 if "one band" in name else delays._MOST_BANDS
    means = np.mean([trial(seed, name) for seed in range(TRIALS)], axis=0)
    cells = (f"{e:.4f} {100 * a:5.1f} {100 * p:5.1f}  " for e, a, p in means[:6].reshape(2, 3))
    print(f"{name:30}", *cells, f"{100 * means[6]:5.1f}", flush=True)
print("Targets: an error of at most 0.012 from scores and 0.03 from early labels, and 92% covered,")
print("wherever the estimate's assumption holds.")
