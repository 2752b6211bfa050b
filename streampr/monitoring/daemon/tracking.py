"""Keeping the parts of a monitor's logs in step with the files, as those appear and are rotated.

`inputs.py` calls `Tracker.look` at the start, after a rotation, and regularly if it follows files.
`rotation.py` explains parts, `names.py` logs and their copies, and `listing.py` targets.

Content alone says whether something has been read. Names say only which log a new part belongs to,
and whether a file that no pattern matches is a rotated copy. docs/reference/monitor-input.md has
the rules.

A checkpoint of an earlier release has one position for each log, and none for the log's copies.
Such a position is *alone*. The copies that are older than it may have been counted, and are never
read.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from streampr.monitoring.daemon.feeds import digest_of_end
from streampr.monitoring.daemon.files import FilesChangedError, FileVersion, ListedFile
from streampr.monitoring.daemon.holders import (
    Holders,
    UnheldFiles,
    UnknownFile,
    classify_unheld_files,
    find_holders,
)
from streampr.monitoring.daemon.listing import FileListing, log_at, missing_logs_with_copies
from streampr.monitoring.daemon.rotation import FileFeed, LogPart
from streampr.monitoring.events import ReadPosition

_LISTING_TRIES = 5
"""A rotation is over within a few listings. A folder that is never still is taken as it is."""
_EVENTS_LOST = (
    "Warning: %s was truncated or replaced, and the old one is not beside it. Any events in that "
    "after line %s are lost. If old files are moved to another folder, give a pattern for them too."
)
_logger = logging.getLogger("streampr")


class _ExaminedListing(NamedTuple):
    """A listing of the files, and what each of them holds."""

    listing: FileListing
    holders: Holders
    unheld: UnheldFiles


class _LonePosition(NamedTuple):
    """A position that is alone, and the file that it lies in, if that was found."""

    position: ReadPosition
    holder: ListedFile | None


class Tracker:
    """The logs that some patterns name, with a feed for each."""

    def __init__(
        self,
        patterns: Sequence[str],
        saved_positions: Mapping[str, ReadPosition],
        *,
        follow: bool,
        resumable: bool,
    ) -> None:
        """Go on from any saved positions. There are no feeds until the first `look`."""
        self.feeds: dict[str, FileFeed] = {}
        """The feed of each log."""
        self.missing: tuple[str, ...] = ()
        """The paths or patterns that matched no file at the last look."""
        self._patterns = patterns
        self._follow = follow
        self._resumable = resumable
        self._parts: list[LogPart] = []
        self._empty_logs: dict[str, ReadPosition] = {}
        """The logs that have no part in their own file, and where their next part will begin."""
        self._copy_shapes: set[tuple[str, str]] = set()
        """Each log with each `Relation.shape` that the names of its copies are known to take."""
        self._listed: set[FileVersion] = set()
        """The files at the last look."""
        self._duplicates: set[FileVersion] = set()
        """The files at the last look that only repeated the start of another."""
        self._unreadable: set[str] = set()
        """The names of the files that could not be read at the last look, and were warned of."""
        for path, position in saved_positions.items():
            # The earliest checkpoints were of a single file, and have "" for its path.
            self._restore(path or log_at(Path(patterns[0])), position.copy())

    @property
    def positions(self) -> dict[str, ReadPosition]:
        """Where the events that have been passed on end, by the path of each file."""
        paths_and_positions = list(self._empty_logs.items())
        paths_and_positions += [(str(part.path), part.position) for part in reversed(self._parts)]
        positions: dict[str, ReadPosition] = {}
        for path, position in paths_and_positions:
            # A part that has left sight keeps its last path, which a newer part may have too.
            while path in positions:
                path += "~"
            positions[path] = position.copy()
        return positions

    def look(self) -> bool:
        """Bring the feeds up to date, or return False if a rotation got in the way of every try."""
        examined = self._examine_files()
        if examined is None:
            return False
        listing, holders, unheld = examined
        self._listed = {file.version for file in listing.files}
        self._duplicates = unheld.duplicates
        self._learn_copy_shapes(listing, holders.file_by_part)

        for part, file in holders.file_by_part.items():
            self._update_log_of_part(part, file, listing)
            part.move_to(file, is_shortened=part in holders.shortened)
        lost_parts = [part for part in self._parts if part not in holders.file_by_part]
        for part in lost_parts:
            part.lose_file()
        self._add_new_parts(unheld.unknown, listing)
        self._forget_lost_parts(lost_parts, listing)

        for part in self._parts:
            if part.file is not None:
                part.name = listing.name_of(part.file)
                part.is_live = part.path == listing.targets.get(part.log)
        self._update_empty_logs(listing)
        self._update_feeds(listing)
        self._copy_shapes = {(log, shape) for log, shape in self._copy_shapes if log in self.feeds}
        self.missing = listing.missing
        self._warn_of_unreadable(listing)
        return True

    def _restore(self, path: str, position: ReadPosition) -> None:
        """Take on one position of a checkpoint, as a part or as an empty log."""
        if "log" not in position:  # An earlier release saved it.
            position["log"] = path
            position["alone"] = True
            position.setdefault("written", time.time())
        if position["offset"] or "head" in position:
            self._parts.append(LogPart(Path(path), position))
        else:
            self._empty_logs[position["log"]] = position

    def _examine_files(self) -> _ExaminedListing | None:
        """List the files and find what they hold, trying again if they change meanwhile."""
        for attempt in range(1, _LISTING_TRIES + 1):
            with suppress(FilesChangedError):
                listing = self._list_files()
                holders = find_holders(self._parts, listing, self._listed)
                unheld = classify_unheld_files(listing, holders.file_by_part, self._duplicates)
                if attempt == _LISTING_TRIES or listing.has_same_files(self._list_files()):
                    return _ExaminedListing(listing=listing, holders=holders, unheld=unheld)
        return None

    def _list_files(self) -> FileListing:
        earlier_targets = defaultdict(set)
        for part in self._parts:
            earlier_targets[part.log].add(part.position.get("target", part.log))
        logs = list(self.feeds)
        if not logs:
            # A restart may fall between a log's rotation and the first line of its next file.
            logs = missing_logs_with_copies([*earlier_targets, *self._empty_logs], self._patterns)
        return FileListing(self._patterns, logs, earlier_targets)

    def _learn_copy_shapes(
        self, listing: FileListing, file_by_part: Mapping[LogPart, ListedFile]
    ) -> None:
        """Note how each log's copies are named, from the files that are known to be copies."""
        log_by_file = {file: part.log for part, file in file_by_part.items() if not part.is_skipped}
        for file in listing.files:
            for relation in listing.relations(file):
                log = relation.log
                holds_part_of_log = log_by_file.get(file) == log
                empty_log = self._empty_logs.get(log)
                was_the_log = empty_log is not None and empty_log["inode"] == file.status.st_ino
                is_copy = relation.is_rotated or holds_part_of_log or was_the_log
                if is_copy and file.path != listing.targets[log]:
                    self._copy_shapes.add((log, relation.shape))

    def _log_of(self, file: ListedFile, listing: FileListing) -> str | None:
        """Return the log of which a file is a copy by its name, or else that is written to it."""
        for relation in listing.relations(file):
            if (relation.log, relation.shape) in self._copy_shapes:
                return relation.log
        return listing.log_written_to(file)

    def _update_log_of_part(self, part: LogPart, file: ListedFile, listing: FileListing) -> None:
        """Give a part to the log that its file belongs to now, and start it if it was skipped."""
        log = self._log_of(file, listing)
        if log is None:
            return
        if part.is_skipped and listing.is_matched(file):  # The user asks for this old copy now.
            part.position = _start_of(file, log, listing) | {"head": part.position["head"]}
        if log == part.log or part.has_pending_lines:
            return
        if any(relation.log == part.log for relation in listing.relations(file)):
            return  # The file is still named after the part's log.
        if part.log in listing.targets:  # The position says nothing of the other log's copies.
            part.position.pop("alone", None)
        part.position["log"] = log
        part.position["target"] = str(listing.targets[log])

    def _add_new_parts(self, unknown_files: Sequence[UnknownFile], listing: FileListing) -> None:
        """Make parts of the unknown files that belong to a log, and decide which are to be read."""
        known_logs = {part.log for part in self._parts} | self._empty_logs.keys()
        held_paths = {part.file.path for part in self._parts if part.file}
        lone_positions = self._take_lone_positions(listing)
        for file, head, end in unknown_files:
            certain_log = self._log_of(file, listing)
            # A numbered name may turn out to be a copy's, once the log has been rotated.
            log = certain_log or _log_of_numbered_name(file, listing)
            if log is None:
                continue
            at_start = _start_of(file, log, listing) | {"head": head}
            at_end = at_start | {"offset": end.offset, "tail": end.digest}
            skipped = at_end | {"skipped": True}

            if certain_log is None:
                # Should it prove to be a copy, it is one from before the monitor knew the log.
                if log not in known_logs or log in lone_positions:
                    self._add_part(file, skipped).finish()
                continue

            is_copy = file.path != listing.targets[log]
            lone_of_log = lone_positions.get(log, [])
            if is_copy and any(_was_rotated_before(file, lone, listing) for lone in lone_of_log):
                self._add_part(file, at_end).finish()  # An earlier release may have counted it.
            elif not is_copy or listing.is_matched(file):
                self._add_part(file, at_start)
            elif log not in known_logs:  # The copy was there before the monitor first saw the log.
                self._add_part(file, skipped).finish()
            elif listing.targets[log] not in held_paths:  # The log has been rotated.
                self._add_part(file, at_start)

    def _take_lone_positions(self, listing: FileListing) -> dict[str, list[_LonePosition]]:
        """Return each listed log's positions that are alone, and remove that mark from them.

        The mark is needed only once, since the log's copies get their positions in the same look.
        """
        candidates = [_LonePosition(part.position, part.file) for part in self._parts]
        candidates += [_LonePosition(position, None) for position in self._empty_logs.values()]
        lone_positions = defaultdict(list)
        for candidate in candidates:
            log = candidate.position["log"]
            if log in listing.targets and candidate.position.pop("alone", False):
                lone_positions[log].append(candidate)
        return lone_positions

    def _add_part(self, file: ListedFile, position: ReadPosition) -> LogPart:
        part = LogPart(file.path, position)
        part.file = file
        self._parts.append(part)
        return part

    def _forget_lost_parts(self, lost_parts: Sequence[LogPart], listing: FileListing) -> None:
        """Forget the parts that are in no file, and warn of those that were not read to the end."""
        logs_in_sight = {part.log for part in self._parts if part.file}
        for file in listing.files:
            log = listing.log_written_to(file)
            if log is not None:
                logs_in_sight.add(log)
        # A log whose open file has left sight, with all its copies, may yet be moved back.
        logs_moved_away = {part.log for part in lost_parts if part.is_open} - logs_in_sight

        for part in lost_parts:
            if part.is_open or part.has_pending_lines or part.log in logs_moved_away:
                continue
            if part.log not in listing.targets:  # Another run's pattern may name it again.
                continue
            self._parts.remove(part)
            lines_read = part.position["line"] - 1
            was_copy = part.path != listing.targets[part.log]
            if (lines_read > 0 or was_copy) and not part.is_finished:
                name = listing.given_names.get(part.log, part.log)
                _logger.warning(_EVENTS_LOST, name, f"{lines_read:,}")

    def _update_empty_logs(self, listing: FileListing) -> None:
        """Note which listed logs have no part in their own file. Other logs keep their entry."""
        self._empty_logs = {
            log: position
            for log, position in self._empty_logs.items()
            if log not in listing.targets
        }
        held = {part.file for part in self._parts}
        for file in listing.files:
            log = listing.log_written_to(file)
            # A match that is named as another log's copy is not a log of its own.
            if log is not None and file not in held and self._log_of(file, listing) == log:
                self._empty_logs[log] = _start_of(file, log, listing)

    def _update_feeds(self, listing: FileListing) -> None:
        """Give each listed log a feed of its unread parts, the oldest first."""
        parts_by_log: dict[str, list[LogPart]] = {
            log: [] for log in self._empty_logs if log in listing.targets
        }
        for part in self._parts:
            if part.log in listing.targets:
                parts_by_log.setdefault(part.log, []).append(part)

        feeds = {}
        for log, parts in sorted(parts_by_log.items()):
            feed = self.feeds.get(log)
            if feed is None:
                name = listing.given_names.get(log, log)
                feed = FileFeed(name, follow=self._follow, resumable=self._resumable)
            unread = [part for part in parts if not part.is_finished]
            feed.parts = sorted(unread, key=lambda part: _reading_order(part, listing))
            feed.has_ended = False
            feeds[log] = feed
        self.feeds = feeds

    def _warn_of_unreadable(self, listing: FileListing) -> None:
        """Warn of each file that may not be read, unless the last look did."""
        unreadable = set(listing.unreadable)
        for name in sorted(unreadable - self._unreadable):
            _logger.warning("Warning: %s may not be read, so its events are left out.", name)
        self._unreadable = unreadable


