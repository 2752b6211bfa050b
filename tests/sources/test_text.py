"""Text files as people and programs save them give the clean file's result, or a clear message."""

import csv
import io
import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streampr import ExactPR, InputError, Log, replay
from streampr.sources.text import blocks as text
from tests.reference import assert_is_sklearn_curve

LABELS, SCORES = [1, 0, 1, 0], [0.75, 0.5, 0.00001, 1234.5]
CLEAN = "id,label,score,note\n1,1,0.75,café\n2,0,0.5,b\n3,1,0.00001,c\n4,0,1234.5,d\n"
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
RECORDS = [{"label": y, "score": s, "note": "café"} for y, s in zip(LABELS, SCORES, strict=True)]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
SPLIT = {"columns": ["label", "score"], "data": list(zip(LABELS, SCORES, strict=True))}


def labelled(*spellings):
    return "label,score\n" + "".join(f"{y},{s}\n" for y, s in zip(spellings, SCORES, strict=True))


def scored(*spellings):
    return "label\tscore\n" + "".join(f"{y}\t{s}\n" for y, s in zip(LABELS, spellings, strict=True))


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", " | "),
    "decimal commas": GERMAN,
    "quoted decimal commas": 'label,score\n1,"0,75"\n0,"0,5"\n1,"1,0E-05"\n0,"1234,5"\n',
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "percentages": scored("75%", "50.0 %", "0.001%", "123450%"),
    "dollars": scored("$0.75", " $ 0.50 ", "+$0.00001", "$1,234.50"),
    "euros": scored("0,75 €", "0,5€", "0,00001", "1.234,50\u00a0€"),
    "exponents": scored("7.5e-1", "+.5", "1E-05", "1.2345E+03"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "bom": labelled(*LABELS).encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without bom": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "title": "Labels, scores and notes\n\n" + CLEAN,
    "padded title": "Export,,,\nDate,2026-01-01,,\n,,,\n" + CLEAN,
    "unclosed quote in title": '"Model 7\n' + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "comments": "# made by a job\n# columns: id, label, score\n" + CLEAN + "# done\n",
    "commented header": "# " + CLEAN,
    "fence": f"```csv\n{CLEAN}```\n",
    "blank lines": "\n\n" + CLEAN.replace("\n", "\n\n  \n"),
    "separator rows": CLEAN.replace("b\n", "b\n,,,\n") + ", , ,\n",
    "separator after every line": CLEAN.replace("\n", ",\n"),
    "separator after rows only": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "separator after header only": HEADER + ",\n" + BODY,
    "unnamed index": CLEAN.removeprefix("id"),
    "spaces and case": CLEAN.upper().replace(",", " , "),
    "all quoted": '"' + CLEAN.rstrip().replace(",", '","').replace("\n", '"\n"') + '"\n',
    "space before quote": CLEAN.replace(",b", ', "b, and more"'),
    "quoted newline": CLEAN.replace(",b", ',"b\n9,1,0.9,""x""\n"'),
    "newline in header": CLEAN.replace("id", '"row\nnumber"'),
    "stray quotes": CLEAN.replace(",b", ',5" disk').replace(",c\n", ',"Hi" she said\n'),
    "control codes": CLEAN.replace(",b", ",\x1b[31mb\0\x0c\u2028"),
    "joined files": CLEAN.replace("b\n", f"b\n\ufeff{HEADER}\n"),
    "ids that start as comments do": re.sub(
        r"(?m)^(?=.)", "#", CLEAN.replace("b\n", f"b\n{HEADER}\n")
    ),
    "header repeated otherwise": CLEAN.replace("b\n", "b\n# ID,Label,SCORE,Note\n"),
    "true and false": labelled("TRUE", "FALSE", "True", "false"),
    "yes and no": labelled("yes", "No", " YES", "no "),
    "letters": labelled("t", "f", "Y", "N"),
    "float labels": labelled("1.0", "0.0", "1", "0e0"),
    "signed labels": labelled("+1", "-1", "1", "-1.0"),
    "starred as by Weka": scored("*0.75", "0.5", "0.00001", "*1234.5"),
    **{
        f"R's row names after {mark!r}": f'"label"{mark}"score"\n'
        + "".join(f'"r{n}"{mark}{LABELS[n]}{mark}{SCORES[n]}\n' for n in range(4))
        for mark in "\t, "
    },
    "json": LINES,
    "json utf-16 crlf": LINES.replace("\n", "\r\n").encode("utf-16"),
    "json with comment and blanks": "// export\n" + LINES.replace("\n", "\n \n"),
    "indented json array": json.dumps(RECORDS, indent=1),
    "json of changing types": LINES.replace('"label": 1', '"label": true', 1).replace(
        "0.5", '"0.5"'
    ),
    "json with a late field": LINES.replace("1234.5", '1234.5, "more": [{}]'),
    "json array": json.dumps(RECORDS),
    "json in capitals": LINES.upper(),
    "runs of spaces": "A title\n  " + CLEAN.replace(",", "   ").replace("\n", " \n "),
    "spaces and tabs": CLEAN.replace(",", " \t").replace(" \tscore", " score"),
    "spaces with quotes": CLEAN.replace(",", "  ").replace(" b", ' "b  and c"'),
    "as pandas prints it": pd.DataFrame(RECORDS).to_string(),
    "quotes after backslashes": CLEAN.replace(",b", r',"say \"hi\", ok"'),
    **{
        f"json by {orient}, indent {indent}": pd.DataFrame(RECORDS).to_json(
            orient=orient, indent=indent
        )
        for orient in ("split", "records", "index", "columns", "table")
        for indent in (0, 2)
    },
    "json of MLflow": json.dumps({"dataframe_split": SPLIT}),
    "json of lists": json.dumps({"label": LABELS, "score": SCORES, "names": ["no", "yes"], "v": 2}),
    "json with a header row": json.dumps([SPLIT["columns"], *SPLIT["data"]]),
    "json under a key": json.dumps({"label": "run", "score": 0.8, "out": {"rows": RECORDS}}),
    "json objects as jq prints them": "".join(json.dumps(each, indent=1) for each in RECORDS),
    "json in a fence": f"```json\n{json.dumps(SPLIT, indent=0)}\n```\n",
}


