"""Planted changes are found, and named for what they are. Error rates are in benchmarks/."""

import re
import shlex
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import streampr
from streampr import InputError
from streampr.sources.files import File
from tests.traffic import DAY, START, in_bursts, scored, traffic

LOG = traffic(rows=300_000, days=30).drop(columns="label_time")
LATER, CHANCE = LOG.day >= 20, np.random.default_rng(1).random(len(LOG))
PAIR = (LOG.country == "DE") & (LOG.device == "ios")
BROKEN = scored(LOG, 1.0 * (LATER & PAIR))
FLAGS = "--by", "country,device", "--time", "time", "--every", "1d"


def diagnosed(log, by=("country", "device"), **options):
    return streampr.diagnose(log, by=by, time="time", **options)


def changes_in(log, **options):
    """Return the kind, the slice and the first day of each change, and whether it is a fall."""
    changes = diagnosed(log, **options).changes
    return [(c.kind, c.where, (c.start.timestamp() - START) / DAY, c.effect < 0) for c in changes]


def ap(rows, **options):
    return average_precision_score(rows.label, rows.score, **options)


def test_one_cause_is_one_finding_with_the_effect_that_it_had():
    [change] = diagnosed(BROKEN).changes
    assert (change.kind, change.where) == ("ranking", {"country": "DE", "device": "ios"})
    assert (change.start.timestamp(), change.moved) == (START + 20 * DAY, "positives")
    low, high = change.effect_interval
    assert low < ap(BROKEN[LATER]) - ap(LOG[LATER]) < high < low + 0.03
    assert change.share == pytest.approx(PAIR[LATER].mean())


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (LOG, []),
        (LOG.assign(score=LOG.evidence + 0.5 * LATER), []),
        (scored(LOG, 0.8 * (LOG.day % 7 > 4)), []),
        (scored(LOG, 0.5 * LATER), [("ranking", {}, 20, True)]),
        (
            scored(LOG, -1.0 * (LATER & (LOG.country == "FR"))),
            [("ranking", {"country": "FR"}, 20, False)],
        ),
        (LOG[~LATER | (LOG.label == 0) | (CHANCE < 0.5)], [("prevalence", {}, 20, True)]),
        (
            LOG[LATER | (LOG.country != "FR") | (LOG.label == 1) | (CHANCE < 0.3)],
            [("prevalence", {"country": "FR"}, 20, True)],
        ),
        (
            scored(LOG, 1.0 * (LOG.country == "FR"))[
                LATER | (LOG.country != "FR") | (CHANCE < 0.2)
            ],
            [("mix", {"country": "FR"}, 20, True)],
        ),
        (
            scored(LOG, 1.0 * (LOG.country == "FR"))[LATER | (LOG.country != "FR")],
            [("mix", {"country": "FR"}, 20, True)],
        ),
        (
            scored(
                LOG, 1.0 * (LATER & (LOG.device == "web")) + (LOG.country == "FR") * (LOG.day >= 8)
            ),
            [("ranking", {"device": "web"}, 20, True), ("ranking", {"country": "FR"}, 8, True)],
        ),
    ],
    ids=["healthy", "shifted", "weekends", "all", "better", "rarer", "flood", "mix", "new", "two"],
)
def test_each_kind_of_change_is_named(log, expected):
    assert changes_in(log) == expected


def test_a_fault_that_ends_is_a_fall_and_a_rise():
    log, where = (
        scored(LOG, 1.5 * (LOG.day.between(10, 19) & (LOG.country == "US"))),
        {"country": "US"},
    )
    assert sorted(changes_in(log), key=str) == [
        ("ranking", where, 10, True),
        ("ranking", where, 20, False),
    ]


