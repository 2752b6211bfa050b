"""The rows that one process has counted in an epoch. The metrics of a collection share one store.

`metric.py` appends each batch to a `Store`, where it waits unchecked. A *flush* checks the waiting
batches and counts them in the accumulator. A bad batch is left out and becomes a *fault*: a message
that the metric raises later, so that all ranks of a distributed run can raise it together.

Users' pickles name `Store` in this module, and hold its fields by name. An older pickle lacks some
fields, and gets the class's defaults for them. So a new field needs a plain default value.
"""

import json
import math
import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import torch

from streampr.accumulators.base import MIXED_WEIGHTS
from streampr.accumulators.saving import to_bytes
from streampr.inputs.errors import InputError, in_shape
from streampr.torch import counting, logits
from streampr.torch.counting import MetricAccumulator, accumulator_from_bytes
from streampr.torch.logits import Scale
from streampr.torch.ranks import Shard
from streampr.torch.rows import Rows, Waiting

Exchange = Callable[[bytes], list[bytes]]
"""Returns what each rank passed to it, in order of rank. It waits until all ranks have called."""

_METRIC_SPELLINGS = {
    "`ignore_label=": "`ignore_index=",
    "`pos_label=`": "`template=ExactPR(pos_label=...)`",
    "`pos_label=1`": "`template=ExactPR(pos_label=1)`",
}
"""How a metric is given the arguments that an accumulator's errors name."""
_GIVE_WHOLE_BATCHES = (
    "With `dataset_size=`, give `update` every batch whole, with the samples along its first axis, "
    "and reset the metric after each epoch. Leave rows out with `ignore_index=`, not with a mask."
)


class _RankProgress(NamedTuple):
    """What the ranks tell each other before they flush. The fields are those of `Store`."""

    scale: Scale | None
    samples: int
    is_midway: bool


class _FlushOutcome(NamedTuple):
    """What the ranks tell each other after they have flushed."""

    is_unchanged: bool
    """Whether the rank has the same rows as when the ranks were last merged."""
    faults: str


_RankReport = TypeVar("_RankReport", _RankProgress, _FlushOutcome)


