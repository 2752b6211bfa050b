"""Results as lines and tables of plain text, for the terminal and the report alike."""

import math
from collections.abc import Callable, Sequence
from datetime import datetime, time
from typing import NamedTuple

from streampr.analysis.summary import Summary
from streampr.inputs.keys import Key, key_text
from streampr.render.figures import comparator, mass, ratio, rule, span

Facts = list[tuple[str, str]]
RATIOS = ("precision", "recall")


class TextTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 0
    """How many columns, at the left, are text and not numbers."""
    notes: Sequence[str] = ()


def summary_facts(summary: Summary) -> Facts:
    facts = count_facts(summary)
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
            ("Best F1", f"{ratio(best['f1'])} at {point_rule(best)}"),
            *((f"  {name}", ratio_of(best, name, summary["confidence"])) for name in RATIOS),
        ]
    return facts


def point_rule(point: Summary) -> str:
    return rule(point["threshold"], point["inclusive"], "lower_is_positive" in point)


def points_table(summary: Summary) -> TextTable:
    """Return the confusion matrix and its ratios at each threshold, for each group or class."""
    names, keys, parts = keyed_parts(summary)
    if not parts:
        keys, parts = [[]], [summary]
    rows, exact = [], True
    for key, part in zip(key_cells(keys), parts, strict=True):
        for point in part["points"]:
            exact &= point["exact"]
            row = [*key, repr(point["threshold"]) + "*" * (not point["exact"])]
            row += [mass(point[name]) for name in ("tp", "fp", "fn", "tn")]
            for name in RATIOS:
                row += [ratio(point[name]), span(*point[f"{name}_interval"])]
            row += [ratio(point["f1"])]
            if "amount_caught" in point:
                row += [mass(point["amount_caught"]), ratio(point["amount_recall"])]
            rows.append(row)
    interval = level(summary["confidence"])
    header = [
        *names,
        f"score {comparator(point['inclusive'], 'lower_is_positive' in point)}",
        "TP",
        "FP",
        "FN",
        "TN",
    ]
    notes = ["* Not exact: the threshold lies inside a bin, which is left unflagged."] * (not exact)
    header += ["Precision", interval, "Recall", interval, "F1"]
    header += ["Amount caught", "Amount recall"] * any(len(row) > len(header) for row in rows)
    rows = [row + [""] * (len(header) - len(row)) for row in rows]  # A group may have no rows.
    return TextTable(header, rows, len(names), notes)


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
    rows = [[*key, *cells] for key, *cells in zip(key_cells(keys), *columns.values(), strict=True)]
    return TextTable([*names, *columns], rows, len(names))


def keyed_parts(summary: Summary) -> tuple[list[str], list[list[Key]], list[Summary]]:
    """Return the names of a key's parts, the keys, and the groups or classes, if there are any."""
    names, keys, groups = keyed_groups(summary)
    if "classes" not in summary:
        return names, keys, groups
    keyed = zip(keys, groups, strict=True) if groups else [([], summary)]
    pairs = [([*key, part["class"]], part) for key, group in keyed for part in group["classes"]]
    return [*names, "class"], [key for key, _ in pairs], [part for _, part in pairs]


def keyed_groups(summary: Summary) -> tuple[list[str], list[list[Key]], list[Summary]]:
    groups = summary.get("groups", [])
    width = max((len(group["key"]) for group in groups), default=0)
    names = [*summary.get("grouped_by", []), *["key"] * width][:width]
    return names, [[*group["key"], *[None] * width][:width] for group in groups], groups


def groups_table(
    summary: Summary, header: list[str], cells: Callable[[Summary], list[str]]
) -> TextTable:
    """Return a row for each group: its key, its rows, and the `cells` that it gives."""
    names, keys, groups = keyed_groups(summary)
    rows = zip(key_cells(keys), groups, strict=True)
    body = [[*key, f"{group['rows']:,}", *cells(group)] for key, group in rows]
    return TextTable([*names, "Rows", *header], body, len(names))


def macro_table(summary: Summary) -> TextTable:
    keys = "average_precision", "weighted_average_precision", "micro_average_precision"
    header = ["Macro AP", "Weighted AP", "Micro AP"]
    return groups_table(summary, header, lambda group: [ratio(group[key]) for key in keys])


def part_names(summary: Summary) -> list[str]:
    return [", ".join(cells) for cells in key_cells(keyed_parts(summary)[1])]


def key_cells(keys: list[list[Key]]) -> list[list[str]]:
    daily = all(v.time() == time() for key in keys for v in key if isinstance(v, datetime))
    return [
        [key_text(v.date() if daily and isinstance(v, datetime) else v) for v in key]
        for key in keys
    ]


def count_facts(summary: Summary) -> Facts:
    """Return the rows that were counted, and those that were left out."""
    skipped = summary["skipped"]
    facts = [("Rows", f"{summary['rows']:,}" + f" ({skipped:,} more skipped)" * bool(skipped))]
    young = summary.get("immature")
    return facts if young is None else [*facts, ("Immature", f"{young:,} more rows, left out")]


def summary_average_precision(summary: Summary, confidence: float) -> str:
    if not summary["positives"]:
        return "undefined, as there are no positives"
    return with_interval(
        summary["average_precision"], summary["average_precision_interval"], confidence
    )


def ratio_of(point: Summary, name: str, confidence: float) -> str:
    return with_interval(point[name], point[f"{name}_interval"], confidence)


def with_interval(value: float, interval: tuple[float, float] | None, confidence: float) -> str:
    return ratio(value) + (f"  {level(confidence)} {span(*interval)}" if interval else "")


def binning(bounds: tuple[float, float]) -> Facts:
    low, high = bounds
    return [("", f"binned; the exact value is in {span(low, high)}")] if low < high else []


def level(confidence: float) -> str:
    return f"{100 * confidence:g}% interval"
