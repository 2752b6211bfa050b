"""Labels that the model's own score chose."""

import json
import math
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from sklearn.metrics import average_precision_score

import streampr
from streampr import InputError, Log

pytestmark = pytest.mark.filterwarnings("ignore:Predictions without a label")
ROWS, CUT = 60_000, 2.0
_rng = np.random.default_rng(500)
TRUTH = _rng.random(ROWS) < 0.03
_noise = _rng.normal(size=(2, ROWS))
ITEMS = {
    "id": np.arange(ROWS),
    "score": 2.2 * TRUTH + _noise[0],
    "other": 1.5 * TRUTH + 0.6 * _noise[0] + 0.8 * _noise[1],
    "shop": _rng.choice(["a", "b"], ROWS, p=[0.9, 0.1]),
}
FLAGGED = ITEMS["score"] >= CUT
AP, OTHER_AP = (average_precision_score(TRUTH, ITEMS[name]) for name in ("score", "other"))
RECALL, PRECISION = FLAGGED[TRUTH].mean(), TRUTH[FLAGGED].mean()


def reviewed(above=0.4, below=0.02, seed=0, recorded=False, items=ITEMS):
    chances = np.where(FLAGGED, above, below)
    drawn = np.random.default_rng(seed).random(ROWS) < chances
    labels = {"id": ITEMS["id"][drawn], "label": TRUTH[drawn]}
    labels |= {"sampling_probability": chances[drawn]} if recorded else {}
    is_selected = above != below and not recorded
    return Log(items, labels=labels, id="id", unlabelled="estimate" if is_selected else None)


def holds(interval, value):
    return interval[0] <= value <= interval[1]


@pytest.mark.parametrize("recorded", [False, True])
def test_reviews_give_the_figures_of_all_rows(recorded):
    result = streampr.evaluate(reviewed(recorded=recorded), thresholds=[CUT])
    [point] = result.points
    assert result.to_dict()["reweighted"] is True
    assert "estimates for all rows" in str(result)
    assert ("They assume" in str(result)) is not recorded
    assert result.average_precision == pytest.approx(AP, abs=0.08)
    assert point.tp + point.fp == pytest.approx(FLAGGED.sum())
    assert holds(point.recall_interval, RECALL)
    assert holds(point.precision_interval, PRECISION)
    assert "estimates for all rows" in result.to_html()


@pytest.mark.parametrize("resolution", [16, 256])
def test_coarse_bins_are_not_taken_for_gaps_in_the_labels(resolution):
    rng = np.random.default_rng(0)
    truth = rng.random(400_000) < 0.02
    scores = rng.normal(size=len(truth)) + 2 * truth
    unseen = rng.random(len(truth)) > np.where(scores > 2, 1, 0.1)
    log = {"label": pa.array(truth, mask=unseen), "score": scores}
    result = streampr.evaluate(log, unlabelled="estimate", resolution=resolution)
    assert result.curve.unknown_scores == []
    assert result.positives == pytest.approx(truth.sum(), rel=0.1)


def test_two_rates_give_the_textbook_estimate():
    log = {
        "score": [0.9] * 100 + [0.1] * 10_000,
        "label": [1] * 30 + [0] * 20 + [None] * 50 + [1] * 2 + [0] * 98 + [None] * 9900,
    }
    point = streampr.replay(log, unlabelled="estimate").curve().at(0.5)
    assert (point.tp, point.fp, point.fn) == pytest.approx((60, 40, 200))


@pytest.mark.parametrize(("above", "below"), [(0.4, 0.02), (0.05, 1.0)])
def test_intervals_cover(above, below):
    hits = np.zeros(4)
    for seed in range(12):
        log = reviewed(above, below, seed, recorded=seed % 2)
        result = streampr.compare(log, scores=["score", "other"])
        first, second = result.curves
        hits += [
            holds(first.average_precision_interval(), AP),
            holds(second.average_precision_interval(), OTHER_AP),
            holds(first.recall_interval(first.at(CUT)), RECALL),
            holds(result.difference_interval, OTHER_AP - AP),
        ]
        assert result.better != "other"
    assert hits.min() >= 10


