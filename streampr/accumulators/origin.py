"""What some rows are. A scan makes an origin, a state keeps it, and `merge` checks it."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from streampr.accumulators.counted import CountedFile, Stamp
from streampr.accumulators.matching import Matching
from streampr.curves.design import Treatment
from streampr.inputs.arrays import Array
from streampr.inputs.errors import InputError, shown
from streampr.inputs.times import UNKNOWN_TIMES, TimeSpan
from streampr.notes import warn
from streampr.state.node import Fields, Json
from streampr.stats.maturity import LATEST_MATURITIES, DelayCounts

_BY_CHANCE = 6


@dataclass(frozen=True)
class ScanRecord:
    """The rows that were read with the same columns and the same filter."""

    options: dict[str, str]
    """The columns, and the other options that decide which rows are counted and how."""
    where: tuple[str, ...] = ()
    """The conditions, as they were typed."""
    terms: tuple[str, ...] = ()
    """Their parts that `and` joins, in one spelling for each meaning."""
    start: float = -math.inf
    end: float = math.inf
    """The times that were asked for, in epoch seconds."""
    files: tuple[CountedFile, ...] = field(default=(), repr=False)
    label_files: tuple[Stamp, ...] = field(default=(), repr=False)
    """The logs of labels that were joined."""
    is_partial: bool = False
    """Whether an earlier release read some of the rows, and recorded less about them."""

    @property
    def is_filtered(self) -> bool:
        return bool(self.terms) or self.start > -math.inf or self.end < math.inf

    def continuing(self, earlier: "ScanRecord | None") -> "ScanRecord":
        """Return this night's intake, with what only the nights before it have recorded."""
        if earlier is None:
            return self
        return replace(self, options=earlier.options | self.options, is_partial=earlier.is_partial)

    @property
    def identity(self) -> tuple[object, ...]:
        return *sorted(self.options.items()), self.terms


class Traffic(NamedTuple):
    """How rows are spread within their periods. It shows whether the first and last are whole."""

    first: tuple[float, int] = math.inf, 0
    last: tuple[float, int] = -math.inf, 0
    """The start of a period in epoch seconds, and a *phase*: which slice of it the row is in."""
    rows: tuple[int, ...] = ()
    """By phase."""

    def plus(self, other: "Traffic") -> "Traffic":
        rows = map(sum, zip_longest(self.rows, other.rows, fillvalue=0))
        return Traffic(min(self.first, other.first), max(self.last, other.last), tuple(rows))

    def shares(self, count: int) -> Array:
        """Return how much of a whole period each of so many is. Only the ends are less than 1."""
        shares = np.ones(count)
        shortfall = count - self.periods(count)
        if shortfall > 0:
            at_start, at_end = self._usual(count) @ np.transpose(self._notably_lacking(count))
            shares[0] -= shortfall * at_start / (at_start + at_end)
            shares[-1] -= shortfall * at_end / (at_start + at_end)
        return shares

    def periods(self, count: int) -> float:
        """Return how many whole periods the rows are worth, which lie in so many.

        The first and the last count by the share of a usual period's rows that they have time for.
        """
        rows = np.array(self.rows)
        lacking = self._notably_lacking(count)
        if not np.any(lacking):
            return count
        return float(rows.sum() / np.sum(rows / np.maximum(count - np.sum(lacking, axis=0), 1)))

    def among(self, kept: set[float], count: int) -> "Traffic":
        """Return the traffic of the periods with these starts, which are some of so many."""
        first = max(self.first, (min(kept), 0))
        last = min(self.last, (max(kept), len(self.rows) - 1))
        own = Traffic(first, last, self.rows)
        rows = self._usual(count) * own._covering(len(kept))
        return own._replace(rows=tuple(np.rint(rows).astype(int).tolist()))

    @property
    def _lacking(self) -> list[Array]:
        """The phases that the first period lacks, and those that the last one does."""
        phases = np.arange(len(self.rows))
        return [phases < self.first[1], phases > self.last[1]]

    def _notably_lacking(self, count: int) -> list[Array]:
        """A log of office hours starts a little after the earliest of its days, by chance alone."""
        usual = self._usual(count)
        notable = max(_BY_CHANCE, usual.sum() / 100)
        return [phases * (usual @ phases > notable) for phases in self._lacking]

    def _usual(self, count: int) -> Array:
        """Return the rows that a whole period has in each phase, given so many periods."""
        usual: Array = np.array(self.rows) / self._covering(count)
        return usual

    def _covering(self, count: int) -> Array:
        """Return how many of so many periods have each phase, and at least 1."""
        covering: Array = np.maximum(count - np.sum(self._lacking, axis=0), 1)
        return covering


