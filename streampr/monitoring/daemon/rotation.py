"""Reading the lines of a log that grows and is rotated, as a row of parts, the oldest first.

A *part* is what was written to a log between two rotations. It is known by its first line and by
the bytes before the position that has been reached, and not by a name. So it stays the same part
when its file is renamed, copied or packed. The *live* part is in the file that the log is written
to now.

`tracking.py` makes the parts, and tells each which file holds it. `inputs.py` reads them through a
`FileFeed`. A checkpoint stores each part's `ReadPosition`, and nothing else of it.
"""

import logging
import os
import time
from pathlib import Path

from streampr.monitoring.daemon.feeds import (
    CHUNK_BYTES,
    DIGEST_BYTES,
    LONGEST_LINE_BYTES,
    LineChunk,
    digest_of_end,
)
from streampr.monitoring.daemon.files import (
    BytesAround,
    FilesChangedError,
    ListedFile,
    Tail,
    head_of,
    read_around,
    start_of_data,
)
from streampr.monitoring.events import ReadPosition

_QUIET_SECONDS = 2.0
"""How long a rotated file must be unchanged before it is closed, as a writer may have it open.

With less, a line that is being written could be taken as whole. With more, files stay open longer.
"""
_logger = logging.getLogger("streampr")


class LogPart:
    """One part of a log, and the position up to which its events have been passed on."""

    def __init__(self, path: Path, position: ReadPosition) -> None:
        self.path = path
        """Where the part was last seen."""
        self.name = str(path)
        """What messages call its file."""
        self.position = position
        self.file: ListedFile | None = None
        """The file that holds the part, if the latest listing had one."""
        self.is_live = False
        """Whether that file is the one to which the log is written."""
        self.has_pending_lines = False
        """Whether lines have been read beyond the position, and have yet to be passed on."""
        self._descriptor: int | None = None
        self._is_unpacked_copy = False
        """Whether the descriptor leads to a temporary, unpacked copy, which cannot grow."""

    @property
    def log(self) -> str:
        return self.position["log"]

    @property
    def is_open(self) -> bool:
        return self._descriptor is not None

    @property
    def is_finished(self) -> bool:
        """Whether nothing is left to read, unless the part's file grows again."""
        return "size" in self.position

    @property
    def is_skipped(self) -> bool:
        """Whether the part is an old copy that is not read unless a pattern comes to match it."""
        return self.position.get("skipped", False)

    def is_in(self, file: ListedFile) -> bool:
        """Say whether a file has the part's tail or, if nothing has been read yet, its head."""
        if self._is_unchanged(file):
            return True
        head = file.head  # Taken first, so that it is the head of the bytes that are compared.
        offset = self.position["offset"]
        if offset:
            return file.read_tail(offset) == Tail(offset=offset, digest=self.position["tail"])
        return head is not None and head == self.position.get("head")

    def move_to(self, file: ListedFile, *, is_shortened: bool) -> None:
        """Go on in a file that holds the part. A shortened file ends before the position."""
        # A packed copy that was taken as read, without being opened, is finished at offset 0.
        was_passed_over = self.is_skipped or (self.is_finished and not self.position["offset"])
        has_changed = not self._is_unchanged(file)
        if has_changed:
            self.position.pop("size", None)  # There may be more to read, so it is not finished.
            self.position["head"] = file.head or ""
        is_copy_outdated = has_changed and self._is_unpacked_copy
        if not self._is_open_and_intact() or is_copy_outdated:
            self.close()  # The next read opens the new file.
        self.path = file.path
        self.file = file
        self.position["inode"] = file.status.st_ino
        if was_passed_over or (is_shortened and not self.is_open):
            self.finish()

    def lose_file(self) -> None:
        """Note that no listed file holds the part.

        An intact file stays open, so that the rest of it is read even if it was moved or deleted.
        """
        has_begun = self.position["offset"] > 0 or self.has_pending_lines
        # A packed log that had only half a line when it was unpacked has become a new part since.
        is_outgrown = self.is_live and self._is_unpacked_copy and not has_begun
        self.file = None
        self.is_live = False
        if is_outgrown or not self._is_open_and_intact():
            self.close()

    def finish(self) -> None:
        """Close the part, and note its file's size and time, so that a later change can be told."""
        self.close()
        if self.file is None:
            self.position["size"] = 0
        else:
            self.position["size"] = self.file.status.st_size
            self.position["written"] = self.file.status.st_mtime

    def read(self, *, follow: bool, resumable: bool) -> LineChunk | None:
        """Return the whole lines after the position, or None. Only `advance` moves the position.

        Args:
            follow: Whether this run waits for files to grow.
            resumable: Whether a later run may go on from a checkpoint.

        Raises:
            FilesChangedError: The file has been truncated or replaced.
        """
        if self._descriptor is None:
            if self.is_finished or self.file is None:
                return None
            self._descriptor = self._open(self.file)
        status = os.fstat(self._descriptor)  # Taken first, or a line that comes now is missed.
        offset = self._next_offset(self._descriptor)
        before, data = self._read_checked(self._descriptor, offset)

        is_written_to = self.is_live and not self._is_unpacked_copy
        is_quiet = abs(time.time() - status.st_mtime) >= _QUIET_SECONDS
        waits_for_more = follow and (is_written_to or not is_quiet)
        # Even a packed log may still be arriving.
        may_be_read_later = self.is_live and (follow or resumable)
        end = _end_of_lines(
            data, waits_for_more=waits_for_more, may_be_read_later=may_be_read_later
        )
        if end:
            self.position["written"] = status.st_mtime
            self.has_pending_lines = True
            return LineChunk(
                data=data[:end],
                first_line=self.position["line"],
                name=self.name,
                start=self.position | {"offset": offset},
                bytes_before=before,
            )

        if data:
            if not follow:
                _logger.info("The last line of %s is unfinished, and left for later.", self.name)
        elif not waits_for_more and not is_written_to:
            # A file that was only moved out of sight stays open, since it may still be written to.
            is_deleted = status.st_nlink == 0
            if self.file is not None or is_deleted:
                self.finish()
        return None

    def advance(self, position: ReadPosition) -> None:
        """Note that the events before a position have been passed on.

        Only three keys are taken, since the part may have moved after its lines were read.
        """
        self.position["offset"] = position["offset"]
        self.position["tail"] = position["tail"]
        self.position["line"] = position["line"]

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None

    def _open(self, file: ListedFile) -> int:
        """Return a descriptor to read the part's file by."""
        descriptor = file.open_descriptor()
        self._is_unpacked_copy = not os.path.samestat(os.fstat(descriptor), file.status)
        if self.position["offset"] and not self.is_live:
            _logger.info("Reading the rest of %s, which was rotated.", self.name)
        return descriptor

    def _next_offset(self, descriptor: int) -> int:
        """Return the offset at which to go on. A part begins after any leading zeros."""
        return self.position["offset"] or start_of_data(descriptor)

    def _read_checked(self, descriptor: int, offset: int) -> BytesAround:
        """Read a chunk at the offset, or let go of the file and raise if it is not the part's."""
        around = read_around(descriptor, offset, CHUNK_BYTES)
        is_one_long_line = len(around.after) == CHUNK_BYTES and b"\n" not in around.after
        if is_one_long_line:
            around = read_around(descriptor, offset, CHUNK_BYTES + LONGEST_LINE_BYTES)
        if not self._fits_position(around):
            self.close()
            self.lose_file()
            raise FilesChangedError
        return around

    def _fits_position(self, around: BytesAround) -> bool:
        """Say whether the bytes around the next offset have the tail or, at first, the head."""
        if self.position["offset"]:
            return digest_of_end(around.before) == self.position["tail"]
        return head_of(around.after) == self.position["head"]

    def _is_open_and_intact(self) -> bool:
        """Say whether the part is open, in a file that has not been truncated."""
        if self._descriptor is None:
            return False
        offset = self._next_offset(self._descriptor)
        return self._fits_position(read_around(self._descriptor, offset, DIGEST_BYTES))

    def _is_unchanged(self, file: ListedFile) -> bool:
        """Say, without reading it, whether a file is the part's and has not been written to."""
        if self.file is not None:
            return self.file.version == file.version
        # After a restart only the position is known, and it has a size only if it was finished.
        return (
            self.position["inode"] == file.status.st_ino
            and self.position.get("size") == file.status.st_size
            and self.position["written"] == file.status.st_mtime
        )


