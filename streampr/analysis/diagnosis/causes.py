"""Taking one cause after another out of the rows, until no slice shows a change."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampr.analysis.diagnosis.changes import Change, changes_of, suspected_change
from streampr.analysis.diagnosis.coded import Passes, Strata
from streampr.analysis.diagnosis.immature import LateLabels
from streampr.analysis.diagnosis.search import ChangeSearch, Finding
from streampr.analysis.diagnosis.sums import PeriodSums, in_shares, mass_of_slice
from streampr.analysis.diagnosis.suspicion import suspect_since
from streampr.inputs.arrays import Indices
from streampr.notes import warn

_MOST_FINDINGS = 12


@dataclass(frozen=True)
class Causes:
    passes: Passes
    strata: Strata
    searched: Indices
    """The numbers of the slices."""
    value: float
    """The overall AP."""
    least: float
    memory: float

    def changes(self, z: float) -> tuple[list[Change], float]:
        """Return the changes, strongest first, and the least that could have been found."""
        if self.strata.count < 2:
            return [], np.nan
        findings, masses = list[Finding](), []
        search, finding = self._next(findings)
        detectable = float(np.maximum(search.detectable(), self.least))
        while finding and len(findings) < _MOST_FINDINGS:
            findings.append(finding)
            del search  # Its sums make room for the next.
            search, finding = self._next(findings)
            masses.append(search.sums.latest)
        if finding:
            warn(f"The search ended after {_MOST_FINDINGS} causes, and there are more.")
        changes = [
            change
            for each, mass in zip(findings, masses, strict=True)
            for change in changes_of(
                search.refitted(each), mass, self.strata, z, self.least, self._late_labels
            )
        ]
        changes.sort(key=lambda each: (each.effect_interval[1] - each.effect) / abs(each.effect))
        return changes, detectable

    def suspected(self, start: int, z: float) -> Change | None:
        """Return the slice whose ROC AUC has fallen since a period, if there is one."""
        number = suspect_since(start, self.passes, self.strata, self.searched, self.memory)
        if number is None:
            return None
        [search] = self._searches(np.array([number]), [], full=True)
        error = search.ranking_error(number, start)
        part = self.strata.slices[number]
        mass = mass_of_slice(self.passes, self.strata, part)
        return suspected_change(part, start, mass, error, self.strata, z)

    @cached_property
    def _late_labels(self) -> LateLabels | None:
        first = self.strata.first_immature
        return None if first is None else LateLabels.of(self.passes, self.strata, first)

    def _next(self, findings: Sequence[Finding]) -> tuple[ChangeSearch, Finding | None]:
        """Search the rows without the findings so far."""
        room = PeriodSums.room(self.strata, self.memory, full=True)
        numbers = self.searched if len(self.searched) <= room else self._suspects(findings)
        for search in self._searches(numbers, findings, full=True):
            if finding := search.best({(each.kind, each.number) for each in findings}):
                break
        return search, finding

    def _suspects(self, findings: Sequence[Finding]) -> Indices:
        """Return the slices that show a change before units are allowed for, strongest first."""
        strengths: dict[int, float] = {}
        for own in map(ChangeSearch.suspects, self._searches(self.searched, findings, full=False)):
            strengths |= own
        return np.array(sorted(strengths, key=strengths.__getitem__, reverse=True), np.intp)

    def _searches(
        self, numbers: Indices, findings: Sequence[Finding], *, full: bool
    ) -> Iterator[ChangeSearch]:
        """Yield a search of as many of the slices at a time as fit in memory."""
        corrections = [each.correction for each in findings]
        if self._late_labels is not None:
            corrections.insert(0, self._late_labels.correction)
        found = np.array([each.number for each in findings], np.intp)
        for share in in_shares(numbers, PeriodSums.room(self.strata, self.memory, full=full)):
            sums = PeriodSums(self.strata, np.append(share, found), corrections, full=full)
            sums = self.passes.run(sums)
            yield ChangeSearch(self.strata, sums, len(self.searched), self.value, self.least)
