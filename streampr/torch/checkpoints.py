"""A store as tensors, for `state_dict` and `merge_state`, and the pickles of earlier releases."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from streampr.accumulators.saving import to_bytes
from streampr.inputs.errors import InputError
from streampr.torch import ranks
from streampr.torch.counting import Counter, counter_from_bytes
from streampr.torch.logits import Scale
from streampr.torch.store import Store
from streampr.torch.thresholds import leaves_unit_interval

KEYS = ("state", "softmax", "samples", "rank")


def tensors_of(store: Store) -> dict[str, Tensor]:
    """Return the rows of a flushed store, and what it takes to go on counting."""
    tensors = {"state": ranks.to_tensor(to_bytes(store.pr))}
    if store.scale in ("logits", "probabilities"):
        tensors["softmax"] = torch.tensor(store.scale == "logits", device="cpu")
    if store.samples:
        tensors["samples"] = torch.tensor(store.samples, device="cpu")
    return tensors


def rows_in(tensors: Mapping[str, object], store: Store) -> tuple[Counter, Scale | None]:
    """Return the accumulator that `tensors_of` wrote, and its scale if `store` needs to know."""
    state = tensors.get("state")
    if not isinstance(state, Tensor) or state.dtype != torch.uint8:
        raise InputError("The state is not that of a streampr metric, which is a uint8 tensor.")
    pr = counter_from_bytes(ranks.to_bytes(state), "The state")
    if "softmax" in tensors:
        return pr, "logits" if tensors["softmax"] else "probabilities"
    return pr, _scale_so_far(pr) if store.scale is None else None


def resume(store: Store, tensors: Mapping[str, Tensor], place: tuple[int, int]) -> None:
    """Fill an empty store from a checkpoint, on the rank at `place`."""
    pr, scale = rows_in(tensors, store)
    saved_rank, saved_ranks = tensors["rank"].tolist() if "rank" in tensors else (0, 1)
    # All ranks may load one checkpoint, and it counts once.
    store.merge(pr if saved_rank % place[1] == place[0] else pr._empty_copy(), scale)
    store.samples = int(tensors.get("samples", 0))
    if pr.rows and saved_ranks > 1 and (saved_rank, saved_ranks) != place:
        store.faults.append(
            f"The checkpoint held only the rows of rank {saved_rank} of {saved_ranks}, so those of "
            "the other ranks are missing. Call state_dict() on every rank inside `with "
            "metric.sync_context():`, or save and load a checkpoint for each rank."
        )


def unpickled_store(state: dict[str, Any], scale: Scale | None) -> Store:
    """Take the rows out of the attributes of a metric that was pickled without a handle.

    Its release applied `softmax=True` before a batch began to wait, and otherwise no softmax.
    """
    if "_pr" in state:
        parts = {name: state.pop(f"_{name}") for name in ("pr", "waiting", "faults")}
        state["_store"] = Store(recipe="", batches=state["_update_count"], is_fresh=False, **parts)
    state.pop("_goal", None)
    store: Store = state.pop("_store")
    if scale != "raw":
        store.flush()
        store.scale = scale or _scale_so_far(store.pr)
    return store


def _scale_so_far(pr: Counter) -> Scale | None:
    """Scores that were counted raw can be ranked only beside raw ones, until the epoch ends."""
    return "raw" if leaves_unit_interval(pr.curve()) else None
