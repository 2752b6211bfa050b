"""The ages and the days of each group's young rows, and the known positives among them.

The reducer in `unsettled.py` feeds these counters batch by batch, and `estimation.py` reads them. A
*cohort* is a set of young rows that gets one estimate: all rows, or one group. A *stratum* is a
coarse range of scores. While rows are being counted, `AgedRows.cohorts` holds the groups' numbers.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streampr.accumulators.keyed_curves import ALL_ROWS
from streampr.inputs.arrays import Floats, Indices
from streampr.inputs.batch import Checked
from streampr.inputs.keys import Key
from streampr.stats.cohorts import AgedRows, AgeTable, EarlyPositives
from streampr.stats.day_scatter import effective_days
from streampr.stats.delays import nearest_age_places

_SAMPLED_POSITIVES = 200_000
"""A group with over twice as many known positives may keep only a sample of this size.

A larger sample would cost memory, and a smaller one would add noise to the estimate.
"""
_DISTINCT_DAYS = 1 << 10
"""Days that are so far apart count as one. That only widens an interval, and keeps sums small."""
_ONE_STRATUM = np.empty(0)
"""No edges between strata, so that rows are summed whatever their scores."""


class _GroupNumbers:
    """A number for each group, from 0. A key gets its number once it has a row."""

    def __init__(self) -> None:
        self._number_by_key: dict[Key, int] = {}

    def __len__(self) -> int:
        return len(self._number_by_key)

    def number_rows(self, rows: Checked) -> Indices:
        """Return the number of the group of each row that was not skipped."""
        [batch] = rows.batches
        if rows.keys is None:
            return self._number_codes([ALL_ROWS], np.zeros(len(batch.scores), np.intp))
        codes = rows.keys.codes if batch.kept is None else rows.keys.codes[batch.kept]
        return self._number_codes(rows.keys.values, codes)

    def take_in(self, other: "_GroupNumbers") -> Indices:
        """Add another's groups, and return the number that each of them has here."""
        return self._number_codes(list(other._number_by_key), np.arange(len(other)))

    def as_one_cohort(self) -> Indices:
        """Return the cohort of each group when all groups form cohort 0."""
        return np.zeros(len(self), np.intp)

    def as_cohorts(self, cohort_by_key: Mapping[Key, int]) -> Indices:
        """Return the cohort of each group, in the order of the groups' numbers."""
        return np.array([cohort_by_key[key] for key in self._number_by_key], np.intp)

    def _number_codes(self, keys: Sequence[Key], codes: Indices) -> Indices:
        """Return the number of `keys[code]` for each code. A key that is new gets the next."""
        used_codes = np.flatnonzero(np.bincount(codes))
        known = self._number_by_key
        number_of_code = np.zeros(len(keys), np.intp)
        number_of_code[used_codes] = [
            known.setdefault(keys[code], len(known)) for code in used_codes.tolist()
        ]
        return number_of_code[codes]


class DayMassCounter:
    """Counts the mass of each group on each day, to find its effective number of days.

    It keeps `AgedRows` in which the *age* of an entry is the number of its day.
    """

    def __init__(self) -> None:
        self._groups = _GroupNumbers()
        self._parts: list[AgedRows] = []
        """The first part has everything up to the last compaction."""
        self._entry_count = 0

    def add(self, rows: Checked, days: Floats) -> None:
        """Count some rows. `days` has each row's time in days, even if the row was skipped."""
        [batch] = rows.batches
        if not len(batch.scores):
            return
        kept = slice(None) if batch.kept is None else batch.kept
        whole_days = np.floor(np.nan_to_num(days[kept])).astype(np.intp)
        dated = AgedRows(
            cohorts=self._groups.number_rows(rows),
            ages=whole_days % _DISTINCT_DAYS,
            scores=batch.scores,
            mass=np.ones(len(batch.scores)) if batch.weights is None else batch.weights,
        )
        self._append(dated)

    def merge(self, other: "DayMassCounter") -> None:
        new_numbers = self._groups.take_in(other._groups)
        self._append(_renumbered(other._parts, new_numbers))

    def effective_days_of_all_rows(self) -> Floats:
        """Return the effective number of days of all groups as one cohort, in an array of one."""
        rows = _renumbered(self._parts, self._groups.as_one_cohort())
        return effective_days(rows, 1)

    def effective_days_of_groups(self, cohort_by_key: Mapping[Key, int]) -> Floats:
        """Return the effective number of days of each cohort, where each group is a cohort."""
        rows = _renumbered(self._parts, self._groups.as_cohorts(cohort_by_key))
        return effective_days(rows, len(cohort_by_key))

    def _append(self, rows: AgedRows) -> None:
        """Add rows as one entry for each group and day."""
        part = rows.by_stratum(_ONE_STRATUM)
        self._parts.append(part)
        self._entry_count += len(part.mass)
        # Compacting only once the entries have doubled costs little for each entry.
        if self._entry_count > 2 * len(self._parts[0].mass):
            compacted = AgedRows.concatenated(self._parts).by_stratum(_ONE_STRATUM)
            self._parts = [compacted]
            self._entry_count = len(compacted.mass)


