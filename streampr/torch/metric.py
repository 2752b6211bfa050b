"""A `torchmetrics.Metric` whose state is an accumulator.

torchmetrics knows only states made of tensors, so all that would have gone through one is
overridden: `forward`, `reset`, merging, syncing and checkpoints. Two names are registered as states
all the same, because that is how a `MetricCollection` finds the metrics that can share their rows:
it compares `_fingerprint` after the first update, and from then on hands `_store` round.
"""

import hashlib
import warnings
from abc import abstractmethod
from functools import partial
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from streampr.accumulators import protocol
from streampr.accumulators.base import MIXED_WEIGHTS
from streampr.accumulators.saving import from_bytes, to_bytes
from streampr.inputs.errors import InputError
from streampr.torch import ranks, store
from streampr.torch.counting import Counter
from streampr.torch.rows import Rows
from streampr.torch.store import Store

_Method = TypeVar("_Method")
_SHARED = ("_store", "_fingerprint")
_WEIGHINGS = {"weighted", "unweighted"}
_NOT_SHARED = (
    "The metric was given another's updates, as Running and compute_groups do, "
    "and those work only with states that are tensors.",
    "Leave `compute_groups` unset. For recent rows alone, use a RollingPR.",
)


def _eager(method: _Method) -> _Method:
    """Keep `torch.compile` out, which would turn NumPy's calls into torch's."""
    return cast(_Method, torch.compiler.disable(method))  # type: ignore[no-untyped-call]


