"""Saving, loading and pickling, for every kind of accumulator."""

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import BinaryIO, ClassVar, Self, TypeVar

from streampr.inputs.errors import InputError, shown
from streampr.state import legacy, stamp
from streampr.state.node import MONITOR, Node
from streampr.storage import Name, first_bytes, locked, replacing, shown_name

Saved = TypeVar("Saved", bound="Saveable")
Loader = Callable[[BinaryIO], "Saveable"]

_KINDS: dict[str, type["Saveable"]] = {}
"""The class of each kind. A class enters itself when it is defined."""


class Saveable(ABC):
    """Something that can be written as a `Node`, and is read back by the name of its kind."""

    _kind: ClassVar[str]
    _loader: ClassVar[Loader]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        if kind is not None:
            cls._kind = kind
            _KINDS[kind] = cls

    @abstractmethod
    def _to_node(self) -> Node:
        """Return the whole state: the settings and the rows."""

    @classmethod
    @abstractmethod
    def _from_node(cls, node: Node) -> Self:
        """Return what `_to_node` wrote, or raise a ValueError if no state could be so."""

    @classmethod
    def _built_with(cls, settings: Mapping[str, object]) -> Self:
        """Call the constructor. Each kind has its own keywords, and checks their values itself."""
        constructor: Callable[..., Self] = cls
        return constructor(**settings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state as a file that `streampr.load` reads.

        A crash at any moment leaves the old file or the new one, whole.

        Args:
            path: A path, or a URI such as `s3://bucket/day.state`.
        """
        data = _encoded(self)
        with replacing(path) as file:
            file.write(data)

    def __reduce__(self) -> tuple[Loader, tuple[BinaryIO]]:
        return Saveable._loader, (io.BytesIO(to_bytes(self)),)


def unpickle_with(loader: Loader) -> None:
    """Set the function that pickles name, which has to open a state of every kind."""
    Saveable._loader = loader


@contextmanager
def sole_writer(path: Name) -> Iterator[Callable[[Saveable], None]]:
    """Yield what saves a state to this path, for a job that may first load it from there.

    Other jobs on the file wait until the block has ended. An object store has no locks, and nor has
    every file system. So just before the file is replaced, its stamp is read once more.
    """

    def save(state: Saveable) -> None:
        data = _encoded(state)
        if first_bytes(path, stamp.HEAD_BYTES) != stamp_at_start:
            raise InputError(
                f"Another job has written {shown_name(path)} while this one ran, and saving would "
                "lose that job's rows.",
                "Run this job again.",
            )
        with replacing(path) as file:
            file.write(data)

    with locked(path):
        stamp_at_start = first_bytes(path, stamp.HEAD_BYTES)
        yield save


def to_bytes(state: Saveable) -> bytes:
    """Return the bytes that `save` would write."""
    return bytes(_encoded(state))


def _encoded(state: Saveable) -> memoryview:
    from streampr.state import arrow  # Here, so that `import streampr` loads no pyarrow.

    return arrow.encode(state._to_node())


def to_node(state: Saveable) -> Node:
    return state._to_node()


def from_bytes(data: bytes, name: str) -> Saveable:
    """Return the accumulator in a state file. Only `streampr.load` also opens a monitor's state."""
    with reading_state(data, name) as root:
        if root.kind != MONITOR:
            return from_node(root)
    remedy = "Give it to streampr monitor --state, or open it with streampr.load()."
    raise InputError(f"{name} is a monitor's checkpoint, not an accumulator.", remedy)


@contextmanager
def reading_state(data: bytes, name: str) -> Iterator[Node]:
    """Yield a file's root node, in the present format. A fault in the block is the file's fault."""
    from streampr.state import arrow

    version = stamp.verified(data, name)
    try:
        yield legacy.upgraded(arrow.decode(data), version)
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{name} is not a state that this streampr can read: {fault}.") from None


def from_node(node: Node) -> Saveable:
    """Return what a node holds, whatever its kind."""
    return _class_of(node)._from_node(node)


def from_node_as(expected: type[Saved], node: Node) -> Saved:
    """Return what a node holds, or raise a ValueError if that is not of the expected class."""
    state = from_node(node)
    if not isinstance(state, expected):
        raise ValueError(f"it holds the kind {shown(node.kind)} in place of {expected.__name__}")
    return state


def _class_of(node: Node) -> type[Saveable]:
    if node.kind not in _KINDS:
        raise ValueError(f"it holds the unknown kind {shown(node.kind)}, perhaps from a newer one")
    return _KINDS[node.kind]
