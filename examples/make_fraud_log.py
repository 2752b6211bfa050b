"""Write the synthetic logs of the tutorial: 90 days of card payments, scored by a fraud model.

Nothing in them is real. From 2026-02-15 the model is broken for iOS payments in Germany, and from
2026-03-12 for everyone. Fraud is reported up to 30 days after its payment.
"""

from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

ROWS, DAYS, DAY = 900_000, 90, 86_400
START = datetime.fromisoformat("2026-01-01T00:00Z").timestamp()
rng = np.random.default_rng(0)

day = np.sort(rng.random(ROWS)) * DAYS
country = rng.choice(["US", "DE", "GB", "FR", "BR"], ROWS, p=[0.35, 0.25, 0.2, 0.12, 0.08])
device = rng.choice(["ios", "android", "web"], ROWS, p=[0.4, 0.35, 0.25])
fraud = rng.random(ROWS) < 0.015
amount = rng.lognormal(3.5 + 0.8 * fraud, 1).round(2)

# Fraud stands out by 2.8 standard deviations, and by less where the model is broken.
broken = (country == "DE") & (device == "ios") & (day >= 45)
evidence = rng.normal(size=ROWS) + fraud * (2.8 - 1.3 * broken - 0.6 * (day >= 70))
score = (1 / (1 + np.exp(2.8**2 / 2 - 2.8 * evidence - np.log(0.015)))).round(4)
reported = day + 30 * rng.beta(1.3, 3, ROWS)


def times(days):
    return pa.array((START + days * DAY).astype(int), pa.timestamp("s", "UTC"))


payments = pa.table(
    {
        "id": np.arange(ROWS),
        "time": times(day),
        "country": country,
        "device": device,
        "amount": amount,
        "score": score,
    }
)
pa.parquet.write_table(payments, "payments.parquet")

known = np.flatnonzero(fraud & (reported < DAYS))
chargebacks = pa.table({"id": known, "reported": times(reported[known])})
pa.csv.write_csv(chargebacks, "chargebacks.csv")

january = payments.append_column("label", pa.array(fraud.astype(int))).filter(day < 31)
pa.csv.write_csv(january, "january.csv")

# The same traffic as a live service would emit it, in order of time.
lines = [f'{{"id": {row}, "score": {value}' for row, value in enumerate(score.tolist())]
lines += [f'{{"id": {row}, "label": 1' for row in known.tolist()]
seconds = (START + DAY * np.append(day, reported[known])).astype(int)
events = (f'{lines[at]}, "time": {seconds[at]}}}\n' for at in seconds.argsort(kind="stable"))
Path("events.jsonl").write_text("".join(events))
