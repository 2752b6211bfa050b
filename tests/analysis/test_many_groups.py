"""Very many groups, whose figures are computed as columns."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import (
    average_precision_score,
    brier_score_loss,
    precision_recall_curve,
    precision_score,
    recall_score,
)

import streampr
from streampr import InputError, evaluate
from streampr.columns import keys
from streampr.engine import reducers
from streampr.render import evaluation
from streampr.sources import arrow

pytestmark = pytest.mark.filterwarnings("ignore:Left out of the mean")
_rng = np.random.default_rng(0)
LOG = pd.DataFrame({"q": _rng.zipf(1.3, 6000) % 150, "label": _rng.random(6000) < 0.2})
LOG["score"] = (_rng.normal(size=6000) + 2 * LOG.label).round(1).astype("f4")
LOG.loc[LOG.q == 7, "label"] = True


@pytest.fixture(autouse=True)
def small_raw_batches(monkeypatch):
    monkeypatch.setattr(arrow, "RAW_BATCH_ROWS", 500)
    monkeypatch.setattr(reducers, "CHUNK_SCORES", 300)
    monkeypatch.setattr(keys, "_FEW_KEYS", 20)


def expected(log, sign=1):
    return {
        key: average_precision_score(rows.label, sign * rows.score) if rows.label.any() else np.nan
        for key, rows in log.groupby("q")
    }


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "spelt", [lambda q: q, lambda q: q.map("q{}".format), lambda q: q * 10**9], ids=range(3)
)
@pytest.mark.parametrize("order", [[], ["q"]])
def test_each_groups_ap_and_their_mean_are_scikit_learns(sign, spelt, order):
    log = LOG.assign(q=spelt(LOG.q)).sort_values(order)
    result, truth = evaluate(log, by="q", lower_is_positive=sign < 0), expected(log, sign)
    table = result.to_arrow()
    assert table["q"].to_pylist() == list(result.groups) == list(truth)
    assert table["average_precision"].to_pylist() == pytest.approx([*truth.values()], nan_ok=True)
    assert result.to_dict()["mean_average_precision"] == pytest.approx(
        np.nanmean([*truth.values()])
    )
    assert result.average_precision == pytest.approx(
        average_precision_score(log.label, sign * log.score)
    )


@pytest.mark.parametrize("noise", [0, 1])
def test_the_columns_hold_what_each_group_has_when_it_is_measured_alone(monkeypatch, noise):
    monkeypatch.setattr("streampr.curves.steps.BLOCK", 200)
    scores = LOG.score + noise * np.random.default_rng(1).normal(size=len(LOG))
    log = LOG.assign(score=scores.mask((LOG.q == 9) | (LOG.index % 50 == 0)))
    options = {"missing": "skip", "confidence": 0.9}
    result = pickle.loads(pickle.dumps(evaluate(log, by="q", **options)))
    groups = result.to_dict()["groups"]
    for (key, rows), found in zip(log.groupby("q"), groups, strict=True):
        alone = evaluate(rows, **options).to_dict() | {"key": [key]}
        for name in found.keys() - {"reweighted"}:
            assert found[name] == alone[name], name
        assert (result.groups[key].rows, result.groups[key].skipped) == (
            alone["rows"],
            alone["skipped"],
        )
    one_by_one = evaluate(log, by="q", resolution=4096, **options)
    assert result.to_arrow().schema == one_by_one.to_arrow().schema


def test_spellings_of_one_key_are_one_group_whichever_piece_has_them():
    spelt = np.where(LOG.index < 3000, LOG.q.astype(str), LOG.q.map("{}.0".format))
    result = evaluate(LOG.assign(q=spelt), by="q")
    assert {key: own.rows for key, own in result.groups.items()} == LOG.q.value_counts().to_dict()


def test_a_key_that_did_not_decode_is_named_by_its_line(tmp_path):
    log = LOG.assign(q=LOG.q.astype(str).mask(LOG.index == 4321, "café"))
    log.to_csv(tmp_path / "log.csv", index=False, encoding="cp1252")
    with pytest.raises(InputError, match=r"line 4323: .* did not decode"):
        evaluate(tmp_path / "log.csv", by="q", encoding="utf-8")


def test_the_replacement_character_is_text_in_a_key():
    log = LOG.assign(q=LOG.q.astype(str).mask(LOG.index == 4321, "caf\ufffd"))
    assert evaluate(log, by="q").groups["caf\ufffd"].rows == 1


@pytest.mark.parametrize("options", [{"memory": "60kB"}, {"weight": "w"}, {"thresholds": [1]}])
def test_groups_that_are_kept_apart_give_the_same_mean(options):
    result = evaluate(LOG.assign(w=2.0), by="q", **options)
    assert result.mean_average_precision == pytest.approx(
        np.nanmean([*expected(LOG).values()]), abs=0.01
    )


def test_replayed_groups_go_on_as_any_others(folder):
    first, second = LOG[:3000], LOG[3000:]
    pr = streampr.replay(first, by="q", into=streampr.GroupedPR())
    assert len(pr) == first.q.nunique()
    twin = pr.copy()
    twin.update(second.label, second.score, groups=second.q.astype(str))
    pr.save("state")
    for whole in (twin, streampr.replay(second, by="q", into=streampr.load("state"))):
        found = {key: own.curve().average_precision for key, own in whole.items()}
        assert found == pytest.approx(expected(LOG), nan_ok=True)


def test_text_gives_the_mean_and_leaves_out_an_endless_list(monkeypatch):
    result, absent = evaluate(LOG, by="q"), np.isnan([*expected(LOG).values()]).sum()
    assert f"{absent} more have no positives" in str(result)
    assert len(str(result).splitlines()) > 150
    monkeypatch.setattr(evaluation, "_MOST_LISTED", 100)
    assert "too many to list" in str(result)


def test_a_binned_mean_has_bounds_that_hold_the_exact_one():
    result = evaluate(LOG, by="q", resolution=1)
    low, high = result.to_dict()["mean_average_precision_bounds"]
    assert low < np.nanmean([*expected(LOG).values()]) < high
    assert str(result).count("binned;") == 2


WIDE = LOG.assign(
    q=LOG.q % 40,
    score=1 / (1 + np.exp(-LOG.score)),
    other=_rng.random(6000).round(2) / 2 + LOG.label / 5,
    w=_rng.integers(0, 4, 6000) / 2,
    money=_rng.integers(0, 90, 6000),
    user=_rng.integers(300, size=6000),
)
COLUMNS = [
    {},
    {"weight": "w", "amounts": "money"},
    {"units": "user", "negative_rate": 0.5},
    {"resolution": 2, "lower_is_positive": True},
]
QUESTIONS = {
    "evaluate": (evaluate, {"thresholds": [0.9, 0.2], "calibration": True}),
    "a minimum": (streampr.choose_threshold, {"min_precision": 0.3, "confidence": 0.9}),
    "a budget": (streampr.choose_threshold, {"max_flagged": 20, "auto_precision": 0.5}),
    "costs": (streampr.choose_threshold, {"fp_cost": 1, "fn_cost": 2}),
    "check": (streampr.check, {"min_ap": 0.5, "threshold": 0.5, "min_recall": 0.9}),
    "compare": (streampr.compare, {"scores": ["score", "other"]}),
}


def figures_in(value, path=()):
    if isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from figures_in(inner, (*path, name))
    elif "status" not in path:  # A check by groups shares its risk of failing among them.
        yield path, value


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("columns", COLUMNS, ids=str)
@pytest.mark.parametrize(("question", "arguments"), QUESTIONS.values(), ids=QUESTIONS)
def test_every_question_answers_for_a_group_as_for_its_rows_alone(question, arguments, columns):
    groups = question(WIDE, by="q", **arguments, **columns).to_dict()["groups"]
    answered = [group for group in groups if group.get("threshold", 0) is not None]
    assert answered
    for found in answered[:10]:
        [key] = found.pop("key")
        alone = question(WIDE[WIDE.q == key], **arguments, **columns).to_dict()
        expected = dict(figures_in({name: alone[name] for name in found}))
        assert dict(figures_in(found)) == pytest.approx(expected)


TIMED = WIDE.assign(
    time=1.7e9 + 100 * WIDE.index,
    known=WIDE.label.where(WIDE.user % 3 > 0),
    kind=WIDE.label.astype(int),
)
DAILY = {"time": "time", "max_flagged": "5/1d"}
PICKLED = {
    f"{name} with {columns}": (question, arguments | columns)
    for name, (question, arguments) in QUESTIONS.items()
    for columns in [*COLUMNS, {"label": "known", "unlabelled": "estimate"}]
} | {
    "classes": (evaluate, {"label": "kind", "class_scores": "score,other"}),
    "no probabilities": (evaluate, {"score": "money", "calibration": True}),
    "a prevalence": (evaluate, {"prevalence": 0.1, "thresholds": 0.5, "exclusive": True}),
    "a daily budget": (streampr.choose_threshold, DAILY),
    "a shared budget": (streampr.choose_threshold, DAILY | {"share_budget": True}),
    "gains": (streampr.compare, DAILY | {"scores": ["score", "other"]}),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("question", "arguments"), PICKLED.values(), ids=PICKLED)
def test_a_groups_pickle_has_its_figures_and_no_other_group(question, arguments, caplog):
    group = question(TIMED, by="q", **arguments).groups[7]
    expected = dict(figures_in(group.to_dict()))
    caplog.clear()
    pickled = pickle.dumps(group)
    assert not caplog.records
    unpickled = pickle.loads(pickled)
    assert dict(figures_in(unpickled.to_dict())) == pytest.approx(expected)
    assert str(unpickled) == str(group)

    alone = question(TIMED[TIMED.q == 7], by="q", **arguments).groups[7]
    assert len(pickled) < 3 * len(pickle.dumps(alone))  # There are 40 groups.


def test_each_groups_points_are_scikit_learns():
    result = evaluate(WIDE, by="q", weight="w", thresholds=[0.7], calibration=True)
    table = result.to_arrow().to_pandas().set_index("q")
    for key, rows in WIDE.groupby("q"):
        flags, weights = rows.score >= 0.7, {"sample_weight": rows.w}
        expected = {
            "average_precision": average_precision_score(rows.label, rows.score, **weights),
            "precision_at_0.7": precision_score(rows.label, flags, **weights),
            "recall_at_0.7": recall_score(rows.label, flags, **weights),
            "calibration_brier_score": brier_score_loss(rows.label, rows.score, **weights),
        }
        assert table.loc[key, list(expected)].to_dict() == pytest.approx(expected, rel=1e-6)


def test_each_groups_threshold_is_the_best_on_scikit_learns_curve():
    result = streampr.choose_threshold(WIDE, by="q", weight="w", min_precision=0.6)
    for key, rows in WIDE[WIDE.w > 0].groupby("q"):
        precision, recall, _ = precision_recall_curve(rows.label, rows.score, sample_weight=rows.w)
        point = result.groups[key].point
        assert (point.recall if point else 0) == pytest.approx(recall[precision >= 0.6].max())


def test_a_check_says_that_it_has_no_use_for_amounts():
    [warning] = streampr.check(WIDE, min_ap=0.1, amounts="money").warnings
    assert "`amounts=` has no effect" in warning


@pytest.mark.parametrize("by", [None, "q"])
def test_units_without_positives_have_no_interval(by):
    result = evaluate(WIDE[~WIDE.label], by=by, units="user", thresholds=0.5).to_dict()
    for found in (result, *result.get("groups", ())):
        assert found["average_precision_interval"] == [None, None]


@pytest.mark.filterwarnings("ignore:There are no rows")
def test_a_comparison_of_no_rows_says_that_there_is_no_threshold():
    with pytest.raises(InputError, match="no positives"):
        streampr.compare(WIDE[:0], by="q", scores=["score", "other"], min_precision=0.5)
