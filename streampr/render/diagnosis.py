"""How the result of `diagnose` is shown: as sentences, a table and a picture."""

import math
from collections.abc import Mapping
from datetime import datetime

from streampr.analysis.diagnosis.changes import Change
from streampr.analysis.diagnosis.diagnose import Diagnosis, slice_name
from streampr.render import columns, sentences, shell, wording
from streampr.render.charts import Chart, curves_chart, over_time, wall_clock
from streampr.render.report.page import Page
from streampr.render.tables import TextTable, key_names
from streampr.render.view import Block, View
from streampr.render.wording import Facts

_FIGURES = {
    "ranking": "AP at overall prevalence",
    "prevalence": "Prevalence",
    "mix": "Share of the rows",
}
_OF_IMMATURE_ROWS = (
    "They lack some labels, so their AP and prevalence are not final.",
    "A loss of positives or a better ranking among them is not reported.",
)
_HOW_TO_CHECK = (
    "To check a figure, give its flags to eval, with the same log, columns, labels and --where."
)


class DiagnosisView(View[Diagnosis]):
    def summary(self) -> str:
        result = self.result
        weak = [f"The model is weakest on {slice_name(found.where)}." for found in result.weak[:1]]
        if not result.changes:
            answer = "No change over time was found."
            if not result.periods or math.isnan(result.detectable):
                answer = "The rows have too few periods to show a change over time."
            return " ".join([answer, *weak])
        change, *others = result.changes
        names = dict(zip(result.periods, key_names(result.periods), strict=True))
        answer = f"{_stretch_of(change, names)}, {_in_plain_words(change)}."
        if others:
            return (
                f"{answer} The search also found {sentences.counted(len(others), 'other change')}."
            )
        return " ".join([answer, *weak])

    def facts(self) -> Facts:
        measured = self.result.measured
        counts = self.counted(measured.rows, measured.skipped)
        if (start := self.result.immature_from) is not None:
            counts = [fact for fact in counts if fact[0] != "Immature"]
            counts.append(("Immature", f"The rows since {key_names([start])[0]} are searched too."))
            counts += [("", sentence) for sentence in _OF_IMMATURE_ROWS]
        return counts + wording.average_precision_facts("Average precision", measured)

    def blocks(self) -> list[Block]:
        blocks: list[Block] = [*self._sentences()]
        if self.result.changes:
            blocks.append(self._checks_table())
        if self.result.weak:
            blocks.append(self._weak_table())
        elif self.result.grouping and self.result.grouping.by:
            blocks.append("No slice is clearly weaker than the rest.")
        return blocks

    def charts(self) -> list[Chart]:
        charts = list(map(self._chart, self.result.changes))
        return charts or [curves_chart([("All rows", self.result.curve)], self._sentences()[0])]

    def fill(self, page: Page) -> None:
        for at, sentence in enumerate(self._sentences()):
            page.add_text(sentence)
            for change in self.result.changes[at : at + 1]:
                lines = [f"{when}: {flags}" for when, _, flags in self._checks(change)]
                page.add_command(_HOW_TO_CHECK, lines)
                page.add_charts([self._chart(change)], wide=True)
        if self.result.weak:
            page.add_table(self._weak_table())
        page.add_charts([curves_chart([("All rows", self.result.curve)])])

    def _sentences(self) -> list[str]:
        """Return a paragraph for each change, or one that says that there is none."""
        result, periods = self.result, self.result.periods
        names = dict(zip(periods, key_names(periods), strict=True))
        if result.changes:
            return [_sentence(change, names, result.curve.prevalence) for change in result.changes]
        if not periods:
            return ["No change was looked for, as that takes the rows' times."]
        if math.isnan(result.detectable):
            return [
                "There are too few periods, or too few positives in them, to look for a change."
            ]
        place = f" in {result.slices:,} slices" if result.slices > 1 else ""
        return [
            f"No change was found{place} over {len(periods):,} periods. A change in AP of about "
            f"{result.detectable:.2g}, spread over all rows, would probably have been seen."
        ]

    def _checks_table(self) -> TextTable:
        """Return each figure that a finding quotes, with the flags of eval that give it."""
        checks = [
            (f"{number}, {when.lower()}", figure, flags)
            for number, change in enumerate(self.result.changes, 1)
            for when, figure, flags in self._checks(change)
        ]
        cells = zip(*checks, strict=True)
        figures = list(map(columns.texts, ("Finding", "Figure", "Its rows"), cells))
        return TextTable("The rows behind the figures", figures, len(figures), [_HOW_TO_CHECK])

    def _checks(self, change: Change) -> list[tuple[str, str, str]]:
        """Return the figures before and after a change, each with the flags that give it."""
        common = [shell.flag("where", change.condition)] if change.condition else []
        before, after = change.roc_auc or (change.before, change.after)
        if change.kind == "ranking" and change.roc_auc is None:
            common.append(shell.flag("prevalence", f"{self.result.curve.prevalence:.4g}"))
        if self.result.immature_from is not None:
            common.append(shell.flag("maturity", "0"))
        first, last = self._ends_of_the_filter()
        stretches = {
            "Before": (before, {"since": change.since or first, "until": change.start}),
            "After": (after, {"since": change.start, "until": change.until or last}),
        }
        checks = []
        for when, (figure, ends) in stretches.items():
            times = [shell.flag(name, shell.time_word(at)) for name, at in ends.items() if at]
            checks.append((when, _figure(change, figure), " ".join(common + times)))
        return checks

    def _ends_of_the_filter(self) -> list[datetime | None]:
        """Return the times that `since=` and `until=` stood for, where they were given."""
        scan_record = self.result.origin.scan_records[0]
        return [
            datetime.fromtimestamp(end, self._zone) if math.isfinite(end) else None
            for end in (scan_record.start, scan_record.end)
        ]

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
        return TextTable("Slices that the model is weak on", figures, 1, [note])

    def _chart(self, change: Change) -> Chart:
        """Return a change's slice against the rest, over time."""
        periods = self.result.periods
        series = [over_time(slice_name(change.where), periods, change.inside, period=self.period)]
        if change.where:
            rest = over_time("the rest", periods, change.outside, period=self.period)
            series.append(rest._replace(is_muted=True))
        title = f"{change.kind.title()}: an effect of {change.effect:+.3f} on overall AP"
        chart = Chart(title, "Start of the period", _FIGURES[change.kind], series)
        return chart._replace(start=wall_clock(change.start), immature=self.immature)


