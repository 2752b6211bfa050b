"""How the result of `diagnose` is shown: as sentences, a table and a picture."""

import math
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from streampr.analysis.diagnosis.changes import Change
from streampr.analysis.diagnosis.diagnose import Diagnosis, slice_name
from streampr.render import columns, sentences, shell, wording
from streampr.render.charts import Chart, curves_chart, time_series, wall_clock
from streampr.render.report.page import Page
from streampr.render.tables import Block, TextTable, key_names
from streampr.render.view import View
from streampr.render.wording import Facts

_FIGURES = {
    "ranking": "AP at overall prevalence",
    "prevalence": "Prevalence",
    "mix": "Share of the rows",
}
"""The figure that each kind of change is drawn by."""
_OF_IMMATURE_ROWS = (
    "They lack some labels, so their AP and prevalence are not final.",
    "A loss of positives or a better ranking among them is not reported.",
)
_HOW_TO_CHECK = (
    "To check a figure, give its flags to eval, with the same log, columns, labels and --where."
)
_SMALLEST_EFFECT_IN_THREE_PLACES = 0.002
"""A smaller effect would be written as 0.001 or 0.000, and so gets five decimal places."""


class _Check(NamedTuple):
    """A figure that a finding quotes, with the flags of eval that give it."""

    when: str
    """Either "Before" or "After" the change."""
    figure: str
    flags: str


class DiagnosisView(View[Diagnosis]):
    def summary(self) -> str:
        result = self.result
        if not result.changes:
            answer = "No change over time was found."
            if not result.periods or math.isnan(result.detectable):
                answer = "The rows have too few periods to show a change over time."
        else:
            change, *others = result.changes
            answer = f"{_stretch_of(change, self._period_names)}, {_in_plain_words(change)}."
            if others:
                more = sentences.quantity(len(others), "other change")
                return f"{answer} The search also found {more}."
        if result.weak:
            answer += f" The model is weakest on {slice_name(result.weak[0].where)}."
        return answer

    def facts(self) -> Facts:
        measured = self.result.measured
        facts = self.row_facts(measured.rows, measured.skipped)
        if self.result.immature_from is not None:
            # Unlike other results, this one has not left the immature rows out.
            facts = [(name, text) for name, text in facts if name != "Immature"]
            [start] = key_names([self.result.immature_from])
            facts.append(("Immature", f"The rows since {start} are searched too."))
            facts += [("", sentence) for sentence in _OF_IMMATURE_ROWS]
        return facts + wording.average_precision_facts("Average precision", measured)

    def blocks(self) -> list[Block]:
        blocks: list[Block] = [*self._paragraphs()]
        if self.result.changes:
            blocks.append(self._checks_table())
        if self.result.weak:
            blocks.append(self._weak_table())
        elif self.result.grouping and self.result.grouping.by:
            blocks.append("No slice is clearly weaker than the rest.")
        return blocks

    def charts(self) -> list[Chart]:
        if self.result.changes:
            return [self._change_chart(change) for change in self.result.changes]
        return [curves_chart([("All rows", self.result.curve)], title=self._why_no_change())]

    def fill_page(self, page: Page) -> None:
        if not self.result.changes:
            page.add_text(self._why_no_change())
        for change in self.result.changes:
            page.add_text(self._paragraph(change))
            lines = [f"{check.when}: {check.flags}" for check in self._checks(change)]
            page.add_command(_HOW_TO_CHECK, lines)
            page.add_charts([self._change_chart(change)], wide=True)
        if self.result.weak:
            page.add_table(self._weak_table())
        page.add_charts([curves_chart([("All rows", self.result.curve)])])

    @cached_property
    def _period_names(self) -> dict[datetime, str]:
        periods = self.result.periods
        return dict(zip(periods, key_names(periods), strict=True))

    def _paragraphs(self) -> list[str]:
        """Return a paragraph for each change, or one that says that there is none."""
        if not self.result.changes:
            return [self._why_no_change()]
        return [self._paragraph(change) for change in self.result.changes]

    def _paragraph(self, change: Change) -> str:
        stretch = _stretch_of(change, self._period_names)
        return f"{stretch}, {_describe(change, self.result.curve.prevalence)}"

    def _why_no_change(self) -> str:
        result = self.result
        if not result.periods:
            return "No change was looked for, as that takes the rows' times."
        if math.isnan(result.detectable):
            return "There are too few periods, or too few positives in them, to look for a change."
        where = f" in {result.slices:,} slices" if result.slices > 1 else ""
        return (
            f"No change was found{where} over {len(result.periods):,} periods. A change in AP of "
            f"about {result.detectable:.2g}, spread over all rows, would probably have been seen."
        )

    def _checks_table(self) -> TextTable:
        findings = []
        checks = []
        for number, change in enumerate(self.result.changes, start=1):
            for check in self._checks(change):
                findings.append(f"{number}, {check.when.lower()}")
                checks.append(check)
        figures = [
            columns.texts("Finding", findings),
            columns.texts("Figure", [check.figure for check in checks]),
            columns.texts("Its rows", [check.flags for check in checks]),
        ]
        title = "The rows behind the figures"
        return TextTable(title, figures, text_columns=len(figures), notes=[_HOW_TO_CHECK])

    def _checks(self, change: Change) -> list[_Check]:
        """Return the figures before and after a change, each with the flags that give it."""
        common_flags = []
        if change.condition:
            common_flags.append(shell.flag("where", change.condition))
        if change.kind == "ranking" and change.roc_auc is None:
            # The AP that is quoted is at the prevalence of all rows. ROC AUC does not depend on it.
            common_flags.append(shell.flag("prevalence", f"{self.result.curve.prevalence:.4g}"))
        if self.result.immature_from is not None:
            # The search included the immature rows, which eval would leave out.
            common_flags.append(shell.flag("maturity", "0"))

        def flags_for(since: datetime | None, until: datetime | None) -> str:
            flags = list(common_flags)
            if since:
                flags.append(shell.flag("since", shell.time_argument(since)))
            if until:
                flags.append(shell.flag("until", shell.time_argument(until)))
            return " ".join(flags)

        scan_record = self.result.origin.scan_records[0]
        since = change.since or self._time_or_none(scan_record.start)
        until = change.until or self._time_or_none(scan_record.end)
        before, after = change.roc_auc or (change.before, change.after)
        return [
            _Check("Before", _format_figure(change, before), flags_for(since, change.start)),
            _Check("After", _format_figure(change, after), flags_for(change.start, until)),
        ]

    def _time_or_none(self, seconds: float) -> datetime | None:
        """Return an end of the filter as a time. It is infinite if the user gave none."""
        return datetime.fromtimestamp(seconds, self._zone) if math.isfinite(seconds) else None

    def _weak_table(self) -> TextTable:
        slices = self.result.weak
        figures = [
            columns.texts("Weak slice", [slice_name(weak.where) for weak in slices]),
            columns.counts("Rows", [weak.rows for weak in slices]),
            columns.ratios("AP", [weak.average_precision for weak in slices]),
            columns.ratios("Adjusted AP*", [weak.adjusted_average_precision for weak in slices]),
            columns.ratios("The rest*", [weak.rest_average_precision for weak in slices]),
        ]
        note = "* At the prevalence of all rows, so that slices can be compared."
        return TextTable("Slices that the model is weak on", figures, text_columns=1, notes=[note])

    def _change_chart(self, change: Change) -> Chart:
        """Return a change's slice against the rest, over time."""
        periods = self.result.periods
        length = self.period_seconds
        name = slice_name(change.where)
        series = [time_series(name, periods, change.inside, period_seconds=length)]
        if change.where:
            rest = time_series("the rest", periods, change.outside, period_seconds=length)
            series.append(rest._replace(is_muted=True))
        return Chart(
            f"{change.kind.title()}: an effect of {change.effect:+.3f} on overall AP",
            across="Start of the period",
            up=_FIGURES[change.kind],
            series=series,
            start=wall_clock(change.start),
            immature=self.immature_range,
        )


