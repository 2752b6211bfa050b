"""Where an accumulator's rows came from: their columns, filters and files.

A scan of a log makes an `Origin`, a state keeps it, and `merge` checks by it that no row is counted
twice.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace

from streampr.accumulators.counted import CountedFile, Stamp
from streampr.accumulators.matching import Matching
from streampr.accumulators.traffic import Moment, Traffic
from streampr.curves.design import Treatment
from streampr.inputs.errors import InputError, shown
from streampr.inputs.times import UNKNOWN_TIMES, TimeSpan
from streampr.notes import warn
from streampr.state.node import Fields, Json
from streampr.stats.maturity import LATEST_MATURITIES, DelayCounts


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
        """Return this night's record, with what only the nights before it have recorded."""
        if earlier is None:
            return self
        return replace(self, options=earlier.options | self.options, is_partial=earlier.is_partial)

    @property
    def identity(self) -> tuple[object, ...]:
        """What two records have in common if they are to become one in a merge."""
        return *sorted(self.options.items()), self.terms

    def plus(self, other: "ScanRecord") -> "ScanRecord":
        """Return one record for the rows of two records that have the same identity."""
        return replace(
            self,
            start=min(self.start, other.start),
            end=max(self.end, other.end),
            files=self.files + other.files,
            label_files=self.label_files + other.label_files,
            is_partial=self.is_partial or other.is_partial,
        )

    def to_json(self) -> Json:
        return vars(self) | {"files": [file.to_json() for file in self.files]}

    @staticmethod
    def from_json(saved: Fields) -> "ScanRecord":
        fields: Fields = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in saved.items()
        }
        fields["files"] = tuple(map(CountedFile.from_json, saved.get("files", ())))
        fields["label_files"] = tuple(map(Stamp._make, saved.get("label_files", ())))
        return ScanRecord(**fields)


@dataclass(frozen=True)
class Origin:
    """The columns, filters and files that some rows were read from. `update` adds nothing to it."""

    scan_records: tuple[ScanRecord, ...] = ()
    latest: float = -math.inf
    """The latest time in the logs, if it has been needed."""
    traffic: Traffic = field(default=Traffic(), repr=False)
    """How the rows are spread within their periods, if they are grouped by time."""
    matching: Matching = field(default=Matching(), repr=False)
    """Which positives of the logs of labels have met a prediction."""
    delays: tuple[DelayCounts, ...] = field(default=(), repr=False)
    """How late the labels came, for each night of a history."""
    currencies: dict[str, str] = field(default_factory=dict, repr=False)
    """The currency sign that each role's column had, if any."""
    times: TimeSpan = field(default=TimeSpan(), repr=False)
    """The times of the first and the last row that were counted."""

    def plus(self, other: "Origin") -> "Origin":
        """Return the origin of the rows of both origins."""
        if self is NO_ORIGIN:
            return other
        if other is NO_ORIGIN:
            return self
        scan_records: dict[object, ScanRecord] = {}
        for record in (*self.scan_records, *other.scan_records):
            earlier = scan_records.get(record.identity)
            scan_records[record.identity] = record if earlier is None else earlier.plus(record)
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
        delays = tuple(counts for counts in self.delays if counts.as_of >= oldest)
        return replace(self, delays=delays)

    @property
    def files(self) -> list[CountedFile]:
        return [file for scan_record in self.scan_records for file in scan_record.files]

    def values_of(self, option: str) -> list[str]:
        """Return the distinct values that an option has had, in the order of their first use."""
        records = [record for record in self.scan_records if option in record.options]
        values = [record.options[option] for record in records]
        return list(dict.fromkeys(values))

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
            replace(record, options=record.options | {name: value}) for record in self.scan_records
        )
        return replace(self, scan_records=tuple(scan_records))

    def require_apart(self, other: "Origin", *, append: bool = False) -> None:
        """Raise if the two have counted some of the same rows, or may have.

        With `append`, the user has declared that a file which has changed holds only new rows.
        """
        # Comparing every pair of files would be slow, so only those with a clue in common are.
        files_by_clue: defaultdict[object, list[tuple[set[str], CountedFile]]] = defaultdict(list)
        for record in self.scan_records:
            for file in record.files:
                for clue in _clues(file):
                    files_by_clue[clue].append((set(record.terms), file))

        for record in other.scan_records:
            terms = set(record.terms)
            for file in record.files:
                for clue in _clues(file):
                    for earlier_terms, earlier_file in files_by_clue[clue]:
                        filters_nest = terms <= earlier_terms or earlier_terms <= terms
                        _require_files_apart(earlier_file, file, filters_nest, append)

    def require_compatible(self, other: "Origin") -> None:
        """Raise if two states cannot be merged, although their rows are apart."""
        in_one_currency(self.currencies, other.currencies)

        if "missed" in self.values_of("unmatched") + other.values_of("unmatched"):
            self.matching.refuse_missing_twice(other.matching)

        treatments = self.values_of("unlabelled") + other.values_of("unlabelled")
        if "skip" in treatments and "estimate" in treatments:
            raise InputError(
                "One state has skipped its rows without a label, and the other estimates them.",
                "Save both with the same `unlabelled=`.",
            )

        old_scores = self.values_of("score")
        new_scores = other.values_of("score")
        if old_scores and new_scores:
            known_names = [name.casefold() for name in old_scores]
            if new_scores[0].casefold() not in known_names:
                names = f"{shown(new_scores[0])} and {shown(old_scores[0])}"
                warn(f"Scores from the columns {names} are pooled. Are they those of one model?")

    def to_json(self) -> Json:
        return {
            # "intakes" is the stored name of the scan records.
            "intakes": [record.to_json() for record in self.scan_records],
            "latest": self.latest,
            "traffic": self.traffic,
            "matching": self.matching.to_json(),
            "delays": self.delays,
            "currencies": self.currencies,
            "times": self.times,
        }

    @staticmethod
    def from_json(saved: Fields) -> "Origin":
        """Return a stored origin. One from an earlier release may lack any key but the first."""
        traffic = Traffic()
        if "traffic" in saved:
            first, last, rows = saved["traffic"]
            traffic = Traffic(Moment(*first), Moment(*last), tuple(rows))
        return Origin(
            scan_records=tuple(map(ScanRecord.from_json, saved["intakes"])),
            latest=saved.get("latest", -math.inf),
            traffic=traffic,
            matching=Matching.from_json(saved["matching"]) if "matching" in saved else Matching(),
            delays=tuple(map(DelayCounts._make, saved.get("delays", ()))),
            currencies=dict(saved.get("currencies", {})),
            times=TimeSpan(*saved.get("times", UNKNOWN_TIMES)),
        )


NO_ORIGIN = Origin()
"""The origin of rows that came from no log."""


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
    """Return what a second record of the same file would share: its path, or else its counts."""
    if not file.rows.total:
        return []
    counts = file.rows.labelled, file.rows.positives, file.rows.first
    return [file.path, counts]


def _require_files_apart(
    earlier: CountedFile, later: CountedFile, filters_nest: bool, append: bool
) -> None:
    """Raise if two records of files have counted some of the same rows, or may have."""
    if earlier.shares_rows_with(later, filters_nest):
        raise InputError(
            f"The rows overlap: some of those in {later.path} are already counted.",
            "Leave one of the two out, or replay the logs into one new state.",
        )
    if filters_nest and not append and earlier.may_be_repeated_by(later):
        raise InputError(
            f"Both have counted {later.path}, which changed in between, and no times tell its "
            "rows apart.",
            "If it held only new rows, give `append=True`. Otherwise, leave one of the two out.",
        )
