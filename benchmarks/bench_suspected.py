"""How often `diagnose` names a fault in the real flights, a few days after the fault began.

The scores of one airport, or of every row, become noise. Only the positives get labels, which take
a day on average, so the fault's rows are immature.
"""

import warnings
from collections import Counter

import numpy as np
from flights import flights

import streampr

DAY = 86_400
STARTS = range(100, 350, 20)
DAYS_BEFORE = 119
FAULTS = {"None": None, "One airport": {"origin": "JFK"}, "Every row": {}}


def first_finding(log, where, start, days, rng):
    """Return the fall in ranking that a diagnosis lists first, if it lists any first."""
    began = (log.time.min() // DAY + start) * DAY
    rows = log[log.time.between(began - DAYS_BEFORE * DAY, began + days * DAY)].copy()
    if where is not None:
        is_broken = rows.time >= began
        for column, value in where.items():
            is_broken &= rows[column] == value
        rows.loc[is_broken, "score"] = rng.permutation(rows.score[is_broken].to_list())
    came = rows.time + DAY * np.minimum(rng.exponential(1, len(rows)), 6)
    result = streampr.diagnose(
        rows[["id", "time", "score", "origin"]],
        positives=rows[(rows.label == 1) & (came < rows.time.max())][["id"]],
        id="id",
        time="time",
        by="origin",
        maturity="7d",
        include_immature=True,
        suspected_since=int(began),
    )
    for change in result.changes[:1]:
        is_fall = change.kind == "ranking" and (change.effect < 0 or change.roc_auc)
        if is_fall and change.start.timestamp() >= began - DAY:
            return change
    return None


def main():
    warnings.simplefilter("ignore")
    log = flights().assign(time=lambda rows: rows.time.astype("datetime64[s]").astype("int64"))
    rng = np.random.default_rng(0)
    for fault, where in FAULTS.items():
        for days in [6] if where is None else [4, 10]:
            outcomes = Counter()
            for start in STARTS:
                change = first_finding(log, where, start, days, rng)
                if change is not None:
                    outcomes["named" if change.where == where else "another"] += 1
                    outcomes["by AP"] += change.where == where and change.roc_auc is None
            counts = [outcomes[name] for name in ("named", "by AP", "another")]
            print("|", " | ".join(map(str, [fault, days, *counts])), "|")


if __name__ == "__main__":
    main()
