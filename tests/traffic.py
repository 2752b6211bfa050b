"""Made-up traffic with a known truth: normal scores, late labels, and faults to plant."""

import numpy as np
import pandas as pd

DAY, START = 86_400, 1_767_225_600  # 2026-01-01


def traffic(rows=200_000, days=60, prevalence=0.04, seed=0):
    """Return rows in order of time. `evidence` is what `scored` makes the score from."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"id": np.arange(rows), "label": 1 * (rng.random(rows) < prevalence)})
    frame["time"] = START + np.sort(rng.integers(days * DAY, size=rows))
    frame["day"] = (frame.time - START) // DAY
    frame["country"] = rng.choice(["US", "DE", "FR"], rows, p=[0.5, 0.3, 0.2])
    frame["device"] = rng.choice(["ios", "web"], rows)
    frame["evidence"] = rng.normal(size=rows) + 2.5 * frame.label
    frame["label_time"] = frame.time + (20 * DAY * rng.beta(1.3, 3, rows)).astype(int)
    return scored(frame)


def scored(frame, damage=0.0):
    """Return the rows with scores, of which each positive's is `damage` lower on a logit scale."""
    return frame.assign(score=1 / (1 + np.exp(6 - 2.5 * (frame.evidence - damage * frame.label))))


FEEDS = {"nightly": (1, np.inf), "weekly": (7, np.inf), "weekly, beside reviews": (7, 0.3)}


def in_loads(frame, days, reviewed):
    """Bring labels in loads that take two hours, but at once for the scores that are reviewed."""
    times = frame.label_time + (START - frame.label_time) % (days * DAY) + frame.id % 7200
    return frame.assign(label_time=times.mask(frame.score >= reviewed, frame.time))


def in_bursts(frame, size):
    """Make each row a user, who has so many rows that are all alike."""
    frame = frame.loc[frame.index.repeat(size)].reset_index(drop=True)
    return frame.assign(user=frame.id + 1, id=frame.index)
