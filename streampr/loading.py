"""`load`, which opens a state of any kind, and so stands above the accumulators and the monitor."""

import os
from typing import TYPE_CHECKING, BinaryIO

from streampr.accumulators.base import Accumulator
from streampr.accumulators.saving import from_node, from_node_as, reading_state, unpickle_with
from streampr.state.node import MONITOR
from streampr.storage import read_bytes, shown_name

if TYPE_CHECKING:
    from streampr.monitoring.monitor import Monitor


def load(path: str | os.PathLike[str] | BinaryIO) -> "Accumulator | Monitor":
    """Return the accumulator or the monitor that was saved in a file.

    Loading runs no code from the file. A file that is truncated, corrupt or from a newer format
    version raises an `InputError` that says so.

    Args:
        path: A path, a URI, or an open binary file.
    """
    if isinstance(path, str | os.PathLike):
        return load_bytes(read_bytes(path), shown_name(path))
    return load_bytes(path.read(), getattr(path, "name", "The data"))


def load_bytes(data: bytes, name: str) -> "Accumulator | Monitor":
    """Return what the bytes of a state file hold. An error calls the file by this name."""
    with reading_state(data, name) as root:
        if root.kind == MONITOR:
            from streampr.monitoring.monitor import Monitor  # Only a monitor's state needs it.

            return from_node_as(Monitor, root)
        accumulator = from_node(root)
        assert isinstance(accumulator, Accumulator)
        return accumulator


# Pickles then name only the public `streampr.load`, and outlive any move of a class or a module.
load.__module__ = "streampr"
unpickle_with(load)
