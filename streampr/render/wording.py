"""Results as lines and tables of plain text, for the terminal and the report alike."""

import math
from collections.abc import Sequence
from datetime import datetime, time
from typing import TYPE_CHECKING, NamedTuple

from streampr.analysis.gate import CheckResult
from streampr.analysis.summary import Summary
from streampr.curves.intervals import FEW_POSITIVES
from streampr.inputs.keys import Key, key_text
from streampr.render.figures import mass, ratio, rule, span

if TYPE_CHECKING:
    from streampr.analysis.comparison import Comparison

Facts = list[tuple[str, str]]
_RATIOS = ("precision", "recall")


class TextTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 0
    """How many columns, at the left, are text and not numbers."""
    notes: Sequence[str] = ()


def summary_facts(summary: Summary) -> Facts:
    facts = [rows_fact(summary["rows"], summary["skipped"])]
    if "classes" in summary:
        return [
            *facts,
            ("Macro AP", summary_average_precision(summary, summary["confidence"])),
            *binning(summary["average_precision_bounds"]),
            ("Weighted AP", ratio(summary["weighted_average_precision"])),
            ("Micro AP", ratio(summary["micro_average_precision"])),
        ]
    rate = summary["negative_rate"]
    sampled = summary["positives"] + summary["negatives"] * (rate or 1)
    weighted = not math.isclose(sampled, summary["rows"], rel_tol=1e-12)
    corrected = f" (corrected for keeping {rate:g} of the negatives)" if rate else ""
    facts += [
        ("Positives", mass(summary["positives"]) + " (total weight)" * weighted),
        ("Prevalence", ratio(summary["prevalence"]) + corrected),
        ("Average precision", summary_average_precision(summary, summary["confidence"])),
        *binning(summary["average_precision_bounds"]),
    ]
    if best := summary["best_f1"]:
        low, high = summary["roc_auc_bounds"]
        facts += [
            (
                "ROC AUC",
                ratio(summary["roc_auc"]) + f", binned: within {span(low, high)}" * (low < high),
            ),
            ("Best F1", f"{ratio(best['f1'])} at {rule(best['threshold'], best['inclusive'])}"),
            *((f"  {name}", _ratio_of(best, name, summary["confidence"])) for name in _RATIOS),
        ]
    return facts


def point_facts(point: Summary, confidence: float) -> Facts:
    counts = (f"{name.upper()} {mass(point[name])}" for name in ("tp", "fp", "fn", "tn"))
    return [
        ("Flag when", rule(point["threshold"], point["inclusive"])),
        *((name.title(), _ratio_of(point, name, confidence)) for name in _RATIOS),
        ("F1", ratio(point["f1"])),
        ("Flagged", f"{mass(point['flagged'])} ({', '.join(counts)})"),
        *([("Cost", mass(point["cost"]))] if "cost" in point else []),
    ]


def comparison_facts(result: "Comparison", models: list[Summary], confidence: float) -> Facts:
    facts = [rows_fact(result.rows, result.skipped), ("Positives", mass(models[0]["positives"]))]
    for model in models:
        facts += [(f"AP of {model['score']}", summary_average_precision(model, confidence))]
        facts += binning(model["average_precision_bounds"])
    first, second = (model["score"] for model in models)
    interval = result.difference_interval
    facts += [
        (
            "Difference",
            _estimate(result.difference, interval, confidence) + ", paired" * bool(interval),
        )
    ]
    facts += binning(result.difference_bounds)
    if interval and models[0]["prevalence"] * result.rows >= FEW_POSITIVES:
        # A winner must be clear of sampling error wherever binning leaves the difference.
        low, high = (
            end + bound - result.difference
            for end, bound in zip(interval, result.difference_bounds, strict=True)
        )
        winner = f"{second if low > 0 else first} is better."
        facts += [
            ("", winner if low > 0 or high < 0 else "These rows do not show which is better.")
        ]
    return facts


def check_table(result: CheckResult) -> TextTable:
    rows = [
        [
            f"--{name.replace('_', '-')} {limit!r}",
            status,
            (mass(value) if name == "min_positives" else _beside(value, limit)) + "*" * (not exact),
        ]
        for name, limit, value, exact, status in result.requirements
    ]
    binned = not all(requirement.exact for requirement in result.requirements)
    notes = ["* The worst that it could be, given the bins."] * binned
    return TextTable(["Requirement", "Result", "Found"], rows, 2, notes)


