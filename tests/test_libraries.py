"""The manual's recipes for other libraries, run against those libraries."""

import re
from pathlib import Path
from types import SimpleNamespace

import lightgbm
import numpy as np
import pytest
import river.linear_model
import torch
import transformers
import xgboost
from scipy.special import softmax
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_score

from streampr.adapters import lightgbm_metric, trainer_metrics, xgboost_metric

X, Y = make_classification(900, 8, weights=[0.8], flip_y=0.1, class_sep=0.6, random_state=0)
TRAIN, VALID = (X[:600], Y[:600]), (X[600:], Y[600:])
WEIGHTS = np.linspace(0.1, 3, 300, dtype=np.float32)
SIZES = np.tile([10, 20], 30)
QUERIES = np.arange(60).repeat(SIZES)
RELEVANT = Y * (QUERIES > 0)


def of_each_query(scores):
    """Return the APs, masked where a query has no positive, as the first has none."""
    queries = [query == QUERIES for query in range(60)]
    return np.ma.masked_invalid(
        [average_precision_score(Y[q], scores[q]) if RELEVANT[q].any() else np.nan for q in queries]
    )


def recipe(heading, **names):
    """Run the code under a heading of the page, and return what it defines."""
    page = (Path(__file__).parents[1] / "docs/guides/libraries.md").read_text()
    exec(re.search(rf"## {heading}\n.*?```py\n(.*?)```", page, re.DOTALL)[1], names)
    return SimpleNamespace(**names)


def test_xgboost_stops_at_the_best_ap():
    model = recipe("XGBoost", xgboost=xgboost).model.set_params(n_jobs=1, max_depth=1)
    model.fit(*TRAIN, eval_set=[VALID], sample_weight_eval_set=[WEIGHTS], verbose=False)
    history = model.evals_result()["validation_0"]["aucpr_exact"]
    assert model.best_iteration == np.argmax(history) > 0
    scores = model.predict_proba(VALID[0])[:, 1]
    expected = average_precision_score(VALID[1], scores, sample_weight=WEIGHTS)
    assert max(history) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_xgboosts_own_interface(classes):
    labels = Y + (X[:, 0] > 1) * (classes - 2)
    train, valid = (
        xgboost.DMatrix(X[rows], labels[rows]) for rows in (slice(600), slice(600, None))
    )
    many = {"objective": "multi:softprob", "num_class": 3}
    settings = {"nthread": 1, "max_depth": 1} | (
        many if classes > 2 else {"objective": "binary:logistic"}
    )
    options = {"custom_metric": xgboost_metric, "early_stopping_rounds": 5, "verbose_eval": False}
    model = xgboost.train(settings, train, 50, evals=[(valid, "valid")], **options)
    scores = model.predict(valid, iteration_range=(0, model.best_iteration + 1))
    assert model.best_iteration > 0
    assert model.best_score == pytest.approx(
        average_precision_score(labels[600:], scores), abs=1e-5
    )


def test_xgboosts_logits_get_a_softmax_and_its_hard_predictions_are_refused():
    labels = Y + (X[:, 0] > 1)

    def fitted(objective):
        model = xgboost.XGBClassifier(n_estimators=3, n_jobs=1, objective=objective)
        model.set_params(eval_metric=xgboost_metric)
        return model.fit(X[:600], labels[:600], eval_set=[(X[600:], labels[600:])], verbose=False)

    model = fitted(lambda y, z: (softmax(z, 1) - np.eye(3)[y.astype(int)], np.ones_like(z)))
    scores = softmax(model.predict(X[600:], output_margin=True).astype(float), 1)
    assert model.evals_result()["validation_0"]["aucpr_exact"][-1] == pytest.approx(
        average_precision_score(labels[600:], scores), abs=1e-5
    )
    with pytest.raises(ValueError, match="multi:softprob"):
        fitted("multi:softmax")


