"""The live rows of an Iceberg table, read without its catalog.

Each version of a table has a *metadata file*. Normally a catalog names the current one. This module
finds it among the files instead, and refuses to guess where several could be current.

PyIceberg's scan then says which data files are live, and which *delete files* apply to each. The
data files are read as any other Parquet is, in bounded memory and with the numbers of their rows.

A *location* is a URI as the table has recorded it, and a *path* is where the file is now in the
file system. They differ by more than their form if the table has been moved or copied.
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
"""The usual folder of the metadata files, in a table's root."""
VERSION = re.compile(r"(v\d+|\d{5,}-[\w-]+)(\.gz)?\.metadata\.json(\.gz)?")
"""Matches the name of a metadata file. Its first number is the version."""
_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
DATA_FILE = rf"(?!part-)[^/]*{_UUID}[^/]*\.parquet"
"""Matches the name that any engine gives to a data file. Some give such names outside Iceberg."""
SURE_DATA_FILE = re.compile(rf"([01]{{8}}-)?\d{{5,}}-\d+-{_UUID}[\w-]*\.parquet")
"""Matches the name that Iceberg's libraries, as in Spark, Flink and Python, give to a data file."""
ANY_FILE = re.compile(
    rf".*/({DATA_FILE}|{VERSION.pattern}|[^/]*{_UUID}[^/]*\.(avro|puffin|stats)|version-hint\.text)"
)
"""Matches the path of any file that a table writes."""
_DATA_FOLDER = re.compile(r"data|.+=.*|[01]{4}")
"""Matches the usual data folder, a partition's folder, or a hashed folder for object stores."""

NAME_THE_VERSION = "Give the path of the metadata file that its catalog names."
NAME_THE_TABLE = "Name the table's folder, or the metadata file that its catalog names."

_LoadMetadata = Callable[[str], "TableMetadata"]
"""Returns the contents of the metadata file at a path, and reads each file only once."""


def snapshot(store: fs.FileSystem, root: str) -> TableVersion | None:
    """Return the latest version of a table that has its metadata in the usual folder."""
    return snapshot_in(store, f"{root}/{METADATA}")


def snapshot_in(store: fs.FileSystem, folder: str, named: str | None = None) -> TableVersion | None:
    """Return the version in a folder's metadata file called `named`, or else the latest version.

    Return None if the folder has no such file.
    """
    metadata_files = _list_metadata_files(store, folder)
    if named is not None:
        metadata_files = [info for info in metadata_files if info.base_name == named]
    if not metadata_files:
        return None
    load = cache(partial(_read_metadata, store))
    current_file = _find_current_file(metadata_files, load)
    root = _find_root(load(current_file.path), folder, store)

    # When `write.metadata.path` is changed, nothing in the earlier folder says so.
    other_folders = _list_other_metadata_folders(store, root, folder) if named is None else []
    if other_folders:
        table_uuid = load(current_file.path).table_uuid
        for other_files in other_folders:
            if load(other_files[0].path).table_uuid == table_uuid:
                metadata_files += other_files
        # A copy of a metadata file has the same name, and is no rival of the original.
        by_name = {info.base_name: info for info in metadata_files}
        current_file = _find_current_file(list(by_name.values()), load)

    metadata = load(current_file.path)
    recorded_root = _folder_path(metadata.location)
    path_of = partial(_current_path, store, recorded_root, root)
    files = _live_files(metadata, current_file.path, store, path_of)

    folders = {info.path.rpartition("/")[0] for info in metadata_files}
    data_location = metadata.properties.get("write.data.path", f"{recorded_root}/data")
    # With a final slash, a data folder that is the root itself counts as lying in the root.
    data_folder = path_of(data_location.rstrip("/") + "/")
    folders.add(data_folder.rstrip("/"))
    return TableVersion(
        version=_version_number(current_file), files=files, root=root, folders=tuple(folders)
    )


def _list_metadata_files(store: fs.FileSystem, folder: str) -> list[fs.FileInfo]:
    infos = store.get_file_info(fs.FileSelector(folder))
    return [info for info in infos if VERSION.fullmatch(info.base_name)]


def _list_other_metadata_folders(
    store: fs.FileSystem, root: str, known_folder: str
) -> list[list[fs.FileInfo]]:
    """Return the metadata files of each folder in the root, but the known one, that has some."""
    files_by_folder = []
    for info in store.get_file_info(fs.FileSelector(root, allow_not_found=True)):
        is_other_folder = info.type == fs.FileType.Directory and info.path != known_folder
        if is_other_folder and not _DATA_FOLDER.fullmatch(info.base_name):
            metadata_files = _list_metadata_files(store, info.path)
            if metadata_files:
                files_by_folder.append(metadata_files)
    return files_by_folder


