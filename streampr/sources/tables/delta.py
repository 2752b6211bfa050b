"""The live rows of a Delta table. Its folder also holds rows that have been deleted.

deltalake reads the table's log, and the data files are then read as any other Parquet is.
"""

import json
import logging
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import fs

from streampr import threads
from streampr.inputs.arrays import Indices
from streampr.inputs.errors import InputError
from streampr.sources.pieces import Columns

LOG = "_delta_log"
_notes = logging.getLogger("streampr")


class LiveFile(NamedTuple):
    columns: Columns
    deleted: Indices | None


def live_files(store: Any, root: str, name: str) -> dict[str, LiveFile]:
    """Return the files of a table's latest version, by their paths."""
    try:
        from deltalake import DeltaTable
    except ModuleNotFoundError:
        cause = f"{name} is a Delta table, whose folder also holds deleted rows."
        raise InputError(cause, "To read its live rows: pip install deltalake") from None
    # A copy of the log lets Arrow's file system, with its credentials, serve for both.
    with tempfile.TemporaryDirectory() as copy:
        local = isinstance(store, fs.LocalFileSystem)
        if not local:
            _copy(store, root, _latest_log(store, root), copy)
        try:
            table = DeltaTable(root if local else copy)
            files = pa.table(table.get_add_actions()).to_pylist()
            deleted = {}
            if any(file.get("deletion_vector") for file in files):
                if not local:
                    _copy(store, root, _deletion_vectors(store, root), copy)
                deleted = dict(_deleted_rows(table))
        except Exception as error:  # deltalake raises Exception itself for some faults.
            reason = " ".join(str(error).split()).replace(copy, name).rstrip(".")
            raise InputError(f"The Delta table {name} cannot be read: {reason}.") from None
        _notes.info("Reading version %d of the Delta table %s.", table.version(), name)
        fields = json.loads(table.schema().to_json())["fields"]
        mapped = table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
    optional = [field["name"] for field in fields]
    renamed = dict(_physical_names(fields)) if mapped else None
    found = {}
    for file in files:
        path = unquote(file["path"])
        keys = {k: v if v is None else str(v) for k, v in (file.get("partition") or {}).items()}
        rows = deleted[Path(path).name] if file.get("deletion_vector") else None
        found[f"{root}/{path}"] = LiveFile(Columns(keys, (), optional, renamed), rows)
    return found


def _latest_log(store: Any, root: str) -> list[str]:
    """Return the files of the log from its last checkpoint on."""
    paths = _files_below(store, f"{root}/{LOG}")
    start = 0
    if (pointer := f"{root}/{LOG}/_last_checkpoint") in paths:
        with store.open_input_file(pointer) as file:
            start = json.loads(file.read())["version"]
    versions = {path: re.match(r"\d{20}\.", Path(path).name) for path in paths}
    return [path for path, found in versions.items() if not found or int(found[0][:-1]) >= start]


def _deletion_vectors(store: Any, root: str) -> list[str]:
    return [p for p in _files_below(store, root) if Path(p).name.startswith("deletion_vector_")]


def _files_below(store: Any, folder: str) -> list[str]:
    return [
        i.path for i in store.get_file_info(fs.FileSelector(folder, recursive=True)) if i.is_file
    ]


def _copy(store: Any, root: str, paths: list[str], folder: str) -> None:
    def copied(path: str) -> None:
        target = Path(folder, path.removeprefix(f"{root}/"))
        if ".." not in target.parts:  # An object's name may hold anything.
            target.parent.mkdir(parents=True, exist_ok=True)
            with store.open_input_file(path) as file:
                target.write_bytes(file.read())

    list(threads.ahead(copied, paths))


def _deleted_rows(table: Any) -> Iterator[tuple[str, Indices]]:
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for uri, kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
            flags = kept.values.to_numpy(zero_copy_only=False)
            yield Path(unquote(uri.as_py())).name, np.flatnonzero(~flags) + 1


def _physical_names(part: Any) -> Iterator[tuple[str, str]]:
    """Yield the stored name and the user's name of every field in a part of a schema."""
    if isinstance(part, list):
        for field in part:
            yield field["metadata"]["delta.columnMapping.physicalName"], field["name"]
            yield from _physical_names(field["type"])
    elif isinstance(part, dict):
        yield from _physical_names(part.get("fields") or part.get("elementType"))