@pytest.mark.parametrize("by", [None, "origin,carrier"])
def test_the_end_of_a_storm_is_no_lasting_fall_in_ranking(flight_logs, by):
    """On 12 September 2013, a storm made the late flights easy to foresee for one day."""
    log = pd.read_parquet(flight_logs / "flights.parquet")

    def ap_at_one_prevalence(rows):
        odds = rows.label.mean() / (1 - rows.label.mean())
        return ap(rows, sample_weight=np.where(rows.label, 0.08 / odds, 1))

    for start in "2013-09-13", "2013-10-12":
        before, after = log[log.time < start], log[log.time >= start]
        assert ap_at_one_prevalence(after) == pytest.approx(ap_at_one_prevalence(before), abs=0.02)
    assert {change.kind for change in diagnosed(log, by).changes} == {"prevalence"}


def test_an_effect_of_prevalence_is_that_of_the_rows_that_went():
    log = LOG[~LATER | (LOG.label == 0) | (CHANCE < 0.5)]
    [change] = diagnosed(log).changes
    later = log[log.day >= 20]
    odds = [rows.label.sum() / (1 - rows.label).sum() for rows in (log[log.day < 20], later)]
    otherwise = ap(later, sample_weight=np.where(later.label, odds[0] / odds[1], 1))
    assert change.effect == pytest.approx(ap(later) - otherwise, abs=1e-3)


def test_numbers_are_cut_and_rare_values_pooled():
    log = LOG.assign(
        amount=1000 * CHANCE, shop=np.where(LOG.id % 4, "big", "s" + LOG.id.astype(str))
    )
    [(_, where, *_)] = changes_in(scored(log, 1.0 * (LATER & (log.amount >= 750))), by=["amount"])
    assert float(where["amount"].removesuffix(" or more")) == pytest.approx(750, abs=20)
    small = scored(log, 1.0 * (LATER & (log.shop != "big")))
    assert changes_in(small, by=["shop"]) == [("ranking", {"shop": "(other)"}, 20, True)]


def test_overlapping_findings_quote_the_figures_of_their_own_rows():
    is_kept = (LOG.day >= 10) | (LOG.device == "ios") | (CHANCE < 0.15)
    is_kept &= (LOG.day >= 20) | (LOG.country != "DE") | (LOG.label == 0) | (LOG.id % 3 == 0)
    log = scored(LOG, 1.5 * (LOG.device == "web"))[is_kept]
    changes = diagnosed(log).changes
    assert {"mix", "prevalence"} <= {change.kind for change in changes}
    for change in changes:
        inside = (log[list(change.where)] == pd.Series(change.where)).all(axis=1)
        is_later = log.time >= change.start.timestamp()
        assert (change.since, change.until) == (None, None)
        assert change.share == pytest.approx(inside[is_later].mean())
        for quoted, stretch in ((change.before, ~is_later), (change.after, is_later)):
            rows = inside[stretch] if change.kind == "mix" else log.label[inside & stretch]
            assert quoted == pytest.approx(rows.mean())


@pytest.mark.parametrize(
    ("column", "is_broken"),
    [
        (LOG.country.replace("DE", 'it\'s $D; "E"'), LOG.country == "DE"),
        (LOG.country.where(LOG.country != "DE"), LOG.country == "DE"),
        (LOG.country.where(LOG.country != "DE", "s" + LOG.id.astype(str)), LOG.country == "DE"),
        (LOG.country == "DE", LOG.country == "DE"),
        (LOG.id % 3, LOG.id % 3 == 1),
        (1000 * CHANCE, (CHANCE >= 0.25) & (CHANCE < 0.5)),
    ],
    ids=["text", "missing", "other", "truth", "number", "range"],
)
def test_eval_gives_a_findings_figures_with_the_flags_that_it_shows(cli, column, is_broken):
    log = scored(LOG, 1.5 * (LOG.day.between(10, 19) & is_broken))
    log.assign(**{"from": column}).to_parquet("log.parquet")
    days = "--since", "2026-01-03", "--until", "2026-01-29"
    out = cli("diagnose", "log.parquet", "--by", "from", "--time", "time", *days).out
    checks = re.findall(r"^\d, \w+ +(\S+) +(--where .*)$", out, re.MULTILINE)
    assert len(checks) == 4
    for figure, flags in checks:
        result = cli("eval", "log.parquet", "--time", "time", *shlex.split(flags), "--json").json
        assert result["average_precision"] == pytest.approx(float(figure), abs=2e-3)


