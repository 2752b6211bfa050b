"""The live rows of a Delta table.

deltalake reads the table's log, and the data files are then read as any other Parquet is.
"""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import fs

from streampr import threads
from streampr.inputs.arrays import Indices
from streampr.inputs.errors import InputError, reason_of
from streampr.sources.fields import nested_paths_in
from streampr.sources.raw_batches import FieldKey, InheritedColumns
from streampr.sources.tables.live import LiveFile, TableVersion, path_in_store

if TYPE_CHECKING:
    from deltalake import DeltaTable

LOG = "_delta_log"
_OLDEST_DELTALAKE = 1, 7
"""Earlier releases do not say which files have a deletion vector."""

_Mapping = TypedDict(
    "_Mapping", {"delta.columnMapping.physicalName": str, "delta.columnMapping.id": int}
)


class _Field(TypedDict):
    """A field of a table's schema, as its JSON has it."""

    name: str
    type: "str | _NestedType"
    metadata: _Mapping


class _NestedType(TypedDict, total=False):
    """A struct has `fields`, and an array has an `elementType`."""

    fields: list[_Field]
    elementType: "str | _NestedType"


def snapshot(store: fs.FileSystem, root: str) -> TableVersion:
    from deltalake import DeltaTable, __version__

    _require_recent(__version__)
    # A copy of the log lets Arrow's file system, with its credentials, serve for both.
    with tempfile.TemporaryDirectory() as copy:
        local = isinstance(store, fs.LocalFileSystem)
        if not local:
            _copy(store, root, _latest_log(store, root), copy)
        try:
            table = DeltaTable(root if local else copy)
            actions = pa.table(table.get_add_actions())
            marked = [action for action in actions.to_pylist() if action.get("deletion_vector")]
            if marked and not local:
                _copy(store, root, _deletion_vectors(store, root), copy)
            deleted = dict(_deleted_rows(table, root)) if marked else {}
        except Exception as error:
            raise InputError(reason_of(error).replace(copy, root)) from None
        fields = json.loads(table.schema().to_json())["fields"]
        nested = nested_paths_in(pa.schema(table.schema().to_arrow()))
        mode = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    if {_path_of(action["path"], root) for action in marked} - deleted.keys():
        raise InputError("deltalake does not say which file a deletion vector belongs to")
    optional = [field["name"] for field in fields]
    renamed = None if mode == "none" else dict(_stored_as(fields, mode, ()))
    has_keys, files = "partition" in actions.column_names, {}
    for row, location in enumerate(actions["path"].to_pylist()):
        path, values = _path_of(location, root), actions["partition"][row] if has_keys else {}
        keys = {name: _unescaped(value) for name, value in values.items()}
        columns = InheritedColumns(keys, (), optional, renamed, tuple(keys), nested)
        files[path] = LiveFile(columns, deleted.get(path))
    return TableVersion(table.version(), files)


def _require_recent(version: str) -> None:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_DELTALAKE:
        oldest = ".".join(map(str, _OLDEST_DELTALAKE))
        raise InputError(
            f"deltalake {version} does not tell which rows are deleted",
            f"Upgrade it: pip install 'deltalake>={oldest}'",
        )


def _unescaped(value: pa.Scalar) -> pa.Scalar:
    r"""Return a partition's value. deltalake writes each byte of a binary one as `\u0061`."""
    data = value.as_py() if value.type in (pa.binary(), pa.large_binary()) else None
    if data and re.fullmatch(rb"(\\u00[0-9a-fA-F]{2})+", data):
        return pa.scalar(bytes.fromhex(data.decode().replace("\\u00", "")))
    return value


def _path_of(location: str, root: str) -> str:
    """Return the path of a data file. Those of a shallow clone lie outside its root."""
    is_absolute = re.match(r"\w+:/|/", location)
    return unquote(path_in_store(location)) if is_absolute else f"{root}/{unquote(location)}"


def _latest_log(store: fs.FileSystem, root: str) -> list[str]:
    """Return the files of the log from its last checkpoint on, or all if none is named."""
    paths = _files_below(store, f"{root}/{LOG}")
    start = 0
    if (pointer := f"{root}/{LOG}/_last_checkpoint") in paths:
        paths.remove(pointer)  # It is only a hint, which a writer may have left empty or cut short.
        with store.open_input_file(pointer) as file, suppress(ValueError, LookupError, TypeError):
            start = int(json.loads(file.read())["version"])
    versions = {path: re.match(r"\d{20}\.", Path(path).name) for path in paths}
    return [
        path for path, version in versions.items() if not version or int(version[0][:-1]) >= start
    ]


def _deletion_vectors(store: fs.FileSystem, root: str) -> list[str]:
    return [p for p in _files_below(store, root) if Path(p).name.startswith("deletion_vector_")]


def _files_below(store: fs.FileSystem, folder: str) -> list[str]:
    return [
        i.path for i in store.get_file_info(fs.FileSelector(folder, recursive=True)) if i.is_file
    ]


def _copy(store: fs.FileSystem, root: str, paths: list[str], folder: str) -> None:
    def copied(path: str) -> None:
        target = Path(folder, path.removeprefix(f"{root}/"))
        if ".." not in target.parts:  # An object's name may hold anything.
            target.parent.mkdir(parents=True, exist_ok=True)
            with store.open_input_file(path) as file:
                target.write_bytes(file.read())

    list(threads.ahead(copied, paths))


def _deleted_rows(table: "DeltaTable", root: str) -> Iterator[tuple[str, Indices]]:
    opened_at = table.table_uri.rstrip("/") + "/"
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for uri, kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
            flags = kept.values.to_numpy(zero_copy_only=False)
            yield _path_of(uri.as_py().removeprefix(opened_at), root), np.flatnonzero(~flags) + 1


def _stored_as(
    part: list[_Field] | _NestedType | str | None, mode: str, parents: tuple[str, ...]
) -> Iterator[tuple[FieldKey, str]]:
    """Yield what a data file knows each field of a part of a schema by, and the field's name."""
    if isinstance(part, list):
        for field in part:
            mapping = field["metadata"]
            path = *parents, mapping["delta.columnMapping.physicalName"]
            yield mapping["delta.columnMapping.id"] if mode == "id" else path, field["name"]
            yield from _stored_as(field["type"], mode, path)
    elif isinstance(part, dict):
        yield from _stored_as(part.get("fields") or part.get("elementType"), mode, parents)
