"""The base of all the metrics: a `torchmetrics.Metric` whose rows are in a `Store`.

A metric's class is put together from two sides. `bases.py` says how the tensors of a binary,
multiclass or multilabel task become rows. `tasks.py`, `points.py` and `roc.py` say what is computed
from the rows. This file has the rest: updating, syncing the ranks, sharing, and checkpoints.

torchmetrics knows only states that are tensors. So one small tensor, the *handle*, is registered as
a state, and carries the store as an attribute. A `MetricCollection` compares handles after its
first update, and from then on passes them between the metrics that can share their rows. A copy
that torchmetrics makes of a handle has no store, and is ignored when it comes back.

A user's subclass goes through torchmetrics' own `forward`, and its wrappers of `update` and
`compute`. This package's classes take short cuts. Subclasses share the private names here, so those
avoid the likely ones, such as `_epoch` and `_step`. Users' pickles hold the attributes of a metric
by name, so an attribute cannot be renamed, though a method or a property can.
"""

import hashlib
import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.distributed import gather_all_tensors
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from streampr.inputs.arrays import Array
from streampr.inputs.errors import InputError
from streampr.inputs.labels import Label
from streampr.inputs.numbers import as_count
from streampr.torch import checkpoints, ranks
from streampr.torch.counting import MetricAccumulator
from streampr.torch.logits import Scale
from streampr.torch.ranks import SINGLE_PROCESS, Gather, RankGroup, WorldPosition
from streampr.torch.rows import Rows
from streampr.torch.store import Exchange, Store

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CurveTensors = tuple[Tensor, Tensor, Tensor] | tuple[list[Tensor], list[Tensor], list[Tensor]]
"""Two rates and their thresholds. Classes whose thresholds differ have a tensor each, in lists."""
MetricValue = Tensor | tuple[Tensor, Tensor] | CurveTensors
"""What a metric computes: a number, a number with its threshold, or a curve."""
Plot: TypeAlias = "tuple[Figure, Axes | Array]"
"""A figure with its axes, or with an array of axes."""

_Method = TypeVar("_Method")
_HANDLE = "_handle"
"""The name under which the handle is registered as a state."""
_ABSENT_STATES = ("preds", "target", "confmat")
"""The states of torchmetrics' classes, which a subclass that was ported from them may use."""
_LEGACY_STATES = ("_store", "_fingerprint")
"""The states that earlier releases registered in place of the handle."""
_LARGEST_DATASET = 2**63
"""A checkpoint holds the count of samples as int64."""
_NO_SUCH_STATE = (
    "A streampr metric keeps sorted scores, and has no `{}`. Add rows with update(), and read "
    "them with curve(), or with curves() for several classes."
)


def _never_compiled(method: _Method) -> _Method:
    """Keep `torch.compile` out, which would turn NumPy's calls into torch's."""
    return cast(_Method, torch.compiler.disable(method))  # type: ignore[no-untyped-call]