class AccumulatingMetric(Metric):
    """What all the metrics share. A subclass says how tensors are rows, and what the value is."""

    is_differentiable = False
    full_state_update = False
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0
    __jit_ignored_attributes__: ClassVar[list[str]] = ["device", "_exact", "_store", "_defaults"]
    __jit_unused_properties__: ClassVar[list[str]] = [
        *Metric.__jit_unused_properties__,
        "_fingerprint",
        "_exchange",
        "ignore_index",
        "thresholds",
    ]

    def __init__(self, pr: Counter, exact: Counter, *settings: object, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"compute_with_cache": False})
        self._exact = exact
        """An empty exact twin of the accumulator, for the value of one batch."""
        self._in_state_dict = False
        self._begin(pr, *settings)

    @_eager
    def update(self, preds: Tensor, target: Tensor, weight: Tensor | float | None = None) -> None:
        """Copy a batch into a buffer on its device, waiting for the device only if that is full.

        A bad value raises `InputError` then, or at the next read, and only its batch is lost.
        With several ranks, every one of them raises it at the next read.

        Args:
            preds: The scores, as probabilities or logits.
            target: The labels.
            weight: One for each row, one for each image as (N, 1, ...), or one for the batch.
        """
        own = self._store
        own.waiting.append(own.batches, self._rows(preds, target, weight))
        own.batches += 1
        self.__dict__["_update_count"] += 1  # A module's own __setattr__ takes microseconds.
        if own.waiting.is_full:
            self._flush()

    @torch.jit.unused
    @_eager
    def forward(self, preds: Tensor, target: Tensor, weight: Tensor | float | None = None) -> Any:
        """Count a batch and return its own exact value. Unlike `update`, this waits for a GPU.

        Args:
            preds: The scores, as for `update`.
            target: The labels.
            weight: The weights, if any.
        """
        own, batch = self._store, (self._update_count, id(preds), id(target))
        # A collection calls this on each of its metrics, even on those that share a store.
        if own.latest is None or own.latest[0] != batch:
            alone = protocol.empty_like(self._exact)
            own.count({own.batches: self._rows(preds, target, weight)}, self._inspect, alone)
            own.batches += 1
            own.latest = None if own.faults and ranks.place(self)[1] == 1 else (batch, alone)
        self._update_count += 1
        self._report_if_alone()
        rows = cast(Any, own.latest)[1]
        if self.dist_sync_on_step and self.distributed_available_fn():
            own.raise_faults(self._exchange)
            rows = store.merged(rows, self._exchange)
        value = self._forward_cache = self._value(rows, quiet=True)
        return value

    @_eager
    def compute(self) -> Any:
        """Return the value over all ranks, which must all call this."""
        total = self._total()
        if not any(protocol.totals(total)[:3]):
            warnings.warn(f"{type(self).__name__} has no rows: was update called?", stacklevel=2)
        return self._value(total, quiet=False)

    def accumulator(self) -> Any:
        """Return a new accumulator of the rows of all ranks, which must all call this."""
        return self._total().copy()

    def reset(self) -> None:
        """Forget this rank's rows."""
        old = self._store
        if old.faults:
            warnings.warn(old.take_faults(), stacklevel=2)
        self._update_count, self._forward_cache, self._computed = 0, None, None
        # A new store, as other metrics may have yet to read the old one.
        self._store: Store = Store(
            protocol.empty_like(old.pr), self._recipe, remarks=old.remarks - _WEIGHINGS
        )

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the rows of another metric.

        Args:
            incoming_state: A metric of this kind, or its `metric_state`.
        """
        state = (
            incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        )
        incoming = _accumulator_in(state.get("state"), "The incoming state")
        self._merge(protocol.as_coarse_as(self._store.pr, incoming))

    @property
    def metric_state(self) -> dict[str, Any]:
        """This rank's rows, as the bytes of a state file in a uint8 tensor."""
        self._flush()
        return {"state": ranks.to_tensor(to_bytes(self._store.pr))}

    @property
    def ignore_index(self) -> Any:
        """The label of the rows that are left out, or None."""
        return protocol.traits(self._exact).rule.ignore_label

    def persistent(self, mode: bool = False) -> None:
        """Say whether `state_dict` is to hold this rank's rows.

        Args:
            mode: True to keep the rows in checkpoints.
        """
        self._in_state_dict = mode

    def sync(self, *_: Any, **__: Any) -> None:
        """Do nothing: each read merges the ranks itself, and leaves their own rows as they are."""

    def unsync(self, *_: Any, **__: Any) -> None:
        """Do nothing, as `sync` has done nothing."""

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Plot the value, or a list of earlier ones, as torchmetrics does.

        Args:
            val: A value from `compute`, or a list of them; by default the current one.
            ax: The Matplotlib axes to draw on.
        """
        return self._plot(val, ax)

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        """Return what a checkpoint is to hold, which is nothing unless `persistent(True)`."""
        return torch.nn.Module.state_dict(self, *arguments, **options)

    def __hash__(self) -> int:
        return id(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        pr = state.pop("_pr", None)
        super().__setstate__(state)
        if pr is not None:  # A pickle from before there were stores.
            self._begin(pr, state.get("softmax"))
            self._store.waiting, self._store.faults = state["_waiting"], state["_faults"]
            self._store.batches, self._store.is_fresh = self._update_count, False

    def _begin(self, pr: Counter, *settings: object) -> None:
        options = self.sync_on_compute, self.dist_sync_fn, self.process_group
        recipe = repr((protocol.recipe(pr), settings, options))
        self._recipe = hashlib.sha256(recipe.encode()).hexdigest()
        self._store = Store(pr, self._recipe)
        self._defaults = {name: [] for name in _SHARED}
        self._persistent = dict.fromkeys(_SHARED, False)
        self._reductions = dict.fromkeys(_SHARED)

    @property
    def _fingerprint(self) -> Tensor:
        """Equal for metrics of one recipe that have had only a collection's first batch."""
        is_new = self._store.is_fresh and self._store.batches == 1
        return ranks.to_tensor(f"{self._recipe} {0 if is_new else id(self._store)}".encode())

    @_fingerprint.setter
    def _fingerprint(self, _: object) -> None:
        """A collection hands this round too, and nothing is kept of it."""

    def _apply(self, fn: Any, exclude_state: Any = ()) -> Any:
        defaults, computed = self._defaults, self._forward_cache
        self._defaults, self._forward_cache = {}, None
        try:
            return super()._apply(fn, exclude_state)
        finally:
            self._defaults, self._forward_cache = defaults, computed

    def _reduce_states(self, incoming_state: dict[str, Any]) -> None:
        raise InputError(*_NOT_SHARED)

    def _wrap_update(self, update: Any) -> Any:
        return update  # The wrapper would take as long as the update.

    def _wrap_compute(self, compute: Any) -> Any:
        return compute  # The wrapper would warn on a rank without rows.

    @property
    def _exchange(self) -> store.Exchange:
        return partial(ranks.from_every_rank, metric=self)

    def _flush(self) -> None:
        self._store.flush(self._inspect)
        self._report_if_alone()

    def _report_if_alone(self) -> None:
        # A rank that raised by itself would leave the others waiting for it.
        if self._store.faults and ranks.place(self)[1] == 1:
            raise InputError(self._store.take_faults())

    def _merge(self, other: Counter) -> None:
        own = self._store
        own.pr.merge(other)
        own.is_fresh, self._update_count = False, self._update_count or 1

    def _total(self) -> Any:
        own = self._store
        if own.recipe != self._recipe or (self._update_count and not own.batches and own.is_fresh):
            raise InputError(*_NOT_SHARED)
        self._flush()
        is_shared = self.sync_on_compute and self.distributed_available_fn()
        return own.of_all_ranks(self._exchange) if is_shared else own.pr

    def _tensor(self, value: Any) -> Tensor:
        dtype = torch.promote_types(self.dtype, torch.float32)
        return torch.tensor(np.array(value, order="C"), dtype=dtype, device=self.device)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if self._in_state_dict:
            destination[prefix + "state"] = self.metric_state["state"]
            if (place := ranks.place(self))[1] > 1:
                destination[prefix + "rank"] = torch.tensor(place)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *more: Any) -> None:
        if prefix + "state" in state_dict:
            saved_by = state_dict.pop(prefix + "rank", torch.tensor([0, 1])).tolist()
            self._resume(_accumulator_in(state_dict.pop(prefix + "state"), "The state"), *saved_by)
        super()._load_from_state_dict(state_dict, prefix, *more)

    def _resume(self, saved: Counter, saved_rank: int, saved_ranks: int) -> None:
        saved = protocol.as_coarse_as(self._store.pr, saved)
        protocol.require_mergeable(self._store.pr, saved)
        self.reset()
        rank, count = ranks.place(self)
        if saved.rows and saved_ranks > 1 and (saved_rank, saved_ranks) != (rank, count):
            warnings.warn(
                f"The checkpoint holds only the rows that rank {saved_rank} of {saved_ranks} had "
                "counted. To resume with them all, save and load a state_dict on every rank.",
                stacklevel=2,
            )
        if saved_rank % count == rank:  # All ranks may load one checkpoint, and it counts once.
            self._merge(saved)
            self._update_count = int(saved.rows > 0)

    def _inspect(self, rows: Rows) -> None:
        """Warn of what looks mistaken in rows that are about to be counted."""
        if (
            self._is_news("unweighted" if rows.weights is None else "weighted")
            and self._store.remarks >= _WEIGHINGS
        ):
            warnings.warn(MIXED_WEIGHTS, stacklevel=2)

    def _is_news(self, remark: str) -> bool:
        is_news = remark not in self._store.remarks
        self._store.remarks.add(remark)
        return is_news

    @abstractmethod
    def _rows(self, preds: object, target: object, weight: object) -> Rows:
        """Return a batch as rows, looking at its shapes and at none of its values."""

    @abstractmethod
    def _value(self, pr: Any, *, quiet: bool) -> Any:
        """Return what `compute` does. One batch's value is `quiet` about the classes it lacks."""


def _accumulator_in(state: object, name: str) -> Any:
    if not isinstance(state, Tensor) or state.dtype != torch.uint8:
        raise InputError(f"{name} is not that of a streampr metric, which is a uint8 tensor.")
    return from_bytes(ranks.to_bytes(state), name)
