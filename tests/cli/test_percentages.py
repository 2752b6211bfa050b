"""A share on the command line may be written as a percentage."""

import pandas as pd
import pytest


@pytest.fixture(autouse=True)
def log(folder):
    rows = pd.DataFrame({"id": range(2000), "score": range(2000), "time": range(2000)})
    rows["label"] = ((rows.score > 1800) | (rows.score % 7 == 0)).astype(int)
    rows.to_csv("log.csv", index=False)
    rows.to_json("log.jsonl", orient="records", lines=True)


@pytest.mark.parametrize(
    ("command", "percentage", "share"),
    [
        ("threshold log.csv --max-fpr", "0.7%", "0.007"),
        ("threshold log.csv --min-precision", "90%", "0.9"),
        ("threshold log.csv --min-recall", "50%", "0.5"),
        ("threshold log.csv --auto-precision", "90%", "0.9"),
        ("eval log.csv --confidence", "90%", "0.9"),
        ("eval log.csv --prevalence", "1%", "0.01"),
        ("eval log.csv --negative-rate", "10%", "0.1"),
        ("check log.csv --min-ap", "30%", "0.3"),
        ("monitor log.jsonl --time time --maturity 1m --min-ap", "99%", "0.99"),
    ],
)
def test_a_percentage_is_the_same_as_its_share(cli, command, percentage, share):
    expected = cli(*command.split(), share).out
    assert expected
    assert cli(*command.split(), percentage).out == expected


@pytest.mark.parametrize(
    ("given", "words"), [("%", "0.9 or 90%"), ("few", "0.9 or 90%"), ("150%", "at most 1")]
)
def test_what_is_no_share_is_refused(cli, given, words):
    assert words in cli("threshold", "log.csv", "--max-fpr", given).err
