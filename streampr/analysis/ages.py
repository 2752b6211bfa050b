"""The ages and the days of each group's young rows, and the known positives among them."""

from collections.abc import Mapping, Sequence

import numpy as np

from streampr.accumulators.keyed_curves import ALL_ROWS
from streampr.inputs.arrays import Floats, Indices
from streampr.inputs.batch import Checked
from streampr.inputs.keys import Key
from streampr.stats.cohorts import AgedRows, AgeTable, EarlyPositives
from streampr.stats.day_scatter import effective_days
from streampr.stats.delays import nearest_ages

_SAMPLED_POSITIVES = 200_000
"""A group with over twice as many known positives may keep a sample of this size."""
_DISTINCT_DAYS = 1 << 10
"""Days that are so far apart count as one. That only widens an interval, and keeps sums small."""
_ONE_STRATUM = np.empty(0)


class _GroupNumbers:
    """A number for each group, from 0. A key gets its number once it has a row."""

    def __init__(self) -> None:
        self._numbers: dict[Key, int] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def of_rows(self, rows: Checked) -> Indices:
        """Return the number of the group of each row that was not skipped."""
        [batch] = rows.batches
        if rows.keys is None:
            return self._numbered([ALL_ROWS], np.zeros(len(batch.scores), np.intp))
        keys, codes = rows.keys
        return self._numbered(keys, codes if batch.kept is None else codes[batch.kept])

    def of_other(self, other: "_GroupNumbers") -> Indices:
        """Return the number here of each of another's groups."""
        return self._numbered(list(other._numbers), np.arange(len(other)))

    def places(self, places: Mapping[Key, int]) -> Indices:
        return np.array([places[key] for key in self._numbers], np.intp)

    def _numbered(self, keys: Sequence[Key], codes: Indices) -> Indices:
        used = np.flatnonzero(np.bincount(codes))
        known = self._numbers
        numbers = np.zeros(len(keys), np.intp)
        numbers[used] = [known.setdefault(keys[code], len(known)) for code in used.tolist()]
        return numbers[codes]


class DaySizes:
    """The mass of each group on each day. Here the *age* of an entry is the number of its day."""

    def __init__(self) -> None:
        self._numbers = _GroupNumbers()
        self._parts: list[AgedRows] = []
        self._entries = 0

    def add(self, rows: Checked, days: Floats) -> None:
        """Count rows of these days. There is a day for each row, even if it was skipped."""
        [batch] = rows.batches
        if not len(batch.scores):
            return
        kept = slice(None) if batch.kept is None else batch.kept
        dated = AgedRows(
            cohorts=self._numbers.of_rows(rows),
            ages=np.floor(np.nan_to_num(days[kept])).astype(np.intp) % _DISTINCT_DAYS,
            scores=batch.scores,
            mass=np.ones(len(batch.scores)) if batch.weights is None else batch.weights,
        )
        self._append(dated)

    def merge(self, other: "DaySizes") -> None:
        self._append(_renumbered(other._parts, self._numbers.of_other(other._numbers)))

    def of_all_rows(self) -> Floats:
        """Return the effective number of days of all groups as one cohort."""
        return self._effective_days(np.zeros(len(self._numbers), np.intp), 1)

    def of_groups(self, places: Mapping[Key, int]) -> Floats:
        """Return that of each group, given the place that each group is to have."""
        return self._effective_days(self._numbers.places(places), len(places))

    def _effective_days(self, cohorts: Indices, count: int) -> Floats:
        return effective_days(_renumbered(self._parts, cohorts), count)

    def _append(self, rows: AgedRows) -> None:
        self._parts.append(rows.by_stratum(_ONE_STRATUM))
        self._entries += len(self._parts[-1].mass)
        # Compacting only once the entries have doubled costs little for each entry.
        if self._entries > 2 * len(self._parts[0].mass):
            self._parts = [AgedRows.concatenated(self._parts).by_stratum(_ONE_STRATUM)]
            self._entries = len(self._parts[0].mass)


