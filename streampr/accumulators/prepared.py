"""The forms that rows take between an accumulator's `_prepare` and its `_add_prepared`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streampr.accumulators.extras import Summaries
from streampr.accumulators.keyed_rows import KeyedRows
from streampr.curves.tally import Tally
from streampr.inputs.batch import Batch, Checked, Totals
from streampr.inputs.keys import Key


class Reduced(NamedTuple):
    """A `Batch` whose rows have been sorted and whose ties have been summed, often on a thread."""

    positives: Tally
    negatives: Tally
    totals: Totals
    summaries: Summaries = {}  # noqa: RUF012 (it is never changed)


@dataclass(frozen=True)
class GroupedRows:
    """Rows for a `GroupedPR`: either split among its members, or ready for its shared arrays."""

    totals: Totals
    for_members: Sequence[tuple[Key, "Prepared"]] = ()
    to_share: KeyedRows | None = None


@dataclass(frozen=True)
class TimedRows:
    """Rows for a `WindowedPR`. Which panes take them depends on where its window is by then."""

    chunk: Sequence[Checked]


Prepared = Sequence[Batch | Reduced] | KeyedRows | GroupedRows | TimedRows
"""A sequence has an item for each class. An accumulator takes only the forms that it gives."""
