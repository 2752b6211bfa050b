"""Files that are named by a path or by a URI: finding them, and reading or writing them whole."""

import io
import os
import re
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import parse_qsl, quote, unquote

from streampr.inputs.errors import CREDENTIALS, InputError, reason_of, redacted
from streampr.notes import note

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

Name = str | os.PathLike[str]
_URI = re.compile(r"([a-z][a-z0-9+]+://[^/?]*)(.*?)(\?\w[\w.%-]*=.*)?", re.DOTALL)
"""Parts a URI into its server, its path and its options. A question mark starts the options if a
setting follows it, and any other belongs to a glob."""
_THROUGH_ESCAPES = re.compile(r".*%[0-9a-fA-F]{2}[^/]*")
"""Matches a path up to the end of its last part that has an escape such as %3A."""


def is_uri(name: Name) -> bool:
    return _URI.fullmatch(os.fspath(name)) is not None


def shown_name(name: Name) -> str:
    """Return what messages and reports call a file. A URI loses its user part and its query."""
    # `redacted` takes a space for the end of a URI, so the spaces are hidden from it.
    without_spaces = os.fspath(name).replace(" ", "\0")
    return redacted(without_spaces).replace("\0", " ")


def suffix_of(name: Name) -> str:
    return PurePath(shown_name(name)).suffix.lower()


def locate(uri: Name) -> tuple["FileSystem", str]:
    """Return the file system that a URI names, and the path in it.

    A path with escapes such as `%3A` is taken as it is if the part that has them exists.
    """
    filesystem, paths = possible_paths(uri)
    if len(paths) > 1 and (escaped := _THROUGH_ESCAPES.match(paths[0])):
        from pyarrow.fs import FileType

        with suppress(OSError):
            if filesystem.get_file_info(escaped[0]).type != FileType.NotFound:
                return filesystem, paths[0]
    return filesystem, paths[-1]


def possible_paths(uri: Name) -> tuple["FileSystem", list[str]]:
    """Return a URI's file system, its path as it is written, and that path without its escapes.

    The key of an object may itself hold `%3A`, as those of Spark's partitions do, and a listing
    shows it so. In a `file:` URI that is always an escape.
    """
    from pyarrow import ArrowException, fs  # Here, so that `import streampr` loads no pyarrow.

    text = CREDENTIALS.sub(_escape_password, os.fspath(uri), count=1)
    parts = _URI.fullmatch(text)
    if parts is None:
        raise InputError(f"{shown_name(uri)} is not a URI.")
    server, path, query = parts.groups(default="")
    query, mark, member = query.partition("#")  # A table's name may also follow the options.
    text = server + quote(path + mark + member, safe="/:=") + query
    try:
        filesystem, path = fs.FileSystem.from_uri(text)
    except (ArrowException, OSError, ValueError, ImportError) as error:
        reason = str(error).replace(text, shown_name(uri))
        for _, value in parse_qsl(query[1:]):  # Arrow quotes one that it cannot use.
            reason = reason.replace(f"'{value}'", "that value")
        raise InputError(f"{shown_name(uri)} cannot be opened: {reason_of(reason)}.") from None
    if filesystem.type_name == "local" or unquote(path) == path:
        return filesystem, [unquote(path)]
    return filesystem, [path, unquote(path)]


def _escape_password(credentials: re.Match[str]) -> str:
    """Return a URI's user and password with escapes in the password, which may hold slashes."""
    user, password = credentials.groups()
    return f"{user}:{quote(password, safe='%')}@"


def read_bytes(name: Name) -> bytes:
    if not is_uri(name):
        return Path(name).read_bytes()
    filesystem, path = locate(name)
    with _naming_file_in_errors(name), filesystem.open_input_file(path) as file:
        return bytes(file.read())


def first_bytes(name: Name, count: int) -> bytes | None:
    """Return the start of a file, or None if there is no such file to read."""
    filesystem, path = destination(name)
    with suppress(OSError):
        if filesystem is not None:
            with filesystem.open_input_file(path) as file:
                return bytes(file.read(count))
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return file.read(count)
    return None


def destination(name: Name) -> tuple["FileSystem | None", Name]:
    """Return the file system of a file to write, or None for a plain path, and its path there."""
    if not is_uri(name):
        return None, name
    if shown_name(name).endswith("/"):  # An object of that name would hide the folder.
        raise InputError(f"{shown_name(name)} is a folder, and a file has to be named.")
    return locate(name)


@contextmanager
def replacing(name: Name) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `name` once the block has ended without an error.

    A reader, or a crash, finds the old file or the new one, whole.
    """
    filesystem, path = destination(name)
    target = Path(path)
    with _naming_file_in_errors(name):
        if filesystem is not None and filesystem.type_name != "local":
            buffer = io.BytesIO()  # An object store publishes even a stream that was cut short.
            yield buffer
            with filesystem.open_output_stream(path, compression=None) as upload:
                upload.write(buffer.getbuffer())
        elif target.exists() and not target.is_file():  # A pipe or a device is not replaced.
            with target.open("wb") as file:
                yield file
        else:
            with _renamed_to(target.resolve()) as file:
                yield file


@contextmanager
def locked(name: Name) -> Iterator[None]:
    """Keep other processes that ask for this file's lock waiting. An object store has no locks.

    The lock is on a hidden file beside it, since the file itself is replaced when it is written.
    """
    filesystem, path = destination(name)
    target = Path(path).resolve()
    is_local = filesystem is None or filesystem.type_name == "local"
    is_plain = target.is_file() or (target.parent.is_dir() and not target.exists())
    if not (is_local and is_plain) or sys.platform == "win32":
        yield
        return
    with ExitStack() as stack:
        with _naming_file_in_errors(name):
            lock, _ = stack.enter_context(_hidden_file_for(target, "lock"))
        stack.callback(lock.unlink, missing_ok=True)
        yield


@contextmanager
def _naming_file_in_errors(name: Name) -> Iterator[None]:
    """Have an OSError name the user's file, and not a temporary one or a URI with secrets."""
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else reason_of(error)
        raise OSError(error.errno, reason, shown_name(name)) from None


@contextmanager
def _renamed_to(target: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file, and rename it to the target once it is safely on the disk."""
    with _hidden_file_for(target, "tmp") as (temporary, file):
        try:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # Which renames no file that is open.
                file.close()
            temporary.replace(target)
        except BaseException:
            temporary.unlink(missing_ok=True)
            raise


@contextmanager
def _hidden_file_for(target: Path, suffix: str) -> Iterator[tuple[Path, BinaryIO]]:
    """Yield a new file beside the target, which is locked until it has been renamed or removed.

    Its name is the same at every save, so one that a kill has left behind goes at the next. It is
    hidden, so that until then it is not read as part of a folder of logs.
    """
    path = target.with_name(f".streampr-{zlib.crc32(os.fsencode(target.name)):08x}.{suffix}")
    while True:
        try:
            file = path.open("xb")
        except FileExistsError:
            # Another job has it, and will have removed it once its lock is free. If it is still
            # there then, a job that was killed has left it.
            if suffix == "lock":
                note(f"Waiting for another job to finish with {target.name}.")
            with path.open("ab") as other:
                is_left_over = _wait_for_lock(other, path)
                if sys.platform == "win32":
                    other.close()
                if is_left_over:
                    path.unlink()
            continue
        with file:
            if _wait_for_lock(file, path):
                yield path, file
                return


def _wait_for_lock(file: BinaryIO, path: Path) -> bool:
    """Wait for a file's lock, and say whether the path still leads to that file."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(file, fcntl.LOCK_EX)
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False
