"""A tree of nodes as one Arrow IPC file, with a row for each node. See docs/state-format.md."""

import io
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from streampr.inputs.arrays import Array
from streampr.state import stamp
from streampr.state.node import Node, require

_DTYPES = ("<f4", "<f8", "|b1", "|i1", "<i4", "<u8")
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


def encode(root: Node) -> bytes:
    sink = io.BytesIO()
    with pa.ipc.new_file(sink, _SCHEMA) as writer:
        writer.write_table(pa.Table.from_pylist(list(_rows(root, 0)), _SCHEMA))
    stamp.seal(sink.getbuffer())  # In place, as a state may be large.
    return sink.getvalue()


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


def _rows(node: Node, depth: int) -> Iterator[dict[str, Any]]:
    yield {
        "depth": depth,
        "kind": node.kind,
        "key": json.dumps(node.key),
        "settings": json.dumps(node.settings),
        "counters": json.dumps(node.counters),
        "arrays": [_packed(name, array) for name, array in node.arrays.items()],
    }
    for child in node.children:
        yield from _rows(child, depth + 1)


def _packed(name: str, array: Array) -> dict[str, Any]:
    array = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return {"name": name, "dtype": array.dtype.str, "data": array.view(np.uint8).data}


def _unpacked(array: dict[str, Any]) -> Array:
    require(array["dtype"] in _DTYPES, "an array has an unknown type")
    dtype = np.dtype(array["dtype"])
    return np.frombuffer(array["data"], dtype).astype(dtype.newbyteorder("="), copy=False)