def _format_figure(change: Change, figure: float) -> str:
    """Write an AP or a ROC AUC as a ratio, and a prevalence or a share as a percentage."""
    return f"{figure:.3f}" if change.kind == "ranking" else f"{100 * figure:.3g}%"


def _stretch_of(change: Change, period_names: Mapping[datetime, str]) -> str:
    stretch = f"Since {period_names[change.start]}"
    if change.until is not None:
        stretch += f" and until {period_names[change.until]}"
    return stretch


def _in_plain_words(change: Change) -> str:
    """Say what has changed without any figure, for the summary."""
    name = slice_name(change.where)
    if change.kind == "ranking":
        is_worse = change.effect < 0 or change.roc_auc is not None
        return f"the model ranks {name} {'worse' if is_worse else 'better'} than before"
    more = "more" if change.after > change.before else "less"
    if change.kind == "mix":
        return f"{name} makes up {more} of the traffic, which moves the model's figures"
    return f"positives are {more} common in {name}, which moves the model's figures"


def _describe(change: Change, prevalence: float) -> str:
    """Say what has changed, by how much, and why. `prevalence` is that of all rows."""
    name = slice_name(change.where)
    size = f" That slice is {change.share:.1%} of the rows." if change.where else ""
    if change.roc_auc is not None:
        old_roc_auc, new_roc_auc = change.roc_auc
        low, high = change.effect_interval
        return (
            f"the model ranks {name} worse, beyond the scatter of periods: ROC AUC went from "
            f"{old_roc_auc:.3f} to {new_roc_auc:.3f}.{size} The effect on AP, which scatters "
            f"more, is {change.effect:+.3f} ({low:+.3f} to {high:+.3f})."
        )

    effect = _describe_effect(change)
    before = _format_figure(change, change.before)
    after = _format_figure(change, change.after)
    if change.kind == "ranking":
        # AP falls if the positives score lower, or if the negatives score higher.
        has_fallen = change.effect < 0
        direction = "lower" if has_fallen == (change.moved == "positives") else "higher"
        movement = f"{change.moved} score {direction} than before"
        if not change.where:
            return f"{effect} everywhere, because {movement}."
        return (
            f"{effect} because of {name}, where {movement}.{size} Its own AP, at the "
            f"{100 * prevalence:.3g}% prevalence of all rows, went from {before} to {after}."
        )

    caveat = "That does not mean that the model ranks differently."
    if change.kind == "mix":
        shift = f"{name} went from {before} of the rows to {after}"
        return f"{effect} because of the mix of traffic: {shift}. {caveat}"
    where = f"in {name}" if change.where else "everywhere"
    return f"{effect} because prevalence went from {before} to {after} {where}.{size} {caveat}"


def _describe_effect(change: Change) -> str:
    """Give the effect on AP and its interval as sizes, with the direction in words."""
    sign = math.copysign(1, change.effect)
    low, high = sorted(sign * end for end in change.effect_interval)
    size = abs(change.effect)
    places = 3 if size >= _SMALLEST_EFFECT_IN_THREE_PLACES else 5
    direction = "lower" if change.effect < 0 else "higher"
    return f"AP is {size:.{places}f} {direction} ({low:.{places}f} to {high:.{places}f})"
