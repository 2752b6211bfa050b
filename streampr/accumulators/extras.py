"""What an accumulator keeps of its rows' extra columns, such as their units and amounts.

A batch carries such columns by name, and an accumulator a summary of each under the same name. A
new one takes a class with this protocol, and a line in `KINDS`.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol, Self, TypeVar

from streampr.accumulators.amounts import Amounts
from streampr.accumulators.days import Days
from streampr.accumulators.keyed_rows import KeyedBatch
from streampr.accumulators.labelling import UnlabelledSummary
from streampr.accumulators.missed import Missed
from streampr.accumulators.row_codes import RowCodes
from streampr.accumulators.units import Units
from streampr.curves.bounds import Spans
from streampr.curves.runs import Runs
from streampr.curves.unlabelled import Imputed, imputed_of
from streampr.inputs.arrays import Array, Floats, as_array
from streampr.inputs.batch import Batch
from streampr.inputs.classes import ROW_CODE
from streampr.inputs.days import DAYS
from streampr.inputs.labels import Categorical
from streampr.inputs.shapes import per_row
from streampr.state.node import Node


class SideSummary(Protocol):
    """Immutable. `spans` are the bins of the accumulator that holds it."""

    @classmethod
    def of(cls, batches: Sequence[Batch]) -> Self: ...

    @classmethod
    def stored(cls, node: Node) -> Self: ...

    def store(self, node: Node) -> None: ...

    def plus(self, other: Self) -> Self: ...

    def binned(self, spans: Spans, cuts: Floats) -> Self:
        """Return it in memory that does not grow with the rows, for a binned accumulator."""

    def bounded(self, spans: Spans, bins: int, cuts: Floats) -> Self:
        """Return it binned if it has grown long beside so many bins, and otherwise as it is."""

    @property
    def bytes(self) -> int:
        """Those that grow with the rows."""


Summary = TypeVar("Summary", bound=SideSummary)
LABELLING = "labelling"
KINDS: dict[str, type[SideSummary]] = {
    "units": Units,
    DAYS: Days,
    ROW_CODE: RowCodes,
    "amounts": Amounts,
    LABELLING: UnlabelledSummary,
    "missed": Missed,
}
CARRIED_BY_CURVES = Units, Days, Amounts, UnlabelledSummary, Missed
"""These have `applied`, which returns a curve with what the summary knows."""
_COLUMNS = frozenset(["units", "amounts"])
"""The kinds that have an extra column of the same name."""
Summaries = Mapping[str, SideSummary]


def with_extras(
    batches: list[Batch], columns: Mapping[str, Array | Categorical[object]]
) -> list[Batch]:
    """Return checked batches with extra columns, which have a value for each row that was given."""
    for name, values in columns.items():
        batches = [batch.with_extra(name, _checked(name, values, batch)) for batch in batches]
    return batches


def _checked(name: str, values: Array | Categorical[object], batch: Batch) -> Array:
    """Check a value for each row that was given, and return those of a batch's rows."""
    if name == "units":
        return Units.column(values, batch)
    assert not isinstance(values, Categorical)
    return Amounts.column(values, batch)


def extra_columns(scores: object, **given: object) -> dict[str, Array]:
    """Return those of these arguments of `update` that were given, with a value for each score."""
    rows = as_array(scores, "scores")
    return {name: per_row(each, name, rows) for name, each in given.items() if each is not None}


def summarised(batches: Sequence[Batch]) -> Summaries:
    names = list(batches[0].extras.keys() & _COLUMNS)
    if any(map(UnlabelledSummary.is_in, batches)):
        names.append(LABELLING)
    if any(map(Days.is_in, batches)):
        names.append(DAYS)
    if any(map(RowCodes.is_in, batches)):
        names.append(ROW_CODE)
    if any(map(Missed.is_in, batches)):
        names.append("missed")
    return {name: KINDS[name].of(batches) for name in names}


def with_imputed(summaries: Summaries, imputed: Imputed[Runs] | None) -> Summaries:
    """Return summaries with an estimate for their unlabelled rows, if they have any."""
    labelling = summaries.get(LABELLING)
    if not isinstance(labelling, UnlabelledSummary):
        return summaries
    return {**summaries, LABELLING: labelling.with_imputed(imputed)}


def summaries_of_key(batch: KeyedBatch, key: int) -> Summaries:
    imputed = None if batch.imputed is None else imputed_of(batch.imputed, key)
    return with_imputed(summarised([batch.batch_of(key)]), imputed)


def joined(first: Summaries, second: Summaries) -> Summaries:
    both = {name: first[name].plus(second[name]) for name in first.keys() & second.keys()}
    return {**first, **second, **both} if second else first
