"""The live rows of an Iceberg table.

PyIceberg's scan says which data files are live, and which files of deletes apply to each. The data
files are then read as any other Parquet is, in bounded memory and with the numbers of their rows.
"""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import UUID

import numpy as np
import pyarrow as pa
from pyarrow import fs

from streampr.inputs.arrays import Indices
from streampr.inputs.errors import InputError, listed
from streampr.sources.fields import nested_paths_in
from streampr.sources.raw_batches import FieldKey, InheritedColumns
from streampr.sources.streams import Stream, uncompressed
from streampr.sources.tables.live import LiveFile, TableVersion, path_in_store

if TYPE_CHECKING:
    from pyiceberg.io import FileIO
    from pyiceberg.manifest import DataFile
    from pyiceberg.table.metadata import TableMetadata
    from pyiceberg.table.name_mapping import MappedField
    from pyiceberg.types import NestedField

METADATA = "metadata"
VERSION = re.compile(r"(v\d+|\d{5,}-[\w-]+)(\.gz)?\.metadata\.json(\.gz)?")
"""The name of the file that holds one version of a table."""
_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
DATA_FILE = rf"(?!part-)[^/]*{_UUID}[^/]*\.parquet"
"""The name that any engine gives to a data file. Some give such names outside Iceberg too."""
SURE_DATA_FILE = re.compile(rf"([01]{{8}}-)?\d{{5,}}-\d+-{_UUID}[\w-]*\.parquet")
"""The name that Iceberg's own libraries give to one, as in Spark, Flink and Python."""
ANY_FILE = re.compile(
    rf".*/({DATA_FILE}|{VERSION.pattern}|[^/]*{_UUID}[^/]*\.(avro|puffin|stats)|version-hint\.text)"
)
"""The path of any file that a table writes."""
_FOLDER_OF_DATA = re.compile(r"data|.+=.*|[01]{4}")
"""The usual one, a partition's, or a hash of the layout for object stores."""
NAME_THE_VERSION = "Give the path of the metadata file that its catalog names."
NAME_THE_TABLE = "Name the table's folder, or the metadata file that its catalog names."


def snapshot(store: fs.FileSystem, root: str) -> TableVersion | None:
    """Return the latest version of a table that has its metadata in the usual folder."""
    return snapshot_in(store, f"{root}/{METADATA}")


def snapshot_in(store: fs.FileSystem, folder: str, named: str | None = None) -> TableVersion | None:
    """Return the version in a folder's metadata file of this name, or else the latest."""
    infos = [info for info in _versions_in(store, folder) if named in (None, info.base_name)]
    if not infos:
        return None
    load = cache(partial(_metadata_in, store))
    latest = _latest(infos, load)
    root = _root_of(load(latest.path), folder, store)
    if named is None and (others := _versions_beside(store, root, folder)):
        uuid = load(latest.path).table_uuid
        for versions in others:
            if load(versions[0].path).table_uuid == uuid:
                infos += versions
        # A copy of a metadata file has its name, and is no rival of it.
        latest = _latest(list({info.base_name: info for info in infos}.values()), load)
    metadata = load(latest.path)
    written_at = _path_of_folder(metadata.location) + "/"

    def path_of(location: str) -> str:
        """Return where a file is now. A table that was moved still records its old root."""
        path = path_in_store(location)
        if path.startswith(written_at):
            return f"{root}/{path.removeprefix(written_at)}"
        return _real(store, path)

    files = dict(_live_files(metadata, latest.path, store, path_of))
    folders = {info.path.rpartition("/")[0] for info in infos}
    data = metadata.properties.get("write.data.path", f"{written_at}data")
    folders.add(path_of(data.rstrip("/") + "/").rstrip("/"))
    return TableVersion(_number(latest), files, root, tuple(folders))


def _live_files(
    metadata: "TableMetadata", path: str, store: fs.FileSystem, path_of: Callable[[str], str]
) -> Iterator[tuple[str, LiveFile]]:
    from pyiceberg.catalog.noop import NoopCatalog
    from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO
    from pyiceberg.table import StaticTable

    files = PyArrowFileIO()  # Every file goes through the store, which has the credentials.
    files.new_input = lambda location: PyArrowFile(location, path_of(location), store)
    table = StaticTable(("table",), metadata, path, files, NoopCatalog("none"))
    deletes_in, columns_of = cache(partial(_deletes_in, files)), _columns(metadata)
    for task in table.scan().plan_files():
        location = task.file.file_path
        if task.file.file_format != "PARQUET":
            raise InputError(f"it has {task.file.file_format.value} files, and not only Parquet")
        marked = [deletes_in(deletes).get(location) for deletes in task.delete_files]
        rows = [positions + 1 for positions in marked if positions is not None]
        deleted = np.unique(np.concatenate(rows)) if rows else None
        yield path_of(location), LiveFile(columns_of(task.file), deleted)


def _deletes_in(files: "FileIO", deletes: "DataFile") -> dict[str, Indices]:
    """Return the positions, from 0, that a file of deletes marks, by the data file's location."""
    from pyarrow import dataset
    from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
    from pyiceberg.table.puffin import PuffinFile

    with files.new_input(deletes.file_path).open() as file:
        data = file.read()
    if deletes.file_format == "PUFFIN":
        vectors = deletion_vectors_from_puffin_file(PuffinFile(data))
        return {vector.referenced_data_file: vector.to_vector().to_numpy() for vector in vectors}
    if deletes.file_format not in ("PARQUET", "ORC"):
        raise InputError(f"it has deletes in {deletes.file_format.value} files")
    form = dataset.OrcFileFormat if deletes.file_format == "ORC" else dataset.ParquetFileFormat
    rows = form().make_fragment(pa.py_buffer(data)).to_table(columns=["file_path", "pos"])
    by_file = rows.group_by("file_path").aggregate([("pos", "list")])
    return {
        location.as_py(): positions.values.to_numpy()
        for location, positions in zip(by_file["file_path"], by_file["pos_list"], strict=True)
    }


