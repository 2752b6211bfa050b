"""The rows that one process has counted. The metrics of a collection share one store."""

import json
import math
import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import TypeVar

import torch

from streampr.accumulators.base import MIXED_WEIGHTS
from streampr.accumulators.saving import to_bytes
from streampr.inputs.errors import InputError, in_shape
from streampr.state.node import Json
from streampr.torch import counting, logits
from streampr.torch.counting import Counter, counter_from_bytes
from streampr.torch.logits import Scale
from streampr.torch.ranks import Shard
from streampr.torch.rows import Rows, Waiting

Exchange = Callable[[bytes], list[bytes]]
"""Returns what each rank passed to it, in order of rank."""
_Facts = TypeVar("_Facts", bound=tuple[Json, ...])
_RESPELT = {
    "`ignore_label=": "`ignore_index=",
    "`pos_label=`": "`template=ExactPR(pos_label=...)`",
    "`pos_label=1`": "`template=ExactPR(pos_label=1)`",
}
_WEIGHINGS = {"weighted", "unweighted"}
_WHOLE_BATCHES = (
    "With `dataset_size=`, give `update` every batch whole, with the samples along its first axis, "
    "and reset the metric after each epoch. Leave rows out with `ignore_index=`, not with a mask."
)


@dataclass(eq=False)
class Store:
    pr: Counter
    recipe: str
    """All the settings that decide what is stored. Metrics may share only if theirs are equal."""
    scale: Scale | None = "raw"
    """None until the scores have shown whether they are logits."""
    waiting: Waiting = field(default_factory=Waiting)
    batches: int = 0
    examined: int = 0
    """So many batches have been examined for their scale."""
    samples: int = 0
    """How far this rank is through its shard, if the shards are padded."""
    is_midway: bool = False
    """Whether some real samples of that shard are still to come."""
    faults: list[str] = field(default_factory=list)
    remarks: set[str] = field(default_factory=set)
    """Whether rows have been "weighted", "unweighted", or both."""
    is_fresh: bool = True
    """Whether every row came from `update` or `forward`, and none from a merge or a checkpoint."""
    latest: tuple[object, Counter] | None = None
    """What identifies the last batch that `forward` counted, and its own rows."""
    pooled: tuple[object, Counter] | None = None
    """This rank's totals when the ranks were last merged, and the result."""
    epoch: "Store | None" = None
    """In a store for one step, the store that its batches also go to."""
    spoilt: tuple[int, ...] = ()
    """The numbers of the batches that `faults` tells of."""
    local: "Store | None" = None
    """In a store of all ranks' rows, this rank's own."""
    batch_device: torch.device | None = None
    """Where the scores of the latest batch were."""

    def __deepcopy__(self, memo: dict[int, object]) -> "Store":
        return replace(
            self,
            pr=self.pr.copy(),
            waiting=self.waiting.copy(),
            faults=self.faults.copy(),
            remarks=self.remarks.copy(),
            pooled=None,
            local=deepcopy(self.local, memo),
        )

    def for_step(self, empty: Counter) -> "Store":
        """Return a store that counts one step's batches apart, and passes them on to this one."""
        self._examine()
        return Store(
            empty._empty_copy(),
            self.recipe,
            self.scale,
            batches=self.batches,
            examined=self.batches,
            epoch=self,
        )

    def append(self, rows: Rows, shard: Shard | None) -> None:
        if self.epoch is not None:
            self.epoch.append(rows, shard)
        elif shard is not None and rows.samples:
            rows = self._without_padding(rows, shard)
        self.waiting.append(self.batches, rows)
        self.batches += 1
        self.batch_device = rows.scores.device

    def flush(self) -> None:
        """Move the good batches into the accumulator, and note what is wrong with the others."""
        self._examine()
        for batches in self.waiting.drain():
            self._count(batches)

    def merge(self, other: Counter, scale: Scale | None) -> None:
        """Add another accumulator's rows. Of two histograms, the finer is made as coarse."""
        self._examine()
        scale = logits.agreed([self.scale, scale])
        self.pr, self.scale, self.is_fresh = _merged(self.pr, other), scale, False

    def take_faults(self) -> str:
        """Return what is wrong, which is reported only once."""
        if self.epoch is not None:
            for number in self.spoilt:
                self.epoch.waiting.discard(number)
        faults, self.faults, self.spoilt = self.faults, [], ()
        more = f" Batches with bad values besides this one: {len(faults) - 1:,}."
        return "".join(faults[:1]) + more * (len(faults) > 1)

    def of_all_ranks(self, exchange: Exchange) -> Counter:
        """Return all ranks' rows, or raise any rank's faults on every rank.

        The rows are sent again only if those of some rank have changed.
        """
        self._examine()
        progress = _reports(exchange, (self.scale, self.samples, self.is_midway))
        scales, samples, midway = zip(*progress, strict=True)
        self.scale = logits.agreed([self.scale, *scales])
        if len(set(samples)) > 1 and any(midway):
            cause = f"The ranks have had {samples} samples, so the padding cannot be told apart."
            raise InputError(cause, _WHOLE_BATCHES)
        self.flush()
        totals = self.pr._totals
        is_known = self.pooled is not None and self.pooled[0] is totals
        outcomes = _reports(exchange, (is_known, self.take_faults()))
        known, faults = zip(*outcomes, strict=True)
        if any(faults):
            raise InputError(" ".join(f"Rank {at}: {f}" for at, f in enumerate(faults) if f))
        if self.pooled is None or not all(known):
            total = self.pr._empty_copy()
            for rank, state in enumerate(exchange(to_bytes(self.pr))):
                total = _merged(total, counter_from_bytes(state, f"The state of rank {rank}"))
            self.pooled = totals, total
        return self.pooled[1]

    def synced(self, exchange: Exchange) -> "Store":
        """Return a store of all ranks' rows."""
        total = self.of_all_ranks(exchange).copy()
        return Store(
            total, self.recipe, self.scale, samples=self.samples, is_fresh=False, local=self
        )

    def _without_padding(self, rows: Rows, shard: Shard) -> Rows:
        before, self.samples = self.samples, self.samples + rows.samples
        self.is_midway = self.samples < shard.real
        if before <= shard.padded < self.samples:
            self.faults.append(
                f"Batch {self.batches} goes past this rank's share of {shard.padded:,} samples, "
                f"so the padding cannot be told apart. {_WHOLE_BATCHES}"
            )
        return rows.without_last_sample() if shard.real < self.samples == shard.padded else rows

    def _examine(self) -> None:
        """Take the scale from the first waiting batch that shows one."""
        if self.scale is None:
            ignored = self.pr._rule.ignore_label
            scales = (logits.scale_of(rows, ignored) for rows in self.waiting.since(self.examined))
            self.scale, self.examined = next(filter(None, scales), None), self.batches

    def _count(self, batches: dict[int, Rows]) -> None:
        rows, before = Rows.joined(list(batches.values())), self.pr._totals
        if (weighing := "unweighted" if rows.weights is None else "weighted") not in self.remarks:
            self.remarks.add(weighing)
            if self.remarks >= _WEIGHINGS:
                warnings.warn(MIXED_WEIGHTS, stacklevel=2)
        try:
            rows = logits.normalized(rows, self.scale, self.pr._rule.ignore_label)
            is_first = not before.mass and (self.epoch is None or 0 in batches)
            with in_shape(rows.shape):
                counting.count(self.pr, rows, is_first)
        except InputError as error:
            if len(batches) == 1:
                self.faults.append(f"Batch {min(batches)} was not counted. {_respelt(error)}")
                self.spoilt += (min(batches),)
            for number in list(batches) * (len(batches) > 1):
                self._count({number: batches.pop(number)})
        finally:  # Even after Ctrl-C, rows that have been counted wait no longer.
            if (after := self.pr._totals) is not before:
                batches.clear()
                if self.scale is None and (after.positive_rows or after.negative_rows):
                    self.scale = "probabilities"


def _merged(pr: Counter, other: Counter) -> Counter:
    total = _as_coarse_as(other, pr)
    total.merge(_as_coarse_as(total, other))
    return total


def _reports(exchange: Exchange, facts: _Facts) -> list[_Facts]:
    """Return the facts that each rank passed, in order of rank."""
    reports = exchange(json.dumps(facts).encode())
    return [type(facts)(json.loads(report)) for report in reports]


def _respelt(error: InputError) -> str:
    """Return a message whose remedy names the metrics' own arguments."""
    remedy = error.remedy
    for ours, theirs in _RESPELT.items():
        remedy = remedy.replace(ours, theirs)
    return f"{error.cause} {remedy}".rstrip()


def _as_coarse_as(pr: Counter, other: Counter) -> Counter:
    """Return `other` at the resolution of `pr`, if its histograms differ only in a higher one."""
    ours = pr._curve_template._settings
    theirs = other._curve_template._settings
    resolution = ours.get("resolution", math.inf)
    if resolution >= theirs.get("resolution", 0) or ours != theirs | {"resolution": resolution}:
        return other
    coarse = other._rebuilt(pr._curve_template._empty_copy())
    assert isinstance(coarse, Counter)  # Only the kind of each curve's accumulator can change.
    return coarse
