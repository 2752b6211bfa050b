"""Taking one cause after another out of the rows, until no slice shows a change.

This is forward selection. Each round passes over the rows with the corrections of the findings so
far, and searches what is left. `diagnose` gets its changes from here.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streampr.analysis.diagnosis.changes import Change, describe_steps
from streampr.analysis.diagnosis.coded import Passes
from streampr.analysis.diagnosis.effects import MassAroundChange, Step, confirmed_steps
from streampr.analysis.diagnosis.immature import LateLabels
from streampr.analysis.diagnosis.search import ChangeSearch, Effect, Finding
from streampr.analysis.diagnosis.space import SearchSpace, at_prevalence
from streampr.analysis.diagnosis.sums import PeriodSums, SliceMass, in_chunks, logged_mass
from streampr.analysis.diagnosis.suspicion import roc_auc, slice_with_clearest_fall
from streampr.inputs.arrays import Indices
from streampr.notes import warn

_MOST_FINDINGS = 12
"""Each finding costs another round, and a log whose traffic keeps shifting could have no end."""


@dataclass(frozen=True)
class CauseFinder:
    """Finds the causes of change in one log. An effect's interval is ± `z` standard errors."""

    passes: Passes
    space: SearchSpace
    searched: Indices
    """The numbers of the slices to search."""
    average_precision: float
    """The AP of all rows."""
    min_change: float
    """The least effect that is reported."""
    memory: float
    """The bytes that the search may use."""

    def find_changes(self, z: float) -> tuple[list[Change], float]:
        """Return the changes, strongest first, and the least effect that could have been found."""
        if self.space.period_count < 2:
            return [], np.nan
        findings: list[Finding] = []
        masses: list[SliceMass] = []
        search, finding = self._search_round(findings)
        detectable = float(np.maximum(search.detectable_effect(), self.min_change))  # Keeps a NaN.
        while finding is not None and len(findings) < _MOST_FINDINGS:
            findings.append(finding)
            del search  # Its sums make room for those of the next round.
            search, finding = self._search_round(findings)
            masses.append(search.sums.last_slice_mass)
        if finding is not None:
            warn(f"The search ended after {_MOST_FINDINGS} causes, and there are more.")

        changes = []
        for finding, mass in zip(findings, masses, strict=True):
            changes += self._changes_of(search.refitted(finding), mass, z)
        changes.sort(key=_relative_margin)
        return changes, detectable

    def find_fall_in_roc_auc(self, start: int, z: float) -> Change | None:
        """Return the clearest fall in a slice's ROC AUC from a period on, if there is any."""
        number = slice_with_clearest_fall(
            start, self.passes, self.space, self.searched, self.memory
        )
        if number is None:
            return None
        [search] = self._searches(np.array([number]), [], detailed=True)
        error = search.ranking_error(number, start)

        slice_ = self.space.slices[number]
        mass = logged_mass(self.passes, self.space, slice_)
        stretches = MassAroundChange.from_mass(np.add.reduceat(mass, [0, start]), change=0)
        counterfactual = at_prevalence(stretches.earlier, stretches.later.sum(axis=1))
        effect = Effect(size=stretches.effect(counterfactual, self.space), error=error)
        step = Step(start=start, effect=effect, moved="positives")
        [change] = describe_steps([step], "ranking", slice_, mass, self.space, z)
        return replace(change, roc_auc=(roc_auc(stretches.earlier), roc_auc(stretches.later)))

    @cached_property
    def _late_labels(self) -> LateLabels | None:
        if self.space.first_immature is None:
            return None
        return LateLabels.from_rows(self.passes, self.space, self.space.first_immature)

    def _changes_of(self, finding: Finding, mass: SliceMass, z: float) -> list[Change]:
        """Return the changes of a finding that are confirmed, and are large enough to report."""
        steps = confirmed_steps(finding, mass, self.space, self._late_labels, self.min_change)
        slice_ = finding.correction.slice_
        return describe_steps(steps, finding.kind, slice_, mass.as_logged, self.space, z)

    def _search_round(self, findings: Sequence[Finding]) -> tuple[ChangeSearch, Finding | None]:
        """Search the rows without the findings so far. Return the last search and what it found.

        If the detailed sums of all slices do not fit in memory, cheaper sums first rule slices out
        and rank the others. The first chunk of those that has a finding ends the round.
        """
        numbers = self.searched
        if len(numbers) > PeriodSums.chunk_size(self.space, self.memory, detailed=True):
            numbers = self._candidates(findings)
        for search in self._searches(numbers, findings, detailed=True):
            finding = search.best_finding(findings)
            if finding is not None:
                return search, finding
        return search, None

    def _candidates(self, findings: Sequence[Finding]) -> Indices:
        """Return the slices that show a change before units are allowed for, strongest first."""
        searches = self._searches(self.searched, findings, detailed=False)
        strengths: dict[int, float] = {}
        # `map` lets go of each search, and so of its sums, before the next is made.
        for chunk_strengths in map(ChangeSearch.strengths_of_changed_slices, searches):
            strengths |= chunk_strengths
        return np.array(sorted(strengths, key=strengths.__getitem__, reverse=True), np.intp)

    def _searches(
        self, numbers: Indices, findings: Sequence[Finding], *, detailed: bool
    ) -> Iterator[ChangeSearch]:
        """Yield a search for each chunk of some slices, and at least one. Each takes a pass.

        Every chunk also has the findings' slices, so that any search can refit the findings.
        """
        corrections = [finding.correction for finding in findings]
        if self._late_labels is not None:
            corrections.insert(0, self._late_labels.correction)
        numbers_of_findings = np.array([finding.slice_number for finding in findings], np.intp)
        chunk_size = PeriodSums.chunk_size(self.space, self.memory, detailed=detailed)
        for chunk in in_chunks(numbers, chunk_size):
            summed = np.append(chunk, numbers_of_findings)
            sums = PeriodSums(self.space, summed, corrections, detailed=detailed)
            sums = self.passes.run(sums)
            yield ChangeSearch(
                self.space,
                sums,
                searched_count=len(self.searched),
                average_precision=self.average_precision,
                min_change=self.min_change,
            )


def _relative_margin(change: Change) -> float:
    """Return the margin of a change's interval over its effect. The strongest has the least."""
    _, high = change.effect_interval
    return (high - change.effect) / abs(change.effect)
