"""Results for a terminal. Text from a log is never taken for markup or control codes."""

from collections.abc import Iterable, Sequence
from itertools import starmap
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text
from uniplot import plot_to_string

from streampr.analysis.summary import Summary
from streampr.curves.curve import Curve
from streampr.inputs.errors import printable
from streampr.render.figures import mass, ratio, rule, span

_PLOT_COLUMNS = 61


def print_facts(facts: Iterable[tuple[str, str]]) -> None:
    """Print names and values in two columns."""
    facts = list(facts)
    width = max(len(name) for name, _ in facts) + 2
    for name, value in facts:
        _console().print(Text.assemble((name.ljust(width), "bold"), printable(value)))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 0
) -> None:
    """Print columns, of which the first few are text and the rest numbers."""
    # Rich's own Table takes ten seconds over ten thousand rows.
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(index: int, cell: str) -> str:
        space = " " * (widths[index] - cell_len(cell))
        return cell + space if index < text_columns else space + cell

    top, *body = ("  ".join(starmap(padded, enumerate(line))).rstrip() for line in lines)
    print()
    _console().print(Text(top, "bold"))
    print(*body, sep="\n")


def summary_facts(summary: Summary) -> list[tuple[str, str]]:
    skipped = f" ({summary['skipped']:,} more skipped)" if summary["skipped"] else ""
    weighted = summary["positives"] + summary["negatives"] != summary["rows"]
    value = ratio(summary["average_precision"])
    if not summary["positives"]:
        value = "undefined, as there are no positives"
    elif not summary["exact"]:
        value += f" (binned; the exact value is in {span(*summary['average_precision_bounds'])})"
    facts = [
        ("Rows", f"{summary['rows']:,}{skipped}"),
        ("Positives", mass(summary["positives"]) + " (total weight)" * weighted),
        ("Prevalence", ratio(summary["prevalence"])),
        ("Average precision", value),
    ]
    if best := summary["best_f1"]:
        result = f"precision {ratio(best['precision'])}, recall {ratio(best['recall'])}"
        where = rule(best["threshold"], best["inclusive"])
        facts += [("Best F1", f"{ratio(best['f1'])} at {where}"), ("", result)]
    return facts


def print_points(points: Sequence[dict[str, Any]]) -> None:
    """Print the confusion matrix and its ratios at each threshold."""
    header = [f"score {'>=' if points[0]['inclusive'] else '>'}", "TP", "FP", "FN", "TN"]
    rows = [
        [repr(point["threshold"]) + "*" * (not point["exact"])]
        + [mass(point[name]) for name in ("tp", "fp", "fn", "tn")]
        + [ratio(point[name]) for name in ("precision", "recall", "f1")]
        for point in points
    ]
    print_table([*header, "Precision", "Recall", "F1"], rows)
    if not all(point["exact"] for point in points):
        print("* Not exact: the threshold lies inside a bin, which is left unflagged.")


def print_plot(curve: Curve) -> None:
    if not curve.positives:
        return
    console = Console()
    width = max(min(_PLOT_COLUMNS, console.width - 6), 20)
    recall, precision = curve._steps.outline(2 * width)
    plain = console.options.ascii_only
    picture = plot_to_string(
        precision,
        recall,
        lines=True,
        color=False,
        character_set="ascii" if plain else "block",
        width=width,
        height=11,
        **{"x_min": -0.01, "x_max": 1.01, "y_min": -0.05, "y_max": 1.05},
        **{"x_gridlines": [], "y_gridlines": []},
    )
    if plain:
        picture = picture.translate(str.maketrans("┌┐└┘─│", "++++-|"))
    print("", "Precision".rjust(width + 4), picture, "Recall".center(width + 2).rstrip(), sep="\n")


def _console() -> Console:
    # Wide enough that no number is ever cut short or wrapped to fit.
    return Console(width=10_000, highlight=False)
