"""Rows that are ranked within queries. Expected figures come from trec_eval's Python binding."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import pytrec_eval
from scipy.stats import t, ttest_rel

import streampr
from streampr import GroupedPR, InputError, check, compare, evaluate

KS = [1, 5, 10, 50]
JOIN = {"id": "query,doc", "query": "query", "unlabelled": "negative", "unmatched": "missed"}
pytestmark = pytest.mark.filterwarnings("ignore:Predictions without a label")


def searches(seed, queries=120, docs=40):
    """Return every document of each query, with its grade and the scores of two rankers."""
    rng = np.random.default_rng(seed)
    query = np.arange(queries).repeat(docs)
    grade = rng.choice(4, len(query), p=[0.9, 0.04, 0.04, 0.02])
    evidence = rng.normal(0.8 * grade)
    columns = {
        "query": [f"q{number}" for number in query],
        "doc": np.tile([f"d{number}" for number in range(docs)], queries),
        "locale": np.array(["de", "en", "fr"])[query % 3],
        "time": 1.7e9 + 20_000 * query,
        "label": grade,
        "old": evidence + rng.normal(size=len(query)),
        "new": evidence + rng.normal(0, 0.5, len(query)),
    }
    return pd.DataFrame(columns)


def top(model, k=10):
    """Return a run that lacks the first two queries."""
    rows = ALL[~ALL["query"].isin(["q0", "q1"])].sort_values(model, ascending=False)
    run = rows.groupby("query").head(k).rename(columns={model: "score"})
    return run[["query", "doc", "locale", "time", "score"]]


ALL = searches(0)
RUN = top("old")
QRELS = ALL.loc[(ALL.label > 0) | (ALL.index % 5 == 0), ["query", "doc", "label"]]


def trec_eval(run, qrels=QRELS, level=1):
    """Return the figures of each query that has a relevant document, as under `trec_eval -c`."""

    def nested(rows, column):
        return {
            query: dict(zip(part.doc, part[column].tolist(), strict=True))
            for query, part in rows.groupby("query")
        }

    cutoffs = ",".join(map(str, KS))
    measures = {"map", "iprec_at_recall", *(f"{m}.{cutoffs}" for m in ("P", "recall", "map_cut"))}
    evaluator = pytrec_eval.RelevanceEvaluator(nested(qrels, "label"), measures, level)
    figures = pd.DataFrame(evaluator.evaluate(nested(run, "score"))).T
    return figures.reindex(qrels[qrels.label >= level]["query"].unique(), fill_value=0.0)


def assert_is_trec_eval(result, figures):
    means = figures.mean()
    assert result.queries == len(figures)
    assert result.mean_average_precision == pytest.approx(means["map"])
    for found, k in zip(result.at_k, KS, strict=True):
        expected = k, means[f"P_{k}"], means[f"recall_{k}"], means[f"map_cut_{k}"]
        assert found == pytest.approx(expected)


@pytest.mark.parametrize("level", [1, 2, 3])
@pytest.mark.parametrize("options", [{}, {"histogram": True}, {"memory": 60_000}], ids=str)
def test_the_figures_are_those_of_trec_eval(level, options):
    result = evaluate(RUN, labels=QRELS, min_label=level, at_k=KS, **JOIN, **options)
    assert_is_trec_eval(result, trec_eval(RUN, level=level))


def test_the_eleven_points_are_the_best_precision_at_each_recall_or_more():
    log = ALL.assign(label=ALL.label > 0)
    expected = []
    for _, rows in log.sort_values("old", ascending=False).groupby("query"):
        hits = rows.label.cumsum().to_numpy()
        precision = hits / np.arange(1, len(rows) + 1)
        if hits[-1]:
            expected.append([precision[10 * hits >= tenth * hits[-1]].max() for tenth in range(11)])
    found = evaluate(log, score="old", query="query").interpolated_precision
    assert list(found) == [tenth / 10 for tenth in range(11)]
    assert list(found.values()) == pytest.approx(np.mean(expected, axis=0))


def test_a_recall_that_a_run_never_reaches_has_a_precision_of_zero():
    found = evaluate(RUN, labels=QRELS, min_label=1, **JOIN).interpolated_precision
    means = trec_eval(RUN).mean()
    for recall in (0.0, 1.0):
        assert found[recall] == pytest.approx(means[f"iprec_at_recall_{recall:.2f}"])


def test_ties_at_rank_k_count_by_their_chance():
    log = {"query": [1] * 4, "label": [1, 1, 0, 0], "score": [0.9, 0.5, 0.5, 0.5]}
    [found] = evaluate(log, query="query", at_k=2).at_k
    assert (found.precision, found.recall) == pytest.approx([(1 + 1 / 3) / 2] * 2)


def test_the_command_gives_the_means_and_no_pooled_figure(cli):
    RUN.to_csv("run.tsv", sep="\t", index=False)
    QRELS.to_csv("qrels.tsv", sep="\t", index=False)
    flags = [word for name, value in JOIN.items() for word in (f"--{name}", value)]
    flags = ["eval", "run.tsv", "--labels", "qrels.tsv", "--min-label", 1, "--at-k", "10,5", *flags]
    means = trec_eval(RUN).mean()
    result = cli(*flags, "--json", "--table", "table.csv", "--plot", "plot.svg").json
    assert result["mean_average_precision"] == pytest.approx(means["map"])
    assert [top["k"] for top in result["at_k"]] == [5, 10]
    assert not {"average_precision", "roc_auc", "groups"} & result.keys()
    assert pd.read_csv("table.csv").recall_at_10.item() == pytest.approx(means["recall_10"])
    assert f"Mean AP       {means['map']:.4f}  95% interval" in cli(*flags).out


@pytest.mark.parametrize("labels_have_locale", [True, False])
def test_a_missed_document_is_in_the_group_of_its_query(labels_have_locale):
    qrels = QRELS.assign(locale=ALL.locale) if labels_have_locale else QRELS
    result = evaluate(RUN, labels=qrels, min_label=1, by="locale", at_k=KS, **JOIN)
    figures = trec_eval(RUN)
    assert_is_trec_eval(result, figures)
    locales = (ALL if labels_have_locale else RUN).groupby("query").locale.first()
    by_locale = figures.groupby(locales.reindex(figures.index).fillna(""))
    assert len(result.groups) == len(by_locale)
    for locale, of_locale in by_locale:
        group = result.groups[locale or None]
        assert_is_trec_eval(group, of_locale)
        assert_is_trec_eval(pickle.loads(pickle.dumps(group)), of_locale)


def test_a_missed_document_is_filtered_as_its_query_is():
    qrels = QRELS[QRELS["query"].isin(RUN["query"])]
    options = JOIN | {"min_label": 1, "where": "locale = 'de'", "at_k": KS}
    german = qrels[ALL.locale[qrels.index] == "de"]
    assert_is_trec_eval(evaluate(RUN, labels=qrels, **options), trec_eval(RUN, german))
    with pytest.raises(InputError, match=r'"q0".* has no prediction to tell its "locale"'):
        evaluate(RUN, labels=QRELS, **options)


def test_a_query_in_two_groups_cannot_place_its_missed_documents():
    run = RUN.assign(locale=np.arange(len(RUN)) % 2)
    with pytest.raises(InputError, match='predictions that differ in "locale"'):
        evaluate(run, labels=QRELS, min_label=1, by="locale", **JOIN)


@pytest.mark.parametrize(
    ("question", "options"),
    [
        (evaluate, {"score": "old"}),
        (check, {"score": "old", "min_ap": 0.1}),
        (compare, {"scores": ["old", "new"]}),
    ],
)
def test_groups_that_split_the_queries_are_warned_of(question, options):
    log = ALL.assign(kind=ALL.index % 2)
    split = question(log, query="query", min_label=1, by="kind", **options)
    assert any("120 queries count as 240" in warning for warning in split.warnings)
    assert not question(log, query="query", min_label=1, by="locale", **options).warnings


def test_a_document_is_relevant_only_to_the_query_that_its_label_names():
    result = evaluate(RUN, labels=QRELS, min_label=1, at_k=KS, **JOIN | {"id": "doc"})
    assert_is_trec_eval(result, trec_eval(RUN))


def test_the_interval_is_about_that_of_student_over_the_queries():
    values = trec_eval(RUN)["map"]
    margin = t.ppf(0.975, len(values) - 1) * values.sem()
    low, high = evaluate(RUN, labels=QRELS, min_label=1, **JOIN).mean_average_precision_interval
    assert [values.mean() - low, high - values.mean()] == pytest.approx([margin] * 2, rel=0.15)


def test_a_few_perfect_queries_do_not_prove_a_perfect_ranker():
    log = {"query": np.arange(10).repeat(2), "label": [1, 0] * 10, "score": [2, 1] * 10}
    low, high = evaluate(log, query="query").mean_average_precision_interval
    assert (low < 0.9, high) == (True, 1)


@pytest.mark.parametrize("options", [{"units": "copy_of"}, {"time": "time"}], ids=str)
def test_queries_that_come_together_count_as_fewer(folder, options):
    """Each user, on a day of their own, asks the same query nine times."""
    single = searches(1, queries=30).assign(copy_of=lambda log: log["query"])
    single["time"] = 86_400 * (20_000 + single.index // 40)
    log = pd.concat([single.assign(query=single["query"] + str(-copy)) for copy in range(1, 10)])
    plain = {"score": "old", "min_label": 1, "query": "query"}
    expected = np.ptp(evaluate(single, **plain).mean_average_precision_interval)
    result = evaluate(log, save="state", **plain, **options)
    assert np.ptp(result.mean_average_precision_interval) == pytest.approx(expected, rel=0.35)
    assert result.allows_for_days is ("time" in options)
    assert evaluate("state").metrics() == pytest.approx(result.metrics())


def test_a_state_stays_a_ranking_when_it_is_merged_filtered_or_regrouped(cli):
    options = {"score": "old", "min_label": 1, "query": "query"}
    for name, rows in (("first", ALL[:1000]), ("second", ALL[1000:])):
        evaluate(rows, by="locale", save=name, **options)
    assert cli("merge", "first", "second", "-o", "both").status == 0
    run = ALL.rename(columns={"old": "score"})
    assert_is_trec_eval(evaluate("both", at_k=KS), trec_eval(run))
    assert evaluate("both", query="query").groups is None
    german = trec_eval(run, QRELS[ALL.locale[QRELS.index] == "de"])
    assert_is_trec_eval(evaluate("both", where="locale = 'de'", at_k=KS), german)
    assert_is_trec_eval(evaluate("both", by="locale", at_k=KS).groups["de"], german)
    later = evaluate(["first", ALL[1000:]], score="old", at_k=KS)
    assert_is_trec_eval(later.groups["de"], german)


def test_groups_that_were_made_in_python_can_be_queries():
    pr = GroupedPR(streampr.ExactPR(min_label=1))
    pr.update(ALL.label, ALL.old, groups=ALL["query"])
    expected = trec_eval(ALL.rename(columns={"old": "score"}))
    assert_is_trec_eval(evaluate(pr, query="query", at_k=KS), expected)


def test_check_gates_the_mean_ap_of_all_queries_and_of_each_group(folder):
    options = JOIN | {"labels": QRELS.assign(locale=ALL.locale), "min_label": 1}
    figures = trec_eval(RUN)["map"]
    by_locale = figures.groupby(ALL.groupby("query").locale.first()).mean()
    limit = (figures.mean() + by_locale.min()) / 2
    assert check(RUN, min_ap=limit, **options).requirements[1].value == pytest.approx(
        figures.mean()
    )
    assert check(RUN, min_ap=limit, **options)
    assert check(RUN, min_ap=limit, confidence=0.95, **options).status == "undecided"
    result = check(RUN, min_ap=limit, by="locale", **options)
    assert {key: bool(group) for key, group in result.groups.items()} == dict(by_locale >= limit)
    assert "Mean AP" in result.to_html()

    evaluate(top("new"), by="locale", save="baseline", **options)
    better = trec_eval(top("new"))["map"]
    result = check(RUN, baseline="baseline", max_drop=0.01, by="locale", **options)
    drops = (better - figures).groupby(ALL.groupby("query").locale.first()).mean()
    assert result.requirements[1].value == pytest.approx((better - figures).mean())
    assert {key: g.requirements[1].value for key, g in result.groups.items()} == pytest.approx(
        dict(drops)
    )
    with pytest.raises(InputError, match="Only one of the baseline"):
        check(ALL, score="old", min_label=1, baseline="baseline", max_drop=0.01)


def t_interval_with_half_a_query(leads, unseen):
    values = np.append(leads, unseen)
    weights = np.append(np.ones(len(leads)), 0.5)
    mean = np.average(values, weights=weights)
    variance = np.sum(weights * (values - mean) ** 2) / (weights.sum() - 1)
    return t.interval(0.95, len(leads) - 1, mean, np.sqrt(variance / weights.sum()))


def assert_is_paired(result, old, new):
    leads = new - old
    low, _ = t_interval_with_half_a_query(leads, -leads.abs().max())
    _, high = t_interval_with_half_a_query(leads, leads.abs().max())
    assert result.difference == pytest.approx(leads.mean())
    assert result.difference_interval == pytest.approx((low, high), abs=1e-4)
    plain = ttest_rel(new, old).confidence_interval()
    assert low < plain.low < plain.high < high


def test_compare_pairs_by_query():
    result = compare(ALL, scores=["old", "new"], min_label=1, query="query", by="locale")
    old, new = (trec_eval(ALL.rename(columns={name: "score"}))["map"] for name in ("old", "new"))
    assert_is_paired(result, old, new)
    is_german = old.index.isin(ALL["query"][ALL.locale == "de"])
    assert_is_paired(result.groups["de"], old[is_german], new[is_german])
    assert result.better == "new"
    assert "Mean AP of new" in str(result)
    assert "eleven standard recalls" in result.to_html()


def test_rankers_with_the_same_order_in_every_query_are_equal():
    log = ALL.assign(new=ALL.old + 10 * (ALL.index // 40))
    result = compare(log, scores=["old", "new"], min_label=1, query="query")
    assert (result.difference, result.better) == (0, None)
    assert result.difference_interval[0] < 0 < result.difference_interval[1]
    pooled = compare(log, scores=["old", "new"], min_label=1, by="query")
    assert any("name them with `query=`" in warning for warning in pooled.warnings)


def test_a_document_that_one_run_lacks_was_not_retrieved():
    other = top("new")[lambda run: run["query"] != "q7"]
    result = compare(RUN, against=other, labels=QRELS, min_label=1, by="locale", **JOIN)
    assert_is_paired(result, trec_eval(RUN)["map"], trec_eval(other)["map"])
    relevant = QRELS[QRELS.label >= 1]
    for run in (RUN, other):
        missed = len(relevant) - len(relevant.merge(run, on=["query", "doc"]))
        assert re.search(rf"never scored +{missed} positives", str(result))


@pytest.mark.parametrize(
    "options",
    [{}, {"units": "locale"}, {"time": "time", "maturity": 0}, {"where": "locale != 'en'"}],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:The positives come from under")
def test_a_second_run_takes_the_columns_of_its_queries_from_the_first(options):
    qrels = QRELS[QRELS["query"].isin(RUN["query"])]
    other = top("new")[["query", "doc", "score"]]
    result = compare(RUN, against=other, labels=qrels, min_label=1, by="locale", **JOIN, **options)
    german = qrels[ALL.locale[qrels.index] == "de"]
    leads = trec_eval(other, german)["map"] - trec_eval(RUN, german)["map"]
    assert result.groups["de"].difference == pytest.approx(leads.mean())


def test_a_query_that_the_first_run_lacks_needs_columns_of_its_own():
    other = ALL[["query", "doc"]].assign(score=ALL.new)
    with pytest.raises(InputError, match=r'"q0".* to tell its "locale", which this row needs'):
        compare(RUN, against=other, labels=QRELS, min_label=1, by="locale", **JOIN)


def test_runs_without_an_id_in_common_are_warned_of():
    other = RUN.assign(doc=RUN.doc.str.upper())
    result = compare(RUN, against=other, labels=QRELS, min_label=1, **JOIN)
    assert result.difference == pytest.approx(-trec_eval(RUN)["map"].mean())
    assert any("No id is in both" in warning for warning in result.warnings)


def test_the_ranks_in_the_runs_of_trec_are_not_taken_for_labels(cli):
    def write(rows, name, columns):
        rows.assign(zero=0)[columns].to_csv(name, sep=" ", header=False, index=False)

    write(QRELS, "qrels.txt", ["query", "zero", "doc", "label"])
    for model in ("old", "new"):
        run = top(model).assign(name=model)
        run["rank"] = run.groupby("query").cumcount() + 1
        write(run, f"{model}.txt", ["query", "zero", "doc", "rank", "score", "name"])
    flags = "--labels qrels.txt --no-header --id 1,3 --query 1 --score 5 --label 4 --min-label 1"
    flags += " --unlabelled negative --unmatched missed --json"
    result = cli("compare", "old.txt", "--against", "new.txt", *flags.split()).json
    leads = trec_eval(top("new"))["map"] - trec_eval(RUN)["map"]
    assert result["difference"] == pytest.approx(leads.mean())


def test_runs_may_have_their_own_labels():
    runs = [top(model).assign(label=ALL.label) for model in ("old", "new")]
    qrels = pd.concat(runs).drop_duplicates(["query", "doc"])
    result = compare(runs[0], against=runs[1], id="query,doc", query="query", min_label=1)
    assert_is_paired(result, *(trec_eval(run, qrels)["map"] for run in runs))


LOG = {"query": ["a", "a", "b"], "label": [1, 0, 1], "score": [3, 2, 1], "weight": [1, 2, 1]}


def test_a_row_without_a_query_is_refused_or_skipped():
    log = LOG | {"query": ["a", "a", ""]}
    with pytest.raises(InputError, match='column "query" is missing'):
        evaluate(log, query="query")
    result = evaluate(log, query="query", missing="skip")
    assert (result.queries, result.skipped) == (1, 1)


@pytest.mark.parametrize(
    ("question", "options", "message"),
    [
        (evaluate, {"weight": "weight"}, "no weights"),
        (evaluate, {"negative_rate": 0.5}, "no weights"),
        (evaluate, {"thresholds": 0.5}, "Leave out `thresholds=`"),
        (evaluate, {"at_k": "5,ten"}, "no list of ranks"),
        (evaluate, {"at_k": 0}, "number of top rows"),
        (evaluate, {"at_k": 5, "query": None}, "query="),
        (evaluate, {"labels": {"score": [3, 2], "label": [1, 0]}, "id": "score"}, "no label"),
        (check, {"threshold": 2, "min_recall": 0.5}, "has no threshold"),
        (compare, {"scores": ["score", "weight"], "min_recall": 0.5}, "Leave out the goal"),
        (streampr.choose_threshold, {}, "Leave out `query=`"),
        (streampr.diagnose, {"by": "weight"}, "Leave out `query=`"),
    ],
)
def test_what_has_no_meaning_for_rankings_is_refused(question, options, message):
    with pytest.raises(InputError, match=message):
        question(LOG, **{"query": "query"} | options)


def test_a_state_of_rankings_is_no_reference_for_an_estimate():
    with pytest.raises(InputError, match="holds rankings"):
        streampr.estimate(LOG, reference=streampr.replay(LOG, query="query"))


def test_weights_are_refused_before_a_missed_document_is_asked_for_one():
    run = RUN.assign(weight=np.arange(len(RUN)))
    with pytest.raises(InputError, match="no weights"):
        evaluate(run, labels=QRELS, min_label=1, weight="weight", **JOIN)
