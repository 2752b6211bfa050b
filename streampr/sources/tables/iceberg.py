"""The live rows of an Iceberg table.

PyIceberg reads the table's metadata and its deletes, and the data files are then read as any other
Parquet is.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import TYPE_CHECKING
from uuid import UUID

import numpy as np
import pyarrow as pa
from pyarrow import fs

from streampr.inputs.errors import InputError, listed
from streampr.sources.pieces import Columns, FieldKey
from streampr.sources.tables.live import LiveFile, TableVersion, path_in_store

if TYPE_CHECKING:
    from pyiceberg.manifest import DataFile
    from pyiceberg.table.metadata import TableMetadata
    from pyiceberg.table.name_mapping import MappedField
    from pyiceberg.types import NestedField

METADATA = "metadata"
VERSION = re.compile(r"(v\d+|\d{5,}-[\w-]+)(\.gz)?\.metadata\.json")
"""The name of the file that holds one version of a table."""


def snapshot(store: fs.FileSystem, root: str, named: str | None = None) -> TableVersion | None:
    """Return the version in the metadata file of this name, or else the latest."""
    infos = store.get_file_info(fs.FileSelector(f"{root}/{METADATA}"))
    infos = [
        info
        for info in infos
        if VERSION.fullmatch(info.base_name) and named in (None, info.base_name)
    ]
    if not infos:
        return None
    from pyiceberg.catalog.noop import NoopCatalog
    from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO, _read_deletes
    from pyiceberg.serializers import FromInputFile
    from pyiceberg.table import StaticTable

    latest, metadata = _latest(
        infos, lambda info: FromInputFile.table_metadata(PyArrowFile(info.path, info.path, store))
    )
    written_at = path_in_store(metadata.location).rstrip("/") + "/"

    def path_of(location: str) -> str:
        """Return where a file is now. A table that was moved still records its old root."""
        path = path_in_store(location)
        return f"{root}/{path.removeprefix(written_at)}" if path.startswith(written_at) else path

    io = PyArrowFileIO()  # Every file goes through the store, which has the credentials.
    io.new_input = lambda location: PyArrowFile(location, path_of(location), store)
    table = StaticTable(("table",), metadata, latest.path, io, NoopCatalog("none"))
    deletes_in, columns_of, files = cache(partial(_read_deletes, io)), _columns(metadata), {}
    for task in table.scan().plan_files():
        location = task.file.file_path
        if task.file.file_format != "PARQUET":
            raise InputError(f"it has {task.file.file_format.value} files, and not only Parquet")
        marked = [deletes_in(deletes).get(location) for deletes in task.delete_files]
        rows = [deletes.to_numpy() + 1 for deletes in marked if deletes is not None]
        deleted = np.unique(np.concatenate(rows)) if rows else None
        files[path_of(location)] = LiveFile(columns_of(task.file), deleted)
    return TableVersion(_number(latest), files)


def _number(info: fs.FileInfo) -> int:
    return int(re.findall(r"\d+", info.base_name)[0])


def _latest(
    infos: list[fs.FileInfo], load: Callable[[fs.FileInfo], "TableMetadata"]
) -> tuple[fs.FileInfo, "TableMetadata"]:
    """Return the file of the highest version, and its metadata, if no other could be current.

    Only the catalog knows for sure. A commit that lost a race leaves a file with the winner's
    number, and a table that was dropped and made again counts from 0 beside the old files.
    """
    latest = max(infos, key=_number)
    metadata = load(latest)
    history = {entry.metadata_file.rpartition("/")[2] for entry in metadata.metadata_log}
    others = [info for info in infos if info is not latest and info.base_name not in history]
    newest = max(others, key=lambda info: (info.mtime_ns or 0, _number(info)), default=None)
    rivals = [info for info in others if _number(info) == _number(latest)]
    if not rivals and newest and load(newest).last_updated_ms > metadata.last_updated_ms:
        rivals = [newest]
    if rivals:
        names = listed(sorted(info.base_name for info in [latest, *rivals]))
        remedy = "Give the path of the metadata file that its catalog names."
        raise InputError(f"its current version could be any of {names}", remedy)
    return latest, metadata


def _columns(metadata: "TableMetadata") -> Callable[["DataFile"], Columns]:
    """Return what gives a data file the table's columns, by Iceberg's rules of projection."""
    from pyiceberg.io.pyarrow import schema_to_pyarrow
    from pyiceberg.schema import index_by_id

    schema, specs = metadata.schema(), metadata.specs()
    names = {id: field.name for id, field in index_by_id(schema).items()}
    renamed: dict[FieldKey, str] = {**names}
    for path, id in _mapped(metadata.name_mapping() or [], ()):  # For files that have no ids.
        renamed[path] = names.get(id, "")
    fields = {field.field_id: field for field in schema.fields}
    optional = [field.name for field in schema.fields]

    def scalar(value: object, field: "NestedField") -> str | pa.Scalar:
        if isinstance(value, UUID):
            return str(value)
        return pa.scalar(value, schema_to_pyarrow(field.field_type))

    defaults = {
        field.name: scalar(field.initial_default, field)
        for field in schema.fields
        if field.initial_default is not None
    }

    def columns_of(file: "DataFile") -> Columns:
        keys = {
            names[part.source_id]: scalar(file.partition[at], fields[part.source_id])
            for at, part in enumerate(specs[file.spec_id].fields)
            if str(part.transform) == "identity" and part.source_id in fields
        }
        return Columns(defaults | keys, (), optional, renamed, tuple(keys))

    return columns_of


def _mapped(
    fields: Iterable["MappedField"], parents: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], int]]:
    """Yield the id that a name mapping gives to each path of names."""
    for field in fields:
        for name in field.names:
            is_element = bool(parents) and name == "element"  # A list's, which paths leave out.
            if not is_element:
                yield (*parents, name), field.field_id
            yield from _mapped(field.fields, parents if is_element else (*parents, name))
