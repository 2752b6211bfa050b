"""A `torchmetrics.Metric` whose state is an accumulator.

torchmetrics knows only states made of tensors. None is registered, and all that would have gone
through one is overridden: `forward`, `reset`, merging, syncing and checkpoints.
"""

import warnings
from abc import abstractmethod
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torchmetrics import Metric

from streampr.accumulators import protocol
from streampr.accumulators.saving import from_bytes, to_bytes
from streampr.inputs.errors import InputError
from streampr.torch import counting, ranks
from streampr.torch.counting import Counter
from streampr.torch.rows import Rows, Waiting

_Method = TypeVar("_Method")


def _eager(method: _Method) -> _Method:
    """Keep `torch.compile` out, which would turn NumPy's calls into torch's."""
    return cast(_Method, torch.compiler.disable(method))  # type: ignore[no-untyped-call]


class AccumulatingMetric(Metric):
    """What the three metrics share. A subclass says how tensors are rows, and what the value is."""

    is_differentiable = False
    higher_is_better = True
    full_state_update = False
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0
    _waiting: Waiting

    def __init__(self, pr: Counter, exact: Counter, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"compute_with_cache": False})
        self._pr = pr
        self._exact = exact
        """An empty exact twin of `_pr`, for the value of one batch."""
        self._in_state_dict = False
        self._faults: list[str] = []
        self.reset()

    @_eager
    def update(self, preds: Tensor, target: Tensor, weight: Tensor | float | None = None) -> None:
        """Copy a batch into a buffer on its device, waiting for the device only if that is full.

        A bad value raises `InputError` then, or at the next read, and only its batch is lost.
        With several ranks, every one of them raises it at the next read.
        """
        self._waiting.append(self._update_count, self._rows(preds, target, weight))
        self._update_count += 1
        self._is_fed = True
        if self._waiting.is_full:
            self._flush()

    @torch.jit.unused
    @_eager
    def forward(self, preds: Tensor, target: Tensor, weight: Tensor | float | None = None) -> Any:
        """Count a batch and return its own exact value. Unlike `update`, this waits for a GPU."""
        batch = protocol.empty_like(self._exact)
        self._count({self._update_count: self._rows(preds, target, weight)}, batch)
        self._update_count += 1
        self._is_fed = True
        self._report_if_alone()
        if self.dist_sync_on_step:
            batch = self._of_all_ranks(batch)
        value = self._forward_cache = self._tensor(self._value(batch, quiet=True))  # type: ignore[assignment]
        return value

    @_eager
    def compute(self) -> Tensor:
        """Return the value over all ranks, which must all call this. NaN without positives."""
        total = self._total()
        if not total.rows and not total.skipped:
            warnings.warn(f"{type(self).__name__} has no rows: was update called?", stacklevel=2)
        return self._tensor(self._value(total, quiet=False))

    def accumulator(self) -> Any:
        """Return a new accumulator of the rows of all ranks, which must all call this."""
        return self._total().copy()

    def reset(self) -> None:
        """Forget this rank's rows."""
        if self._faults:
            warnings.warn(self._take_faults(), stacklevel=2)
        super().reset()
        self._is_fed = False
        self._pr.reset()
        self._waiting = Waiting()

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the rows that another metric of this kind holds, or its `metric_state`."""
        state = (
            incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        )
        self._pr.merge(_accumulator_in(state.get("state"), "The incoming state"))
        self._update_count, self._is_fed = self._update_count or 1, True

    @property
    def metric_state(self) -> dict[str, Any]:
        """This rank's rows, as the bytes of a state file in a uint8 tensor."""
        self._flush()
        return {"state": ranks.to_tensor(to_bytes(self._pr))}

    def persistent(self, mode: bool = False) -> None:
        """Say whether `state_dict` is to hold this rank's rows."""
        self._in_state_dict = mode

    def sync(self, *_: Any, **__: Any) -> None:
        """Do nothing: each read merges the ranks itself, and leaves their own rows as they are."""

    def unsync(self, *_: Any, **__: Any) -> None:
        """Do nothing, as `sync` has done nothing."""

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Plot the value, or a list of earlier ones, as torchmetrics does."""
        return self._plot(val, ax)

    def _wrap_update(self, update: Any) -> Any:
        return update  # The wrapper would take as long as the update.

    def _wrap_compute(self, compute: Any) -> Any:
        return compute  # The wrapper would warn on a rank without rows.

    def _flush(self) -> None:
        for batches in self._waiting.drain():
            self._count(batches)
        self._report_if_alone()

    def _count(self, batches: dict[int, Rows], also: Counter | None = None) -> None:
        """Add the good batches to the accumulator, and note what is wrong with the others."""
        rows = Rows.joined(list(batches.values()))
        self._inspect(rows)
        try:
            parts = counting.checked(self._pr if also is None else also, rows)
            protocol.add(self._pr, parts)
        except InputError as error:
            if len(batches) == 1:
                self._faults.append(f"Batch {min(batches)} was not counted. {error}")
            else:
                for number, batch in batches.items():
                    self._count({number: batch})
        else:
            if also is not None:
                protocol.add(also, parts)

    def _report_if_alone(self) -> None:
        # A rank that raised by itself would leave the others waiting for it.
        if self._faults and ranks.place(self)[1] == 1:
            raise InputError(self._take_faults())

    def _take_faults(self) -> str:
        faults, self._faults = self._faults, []
        more = f" Batches with bad values besides this one: {len(faults) - 1:,}."
        return "".join(faults[:1]) + more * (len(faults) > 1)

    def _total(self) -> Any:
        if self._update_count and not self._is_fed:
            raise InputError(
                "The metric was given another's updates, as Running and compute_groups do, "
                "and those work only with states that are tensors.",
                "Give it a compute group of its own. For recent rows alone, use a RollingPR.",
            )
        self._flush()
        return self._of_all_ranks(self._pr) if self.sync_on_compute else self._pr

    def _of_all_ranks(self, pr: Counter) -> Counter:
        if not self.distributed_available_fn():
            return pr
        faults = ranks.from_every_rank(self._take_faults().encode(), self)
        if any(faults):
            found = (f"Rank {rank}: {fault.decode()}" for rank, fault in enumerate(faults) if fault)
            raise InputError(" ".join(found))
        total = protocol.empty_like(pr)
        for rank, state in enumerate(ranks.from_every_rank(to_bytes(pr), self)):
            total.merge(from_bytes(state, f"The state of rank {rank}"))
        return total

    def _tensor(self, value: float | list[float]) -> Tensor:
        dtype = torch.promote_types(self.dtype, torch.float32)
        return torch.tensor(value, dtype=dtype, device=self.device)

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
        protocol.require_mergeable(self._pr, saved)
        self.reset()
        rank, count = ranks.place(self)
        if saved.rows and saved_ranks > 1 and (saved_rank, saved_ranks) != (rank, count):
            warnings.warn(
                f"The checkpoint holds only the rows that rank {saved_rank} of {saved_ranks} had "
                "counted. To resume with them all, save and load a state_dict on every rank.",
                stacklevel=2,
            )
        if saved_rank % count == rank:  # All ranks may load one checkpoint, and it counts once.
            self._pr.merge(saved)
            self._update_count, self._is_fed = int(saved.rows > 0), True

    def _inspect(self, rows: Rows) -> None:
        """Warn of what looks mistaken in rows that are about to be counted."""

    @abstractmethod
    def _rows(self, preds: object, target: object, weight: object) -> Rows:
        """Return a batch as rows, looking at its shapes and at none of its values."""

    @abstractmethod
    def _value(self, pr: Any, *, quiet: bool) -> float | list[float]: ...


def _accumulator_in(state: object, name: str) -> Any:
    if not isinstance(state, Tensor) or state.dtype != torch.uint8:
        raise InputError(f"{name} is not that of a streampr metric, which is a uint8 tensor.")
    return from_bytes(ranks.to_bytes(state), name)