def points_table(summary: Summary) -> TextTable:
    """Return the confusion matrix and its ratios at each threshold, for each group or class."""
    names, keys, parts = keyed_parts(summary)
    if not parts:
        keys, parts = [[]], [summary]
    rows, exact = [], True
    for key, part in zip(_key_cells(keys), parts, strict=True):
        for point in part["points"]:
            exact &= point["exact"]
            row = [*key, repr(point["threshold"]) + "*" * (not point["exact"])]
            row += [mass(point[name]) for name in ("tp", "fp", "fn", "tn")]
            for name in _RATIOS:
                row += [ratio(point[name]), span(*point[f"{name}_interval"])]
            rows.append([*row, ratio(point["f1"])])
    interval = level(summary["confidence"])
    header = [*names, f"score {'>=' if point['inclusive'] else '>'}", "TP", "FP", "FN", "TN"]
    notes = ["* Not exact: the threshold lies inside a bin, which is left unflagged."] * (not exact)
    return TextTable(
        [*header, "Precision", interval, "Recall", interval, "F1"], rows, len(names), notes
    )


def parts_table(summary: Summary) -> TextTable:
    """Return a row for each group or class."""
    names, keys, parts = keyed_parts(summary)
    columns: dict[str, list[str]] = {
        "Rows": [f"{part['rows']:,}" for part in parts],
        "Skipped": [f"{part['skipped']:,}" for part in parts],
        "Positives": [mass(part["positives"]) for part in parts],
        "Prevalence": [ratio(part["prevalence"]) for part in parts],
        "AP": [ratio(part["average_precision"]) for part in parts],
        level(summary["confidence"]): [span(*p["average_precision_interval"]) for p in parts],
    }
    if not summary["skipped"]:
        del columns["Skipped"]
    if not all(part["exact"] for part in parts):
        columns["Exact AP within"] = [span(*part["average_precision_bounds"]) for part in parts]
    rows = [[*key, *cells] for key, *cells in zip(_key_cells(keys), *columns.values(), strict=True)]
    return TextTable([*names, *columns], rows, len(names))


def keyed_parts(summary: Summary) -> tuple[list[str], list[list[Key]], list[Summary]]:
    """Return the names of a key's parts, the keys, and the groups or classes, if there are any."""
    if "classes" in summary:
        return ["class"], [[part["class"]] for part in summary["classes"]], summary["classes"]
    parts = summary.get("groups", [])
    width = max((len(part["key"]) for part in parts), default=0)
    names = [*summary.get("grouped_by", []), *["key"] * width][:width]
    return names, [[*part["key"], *[None] * width][:width] for part in parts], parts


def part_names(summary: Summary) -> list[str]:
    return [", ".join(cells) for cells in _key_cells(keyed_parts(summary)[1])]


def _key_cells(keys: list[list[Key]]) -> list[list[str]]:
    daily = all(v.time() == time() for key in keys for v in key if isinstance(v, datetime))
    return [
        [key_text(v.date() if daily and isinstance(v, datetime) else v) for v in key]
        for key in keys
    ]


def rows_fact(rows: int, skipped: int) -> tuple[str, str]:
    return "Rows", f"{rows:,}" + f" ({skipped:,} more skipped)" * bool(skipped)


def summary_average_precision(summary: Summary, confidence: float) -> str:
    if not summary["positives"]:
        return "undefined, as there are no positives"
    return _estimate(
        summary["average_precision"], summary["average_precision_interval"], confidence
    )


def _ratio_of(point: Summary, name: str, confidence: float) -> str:
    return _estimate(point[name], point[f"{name}_interval"], confidence)


def _estimate(value: float, interval: tuple[float, float] | None, confidence: float) -> str:
    return ratio(value) + (f"  {level(confidence)} {span(*interval)}" if interval else "")


def binning(bounds: tuple[float, float]) -> Facts:
    low, high = bounds
    return [("", f"binned; the exact value is in {span(low, high)}")] if low < high else []


def level(confidence: float) -> str:
    return f"{100 * confidence:g}% interval"


def _beside(value: float, limit: float) -> str:
    """Write a value with all its digits if rounding would make it look like the limit."""
    return repr(value) if 0 < abs(value - limit) < 1e-4 else ratio(value)