@pytest.fixture(params=["one block", "a block for each line"])
def read(request, folder, monkeypatch):
    def split(*arguments, blocks=text.blocks):
        for first, block in blocks(*arguments):
            head = re.match(r"(?si)(?:.*?\n)??[^#\n]*score\b.*?\n|.*", block)[0]
            if "r0" in block or "  score" in head or '"' in head[:15].replace('{"', ""):
                head = block  # Row names and documents are told from more than the header.
            yield text.Block(first, head)
            later = enumerate(text.lines_of(block[len(head) :]), first + head.count("\n"))
            yield from map(text.Block._make, later)

    if request.param != "one block":
        monkeypatch.setattr(text, "blocks", split)

    def replayed(content, label=None, score=None, weight=None, into=None, **options):
        (folder / "log").write_bytes(content.encode() if isinstance(content, str) else content)
        return replay(Log("log", **options), label=label, score=score, weight=weight, into=into)

    return replayed


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_an_ordinary_file_gives_the_clean_result(read, content):
    pr = read(content)
    assert_is_sklearn_curve(pr.curve(), LABELS, SCORES)
    assert pr.skipped == 0


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (BODY, {"header": False, "label": 2, "score": "3"}),
        ("# x\n" + GERMAN.split("\n", 1)[1], {"header": False, "label": 2, "score": 3}),
        (re.sub(r"(?m)^(?=[12])", "#", BODY), {"header": False, "label": 2, "score": 3}),
        (re.sub(r"(?m)^(?=.)", "a|", BODY), {"header": False, "label": 2, "score": 3}),
        (CLEAN.replace(",b", ',"b').replace(",d", ',d"'), {"quoting": "none"}),
        (CLEAN.replace(",b", r',"say \"hi\", ok"'), {"quoting": "backslash"}),
        (CLEAN.replace(",b", ',"say \\"hi\n\\", ok"'), {"quoting": "backslash"}),
        (BODY.replace(",", "  \t "), {"header": False, "label": 2, "score": 3}),
        (CLEAN, {"header": False, "delimiter": ":", "label": "label"}),
        (json.dumps(SPLIT["data"], indent=1), {"label": 1, "score": 2}),
        (json.dumps({"a": RECORDS[:2], "b": RECORDS}), {"label": "b.label", "score": "b.score"}),
        (LINES.replace("\n", "\n\n"), {"decimal": ","}),
        (CLEAN.replace(",", ":"), {"delimiter": ":"}),
        ("# " + CLEAN.replace(",", "  "), {"delimiter": " "}),
        (CLEAN.replace(",", "\t"), {"delimiter": "\\t"}),
        (CLEAN.encode("utf-32"), {"encoding": "utf-32"}),
        (
            CLEAN.replace("score", "Sûreté").encode("cp1252"),
            {"score": "su\u0302reté", "encoding": "cp1252"},
        ),
        (CLEAN.replace("score", "proba[1]"), {"score": "proba[1]"}),
        (CLEAN.replace("note", "Score"), {"score": "score"}),
        (CLEAN.replace("label", "Y True").replace("score", "y_pred_proba"), {}),
        (CLEAN.replace("id", "y_pred"), {}),
        (CLEAN.replace("score", "Fraud Risk"), {"score": "fraud_risk"}),
    ],
)
def test_options_and_names_settle_the_rest(read, content, options):
    assert_is_sklearn_curve(read(content, **options).curve(), LABELS, SCORES)


