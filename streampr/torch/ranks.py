"""The processes of a distributed run: their shares of the data, and bytes sent between them.

`metric.py` calls this. A *rank* is one process, or its number. Outside a distributed run there is
one rank, and everything here still works.
"""

import os
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, distributed
from torchmetrics.utilities.distributed import gather_all_tensors

RankGroup: TypeAlias = "distributed.ProcessGroup | None"
"""The ranks that take part. None stands for all ranks."""
Gather = Callable[..., list[Tensor]]
"""Takes a tensor and `group=`, and returns the tensor of each rank."""

_CHUNK_BYTES = 1 << 24
"""How much a rank sends at once, which bounds the device memory that an exchange takes."""


class WorldPosition(NamedTuple):
    """A process's rank, and the number of ranks."""

    rank: int
    world_size: int


SINGLE_PROCESS = WorldPosition(rank=0, world_size=1)


class Shard(NamedTuple):
    """How many samples a `DistributedSampler` gives a rank. The last sample may be padding."""

    real: int
    padded: int
    """The number with any padding, which is the same for all ranks."""


def _is_distributed() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def world_position(group: RankGroup) -> WorldPosition:
    if not _is_distributed():
        return SINGLE_PROCESS
    return WorldPosition(distributed.get_rank(group), distributed.get_world_size(group))


def padded_shard(dataset_size: int, group: RankGroup) -> Shard | None:
    """Return this rank's share of a data set, or None if no rank's share is padded.

    The sampler pads the list of indices, shuffled or not, at its end, and gives them to the ranks
    in turn. So the last round has real samples for the first ranks, and padding for the others.
    """
    rank, world_size = world_position(group)
    full_rounds, real_in_last_round = divmod(dataset_size, world_size)
    if not real_in_last_round:
        return None
    padded = full_rounds + 1
    return Shard(real=padded if rank < real_in_last_round else full_rounds, padded=padded)


def gather_bytes(
    data: bytes, group: RankGroup, gather: Gather | None, device: torch.device
) -> list[bytes]:
    """Return the data that each rank passed, in order of rank. All ranks must call this.

    Args:
        data: This rank's data, of any length.
        group: The ranks that take part.
        gather: The user's `dist_sync_fn`, or None for torchmetrics' own function.
        device: The device to send from.
    """
    gather = gather or gather_all_tensors

    def gather_to_host(tensor: Tensor) -> list[Tensor]:
        # torchmetrics gathers behind a barrier, which NCCL runs on the current GPU.
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            return [part.cpu() for part in gather(tensor.to(device), group=group)]

    sizes = [int(size) for size in gather_to_host(torch.tensor([len(data)], device="cpu"))]
    # All ranks send as much as the longest, so that they take part in as many rounds.
    padded = to_tensor(data.ljust(max(sizes), b"\0"))
    rounds = []  # Each round has a chunk from each rank.
    for start in range(0, len(padded), _CHUNK_BYTES):
        rounds.append(gather_to_host(padded[start : start + _CHUNK_BYTES]))

    data_by_rank = []
    for rank, size in enumerate(sizes):
        joined = b"".join(to_bytes(chunks[rank]) for chunks in rounds)
        data_by_rank.append(joined[:size])
    return data_by_rank


def sending_device(
    group: RankGroup, metric_device: torch.device, batch_device: torch.device | None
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


def _gpu_of_this_rank(group: RankGroup, batch_device: torch.device | None) -> torch.device:
    """Return the GPU that the program, or else its launcher, has given this rank.

    The current GPU alone does not tell, since it is 0 on every rank until a program sets it.
    """
    process_group = group or distributed.group.WORLD
    # This is the `device_id=` of `init_process_group`.
    group_device: torch.device | None = getattr(process_group, "bound_device_id", None)
    for device in (group_device, batch_device):
        if device is not None and device.type == "cuda":
            return device
    index = torch.cuda.current_device()
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    if index == 0 and local_rank < torch.cuda.device_count():
        index = local_rank
    return torch.device("cuda", index)


def to_tensor(data: bytes) -> Tensor:
    """Return a copy of some bytes as a uint8 tensor on the CPU."""
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())


def to_bytes(tensor: Tensor) -> bytes:
    """Return the bytes of a tensor on any device."""
    return tensor.numpy(force=True).tobytes()
