"""A tree of nodes as one Arrow IPC file, with a row for each node. See docs/state-format.md."""

import json
from collections.abc import Iterator
from typing import TypedDict

import numpy as np
import pyarrow as pa

from streampr.inputs.arrays import Array
from streampr.state import stamp
from streampr.state.node import Node, require

_DTYPES = ("<f4", "<f8", "|b1", "|i1", "<i4", "<i8", "<u8")
_AS_JSON = ("key", "settings", "counters")
_ARRAY = pa.struct([("name", pa.string()), ("dtype", pa.string()), ("data", pa.large_binary())])
_SCHEMA = pa.schema(
    [
        ("depth", pa.int32()),
        ("kind", pa.string()),
        ("key", pa.string()),
        ("settings", pa.string()),
        ("counters", pa.string()),
        ("arrays", pa.list_(_ARRAY)),
    ],
    metadata={"streampr": stamp.UNSEALED},
)


class _PackedArray(TypedDict):
    """One value of the type `_ARRAY`."""

    name: str
    dtype: str
    data: bytes


def encode(root: Node) -> memoryview:
    """Return the file. Its large arrays are copied without the GIL, so other threads go on."""
    nodes = list(_walk(root, 0))
    arrays = [(name, _little_endian(a)) for _, node in nodes for name, a in node.arrays.items()]
    data = np.concatenate([np.empty(0, np.uint8), *(a.view(np.uint8) for _, a in arrays)])
    offsets = np.cumsum([0, *(a.nbytes for _, a in arrays)], dtype=np.int64)
    fields = [
        pa.array([name for name, _ in arrays], pa.string()),
        pa.array([a.dtype.str for _, a in arrays], pa.string()),
        pa.Array.from_buffers(
            pa.large_binary(), len(arrays), [None, *map(pa.py_buffer, (offsets, data))]
        ),
    ]
    starts = pa.array(np.cumsum([0, *(len(node.arrays) for _, node in nodes)]), pa.int32())
    columns = [
        [depth for depth, _ in nodes],
        [node.kind for _, node in nodes],
        *([json.dumps(getattr(node, name)) for _, node in nodes] for name in _AS_JSON),
        pa.ListArray.from_arrays(starts, pa.StructArray.from_arrays(fields, fields=list(_ARRAY))),
    ]
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, _SCHEMA) as writer:
        writer.write_table(pa.table(columns, schema=_SCHEMA))
    file = memoryview(sink.getvalue()).cast("B")
    stamp.seal(file)  # In place, as a state may be large.
    return file


def decode(data: bytes) -> Node:
    """Return the tree in a file whose stamp has been verified, or raise a ValueError."""
    try:
        table = pa.ipc.open_file(pa.py_buffer(data)).read_all()
        table.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(str(error)) from None
    require(table.schema.equals(_SCHEMA) and len(table), "its columns are not those of a state")
    path: list[Node] = []
    for row in table.to_pylist():
        depth = row["depth"]
        require(0 < depth <= len(path) if path else depth == 0, "its nodes do not form a tree")
        node = Node(
            kind=row["kind"],
            key=json.loads(row["key"]),
            settings=dict(json.loads(row["settings"])),
            counters=dict(json.loads(row["counters"])),
            arrays={array["name"]: _unpacked(array) for array in row["arrays"]},
        )
        if depth:
            path[depth - 1].children.append(node)
        path[depth:] = [node]
    return path[0]


def _walk(node: Node, depth: int) -> Iterator[tuple[int, Node]]:
    yield depth, node
    for child in node.children:
        yield from _walk(child, depth + 1)


def _little_endian(array: Array) -> Array:
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<"))


def _unpacked(array: _PackedArray) -> Array:
    require(array["dtype"] in _DTYPES, "an array has an unknown type")
    dtype = np.dtype(array["dtype"])
    return np.frombuffer(array["data"], dtype).astype(dtype.newbyteorder("="), copy=False)