def test_a_fair_sample_keeps_its_own_figures():
    for seed in range(20):
        drawn = np.random.default_rng(seed).random(ROWS) < 0.05
        result = streampr.evaluate(reviewed(0.05, 0.05, seed))
        assert result.to_dict()["reweighted"] is False
        expected = average_precision_score(TRUTH[drawn], ITEMS["score"][drawn])
        assert result.average_precision == pytest.approx(expected)


def test_an_explicit_skip_gives_the_labelled_rows_alone():
    drawn = np.random.default_rng(0).random(ROWS) < np.where(FLAGGED, 0.4, 0.02)
    result = streampr.evaluate(reviewed(recorded=True), unlabelled="skip")
    expected = average_precision_score(TRUTH[drawn], ITEMS["score"][drawn])
    assert result.average_precision == pytest.approx(expected)
    assert "labelled rows alone" in str(result)


def test_scores_without_labels_leave_recall_unknown(tmp_path):
    log = reviewed(below=0)
    result = streampr.evaluate(log, thresholds=[CUT, 0], by="shop", plot=tmp_path / "p.png")
    printed = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    high, low = sorted(printed["points"], key=lambda point: -point["threshold"])
    assert printed["average_precision"] is printed["best_f1"] is printed["roc_auc"] is None
    assert high["recall"] is low["precision"] is None
    assert high["precision"] == pytest.approx(PRECISION, abs=0.05)
    assert "Rows at scores below" in result.to_html()
    assert streampr.check(log, min_ap=0.01).status == "undecided"
    assert streampr.check(log, threshold=CUT, min_precision=0.2).status == "passed"
    assert streampr.choose_threshold(log, min_precision=0.8).point.precision >= 0.8
    budget = streampr.choose_threshold(log, max_flagged=10_000)
    assert (ITEMS["score"] >= budget.threshold).sum() == 10_000
    with pytest.raises(InputError, match="recall is unknown"):
        streampr.choose_threshold(log)
    compared = streampr.compare(log, scores=["other", "score"])
    assert all(math.isnan(curve.average_precision) for curve in compared.curves)
    assert "Rows at scores below 1." in compared.to_html()


def test_a_gate_judges_an_estimate_by_its_interval():
    statuses = [
        streampr.check(reviewed(), threshold=CUT, min_recall=limit).status
        for limit in (0.2, RECALL, 0.9)
    ]
    assert statuses == ["passed", "undecided", "failed"]


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize("options", [{}, {"histogram": True}, {"by": "shop"}])
def test_states_keep_the_unlabelled_rows(tmp_path, recorded, options):
    log = reviewed(recorded=recorded)
    expected = streampr.replay(log).curve().average_precision
    for name, where in ("a", "id < 30000"), ("b", "id >= 30000"):
        streampr.evaluate(log, where=where, save=tmp_path / f"{name}.state", **options)
    result = streampr.evaluate([tmp_path / "a.state", tmp_path / "b.state"])
    assert result.average_precision == pytest.approx(expected, abs=0.01)
    assert pickle.loads(pickle.dumps(result.curve)).is_reweighted


def test_two_passes_give_the_same_estimate():
    expected = streampr.evaluate(reviewed(0.5, 0.9, recorded=True))
    result = streampr.evaluate(reviewed(0.5, 0.9, recorded=True), memory="400kB")
    assert any("read twice" in note for note in result.notes)
    assert result.average_precision == pytest.approx(expected.average_precision, abs=0.005)


def test_lower_scores_may_be_the_positive_ones():
    turned = reviewed(items=ITEMS | {"score": -ITEMS["score"]})
    result = streampr.evaluate(turned, lower_is_positive=True)
    assert result.average_precision == pytest.approx(
        streampr.evaluate(reviewed()).average_precision
    )