@pytest.mark.parametrize("null", ["", " ", "NA", "N/A", "NaN", "null", "None", "?", "#N/A", "\\N"])
@pytest.mark.parametrize("row", ["5,{},0.3,e\n", "5,1,{},e\n", "5,{0},{0},e\n"])
def test_a_missing_value_is_an_error_or_is_skipped_and_counted(read, row, null):
    content = CLEAN + row.format(null)
    remedy = 'unlabelled="skip"' if row.startswith("5,{") else 'missing="skip"'
    with pytest.raises(InputError, match=f"log, line 6: .* is missing.*{remedy}"):
        read(content, into=ExactPR(pos_label=1))
    pr = read(content, missing="skip")
    assert_is_sklearn_curve(pr.curve(), LABELS, SCORES)
    assert pr.skipped == 1


def test_a_json_field_may_be_absent_for_a_long_while(read):
    pr = read(
        '{"score": 0.1}\n' * 300 + '{"score": 0.2, "y": null}\n' + LINES, "label", unlabelled="skip"
    )
    assert (pr.rows, pr.skipped) == (4, 301)
    with pytest.raises(InputError, match='Did you mean "label"'):
        read(LINES, "lable", missing="skip")


@pytest.mark.parametrize("first", ["", '{"label": "NA", "pred": 3}\n'])
def test_json_fields_may_be_nested(read, first):
    records = [{"label": r["label"], "pred": {"proba": [0, r["score"]]}} for r in RECORDS]
    records += [{"label": 1, "pred": {"proba": [0.5]}}, {"label": 1, "pred": None}]
    content = first + "\n".join(map(json.dumps, records))
    pr = read(content, score="pred.proba[1]", missing="skip")
    assert_is_sklearn_curve(pr.curve(), LABELS, SCORES)
    assert pr.skipped == 2 + bool(first)


def test_a_key_of_a_json_object_may_be_written_as_an_index(read):
    content = "".join(json.dumps(r | {"p": {1: r["score"]}}) + "\n" for r in RECORDS)
    assert_is_sklearn_curve(read(content, score="p[1]").curve(), LABELS, SCORES)


def test_an_ignored_row_may_hold_anything(read):
    pr = read(CLEAN + "5,Tie,#DIV/0!,e\n", into=ExactPR(ignore_label="tie"))
    assert (pr.rows, pr.skipped) == (4, 1)


def test_a_class_may_be_called_none_if_it_is_named(read):
    pr = read(labelled("None", "crack", "none", "dent"), into=ExactPR(pos_label="None"))
    assert_is_sklearn_curve(pr.curve(), LABELS, SCORES)
    content = labelled("fraud", "none", "fraud", "None")
    with pytest.raises(InputError, match="null_labels="):
        read(content, into=ExactPR(pos_label="fraud"))
    with pytest.raises(InputError, match="Every label is positive"):
        read(content, into=ExactPR(pos_label="fraud"), missing="skip")
    pr = read(content, into=ExactPR(pos_label="fraud"), null_labels=["NA"])
    assert_is_sklearn_curve(pr.curve(), LABELS, SCORES)


def test_a_class_may_be_called_total(folder):
    (folder / "log").write_text(labelled("partial", "total", "partial", "total"))
    assert_is_sklearn_curve(
        replay("log", into=ExactPR(pos_label="partial")).curve(), LABELS, SCORES
    )


