"""A tree of nodes as one Arrow IPC file, with a row for each node.

See docs/reference/state-format.md.
"""

import json
from collections.abc import Iterator, Sequence
from typing import TypedDict

import numpy as np
import pyarrow as pa

from streampr.inputs.arrays import Array
from streampr.state import stamp
from streampr.state.node import Node, require

_DTYPES = ("<f4", "<f8", "|b1", "|i1", "<i4", "<i8", "<u8")
"""The types that a stored array may have. Reading refuses any other, so a new one goes here."""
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
    depths, nodes = zip(*_walk(root, depth=0), strict=True)
    columns = {
        "depth": list(depths),
        "kind": [node.kind for node in nodes],
        "key": [json.dumps(node.key) for node in nodes],
        "settings": [json.dumps(node.settings) for node in nodes],
        "counters": [json.dumps(node.counters) for node in nodes],
        "arrays": _pack_arrays(nodes),
    }
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, _SCHEMA) as writer:
        writer.write_table(pa.table(columns, schema=_SCHEMA))
    file = memoryview(sink.getvalue()).cast("B")
    stamp.seal(file)  # In place, as a state may be large.
    return file


def _pack_arrays(nodes: Sequence[Node]) -> pa.ListArray:
    """Return the column that has a list of packed arrays for each node."""
    names = [name for node in nodes for name in node.arrays]
    arrays = [_little_endian(array) for node in nodes for array in node.arrays.values()]

    # The empty array gives the type where there are no others.
    data = np.concatenate([np.empty(0, np.uint8), *(array.view(np.uint8) for array in arrays)])
    byte_offsets = np.cumsum([0, *(array.nbytes for array in arrays)], dtype=np.int64)
    buffers = [None, pa.py_buffer(byte_offsets), pa.py_buffer(data)]  # None: no value is null.
    fields = [
        pa.array(names, pa.string()),
        pa.array([array.dtype.str for array in arrays], pa.string()),
        pa.Array.from_buffers(pa.large_binary(), len(arrays), buffers),
    ]
    packed = pa.StructArray.from_arrays(fields, fields=list(_ARRAY))

    list_offsets = np.cumsum([0, *(len(node.arrays) for node in nodes)])
    return pa.ListArray.from_arrays(pa.array(list_offsets, pa.int32()), packed)


def decode(data: bytes) -> Node:
    """Return the tree in a file whose stamp has been verified, or raise a ValueError."""
    try:
        table = pa.ipc.open_file(pa.py_buffer(data)).read_all()
        table.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(str(error)) from None
    require(table.schema.equals(_SCHEMA) and len(table), "its columns are not those of a state")
    # The rows are in depth-first order, so a node's parent is on the path to the node before it.
    path: list[Node] = []
    for row in table.to_pylist():
        depth = row["depth"]
        has_valid_depth = 0 < depth <= len(path) if path else depth == 0
        require(has_valid_depth, "its nodes do not form a tree")
        node = Node(
            kind=row["kind"],
            key=json.loads(row["key"]),
            settings=dict(json.loads(row["settings"])),
            counters=dict(json.loads(row["counters"])),
            arrays={array["name"]: _unpack_array(array) for array in row["arrays"]},
        )
        if depth:
            path[depth - 1].children.append(node)
        path[depth:] = [node]
    return path[0]


def _walk(node: Node, depth: int) -> Iterator[tuple[int, Node]]:
    """Yield a node and all nodes below it with their depths, in depth-first order."""
    yield depth, node
    for child in node.children:
        yield from _walk(child, depth + 1)


def _little_endian(array: Array) -> Array:
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<"))


def _unpack_array(array: _PackedArray) -> Array:
    require(array["dtype"] in _DTYPES, "an array has an unknown type")
    dtype = np.dtype(array["dtype"])
    return np.frombuffer(array["data"], dtype).astype(dtype.newbyteorder("="), copy=False)
