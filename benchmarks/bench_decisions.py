"""How often the 95% intervals of decisions hold a truth that is known by integration.

Each class's scores are normal with variance 1, and the positives' mean is the separation.
"""

import sys
import warnings
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.optimize import brentq
from scipy.stats import norm

import streampr

SEPARATIONS = 2.5, 2.7, 2.5, 2.3
PREVALENCE, BUDGET, PRECISION, COST_RATIO = 0.02, 0.02, 0.7, 0.2
CORRELATION = 0.8
GROUPS = {
    "alike": [(0.02, 2.5)] * 6,
    "different": [(0.005, 2.5), (0.01, 2), (0.02, 2.5), (0.02, 3), (0.04, 2.5), (0.06, 2)],
}
"""The prevalence and the separation of each group."""


class Traffic(NamedTuple):
    rows: int
    has_amounts: bool = False
    rows_of_a_unit: int = 1
    labelled_below: float = 1
    """The share of rows that get a label, of those that the first model does not flag."""
    is_fair: bool = False
    """Whether that is the share of all rows."""
    step: float = 1e-4
    """Between the thresholds that there are. Scores are rounded down to it if it is coarse."""

    @property
    def worth(self):
        return np.exp(0.5) if self.has_amounts else 1

    def log(self, rng, scores, labels):
        """Return a log of these rows, and the options to read it with."""
        table, options = dict(scores), {"label": "label"}
        first, repeats = next(iter(scores.values())), self.rows_of_a_unit
        chances = np.where((first > 2) & (not self.is_fair), 1, self.labelled_below)
        table["label"] = pa.array(labels, mask=rng.random(self.rows) > chances)
        if self.labelled_below < 1:
            options |= {"missing": "skip"} if self.is_fair else {"unlabelled": "estimate"}
        if self.has_amounts:
            table["amount"], options["amounts"] = rng.lognormal(size=self.rows), "amount"
        if repeats > 1:
            table["unit"], options["units"] = np.arange(self.rows) // repeats, "unit"
        return pa.table(table), options

    def of_each_unit(self, draw):
        return draw(size=self.rows // self.rows_of_a_unit).repeat(self.rows_of_a_unit)

    def noise(self, rng):
        return 0.9 * self.of_each_unit(rng.normal) + 0.19**0.5 * rng.normal(size=self.rows)


TRAFFIC = {
    "100 positives": Traffic(5_000),
    "1,000 positives": Traffic(50_000),
    "amounts": Traffic(50_000, has_amounts=True),
    "units of 5 rows": Traffic(50_000, rows_of_a_unit=5),
    "selected labels": Traffic(50_000, labelled_below=0.1),
    "a fair fifth": Traffic(50_000, labelled_below=0.2, is_fair=True),
}
TIED = {"tied scores": Traffic(50_000, step=0.25)}


def answer(question, log, **options):
    """Return the result, or None if a fair sample is refused by chance, as under 1% are."""
    try:
        return question(log, **options)
    except streampr.InputError as error:
        if "no fair sample" not in str(error):
            raise
        print("A fair sample was refused, and its trial is left out.")
        return None


def rates(threshold, separation, prevalence=PREVALENCE):
    """Return the true and the false positives, as shares of all rows."""
    return prevalence * norm.sf(threshold - separation), (1 - prevalence) * norm.sf(threshold)


def true_figures(goal, separation, traffic):
    """Return a model's AP, and what its best threshold achieves on average over logs."""
    tp, fp = rates(np.arange(10, -8, -traffic.step), separation)
    precision, achieved = tp / (tp + fp), tp * traffic.worth - goal.get("fp_cost", 0) * fp
    allowed = precision >= goal.get("min_precision", 0)
    allowed &= (tp + fp) * traffic.rows <= goal.get("max_flagged", np.inf)
    # Only a budget counts the unlabelled rows beside a fair sample.
    share = traffic.labelled_below if traffic.is_fair and "max_flagged" not in goal else 1
    ap = np.diff(tp, prepend=0) @ precision / PREVALENCE
    return ap, traffic.rows * share * achieved[allowed].max()


def compared(rng, traffic, goal, models, trials):
    """Return how often all the differences in AP, and all the gains, lie in their intervals."""
    own = SEPARATIONS[:models]
    truths = [true_figures(goal, each, traffic) for each in own]
    truths, held = np.subtract(truths[1:], truths[0]), []
    for _ in range(trials):
        labels, shared = traffic.of_each_unit(rng.random) < PREVALENCE, traffic.noise(rng)
        scores = {
            f"model{at}": CORRELATION**0.5 * shared
            + (1 - CORRELATION) ** 0.5 * traffic.noise(rng)
            + separation * labels
            for at, separation in enumerate(own)
        }
        if traffic.step > 0.01:
            scores = {name: own // traffic.step for name, own in scores.items()}
        log, options = traffic.log(rng, scores, labels)
        result = answer(streampr.compare, log, scores=list(scores), **goal, **options)
        if result is None:
            continue
        ends = np.array([[c.difference_interval, c.gain_interval] for c in result.comparisons])
        held.append(((ends[..., 0] <= truths) & (truths <= ends[..., 1])).all(axis=0))
    return np.mean(held, axis=0)


def shared_budget(rng, traffic, groups, trials):
    """Return the coverage of the gain, and the means of the true, the stated and the naive gain."""
    prevalences, separations = np.transpose(groups)
    size, found = traffic.rows / len(groups), []

    def totals(thresholds):
        tp, fp = rates(thresholds, separations, prevalences)
        return size * traffic.worth * tp.sum(), size * (tp + fp).sum()

    for _ in range(trials):
        codes = (traffic.of_each_unit(rng.random) * len(groups)).astype(int)
        labels = traffic.of_each_unit(rng.random) < prevalences[codes]
        columns = {"score": traffic.noise(rng) + separations[codes] * labels, "group": codes}
        log, options = traffic.log(rng, columns, labels)
        budget = {"max_flagged": BUDGET * traffic.rows, "share_budget": True}
        options |= {"score": "score", "by": "group", **budget}
        result = answer(streampr.choose_threshold, log, **options)
        if result is None:
            continue
        caught, flagged = totals(np.array([own.threshold for own in result.groups.values()]))
        truth = caught - totals(brentq(lambda t, n: totals(t)[1] - n, 0, 6, (flagged,)))[0]
        own, common = result.together, result.point
        naive = (own.amount_caught or own.tp) - (common.amount_caught or common.tp)
        if own.gain_interval:
            found.append(
                [own.gain_interval[0] <= truth <= own.gain_interval[1], truth, own.gain, naive]
            )
    return *np.mean(found, axis=0), len(found)


def called_miscalibrated(rng, traffic, odds, trials):
    """Return how often scores are said to be off, when their odds are multiplied by this."""
    said, separation = [], SEPARATIONS[0]
    for _ in range(trials):
        labels = traffic.of_each_unit(rng.random) < PREVALENCE
        raw = traffic.noise(rng) + separation * labels
        log, options = traffic.log(rng, {"score": raw}, labels)
        ratio = np.exp(separation * (raw - separation / 2)) * odds * PREVALENCE / (1 - PREVALENCE)
        log = log.set_column(0, "score", pa.array(ratio / (1 + ratio)))
        result = answer(streampr.evaluate, log, score="score", calibration=True, **options)
        if result is not None:
            said.append(result.calibration.miscalibrated)
    return np.mean(said)


def comparisons(rng, trials):
    print("Coverage in % (target 92) of the difference in AP / the gain; of 2 models, then of 4")
    print(f"{'':18}{'a budget':26}{'a least precision':26}costs")
    for name, traffic in (TRAFFIC | TIED).items():
        goals = (
            {"max_flagged": BUDGET * traffic.rows},
            {"min_precision": PRECISION},
            {"fp_cost": COST_RATIO, "fn_cost": 1},
        )
        pairs = (compared(rng, traffic, goal, n, trials) for goal in goals for n in (2, 4))
        print(f"{name:18}" + "  ".join("{:5.1f}/{:5.1f}".format(*100 * own) for own in pairs))


def budgets(rng, trials):
    print("A shared budget: coverage in %, and the mean gain: true, stated, on the fitted rows")
    for name, traffic in list(TRAFFIC.items())[1:]:
        for kind, groups in GROUPS.items():
            held, *gains, count = shared_budget(rng, traffic._replace(rows=120_000), groups, trials)
            figures = "".join(f"{gain:8.1f}" for gain in gains)
            print(f"{name:18}{kind:10}{100 * held:6.1f}{figures}  in {count} trials")


def calibration(rng, trials):
    print("Scores called miscalibrated, in %: when they are right, and when their odds are doubled")
    for name, traffic in TRAFFIC.items():
        said = (100 * called_miscalibrated(rng, traffic, odds, trials) for odds in (1, 2))
        print(f"{name:18}" + "".join(f"{share:6.1f}" for share in said))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[2:] or ("comparisons", "budgets", "calibration"):
        globals()[part](np.random.default_rng(0), int(sys.argv[1]) if sys.argv[1:] else 100)