def _figure(change: Change, figure: float) -> str:
    return f"{figure:.3f}" if change.kind == "ranking" else f"{100 * figure:.3g}%"


def _fall_in_roc_auc(change: Change, before: float, after: float) -> str:
    low, high = change.effect_interval
    size = f" That slice is {change.share:.1%} of the rows." if change.where else ""
    return (
        f"the model ranks {slice_name(change.where)} worse, beyond the scatter of periods: "
        f"ROC AUC went from {before:.3f} to {after:.3f}.{size} The effect on AP, which scatters "
        f"more, is {change.effect:+.3f} ({low:+.3f} to {high:+.3f})."
    )


def _stretch_of(change: Change, period_names: Mapping[datetime, str]) -> str:
    stretch = f"Since {period_names[change.start]}"
    if change.until is not None:
        stretch += f" and until {period_names[change.until]}"
    return stretch


def _in_plain_words(change: Change) -> str:
    name = slice_name(change.where)
    if change.kind == "ranking":
        is_worse = change.effect < 0 or change.roc_auc is not None
        return f"the model ranks {name} {'worse' if is_worse else 'better'} than before"
    more = "more" if change.after > change.before else "less"
    if change.kind == "mix":
        return f"{name} makes up {more} of the traffic, which moves the model's figures"
    return f"positives are {more} common in {name}, which moves the model's figures"


def _sentence(change: Change, period_names: Mapping[datetime, str], prevalence: float) -> str:
    stretch = _stretch_of(change, period_names)
    if change.roc_auc is not None:
        return f"{stretch}, {_fall_in_roc_auc(change, *change.roc_auc)}"
    before, after = _figure(change, change.before), _figure(change, change.after)
    effect, name = change.effect, slice_name(change.where)
    low, high = sorted(math.copysign(1, effect) * end for end in change.effect_interval)
    places = 3 if abs(effect) >= 0.002 else 5
    opening = (
        f"{stretch}, AP is {abs(effect):.{places}f} {'lower' if effect < 0 else 'higher'} "
        f"({low:.{places}f} to {high:.{places}f})"
    )
    size = f" That slice is {change.share:.1%} of the rows." if change.where else ""
    if change.kind == "ranking":
        way = "lower" if (effect < 0) == (change.moved == "positives") else "higher"
        cause = f"because of {name}, where" if change.where else "everywhere, because"
        if change.where:
            adjusted = f"at the {100 * prevalence:.3g}% prevalence of all rows"
            size += f" Its own AP, {adjusted}, went from {before} to {after}."
        return f"{opening} {cause} {change.moved} score {way} than before.{size}"
    same = " That does not mean that the model ranks differently."
    if change.kind == "mix":
        shift = f"{name} went from {before} of the rows to {after}"
        return f"{opening} because of the mix of traffic: {shift}.{same}"
    place = f"in {name}" if change.where else "everywhere"
    return f"{opening} because prevalence went from {before} to {after} {place}.{size}{same}"