def test_an_ambiguous_mark_is_settled_by_the_option_or_by_another_column(read):
    content = "label;score\n1;1,234\n0;987\n"
    assert read(content, decimal=",").curve().thresholds.tolist() == [987, 1.234]
    assert read(content, decimal=".").curve().thresholds.tolist() == [1234, 987]
    assert read("label;score;w\n1;0,5;1.500\n", weight="w").curve().positives == 1500


def test_money_shows_its_own_decimal_mark(read):
    content = "label\tscore\tw\n1\t0.9\t1.200 €\n"
    with pytest.raises(InputError, match="decimal mark or a thousands mark"):
        read(content, weight="w")
    assert read(content, weight="w", decimal=".").curve().positives == 1.2
    assert read(content + "1\t0.8\t0,50 €\n", weight="w").curve().positives == 1200.5
    assert read(content + "1\t0.8\t0.50 €\n", weight="w").curve().positives == 1.7
    assert read(content.replace("0.9", "0,9"), weight="w").curve().positives == 1200


def test_files_in_different_currencies_are_refused(folder):
    for name, amount in {"a": "$100", "b": "$5", "c": "¥500"}.items():
        (folder / name).write_text(f"label,score,w\n1,0.9,{amount}\n", "utf-8-sig")
    assert replay(["a", "b"], weight="w").curve().positives == 105
    with pytest.raises(InputError, match=r"c, line 2: .* is not in \$"):
        replay(["a", "b", "c"], weight="w")


@pytest.mark.parametrize(
    ("cells", "keys"),
    [
        ([r'"5\" disk"', r"C:\temp", r'"a\\b, \"c\""'], ['5" disk', r"C:\temp", r'a\b, "c"']),
        ([r'"C:\"', r'"\\host"', r'"say ""\""x"'], ["C:\\", r"\\host", r'say "\"x']),
    ],
)
def test_a_backslash_escapes_a_quote_only_where_nothing_else_is_well_formed(folder, cells, keys):
    (folder / "log").write_text("key,label,score\n" + "".join(f"{c},1,0.5\n" for c in cells))
    assert set(replay("log", by="key")) == set(keys)


@pytest.mark.parametrize(
    ("form", "name"),
    [
        ("[0.5, {}]", "p[1]"),
        ("[0.5  {} ]", "p[1]"),
        ("{{0.5,{}}}", "p[1]"),
        ("[np.float32(0.5), np.float32({})]", "p[1]"),
        ("{{0: 0.5, 1: {}}}", "p[1]"),
        ('{{"0": null, "1": {}}}', "p[1]"),
        ("[{{'label': 'spam', 'score': {}}}]", "p[0].score"),
        ('{{"a b": {}}}', "p['a b']"),
        ("(3,[1],[{}])", "p[1]"),
    ],
)
def test_a_score_inside_a_cell(read, form, name):
    frame = pd.DataFrame({"label": [*LABELS, 1], "p": [*map(form.format, SCORES), None]})
    pr = read(frame.to_csv(), score=name, missing="skip")
    assert_is_sklearn_curve(pr.curve(), LABELS, SCORES)
    assert pr.skipped == 1


@pytest.mark.parametrize("cell", ["0.5", "[0.1 0.2 ... 0.9]", "[[1], [2]]", "[0.1, 0.9"])
def test_a_cell_that_has_no_such_value_is_refused(read, cell):
    with pytest.raises(InputError, match=r'line 2: score .* in column "p\[1\]"'):
        read(f"label\tp\n1\t{cell}\n", score="p[1]")


def test_infinite_scores_are_read(read):
    curve = read(scored("inf", "-Infinity", " INF", "\u22121")).curve()
    assert curve.thresholds.tolist() == [np.inf, -1, -np.inf]


