"""A saved decision flags the rows that were counted, and `check` holds new rows to its goal."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import precision_score, recall_score

import streampr
from streampr import Decision, InputError, check, choose_threshold
from tests.classes import CLASSES, TAGGED, animals
from tests.decisions import DAYS, reviewed, three_models

LOG = three_models(8000).rename(columns={"new": "p"})
LATER = three_models(8000, seed=1).rename(columns={"new": "p"})
WORSE = LATER.assign(p=LATER.p - 1.5 * LATER.label)
HIGHER = LATER.assign(p=LATER.p + 1)
GOALS = [
    {"min_precision": 0.7},
    {"min_recall": 0.6, "confidence": 0.9},
    {"max_flagged": 100},
    {"max_flagged": "2.5%"},
    {"max_flagged": "10/1d", "time": "time"},
    {"max_fpr": 0.01},
    {"fp_cost": 20, "fn_cost": 1, "amounts": "amount"},
    {"auto_precision": 0.8, "max_flagged": "1%"},
]

pytestmark = pytest.mark.usefixtures("folder")


def saved(log=LOG, **options):
    choice = choose_threshold(log, save="decision.json", **{"score": "p"} | options)
    return choice, Decision.load("decision.json")


def counted(point):
    return (0, 0) if point is None else (point.tp, point.fp)


def counts(flags, labels):
    return (flags & labels).sum(), (flags & ~labels).sum()


def found(result, name):
    [requirement] = (item for item in result.requirements if item.name == name)
    return requirement


@pytest.mark.parametrize("goal", [{}, *GOALS])
@pytest.mark.parametrize("by", [None, "shop"])
def test_a_decision_flags_the_rows_that_were_counted(goal, by):
    choice, decision = saved(by=by, **goal)
    assert decision == choice.to_decision()
    flags = decision.flag(LOG.p, groups=LOG.shop)
    unseen = decision.flag_auto(LOG.p, groups=LOG.shop)
    parts = {"": choice} if by is None else choice.groups
    for shop, part in parts.items():
        rows = LOG.shop.str.startswith(shop).to_numpy()
        assert counts(flags[rows], LOG.label[rows]) == counted(part.point)
        assert counts(unseen[rows], LOG.label[rows]) == counted(part.auto)
    assert flags.any()


@pytest.mark.parametrize("goal", GOALS)
@pytest.mark.parametrize("by", [None, "shop"])
def test_a_goal_holds_on_the_rows_that_it_was_chosen_on(goal, by):
    saved(by=by, **goal)
    result = check(LOG, decision="decision.json")
    assert result.status == "passed"
    assert (result.groups is None) == (by is None)
    assert "Goal" in str(result)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("options", [{}, {"lower_is_positive": True}, {"resolution": 16}])
def test_ties_and_narrow_floats_are_flagged_as_they_were_counted(dtype, options):
    sign = -1 if "lower_is_positive" in options else 1
    log = LOG.assign(p=(sign * LOG.p.round(1)).astype(dtype))
    choice, decision = saved(log, min_recall=0.5, **options)
    assert counts(decision.flag(log.p), log.label) == counted(choice.point)
    assert sum(map(decision.flag, log.p[:500].tolist())) == decision.flag(log.p[:500]).sum()
    assert found(check(log, decision=decision), "min_recall").value == choice.point.recall


def test_a_float32_reaches_the_threshold_that_it_is_written_as():
    _, decision = saved({"label": [1, 0], "p": [0.7, 0.2]})
    assert decision.flag(np.float32(0.7)) is True
    assert decision.flag(np.nextafter(np.float32(0.7), np.float32(0))) is False
    assert decision.flag(float(np.float32(0.7))) is False


def test_flagging_nothing_and_infinite_scores_survive_json():
    _, nothing = saved({"label": [0, 1], "p": [np.inf, 0.2]}, fp_cost=9, fn_cost=1)
    assert nothing.threshold is None
    assert not nothing.flag([np.inf, 1]).any()
    _, infinite = saved({"label": [1, 0], "p": [np.inf, 0.2]})
    assert infinite.flag([np.inf, 1e308]).tolist() == [True, False]


def test_an_unknown_group_gets_the_common_threshold():
    choice, decision = saved(by="shop", min_recall=0.9)
    for group in ("new shop", None, np.nan, 7):
        assert (decision.flag(LOG.p, groups=group) == (choice.threshold <= LOG.p)).all()
    assert decision.flag(choice.groups["c"].threshold, groups="c") is True
    with pytest.raises(InputError, match='each group by "shop"'):
        decision.flag(0.5)


def test_groups_are_known_however_they_are_given():
    log = LOG.assign(size=(LOG.amount > 20) * 7, day=LOG.time.dt.floor("5D").dt.tz_localize("UTC"))
    choice, decision = saved(log, by="shop,size,day", bins="old=4", max_flagged="10%")
    columns = ["shop", "size", "day", "old"]
    expected = sum(group.flagged or 0 for group in choice.groups.values())
    assert expected != choice.flagged
    for groups in (
        log,
        log[columns[::-1]].rename(columns=str.upper),
        pa.Table.from_pandas(log),
        tuple(log[name] for name in columns),
        list(log[columns].itertuples(index=False, name=None)),
        log.assign(size=log["size"].astype(str) + ".0"),
    ):
        assert decision.flag(log.p, groups=groups).sum() == expected
    flags = decision.flag(log.p, groups=log)
    for row in log[flags][:20].to_dict("records"):
        assert decision.flag(row["p"], groups=row)
        assert decision.flag(row["p"], groups=tuple(row[name] for name in columns))
    for groups in (log.shop, log[columns[:2]], ("a", 7)):
        with pytest.raises(InputError, match="given groups are not"):
            decision.flag(log.p, groups=groups)
    # With as many rows as columns, no shape tells the two readings apart.
    square = log[:4]
    for groups in ([square[name] for name in columns], square[columns].to_numpy().tolist()):
        with pytest.raises(InputError, match="could be rows or columns"):
            decision.flag(square.p, groups=groups)


def test_a_column_is_not_taken_for_one_that_differs_only_in_case():
    log = LOG.assign(Shop="elsewhere")
    choice, decision = saved(log, by="shop", max_flagged=50)
    expected = sum(group.flagged for group in choice.groups.values())
    assert expected != choice.flagged
    assert decision.flag(log.p, groups=log).sum() == expected
    with pytest.raises(InputError, match="could be any of"):
        decision.flag(log.p, groups=log.rename(columns={"shop": "SHOP"}))


def test_a_group_that_cannot_meet_the_goal_is_not_flagged_and_not_judged():
    log = LOG.assign(label=LOG.label & (LOG.shop != "d"))
    choice, decision = saved(log, by="shop", min_recall=0.5)
    assert "for 1 of the groups, so the decision flags none" in choice.warnings[0]
    assert not decision.flag(LOG.p, groups="d").any()
    assert check(LOG, decision=decision).groups["d"].status == "undecided"


@pytest.mark.parametrize("options", [{}, {"by": "shop"}, {"label": TAGGED}])
def test_each_class_has_its_threshold(options):
    log = animals()
    choice, decision = saved(log, score=None, class_scores=CLASSES, min_precision=0.8, **options)
    flags = decision.flag(log[CLASSES].to_numpy(), groups=log.shop)
    assert (decision.flag(log[CLASSES[::-1]], groups=log.shop) == flags).all()
    assert (decision.flag(log[CLASSES].to_numpy()[5], groups=log.shop[5]) == flags[5]).all()
    rows = log.shop == 1 if "by" in options else log.shop >= 0
    chosen = choice.groups[1] if "by" in options else choice
    result = check(log, decision=decision)
    judged = result.groups[1] if "by" in options else result
    for place, label in enumerate(decision.classes):
        truth = log[label] == 1 if "label" in options else log.label == label
        assert counts(flags[rows, place], truth[rows]) == counted(chosen.classes[label].point)
        precision = precision_score(truth[rows], flags[rows, place])
        assert found(judged.classes[label], "min_precision").value == pytest.approx(precision)
    assert result.status == "passed"
    assert check(log.assign(fox=log.fox[::-1].to_numpy()), decision=decision).status == "failed"
    with pytest.raises(InputError, match="has 3 classes"):
        decision.flag(log.dog, groups=1)


def test_named_scores_are_never_given_to_a_class_by_position():
    log = animals()
    _, decision = saved(log, score=None, class_scores=CLASSES, min_precision=0.8)
    scores = log[CLASSES]
    expected = scores.to_numpy() >= [rule.threshold for rule in decision.common]
    row = np.flatnonzero(expected[:, 0] != expected[:, -1])[0]
    assert (decision.flag(scores.iloc[row][::-1]) == expected[row]).all()
    assert (decision.flag(pd.DataFrame(scores.to_numpy())) == expected).all()
    for misnamed in (scores.rename(columns={"dog": "dgo"}), scores.add_prefix("p_")):
        with pytest.raises(InputError, match="are not those of the classes"):
            decision.flag(misnamed)
    with pytest.raises(InputError, match="differ in length"):
        decision.flag({name: [0.5] * (1 + place) for place, name in enumerate(CLASSES)})
    with pytest.raises(InputError, match="row at index 1 "):
        decision.flag([[0.1, 0.2, 0.7], [0.3, 0.3, np.nan]])


def test_a_decision_for_one_class_remembers_the_class():
    log = animals()
    state = streampr.replay(log, class_scores=CLASSES)
    for source, options in ((log, {"class_scores": CLASSES}), (state, {})):
        _, decision = saved(source, score=None, pos_label="cat", min_recall=0.5, **options)
        recall = recall_score(log.label == "cat", log.cat >= decision.threshold)
        assert found(check(log, decision=decision), "min_recall").value == pytest.approx(recall)


@pytest.mark.parametrize(
    ("goal", "log", "name", "figure"),
    [
        ({"min_recall": 0.7}, WORSE, "min_recall", recall_score),
        ({"min_precision": 0.7}, HIGHER, "min_precision", precision_score),
        ({"max_fpr": 0.01}, HIGHER, "max_fpr", lambda labels, flags: flags[~labels].mean()),
        ({"max_flagged": 100}, HIGHER, "max_flagged", lambda _, flags: flags.sum()),
        ({"max_flagged": "2%"}, HIGHER, "max_flagged", lambda _, flags: flags.mean()),
        (GOALS[4], HIGHER, "max_flagged", lambda _, flags: flags.sum() / DAYS),
        (
            {"fp_cost": 2, "fn_cost": 1},
            HIGHER,
            "min_cost_saved",
            lambda labels, flags: (flags & labels).sum() - 2 * (flags & ~labels).sum(),
        ),
    ],
)
def test_a_goal_that_is_lost_on_new_rows_fails(cli, goal, log, name, figure):
    choice, _ = saved(**goal)
    log.to_parquet("new.parquet")
    command = "check", "new.parquet", "--decision", "decision.json"
    ran = cli(*command, "--json")
    [requirement] = (item for item in ran.json["requirements"] if item["name"] == name)
    assert (ran.status, requirement["status"]) == (1, "failed")
    assert requirement["value"] == pytest.approx(figure(log.label, log.p >= choice.threshold))
    assert cli(*command).out.startswith("The check failed: ")


def test_the_rows_that_are_acted_on_unseen_are_held_to_their_precision():
    choice, decision = saved(auto_precision=0.8, max_flagged=100)
    result = check(HIGHER, decision=decision)
    unseen = choice.auto.threshold <= HIGHER.p
    assert found(result, "auto_precision").value == precision_score(HIGHER.label, unseen)
    assert found(result, "max_flagged").value == ((choice.threshold <= HIGHER.p) & ~unseen).sum()


def test_a_shared_budget_limits_only_the_sum_of_the_groups():
    _, decision = saved(by="shop", max_flagged="40/1d", time="time", share_budget=True)
    assert check(LOG, decision=decision)
    result = check(HIGHER, decision=decision)
    flags = decision.flag(HIGHER.p, groups=HIGHER.shop)
    assert found(result, "max_flagged").value == pytest.approx(flags.sum() / DAYS)
    assert result.status == "failed"
    assert {group.status for group in result.groups.values()} == {"passed"}


def test_a_minimum_beside_a_shared_budget_is_required_of_each_group():
    _, decision = saved(by="shop", max_flagged="20%", share_budget=True)
    result = check(LOG, decision=decision, min_precision=0.99)
    assert result.status == "failed"
    for shop, rows in LOG.groupby("shop"):
        precision = precision_score(rows.label, decision.flag(rows.p, groups=shop))
        assert found(result.groups[shop], "min_precision").value == pytest.approx(precision)


@pytest.mark.parametrize("further", [{"bins": "amount=4"}, {"time": "time", "every": "1d"}])
def test_the_parts_of_a_group_do_not_each_get_its_budget(further):
    _, decision = saved(by="shop", max_flagged=100)
    with pytest.raises(InputError, match="one budget"):
        check(HIGHER, decision=decision, **further)
    _, of_a_share = saved(by="shop", max_flagged="5%")
    assert check(HIGHER, decision=of_a_share, **further).status == "failed"


def test_a_group_that_acts_on_no_row_unseen_is_judged_by_the_rest_of_the_goal():
    log = LOG.assign(p=LOG.p.mask(LOG.shop == "b", LATER.p))
    choice, decision = saved(log, by="shop", auto_precision=0.8, min_recall=0.5)
    assert choice.groups["b"].auto is None
    assert any(group.auto for group in choice.groups.values())
    assert check(log, decision=decision).groups["b"].status == "passed"


def test_an_upper_threshold_that_was_not_found_is_no_limit_to_check():
    _, decision = saved(auto_precision=1)
    with pytest.raises(InputError, match="sets no limit"):
        check(WORSE, decision=decision)


def test_a_budget_counts_the_new_rows_that_have_no_label():
    choice, decision = saved(score="old", max_flagged="20%")
    result = check(reviewed(LATER), decision=decision, unlabelled="estimate")
    share = (LATER.old >= choice.threshold).mean()
    assert found(result, "max_flagged").value == pytest.approx(share)


def test_new_groups_further_groups_and_other_columns_can_be_checked():
    choice, decision = saved(by="shop", min_recall=0.5)
    log = LATER.assign(shop=LATER.shop.replace("b", "new")).rename(columns={"p": "q"})
    result = check(log, decision=decision, score="q", bins="amount=20,", min_precision=0.1)
    rows = log[(log.shop == "new") & (log.amount < 20)]
    group = result.groups["new", "under 20"]
    flags = rows.q >= choice.threshold
    assert found(group, "min_recall").value == recall_score(rows.label, flags)
    assert found(group, "min_precision").value == precision_score(rows.label, flags)


def test_with_a_confidence_a_near_miss_is_undecided():
    _, decision = saved(min_precision=0.7)
    assert check(LOG, decision=decision, confidence=0.95).status == "undecided"
    assert check(HIGHER, decision=decision, confidence=0.95).status == "failed"


def test_a_histogram_keeps_every_groups_threshold_exact():
    _, decision = saved(by="shop", min_recall=0.5)
    binned = check(LATER, decision=decision, resolution=4)
    for shop, rows in LATER.groupby("shop"):
        recall = recall_score(rows.label, decision.flag(rows.p, groups=shop))
        assert found(binned.groups[shop], "min_recall")[2:4] == (pytest.approx(recall), True)


def test_what_a_decision_cannot_say_is_refused():
    with pytest.raises(InputError, match="past periods"):
        saved(time="time", every="1d")
    _, best_f1 = saved()
    with pytest.raises(InputError, match="sets no limit"):
        check(LATER, decision=best_f1)
    assert check(LATER, decision=best_f1, min_recall=0.3)
    with pytest.raises(InputError, match="its own thresholds"):
        check(LATER, decision=best_f1, threshold=1, min_recall=0.3)
    with pytest.raises(InputError, match="index 1 is missing"):
        best_f1.flag([0.5, None])
    _, sampled = saved(negative_rate=0.5, min_recall=0.5)
    with pytest.raises(InputError, match=r"kept 0\.5 of their negatives"):
        check(LATER, decision=sampled)
    assert check(LOG, decision=sampled, negative_rate=1)


def test_a_decision_does_not_overwrite_its_log():
    LOG.to_json("log.json", orient="records", date_format="iso")
    before = Path("log.json").read_bytes()
    with pytest.raises(InputError, match="overwrite an input"):
        choose_threshold("log.json", score="p", save="log.json")
    assert Path("log.json").read_bytes() == before
    with pytest.raises(InputError, match=r"must end in \.json"):
        choose_threshold("log.json", score="p", save="history.state")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"kind": "other"}, "is no decision"),
        ({"format_version": 2}, "has format 2"),
        ({"format_version": "one"}, "not valid"),
        ({"threshold": "0,5"}, "'0,5' is no number"),
        ({"threshold": True}, "True is no number"),
        ({"lower_is_positive": "false"}, "neither true nor false"),
        ({"groups": [{"key": ["a"]}]}, "lacks 'threshold'"),
        ({"groups": [{"key": ["a"], "threshold": 1}] * 2}, "listed twice"),
    ],
)
def test_a_file_that_was_edited_wrongly_is_refused(changes, words):
    _, decision = saved(by="shop")
    Path("edited.json").write_text(json.dumps(decision.to_dict() | changes))
    with pytest.raises(InputError, match=words):
        Decision.load("edited.json")


def test_the_file_says_what_was_chosen_and_on_which_rows():
    LOG.to_parquet("log.parquet")
    choice, _ = saved("log.parquet", max_flagged="0.7%", where="shop != 'd'", time="time")
    text = Path("decision.json").read_text()
    file = json.loads(text)
    rows = LOG[LOG.shop != "d"]
    assert (file["goal"], file["score"]) == ({"max_flagged": "0.7%"}, "p")
    assert file["achieved"]["recall"] == recall_score(rows.label, rows.p >= file["threshold"])
    chosen_on = file["chosen_on"]
    assert (chosen_on["source"], chosen_on["rows"]) == ("log.parquet", len(rows))
    assert chosen_on["filters"] == [{"where": ["shop != 'd'"]}]
    assert pd.Timestamp(chosen_on["last_time"]).date() == rows.time.max().date()
    assert len(text) < 2000
    # An editor on Windows may save it with a byte order mark.
    Path("decision.json").write_text(text, "utf-8-sig")
    assert Decision.load("decision.json").threshold == choice.threshold


def test_a_service_needs_only_numpy():
    saved(by="shop")
    program = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['pyarrow', 'click', 'sortedcontainers']))\n"
        "from streampr import Decision\n"
        "print(Decision.load('decision.json').flag([-9, 9], groups='a'))"
    )
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout == "[False  True]\n", ran.stderr
