"""Small delimited files share a parse, and each is still read as if it were alone."""

import gzip
from pathlib import Path

import numpy as np
import pytest

from streampr import InputError, evaluate, replay
from streampr.sources import small_files
from streampr.sources.text import block_parser
from tests.reference import assert_is_sklearn_curve
from tests.samples import model

ROWS = 5
"""In each file."""
PLAIN = "label,score\n1,0.9\n0,0.1\n"


def write(*contents):
    Path("logs").mkdir()
    for number, content in enumerate(contents):
        data = content.encode() if isinstance(content, str) else content
        Path(f"logs/{number:03}.csv").write_bytes(data)
    return "logs"


def lines(rows, form):
    return "".join(form.format(label=label, score=score) for label, score in rows)


def plain(rows):
    return "label,score\n" + lines(rows, "{label},{score}\n")


FORMS = [
    plain,
    lambda rows: "score,label\n" + lines(rows, "{score},{label}\n"),
    lambda rows: "label,score\n" + lines(rows, "{label},{score},\n"),
    lambda rows: "label,score\n" + lines(rows, "{label},{score}\n\n"),
    lambda rows: "label,score\n" + lines(rows, "\n{label},{score}\n"),
    lambda rows: "label,score\n" + lines(rows, '"{label}","{score}"\r\n'),
    lambda rows: "label;score\n" + lines(rows, "{label};{score}\n").replace(".", ","),
    lambda rows: "label,score,note\n" + lines(rows, '{label},{score},"a\nb"\n'),
    lambda rows: "label  score\n" + lines(rows, "{label}   {score}\n"),
    lambda rows: lines(rows, '{{"label": {label}, "score": {score}}}\n'),
    lambda rows: "Monday's export\n" + plain(rows),
    lambda rows: plain(rows[:2]) + plain(rows[2:]),
    lambda rows: plain(rows) + "# the end\n",
    lambda rows: plain(rows).rstrip(),
    lambda rows: plain(rows).encode("utf-16"),
    lambda rows: gzip.compress(plain(rows).encode()),
]


@pytest.mark.parametrize("threads", [1, 3])
def test_each_file_is_read_by_its_own_header_layout_and_encoding(folder, threads):
    forms = np.random.default_rng(0).choice(FORMS, 100).repeat(3)
    labels, scores = model(ROWS * len(forms), 0.3)
    scores = scores.astype(float).round(4)
    rows = list(zip(labels.astype(int).tolist(), scores.tolist(), strict=True))
    logs = write(*(form(rows[ROWS * at : ROWS * (at + 1)]) for at, form in enumerate(forms)))
    assert_is_sklearn_curve(replay(logs, threads=threads).curve(), labels, scores)


def test_files_that_are_alike_share_one_parse(folder, monkeypatch):
    calls = []
    read_csv = block_parser.csv.read_csv
    monkeypatch.setattr(small_files, "_BUNDLE_FILES", 10)
    monkeypatch.setattr(block_parser.csv, "read_csv", lambda *a: calls.append(a) or read_csv(*a))
    assert replay(write(*[PLAIN] * 31)).rows == 62
    assert len(calls) == 1 + 3  # The first file settles the columns.


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN + "0,high\n", "line 4: score"),
        (PLAIN + "\n\n2,0.5\n", "line 6: label"),
        (PLAIN + "0,0.5,7\n", "line 4: expected 2 fields"),
        ("label,score\n1\n", "line 2: expected 2 fields"),
        (PLAIN + '0,"0.5\n', "line 4: a quote opens"),
        (PLAIN + "Total,1.0\n", "line 4: this looks like a row of totals"),
        ("label,other\n1,0.5\n", "has no column"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-12], "cannot be read"),
    ],
)
@pytest.mark.parametrize("ask", [replay, evaluate])
def test_the_first_fault_is_raised_with_its_file_and_line(folder, ask, content, message):
    logs = write(PLAIN, PLAIN + "\n", content, PLAIN, 'label,score\n1,0.5"\n', "no,columns\n1,2\n")
    with pytest.raises(InputError, match=rf"002\.csv,? {message}"):
        ask(logs)


def test_a_decimal_point_in_one_file_says_nothing_of_the_next(folder):
    with_point = 'label,score,weight\n1,0.5,"1,200"\n0,0.25,1\n'
    without_point = 'label,score,weight\n1,5,"1,200"\n0,2,1\n'
    logs = write(with_point, with_point, with_point, without_point)
    assert evaluate("logs/00[012].csv", weight="weight").positives == 3 * 1200
    with pytest.raises(InputError, match=r"003\.csv, line 2: .* decimal mark or a thousands mark"):
        evaluate(logs, weight="weight")


def test_each_file_keeps_the_keys_of_its_folders(folder):
    for day in range(1, 6):
        Path(f"logs/day={day}").mkdir(parents=True)
        Path(f"logs/day={day}/rows.csv").write_text(PLAIN + "0,0.3\n" * day)
    groups = replay("logs", by="day", where="day != 3")
    assert {day: group.rows for day, group in groups.items()} == {1: 3, 2: 4, 4: 6, 5: 7}


def test_a_state_knows_the_rows_of_each_file(folder):
    pr = replay(write(*(PLAIN + "1,0.3\n\n" * extra for extra in range(6))))
    counts = [(file.rows.total, file.rows.positives) for file in pr.origin.files]
    assert sorted(counts) == [(2 + extra, 1 + extra) for extra in range(6)]


def test_a_file_from_the_middle_of_a_shared_parse_keeps_its_own_text(folder):
    dollars = 'label,score\n1,"$0.90"\n0,"$0.10"\n'
    logs = write(*[dollars] * 20, dollars.replace("$0.10", "€0.10"))
    with pytest.raises(InputError, match=r"(?s)020\.csv.*€0\.10"):
        replay(logs, threads=1)
