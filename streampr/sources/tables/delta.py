"""The live rows of a Delta table.

The `deltalake` package reads the table's log, and the data files are then read as any other Parquet
is. In Delta's terms, each live file has an *add action* in the log. A *deletion vector* marks the
deleted rows of one file. With *column mapping*, files know a column by an id or a physical name
that stays the same when the table renames the column.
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
"""The folder, in a table's root, that holds its log."""
_OLDEST_DELTALAKE = (1, 7)
"""Earlier releases of `deltalake` do not say which files have a deletion vector."""
_VERSIONED_LOG_FILE = re.compile(r"(?P<version>\d{20})\.")
"""Matches the start of the name of a commit or a checkpoint."""

_ColumnMapping = TypedDict(
    "_ColumnMapping", {"delta.columnMapping.physicalName": str, "delta.columnMapping.id": int}
)


class _Field(TypedDict):
    """A field of a table's schema, as its JSON has it."""

    name: str
    type: "str | _NestedType"
    metadata: _ColumnMapping


class _NestedType(TypedDict, total=False):
    """A type in a table's schema. A struct has `fields`, and an array has an `elementType`."""

    fields: list[_Field]
    elementType: "str | _NestedType"


def snapshot(store: fs.FileSystem, root: str) -> TableVersion:
    """Return the latest version of the Delta table at `root`."""
    from deltalake import DeltaTable, __version__

    _require_recent_deltalake(__version__)
    is_local = isinstance(store, fs.LocalFileSystem)
    # deltalake reads a local copy of a remote log, so only Arrow's file system needs credentials.
    with tempfile.TemporaryDirectory() as local_copy:
        if not is_local:
            _download(store, root, _log_since_checkpoint(store, root), local_copy)
        try:
            table = DeltaTable(root if is_local else local_copy)
            add_actions = pa.table(table.get_add_actions())
            paths_with_deletions = {
                _data_path(action["path"], root)
                for action in add_actions.to_pylist()
                if action.get("deletion_vector")
            }
            deleted_rows = {}
            if paths_with_deletions:
                if not is_local:
                    _download(store, root, _deletion_vector_files(store, root), local_copy)
                deleted_rows = _read_deleted_rows(table, root)
        except Exception as error:
            raise InputError(reason_of(error).replace(local_copy, root)) from None
        if paths_with_deletions - deleted_rows.keys():
            raise InputError("deltalake does not say which file a deletion vector belongs to")
        files = _live_files(table, add_actions, deleted_rows, root)
    return TableVersion(version=table.version(), files=files)


def _require_recent_deltalake(version: str) -> None:
    major_and_minor = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
    if major_and_minor < _OLDEST_DELTALAKE:
        oldest = ".".join(map(str, _OLDEST_DELTALAKE))
        raise InputError(
            f"deltalake {version} does not tell which rows are deleted",
            f"Upgrade it: pip install 'deltalake>={oldest}'",
        )


def _live_files(
    table: "DeltaTable", add_actions: pa.Table, deleted_rows: dict[str, Indices], root: str
) -> dict[str, LiveFile]:
    """Return each live file by its path, with its partition values and its deleted rows."""
    fields = json.loads(table.schema().to_json())["fields"]
    column_names = [field["name"] for field in fields]
    nested_paths = nested_paths_in(pa.schema(table.schema().to_arrow()))
    mapping_mode = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    renamed = None
    if mapping_mode != "none":
        renamed = dict(_mapped_names(fields, mapping_mode, parents=()))

    is_partitioned = "partition" in add_actions.column_names
    files = {}
    for row, location in enumerate(add_actions["path"].to_pylist()):
        partition = add_actions["partition"][row] if is_partitioned else {}
        partition_values = {name: _unescape_binary(value) for name, value in partition.items()}
        columns = InheritedColumns(
            constants=partition_values,
            optional=column_names,
            renamed=renamed,
            certain=tuple(partition_values),
            nested=nested_paths,
        )
        path = _data_path(location, root)
        files[path] = LiveFile(columns, deleted=deleted_rows.get(path))
    return files


