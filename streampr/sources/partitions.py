"""From a source of any kind to pieces of its rows. A file's format is told from its first bytes."""

import logging
import lzma
import os
import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, BinaryIO

import pyarrow as pa

from streampr import threads
from streampr.inputs.errors import InputError, listed, shown
from streampr.sources import columnar
from streampr.sources.files import File, find_files, hive_keys, unreadable
from streampr.sources.log import Log
from streampr.sources.pieces import Piece, Request
from streampr.sources.streams import Stream, uncompressed
from streampr.sources.text import blocks as text
from streampr.sources.text.delimited import read_delimited
from streampr.sources.text.jsonlines import read_json_array, read_json_lines
from streampr.state import stamp

Progress = Callable[[float, int], None]
"""Takes the bytes of the files that have been read so far, and the rows."""

_SEEKING_READERS = {b"PAR1": columnar.read_parquet, b"ARROW1": columnar.read_ipc_file}
_OTHER_FORMATS = {
    (b"PK\3\4", b"\xd0\xcf\x11\xe0"): "a zip archive or an Excel workbook",
    (b"FEA1",): "in version 1 of Feather",
    (b"\x93NUMPY",): "a NumPy file",
}
_SMALL_FILE = 1 << 24
_PIECES_AHEAD = 4
_JSON_START = re.compile(r'(?:\s|(?:#|//|```).*\n)*+(\[\s*)?\{\s*["}]')
_notes = logging.getLogger("streampr")


@dataclass(frozen=True)
class Frames:
    """An object with `__arrow_c_stream__`."""

    stream: Any
    log: Log

    @property
    def name(self) -> str:
        return f"The {type(self.stream).__name__}"

    @property
    def can_be_read_again(self) -> bool:
        return hasattr(type(self.stream), "shape")  # A table has one, and a reader does not.


Source = File | Frames


def find_sources(source: object) -> list[Source]:
    """Return the files and tables that anything `replay` accepts stands for."""
    sources = _expanded(source, None)
    paths = Counter(found.identity for found in sources if isinstance(found, File))
    if repeated := [path for path, times in paths.items() if times > 1]:
        message = f"Named more than once, and counted each time: {listed(repeated)}."
        warnings.warn(message, stacklevel=2)
    return sources


def _expanded(source: object, log: Log | None) -> list[Source]:
    if isinstance(source, Log):
        return _expanded(source.path, source)
    if isinstance(source, list | tuple) and source:
        return [found for each in source for found in _expanded(each, log)]
    if isinstance(source, File | Frames):
        return [source]
    log = replace(log, path=()) if log else Log(())
    if isinstance(source, str | os.PathLike):
        return list(find_files(source, log))
    if hasattr(source, "__arrow_c_stream__"):
        return [Frames(source, log)]
    raise InputError(
        f"Cannot read a log from {shown(source)}.",
        "Give a path, a folder, a glob, a list of them, a Log, or an Arrow stream.",
    )


def read_pieces(
    sources: list[Source],
    wanted: Mapping[str, str | None],
    progress: Progress | None = None,
    blank: list[Source] | None = None,
) -> Iterator[Piece]:
    """Yield the rows of every source in order, each read by its own schema.

    A column that was not named is settled by the first file, and must then be in all. Sources
    without rows are put in `blank`, or else remarked on.
    """
    rows, bytes_before, without_rows = 0, 0, [] if blank is None else blank

    def report(done: float) -> None:
        if progress:
            progress(bytes_before + done, rows)

    def begun(source: Source) -> tuple[Source, Iterator[Piece]]:
        # A small file has too few pieces to share among threads, so it is read by one.
        if not isinstance(source, File) or not 0 < (source.size or 0) <= _SMALL_FILE:
            return source, _read(source, wanted, report)
        pieces = _read(source, wanted, lambda _: None)
        return source, chain(list(islice(pieces, _PIECES_AHEAD)), pieces)

    def readers() -> Iterator[tuple[Source, Iterator[Piece]]]:
        rest = iter(sources)
        while not rows and (source := next(rest, None)):
            yield source, _read(source, wanted, report)
        yield from threads.ahead(begun, rest)

    for source, pieces in readers():
        rows_before = rows
        for piece in pieces:
            if piece.rows:
                wanted = _settled(wanted, piece)
                rows += piece.rows
                yield piece
        bytes_before += (source.size or 0) if isinstance(source, File) else 0
        report(0)
        if rows == rows_before:
            without_rows.append(source)
    if blank is None:
        remark_on_blanks(without_rows, rows > 0)


