"""What a question cannot use is refused, or warned of, by its name."""

import numpy as np
import pandas as pd
import pytest

from streampr import (
    ExactPR,
    InputError,
    Log,
    compare,
    diagnose,
    estimate,
    evaluate,
    mistakes,
    replay,
    sample,
)
from streampr.analysis.question import Refused, asking

_rng = np.random.default_rng(0)
LOG = pd.DataFrame({"label": _rng.integers(2, size=600), "country": ["DE", "FR"] * 300})
LOG["score"], LOG["other"] = _rng.random((2, 600)) + LOG.label.to_numpy() / 2
NEED_ROWS = {
    "compare": lambda source: compare(source, scores=["score", "other"]),
    "estimate": lambda source: estimate(source, reference=LOG),
    "diagnose": lambda source: diagnose(source, by="country"),
    "mistakes": mistakes,
    "sample": lambda source: sample(source, rows=10),
    "replay": replay,
    "replay into": lambda source: replay(source, into=ExactPR()),
}


@pytest.mark.parametrize("question", NEED_ROWS)
@pytest.mark.parametrize("given", [lambda pr: pr, Log, lambda pr: [pr, LOG]], ids=range(3))
def test_a_question_that_needs_rows_refuses_an_accumulator(question, given):
    with pytest.raises(InputError, match="<ExactPR rows=600> is an accumulator, not a log"):
        NEED_ROWS[question](given(replay(LOG)))


@pytest.mark.parametrize("question", NEED_ROWS)
def test_a_question_that_needs_rows_refuses_a_state_file(question, folder):
    replay(LOG).save("rows.state")
    with pytest.raises(InputError, match=r"rows\.state is a state file, not a log"):
        NEED_ROWS[question]("rows.state")


def test_an_accumulator_beside_a_log_is_counted_or_refused():
    both = [replay(LOG), LOG]
    assert evaluate(both).rows == 1200
    with pytest.raises(InputError, match="is an accumulator, not a log"):
        estimate(LOG, reference=both)


@pytest.mark.parametrize(
    ("question", "option", "value"),
    [
        ("estimate", "amounts", "other"),
    ],
)
def test_an_option_that_would_be_lost_is_refused_by_name(question, option, value):
    with pytest.raises(InputError, match=f"Leave out `{option}=`"):
        NEED_ROWS[question](Log(LOG, **{option: value}))


@pytest.mark.parametrize(
    ("question", "option", "value"),
    [
        ("estimate", "append", True),
        ("mistakes", "append", True),
        ("mistakes", "amounts", "other"),
        ("diagnose", "append", True),
        ("diagnose", "amounts", "other"),
        ("diagnose", "resolution", 64),
    ],
)
def test_an_option_without_effect_is_warned_of_by_name(question, option, value):
    plain, result = (NEED_ROWS[question](log) for log in (LOG, Log(LOG, **{option: value})))
    [warning] = set(result.warnings) - set(plain.warnings)
    assert warning.endswith(f"so `{option}=` has no effect.")
    assert result.to_arrow().to_pandas().equals(plain.to_arrow().to_pandas())


def test_an_option_is_refused_before_any_file_is_looked_for():
    cannot_use = [Refused("weight", "This question counts rows")]
    with (
        pytest.raises(InputError, match="This question counts rows"),
        asking("absent.csv", {"weight": "w"}, cannot_use),
    ):
        pass


def test_a_question_cannot_declare_an_option_that_does_not_exist():
    with pytest.raises(TypeError, match="no option 'amount'"):
        Refused("amount", "A check has no amounts")


@pytest.mark.parametrize("option", ["score", "weight", "time"])
def test_a_list_is_refused_where_one_column_is_meant(option):
    with pytest.raises(InputError, match=f"is a list.*`{option}=` the name of one column"):
        Log("log.csv", **{option: ["a", "b"]})


def test_a_sample_names_the_log_that_has_no_rows_to_draw(folder):
    LOG.to_csv("log.csv")
    with pytest.warns(match="No row"), pytest.raises(InputError, match=r"log\.csv has no rows"):
        sample("log.csv", where="country = 'US'")