class Ages:
    """The rows of all groups lie in the same arrays, with a number for each group."""

    def __init__(self, edges: Floats) -> None:
        self._edges = edges
        """The scores that part the strata in which rows are counted."""
        self._numbers = _GroupNumbers()
        self._rows: list[AgedRows] = []
        self._positives: list[AgedRows] = []
        self._entries = 0
        self._entries_when_compacted = 0

    def add(self, rows: Checked, seconds: Floats) -> None:
        """Count rows of these ages. There is an age for each row, even if it was skipped."""
        [batch] = rows.batches
        if not len(batch.scores):
            return
        kept = slice(None) if batch.kept is None else batch.kept
        aged = AgedRows(
            cohorts=self._numbers.of_rows(rows),
            ages=nearest_ages(seconds[kept]),
            scores=batch.scores,
            mass=np.ones(len(batch.scores)) if batch.weights is None else batch.weights,
        )
        self._append(aged.by_stratum(self._edges), aged.take(np.flatnonzero(batch.positive)))

    def merge(self, other: "Ages") -> None:
        numbers = self._numbers.of_other(other._numbers)
        rows = _renumbered(other._rows, numbers)
        self._append(rows, _renumbered(other._positives, numbers))

    def of_all_rows(self) -> tuple[AgeTable, EarlyPositives]:
        """Return all groups as one cohort."""
        return self._of_cohorts(np.zeros(len(self._numbers), np.intp), 1)

    def of_groups(self, places: Mapping[Key, int]) -> tuple[AgeTable, EarlyPositives]:
        """Return a cohort for each group, given the place that each group is to have."""
        return self._of_cohorts(self._numbers.places(places), len(places))

    def _of_cohorts(self, cohorts: Indices, count: int) -> tuple[AgeTable, EarlyPositives]:
        by_age = AgeTable.of(_renumbered(self._rows, cohorts), self._edges, count)
        return by_age, EarlyPositives.of(_renumbered(self._positives, cohorts), count)

    def _append(self, rows: AgedRows, positives: AgedRows) -> None:
        self._rows.append(rows)
        self._positives.append(positives)
        self._entries += len(rows.mass) + len(positives.mass)
        # Compacting only once the entries have doubled costs little for each entry.
        if self._entries > 2 * max(self._entries_when_compacted, 2 * _SAMPLED_POSITIVES):
            self._compact()

    def _compact(self) -> None:
        rows = AgedRows.concatenated(self._rows).by_stratum(self._edges)
        positives = AgedRows.concatenated(self._positives)
        is_large = np.bincount(positives.cohorts) > 2 * _SAMPLED_POSITIVES
        self._rows = [rows]
        self._positives = [positives.take(~is_large[positives.cohorts])]
        for group in np.flatnonzero(is_large):
            of_group = positives.take(positives.cohorts == group)
            self._positives.append(_sampled(of_group, _SAMPLED_POSITIVES))
        self._entries = sum(len(part.mass) for part in self._rows + self._positives)
        self._entries_when_compacted = self._entries


def _renumbered(parts: Sequence[AgedRows], numbers: Indices) -> AgedRows:
    rows = AgedRows.concatenated(parts)
    return rows._replace(cohorts=numbers[rows.cohorts])


def _sampled(positives: AgedRows, size: int) -> AgedRows:
    """Return so many of a group's positives, with the same mass in all.

    The youngest stand for the most, and fill half the sample. The other half is a systematic sample
    of the rest.
    """
    half = size // 2
    by_age = np.lexsort([positives.scores, positives.ages])
    youngest = positives.take(by_age[:half])
    older = positives.take(by_age[half:])
    running_mass = older.mass.cumsum()
    total = running_mass[-1]
    drawn = older.take(running_mass.searchsorted((np.arange(half) + 0.5) / half * total))
    return AgedRows.concatenated([youngest, drawn._replace(mass=np.full(half, total / half))])
