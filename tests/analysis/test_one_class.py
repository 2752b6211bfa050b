"""`pos_label` beside `class_scores` asks about one class against the rest."""

import subprocess
import sys

import pytest
from sklearn.metrics import average_precision_score

import streampr
from streampr import InputError, evaluate
from tests.classes import CLASSES, TAGGED, animals, class_ap

LOG = animals()
FOXES = LOG.assign(label=1 * (LOG.label == "fox"))
NUMBERED = LOG.assign(label=LOG.label.map(CLASSES.index), proba=LOG[CLASSES].to_numpy().tolist())
TAGS = [[name for name in CLASSES if row[f"is_{name}"]] for row in LOG.to_dict("records")]
TAGGED_AP = average_precision_score(LOG.is_fox, LOG.fox)


@pytest.mark.parametrize(
    ("question", "options"),
    [
        (streampr.evaluate, {"by": "shop", "calibration": True}),
        (streampr.evaluate, {"negative_rate": 0.5}),
        (streampr.choose_threshold, {"min_precision": 0.5}),
        (streampr.check, {"min_ap": 0.3}),
        (streampr.diagnose, {"by": "shop", "time": "time"}),
        (streampr.estimate, {"time": "time", "maturity": "5d"}),
    ],
)
def test_every_question_answers_as_for_two_classes(question, options):
    result = question(LOG, class_scores=CLASSES, pos_label="fox", **options)
    assert result.metrics() == question(FOXES, score="fox", **options).metrics()


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize(
    ("log", "flags", "expected"),
    [
        (LOG, "--class-scores fox=fox,cat=cat,dog=dog --pos-label FOX", class_ap(LOG, "fox")),
        (NUMBERED, "--class-scores dog,cat,fox --pos-label 2", class_ap(LOG, "fox")),
        (NUMBERED, "--class-scores proba --pos-label 1", class_ap(LOG, "cat")),
        (LOG, f"--class-scores fox,cat,dog --label {','.join(TAGGED)} --pos-label fox", TAGGED_AP),
        (LOG.assign(label=TAGS), "--class-scores dog,cat,fox --pos-label fox", TAGGED_AP),
        (
            LOG.assign(label=list(map("|".join, TAGS))),
            "--class-scores dog,cat,fox --multilabel --pos-label fox",
            TAGGED_AP,
        ),
        (
            LOG.assign(label=LOG[TAGGED].to_numpy().tolist()),
            "--class-scores dog,cat,fox --pos-label fox",
            TAGGED_AP,
        ),
    ],
    ids=["pairs", "counted", "list", "columns", "tags", "text", "flags"],
)
def test_every_form_of_classes_has_one_class(cli, ending, log, flags, expected):
    write = {
        "csv": lambda path: log.to_csv(path, index=False),
        "jsonl": lambda path: log.to_json(path, orient="records", lines=True),
        "parquet": log.to_parquet,
    }
    write[ending](f"log.{ending}")
    result = cli("eval", f"log.{ending}", *flags.split(), "--json").json
    assert result["average_precision"] == pytest.approx(expected)


def test_a_pipe_loses_no_rows():
    flags = ["eval", "-", "--class-scores", "dog,cat,fox", "--pos-label", "fox"]
    command = [sys.executable, "-m", "streampr", *flags]
    done = subprocess.run(command, input=LOG.to_csv(), text=True, capture_output=True, check=True)
    assert f"{class_ap(LOG, 'fox'):.4f}" in done.stdout


def test_a_value_in_columns_of_labels_is_no_class():
    log = LOG.assign(**{name: LOG[name].map({1: "present", 0: "absent"}) for name in TAGGED})
    result = evaluate(log, class_scores=CLASSES, label=TAGGED, pos_label="present")
    assert result.classes["is_fox"].average_precision == pytest.approx(TAGGED_AP)


@pytest.mark.parametrize("options", [{}, {"by": "shop"}, {"by": "shop", "histogram": True}])
def test_a_state_of_classes_has_each_class(options):
    state = streampr.replay(LOG, class_scores=CLASSES, **options)
    result = evaluate(state, pos_label="fox")
    assert result.average_precision == pytest.approx(class_ap(LOG, "fox"))
    for shop, group in (result.groups or {}).items():
        assert group.positives == FOXES.label[LOG.shop == shop].sum()


def test_a_state_of_matrices_numbers_its_classes_as_the_log_does():
    log = {"label": LOG[TAGGED].to_numpy(int), "proba": LOG[CLASSES].to_numpy()}
    options = {"class_scores": "proba", "pos_label": CLASSES.index("fox")}
    state = streampr.replay(log, class_scores="proba")
    from_state = evaluate(state, pos_label=options["pos_label"])
    assert from_state.average_precision == pytest.approx(TAGGED_AP)
    assert streampr.check(log, baseline=state, max_drop=0, **options)


def test_a_state_of_classes_takes_no_rows_of_one_class():
    state = streampr.replay(LOG[:500], class_scores=CLASSES)
    with pytest.raises(InputError, match="rows of only one"):
        evaluate([state, LOG[500:]], class_scores=CLASSES, pos_label="fox")


def test_a_state_of_classes_is_not_replaced_by_one_class(folder):
    evaluate(LOG, class_scores=CLASSES, save="state")
    with pytest.raises(InputError, match="only some of what it holds"):
        evaluate("state", pos_label="fox", save="state")


def test_an_estimate_learns_one_class_from_a_state_or_a_log_of_classes():
    expected = streampr.estimate(FOXES[["fox"]], score="fox", reference=FOXES).metrics()
    for reference in (LOG, streampr.replay(LOG, class_scores=CLASSES)):
        options = {"class_scores": CLASSES, "pos_label": "fox", "reference": reference}
        assert streampr.estimate(LOG[CLASSES], **options).metrics() == pytest.approx(expected)


def test_class_one_can_be_ignored():
    result = evaluate(NUMBERED, class_scores={0: "dog", 2: "fox"}, ignore_label=1)
    assert result.classes[2].average_precision == pytest.approx(
        class_ap(LOG[LOG.label != "cat"], "fox")
    )


@pytest.mark.parametrize(
    ("log", "pos_label", "message"),
    [
        (LOG, "owl", 'label "owl" is none of the classes'),
        (NUMBERED.assign(label=NUMBERED.label.clip(1)), 1, "from 0 or from 1"),
    ],
)
def test_a_class_that_has_no_certain_column_is_refused(log, pos_label, message):
    with pytest.raises(InputError, match=message):
        evaluate(log, class_scores=CLASSES, pos_label=pos_label)


@pytest.mark.parametrize("question", [streampr.estimate, streampr.diagnose])
def test_a_question_about_one_class_asks_which(question):
    with pytest.raises(InputError, match="Name that class with `pos_label=`"):
        question(LOG, class_scores=CLASSES, time="time", maturity="5d")
