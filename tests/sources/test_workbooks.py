"""Excel workbooks: which sheet is read, its header, and its cells."""

import sys
from datetime import datetime, timedelta
from pathlib import Path

import openpyxl
import pytest

import streampr
from streampr import InputError, replay
from streampr.sources import untyped_rows
from tests.reference import assert_is_sklearn_curve
from tests.samples import LABELS, SCORES

HEADER = ["id", "label", "score"]
ROWS = [list(row) for row in zip(range(10), map(int, LABELS), map(float, SCORES), strict=True)]


@pytest.fixture(autouse=True)
def small_raw_batches(folder, monkeypatch):
    monkeypatch.setattr(untyped_rows, "RAW_BATCH_VALUES", 8)


def write(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save("a.xlsx")
    return "a.xlsx"


def test_the_header_is_found_below_a_title_and_beside_other_sheets():
    rows = [[None, *row] for row in [[], ["Run 7"], [], HEADER, *ROWS[:4], [], *ROWS[4:]]]
    write(notes=[["Made on Monday"]], log=rows, blank=[])
    Path("renamed").write_bytes(Path("a.xlsx").read_bytes())
    for source in ("a.xlsx", "a.xlsx#log", "renamed"):
        assert_is_sklearn_curve(replay(source).curve(), LABELS, SCORES)
    with pytest.raises(InputError, match=r'#log has no column "p".* "score".* sheets are "notes"'):
        replay("a.xlsx", score="p")
    with pytest.raises(InputError, match=r'no rows in "a\.xlsx#blank"'):
        replay("a.xlsx#blank")


def test_without_a_header_column_a_is_the_first():
    log = write(log=[[None, *row] for row in ROWS])
    assert_is_sklearn_curve(replay(log, header=False, label=3, score=4).curve(), LABELS, SCORES)


def test_one_of_several_sheets_has_to_be_named():
    write(train=[HEADER, *ROWS], test=[HEADER, *ROWS[:3]])
    with pytest.raises(InputError, match=r'several sheets .*"train", "test".* a\.xlsx#train'):
        replay("a.xlsx")
    assert replay(["a.xlsx#train", "a.xlsx#test"]).rows == 13
    with pytest.raises(InputError, match=r'no sheet "dev"\. Its sheets are "train", "test"'):
        replay("a.xlsx#dev")


def test_a_sheet_of_labels_is_joined_by_ids_that_are_numbers_or_text():
    scores = [["id", "score"], *([id, score] for id, _, score in ROWS)]
    truth = [["id", "label"], *([str(id), bool(label)] for id, label, _ in reversed(ROWS))]
    write(scores=scores, truth=truth)
    pr = replay("a.xlsx#scores", labels="a.xlsx#truth", id="id")
    assert_is_sklearn_curve(pr.curve(), LABELS, SCORES)


def test_a_state_knows_each_sheet_although_its_workbook_grows():
    monday = [["Monday"], HEADER, *ROWS]
    streampr.evaluate(write(monday=monday) + "#monday", save="state")
    write(monday=monday, tuesday=monday)
    assert streampr.evaluate(["state", "a.xlsx#tuesday"]).rows == 20
    assert streampr.evaluate(["state", "a.xlsx#monday"]).rows == 10
    write(monday=[*monday[:-1], [9, 1, 0.123]])
    with pytest.raises(InputError, match="has changed"):
        streampr.evaluate(["state", "a.xlsx#monday"])


def test_dates_and_numbers_that_were_typed_as_text():
    start = datetime(2026, 3, 1)
    rows = [
        [start + timedelta(hours=8 * id), label, str(score) if id % 2 else score]
        for id, label, score in ROWS
    ]
    log = write(log=[["t", "label", "score"], *rows])
    pr = replay(log, time="t", since="2026-03-02")
    assert_is_sklearn_curve(pr.curve(), LABELS[3:], SCORES[3:])


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ([10, 1, "#DIV/0!"], '"#DIV/0!" in column "score"'),
        ([10, 1, "#N/A"], "is missing"),
        ([10, 1, "=C3*2"], "is missing"),  # No program has computed it.
        ([10, None, 0.5], 'in column "label" is missing'),
        (["Total", 1, 4.5], "a row of totals"),
    ],
)
def test_a_bad_cell_is_reported_with_its_sheet_and_the_row_that_excel_shows(row, fault):
    with pytest.raises(InputError, match=f'^a.xlsx, sheet "log", row 14: .*{fault}'):
        replay(write(log=[[], HEADER, *ROWS, [], row]))


def test_a_damaged_workbook_is_refused():
    data = Path(write(log=[HEADER, *ROWS])).read_bytes()
    sheet = data.index(b"sheet1.xml") + 50
    old_format = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600)
    for damaged in (data[:-30], data[:sheet] + bytes(40) + data[sheet + 40 :], old_format):
        Path("a.xlsx").write_bytes(damaged)
        with pytest.raises(InputError, match=r"^a\.xlsx cannot be read"):
            replay("a.xlsx")


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(InputError, match=r'extra "excel".*pip install python-calamine'):
        replay(write(log=[HEADER, *ROWS]))
