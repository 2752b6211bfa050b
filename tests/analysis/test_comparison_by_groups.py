"""Comparisons by many groups, where some rows have no label."""

import numpy as np
import pandas as pd
import pytest

from streampr import compare

pytestmark = pytest.mark.filterwarnings("ignore:(Predictions without|In \\d+ of the groups)")
_rng = np.random.default_rng(0)
LOG = pd.DataFrame({"id": np.arange(3000), "label": _rng.random(3000) < 0.3})
LOG["old"], LOG["new"] = (_rng.random((2, 3000)) + LOG.label.to_numpy() / 2).round(3)
LOG["shop"] = _rng.integers(80, size=3000)
KNOWN = _rng.random(3000) < 0.7
GAPS = LOG.assign(label=LOG.label.astype(float).where(KNOWN))
MODELS = {"scores": ["old", "new"], "by": "shop"}


def test_each_group_gets_its_own_thresholds_when_a_budget_counts_unlabelled_rows():
    log = GAPS[:400]  # Some of its groups have no unlabelled row.
    result = compare(log, max_flagged=2, missing="skip", **MODELS)
    for shop, rows in log.groupby("shop").label.count().items():
        assert result.groups[shop].models["old"].choice.rows == rows


def test_a_comparison_by_groups_counts_the_rows_that_a_join_has_skipped():
    labels = LOG.loc[KNOWN, ["id", "label"]]
    result = compare(LOG.drop(columns="label"), labels=labels, id="id", unlabelled="skip", **MODELS)
    assert result.skipped == (~KNOWN).sum()


def test_no_model_is_better_by_rounding_when_both_flag_every_row():
    result = compare(GAPS[:800], max_flagged=800, missing="skip", **MODELS)
    assert {group.better for group in result.groups.values()} == {None}
