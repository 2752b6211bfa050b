"""A store as tensors, for `state_dict` and `merge_state`, and the pickles of earlier releases.

`metric.py` calls this. Users' checkpoints hold these tensors, so the keys cannot change:

- "state" is the accumulator, as the bytes of a state file.
- "softmax" says whether the scores were logits or probabilities. Other scales have no such key.
- "samples" is how far the rank was through a padded shard.
- "rank" is the rank and the number of ranks, if the rows are those of one rank among several.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from streampr.accumulators.saving import to_bytes
from streampr.inputs.errors import InputError
from streampr.torch import ranks
from streampr.torch.counting import MetricAccumulator, accumulator_from_bytes
from streampr.torch.logits import Scale
from streampr.torch.ranks import SINGLE_PROCESS, WorldPosition
from streampr.torch.store import Store
from streampr.torch.thresholds import leaves_unit_interval

KEYS = ("state", "softmax", "samples", "rank")


class SavedRows(NamedTuple):
    """The rows in a checkpoint, or in another metric's state."""

    pr: MetricAccumulator
    scale: Scale | None


def tensors_of(store: Store) -> dict[str, Tensor]:
    """Return the rows of a flushed store, and what it takes to go on counting, but no "rank"."""
    tensors = {"state": ranks.to_tensor(to_bytes(store.pr))}
    if store.scale in ("logits", "probabilities"):
        tensors["softmax"] = torch.tensor(store.scale == "logits", device="cpu")
    if store.samples:
        tensors["samples"] = torch.tensor(store.samples, device="cpu")
    return tensors


def read_rows(tensors: Mapping[str, object], receiver: Store) -> SavedRows:
    """Return the rows that `tensors_of` wrote, for a store to merge.

    A scale that was not saved is inferred only if the receiver does not know its own.
    """
    state = tensors.get("state")
    if not isinstance(state, Tensor) or state.dtype != torch.uint8:
        raise InputError("The state is not that of a streampr metric, which is a uint8 tensor.")
    pr = accumulator_from_bytes(ranks.to_bytes(state), "The state")
    scale: Scale | None = None
    if "softmax" in tensors:
        scale = "logits" if tensors["softmax"] else "probabilities"
    elif receiver.scale is None:
        scale = _scale_of_counted(pr)
    return SavedRows(pr=pr, scale=scale)


def resume(store: Store, tensors: Mapping[str, Tensor], loader: WorldPosition) -> None:
    """Fill an empty store from a checkpoint, on the rank that `loader` describes."""
    pr, scale = read_rows(tensors, store)
    saver = WorldPosition(*tensors["rank"].tolist()) if "rank" in tensors else SINGLE_PROCESS
    # All ranks may load the same checkpoint. Only one takes its rows, so that they count once.
    takes_rows = saver.rank % loader.world_size == loader.rank
    store.merge(pr if takes_rows else pr._empty_copy(), scale)
    store.samples = int(tensors.get("samples", 0))
    if pr.rows and saver.world_size > 1 and saver != loader:
        store.faults.append(
            f"The checkpoint held only the rows of rank {saver.rank} of {saver.world_size}, so "
            "those of the other ranks are missing. Call state_dict() on every rank inside `with "
            "metric.sync_context():`, or save and load a checkpoint for each rank."
        )


def take_legacy_store(attributes: dict[str, Any], initial_scale: Scale | None) -> Store:
    """Remove the rows from the attributes of a metric that was pickled without a handle.

    Return them as a store. `initial_scale` is what the metric's `softmax` argument asks for.
    """
    if "_pr" in attributes:  # The oldest pickles have no `Store`.
        store = Store(
            pr=attributes.pop("_pr"),
            recipe="",
            waiting=attributes.pop("_waiting"),
            batches=attributes["_update_count"],
            faults=attributes.pop("_faults"),
            is_fresh=False,
        )
    else:
        store = attributes.pop("_store")
    attributes.pop("_goal", None)
    if initial_scale != "raw":
        # Those releases applied `softmax=True` before a batch began to wait, and otherwise no
        # softmax. So the waiting batches are counted while the store's scale is still "raw".
        store.flush()
        store.scale = initial_scale or _scale_of_counted(store.pr)
    return store


def _scale_of_counted(pr: MetricAccumulator) -> Scale | None:
    """Return "raw" if some counted scores lie outside [0, 1], and otherwise None for unknown.

    Such scores got no softmax, so the rest of their epoch can be ranked beside them only without.
    """
    return "raw" if leaves_unit_interval(pr.curve()) else None
