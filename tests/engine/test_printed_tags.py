"""Lists of tags in a text file give the same figures however they were printed."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from streampr import Log, evaluate
from streampr.columns.tag_text import split_into_tags

TAGS = ["café", "it's", "sea bird", "\N{CAT FACE}", "a\\b"]
PRINTERS = {
    "json": json.dumps,
    "spaced": lambda tags: f"[ {json.dumps(tags, ensure_ascii=False)[1:-1]} ]",
    "list": str,
    "tuple": lambda tags: str(tuple(tags)),
    "array": lambda tags: str(np.array(tags)),
    "scalars": lambda tags: "[" + ", ".join(f"np.str_({tag!r})" for tag in tags) + "]",
}


@pytest.mark.parametrize("printer", PRINTERS)
def test_printed_lists_of_tags_give_the_figures_of_scikit_learn(tmp_path, printer):
    rng = np.random.default_rng(0)
    has_tag = rng.random((60, len(TAGS))) < 0.4
    scores = has_tag * 0.4 + rng.random(has_tag.shape)
    frame = pd.DataFrame(scores).add_prefix("s")
    frame["label"] = [PRINTERS[printer](np.array(TAGS)[row].tolist()) for row in has_tag]
    frame.to_csv(tmp_path / "log.csv", index=False)

    columns = {tag: f"s{index}" for index, tag in enumerate(TAGS)}
    log = Log(tmp_path / "log.csv", quoting="double")  # Backslashes would leave that in doubt.
    result = evaluate(log, label="label", class_scores=columns, multilabel=True)
    figures = [result.classes[tag].average_precision for tag in TAGS]
    assert figures == pytest.approx(average_precision_score(has_tag, scores, average=None))


@pytest.mark.parametrize(
    ("cell", "tags"),
    [
        ("['a', 1]", ["a", "1"]),
        ("[1, 'a']", ["1", "a"]),
        ("[ True False]", ["True", "False"]),
        ("[np.True_, np.int64(-1)]", ["True", "-1"]),
        ("[-1  2]", ["-1", "2"]),
        ("(1, 2)", ["1", "2"]),
        ("['a (b), c']", ["a (b), c"]),
        ("(unknown)", ["(unknown)"]),
        ("(a) b|c (d)", ["(a) b", "c (d)"]),
        ("rock, 'n' roll", ["rock", "'n' roll"]),
        ("1 - 5", ["1 - 5"]),
        (r"['C:\data']", [r"C:\data"]),
        (r'["\ud83d"]', [r"\ud83d"]),
        ("[]", []),
    ],
)
def test_a_cell_has_the_tags_that_were_printed_in_it(cell, tags):
    assert split_into_tags(cell) == tags