@dataclass(eq=False)
class Store:
    """An accumulator, the batches that wait for it, and what has been learnt about the epoch."""

    pr: MetricAccumulator
    recipe: str
    """A digest of the settings that decide what is stored. Metrics share only if it is equal."""
    scale: Scale | None = "raw"
    """None until the scores have shown whether they are logits."""
    waiting: Waiting = field(default_factory=Waiting)
    batches: int = 0
    """How many batches the epoch has had, which is the number that the next will get."""
    examined: int = 0
    """How many batches have been examined for their scale."""
    samples: int = 0
    """How far this rank is through its shard, if the shards are padded."""
    is_midway: bool = False
    """Whether some real samples of that shard are still to come."""
    faults: list[str] = field(default_factory=list)
    """The messages that have yet to be raised."""
    remarks: set[str] = field(default_factory=set)
    """Whether rows have been "weighted", "unweighted", or both."""
    is_fresh: bool = True
    """Whether every row came from `update` or `forward`, and none from a merge or a checkpoint."""
    latest: tuple[object, MetricAccumulator] | None = None
    """What identifies the last batch that `forward` counted, and that batch's rows."""
    pooled: tuple[object, MetricAccumulator] | None = None
    """This rank's totals when the ranks were last merged, and the rows of all ranks then."""
    epoch: "Store | None" = None
    """In a store for one step, the epoch's store, which its batches also go to."""
    spoilt: tuple[int, ...] = ()
    """The numbers of the bad batches that `faults` tells of."""
    local: "Store | None" = None
    """In a store of all ranks' rows, the store of this rank's rows."""
    batch_device: torch.device | None = None
    """Where the scores of the latest batch were."""

    def __deepcopy__(self, memo: dict[int, object]) -> "Store":
        """Return a store that changes apart from this one, and shares what never changes."""
        return replace(
            self,
            pr=self.pr.copy(),
            waiting=self.waiting.copy(),
            faults=self.faults.copy(),
            remarks=self.remarks.copy(),
            pooled=None,
            local=deepcopy(self.local, memo),
        )

    def for_step(self, template: MetricAccumulator) -> "Store":
        """Return a store that counts one step's batches apart, and passes them on to this store."""
        self._detect_scale()
        return Store(
            pr=template._empty_copy(),
            recipe=self.recipe,
            scale=self.scale,
            batches=self.batches,
            examined=self.batches,
            epoch=self,
        )

    def append(self, rows: Rows, shard: Shard | None) -> None:
        """Have a batch wait. The epoch leaves out the padding of a `shard`, but a step keeps it."""
        if self.epoch is not None:
            self.epoch.append(rows, shard)
        elif shard is not None and rows.samples:
            rows = self._advance_in_shard(rows, shard)
        self.waiting.append(self.batches, rows)
        self.batches += 1
        self.batch_device = rows.scores.device

    def flush(self) -> None:
        """Move the good batches into the accumulator, and note a fault for each of the others."""
        self._detect_scale()
        for batches in self.waiting.drain():
            self._count(batches)

    def merge(self, other: MetricAccumulator, other_scale: Scale | None) -> None:
        """Add another accumulator's rows. Of two histograms, the finer is made as coarse."""
        self._detect_scale()
        scale = logits.common_scale([self.scale, other_scale])
        self.pr = _merge_into(self.pr, other)
        self.scale = scale
        self.is_fresh = False

    def take_faults(self) -> str:
        """Return one message about the faults, or "" if there are none, and forget them."""
        if self.epoch is not None:  # Or the epoch would report a step's bad batch again.
            for number in self.spoilt:
                self.epoch.waiting.discard(number)
        faults = self.faults
        self.faults = []
        self.spoilt = ()
        if not faults:
            return ""
        first, *others = faults
        if others:
            return f"{first} Batches with bad values besides this one: {len(others):,}."
        return first

    def merge_ranks(self, exchange: Exchange) -> MetricAccumulator:
        """Return all ranks' rows, or raise any rank's faults on every rank. All must call this.

        This store keeps only its own rows. They are sent again only if some rank's have changed.
        """
        self._agree_with_ranks(exchange)
        self.flush()
        totals = self.pr._totals
        pooled_totals, pooled_rows = self.pooled or (None, None)
        # Totals are replaced whenever rows are added, so the same object means the same rows.
        outcome = _FlushOutcome(is_unchanged=pooled_totals is totals, faults=self.take_faults())
        outcomes = _reports_of_ranks(exchange, outcome)
        faults = [
            f"Rank {rank}: {outcome.faults}"
            for rank, outcome in enumerate(outcomes)
            if outcome.faults
        ]
        if faults:
            raise InputError(" ".join(faults))
        if pooled_rows is not None and all(outcome.is_unchanged for outcome in outcomes):
            return pooled_rows

        total = self.pr._empty_copy()
        for rank, state in enumerate(exchange(to_bytes(self.pr))):
            total = _merge_into(total, accumulator_from_bytes(state, f"The state of rank {rank}"))
        self.pooled = totals, total
        return total

    def synced(self, exchange: Exchange) -> "Store":
        """Return a new store of all ranks' rows, whose `local` is this store."""
        total = self.merge_ranks(exchange).copy()
        return Store(
            pr=total,
            recipe=self.recipe,
            scale=self.scale,
            samples=self.samples,
            is_fresh=False,
            local=self,
        )

    def _agree_with_ranks(self, exchange: Exchange) -> None:
        """Take the scale that any rank has found, and raise if the ranks stopped short unevenly."""
        self._detect_scale()
        progress = _RankProgress(scale=self.scale, samples=self.samples, is_midway=self.is_midway)
        ranks = _reports_of_ranks(exchange, progress)
        self.scale = logits.common_scale([self.scale, *(rank.scale for rank in ranks)])
        samples = tuple(rank.samples for rank in ranks)
        if len(set(samples)) > 1 and any(rank.is_midway for rank in ranks):
            cause = f"The ranks have had {samples} samples, so the padding cannot be told apart."
            raise InputError(cause, _GIVE_WHOLE_BATCHES)

    def _advance_in_shard(self, rows: Rows, shard: Shard) -> Rows:
        """Count a batch's samples, and return it without the padding, if it ends a padded shard.

        This also sets `is_midway`, and notes a fault for the first batch that overruns the shard.
        """
        samples_before = self.samples
        self.samples += rows.samples
        self.is_midway = self.samples < shard.real
        if samples_before <= shard.padded < self.samples:
            self.faults.append(
                f"Batch {self.batches} goes past this rank's share of {shard.padded:,} samples, "
                f"so the padding cannot be told apart. {_GIVE_WHOLE_BATCHES}"
            )
        ends_in_padding = shard.real < shard.padded and self.samples == shard.padded
        return rows.without_last_sample() if ends_in_padding else rows

    def _detect_scale(self) -> None:
        """If the scale is unknown, take it from the first waiting batch that shows one."""
        if self.scale is not None:
            return
        ignore_label = self.pr._rule.ignore_label
        for rows in self.waiting.since(self.examined):
            self.scale = logits.scale_of(rows, ignore_label)
            if self.scale is not None:
                break
        self.examined = self.batches

    def _count(self, batches: dict[int, Rows]) -> None:
        """Count batches together or, if one is bad, one at a time so that only the bad are lost.

        Batches are removed from the dict as they are counted: see `Waiting.drain`.
        """
        rows = Rows.from_batches(list(batches.values()))
        totals_before = self.pr._totals
        self._warn_of_mixed_weights(rows)
        # A step's accumulator is always empty, so there the batch's number has to tell.
        is_first = not totals_before.mass and (self.epoch is None or 0 in batches)
        try:
            rows = logits.apply_scale(rows, self.scale, self.pr._rule.ignore_label)
            with in_shape(rows.shape):
                counting.count(self.pr, rows, is_first=is_first)
        except InputError as error:
            if len(batches) == 1:
                (number,) = batches
                self.faults.append(f"Batch {number} was not counted. {_in_metric_terms(error)}")
                self.spoilt += (number,)
            else:
                for number in list(batches):
                    self._count({number: batches.pop(number)})
        finally:  # Even after Ctrl-C, rows that have been counted wait no longer.
            totals = self.pr._totals
            if totals is not totals_before:
                batches.clear()
                if self.scale is None and totals.rows:  # They were counted without a softmax.
                    self.scale = "probabilities"

    def _warn_of_mixed_weights(self, rows: Rows) -> None:
        """Warn, once, if some of the epoch's rows have weights and others have none."""
        remark = "unweighted" if rows.weights is None else "weighted"
        if remark in self.remarks:
            return
        self.remarks.add(remark)
        if "weighted" in self.remarks and "unweighted" in self.remarks:
            warnings.warn(MIXED_WEIGHTS, stacklevel=2)