FAULTS = [
    (CLEAN + "5,0.5,0.3,e\n", 'line 6: label 0.5 in column "label" is neither 0 nor 1'),
    ("Title\n\n" + CLEAN.replace(",b", ',"b\n\nb"') + "\n5,2,0.3,e\n", "line 11: label 2"),
    (CLEAN + "5,-1,0.3,e\n", "line 6: .*both 0 and -1"),
    (CLEAN + "5,1,high,e\n", 'line 6: score "high" in column "score" is not a number'),
    (CLEAN + '5,1,"0,3",e\n', 'line 6: score "0,3"'),
    (scored("1", "$2", "$3", "4 €"), r'line 5: score "4 €" .* is not in \$.*one currency'),
    (scored("1", "$2", "$3€", "4"), "line 4: .* is not a number"),
    (scored("1", "$2", "$", "4"), "line 4: .* is not a number"),
    (GERMAN + "5;1;0.3;e\n", 'line 6: score "0.3"'),
    (CLEAN + "5,1,9007199254740993,e\n", "line 6: .*float64"),
    (CLEAN + "5,1,0.", "line 6: expected 4 fields and found 3.*truncated"),
    (CLEAN + "5,1,0,3,e\n", "line 6: expected 4 fields and found 5"),
    (CLEAN.replace(",b", ',"b'), "line 3: a quote opens"),
    (CLEAN.replace(",b", ',"b').replace(",d", ',"d" e'), "line 3: a quote opens"),
    ("id,label,score\n1,1,0,9\n2,0,0,8\n", "line 2: expected 3 fields and found 4"),
    ("label;score\n1;1,234\n0;987\n", "line 2: .*decimal mark or a thousands mark"),
    ("9,1,0.2,z\n" + CLEAN, "line 1: this looks like a row of data"),
    (BODY, "no column with a customary name for the label.*header=False"),
    (CLEAN.replace(",", ":"), "delimiter="),
    ("fraud,risk\n1,0.9\n", "for the label or the score.* with `label=` and `score=`"),
    (CLEAN.replace("score", "y_pred"), 'for the score. Its columns are "id", "label", "y_pred"'),
    (CLEAN.replace("note", "prob"), 'several columns that could be the score: "score", "prob"'),
    ("label,score\n1,1\n0,0\n1,0\n", "only 0 and 1, like hard predictions"),
    (CLEAN.replace("label,score", "score,label"), "look swapped"),
    (HEADER, 'no rows in "log"'),
    ("", 'no rows in "log"'),
    (" \n\n", 'no rows in "log"'),
    (bytes(range(256)) * 9, "not Parquet, Arrow, CSV or JSON Lines"),
    (b"PK\3\4 and so on", "Excel workbook"),
    (LINES + '{"label": 1, "sco', "line 5: the line is not valid JSON"),
    (LINES + "null\n", "line 5: the line is not a JSON object"),
    (LINES + '\n{"label": 1}\n', 'line 6: score null in column "score" is missing'),
    (LINES + '{"label": 1, "score": NaN}\n', "line 5: score .* is missing"),
    (LINES + '{"label": 1, "score": [0.5]}\n', "line 5: score holds a list"),
    (LINES + '{"label": 1, "score": 9007199254740993}\n', "line 5: .*float64"),
    (json.dumps(RECORDS, indent=1)[:-2], "the document is not valid JSON.*truncated"),
    (json.dumps({"train": RECORDS, "test": RECORDS}), 'several tables .*"train", "test"'),
    (json.dumps({"columns": ["label", "score"], "data": [[1, 0.5], [0]]}), "record 2: expected 2"),
    (json.dumps({"runs": [{"fraud": 1, "risk": 0.5}]}), 'Its columns are "fraud", "risk"'),
    (scored("1.200 €", "2.500 €", "900 €", "1 €"), "line 2: .*decimal mark or a thousands mark"),
    ("label;score\n1;1.200\n0;2.500\n", "line 2: .*decimal mark or a thousands mark"),
    ('label,score\n"a\\\\b,c",0.5\n', 'line 2: .*may or may not be escapes.*quoting="double"'),
    ('{"label": 1, "top": [{"score": 0.9}, {"score": 0.1}]}\n' * 2, "no column .* for the score"),
    ("label score note\n1 0.5 a\n0 0.2 b c\n", "line 3: expected 3 fields and found 4"),
    (json.dumps([*RECORDS, {"label": 2, "score": 0}]), "record 5: label 2"),
    (CLEAN + "Total,1,1235.75,\n# exported\n", "line 6: this looks like a row of totals"),
    ("amount,label,score,note\n900,1,0.9,\n1,001,0,0.2,\n", "line 3: expected 4 fields"),
    ('text\tlabel\tscore\n"Great\t1\t0.9\nbad\t0\t0.8\n15"\t0\t0.2\n', 'line 2: .*quoting="none"'),
    (CLEAN.replace(",b", ',"say \\"hi\n\\", ok"'), 'line 4: .*quoting="backslash"'),
]