def _read_metadata(store: fs.FileSystem, path: str) -> "TableMetadata":
    from pyiceberg.serializers import FromByteStream

    with store.open_input_file(path) as file:
        stream = Stream(io.BytesIO(file.read()))
    # PyIceberg could decompress it too, but knows only one of the two ways to name a gzipped file.
    text = uncompressed(stream).read()
    return FromByteStream.table_metadata(io.BytesIO(text))


def _version_number(metadata_file: fs.FileInfo) -> int:
    return int(re.findall(r"\d+", metadata_file.base_name)[0])


def _find_current_file(metadata_files: list[fs.FileInfo], load: _LoadMetadata) -> fs.FileInfo:
    """Return the metadata file of the highest version, or raise if another could be current.

    Only the catalog knows for sure. A commit that lost a race leaves a file with the winner's
    number, and a table that was dropped and made again counts from 0 beside the old files.
    """
    highest = max(metadata_files, key=_version_number)
    metadata = load(highest.path)
    ancestors = {entry.metadata_file.rpartition("/")[2] for entry in metadata.metadata_log}
    unrelated = [
        info for info in metadata_files if info is not highest and info.base_name not in ancestors
    ]
    rivals = [info for info in unrelated if _version_number(info) == _version_number(highest)]
    if unrelated and not rivals:
        newest = max(unrelated, key=lambda info: (info.mtime_ns or 0, _version_number(info)))
        if load(newest.path).last_updated_ms > metadata.last_updated_ms:
            rivals = [newest]
    if rivals:
        names = sorted(info.base_name for info in [highest, *rivals])
        raise InputError(f"its current version could be any of {listed(names)}", NAME_THE_VERSION)
    return highest


def _find_root(metadata: "TableMetadata", folder: str, store: fs.FileSystem) -> str:
    """Return the present root of the table whose metadata file was found in `folder`.

    If the table keeps its metadata inside its root, the root has moved along with the metadata.
    Otherwise it is where the table has recorded it.
    """
    recorded_root = _folder_path(metadata.location)
    usual_folder = f"{recorded_root}/{METADATA}"
    recorded_folder = _folder_path(metadata.properties.get("write.metadata.path", usual_folder))
    if recorded_folder.startswith(f"{recorded_root}/"):
        below_root = recorded_folder.removeprefix(recorded_root)
        if folder.endswith(below_root):
            return folder.removesuffix(below_root)
    return _resolve_links(store, recorded_root)


def _current_path(store: fs.FileSystem, recorded_root: str, root: str, location: str) -> str:
    """Return the path of the file at a location. A table that was moved records its old root."""
    path = path_in_store(location)
    if path.startswith(f"{recorded_root}/"):
        return root + path.removeprefix(recorded_root)
    return _resolve_links(store, path)


def _folder_path(location: str) -> str:
    return path_in_store(location).rstrip("/")


def _resolve_links(store: fs.FileSystem, path: str) -> str:
    """Return a recorded path without symbolic links, as a listing of the local disk has it."""
    is_local = isinstance(store, fs.LocalFileSystem) and Path(path).is_absolute()
    return Path(path).resolve().as_posix() if is_local else path


def _live_files(
    metadata: "TableMetadata",
    metadata_path: str,
    store: fs.FileSystem,
    path_of: Callable[[str], str],
) -> dict[str, LiveFile]:
    """Return each live data file by its path. `path_of` turns a location into a path."""
    from pyiceberg.catalog.noop import NoopCatalog
    from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO
    from pyiceberg.table import StaticTable

    file_io = PyArrowFileIO()
    # Every file goes through the store, which has the credentials.
    file_io.new_input = lambda location: PyArrowFile(location, path_of(location), store)
    table = StaticTable(("table",), metadata, metadata_path, file_io, NoopCatalog("none"))
    read_deletes = cache(partial(_read_delete_file, file_io))  # Data files may share a delete file.
    projection = _Projection(metadata)

    files = {}
    for task in table.scan().plan_files():
        if task.file.file_format != "PARQUET":
            raise InputError(f"it has {task.file.file_format.value} files, and not only Parquet")
        location = task.file.file_path
        deleted_parts = []
        for delete_file in task.delete_files:
            positions = read_deletes(delete_file).get(location)
            if positions is not None:
                deleted_parts.append(positions + 1)  # A `LiveFile` counts rows from 1.
        deleted = np.unique(np.concatenate(deleted_parts)) if deleted_parts else None
        files[path_of(location)] = LiveFile(projection.columns_of(task.file), deleted)
    return files