def remark_on_blanks(blank: list[Source], rows: bool) -> None:
    """Refuse a log without rows, and a file without bytes. Other empty parts are usual."""
    files = [source for source in blank if isinstance(source, File)]
    # Spark does write an empty partition of CSV or JSON as a file of no bytes.
    failed = [f for f in files if not rows or (f.size == 0 and "/part-" not in f.path)]
    if failed:
        raise InputError(f"There are no rows in {listed(file.name for file in failed)}.")
    if blank:
        warnings.warn(
            f"There are no rows in {listed(source.name for source in blank)}.", stacklevel=2
        )


def _settled(wanted: Mapping[str, str | None], piece: Piece) -> Mapping[str, str | None]:
    guessed = {role: piece.names[role] for role, name in wanted.items() if name is None}
    if guessed:
        choices = (f"column {shown(name)} as the {role}" for role, name in guessed.items())
        _notes.info("Using %s.", " and ".join(choices))
    return {**wanted, **guessed}


def _read(
    source: Source, wanted: Mapping[str, str | None], report: Callable[[float], None]
) -> Iterator[Piece]:
    if isinstance(source, Frames):
        yield from columnar.read_arrow_object(
            source.stream, Request(source.name, wanted, source.log)
        )
        return
    partition = hive_keys(source.path.rpartition("/")[0])
    request = Request(source.name, wanted, source.log, partition, hive_keys(source.root))
    try:
        yield from _read_file(source, request, report)
    except (OSError, EOFError, UnicodeError, pa.ArrowException, lzma.LZMAError) as error:
        raise unreadable(source.name, error) from None


def _read_file(file: File, request: Request, report: Callable[[float], None]) -> Iterator[Piece]:
    with ExitStack() as stack:
        opened = stack.enter_context(file.open())
        raw = Stream(opened)
        stream = uncompressed(raw)
        _refuse_other_formats(stream.head, file.name)
        for magic, read in _SEEKING_READERS.items():
            if stream.head.startswith(magic):
                if file.filesystem is None or stream is not raw:  # These formats need to seek.
                    opened = stack.enter_context(tempfile.TemporaryFile())
                    _spool(stream, opened, magic, file.name)
                yield from read(opened, request, lambda share: report(share * (file.size or 0)))
                return
        is_ipc = stream.head.startswith(b"\xff\xff\xff\xff")
        for piece in (columnar.read_ipc_stream if is_ipc else _read_text)(stream, request):
            yield piece
            report(raw.position)


def _spool(stream: Stream, copy: BinaryIO, magic: bytes, name: str) -> None:
    tail = b""
    while chunk := stream.read(1 << 20):
        if (
            2 * magic in tail + chunk
        ):  # One file's end and the next one's start, as `cat` joins them.
            cause = f"{name} holds several files joined, of which only one could be read."
            raise InputError(cause, "Name the files in place of joining them.")
        copy.write(chunk)
        tail = chunk[-2 * len(magic) :]


def _read_text(stream: Stream, request: Request) -> Iterator[Piece]:
    blocks = text.blocks(stream, request)
    first = next(blocks, (1, "\n"))
    if not first[1].isspace() or len(first[1]) >= text.BLOCK:
        start = _JSON_START.match(first[1])
        read = read_delimited if not start else read_json_array if start[1] else read_json_lines
        yield from read(chain([first], blocks), request)


def _refuse_other_formats(head: bytes, name: str) -> None:
    if stamp.is_state(head):
        remedy = "Open it with streampr.load(), or give its own path to streampr eval."
        raise InputError(f"{name} is a state file, not a log.", remedy)
    for magics, what in _OTHER_FORMATS.items():
        if head.startswith(magics):
            remedy = "Unpack it, or save it as CSV, JSON Lines, Parquet or Arrow."
            raise InputError(f"{name} is {what}, which streampr does not read.", remedy)