def test_xgboosts_rankers_get_the_mean_of_their_queries():
    weights = np.linspace(1, 3, 60)
    data, history = xgboost.DMatrix(X, RELEVANT, qid=QUERIES, weight=weights), {}
    options = {"custom_metric": xgboost_metric, "evals_result": history, "verbose_eval": False}
    settings = {"objective": "rank:map", "nthread": 1, "max_depth": 2}
    model = xgboost.train(settings, data, 3, evals=[(data, "all")], **options)
    expected = np.ma.average(of_each_query(model.predict(data)), weights=weights)
    assert history["all"]["aucpr_exact"][-1] == pytest.approx(expected, abs=1e-5)

    ranker = xgboost.XGBRanker(n_estimators=3, max_depth=2, n_jobs=1, eval_metric=xgboost_metric)
    with pytest.warns(UserWarning, match="without positives counts as 0"):
        ranker.fit(X, RELEVANT, qid=QUERIES, eval_set=[(X, RELEVANT)], eval_qid=[QUERIES])
    expected = np.average(of_each_query(ranker.predict(X)).filled(0), weights=SIZES)
    found = ranker.evals_result()["validation_0"]["aucpr_exact"][-1]
    assert found == pytest.approx(expected, abs=1e-5)


LIGHTGBM = {"metric": "None", "num_leaves": 2, "n_jobs": 1, "verbose": -1}
lightgbms_advice = pytest.mark.filterwarnings("ignore:X does not have valid", "ignore:.*eval_set")


@lightgbms_advice
def test_lightgbm():
    names = {"lightgbm": lightgbm, "training": TRAIN, "validation": VALID}
    model = recipe("LightGBM", **names).model
    expected = average_precision_score(VALID[1], model.predict_proba(VALID[0])[:, 1])
    assert max(model.evals_result_["valid_0"]["ap"]) == pytest.approx(expected)


@lightgbms_advice
@pytest.mark.parametrize("objective", ["multiclass", "multiclassova", "custom"])
def test_only_lightgbms_raw_margins_get_a_softmax(objective):
    def custom(y, margins):
        return softmax(margins, 1) - np.eye(3)[y.astype(int)], np.ones_like(margins)

    labels = Y + (X[:, 0] > 1)
    model = lightgbm.LGBMClassifier(objective={"custom": custom}.get(objective, objective))
    held_out = {"eval_set": [(X[600:], labels[600:])], "eval_sample_weight": [WEIGHTS]}
    model.set_params(**LIGHTGBM).fit(X[:600], labels[:600], **held_out, eval_metric=lightgbm_metric)
    scores = model.booster_.predict(X[600:])
    scores = softmax(scores, 1) if objective == "custom" else scores
    expected = average_precision_score(labels[600:], scores, sample_weight=WEIGHTS)
    assert model.evals_result_["valid_0"]["ap"][-1] == pytest.approx(expected)


@pytest.mark.parametrize("objective", ["multiclass", "multiclassova", "custom"])
def test_lightgbm_with_a_column_for_each_of_two_classes_gives_the_ap_of_class_1(objective):
    def custom(margins, rows):
        return softmax(margins, 1) - np.eye(2)[rows.get_label().astype(int)], np.ones_like(margins)

    settings = {"objective": {"custom": custom}.get(objective, objective), "num_class": 2}
    settings |= {"metric": "None", "verbose": -1, "num_threads": 1}
    held_out, history = lightgbm.Dataset(*VALID, weight=WEIGHTS), {}
    options = {"feval": lightgbm_metric, "callbacks": [lightgbm.record_evaluation(history)]}
    model = lightgbm.train(settings, lightgbm.Dataset(*TRAIN), 5, [held_out], **options)
    scores = model.predict(VALID[0])
    scores = softmax(scores, 1) if objective == "custom" else scores
    expected = average_precision_score(VALID[1], scores[:, 1], sample_weight=WEIGHTS)
    assert history["valid_0"]["ap"][-1] == pytest.approx(expected)


def test_xgboost_with_a_column_for_each_of_two_classes_gives_the_ap_of_class_1():
    settings = {"objective": "multi:softprob", "num_class": 2, "nthread": 1}
    held_out, history = xgboost.DMatrix(*VALID), {}
    options = {"custom_metric": xgboost_metric, "evals_result": history, "verbose_eval": False}
    model = xgboost.train(settings, xgboost.DMatrix(*TRAIN), 5, evals=[(held_out, "v")], **options)
    expected = average_precision_score(VALID[1], model.predict(held_out)[:, 1])
    assert history["v"]["aucpr_exact"][-1] == pytest.approx(expected, abs=1e-5)


