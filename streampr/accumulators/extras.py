"""What an accumulator keeps of its rows' extra columns, such as their units and amounts.

A batch carries such columns by name, and an accumulator keeps a *summary* of each under the same
name. To add a column, write a class with the `Summary` protocol, and list it in `KINDS` and in
`summarise`.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol, Self

from streampr.accumulators.amounts import Amounts
from streampr.accumulators.days import Days
from streampr.accumulators.keyed_rows import KeyedBatch
from streampr.accumulators.labelling import UnlabelledSummary
from streampr.accumulators.missed import Missed
from streampr.accumulators.row_codes import RowCodes
from streampr.accumulators.units import Units
from streampr.curves.bounds import Spans
from streampr.curves.runs import Runs
from streampr.curves.unlabelled import Imputed, imputed_of_curve
from streampr.inputs.arrays import Array, Floats, as_array
from streampr.inputs.batch import Batch
from streampr.inputs.classes import ROW_CODE
from streampr.inputs.days import DAYS
from streampr.inputs.labels import Categorical
from streampr.inputs.shapes import per_row
from streampr.state.node import Node


class Summary(Protocol):
    """An immutable summary of one extra column."""

    @classmethod
    def from_batches(cls, batches: Sequence[Batch]) -> Self:
        """Summarise the batches' rows, and keep no reference to their arrays."""

    @classmethod
    def from_node(cls, node: Node) -> Self:
        """Return the summary that `store` wrote, or raise a ValueError if it is impossible."""

    def store(self, node: Node) -> None:
        """Put the summary into the node of the accumulator that holds it."""

    def plus(self, other: Self) -> Self:
        """Return the summary of the rows of both summaries."""

    def in_bins(self, spans: Spans, cuts: Floats) -> Self:
        """Return the summary in memory that does not grow with the rows.

        `spans` and `cuts` are the bins and the cuts of the binned accumulator that holds it.
        """

    def in_bins_if_large(self, spans: Spans, bins: int, cuts: Floats) -> Self:
        """Return `in_bins` if the summary has many more entries than `bins`, and else `self`."""

    @property
    def bytes(self) -> int:
        """The memory that grows with the rows. It is 0 for a summary of bounded size."""


Summaries = Mapping[str, Summary]
LABELLING = "labelling"
_MISSED = "missed"
KINDS: dict[str, type[Summary]] = {
    "units": Units,
    DAYS: Days,
    ROW_CODE: RowCodes,
    "amounts": Amounts,
    LABELLING: UnlabelledSummary,
    _MISSED: Missed,
}
"""The class of each summary, by the name under which it is kept and stored."""
CARRIED_BY_CURVES = Units, Days, Amounts, UnlabelledSummary, Missed
"""These summaries have `attach_to`, which returns a curve with what the summary knows."""
_ARGUMENTS_OF_UPDATE = frozenset(["units", "amounts"])
"""The extra columns that users give to `update`. Each has a summary of the same name."""


def extra_columns(scores: object, **arguments: object) -> dict[str, Array]:
    """Return those arguments of `update` that are not None, each with a value for every score."""
    score_array = as_array(scores, "scores")
    return {
        name: per_row(values, name, score_array)
        for name, values in arguments.items()
        if values is not None
    }


def with_extras(
    batches: list[Batch], columns: Mapping[str, Array | Categorical[object]]
) -> list[Batch]:
    """Return checked batches with extra columns, which have values for the skipped rows too."""
    for name, values in columns.items():
        batches = [batch.with_extra(name, _check_column(name, values, batch)) for batch in batches]
    return batches


def _check_column(name: str, values: Array | Categorical[object], batch: Batch) -> Array:
    """Check an extra column, and return its values for the rows that the batch kept."""
    if name == "units":
        return Units.check_column(values, batch)
    assert not isinstance(values, Categorical)
    return Amounts.check_column(values, batch)


def summarise(batches: Sequence[Batch]) -> Summaries:
    """Return a summary of each extra column that the batches have."""
    names = list(batches[0].extras.keys() & _ARGUMENTS_OF_UPDATE)
    if any(map(UnlabelledSummary.is_needed_for, batches)):
        names.append(LABELLING)
    if any(map(Days.is_needed_for, batches)):
        names.append(DAYS)
    if any(map(RowCodes.is_needed_for, batches)):
        names.append(ROW_CODE)
    if any(map(Missed.is_needed_for, batches)):
        names.append(_MISSED)
    return {name: KINDS[name].from_batches(batches) for name in names}


def summaries_of_key(batch: KeyedBatch, key_index: int) -> Summaries:
    """Return the summaries of one key's rows, with its estimate of unlabelled rows if any."""
    summaries = summarise([batch.batch_of(key_index)])
    imputed = None if batch.imputed is None else imputed_of_curve(batch.imputed, key_index)
    return with_imputed(summaries, imputed)


def with_imputed(summaries: Summaries, imputed: Imputed[Runs] | None) -> Summaries:
    """Return summaries with an estimate for their unlabelled rows, if they have any."""
    labelling = summaries.get(LABELLING)
    if not isinstance(labelling, UnlabelledSummary):
        return summaries
    return {**summaries, LABELLING: labelling.with_imputed(imputed)}


def add_summaries(first: Summaries, second: Summaries) -> Summaries:
    """Return the summaries of two sets of rows together."""
    if not second:
        return first
    total = dict(first)
    for name, summary in second.items():
        total[name] = first[name].plus(summary) if name in first else summary
    return total
