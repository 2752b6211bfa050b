import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from streampr import ExactPR, InputError, replay
from tests.reference import assert_is_sklearn_curve
from tests.traffic import DAY, START, traffic

END = START + 60 * DAY
JOIN = "scores", "--positives", "positives", "--id", "id"


@pytest.fixture
def rows(folder):
    """Sixty days of predictions, and the positives that were known at their end."""
    rows = traffic(40_000)
    rows.drop(columns=["label", "label_time"]).to_parquet("scores", row_group_size=5000)
    known = rows[(rows.label == 1) & (rows.label_time < END)]
    known[["id", "label_time"]].to_csv("positives", index=False)
    return rows.assign(known=1 * rows.id.isin(known.id))


@pytest.mark.parametrize(
    "command", ["eval", "threshold", "check --min-ap 0.1", "compare --score score --score evidence"]
)
def test_every_command_leaves_out_and_counts_immature_rows(cli, rows, command):
    result = cli(*command.split(), *JOIN, "--time", "time", "--maturity", "20d", "--json")
    mature = rows[rows.time <= rows.time.max() - 20 * DAY]
    assert (result.json["rows"], result.json["immature"]) == (len(mature), len(rows) - len(mature))
    assert "Warning" not in result.err
    if command == "eval":
        expected = average_precision_score(mature.label, mature.score)
        assert result.json["average_precision"] == pytest.approx(expected)


@pytest.mark.parametrize("flags", [["--time", "time"], ["--time", "time", "--since", "14d"]])
def test_without_a_maturity_young_rows_are_refused(cli, rows, flags):
    result = cli("eval", *JOIN, *flags, "--pos-label", "fraud", "--json")
    assert (result.status, "give --maturity 0" in result.err) == (2, True)
    rows[rows.label == 1].to_csv("positives")
    assert cli("eval", *JOIN, *flags, "--maturity", "0").status == 0


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize("unlabelled", ["skip", "negative"])
@pytest.mark.filterwarnings("ignore:Predictions without")
def test_a_past_day_is_replayed_as_it_was_known(rows, joined, unlabelled):
    now = START + 30 * DAY
    options = {"time": "time", "label_time": "label_time", "as_of": "2026-01-31", "until": "5d"}
    options |= {"maturity": 0}
    options |= {"labels": rows, "id": "id"} if joined else {}
    pr = replay("scores" if joined else rows, **options, unlabelled=unlabelled, since="15d")
    seen = rows[rows.time.between(now - 15 * DAY, now - 5 * DAY)]
    came = seen.label_time <= now
    kept = seen[came] if unlabelled == "skip" else seen.assign(label=seen.label * came)
    assert_is_sklearn_curve(pr.curve(), kept.label, kept.score)
    assert pr.skipped == len(seen) - len(kept)


def test_an_ids_latest_label_wins_and_the_latest_time_is_a_labels(cli, folder):
    (folder / "scores").write_text(
        "id,score,t\na,0.9,2026-01-01\nb,0.6,2026-01-02\nc,0.1,2026-01-08\n"
    )
    labels = ["a,0,2026-01-09", "a,1,2026-01-03", "b,1,2026-01-05", "b,0,", "c,0,2026-01-10"]
    (folder / "labels").write_text("\n".join(["id,label,at", *labels]))
    flags = (
        "eval",
        "scores",
        "--labels",
        "labels",
        "--id",
        "id",
        "--time",
        "t",
        "--label-time",
        "at",
        "--json",
    )
    for more, ap, count in (
        ("--maturity 2d", 0.5, 3),
        ("--maturity 3d", 0.5, 2),
        ("--as-of 2026-01-04", 1, 2),
    ):
        found = cli(*flags, *more.split()).json
        assert (found["average_precision"], found["rows"]) == (ap, count)
    (folder / "labels").write_text("\n".join(["id,label,at", *labels, "a,1,2026-01-09"]))
    assert 'line 7: label "1" in column "label" conflicts' in cli(*flags).err
    (folder / "labels").write_text("id,label,at\na,1,soon")
    assert 'line 2: label time "soon"' in cli(*flags).err


def test_a_row_that_is_too_young_needs_no_label():
    rows = pd.DataFrame(
        {"label": [1, 0, None], "score": [0.9, 0.2, 0.5], "t": [END, END, END + DAY]}
    )
    assert replay(rows, time="t", maturity="1d").rows == 2
    with pytest.warns(UserWarning, match="No row of the log is mature"):
        assert replay(rows, time="t", maturity="2d").rows == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"maturity": "30d"}, "time="),
        ({"as_of": "2026-01-01"}, "time="),
        ({"time": "id", "maturity": "1mo"}, "duration"),
        ({"positives": {"id": [1]}}, "positives=` and `id="),
        ({"positives": {"id": [1]}, "labels": {"id": [1]}, "id": "id"}, "two logs"),
        ({"positives": {"id": [1]}, "id": "id", "label": "y"}, "no column of labels"),
        (
            {"positives": {"id": [1, 2], "label": [1, 0]}, "id": "id"},
            'negatives in column "label"',
        ),
    ],
)
def test_what_does_not_go_together_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        replay({"id": [1], "score": [0.5]}, **options, into=ExactPR())