class CohortAges(NamedTuple):
    """What the estimate from early labels has to know of the ages of some cohorts' rows."""

    by_age: AgeTable
    early_positives: EarlyPositives


class AgeCounter:
    """Counts each group's rows by age and stratum, and keeps its known positives with their ages.

    The rows of all groups lie in the same arrays, with a number for each group.
    """

    def __init__(self, stratum_edges: Floats) -> None:
        self._stratum_edges = stratum_edges
        """The scores that part the strata in which rows are counted."""
        self._groups = _GroupNumbers()
        self._rows: list[AgedRows] = []
        """All rows, the known positives included, summed by group, age and stratum."""
        self._positives: list[AgedRows] = []
        """The known positives, each with its own score."""
        self._entry_count = 0
        self._entry_count_when_compacted = 0

    def add(self, rows: Checked, seconds: Floats) -> None:
        """Count some rows. `seconds` has each row's age, even if the row was skipped."""
        [batch] = rows.batches
        if not len(batch.scores):
            return
        kept = slice(None) if batch.kept is None else batch.kept
        aged = AgedRows(
            cohorts=self._groups.number_rows(rows),
            ages=nearest_age_places(seconds[kept]),
            scores=batch.scores,
            mass=np.ones(len(batch.scores)) if batch.weights is None else batch.weights,
        )
        self._append(
            rows=aged.by_stratum(self._stratum_edges),
            positives=aged.take(np.flatnonzero(batch.positive)),
        )

    def merge(self, other: "AgeCounter") -> None:
        new_numbers = self._groups.take_in(other._groups)
        self._append(
            rows=_renumbered(other._rows, new_numbers),
            positives=_renumbered(other._positives, new_numbers),
        )

    def ages_of_all_rows(self) -> CohortAges:
        """Return the ages of all groups as one cohort."""
        return self._ages_of_cohorts(self._groups.as_one_cohort(), cohort_count=1)

    def ages_of_groups(self, cohort_by_key: Mapping[Key, int]) -> CohortAges:
        """Return the ages of each cohort, where each group is a cohort."""
        return self._ages_of_cohorts(self._groups.as_cohorts(cohort_by_key), len(cohort_by_key))

    def _ages_of_cohorts(self, cohort_of_group: Indices, cohort_count: int) -> CohortAges:
        rows = _renumbered(self._rows, cohort_of_group)
        by_age = AgeTable.from_rows(rows, self._stratum_edges, cohort_count)
        positives = _renumbered(self._positives, cohort_of_group)
        return CohortAges(by_age, early_positives=EarlyPositives.from_rows(positives, cohort_count))

    def _append(self, rows: AgedRows, positives: AgedRows) -> None:
        self._rows.append(rows)
        self._positives.append(positives)
        self._entry_count += len(rows.mass) + len(positives.mass)
        # Compacting only once the entries have doubled costs little for each entry.
        if self._entry_count > 2 * max(self._entry_count_when_compacted, 2 * _SAMPLED_POSITIVES):
            self._compact()

    def _compact(self) -> None:
        """Sum the rows' entries that are alike, and sample the positives of large groups."""
        self._rows = [AgedRows.concatenated(self._rows).by_stratum(self._stratum_edges)]

        positives = AgedRows.concatenated(self._positives)
        is_large = np.bincount(positives.cohorts) > 2 * _SAMPLED_POSITIVES
        self._positives = [positives.take(~is_large[positives.cohorts])]
        for group in np.flatnonzero(is_large):
            of_group = positives.take(positives.cohorts == group)
            self._positives.append(_sample_of_positives(of_group, _SAMPLED_POSITIVES))

        self._entry_count = sum(len(part.mass) for part in self._rows + self._positives)
        self._entry_count_when_compacted = self._entry_count


def _renumbered(parts: Sequence[AgedRows], new_numbers: Indices) -> AgedRows:
    """Join some parts, and give each entry of group g the number `new_numbers[g]`."""
    rows = AgedRows.concatenated(parts)
    return rows._replace(cohorts=new_numbers[rows.cohorts])


def _sample_of_positives(positives: AgedRows, size: int) -> AgedRows:
    """Return so many of a group's positives, with the same mass in all.

    The youngest positives stand for the most labels to come, so they are kept as they are, and fill
    half the sample. The other half is a systematic sample of the rest, in the order of age and
    score: their mass is cut into equal slices, and the positive in the middle of each slice gets
    the slice's mass.
    """
    half = size // 2
    by_age = np.lexsort([positives.scores, positives.ages])
    youngest = positives.take(by_age[:half])
    older = positives.take(by_age[half:])

    running_mass = older.mass.cumsum()
    total_mass = running_mass[-1]
    middles_of_slices = (np.arange(half) + 0.5) / half * total_mass
    drawn = older.take(running_mass.searchsorted(middles_of_slices))
    drawn = drawn._replace(mass=np.full(half, total_mass / half))
    return AgedRows.concatenated([youngest, drawn])