def test_lightgbms_own_interface_with_queries():
    data, history = lightgbm.Dataset(X, RELEVANT, group=SIZES), {}
    options = {"feval": lightgbm_metric, "callbacks": [lightgbm.record_evaluation(history)]}
    model = lightgbm.train({"objective": "lambdarank", **LIGHTGBM}, data, 5, [data], **options)
    assert history["training"]["ap"][-1] == pytest.approx(of_each_query(model.predict(X)).mean())


class Interruption(transformers.TrainerCallback):
    steps = 0

    def on_prediction_step(self, *_, **__):
        self.steps += 1
        if self.steps == 4:
            raise KeyboardInterrupt


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "settings", [{}, {"eval_do_concat_batches": False}, {"batch_eval_metrics": True}]
)
def test_the_trainer_even_after_an_interrupted_evaluation(tmp_path, settings, classes):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 20}
    config = transformers.BertConfig(
        num_labels=classes, num_attention_heads=1, initializer_range=1.0, **sizes
    )
    config.output_hidden_states = classes == 3  # The Trainer then passes several outputs.
    model = transformers.BertForSequenceClassification(config).eval()
    tokens, labels = torch.randint(20, (97, 5)), torch.randint(classes, (97,))
    data = [{"input_ids": row, "labels": int(y)} for row, y in zip(tokens, labels, strict=True)]
    arguments = transformers.TrainingArguments(
        tmp_path, use_cpu=True, report_to=[], disable_tqdm=True, **settings
    )
    names = {"Trainer": transformers.Trainer, "model": model, "arguments": arguments}
    trainer = recipe("Hugging Face", **names).trainer
    trainer.add_callback(Interruption())
    with pytest.raises(KeyboardInterrupt):
        trainer.evaluate(data)
    scores = model(tokens).logits.detach().double().softmax(1)
    expected = average_precision_score(labels, scores if classes > 2 else scores[:, 1])
    for _ in range(2):
        assert trainer.evaluate(data)["eval_average_precision"] == pytest.approx(expected)


@pytest.mark.parametrize("task", ["one logit", "classes", "labels", "tokens", "column"])
def test_the_trainers_other_tasks(task):
    logits, classes = X[:, :3], np.arange(900) % 3
    given, truth, labels, scores = {
        "one logit": (logits[:, :1], Y, Y, logits[:, 0]),
        "column": (logits[:, :2], Y[:, None], Y, softmax(logits[:, :2], 1)[:, 1]),
        "classes": ((logits, X), classes, classes, softmax(logits, 1)),
        "labels": (logits, 1.0 * (X[:, 3:6] > 0), X[:, 3:6] > 0, logits),
        "tokens": (
            logits[:, :2].reshape(90, 10, 2),
            np.where(classes, Y, -100).reshape(90, 10),
            Y[classes > 0],
            softmax(logits[classes > 0, :2], 1)[:, 1],
        ),
    }[task]
    found = trainer_metrics(transformers.EvalPrediction(given, truth))["average_precision"]
    assert found == pytest.approx(average_precision_score(labels, scores))


def test_river():
    stream = [(dict(enumerate(row)), bool(label)) for row, label in zip(X, Y, strict=True)]
    twin, scores = river.linear_model.LogisticRegression(), []
    found = recipe("River", model=twin.clone(), stream=stream).pr.curve().average_precision
    for features, label in stream:
        scores.append(twin.predict_proba_one(features)[True])
        twin.learn_one(features, label)
    assert found == pytest.approx(average_precision_score(Y, scores))


def test_a_scorer():
    scorers = recipe("scikit-learn").scorer, "average_precision"
    found, expected = (cross_val_score(LogisticRegression(), X, Y, scoring=s) for s in scorers)
    assert found == pytest.approx(expected)