@pytest.mark.parametrize(("content", "message"), FAULTS)
def test_a_fault_is_named_and_nothing_is_counted(read, content, message):
    pr = ExactPR()
    with pytest.raises(InputError, match=message):
        read(content, into=pr)
    assert pr.rows == 0


@pytest.mark.parametrize(
    ("content", "score", "message"),
    [
        ("A title\n" + CLEAN, "scroe", 'no column "scroe". Did you mean "score"?'),
        (CLEAN.replace("note", "score"), "score", '2 columns named "score"'),
        (CLEAN, "label", "both label and score"),
        ('{"label": 1, "p": [0.5, 0.5]}', "p", r'holds lists.*"p\[1\]"'),
    ],
)
def test_a_wrong_name_gets_help(read, content, score, message):
    with pytest.raises(InputError, match=message):
        read(content, score=score)


def test_a_label_that_does_not_decode_is_not_taken_for_a_negative(folder):
    content = ("label,score\n" + "ok,0.5\n" * 10_000 + "défaut,0.9\n").encode("cp1252")
    (folder / "log").write_bytes(content)
    with pytest.raises(InputError, match=r"line 10002: .*did not decode.*encoding="):
        replay("log", into=ExactPR(pos_label="défaut"))
    pr = replay(Log("log", encoding="cp1252"), into=ExactPR(pos_label="défaut"))
    assert pr.curve().positives == 1


def test_lines_are_counted_across_blocks(folder):
    (folder / "log").write_text(HEADER + "\n" + '1,1,0.5,"a\nb"\n' * 400_000 + "2,1,x,c\n")
    with pytest.raises(InputError, match="line 800002: "):
        replay("log")


def test_a_line_beyond_the_limit_is_refused(folder):
    (folder / "long.csv").write_text(CLEAN + "5,1,0.5," + "x" * (text.MAX_LINE - 9) + "\n")
    assert replay("long.csv").rows == 5
    (folder / "long.csv").write_text(CLEAN + "x" * (text.MAX_LINE + text.BLOCK))
    with pytest.raises(InputError, match="line 6: the line is longer than the limit"):
        replay("long.csv")


notes = st.text(' ,;\t"\n#a1', max_size=6)