def _end_of_lines(data: bytes, *, waits_for_more: bool, may_be_read_later: bool) -> int:
    """Return how many bytes of the data are whole lines.

    Data without a newline count as a line if they are too long, or if no more is to be expected.

    Args:
        data: The bytes after a part's position.
        waits_for_more: Whether this run waits for the open file to grow.
        may_be_read_later: Whether this run or the next would read what is added to the log.
    """
    after_last_newline = data.rfind(b"\n") + 1
    if after_last_newline:
        return after_last_newline
    if len(data) > LONGEST_LINE_BYTES:
        return len(data)
    if waits_for_more:
        return 0
    if may_be_read_later and not data.rstrip().endswith(b"}"):  # The JSON object is unfinished.
        return 0
    return len(data)


class FileFeed:
    """The lines of one log's parts. `follow` and `resumable` are as for `LogPart.read`."""

    def __init__(self, name: str, *, follow: bool, resumable: bool) -> None:
        self.name = name
        self.has_ended = False
        self.parts: list[LogPart] = []
        """The parts that are not finished, the oldest first. The tracker keeps them up to date."""
        self._follow = follow
        self._resumable = resumable
        self._part_of_last_chunk: LogPart | None = None

    def read(self) -> LineChunk | None:
        """Return the next whole lines, without waiting. The last chunk must have been passed on.

        Without `follow`, finding no lines ends the feed, until the tracker refreshes its parts.
        """
        for part in self.parts:
            chunk = part.read(follow=self._follow, resumable=self._resumable)
            if chunk is not None:
                self._part_of_last_chunk = part
                return chunk
        if not self._follow:
            self.has_ended = True
        return None

    def note_passed_on(self, chunk: LineChunk, lines: int) -> None:
        """Note that the first `lines` lines of the last chunk have been passed on."""
        part = self._part_of_last_chunk
        assert part is not None
        part.advance(chunk.position_after(lines))
        part.has_pending_lines = lines < chunk.line_count

    def close(self) -> None:
        for part in self.parts:
            part.close()