def test_a_fault_in_immature_rows_is_found_and_their_missing_labels_are_no_finding(tmp_path):
    log = traffic(rows=600_000, days=50)
    log = scored(log, 1.5 * ((log.day >= 40) & (log.country == "DE")))
    log["label"] *= log.label_time < START + 50 * DAY
    log.query("label == 1")[["id"]].to_parquet(tmp_path / "positives.parquet")
    log = log.drop(columns=["label", "label_time"])
    options = {"positives": tmp_path / "positives.parquet", "id": "id", "maturity": "20d"}
    assert changes_in(log, **options) == []
    options["include_immature"] = True
    assert changes_in(log, **options) == [("ranking", {"country": "DE"}, 40, True)]
    with pytest.raises(InputError, match="maturity="):
        diagnosed(LOG, include_immature=True)


def stormy(seed):
    """Return days whose prevalence and scores swing together, as with the weather."""
    rng = np.random.default_rng(seed)
    log = traffic(rows=60_000, days=60, seed=seed)
    storm = rng.normal(0, 1.2, 60)[log.day]
    label = 1 * (rng.random(len(log)) < 1 / (1 + np.exp(3 - storm)))
    return log.assign(label=label, score=1.5 * storm + rng.normal(label * 1.0))


def test_a_suspected_start_finds_a_fall_that_the_scatter_of_ap_hides(cli):
    log = stormy(0)
    options = {"by": "country", "suspected_since": "2026-02-20"}
    assert [change for change in diagnosed(log, **options).changes if change.roc_auc] == []
    is_later, is_german = log.day >= 50, log.country == "DE"
    log["score"] -= log.label * (is_later & is_german)
    assert [kind for kind, *_ in changes_in(log, by="country") if kind == "ranking"] == []

    change = diagnosed(log, **options).changes[0]
    assert (change.where, change.start.timestamp()) == ({"country": "DE"}, START + 50 * DAY)
    stretches = log[is_german & ~is_later], log[is_german & is_later]
    expected = [roc_auc_score(rows.label, rows.score) for rows in stretches]
    assert change.roc_auc == pytest.approx(expected, abs=2e-3)
    log.to_parquet("log.parquet")
    flags = "--by", "country", "--time", "time", "--suspected-since", "2026-02-20"
    out = " ".join(cli("diagnose", "log.parquet", *flags).out.split())
    assert "Since 2026-02-20, the model ranks country=DE worse" in out


def test_a_suspected_start_needs_times_and_earlier_rows():
    with pytest.raises(InputError, match="time="):
        streampr.diagnose(LOG, by="country", suspected_since="2026-01-10")
    with pytest.raises(InputError, match="soon"):
        diagnosed(LOG, suspected_since="soon")
    with pytest.warns(UserWarning, match="nothing to compare with"):
        assert diagnosed(LOG, suspected_since=START).changes == ()


def test_small_changes_can_be_hidden():
    assert changes_in(BROKEN, min_change=0.2) == []


def test_weights_units_and_turned_scores_give_the_same_finding():
    [expected] = diagnosed(BROKEN).changes
    turned = streampr.ExactPR(lower_is_positive=True)
    for log, options in (
        (BROKEN.assign(w=1e-9), {"weight": "w"}),
        (BROKEN, {"units": "id"}),
        (BROKEN.assign(score=-BROKEN.score), {"template": turned}),
        (BROKEN.iloc[np.argsort(CHANCE)], {"threads": 1}),
    ):
        [change] = diagnosed(log, **options).changes
        assert (change.where, change.start) == (expected.where, expected.start)
        assert change.effect == pytest.approx(expected.effect, abs=1e-3)