def _metadata_in(store: fs.FileSystem, path: str) -> "TableMetadata":
    from pyiceberg.serializers import FromByteStream

    with store.open_input_file(path) as file:  # PyIceberg knows only one of gzip's two suffixes.
        text = uncompressed(Stream(io.BytesIO(file.read()))).read()
    return FromByteStream.table_metadata(io.BytesIO(text))


def _root_of(metadata: "TableMetadata", folder: str, store: fs.FileSystem) -> str:
    """Return where the table is whose metadata was found in a folder. It may have been moved."""
    written_at = _path_of_folder(metadata.location)
    record = metadata.properties.get("write.metadata.path", f"{written_at}/{METADATA}")
    below = _path_of_folder(record).removeprefix(written_at)
    if _path_of_folder(record).startswith(f"{written_at}/") and folder.endswith(below):
        return folder.removesuffix(below)
    return _real(store, written_at)


def _path_of_folder(location: str) -> str:
    return path_in_store(location).rstrip("/")


def _real(store: fs.FileSystem, path: str) -> str:
    """Return a recorded path without links, as a listing of the local disk has it."""
    is_local = isinstance(store, fs.LocalFileSystem) and Path(path).is_absolute()
    return Path(path).resolve().as_posix() if is_local else path


def _versions_in(store: fs.FileSystem, folder: str) -> list[fs.FileInfo]:
    infos = store.get_file_info(fs.FileSelector(folder))
    return [info for info in infos if VERSION.fullmatch(info.base_name)]


def _versions_beside(store: fs.FileSystem, root: str, folder: str) -> list[list[fs.FileInfo]]:
    """Return the metadata files in each other folder of a root that has some.

    When `write.metadata.path` is changed, nothing in the earlier folder says so.
    """
    others = [
        info.path
        for info in store.get_file_info(fs.FileSelector(root, allow_not_found=True))
        if info.type == fs.FileType.Directory and info.path != folder
        if not _FOLDER_OF_DATA.fullmatch(info.base_name)
    ]
    return [infos for other in others if (infos := _versions_in(store, other))]


def _number(info: fs.FileInfo) -> int:
    return int(re.findall(r"\d+", info.base_name)[0])


def _latest(infos: list[fs.FileInfo], load: Callable[[str], "TableMetadata"]) -> fs.FileInfo:
    """Return the file of the highest version, if no other could be current.

    Only the catalog knows for sure. A commit that lost a race leaves a file with the winner's
    number, and a table that was dropped and made again counts from 0 beside the old files.
    """
    latest = max(infos, key=_number)
    metadata = load(latest.path)
    history = {entry.metadata_file.rpartition("/")[2] for entry in metadata.metadata_log}
    others = [info for info in infos if info is not latest and info.base_name not in history]
    newest = max(others, key=lambda info: (info.mtime_ns or 0, _number(info)), default=None)
    rivals = [info for info in others if _number(info) == _number(latest)]
    if not rivals and newest and load(newest.path).last_updated_ms > metadata.last_updated_ms:
        rivals = [newest]
    if rivals:
        names = listed(sorted(info.base_name for info in [latest, *rivals]))
        raise InputError(f"its current version could be any of {names}", NAME_THE_VERSION)
    return latest


def _columns(metadata: "TableMetadata") -> Callable[["DataFile"], InheritedColumns]:
    """Return what gives a data file the table's columns, by Iceberg's rules of projection."""
    from pyiceberg.io.pyarrow import schema_to_pyarrow
    from pyiceberg.schema import index_by_id

    schema, specs = metadata.schema(), metadata.specs()
    names = {id: field.name for id, field in index_by_id(schema).items()}
    renamed: dict[FieldKey, str] = {**names}
    for path, id in _mapped(metadata.name_mapping() or [], ()):  # For files that have no ids.
        renamed[path] = names.get(id, "")
    fields = {field.field_id: field for field in schema.fields}
    with_defaults = {f.name for f in index_by_id(schema).values() if f.initial_default is not None}
    optional = [field.name for field in schema.fields]
    # A field with a default is not null in older files, so those are refused if it is wanted.
    nested = [
        path for path in nested_paths_in(schema_to_pyarrow(schema)) if path[-1] not in with_defaults
    ]

    def scalar(value: object, field: "NestedField") -> str | pa.Scalar:
        if isinstance(value, UUID):
            return str(value)
        return pa.scalar(value, schema_to_pyarrow(field.field_type))

    defaults = {
        field.name: scalar(field.initial_default, field)
        for field in schema.fields
        if field.initial_default is not None
    }

    def columns_of(file: "DataFile") -> InheritedColumns:
        keys = {
            names[part.source_id]: scalar(file.partition[at], fields[part.source_id])
            for at, part in enumerate(specs[file.spec_id].fields)
            if str(part.transform) == "identity" and part.source_id in fields
        }
        return InheritedColumns(defaults | keys, (), optional, renamed, tuple(keys), nested)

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