def _reports_of_ranks(exchange: Exchange, report: _RankReport) -> list[_RankReport]:
    """Send this rank's report, and return the report of each rank, in order of rank."""
    messages = exchange(json.dumps(report).encode())
    return [type(report)(*json.loads(message)) for message in messages]


def _in_metric_terms(error: InputError) -> str:
    """Return an error's message, with a remedy that names the metrics' own arguments."""
    remedy = error.remedy
    for accumulator_spelling, metric_spelling in _METRIC_SPELLINGS.items():
        remedy = remedy.replace(accumulator_spelling, metric_spelling)
    return f"{error.cause} {remedy}".rstrip()


def _merge_into(pr: MetricAccumulator, other: MetricAccumulator) -> MetricAccumulator:
    """Add the other's rows to `pr` and return it, or return a new one if `pr` must be coarser."""
    total = _coarsened(pr, like=other)
    total.merge(_coarsened(other, like=total))
    return total


def _coarsened(pr: MetricAccumulator, like: MetricAccumulator) -> MetricAccumulator:
    """Return a copy of `pr` at the resolution of `like`, if only that differs and it is lower.

    Otherwise return `pr` itself.
    """
    settings = pr._curve_template._settings
    wanted_settings = like._curve_template._settings
    wanted_resolution = wanted_settings.get("resolution", math.inf)
    is_finer = settings.get("resolution", 0) > wanted_resolution
    if not is_finer or wanted_settings != settings | {"resolution": wanted_resolution}:
        return pr
    coarse = pr._rebuilt(like._curve_template._empty_copy())
    assert isinstance(coarse, MetricAccumulator)  # Only the kind of each curve's can change.
    return coarse
