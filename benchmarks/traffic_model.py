"""Made-up fraud traffic whose truth is known, for the simulations.

Positives' evidence is normal and shifted by a gap. A score is the true chance of being positive, so
the scores are calibrated until a fault is planted. Labels come within 30 days, half of them in 8.
"""

import numpy as np

DAY, START = 86_400, 1_767_225_600  # 2026-01-01
REVIEWED = 0.3
FEEDS = {
    "singly": (0, np.inf),
    "nightly": (1, np.inf),
    "weekly": (7, np.inf),
    "weekly, beside reviews": (7, REVIEWED),
}
"""The days between loads of labels, and the score from which a row is labelled at once."""
SLICES = {
    "country": (
        1 / np.arange(1, 13),
        ["US", "DE", "GB", "FR", "BR", "IN", "JP", "CA", "MX", "AU", "ES", "IT"],
    ),
    "device": ([7, 7, 4, 2], ["ios", "android", "web", "pos"]),
    "merchant": ([1] * 30, range(30)),
    "channel": ([1] * 3, range(3)),
}


def traffic(
    seed, rows, days, since=0, broken=None, damage=1.0, rarer=1.0, harder=0.0, users=0, burst=1
):
    """Return a dict of columns, in order of time, with about 1% positives.

    From day `since`, the positives of the slice `broken` lose `damage` of their evidence, positives
    are `rarer` times as common, and the gap shrinks by the share `harder`. With `users`, rows come
    from so many users, of whom a few bring most of the positives. With `burst`, each user has
    so many rows within minutes, which share their label, its time and most of their evidence.
    """
    rng, rows = np.random.default_rng(seed), rows // burst
    log = {"id": np.arange(rows), "time": START + np.sort(rng.integers(days * DAY, size=rows))}
    after, codes = log["time"] >= START + since * DAY, {}
    for name, (sizes, values) in SLICES.items():
        codes[name] = rng.choice(len(sizes), rows, p=np.divide(sizes, np.sum(sizes)))
        log[name] = np.array(values)[codes[name]]
    prior = np.log(0.01) + np.linspace(-0.3, 0.3, 12)[codes["country"] * 5 % 12]
    gap = np.where(log["device"] == "pos", 2.5, 2.8) * (1 - harder * after)
    noise, odds = rng.normal(size=rows), np.exp(prior) * np.where(after, rarer, 1)
    if users:
        user = log["user"] = rng.integers(users, size=rows)
        noise = 0.6 * noise + 0.8 * rng.normal(size=users)[user]
        odds *= np.where(rng.random(users) < 0.02, 45, 0.1)[user]
    label = log["label"] = rng.random(rows) < odds / (1 + odds)
    inside = after & np.all([log[name] == value for name, value in (broken or {}).items()], axis=0)
    evidence = noise + label * (gap - (broken is not None) * damage * inside)
    log["label_time"] = log["time"] + (30 * DAY * rng.beta(1.3, 3, rows)).astype(int)
    if burst > 1:
        user = log["id"].repeat(burst)
        times = log["time"][user] - rng.integers(600, size=len(user))
        user, times = user[times.argsort()], np.sort(times)
        log = {name: column[user] for name, column in log.items()}
        log |= {"id": np.arange(len(user)), "user": user, "time": times}
        evidence = (evidence - 0.2 * noise)[user] + 0.6 * rng.normal(size=len(user))
        gap, prior = gap[user], prior[user]
    log["score"] = 1 / (1 + np.exp(gap**2 / 2 - gap * evidence - prior))
    return log


def delivered(log, feed):
    """Return a log whose labels come as one of `FEEDS` brings them. A load takes 20 minutes."""
    days, reviewed = FEEDS[feed]
    times = log["label_time"]
    if days:
        times = times + (START - times) % (days * DAY) + times % 1200
    return log | {"label_time": np.where(log["score"] >= reviewed, log["time"], times)}