def test_rows_that_had_no_chance_leave_another_models_figures_unknown():
    with pytest.raises(InputError, match="drawn from other rows"):
        streampr.evaluate(reviewed(0, 1.0, recorded=True), score="other")
    result = streampr.compare(reviewed(0, 1.0, recorded=True), scores=["other", "score"])
    assert math.isnan(result.curves[0].average_precision)
    curve = streampr.replay(reviewed(1.0, 0, recorded=True)).curve()
    assert curve.at(CUT).precision == pytest.approx(PRECISION)


def test_every_row_may_have_its_probability_while_half_the_reviews_are_to_come():
    chances = np.where(FLAGGED, 0.9, 0.1)
    drawn = np.random.default_rng(1).random(ROWS) < chances / 2
    log = ITEMS | {"sampling_probability": chances, "label": np.where(drawn, TRUTH, np.nan)}
    result = streampr.evaluate(log)
    assert result.positives + result.negatives == pytest.approx(ROWS)
    assert holds(result.average_precision_interval, AP)


def test_young_rows_are_estimated_from_settled_reviews():
    log = reviewed(recorded=True, items=ITEMS | {"time": 1.7e9 + ITEMS["id"]})
    result = streampr.estimate(log, time="time", maturity=20_000).from_scores
    expected = average_precision_score(TRUTH[-20_000:], ITEMS["score"][-20_000:])
    assert holds(result.average_precision_interval, expected)


def test_what_cannot_use_probabilities_refuses_them():
    with pytest.raises(InputError, match="cannot use"):
        streampr.replay(reviewed(recorded=True), into=streampr.RollingPR(100))
    log = {"label": ["a", "b"], "a": [0.9, 0.2], "b": [0.1, 0.8], "sampling_probability": [1, 0.1]}
    with pytest.raises(InputError, match="cannot use"):
        streampr.evaluate(log, class_scores="a,b")


def test_a_probability_is_checked_and_must_be_found():
    log = {"label": [1, 0], "score": [0.9, 0.1], "p": [1, 50]}
    with pytest.raises(InputError, match="not between 0 and 1"):
        streampr.evaluate(log, sampling_probability="p")
    with pytest.raises(InputError, match="chance"):
        streampr.evaluate(reviewed(), sampling_probability="chance")


def test_a_row_that_was_not_drawn_is_no_negative():
    chances = np.where(FLAGGED, 0.5, 0.1)
    drawn = np.random.default_rng(1).random(ROWS) < chances
    items = ITEMS | {"sampling_probability": np.where(drawn, chances, np.nan)}
    result = streampr.evaluate(items, positives={"id": ITEMS["id"][drawn & TRUTH]}, id="id")
    assert result.positives == pytest.approx(TRUTH.sum(), rel=0.15)


def test_weights_may_come_with_the_labels():
    rows = np.arange(0, ROWS, 7)
    labels = {"id": rows, "label": TRUTH[rows], "w": 1.0 + rows % 3}
    result = streampr.evaluate(ITEMS, labels=labels, id="id", weight="w")
    expected = average_precision_score(TRUTH[rows], ITEMS["score"][rows], sample_weight=labels["w"])
    assert result.average_precision == pytest.approx(expected)


def test_heavy_low_rows_may_hide_positives_and_say_nothing_of_the_top():
    pr = streampr.ExactPR()
    pr.update([1] * 600 + [0] * 900, [0.9] * 1000 + [0.1] * 500, weights=[8] * 1000 + [4000] * 500)
    curve = pr.curve()
    # No positive in 500 draws allows about 3.7 of them, each of weight 4,000.
    recall = 4800 / (4800 + 3.7 * 4000)
    assert curve.recall_interval(curve.at(0.5))[0] == pytest.approx(recall, abs=0.02)
    assert curve.average_precision_interval()[0] == pytest.approx(0.6 * recall, abs=0.02)