class AccumulatingMetric(Metric):
    """What all the metrics share. A subclass defines `_rows_of_batch` and `_value_of_rows`."""

    is_differentiable = False
    full_state_update = False
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0
    # TorchScript cannot compile these. Every property of a metric has to be listed.
    __jit_ignored_attributes__: ClassVar[list[str]] = ["device", "_empty", "_exact", "_store"]
    __jit_unused_properties__: ClassVar[list[str]] = [
        *Metric.__jit_unused_properties__,
        _HANDLE,
        "_is_user_subclass",
        "_is_unmodified",
        "_initial_scale",
        "_world_position",
        "ignore_index",
    ]
    _store: Store
    _epoch_store: Store | None = None
    """The metric's own store, while torchmetrics' `forward` has it count one step apart."""

    def __init__(
        self,
        empty: MetricAccumulator,
        exact: MetricAccumulator,
        dataset_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        # A cached value would go stale when another metric adds rows to a shared store.
        super().__init__(**kwargs | {"compute_with_cache": False})
        if dataset_size is not None:
            dataset_size = as_count(dataset_size, "dataset_size", 0, _LARGEST_DATASET)
        self.dataset_size = dataset_size
        self._empty = empty
        """The accumulator that each epoch starts from. It stays empty."""
        self._exact = exact
        """An exact twin of the empty accumulator, for the value of one batch."""
        self._in_state_dict = False
        """Whether checkpoints hold the rows."""
        self._register_store()

    @_never_compiled
    def update(self, preds: Tensor, target: Tensor, weight: Tensor | float | None = None) -> None:
        """Copy a batch into a buffer on its device, waiting for the device only if that is full.

        A bad value raises `InputError` then, or at the next read, and only its batch is lost.
        With several ranks, every one of them raises it at the next read.

        Args:
            preds: The scores, as probabilities or logits.
            target: The labels. NaN means that a row, or a cell, has no label.
            weight: One for each row, one for each image as (N, 1, ...), or one for the batch.
                With several labels, there may also be one for each cell.
        """
        self._append_rows(self._store, self._rows_of_batch(preds, target, weight))
        # For a subclass, torchmetrics' wrapper counts the update.
        if not self._is_user_subclass:
            # A module's own __setattr__ takes microseconds.
            self.__dict__["_update_count"] += 1
        self._flush_if_full()

    @torch.jit.unused
    @_never_compiled
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Count a batch and return its own exact value. Unlike `update`, this waits for a GPU.

        Args:
            *args: The arguments of `update`.
            **kwargs: Its keyword arguments.
        """
        if self._is_synced:
            raise TorchMetricsUserError("The metric is synced. Call unsync() before forward().")
        forward = self._forward_quickly if self._is_unmodified else self._forward_as_torchmetrics
        value = forward(*args, **kwargs)
        self._flush_if_full()
        return value

    @_never_compiled
    def compute(self) -> MetricValue:
        """Return the value over all ranks, which must all call this."""
        pr = self._rows_of_epoch()
        totals = pr._totals
        has_rows = totals.rows > 0 or totals.skipped > 0
        is_step = self._epoch_store is not None
        if not (is_step or has_rows):
            warnings.warn(f"{type(self).__name__} has no rows: was update called?", stacklevel=2)
        return self._value_of_rows(pr, is_step=is_step)

    def accumulator(self) -> MetricAccumulator:
        """Return a new accumulator of the rows of all ranks, which must all call this."""
        return self._rows_of_epoch().copy()

    @_never_compiled
    def reset(self) -> None:
        """Forget this rank's rows."""
        super().reset()
        if self._epoch_store is not None:  # torchmetrics' `forward` is about to count a step.
            self._store = self._epoch_store.for_step(self._exact)
            return
        if self._store.faults:
            warnings.warn(self._store.take_faults(), stacklevel=2)
        self._store = self._new_store()  # Other metrics may have yet to read the old one.

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the rows of another metric.

        Args:
            incoming_state: A metric of this kind, or its `metric_state`.
        """
        if isinstance(incoming_state, Metric):
            incoming_state = incoming_state.metric_state
        missing = self._defaults.keys() - incoming_state.keys() - {_HANDLE}
        if missing:
            raise InputError(f"The incoming state lacks `{min(missing)}`.")
        incoming = checkpoints.read_rows(incoming_state, self._store)
        self._store.merge(incoming.pr, incoming.scale)
        self._update_count = self._update_count or 1  # At 0, torchmetrics takes it for unused.
        self._reduce_subclass_states(incoming_state)

    @property
    def metric_state(self) -> dict[str, Any]:
        """This rank's rows as `state`, the bytes of a state file, and any states of a subclass."""
        subclass_states = {name: getattr(self, name) for name in self._defaults if name != _HANDLE}
        return subclass_states | self._rows_as_tensors()

    @property
    def ignore_index(self) -> Label | None:
        """The label of the rows that are left out, or None."""
        return self._exact._rule.ignore_label

    @ignore_index.setter
    def ignore_index(self, label: Label | None) -> None:
        if label != self.ignore_index:
            raise InputError("ignore_index cannot change.", "Give it to the constructor.")

    def persistent(self, mode: bool = False) -> None:
        """Say whether `state_dict` is to hold this rank's rows, or after `sync` those of all ranks.

        Args:
            mode: True to keep the rows in checkpoints.
        """
        super().persistent(mode)
        self._in_state_dict = mode
        self._persistent[_HANDLE] = False  # `_save_to_state_dict` writes the rows in its place.

    def unsync(self, should_unsync: bool = True) -> None:
        """Go back to this rank's own rows, if `sync` has pooled those of all ranks.

        Args:
            should_unsync: False to do nothing.
        """
        if should_unsync and self._is_synced:
            super().unsync()
            self._store = self._store.local or self._store

    def plot(self, val: Tensor | Sequence[Tensor] | None = None, ax: "Axes | None" = None) -> Plot:
        """Plot the value, or a list of earlier ones, as torchmetrics does.

        Args:
            val: A value from `compute`, or a list of them; by default the current one.
            ax: The Matplotlib axes to draw on.
        """
        return self._plot(val, ax)

    def __getattr__(self, name: str) -> Any:
        if name in _ABSENT_STATES:
            raise AttributeError(_NO_SUCH_STATE.format(name))
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _ABSENT_STATES:
            raise AttributeError(_NO_SUCH_STATE.format(name))
        super().__setattr__(name, value)

    def __hash__(self) -> int:
        """Hash by identity. torchmetrics also hashes the states, and the handle is ever new."""
        return id(self)

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        if _HANDLE not in self._defaults:
            self._upgrade_legacy_pickle()

    def _upgrade_legacy_pickle(self) -> None:
        """Give a metric that an earlier release pickled a handle, and the attributes it lacks."""
        store = checkpoints.take_legacy_store(self.__dict__, self._initial_scale)
        for registry in (self._defaults, self._persistent, self._reductions):
            for name in _LEGACY_STATES:
                registry.pop(name, None)
        self.dataset_size = None
        self._empty = store.pr._empty_copy()
        self._register_store()
        store.recipe = self._recipe
        self._store = store

    @property
    def _is_user_subclass(self) -> bool:
        return not type(self).__module__.startswith("streampr.torch.")

    @property
    def _is_unmodified(self) -> bool:
        """Whether nobody has wrapped or replaced `update` or `compute`, or added a state.

        A wrapper is a plain function, and not a bound method. torchmetrics wraps both methods of a
        user's subclass, so that is never unmodified.
        """
        owners = (getattr(method, "__self__", None) for method in (self.update, self.compute))
        return all(owner is self for owner in owners) and len(self._defaults) == 1

    @property
    def _initial_scale(self) -> Scale | None:
        """What the scores are taken for when an epoch begins, or None if they must show it."""
        return "raw"

    @property
    def _world_position(self) -> WorldPosition:
        """This process's rank, and the number of ranks whose rows the metric merges."""
        return ranks.world_position(self.process_group) if self.sync_on_compute else SINGLE_PROCESS

    @property
    @_never_compiled
    def _handle(self) -> Tensor:
        """A new tensor that carries the store.

        A collection has metrics share their states if those are equal after its first batch. So two
        handles are equal if their metrics have the same settings and have had only that batch, or
        if they share a store already.
        """
        store = self._store
        may_share = store.is_fresh and store.batches == 1 and self._is_unmodified
        identity = 0 if may_share else id(store)
        handle = ranks.to_tensor(f"{self._recipe} {self.dataset_size} {identity}".encode())
        vars(handle)["store"] = store
        return handle

    @_handle.setter
    @_never_compiled
    def _handle(self, handle: Tensor) -> None:
        """Take on the store that a handle carries. A handle without a store changes nothing."""
        store = vars(handle).get("store", self._store)
        if store is not self._store and (store.recipe != self._recipe or self._is_user_subclass):
            raise InputError(
                "Only streampr's own classes with the same settings can share their rows.",
                "Leave `compute_groups` unset.",
            )
        self.__dict__["_store"] = store

    def _register_store(self) -> None:
        """Work out the recipe, make an empty store, and register the handle with torchmetrics."""
        # Pickles hold this digest, so with another layout they could not share with new metrics.
        counting = (
            self._empty._recipe,
            self._initial_scale,
            self._is_user_subclass,
            self.process_group,
        )
        syncing = self.sync_on_compute, self.dist_sync_on_step, self.dist_sync_fn
        self._recipe = hashlib.sha256(repr((counting, syncing)).encode()).hexdigest()
        self._store = self._new_store()
        self.add_state(_HANDLE, torch.zeros(0, dtype=torch.uint8, device="cpu"))

    def _new_store(self) -> Store:
        return Store(pr=self._empty._empty_copy(), recipe=self._recipe, scale=self._initial_scale)

    def _append_rows(self, store: Store, rows: Rows) -> None:
        """Have a batch wait in a store, which leaves out a sampler's padding if there is any."""
        shard = None
        if self.dataset_size is not None:
            shard = ranks.padded_shard(self.dataset_size, self.process_group)
        store.append(rows, shard)

    def _forward_quickly(self, preds: Tensor, target: Tensor, weight: object = None) -> MetricValue:
        """Count a batch for the epoch and apart, and return its own value, without any `reset`."""
        store = self._store
        # A collection calls each of its metrics, even those that share a store. The first of them
        # counts the batch, and the others recognise it.
        batch_key = self._update_count, id(preds), id(target)
        latest_key, batch_pr = store.latest or (None, None)
        if batch_pr is None or latest_key != batch_key:
            step_store = store.for_step(self._exact)
            self._append_rows(step_store, self._rows_of_batch(preds, target, weight))
            batch_pr = self._read_store(step_store, merge_ranks=self.dist_sync_on_step)
            store.latest = batch_key, batch_pr
        self._update_count += 1
        value = self._value_of_rows(batch_pr, is_step=True)
        self.__dict__["_forward_cache"] = value
        return value

    def _forward_as_torchmetrics(self, *args: object, **kwargs: object) -> object:
        """Run torchmetrics' `forward`, and undo its `reset` if it fails.

        It may update twice: before its `reset` and after. The first update goes to a store that is
        thrown away. `reset` then makes a store for the step, which also feeds the epoch.
        """
        epoch_store = self._store
        attributes_before = self.__dict__ | self._copy_state_dict()
        del attributes_before[_HANDLE]
        scratch_store = Store(pr=self._exact.copy(), recipe=self._recipe)
        self._epoch_store = epoch_store
        self._store = scratch_store
        try:
            return super().forward(*args, **kwargs)
        except BaseException:
            self.__dict__.update(attributes_before)
            raise
        finally:
            self._epoch_store = None
            self._store = epoch_store

    def _flush_if_full(self) -> None:
        if self._store.waiting.is_full:
            self._read_store(self._store, merge_ranks=False)

    def _rows_of_epoch(self) -> MetricAccumulator:
        """Return the rows so far, of all ranks if the metric syncs. They are not a copy.

        Inside torchmetrics' `forward`, they are the rows of the step.
        """
        return self._read_store(self._store, merge_ranks=self._to_sync)

    def _read_store(self, store: Store, *, merge_ranks: bool) -> MetricAccumulator:
        """Flush a store and return its rows, with those of the other ranks if `merge_ranks`."""
        is_synced = store.local is not None
        if merge_ranks and not is_synced and self.distributed_available_fn():
            return store.merge_ranks(self._make_exchange())
        store.flush()
        # A rank that raised by itself would leave the others waiting for it.
        if store.faults and self._world_position.world_size == 1:
            raise InputError(store.take_faults())
        return store.pr

    def _make_exchange(self, gather: Gather | None = None, group: RankGroup = None) -> Exchange:
        """Return the function that sends bytes between ranks. None means the metric's setting."""
        gather = gather or self.dist_sync_fn
        group = group or self.process_group
        device = ranks.sending_device(group, self.device, self._store.batch_device)
        return partial(ranks.gather_bytes, group=group, gather=gather, device=device)

    def _rows_as_tensors(self) -> dict[str, Tensor]:
        """Flush the store, and return it as the tensors of a checkpoint."""
        self._read_store(self._store, merge_ranks=False)
        return checkpoints.tensors_of(self._store)

    def _merge_store_of(self, handle: Tensor) -> None:
        """Add the rows and the faults of the store that a handle carries."""
        store = vars(handle).get("store")
        if store is None:
            raise InputError(
                "A wrapper such as Running lost its rows when it was moved or copied.",
                "Move a wrapper before its first update.",
            )
        store.flush()
        if store.faults:
            self._store.faults.append(store.take_faults())
        self._store.merge(store.pr, store.scale)

    def _reduce_subclass_states(self, incoming_state: dict[str, Any]) -> None:
        """Have torchmetrics merge the states that a subclass has added.

        It wants every state. What it makes of two handles carries no store, and so is ignored.
        """
        super()._reduce_states(incoming_state | {_HANDLE: self._handle})

    def _result_tensor(self, value: ArrayLike) -> Tensor:
        """Return figures on the metric's device, in its type but at least as float32."""
        dtype = torch.promote_types(self.dtype, torch.float32)
        return torch.tensor(np.array(value, order="C"), dtype=dtype, device=self.device)

    # The next six methods override private methods of torchmetrics and torch.

    def _wrap_update(self, update: Callable[..., None]) -> Callable[..., None]:
        # The wrapper would take as long as the update.
        return super()._wrap_update(update) if self._is_user_subclass else update

    def _wrap_compute(self, compute: Callable[..., object]) -> Callable[..., object]:
        # The wrapper would warn on a rank without rows, and copy the accumulator.
        return super()._wrap_compute(compute) if self._is_user_subclass else compute

    @_never_compiled
    def _sync_dist(
        self, dist_sync_fn: Gather | None = None, process_group: RankGroup = None
    ) -> None:
        """Replace the store by one of all ranks' rows, until `unsync`. `sync` calls this."""
        store = self._store
        if store.local is None:
            store = store.synced(self._make_exchange(dist_sync_fn, process_group))
        # torchmetrics gathers every state that has a reduction, and must leave out the handle.
        del self._reductions[_HANDLE]
        try:
            super()._sync_dist(dist_sync_fn or gather_all_tensors, process_group)
        finally:
            self._reductions[_HANDLE] = None
        self._store = store

    def _reduce_states(self, incoming_state: dict[str, Any]) -> None:
        """Merge states that torchmetrics has kept aside.

        Its `Running` hands back the handle of each step in its window, or an empty tensor for a
        step that has yet to come. Its `forward` hands back the epoch, which has the step already.
        """
        handle = incoming_state[_HANDLE]
        is_in_forward = self._epoch_store is not None
        if not is_in_forward and len(handle):
            self._merge_store_of(handle)
        self._reduce_subclass_states(incoming_state)

    def _save_to_state_dict(
        self, destination: dict[str, Tensor], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not self._in_state_dict:
            return
        for key, tensor in self._rows_as_tensors().items():
            destination[prefix + key] = tensor
        position = self._world_position
        is_synced = self._store.local is not None
        if position.world_size > 1 and not is_synced:
            destination[prefix + "rank"] = torch.tensor(position, device="cpu")

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *more: Any) -> None:
        if prefix + "state" in state_dict:
            # The keys are removed, or torch would report them as unexpected.
            keys = [key for key in checkpoints.KEYS if prefix + key in state_dict]
            tensors = {key: state_dict.pop(prefix + key) for key in keys}
            store = self._new_store()
            checkpoints.resume(store, tensors, self._world_position)
            self.unsync()
            self._store = store
            self._update_count = 1 if store.pr.rows else 0
        super()._load_from_state_dict(state_dict, prefix, *more)

    @abstractmethod
    def _rows_of_batch(self, preds: object, target: object, weight: object) -> Rows:
        """Return a batch as rows, looking at its shapes and at none of its values."""

    @abstractmethod
    def _value_of_rows(self, pr: MetricAccumulator, *, is_step: bool) -> MetricValue:
        """Return what `compute` returns for some rows.

        `is_step` says that they are one batch, whose mean does not warn of the classes it lacks.
        """