@given(
    st.lists(st.tuples(notes, st.booleans(), st.floats(allow_nan=False), notes), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
)
def test_whatever_the_csv_module_writes_is_read_back(read, rows, delimiter, quoting):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
    writer.writerows([("before", "label", "score", "after"), *rows])
    _, labels, scores, _ = zip(*rows, strict=True)
    assert_is_sklearn_curve(read(file.getvalue(), score="score").curve(), labels, scores)


@pytest.mark.parametrize(
    ("encoding", "cities"),
    [
        ("cp1251", ["Москва", "Казань"]),
        ("cp1252", ["Zürich", "Köln"]),
        ("cp1253", ["Αθήνα", "Θεσσαλονίκη"]),
        ("gb18030", ["上海", "北京"]),
    ],
)
def test_text_in_an_older_encoding_is_read_only_if_that_is_named(folder, encoding, cities):
    rows = "{},1,0.9\n{},0,0.2\n".format(*cities) * 3
    (folder / "log").write_text("city,label,score\n" + rows, encoding)
    with pytest.raises(InputError, match=r'(?s)line 2: .*"city" has bytes that did not.*encoding='):
        replay("log", by="city")
    assert set(replay("log", by="city", encoding=encoding)) == set(cities)
    assert replay("log").rows == 6


@pytest.mark.parametrize("form", ["csv", "lines", "document"])
@pytest.mark.parametrize(
    "options",
    [
        {"where": "city = 'Tromsø'"},
        {"units": "city"},
        {"amounts": "price"},
        {"id": "city", "positives": {"city": ["Tromsø"]}},
    ],
)
def test_bytes_that_do_not_decode_are_refused_in_any_used_column(folder, form, options):
    rows = [
        {"city": "Tromsø", "price": "5 €", "label": 1, "score": 0.9},
        {"city": "Tromsö", "price": "7 €", "label": 0, "score": 0.2},
    ]
    texts = {
        "csv": "\n".join(",".join(map(str, row)) for row in [rows[0], *map(dict.values, rows)]),
        "lines": "\n".join(json.dumps(row, ensure_ascii=False) for row in rows),
        "document": json.dumps(rows, ensure_ascii=False),
    }
    (folder / "log").write_text(texts[form], "cp1252")
    with pytest.raises(InputError, match=r"(?s)did not decode.*encoding="):
        replay("log", **options)
    assert replay("log", encoding="cp1252", **options).curve().positives == 1


def test_a_replacement_character_that_was_written_is_text(folder):
    (folder / "log").write_text("city,label,score\nTroms\ufffd,1,0.9\n", "utf-8")
    assert list(replay("log", by="city", unlabelled="skip")) == ["Troms\ufffd"]


@pytest.mark.parametrize(
    ("content", "scores"),
    [
        ("0.9 a b\n0.2  a c\n", [0.9, 0.2]),
        ('9 "a b"\n2 c\n', [9, 2]),
        ("0.9 0.1\n0.2 0.8\n", [0.9, 0.2]),
        ("90 %\n20 %\n", [0.9, 0.2]),
        ("9 000.5\n2 000.5\n", [9000.5, 2000.5]),
    ],
)
def test_the_first_column_is_split_from_the_others_at_spaces(folder, content, scores):
    (folder / "scores").write_text(content)
    (folder / "labels").write_text("1 x\n0 y\n")
    pr = replay("scores", labels="labels", by_position=True, header=False, score=1, label=1)
    assert pr.curve().thresholds.tolist() == scores


def test_a_lone_column_of_words_keeps_its_spaces(folder):
    (folder / "labels").write_text("is spam\nnot spam\n")
    options = {"by_position": True, "header": False, "label": 1, "pos_label": "is spam"}
    assert replay({"score": [0.9, 0.2]}, labels="labels", **options).curve().positives == 1


@pytest.mark.parametrize("note", ['one, two \\"\nthree', 'say \\"\n\\"\nend', '\\"\n"a \\"",x\nb'])
def test_a_line_of_a_quoted_value_may_end_in_a_backslash_and_a_quote(folder, note):
    with (folder / "log").open("w", newline="") as file:
        csv.writer(file).writerows([("label", "score", "note"), (1, 0.9, note), (0, 0.1, "x")])
    assert set(replay("log", by="note")) == {note, "x"}


@pytest.mark.parametrize(
    ("encoding", "city"),
    [("utf-8", "東京"), ("utf-8", "+ZgVOrA-"), ("utf-16-le", "Oslo"), ("utf-32-be", "東京")],
)
@pytest.mark.parametrize("shift", range(3))
def test_utf_8_is_told_from_what_looks_like_it_wherever_its_head_ends(
    folder, encoding, city, shift
):
    rows = f"{city * 20},1,0.9{'0' * shift}\n" + f"{city * 20},0,0.2\n" * 2000
    (folder / "log").write_text("city,label,score\n" + rows, encoding)
    assert set(replay("log", by="city")) == {city * 20}


def test_a_much_later_row_settles_the_order_of_dates_and_the_decimal_mark(folder, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 1000)
    rows = "1;1,234;02/05/2026\n" * 500 + "0;0,5;13/05/2026\n"
    (folder / "log").write_text("label;score;t\n" + rows)
    pr = replay("log", time="t", every="1d")
    assert [(day.month, day.day) for day in pr] == [(5, 2), (5, 13)]
    assert pr.curve().thresholds.tolist() == [1.234, 0.5]


def test_a_long_value_is_read_and_a_higher_limit_of_the_csv_module_stays(folder):
    (folder / "log").write_text(CLEAN.replace("café", "x" * 200_000))
    code = (
        "import csv, sys; csv.field_size_limit(int(sys.argv[1])); import streampr\n"
        "print(streampr.replay('log').rows, csv.field_size_limit() >= int(sys.argv[1]))"
    )
    for limit in ("131072", "2000000000"):
        assert subprocess.check_output([sys.executable, "-c", code, limit]).split() == [
            b"4",
            b"True",
        ]


@pytest.mark.parametrize("late", [{"shop": "a"}, {"Shop": {"name": "a"}}, {"note": {"shop": "a"}}])
def test_a_field_is_found_far_below_the_first_json_records(folder, late):
    records = [{"label": row % 2, "score": row, "note": None} for row in range(1000)]
    records[900] |= late
    (folder / "log").write_text("".join(json.dumps(record) + "\n" for record in records))
    [name] = pd.json_normalize(late).columns
    groups = replay("log", by=name.lower())
    assert {key: group.rows for key, group in groups.items()} == {None: 999, "a": 1}
    with pytest.raises(InputError, match='no column "branch"'):
        replay("log", by="branch")
