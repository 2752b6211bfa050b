"""What some rows are. A scan makes an origin, a state keeps it, and `merge` checks it."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from streampr.accumulators.counted import CountedFile, Signature
from streampr.accumulators.matching import Matching
from streampr.inputs.arrays import Array
from streampr.inputs.errors import InputError, shown
from streampr.notes import warn

_BY_CHANCE = 6


@dataclass(frozen=True)
class Intake:
    """The rows that were read with the same columns and the same filter."""

    options: dict[str, str]
    """The columns, and the other options that decide which rows are counted and how."""
    where: tuple[str, ...] = ()
    """The conditions, as they were typed."""
    terms: tuple[str, ...] = ()
    """Their parts that `and` joins, each in one spelling."""
    start: float = -math.inf
    end: float = math.inf
    """The times that were asked for, in epoch seconds."""
    files: tuple[CountedFile, ...] = field(default=(), repr=False)
    is_partial: bool = False
    """Whether an earlier release read some of the rows, and recorded less about them."""

    @property
    def is_filtered(self) -> bool:
        return bool(self.terms) or self.start > -math.inf or self.end < math.inf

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

    def periods(self, count: int) -> float:
        """Return how many whole periods the rows are worth, which lie in so many.

        The first and the last count by the share of a usual period's rows that they have time for.
        """
        rows, lacking = np.array(self.rows), self._lacking
        usual = rows / self._covering(count)
        # A log of office hours starts a little after the earliest of its days, by chance alone.
        lacking = [own * (usual @ own > max(_BY_CHANCE, usual.sum() / 100)) for own in lacking]
        if not np.any(lacking):
            return count
        return float(rows.sum() / np.sum(rows / np.maximum(count - np.sum(lacking, axis=0), 1)))

    def among(self, kept: set[float], count: int) -> "Traffic":
        """Return the traffic of the periods with these starts, which are some of so many."""
        first = max(self.first, (min(kept), 0))
        last = min(self.last, (max(kept), len(self.rows) - 1))
        own = Traffic(first, last, self.rows)
        rows = np.array(self.rows) / self._covering(count) * own._covering(len(kept))
        return own._replace(rows=tuple(np.rint(rows).astype(int).tolist()))

    @property
    def _lacking(self) -> list[Array]:
        """The phases that the first period lacks, and those that the last one does."""
        phases = np.arange(len(self.rows))
        return [phases < self.first[1], phases > self.last[1]]

    def _covering(self, count: int) -> Array:
        """Return how many of so many periods have each phase, and at least 1."""
        covering: Array = np.maximum(count - np.sum(self._lacking, axis=0), 1)
        return covering


@dataclass(frozen=True)
class Origin:
    """The columns, filters and files that some rows were read from. `update` adds nothing to it."""

    intakes: tuple[Intake, ...] = ()
    latest: float = -math.inf
    """The latest time in the logs, if it has been needed."""
    traffic: Traffic = field(default=Traffic(), repr=False)
    matching: Matching = field(default=Matching(), repr=False)

    def plus(self, other: "Origin") -> "Origin":
        if not (self.intakes and other.intakes):
            return self if self.intakes else other
        intakes: dict[object, Intake] = {}
        for new in (*self.intakes, *other.intakes):
            if old := intakes.get(new.identity):
                times: Any = {"start": min(old.start, new.start), "end": max(old.end, new.end)}
                is_partial = old.is_partial or new.is_partial
                new = replace(old, files=old.files + new.files, is_partial=is_partial, **times)
            intakes[new.identity] = new
        latest = max(self.latest, other.latest)
        traffic, matching = self.traffic.plus(other.traffic), self.matching.plus(other.matching)
        return Origin(tuple(intakes.values()), latest, traffic, matching)

    def values_of(self, option: str) -> list[str]:
        return list({own.options[option]: 0 for own in self.intakes if option in own.options})

    @property
    def is_partial(self) -> bool:
        return any(intake.is_partial for intake in self.intakes)

    @property
    def is_estimated(self) -> bool:
        """Whether the user has asked for the rows without a label to be estimated."""
        return "estimate" in self.values_of("unlabelled")

    def with_option(self, name: str, value: str) -> "Origin":
        """Return the origin as if all rows had been read with this option."""
        intakes = (replace(own, options=own.options | {name: value}) for own in self.intakes)
        return replace(self, intakes=tuple(intakes))

    def require_apart(self, other: "Origin") -> None:
        """Raise if the two have counted some of the same rows."""
        if not (self.intakes and other.intakes):
            return
        is_missed = "missed" in (*self.values_of("unmatched"), *other.values_of("unmatched"))
        if is_missed and self.matching.unmatched & other.matching.positives | (
            other.matching.unmatched & self.matching.positives
        ):
            raise InputError(
                "The same positives are in two logs of labels, and one side has counted them as "
                "missed. They would count twice.",
                "Give each part only its own labels, or replay all the logs in one run.",
            )
        ours = defaultdict[object, list[tuple[set[str], CountedFile]]](list)
        for intake in self.intakes:
            for file in intake.files:
                for clue in (file.path, file.signature[:3])[: 1 + file.is_telling]:
                    ours[clue].append(({*intake.terms}, file))
        for intake in other.intakes:
            terms = {*intake.terms}
            for file in intake.files:
                for known, earlier in ours[file.path] + ours[file.signature[:3]]:
                    if earlier.shares_rows_with(file, terms <= known or known <= terms):
                        raise InputError(
                            f"The rows overlap: some of those in {file.path} are already counted.",
                            "Leave one of the two out, or replay the logs into one new state.",
                        )
        old, new = (each.values_of("score") for each in (self, other))
        if old and new and new[0].casefold() not in map(str.casefold, old):
            names = f"{shown(new[0])} and {shown(old[0])}"
            warn(f"Scores from the columns {names} are pooled. Are they those of one model?")

    def to_json(self) -> dict[str, Any]:
        intakes = list(map(vars, self.intakes))
        return vars(self) | {"intakes": intakes, "matching": self.matching.to_json()}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Origin":
        def intake(own: dict[str, Any]) -> Intake:
            files = (
                CountedFile._make([*file, Signature(*marks[:3], *map(_frozen, marks[3:]))])
                for *file, marks in own.get("files", ())
            )
            return replace(Intake(**{k: _frozen(v) for k, v in own.items()}), files=tuple(files))

        traffic = Traffic(*map(_frozen, saved.get("traffic", ())))
        matching = Matching.from_json(saved["matching"]) if "matching" in saved else Matching()
        latest = saved.get("latest", -math.inf)
        return Origin(tuple(map(intake, saved["intakes"])), latest, traffic, matching)


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
