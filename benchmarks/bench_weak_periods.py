"""How often a report says "Clearly lower in" of a group that never changed, and of one that did."""

import warnings

import numpy as np

import streampr
from streampr.analysis.regrouping import Regrouping
from streampr.render.breakdown import Breakdown

ROWS, GROUPS, DAYS, TRIALS = 1_200_000, 21, 30, 5
BROKEN_DAYS = 5
"""The last days of group 0, in which the model hardly tells the classes apart."""
LABELLING = {
    # The chance of a label in the top tenth of the scores, that in the rest, and the options.
    "Every row has a label": (1, 1, {}),
    "A fair 30% have labels": (0.3, 0.3, {}),
    "The top tenth and 1% of the rest, with their chances": (1, 0.01, {"has_chances": True}),
    "The top tenth and 10% of the rest, with their chances": (1, 0.1, {"has_chances": True}),
    "The top tenth and 1% of the rest, estimated": (1, 0.01, {"unlabelled": "estimate"}),
}


def named_groups(seed, top_chance, other_chance, has_chances=False, **options):
    rng = np.random.default_rng(seed)
    labels = rng.random(ROWS) < 0.03
    groups = rng.integers(0, GROUPS, ROWS)
    days = rng.integers(0, DAYS, ROWS)
    is_broken = (groups == 0) & (days >= DAYS - BROKEN_DAYS)
    scores = rng.normal(size=ROWS) + labels * np.where(is_broken, 0.5, 3)
    chances = np.where(scores > np.quantile(scores, 0.9), top_chance, other_chance)
    is_labelled = rng.random(ROWS) < chances
    log = {"score": scores, "group": groups, "time": 1_767_225_600 + 86_400 * days}
    log["label"] = np.where(is_labelled, labels, np.nan)
    if has_chances:
        log["sampling_probability"] = np.where(is_labelled, chances, np.nan)
    result = streampr.evaluate(log, by="group", time="time", every="1d", missing="skip", **options)
    members = Breakdown.of(Regrouping(result)).groups
    return [members.keys[place][0] for place in np.flatnonzero(members.weak_periods() >= 0)]


warnings.simplefilter("ignore")
for name, (top_chance, other_chance, options) in LABELLING.items():
    trials = [named_groups(seed, top_chance, other_chance, **options) for seed in range(TRIALS)]
    caught = sum(0 in groups for groups in trials)
    false_alarms = sum(map(len, trials)) - caught
    unchanged = TRIALS * (GROUPS - 1)
    print(f"{name}: {false_alarms} of {unchanged} unchanged groups, {caught} of {TRIALS} broken")