@dataclass(frozen=True)
class Origin:
    """The columns, filters and files that some rows were read from. `update` adds nothing to it."""

    scan_records: tuple[ScanRecord, ...] = ()
    latest: float = -math.inf
    """The latest time in the logs, if it has been needed."""
    traffic: Traffic = field(default=Traffic(), repr=False)
    matching: Matching = field(default=Matching(), repr=False)
    delays: tuple[DelayCounts, ...] = field(default=(), repr=False)
    currencies: dict[str, str] = field(default_factory=dict, repr=False)
    """These three are what the checks of a later night need to know of the earlier ones."""
    times: TimeSpan = field(default=TimeSpan(), repr=False)
    """Those of the first and the last row that were counted."""

    def plus(self, other: "Origin") -> "Origin":
        if self is NO_ORIGIN or other is NO_ORIGIN:
            return other if self is NO_ORIGIN else self
        scan_records: dict[object, ScanRecord] = {}
        for new in (*self.scan_records, *other.scan_records):
            if old := scan_records.get(new.identity):
                new = replace(
                    old,
                    start=min(old.start, new.start),
                    end=max(old.end, new.end),
                    files=old.files + new.files,
                    label_files=old.label_files + new.label_files,
                    is_partial=old.is_partial or new.is_partial,
                )
            scan_records[new.identity] = new
        return Origin(
            scan_records=tuple(scan_records.values()),
            latest=max(self.latest, other.latest),
            traffic=self.traffic.plus(other.traffic),
            matching=self.matching.plus(other.matching),
            delays=self.delays + other.delays,
            currencies=other.currencies | self.currencies,
            times=self.times.plus(other.times),
        )

    def without_old_delays(self, maturity: float) -> "Origin":
        """Keep the delays of those nights whose rows are still among the latest settled ones."""
        newest = max((counts.as_of for counts in self.delays), default=0.0)
        oldest = newest - (LATEST_MATURITIES - 1) * maturity
        return replace(self, delays=tuple(each for each in self.delays if each.as_of >= oldest))

    @property
    def files(self) -> list[CountedFile]:
        return [file for scan_record in self.scan_records for file in scan_record.files]

    def values_of(self, option: str) -> list[str]:
        return list({own.options[option]: 0 for own in self.scan_records if option in own.options})

    @property
    def is_partial(self) -> bool:
        return any(scan_record.is_partial for scan_record in self.scan_records)

    @property
    def treatment(self) -> Treatment:
        """What the user has declared of the rows without a label."""
        is_asked = "estimate" in self.values_of("unlabelled")
        return Treatment.ESTIMATE if is_asked else Treatment.FAIR_SAMPLE

    def with_option(self, name: str, value: str) -> "Origin":
        """Return the origin as if all rows had been read with this option."""
        scan_records = (
            replace(own, options=own.options | {name: value}) for own in self.scan_records
        )
        return replace(self, scan_records=tuple(scan_records))

    def require_apart(self, other: "Origin", *, append: bool = False) -> None:
        """Raise if the two have counted some of the same rows, or may have.

        With `append`, the user has declared that a file which has changed holds only new rows.
        """
        # One file has one path, or else it was copied and has the same counts.
        ours = defaultdict[object, list[tuple[set[str], CountedFile]]](list)
        for scan_record in self.scan_records:
            for file in scan_record.files:
                for clue in _clues(file):
                    ours[clue].append((set(scan_record.terms), file))
        for scan_record in other.scan_records:
            terms = set(scan_record.terms)
            for file in scan_record.files:
                for known, earlier in (pair for clue in _clues(file) for pair in ours[clue]):
                    filters_nest = terms <= known or known <= terms
                    if earlier.shares_rows_with(file, filters_nest):
                        raise InputError(
                            f"The rows overlap: some of those in {file.path} are already counted.",
                            "Leave one of the two out, or replay the logs into one new state.",
                        )
                    if filters_nest and not append and earlier.may_be_repeated_by(file):
                        raise InputError(
                            f"Both have counted {file.path}, which changed in between, and no "
                            "times tell its rows apart.",
                            "If it held only new rows, give `append=True`. Otherwise, leave one "
                            "of the two out.",
                        )

    def require_compatible(self, other: "Origin") -> None:
        """Raise if two states cannot be merged, although their rows are apart."""
        in_one_currency(self.currencies, other.currencies)
        if "missed" in (*self.values_of("unmatched"), *other.values_of("unmatched")):
            self.matching.refuse_missing_twice(other.matching)
        if {"skip", "estimate"} <= {*self.values_of("unlabelled"), *other.values_of("unlabelled")}:
            raise InputError(
                "One state has skipped its rows without a label, and the other estimates them.",
                "Save both with the same `unlabelled=`.",
            )
        old, new = (each.values_of("score") for each in (self, other))
        if old and new and new[0].casefold() not in map(str.casefold, old):
            names = f"{shown(new[0])} and {shown(old[0])}"
            warn(f"Scores from the columns {names} are pooled. Are they those of one model?")

    def to_json(self) -> Json:
        scan_records = [
            vars(scan_record) | {"files": [file.to_json() for file in scan_record.files]}
            for scan_record in self.scan_records
        ]
        return {
            "intakes": scan_records,  # The stored name of the scan records.
            "latest": self.latest,
            "traffic": self.traffic,
            "matching": self.matching.to_json(),
            "delays": self.delays,
            "currencies": self.currencies,
            "times": self.times,
        }

    @staticmethod
    def from_json(saved: Fields) -> "Origin":
        def scan_record(fields: Fields) -> ScanRecord:
            arguments: Fields = {name: _frozen(value) for name, value in fields.items()}
            return replace(
                ScanRecord(**arguments),
                files=tuple(map(CountedFile.from_json, fields.get("files", ()))),
                label_files=tuple(map(Stamp._make, fields.get("label_files", ()))),
            )

        return Origin(
            scan_records=tuple(map(scan_record, saved["intakes"])),
            latest=saved.get("latest", -math.inf),
            traffic=Traffic(*[tuple(field) for field in saved.get("traffic", ())]),
            matching=Matching.from_json(saved["matching"]) if "matching" in saved else Matching(),
            delays=tuple(map(DelayCounts._make, saved.get("delays", ()))),
            currencies=dict(saved.get("currencies", {})),
            times=TimeSpan(*saved.get("times", UNKNOWN_TIMES)),
        )


NO_ORIGIN = Origin()
"""That of rows which came from no log."""


def in_one_currency(first: dict[str, str], second: dict[str, str]) -> dict[str, str]:
    """Return the currency sign of each role, or raise if two sets of files differ in one."""
    for role in first.keys() & second.keys():
        if first[role] != second[role]:
            raise InputError(
                f"Some files have the {role} in {first[role]}, and some in {second[role]}.",
                "Convert the column to one currency, or choose rows with `where=`.",
            )
    return first | second


def _clues(file: CountedFile) -> list[object]:
    if not file.rows.total:
        return []
    return [file.path, (file.rows.labelled, file.rows.positives, file.rows.first)]


def _frozen(value: Json) -> Json:
    return tuple(value) if isinstance(value, list) else value
