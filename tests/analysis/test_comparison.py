import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.stats import norm
from sklearn.metrics import average_precision_score, precision_recall_curve

from streampr import HistogramPR, InputError, Log, compare
from streampr.analysis.band import RECALLS
from streampr.sources import arrow
from tests.samples import model


def two_models(rows):
    labels, a = model(rows)
    b = a + 0.05 * labels + np.random.default_rng(1).normal(0, 0.05, rows)
    return labels, a.round(2), b, 1 + a


def test_the_interval_comes_from_each_rows_effect_on_the_difference(monkeypatch):
    monkeypatch.setattr(arrow, "RAW_BATCH_ROWS", 7)
    labels, a, b, weights = two_models(130)

    def difference(weights):
        first, second = (average_precision_score(labels, s, sample_weight=weights) for s in (a, b))
        return second - first

    base = difference(weights)
    effects = [(difference(weights * (1 + 1e-6 * row)) - base) / 1e-6 for row in np.eye(130)]
    reach = norm.ppf(0.95) * np.linalg.norm(effects)
    stream = pa.table({"label": labels, "a": a, "b": b, "w": weights}).to_reader()
    result = compare(stream, scores=["a", "b"], weight="w", confidence=0.9)
    assert [result.difference, *result.difference_bounds] == pytest.approx([base] * 3)
    assert result.difference_interval == pytest.approx((base - reach, base + reach), abs=1e-6)


def test_binned_bounds_hold_the_exact_difference():
    labels, a, b, _ = two_models(20_000)
    table = pa.table({"label": labels, "a": a, "b": b})
    exact, binned = (
        compare(table, scores=["a", "b"], template=t) for t in (None, HistogramPR(256))
    )
    low, high = binned.difference_bounds
    assert low < average_precision_score(labels, b) - average_precision_score(labels, a) < high
    assert binned.difference_interval == pytest.approx(exact.difference_interval, abs=1e-3)


def test_a_row_that_lacks_one_score_is_left_out_of_both():
    table = pa.table({"label": [1, 0, 0], "a": [5, 1, 9], "b": [0.5, 0.7, None]})
    with pytest.raises(InputError, match='row 2: score null in column "b"'):
        compare(table, scores=["a", "b"])
    result = compare(Log(table, missing="skip"), scores=["a", "b"])
    assert (result.rows, result.skipped, result.difference) == (2, 1, 1 / 2 - 1)


@pytest.mark.filterwarnings("ignore:Few negatives")
@pytest.mark.parametrize("how", [{"negative_rate": 0.1}, {"weight": "w"}])
def test_down_sampled_negatives_get_no_interval(how):
    labels, a, b, _ = two_models(500)
    weights = np.where(labels, 1, 10)
    with pytest.warns(UserWarning, match="no interval"):
        result = compare(
            pa.table({"label": labels, "a": a, "b": b, "w": weights}), scores=["a", "b"], **how
        )
    first, second = (average_precision_score(labels, s, sample_weight=weights) for s in (a, b))
    assert (result.difference, result.difference_interval) == (pytest.approx(second - first), None)


def test_the_band_is_about_the_difference_in_precision_and_widens_with_units(cli, folder):
    rng = np.random.default_rng(0)
    labels, (a, b) = rng.random(2000) < 0.3, rng.normal(size=(2, 2000))
    rows = {
        "label": labels,
        "a": a + labels,
        "b": (b + 2 * labels).round(1),
        "user": np.arange(2000),
    }

    def band(times, **options):
        log = {name: np.tile(column, times) for name, column in rows.items()}
        return compare(log, scores=["a", "b"], **options).comparisons[0].band

    expected = []
    for name in "ab":
        precision, recall, _ = precision_recall_curve(labels, rows[name])
        expected.append([precision[recall >= level - 1e-12][-1] for level in RECALLS])
    plain, repeated, by_user = band(1), band(16), band(16, units="user")
    assert plain.difference == pytest.approx(np.diff(expected, axis=0)[0])
    widths = [np.mean(each.high - each.low) for each in (plain, repeated, by_user)]
    assert np.divide(widths, widths[0]) == pytest.approx([1, 1 / 4, 1], rel=0.35)
    pd.DataFrame(rows).to_csv("log.csv")
    assert cli("compare", "log.csv", "--score", "a", "--score", "b", "--plot", "p.svg").status == 0
    assert "paired 95% interval" in (folder / "p.svg").read_text()