def test_one_unit_that_goes_wrong_is_no_change_in_the_model():
    lost = LOG[LOG.label == 1].head(600).assign(score=0.0, id=-1, time=START + 29 * DAY + 1)
    log = pd.concat([LOG, lost])
    assert (changes_in(log) != [], changes_in(log, units="id")) == (True, [])


def test_a_weak_slice_is_one_that_ranks_worse_and_not_one_with_few_positives():
    log = scored(LOG, 1.0 * PAIR)[(LOG.country != "FR") | (LOG.label == 0) | (CHANCE < 0.2)]
    result = streampr.diagnose(log, by=["country", "device"])
    [weak], rows = result.weak, log[PAIR[log.index]]
    assert (weak.where, weak.rows, result.changes) == (
        {"country": "DE", "device": "ios"},
        len(rows),
        (),
    )
    odds = [part.label.mean() / (1 - part.label.mean()) for part in (log, rows)]
    adjusted = ap(rows, sample_weight=np.where(rows.label, odds[0] / odds[1], 1))
    assert weak.average_precision == pytest.approx(ap(rows), abs=2e-3)
    assert weak.adjusted_average_precision == pytest.approx(adjusted, abs=2e-3)


def test_a_weak_slice_is_found_though_a_weaker_one_lowers_its_rest():
    hidden = (LOG.country == "FR") & (LOG.device == "ios")
    log = scored(LOG, 2.0 * (LOG.device == "web") + 1.0 * hidden)
    weak = streampr.diagnose(log, by=["country", "device"]).weak
    assert [slice_.where for slice_ in weak] == [
        {"device": "web"},
        {"country": "FR", "device": "ios"},
    ]