def _unescape_binary(value: pa.Scalar) -> pa.Scalar:
    r"""Return a partition's value. deltalake writes each byte of a binary value as `\u0061`."""
    if value.type not in (pa.binary(), pa.large_binary()):
        return value
    data = value.as_py()
    if data and re.fullmatch(rb"(\\u00[0-9a-fA-F]{2})+", data):
        hex_digits = data.decode().replace("\\u00", "")
        return pa.scalar(bytes.fromhex(hex_digits))
    return value


def _data_path(location: str, root: str) -> str:
    """Return the path of a data file, given the URL-encoded location that the log has for it."""
    is_absolute = re.match(r"\w+:/|/", location)
    if is_absolute:  # The files of a shallow clone lie outside its root.
        return unquote(path_in_store(location))
    return f"{root}/{unquote(location)}"


def _log_since_checkpoint(store: fs.FileSystem, root: str) -> list[str]:
    """Return the files of the log from its last checkpoint on, or all if none is named."""
    paths = _files_below(store, f"{root}/{LOG}")
    pointer = f"{root}/{LOG}/_last_checkpoint"
    checkpoint_version = 0
    if pointer in paths:
        paths.remove(pointer)  # It is only a hint, which a writer may have left empty or cut short.
        with store.open_input_file(pointer) as file, suppress(ValueError, LookupError, TypeError):
            checkpoint_version = int(json.loads(file.read())["version"])
    needed = []
    for path in paths:
        name = _VERSIONED_LOG_FILE.match(Path(path).name)
        if name is None or int(name["version"]) >= checkpoint_version:
            needed.append(path)
    return needed


def _deletion_vector_files(store: fs.FileSystem, root: str) -> list[str]:
    paths = _files_below(store, root)
    return [path for path in paths if Path(path).name.startswith("deletion_vector_")]


def _files_below(store: fs.FileSystem, folder: str) -> list[str]:
    infos = store.get_file_info(fs.FileSelector(folder, recursive=True))
    return [info.path for info in infos if info.is_file]


def _download(store: fs.FileSystem, root: str, paths: list[str], local_root: str) -> None:
    """Copy files from below `root` to the same places below `local_root`, several at a time."""

    def download_file(path: str) -> None:
        target = Path(local_root, path.removeprefix(f"{root}/"))
        if ".." in target.parts:  # An object's name may hold anything, and must not lead outside.
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with store.open_input_file(path) as file:
            target.write_bytes(file.read())

    for _ in threads.ahead(download_file, paths):
        pass


def _read_deleted_rows(table: "DeltaTable", root: str) -> dict[str, Indices]:
    """Return the deleted rows, counted from 1, by the path of each file that has some."""
    opened_at = table.table_uri.rstrip("/") + "/"  # For a remote table, this is the local copy.
    deleted_rows = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for uri, selection in zip(batch["filepath"], batch["selection_vector"], strict=True):
            path = _data_path(uri.as_py().removeprefix(opened_at), root)
            is_live = selection.values.to_numpy(zero_copy_only=False)
            deleted_rows[path] = np.flatnonzero(~is_live) + 1
    return deleted_rows


def _mapped_names(
    schema_part: list[_Field] | _NestedType | str | None, mode: str, parents: tuple[str, ...]
) -> Iterator[tuple[FieldKey, str]]:
    """Yield, for each field in a part of a schema, its key in data files and its name in the table.

    The key is the field's id if the `mode` of column mapping is "id". Otherwise it is the path of
    physical names, which starts with `parents`.
    """
    if isinstance(schema_part, list):
        for field in schema_part:
            mapping = field["metadata"]
            physical_path = (*parents, mapping["delta.columnMapping.physicalName"])
            key = mapping["delta.columnMapping.id"] if mode == "id" else physical_path
            yield key, field["name"]
            yield from _mapped_names(field["type"], mode, physical_path)
    elif isinstance(schema_part, dict):
        inner_part = schema_part.get("fields") or schema_part.get("elementType")
        yield from _mapped_names(inner_part, mode, parents)