def _start_of(file: ListedFile, log: str, listing: FileListing) -> ReadPosition:
    """Return the position at the start of one of a log's files."""
    return ReadPosition(
        offset=0,
        tail=digest_of_end(b""),
        line=1,
        inode=file.status.st_ino,
        written=file.status.st_mtime,
        log=log,
        target=str(listing.targets[log]),
    )


def _log_of_numbered_name(file: ListedFile, listing: FileListing) -> str | None:
    """Return the log that a file is named after with a number, as events.1.jsonl is, if any."""
    for relation in listing.relations(file):
        if relation.is_numbered:
            return relation.log
    return None


def _reading_order(part: LogPart, listing: FileListing) -> tuple[object, ...]:
    """Return the key that sorts a log's parts: those out of sight, the copies, the live part."""
    order_of_file = () if part.file is None else listing.order_of(part.file, part.log)
    return part.is_live, order_of_file


def _was_rotated_before(copy: ListedFile, lone: _LonePosition, listing: FileListing) -> bool:
    """Say whether a copy is older than the part in which a lone position lies."""
    position, holder = lone
    if holder is not None:
        log = position["log"]
        is_live = holder.path == listing.targets[log]
        return is_live or listing.order_of(copy, log) < listing.order_of(holder, log)
    # Without the position's file, only the time tells. A log that was empty then may be this copy.
    was_the_empty_log = not position["offset"] and position["inode"] == copy.status.st_ino
    return copy.status.st_mtime <= position["written"] and not was_the_empty_log
