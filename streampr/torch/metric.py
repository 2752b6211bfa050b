"""A `torchmetrics.Metric` whose rows are in a `Store`.

torchmetrics knows only states that are tensors. So one small tensor, `_handle`, is registered as a
state, and carries the store as an attribute. A `MetricCollection` compares handles after its first
update, and from then on passes them between the metrics that can share their rows. A copy that
torchmetrics makes of a handle has no store, and is ignored when it comes back.

A subclass goes through torchmetrics' own `forward`, and its wrappers of `update` and `compute`.
This package's classes take short cuts. Users' subclasses share the private names here, so those
avoid the likely ones, such as `_epoch` and `_step`.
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
from streampr.torch.counting import Counter
from streampr.torch.logits import Scale
from streampr.torch.ranks import Gather, Group
from streampr.torch.rows import Rows
from streampr.torch.store import Exchange, Store

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CurveTensors = tuple[Tensor, Tensor, Tensor] | tuple[list[Tensor], list[Tensor], list[Tensor]]
"""Two rates and their thresholds. Classes whose thresholds differ have a tensor each, in lists."""
Value = Tensor | tuple[Tensor, Tensor] | CurveTensors
"""What a metric computes: a number, a number with its threshold, or a curve."""
Plot: TypeAlias = "tuple[Figure, Axes | Array]"
"""A figure with its axes, or with an array of axes."""

_Method = TypeVar("_Method")
_HANDLE = "_handle"
_ABSENT_STATES = ("preds", "target", "confmat")
_NO_SUCH_STATE = (
    "A streampr metric keeps sorted scores, and has no `{}`. Add rows with update(), and read "
    "them with curve(), or with curves() for several classes."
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
    __jit_ignored_attributes__: ClassVar[list[str]] = ["device", "_empty", "_exact", "_store"]
    __jit_unused_properties__: ClassVar[list[str]] = [
        *Metric.__jit_unused_properties__,
        *(_HANDLE, "_is_subclass", "_takes_short_cuts", "_first_scale", "_place", "ignore_index"),
    ]
    _store: Store
    _epoch_store: Store | None = None
    """The metric's own store, while torchmetrics' `forward` has it count one step apart."""

    def __init__(
        self, empty: Counter, exact: Counter, dataset_size: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs | {"compute_with_cache": False})
        if dataset_size is not None:
            dataset_size = as_count(dataset_size, "dataset_size", 0, 2**63)
        self.dataset_size = dataset_size
        self._empty = empty
        self._exact = exact
        """An exact twin of the empty accumulator, for the value of one batch."""
        self._in_state_dict = False
        self._register_store()

    @_eager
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
        self._append(self._store, self._rows(preds, target, weight))
        if not self._is_subclass:  # A module's own __setattr__ takes microseconds.
            self.__dict__["_update_count"] += 1
        self._flush_if_full()

    @torch.jit.unused
    @_eager
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Count a batch and return its own exact value. Unlike `update`, this waits for a GPU.

        Args:
            *args: The arguments of `update`.
            **kwargs: Its keyword arguments.
        """
        if self._is_synced:
            raise TorchMetricsUserError("The metric is synced. Call unsync() before forward().")
        step = self._forward_quickly if self._takes_short_cuts else self._forward_as_torchmetrics
        value = step(*args, **kwargs)
        self._flush_if_full()
        return value

    @_eager
    def compute(self) -> Value:
        """Return the value over all ranks, which must all call this."""
        total = self._total()
        totals = total._totals
        has_rows = totals.positive_rows or totals.negative_rows or totals.skipped
        is_step = self._epoch_store is not None
        if not (is_step or has_rows):
            warnings.warn(f"{type(self).__name__} has no rows: was update called?", stacklevel=2)
        return self._value(total, is_step=is_step)

    def accumulator(self) -> Counter:
        """Return a new accumulator of the rows of all ranks, which must all call this."""
        return self._total().copy()

    @_eager
    def reset(self) -> None:
        """Forget this rank's rows."""
        super().reset()
        if self._epoch_store is not None:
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
        state = (
            incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        )
        if missing := self._defaults.keys() - state.keys() - {_HANDLE}:
            raise InputError(f"The incoming state lacks `{min(missing)}`.")
        self._store.merge(*checkpoints.rows_in(state, self._store))
        self._update_count = self._update_count or 1
        super()._reduce_states(state | {_HANDLE: self._handle})

    @property
    def metric_state(self) -> dict[str, Any]:
        """This rank's rows as `state`, the bytes of a state file, and any states of a subclass."""
        added = {name: getattr(self, name) for name in self._defaults if name != _HANDLE}
        return added | self._tensors()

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
        self._in_state_dict, self._persistent[_HANDLE] = mode, False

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
        return id(self)

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        if _HANDLE not in self._defaults:
            store = checkpoints.unpickled_store(self.__dict__, self._first_scale)
            for registry in (self._defaults, self._persistent, self._reductions):
                registry.pop("_store", None)
                registry.pop("_fingerprint", None)
            self.dataset_size, self._empty = None, store.pr._empty_copy()
            self._register_store()
            self._store, store.recipe = store, self._recipe

    @property
    def _is_subclass(self) -> bool:
        return not type(self).__module__.startswith("streampr.torch.")

    @property
    def _takes_short_cuts(self) -> bool:
        """Whether nobody has overridden, wrapped or replaced a method, or added a state."""
        owners = (getattr(method, "__self__", None) for method in (self.update, self.compute))
        return all(owner is self for owner in owners) and len(self._defaults) == 1

    @property
    def _first_scale(self) -> Scale | None:
        """What the scores are taken for when an epoch begins."""
        return "raw"

    @property
    def _place(self) -> tuple[int, int]:
        """This process's rank, and the number of ranks whose rows the metric merges."""
        return ranks.place(self.process_group) if self.sync_on_compute else (0, 1)

    @property
    @_eager
    def _handle(self) -> Tensor:
        """Equal for metrics of one recipe that have had only a collection's first batch."""
        store = self._store
        is_new = store.is_fresh and store.batches == 1 and self._takes_short_cuts
        name = f"{self._recipe} {self.dataset_size} {0 if is_new else id(store)}"
        handle = ranks.to_tensor(name.encode())
        vars(handle)["store"] = store
        return handle

    @_handle.setter
    @_eager
    def _handle(self, handle: Tensor) -> None:
        store = vars(handle).get("store", self._store)
        if store is not self._store and (store.recipe != self._recipe or self._is_subclass):
            raise InputError(
                "Only streampr's own classes with the same settings can share their rows.",
                "Leave `compute_groups` unset.",
            )
        self.__dict__["_store"] = store

    def _register_store(self) -> None:
        syncing = self.sync_on_compute, self.dist_sync_on_step, self.dist_sync_fn
        settings = (
            self._empty._recipe,
            self._first_scale,
            self._is_subclass,
            self.process_group,
        )
        self._recipe = hashlib.sha256(repr((settings, syncing)).encode()).hexdigest()
        self._store = self._new_store()
        self.add_state(_HANDLE, torch.zeros(0, dtype=torch.uint8, device="cpu"))

    def _new_store(self) -> Store:
        return Store(self._empty._empty_copy(), self._recipe, self._first_scale)

    def _append(self, store: Store, rows: Rows) -> None:
        size = self.dataset_size
        store.append(rows, None if size is None else ranks.shard(size, self.process_group))

    def _forward_quickly(self, preds: Tensor, target: Tensor, weight: object = None) -> Value:
        store, batch = self._store, (self._update_count, id(preds), id(target))
        # A collection calls each of its metrics, even those that share a store.
        if store.latest is None or store.latest[0] != batch:
            step = store.for_step(self._exact)
            self._append(step, self._rows(preds, target, weight))
            store.latest = batch, self._read(step, self.dist_sync_on_step)
        self._update_count += 1
        value = self._value(store.latest[1], is_step=True)
        self.__dict__["_forward_cache"] = value
        return value

    def _forward_as_torchmetrics(self, *args: object, **kwargs: object) -> object:
        """Run torchmetrics' `forward`, and undo its `reset` if it fails.

        It may update twice. Only the update that follows its `reset` reaches the epoch.
        """
        epoch, before = self._store, self.__dict__ | self._copy_state_dict()
        del before[_HANDLE]
        self._epoch_store, self._store = epoch, Store(self._exact.copy(), self._recipe)
        try:
            return super().forward(*args, **kwargs)
        except BaseException:
            self.__dict__.update(before)
            raise
        finally:
            self._epoch_store, self._store = None, epoch

    def _wrap_update(self, update: Callable[..., None]) -> Callable[..., None]:
        # The wrapper would take as long as the update.
        return super()._wrap_update(update) if self._is_subclass else update

    def _wrap_compute(self, compute: Callable[..., object]) -> Callable[..., object]:
        # The wrapper would warn on a rank without rows, and copy the accumulator.
        return super()._wrap_compute(compute) if self._is_subclass else compute

    @_eager
    def _sync_dist(self, dist_sync_fn: Gather | None = None, process_group: Group = None) -> None:
        store = self._store
        synced = store if store.local else store.synced(self._exchange(dist_sync_fn, process_group))
        del self._reductions[_HANDLE]
        try:
            super()._sync_dist(dist_sync_fn or gather_all_tensors, process_group)
        finally:
            self._reductions[_HANDLE] = None
        self._store = synced

    def _reduce_states(self, incoming_state: dict[str, Any]) -> None:
        handle = incoming_state[_HANDLE]
        if self._epoch_store is None and len(
            handle
        ):  # `Running` hands back the stores of its window.
            if (store := vars(handle).get("store")) is None:
                raise InputError("The rows were lost.", "Move a wrapper before its first update.")
            store.flush()
            if store.faults:
                self._store.faults.append(store.take_faults())
            self._store.merge(store.pr, store.scale)
        super()._reduce_states(incoming_state | {_HANDLE: self._handle})

    def _exchange(self, gather: Gather | None = None, group: Group = None) -> Exchange:
        gather, group = gather or self.dist_sync_fn, group or self.process_group
        device = ranks.device_for(group, self.device, self._store.batch_device)
        return partial(ranks.from_every_rank, group=group, gather=gather, device=device)

    def _flush_if_full(self) -> None:
        if self._store.waiting.is_full:
            self._read(self._store, pools=False)

    def _total(self) -> Counter:
        return self._read(self._store, self._to_sync)

    def _read(self, store: Store, pools: bool) -> Counter:
        """Return a store's rows, with those of the other ranks if it `pools` them."""
        if pools and store.local is None and self.distributed_available_fn():
            return store.of_all_ranks(self._exchange())
        store.flush()
        # A rank that raised by itself would leave the others waiting for it.
        if store.faults and self._place[1] == 1:
            raise InputError(store.take_faults())
        return store.pr

    def _tensors(self) -> dict[str, Tensor]:
        self._read(self._store, pools=False)
        return checkpoints.tensors_of(self._store)

    def _save_to_state_dict(
        self, destination: dict[str, Tensor], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._in_state_dict:
            destination.update({prefix + key: value for key, value in self._tensors().items()})
            if self._place[1] > 1 and self._store.local is None:
                destination[prefix + "rank"] = torch.tensor(self._place, device="cpu")

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *more: Any) -> None:
        if prefix + "state" in state_dict:
            keys = [key for key in checkpoints.KEYS if prefix + key in state_dict]
            store = self._new_store()
            checkpoints.resume(store, {k: state_dict.pop(prefix + k) for k in keys}, self._place)
            self.unsync()
            self._store, self._update_count = store, int(store.pr.rows > 0)
        super()._load_from_state_dict(state_dict, prefix, *more)

    def _tensor(self, value: ArrayLike) -> Tensor:
        dtype = torch.promote_types(self.dtype, torch.float32)
        return torch.tensor(np.array(value, order="C"), dtype=dtype, device=self.device)

    @abstractmethod
    def _rows(self, preds: object, target: object, weight: object) -> Rows:
        """Return a batch as rows, looking at its shapes and at none of its values."""

    @abstractmethod
    def _value(self, pr: Counter, *, is_step: bool) -> Value:
        """Return what `compute` does. One step's mean says nothing of the classes that it lacks."""
