"""The processes of a distributed run: their shares of the data, and bytes sent between them."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, distributed
from torchmetrics.utilities.distributed import gather_all_tensors

Group: TypeAlias = "distributed.ProcessGroup | None"
"""The ranks that take part. None stands for all ranks."""
Gather = Callable[..., list[Tensor]]
"""Takes a tensor and `group=`, and returns the tensor of each rank."""

_CHUNK = 1 << 24  # What a rank sends at once, which bounds the device memory that it takes.


class Shard(NamedTuple):
    """How many samples a `DistributedSampler` gives a rank. A last one may be padding."""

    real: int
    padded: int


def _is_distributed() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def place(group: Group) -> tuple[int, int]:
    """Return this process's rank, and the number of ranks."""
    if not _is_distributed():
        return 0, 1
    return distributed.get_rank(group), distributed.get_world_size(group)


def shard(dataset_size: int, group: Group) -> Shard | None:
    """Return this rank's share of a data set, or None if no rank's share is padded.

    The sampler pads the list of indices, shuffled or not, at its end, and deals them out in turn.
    """
    rank, count = place(group)
    whole, rest = divmod(dataset_size, count)
    return Shard(whole + (rank < rest), whole + 1) if rest else None


def from_every_rank(
    data: bytes, group: Group, gather: Gather | None, device: torch.device
) -> list[bytes]:
    """Return what each rank passed, in order of rank. All of them must call this."""
    gather = gather or gather_all_tensors

    def exchanged(tensor: Tensor) -> list[Tensor]:
        # torchmetrics gathers behind a barrier, which NCCL runs on the current GPU.
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            return [part.cpu() for part in gather(tensor.to(device), group=group)]

    sizes = [int(size) for size in exchanged(torch.tensor([len(data)], device="cpu"))]
    padded = to_tensor(data.ljust(max(sizes), b"\0"))
    rounds = [exchanged(padded[start : start + _CHUNK]) for start in range(0, len(padded), _CHUNK)]
    return [
        b"".join(to_bytes(chunks[rank]) for chunks in rounds)[:size]
        for rank, size in enumerate(sizes)
    ]


def device_for(
    group: Group, metric_device: torch.device, batch_device: torch.device | None
) -> torch.device:
    """Return the device from which this rank sends: the metric's, if the group can use that."""
    if not _is_distributed():
        return metric_device
    backends = distributed.get_backend_config(group)  # Such as "cpu:gloo,cuda:nccl".
    device_types = {backend.partition(":")[0] for backend in backends.split(",")}
    if metric_device.type in device_types:
        return metric_device
    if "cpu" in device_types:
        return torch.device("cpu")
    if "cuda" in device_types:
        return _gpu_of_this_rank(group, batch_device)
    return metric_device


def _gpu_of_this_rank(group: Group, batch_device: torch.device | None) -> torch.device:
    """Return the GPU that the program, or else its launcher, has given this rank.

    The current GPU alone does not tell, since it is 0 on every rank until a program sets it.
    """
    bound: torch.device | None = getattr(group or distributed.group.WORLD, "bound_device_id", None)
    for device in (bound, batch_device):
        if device is not None and device.type == "cuda":
            return device
    index = torch.cuda.current_device()
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    if index == 0 and local_rank < torch.cuda.device_count():
        index = local_rank
    return torch.device("cuda", index)


def to_tensor(data: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())


def to_bytes(tensor: Tensor) -> bytes:
    return tensor.numpy(force=True).tobytes()
