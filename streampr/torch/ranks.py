"""The processes of a distributed run: their shares of the data, and bytes sent between them."""

from collections.abc import Callable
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


def place(group: Group) -> tuple[int, int]:
    """Return this process's rank, and the number of ranks."""
    if not (distributed.is_available() and distributed.is_initialized()):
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
    needs_gpu = distributed.is_initialized() and only_on_cuda(distributed.get_backend_config(group))
    device = torch.device("cuda") if needs_gpu and device.type != "cuda" else device

    def exchanged(tensor: Tensor) -> list[Tensor]:
        return [each.cpu() for each in gather(tensor.to(device), group=group)]

    sizes = [int(size) for size in exchanged(torch.tensor([len(data)]))]
    padded = to_tensor(data.ljust(max(sizes), b"\0"))
    rounds = [exchanged(padded[start : start + _CHUNK]) for start in range(0, len(padded), _CHUNK)]
    return [
        b"".join(to_bytes(chunks[rank]) for chunks in rounds)[:size]
        for rank, size in enumerate(sizes)
    ]


def only_on_cuda(backends: str) -> bool:
    """Say whether a process group has no backend for tensors on the CPU.

    >>> only_on_cuda("cuda:nccl"), only_on_cuda("cpu:gloo,cuda:nccl")
    (True, False)
    """
    return "cuda:" in backends and "cpu:" not in backends


def to_tensor(data: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())


def to_bytes(tensor: Tensor) -> bytes:
    return tensor.numpy(force=True).tobytes()
