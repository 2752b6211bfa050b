"""A sample plans and draws for all its strata at once, and each row's chance stays exact."""

import numpy as np
import pyarrow as pa
import pytest

import streampr
from streampr import InputError
from streampr.accumulators import grouped
from streampr.analysis.sampling import ranks
from streampr.analysis.sampling.plan import apportion
from streampr.analysis.sampling.ranks import RankSketch
from streampr.columns import keys
from streampr.sources import arrow


def log_of(rows, groups, decimals=3):
    """Return a log whose groups differ widely in size, with tied scores."""
    rng = np.random.default_rng(rows)
    return {
        "id": np.arange(rows),
        "score": rng.random(rows).round(decimals),
        "other": rng.random(rows),
        "shop": (groups * rng.random(rows) ** 3).astype(int),
    }


@pytest.mark.parametrize("scores", [["score"], ["score", "other"]])
@pytest.mark.parametrize(("groups", "rows"), [(5, 2000), (300, 9000), (4000, 12_000)])
def test_the_rows_drawn_from_a_group_stand_for_exactly_its_rows(monkeypatch, scores, groups, rows):
    monkeypatch.setattr(arrow, "RAW_BATCH_ROWS", 9000)
    log = log_of(100_000, groups)
    drawn = streampr.sample(log, by="shop", rows=rows, scores=scores, seed=0)
    assert len(set(drawn["id"].to_pylist())) == len(drawn) <= rows
    assert len(drawn) > 0.99 * rows
    stood_for = np.bincount(drawn["shop"], 1 / drawn["sampling_probability"].to_numpy())
    assert stood_for == pytest.approx(np.bincount(log["shop"]), rel=1e-12)


def test_each_row_is_drawn_as_often_as_its_chance_says(monkeypatch):
    monkeypatch.setattr(arrow, "RAW_BATCH_ROWS", 700)
    log, seeds = log_of(2000, 4, decimals=2), 300
    times_drawn, chances = np.zeros(2000), np.full(2000, np.nan)
    for seed in range(seeds):
        drawn = streampr.sample(log, by="shop", rows=160, seed=seed)
        ids, recorded = drawn["id"].to_numpy(), drawn["sampling_probability"].to_numpy()
        assert not (np.abs(chances[ids] - recorded) > 0).any()
        times_drawn[ids] += 1
        chances[ids] = recorded
    uncertain = chances < 1
    assert (times_drawn[chances == 1] == seeds).all()
    variances = (seeds * chances * (1 - chances))[uncertain]
    z = (times_drawn - seeds * chances)[uncertain] / np.sqrt(variances)
    assert abs(z.mean()) < 0.1
    assert z.std() == pytest.approx(1, abs=0.1)


def test_a_higher_score_has_no_lower_chance_in_any_group():
    log = log_of(200_000, 20, decimals=9)
    drawn = streampr.sample(log, by="shop", rows=2000, seed=0).to_pandas()
    for _, shop in drawn.sort_values("score").groupby("shop"):
        chances = shop["sampling_probability"]
        assert chances.is_monotonic_increasing
        assert chances.iloc[-1] > 10 * chances.iloc[0]


@pytest.mark.parametrize("all_entries", [1000, 1 << 21])
def test_a_sketch_of_many_pieces_knows_each_stratums_ranks_roughly(monkeypatch, all_entries):
    monkeypatch.setattr(ranks, "_MOST_ENTRIES", all_entries)
    log = log_of(200_000, 6, decimals=9)
    pieces = zip(np.split(log["score"], 40), np.split(log["shop"], 40), strict=True)
    sketch = RankSketch.merged([RankSketch.from_rows(*piece, np.arange(6)) for piece in pieces])
    assert sketch.stratum_sizes().tolist() == np.bincount(log["shop"]).tolist()
    wanted = np.array([1, 10, 1000, 10_000])
    for shop in range(6):
        scores, _ = sketch.scores_at(np.full(4, shop), wanted)
        reached = (log["score"][log["shop"] == shop] >= scores[:, None]).sum(axis=1)
        assert reached == pytest.approx(wanted, rel=0.1)


def test_each_total_is_spread_as_if_it_were_alone():
    wanted = np.array([1.0, 3, 5, 5, 1, 1, 2, 9])
    most = np.array([50, 50, 1, 2, 50, 3, 50, 7])
    totals, counts = np.array([8, 9, 15, 4]), np.array([2, 2, 3, 1])
    parts = apportion(totals, wanted, most, counts)
    assert parts.tolist() == [2, 6, 1, 2, 4, 3, 8, 4]


def test_two_spellings_of_a_key_are_one_group():
    log = {"score": np.arange(400), "shop": ["1", "1.0", "2", " 2"] * 100}
    drawn = streampr.sample(log, by="shop", rows=4, seed=0)
    assert drawn["sampling_probability"].to_pylist() == [2 / 200] * 4


def test_ids_are_refused_before_most_of_them_are_read(monkeypatch):
    parsed = []
    monkeypatch.setattr(keys, "parse_key", lambda value: parsed.append(value) or value)
    log = pa.table({"score": np.arange(400_000), "user": np.arange(400_000)})
    with pytest.raises(InputError, match=r"1,000 rows cannot be spread over .* groups or more"):
        streampr.sample(log, by="user")
    assert len(parsed) < 200_000


def test_too_many_groups_are_refused_with_their_number(monkeypatch):
    monkeypatch.setattr(arrow, "RAW_BATCH_ROWS", 1000)
    log = pa.table({"score": np.arange(30_000), "user": np.arange(30_000) // 2})
    with pytest.raises(InputError, match=r"(?s)over 15,000 groups.*rows=30000"):
        streampr.sample(log, by="user")
    monkeypatch.setattr(grouped, "MAX_GROUPS", 14_000)
    with pytest.raises(InputError, match="more groups than the limit of 14,000"):
        streampr.sample(log, by="user", rows=30_000)
