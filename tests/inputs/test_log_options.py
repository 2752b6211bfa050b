"""A log's options as typed values."""

import pytest

from streampr import InputError, Log
from streampr.inputs import label_sources, log_options
from streampr.inputs.label_sources import LabelsById, LabelsByPosition, LabelsInLog, ListedPositives
from streampr.options import LOG_OPTIONS


def test_every_option_has_one_typed_home():
    homes = [
        log_options.ColumnNames,
        log_options.LabelMeaning,
        log_options.RowFilter,
        log_options.GroupBy,
        log_options.FileFormat,
        log_options.Resources,
        label_sources.label_source,
    ]
    housed = [name for home in homes for name in log_options.parameters_of(home)]
    assert sorted(housed) == sorted(LOG_OPTIONS)


def test_the_forms_of_an_option_are_held_as_one():
    assert Log("a", by="x,2").groups == Log("a", by=["x", 2]).groups
    assert Log("a", where="x > 1").filter == Log("a", where=["x > 1"]).filter
    assert Log("a", score=2, weight=3).columns == Log("a", score="2", weight="3").columns


def test_only_memory_tells_none_from_its_default():
    assert Log("a").resources.memory == "1GB"
    assert Log("a", memory=None).resources.memory is None
    assert Log("a", score=None, by=None) == Log("a")


@pytest.mark.parametrize(
    ("options", "source"),
    [
        ({}, LabelsInLog((), None)),
        ({"labels": "b", "id": "q,doc"}, LabelsById("b", ("q", "doc"), None)),
        ({"labels": "b", "by_position": True}, LabelsByPosition("b")),
        ({"positives": "b", "id": 1, "unmatched": "skip"}, ListedPositives("b", ("1",), "skip")),
    ],
)
def test_the_options_of_a_join_name_one_source_of_labels(options, source):
    assert Log("a", **options).label_source == source


def test_a_join_may_be_completed_by_a_later_call():
    half = Log("a", labels="b")
    assert Log(half, id="id").label_source == LabelsById("b", ("id",), None)
    with pytest.raises(InputError, match="A join takes a log of labels"):
        _ = half.label_source


def test_a_log_tells_its_user_each_option():
    log = Log(Log("log.csv", missing="skip"), by="shop")
    assert (log.options["missing"], log.options["by"], log.options["header"]) == (
        "skip",
        "shop",
        True,
    )
