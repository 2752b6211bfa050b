"""What differs between the local disk, object stores, and the file systems of fsspec."""

import re
from pathlib import Path

from pyarrow import fs

_LOCAL_TYPE_NAME = re.compile(r"local|py::fsspec\+(file|local|.*'file'.*)")
"""What Arrow calls the local disk, be it Arrow's own file system or fsspec's."""
_NANOSECONDS_PER_SECOND = 10**9


def is_remote(filesystem: fs.FileSystem) -> bool:
    """Say whether each read may be a slow request."""
    if isinstance(filesystem, fs.LocalFileSystem):
        return False
    return not _LOCAL_TYPE_NAME.fullmatch(_type_name(filesystem))


def is_written_in_python(filesystem: fs.FileSystem | None) -> bool:
    """Say whether a file system is fsspec's, or another that Arrow calls through Python."""
    return filesystem is not None and _type_name(filesystem).startswith("py::")


def _type_name(filesystem: fs.FileSystem) -> str:
    """Return Arrow's name for the kind of a file system, or of the one that it is a subtree of."""
    return str(getattr(filesystem, "base_fs", filesystem).type_name)


def modified_at(filesystem: fs.FileSystem, info: fs.FileInfo) -> int | None:
    """Return when a file was written, in nanoseconds since 1970, if the file system says.

    For an object store it is in whole seconds. A listing may give milliseconds, as MinIO's does,
    while a request by name gives only seconds, and both must agree.
    """
    nanoseconds: int | None = info.mtime_ns
    if nanoseconds is None or not is_remote(filesystem):
        return nanoseconds
    return nanoseconds - nanoseconds % _NANOSECONDS_PER_SECOND


def arrow_filesystem_and_path(given: object, path: str) -> tuple[fs.FileSystem, str]:
    """Return a file system of Arrow's or fsspec's as Arrow's, and the path as that lists it."""
    if isinstance(given, fs.SubTreeFileSystem):  # A table's root may lie above the subtree.
        return arrow_filesystem_and_path(given.base_fs, given.base_path + path.lstrip("/"))
    store = given if isinstance(given, fs.FileSystem) else fs.PyFileSystem(fs.FSSpecHandler(given))
    handler = getattr(store, "handler", None)
    if isinstance(handler, fs.FSSpecHandler):
        return store, handler.fs._strip_protocol(path)
    if store.type_name == "local":
        return store, Path(path).absolute().as_posix()
    return store, path
