"""The rows that one process has counted. The metrics of a collection share one store."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from streampr.accumulators import protocol
from streampr.accumulators.saving import from_bytes, to_bytes
from streampr.inputs.errors import InputError, in_shape
from streampr.torch import counting
from streampr.torch.counting import Counter
from streampr.torch.rows import Rows, Waiting

Exchange = Callable[[bytes], list[bytes]]
"""Returns what each rank passed to it, in order of rank."""
_RESPELT = {
    "`ignore_label=": "`ignore_index=",
    "`pos_label=`": "`template=ExactPR(pos_label=...)`",
    "`pos_label=1`": "`template=ExactPR(pos_label=1)`",
}


@dataclass(eq=False)
class Store:
    pr: Counter
    recipe: str
    """All the settings that decide what is stored. Metrics may share only if theirs are equal."""
    waiting: Waiting = field(default_factory=Waiting)
    batches: int = 0
    faults: list[str] = field(default_factory=list)
    remarks: set[str] = field(default_factory=set)
    """The kinds of warning that have been given."""
    is_fresh: bool = True
    """Whether every row came from `update` or `forward`, and none from a merge or a checkpoint."""
    latest: tuple[object, Counter] | None = None
    """What identifies the last batch that `forward` counted, and its own rows."""
    pooled: tuple[object, Counter] | None = None
    """This rank's totals when the ranks were last merged, and the result."""

    def __deepcopy__(self, memo: object) -> "Store":
        lists: Any = {"faults": [*self.faults], "remarks": {*self.remarks}}
        return replace(self, pr=self.pr.copy(), waiting=self.waiting.copy(), pooled=None, **lists)

    def flush(self, inspect: Callable[[Rows], None]) -> None:
        for batches in self.waiting.drain():
            self.count(batches, inspect)

    def count(
        self, batches: dict[int, Rows], inspect: Callable[[Rows], None], also: Counter | None = None
    ) -> None:
        """Move the good batches into the accumulator, and note what is wrong with the others."""
        rows, before = Rows.joined(list(batches.values())), protocol.totals(self.pr)
        inspect(rows)
        try:
            with in_shape(rows.shape):
                parts = counting.checked(self.pr if also is None else also, rows)
            protocol.add(self.pr, parts)
        except InputError as error:
            if len(batches) == 1:
                self.faults.append(f"Batch {min(batches)} was not counted. {_respelt(error)}")
            for number in list(batches) * (len(batches) > 1):
                self.count({number: batches.pop(number)}, inspect)
        else:
            if also is not None:
                protocol.add(also, parts)
        finally:  # Even after Ctrl-C, rows that have been counted wait no longer.
            if protocol.totals(self.pr) is not before and also is None:
                batches.clear()

    def take_faults(self) -> str:
        faults, self.faults = self.faults, []
        more = f" Batches with bad values besides this one: {len(faults) - 1:,}."
        return "".join(faults[:1]) + more * (len(faults) > 1)

    def of_all_ranks(self, exchange: Exchange) -> Counter:
        """Return all ranks' rows. They are sent again only if those of some rank have changed."""
        totals = protocol.totals(self.pr)
        is_known = self.pooled is not None and self.pooled[0] is totals
        if not all(self.raise_faults(exchange, is_known)) or self.pooled is None:
            self.pooled = totals, merged(self.pr, exchange)
        return self.pooled[1]

    def raise_faults(self, exchange: Exchange, flag: bool = False) -> list[int]:
        """Raise the faults of any rank on every rank. If there are none, return each one's flag."""
        reports = exchange(bytes([flag]) + self.take_faults().encode())
        if faults := [
            f"Rank {at}: {text[1:].decode()}" for at, text in enumerate(reports) if text[1:]
        ]:
            raise InputError(" ".join(faults))
        return [text[0] for text in reports]


def merged(pr: Counter, exchange: Exchange) -> Counter:
    total = protocol.empty_like(pr)
    for rank, state in enumerate(exchange(to_bytes(pr))):
        total.merge(from_bytes(state, f"The state of rank {rank}"))
    return total


def _respelt(error: InputError) -> str:
    """Return a message whose remedy names the metrics' own arguments."""
    remedy = error.remedy
    for ours, theirs in _RESPELT.items():
        remedy = remedy.replace(ours, theirs)
    return f"{error.cause} {remedy}".rstrip()