@pytest.mark.parametrize(
    ("days", "sizes"), [(365, [16, 3, 100, 200]), (60, [100, 100]), (60, [6] * 30)]
)
def test_a_wide_log_is_searched_wherever_a_slice_has_the_rows(days, sizes):
    rng, rows = np.random.default_rng(0), 100_000
    columns = pd.DataFrame({f"c{at}": rng.integers(n, size=rows) for at, n in enumerate(sizes)})
    day, label = rng.integers(days, size=rows), rng.random(rows) < 0.2
    broken = (columns.c0 == 1) & (day >= days // 2)
    log = ("v" + columns.astype(str)).assign(
        time=START + day * DAY, label=label, score=rng.normal(size=rows) + 2.5 * (label & ~broken)
    )
    result = diagnosed(log, by=list(columns), min_change=0.002)
    change = result.changes[0]
    assert (change.kind, change.where) == ("ranking", {"c0": "v1"})
    assert change.start.timestamp() == pytest.approx(START + days // 2 * DAY, abs=DAY)
    pairs = (columns[a] * 1000 + columns[b] for a, b in combinations(columns, 2))
    assert result.slices == 1 + sum(sizes) + sum((np.bincount(p) >= 60).sum() for p in pairs)


@pytest.mark.parametrize("units", [None, "id"])
def test_little_memory_gives_the_same_findings(units):
    log = scored(LOG, 1.0 * (LATER & PAIR) + (LOG.country == "FR") * (LOG.day >= 8))
    log = log.assign(a=LOG.id % 40, b=LOG.id % 39)
    roomy, tight = (
        diagnosed(log, by=["a", "country", "b", "device"], units=units, memory=memory)
        for memory in ("4GB", "1MB")
    )
    assert [change.where for change in tight.changes] == [
        {"country": "FR"},
        {"country": "DE", "device": "ios"},
    ]
    assert (tight.slices, tight.detectable) == (roomy.slices, pytest.approx(roomy.detectable))
    for ours, theirs in zip(tight.changes, roomy.changes, strict=True):
        assert ours.start == theirs.start
        assert ours.effect_interval == pytest.approx(theirs.effect_interval)
    assert [weak.where for weak in tight.weak] == [weak.where for weak in roomy.weak] != []


def test_a_log_is_read_twice_whatever_is_found(folder, monkeypatch):
    BROKEN.to_parquet("log.parquet")
    reads, read = [], File.read
    monkeypatch.setattr(File, "read", lambda *given: reads.append(1) or read(*given))
    assert (len(diagnosed("log.parquet").changes), len(reads)) == (1, 2)


def test_the_command_says_it_in_words_and_draws_it(cli, folder):
    BROKEN.replace({"DE": "$D_E$"}).to_parquet("log.parquet")
    out = " ".join(cli("diagnose", "log.parquet", *FLAGS, "--plot", "changes.svg").out.split())
    assert "Since 2026-01-21, AP is 0.0" in out
    assert "because of country=$D_E$ and device=ios, where positives score lower than before" in out
    assert "country=$D_E$" in (folder / "changes.svg").read_text().replace("\\", "")
    [change] = cli("diagnose", "log.parquet", *FLAGS, "--json").json["changes"]
    assert (change["start"], change["kind"]) == ("2026-01-21T00:00:00+00:00", "ranking")
    quoted_aps = re.search(r"Its own AP, .* went from (\S+) to (\S+)\. ", out).groups()
    odds = BROKEN.label.mean() / (1 - BROKEN.label.mean())
    for quoted, (_, rows) in zip(quoted_aps, BROKEN[PAIR].groupby(BROKEN.day >= 20), strict=True):
        weights = np.where(rows.label, odds * (1 - rows.label.mean()) / rows.label.mean(), 1)
        assert float(quoted) == pytest.approx(ap(rows, sample_weight=weights), abs=3e-3)
    healthy = cli("diagnose", "log.parquet", *FLAGS, "--maturity", "10d", "--amount", "score")
    assert "No change was found" in healthy.out
    assert "would probably have been seen" in " ".join(healthy.out.split())
    assert "--amount has no effect" in healthy.err


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (
            LOG.assign(a=LOG.id % 40, b=LOG.id % 39, c=LOG.id % 37),
            {"by": ["device", "a", "b", "c"], "depth": 4, "memory": "2MB"},
            'Drop the column "a"',
        ),
        (LOG, {"every": "1m"}, "more periods than"),
        (LOG.head(500), {}, "needs 60 positives"),
        (LOG[LOG.label == 1], {}, 'give `unlabelled="negative"`'),
        (LOG, {"by": ["device", "device"]}, "named twice"),
        (LOG, {"depth": 0}, "depth"),
    ],
)
def test_a_search_that_cannot_be_made_is_refused(log, options, message):
    with pytest.raises(InputError, match=message):
        diagnosed(log, **options)


def test_a_few_unlucky_units_are_no_weak_slice():
    counts = {"user": 0, None: 0}
    for seed in range(8):
        log = in_bursts(traffic(6000, seed=seed), 8)
        log["shop"] = log.user % 20
        for units in counts:
            counts[units] += bool(streampr.diagnose(log, by=["shop", "country"], units=units).weak)
    assert (counts["user"], counts[None] > 4) == (0, True)


@pytest.mark.filterwarnings("ignore:Predictions without a label")
def test_a_monitors_events_are_read_as_a_join(tmp_path):
    log = traffic(6000, seed=1).reset_index(drop=True).assign(id=range(6000))
    scores = log[["id", "score", "time", "country"]]
    labels = log[log.label == 1][["id", "label", "time"]]
    lines = (
        rows.to_json(orient="records", lines=True, double_precision=15) for rows in (scores, labels)
    )
    (tmp_path / "events.jsonl").write_text("".join(lines))
    result = streampr.diagnose(tmp_path, by="country", unlabelled="negative", maturity=0)
    assert result.rows == 6000
    assert result.curve.average_precision == pytest.approx(
        average_precision_score(log.label, log.score)
    )
