"""Decisions that earlier formats stored. The files are frozen, and are never written again."""

import json
from pathlib import Path

import pytest

from streampr import Decision, check
from tests.classes import animals
from tests.decisions import three_models

FORMAT_1 = Path(__file__).parent / "decision-1"


@pytest.mark.parametrize("name", ["groups.json", "classes.json"])
def test_format_1_opens_whole(name):
    stored = json.loads((FORMAT_1 / name).read_text())
    opened = Decision.load(FORMAT_1 / name).to_dict()
    assert opened | {"format_version": 1} == stored


def test_format_1_applies_its_groups_and_its_review_band():
    decision = Decision.load(FORMAT_1 / "groups.json")
    groups = {"shop": ["b", "b", "c", "c", "z"], "amount": [19, 20, 19, 20, 19]}
    assert decision.flag([1.9] * 5, groups=groups).tolist() == [False, True, True, False, False]
    assert decision.flag([2.1] * 5, groups=groups).tolist() == [False, True, True, True, True]
    unseen = decision.flag_auto([2.4] * 5, groups=groups)
    assert unseen.tolist() == [False, True, True, False, True]
    log = three_models(8000).rename(columns={"new": "p"})
    assert check(log[log.shop.isin(["b", "c"])], decision=decision)


def test_format_1_applies_its_classes():
    decision = Decision.load(FORMAT_1 / "classes.json")
    assert decision.flag([0.3101, 0.41, 0.8]).tolist() == [True, False, True]
    assert check(animals(), decision=decision)