class TestSample:
    def filled(self, table, share=1.0):
        rows = table["id"].to_numpy()
        labels = pa.array(TRUTH[rows].astype(int), mask=np.arange(len(rows)) >= share * len(rows))
        return table.drop_columns("label").append_column("label", labels)

    def test_it_draws_each_row_with_the_chance_that_it_gives(self):
        log = {"id": np.arange(300), "score": np.arange(300) // 2}
        sums = np.zeros(300)
        for seed in range(300):
            table = streampr.sample(log, rows=100, seed=seed)
            sums[table["id"].to_numpy()] += 1 / table["sampling_probability"].to_numpy()
        assert sums.sum() == pytest.approx(300 * 300)
        assert np.abs(sums / 300 - 1).max() < 0.5

    def test_the_seed_that_made_the_log_is_as_good_as_any(self):
        labels = self.filled(streampr.sample(ITEMS, rows=3000, seed=500))
        assert streampr.evaluate(labels).positives == pytest.approx(TRUTH.sum(), rel=0.25)

    def test_the_rows_depend_on_the_seed_alone(self, tmp_path):
        pa.parquet.write_table(pa.table(ITEMS), tmp_path / "a.parquet", row_group_size=7000)
        first = streampr.sample(ITEMS, rows=500, seed=1)
        assert first.column_names == [*ITEMS, "sampling_probability", "label"]
        assert len(set(first["id"].to_pylist())) == first["label"].null_count == 500
        assert first != streampr.sample(ITEMS, rows=500, seed=2)
        assert first == streampr.sample(ITEMS, rows=500, seed=1, threads=1)
        many = (streampr.sample(tmp_path, rows=500, seed=1, threads=n) for n in (1, 4))
        assert next(many) == next(many)

    @pytest.mark.parametrize("share", [1.0, 0.5])
    @pytest.mark.parametrize("alone", [False, True])
    def test_it_gives_the_whole_curve(self, share, alone):
        errors = []
        for seed in range(8):
            labels = self.filled(streampr.sample(ITEMS, rows=3000, seed=seed), share)
            result = streampr.evaluate(labels if alone else Log(ITEMS, labels=labels, id="id"))
            assert result.positives + result.negatives == pytest.approx(ROWS)
            assert not result.warnings
            errors.append(result.average_precision - AP)
        assert abs(np.mean(errors)) < 0.04

    def test_groups_and_verdicts_get_their_shares(self):
        shops = streampr.sample(ITEMS, rows=1000, seed=0, by="shop")["shop"].to_pylist()
        assert shops.count("b") == pytest.approx(500, abs=10)
        for verdict in TRUTH, ~TRUTH:
            table = streampr.sample(ITEMS | {"v": verdict}, rows=1000, seed=0, second_opinion="v")
            assert TRUTH[table["id"].to_numpy()].sum() == pytest.approx(400, abs=10)
        with pytest.raises(InputError, match="such as yes or no"):
            streampr.sample(ITEMS | {"v": ITEMS["id"] % 50}, second_opinion="v")

    def test_it_serves_to_compare_models(self):
        table = streampr.sample(ITEMS, rows=3000, seed=0, scores=["score", "other"])
        result = streampr.compare(self.filled(table), scores=["score", "other"])
        assert holds(result.difference_interval, OTHER_AP - AP)
        assert result.better == "score"

    def test_a_small_log_is_taken_whole_and_keeps_its_own_labels(self):
        table = streampr.sample({"score": [3, 2, 2], "label": [1, 0, 1], "tags": [[1], [], [2]]})
        assert table["sampling_probability"].to_pylist() == [1, 1, 1]
        assert sorted(table["earlier_label"].to_pylist()) == [0, 1, 1]
        assert sorted(table["tags"].to_pylist()) == [[], [1], [2]]

    def test_text_stays_text_and_still_joins(self, tmp_path):
        ids = [f"{'=@-0'[row % 4]}0{row}x" for row in range(40)]
        pa.csv.write_csv(pa.table({"id": ids, "score": np.arange(40) - 20.5}), tmp_path / "in.csv")
        table = streampr.sample(tmp_path / "in.csv", output=tmp_path / "out.csv")
        assert table.schema.types[:2] == [pa.string(), pa.float64()]
        header, *lines = (tmp_path / "out.csv").read_text().splitlines()
        assert not any(line.lstrip('"')[0] in "=@-" for line in lines)
        filled = [line + str(int(float(line.split(",")[1].strip('"')) > 0)) for line in lines]
        (tmp_path / "out.csv").write_text("\n".join([header, *filled]))
        result = streampr.evaluate(tmp_path / "in.csv", labels=tmp_path / "out.csv", id="id")
        assert (result.rows, result.positives, result.average_precision) == (40, 19, 1)

    @pytest.mark.parametrize("share", [1.0, 0.5])
    def test_it_is_refused_beside_other_rows_than_it_was_drawn_from(self, share):
        labels = self.filled(streampr.sample(ITEMS, rows=1000, seed=0, where="shop = 'b'"), share)
        with pytest.raises(InputError, match=r"stands for 10% of the rows.*drawn from other rows"):
            streampr.evaluate(ITEMS, labels=labels, id="id")
        result = streampr.evaluate(ITEMS, labels=labels, id="id", where="shop = 'b'")
        assert result.positives + result.negatives == pytest.approx((ITEMS["shop"] == "b").sum())

    def test_it_is_refused_beside_fewer_rows_than_it_stands_for(self):
        labels = self.filled(streampr.sample(ITEMS, rows=1000, seed=0))
        kept = np.isin(ITEMS["id"], labels["id"]) | (ITEMS["id"] % 10 == 0)
        fewer = {name: column[kept] for name, column in ITEMS.items()}
        with pytest.raises(InputError, match="drawn from other rows"):
            streampr.evaluate(fewer, labels=labels, id="id")

    def test_a_reviewed_copy_overrules_the_rows_that_were_drawn(self):
        drawn = streampr.sample(ITEMS, rows=1000, seed=0)
        half = self.filled(drawn, 0.5)
        expected = streampr.evaluate(ITEMS, labels=half, id="id")
        for labels in ([drawn, half[:500]], [half[:500], drawn]):
            result = streampr.evaluate(ITEMS, labels=labels, id="id")
            assert (result.rows, result.counts.join["matched"]) == (500, 500)
            assert result.average_precision == pytest.approx(expected.average_precision)


def test_an_estimate_learns_from_a_sample_and_a_diagnosis_refuses_one():
    table = TestSample().filled(streampr.sample(ITEMS, rows=4000, seed=0))
    result = streampr.estimate({"score": ITEMS["score"]}, reference=table).from_scores
    assert holds(result.average_precision_interval, AP)
    assert result.average_precision == pytest.approx(AP, abs=0.08)
    with pytest.raises(InputError, match="needs a fair sample"):
        streampr.diagnose(table, by="shop")


@pytest.mark.parametrize("recorded", [False, True])
def test_a_monitor_estimates_its_settled_rows(tmp_path, recorded):
    chances = np.where(FLAGGED, 0.4, 0.02)
    drawn = np.random.default_rng(0).random(ROWS) < chances
    lines = [
        {"id": row, "score": score, "time": row / 1000} for row, score in enumerate(ITEMS["score"])
    ]
    for row in np.flatnonzero(drawn).tolist():
        label = {"id": row, "label": int(TRUTH[row]), "time": 61}
        lines.append(label | ({"sampling_probability": chances[row]} if recorded else {}))
    path = tmp_path / "events.jsonl"
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    limits = {"thresholds": [CUT], "min_recall": 0.95, "min_ap": AP}
    declared = None if recorded else "estimate"
    monitor = streampr.Monitor(window=100, step=10, maturity=100, unlabelled=declared, **limits)
    streampr.run_monitor(monitor, path)
    monitor.save(tmp_path / "state")
    monitor = streampr.load(tmp_path / "state")
    monitor.advance(165)
    snapshot = monitor.snapshot()
    settled = snapshot.to_dict()["settled"]
    assert (settled["reweighted"], settled["skipped"]) == (True, ROWS - drawn.sum())
    assert holds(settled["points"][0]["recall_interval"], RECALL)
    assert [alarm.signal for alarm in snapshot.alarms] == ["min_recall"]
    assert "estimates for all rows" in snapshot.to_html()
    # The same file is a log, too.
    replayed = streampr.evaluate(path, unlabelled=declared)
    assert replayed.average_precision == pytest.approx(settled["average_precision"], abs=0.01)
