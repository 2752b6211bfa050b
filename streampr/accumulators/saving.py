"""Saving, loading and pickling, for every kind of accumulator."""

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, BinaryIO, ClassVar, Self

from streampr.inputs.errors import InputError, shown
from streampr.state import legacy, stamp
from streampr.state.node import Node
from streampr.storage import Name, first_bytes, locked, read_bytes, replacing, shown_name

_KINDS: dict[str, type["Saveable"]] = {}


class Saveable(ABC):
    """Something that can be written as a `Node`, and is read back by the name of its kind."""

    _kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        if kind is not None:
            cls._kind = kind
            _KINDS[kind] = cls

    @abstractmethod
    def _to_node(self) -> Node: ...

    @classmethod
    @abstractmethod
    def _from_node(cls, node: Node) -> Self: ...

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state as a file that `streampr.load` reads.

        A crash at any moment leaves the old file or the new one, whole.

        Args:
            path: A path, or a URI such as `s3://bucket/day.state`.
        """
        data = _encoded(self)
        with replacing(path) as file:
            file.write(data)

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (io.BytesIO(to_bytes(self)),)


@contextmanager
def sole_writer(path: Name) -> Iterator[Callable[[Saveable], None]]:
    """Yield what saves a state to this path, for a job that may first load it from there.

    Other jobs on the file wait until the block has ended. An object store has no locks, and nor has
    every file system. So just before the file is replaced, its stamp is read once more.
    """

    def save(state: Saveable) -> None:
        data = _encoded(state)
        if first_bytes(path, stamp.HEAD_BYTES) != before:
            raise InputError(
                f"Another job has written {shown_name(path)} while this one ran, and saving would "
                "lose that job's rows.",
                "Run this job again.",
            )
        with replacing(path) as file:
            file.write(data)

    with locked(path):
        before = first_bytes(path, stamp.HEAD_BYTES)
        yield save


def load(path: str | os.PathLike[str] | BinaryIO) -> Any:
    """Return the accumulator or the monitor that was saved in a file.

    Loading runs no code from the file. A file that is truncated, corrupt or from a newer format
    version raises an `InputError` that says so.

    Args:
        path: A path, a URI, or an open binary file.
    """
    if isinstance(path, str | os.PathLike):
        return from_bytes(read_bytes(path), shown_name(path))
    return from_bytes(path.read(), getattr(path, "name", "The data"))


# Pickles then name only the public `streampr.load`, and outlive any move of this module.
load.__module__ = "streampr"


def to_bytes(state: Saveable) -> bytes:
    return bytes(_encoded(state))


def _encoded(state: Saveable) -> memoryview:
    from streampr.state import arrow  # Here, so that `import streampr` loads no pyarrow.

    return arrow.encode(state._to_node())


def to_node(state: Saveable) -> Node:
    return state._to_node()


def from_bytes(data: bytes, name: str) -> Any:
    from streampr.state import arrow

    version = stamp.verified(data, name)
    try:
        return from_node(legacy.upgraded(arrow.decode(data), version))
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{name} is not a state that this streampr can read: {fault}.") from None


def from_node(node: Node) -> Any:
    if node.kind == "monitor":  # The one kind that `import streampr` has not registered.
        import_module("streampr.monitoring.monitor")
    if node.kind not in _KINDS:
        raise ValueError(f"it holds the unknown kind {shown(node.kind)}, perhaps from a newer one")
    return _KINDS[node.kind]._from_node(node)