def _read_delete_file(file_io: "FileIO", delete_file: "DataFile") -> dict[str, Indices]:
    """Return the positions, from 0, that a delete file marks, by the location of each data file."""
    from pyarrow import dataset
    from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
    from pyiceberg.table.puffin import PuffinFile

    with file_io.new_input(delete_file.file_path).open() as file:
        data = file.read()
    if delete_file.file_format == "PUFFIN":
        vectors = deletion_vectors_from_puffin_file(PuffinFile(data))
        return {vector.referenced_data_file: vector.to_vector().to_numpy() for vector in vectors}

    if delete_file.file_format == "PARQUET":
        file_format = dataset.ParquetFileFormat()
    elif delete_file.file_format == "ORC":
        file_format = dataset.OrcFileFormat()
    else:
        raise InputError(f"it has deletes in {delete_file.file_format.value} files")
    rows = file_format.make_fragment(pa.py_buffer(data)).to_table(columns=["file_path", "pos"])
    by_file = rows.group_by("file_path").aggregate([("pos", "list")])
    return {
        location.as_py(): positions.values.to_numpy()
        for location, positions in zip(by_file["file_path"], by_file["pos_list"], strict=True)
    }


class _Projection:
    """Gives each data file the table's current columns, by Iceberg's rules of column projection.

    A file's fields are matched by their ids. A column that a file lacks takes the value of the
    file's partition, or else the column's initial default, or else null.
    """

    def __init__(self, metadata: "TableMetadata") -> None:
        from pyiceberg.io.pyarrow import schema_to_pyarrow
        from pyiceberg.schema import index_by_id

        schema = metadata.schema()
        all_fields = index_by_id(schema)  # It has the nested fields too.
        self._partition_specs = metadata.specs()
        self._top_fields = {field.field_id: field for field in schema.fields}
        self._column_names = [field.name for field in schema.fields]
        self._defaults = {
            field.name: _as_scalar(field.initial_default, field)
            for field in schema.fields
            if field.initial_default is not None
        }

        names_by_id = {field_id: field.name for field_id, field in all_fields.items()}
        self._renamed: dict[FieldKey, str] = {**names_by_id}
        """The table's name for a field, by its id or, for files without ids, by its path."""
        for path, field_id in _mapped_ids(metadata.name_mapping() or [], parents=()):
            self._renamed[path] = names_by_id.get(field_id, "")

        # A nested field with a default is not null in older files, so they are refused if it is
        # wanted.
        names_with_defaults = {
            field.name for field in all_fields.values() if field.initial_default is not None
        }
        nested_paths = nested_paths_in(schema_to_pyarrow(schema))
        self._nullable_paths = [
            path for path in nested_paths if path[-1] not in names_with_defaults
        ]

    def columns_of(self, data_file: "DataFile") -> InheritedColumns:
        """Return what the table says of one file's columns."""
        partition_values = {}
        partition_fields = self._partition_specs[data_file.spec_id].fields
        for position, partition_field in enumerate(partition_fields):
            field = self._top_fields.get(partition_field.source_id)
            # Any other transform, such as a bucket, does not give the column's value.
            if field is not None and str(partition_field.transform) == "identity":
                partition_values[field.name] = _as_scalar(data_file.partition[position], field)
        return InheritedColumns(
            constants=self._defaults | partition_values,
            optional=self._column_names,
            renamed=self._renamed,
            certain=tuple(partition_values),
            nested=self._nullable_paths,
        )


def _as_scalar(value: object, field: "NestedField") -> str | pa.Scalar:
    """Return a value of PyIceberg's in the Arrow type of its field, or a UUID as text."""
    from pyiceberg.io.pyarrow import schema_to_pyarrow

    if isinstance(value, UUID):
        return str(value)
    return pa.scalar(value, schema_to_pyarrow(field.field_type))


def _mapped_ids(
    fields: Iterable["MappedField"], parents: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], int]]:
    """Yield each path of names in a table's name mapping, with the id of its field."""
    for field in fields:
        for name in field.names:
            if parents and name == "element":  # This is a list's element, which paths leave out.
                path = parents
            else:
                path = (*parents, name)
                yield path, field.field_id
            yield from _mapped_ids(field.fields, path)
