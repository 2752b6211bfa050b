"""Keeping the parts of a monitor's logs in step with the files, as those appear and are rotated.

Content alone says whether something has been read. Names say only which log a new part belongs to,
and whether a file that no pattern matches is a rotated copy.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from streampr.monitoring.daemon.files import ChangedError, ListedFile, Version
from streampr.monitoring.daemon.holders import find_holders, find_unknown
from streampr.monitoring.daemon.listing import FileListing, log_at, missing_with_copies
from streampr.monitoring.daemon.rotation import FileFeed, Part, start_of
from streampr.monitoring.events import ReadPosition

_TRIES = 5
"""A rotation is over within a few listings. A folder that is never still is taken as it is."""
_LOST = (
    "Warning: %s was truncated or replaced, and the old one is not beside it. Any events in that "
    "after line %s are lost. If old files are moved to another folder, give a pattern for them too."
)
_notes = logging.getLogger("streampr")


class Tracker:
    """The logs that some patterns name, with a feed for each."""

    def __init__(
        self,
        patterns: Sequence[str],
        follow: bool,
        resumable: bool,
        places: Mapping[str, ReadPosition],
    ) -> None:
        self.feeds: dict[str, FileFeed] = {}
        self.missing: tuple[str, ...] = ()
        """The paths or patterns that matched no file at the last look."""
        self._patterns, self._follow, self._resumable = patterns, follow, resumable
        self._parts: list[Part] = []
        self._empty: dict[str, ReadPosition] = {}
        """The logs that have no part in their own file, and the place at which one will begin."""
        self._shapes: set[tuple[str, str]] = set()
        """Each log with each shape of name that its copies are known to take."""
        self._listed: set[Version] = set()
        """The versions of the files at the last look."""
        self._copies: set[Version] = set()
        """The versions of the files that only repeat the start of another."""
        self._unreadable: set[str] = set()
        for name, saved in places.items():
            path, place = name or log_at(Path(patterns[0])), saved.copy()
            if "log" not in place:
                place |= {"log": path, "alone": True, "written": saved.get("written", time.time())}
            if place["offset"] or "head" in place:
                self._parts.append(Part(Path(path), place))
            else:
                self._empty[place["log"]] = place

    @property
    def places(self) -> dict[str, ReadPosition]:
        """Where the events that have been passed on end, by the path of each file."""
        places: dict[str, ReadPosition] = {}
        of_parts = [(str(part.path), part.place) for part in self._parts]
        for path, place in [*self._empty.items(), *reversed(of_parts)]:
            while path in places:  # A part that has left sight keeps the path that it had.
                path += "~"
            places[path] = place.copy()
        return places

    def look(self) -> bool:
        """Bring the feeds up to date, or return False if the files changed at every try."""
        for tries_left in reversed(range(_TRIES)):
            with suppress(ChangedError):
                listing = self._listing()
                holders, shortened = find_holders(self._parts, listing, self._listed)
                unknown, copies = find_unknown(listing, holders, self._copies)
                if not tries_left or listing.is_like(self._listing()):
                    break
        else:
            return False
        self._listed, self._copies = {file.version for file in listing.files}, copies
        self._learn_shapes(listing, holders)
        for part, file in holders.items():
            self._move(part, file, listing, part in shortened)
        lost = [part for part in self._parts if part not in holders]
        for part in lost:
            part.lose_file()
        self._admit(unknown, listing)
        self._let_go(lost, listing)
        self._arrange(listing)
        self.missing = listing.missing
        for name in sorted(set(listing.unreadable) - self._unreadable):
            _notes.warning("Warning: %s may not be read, so its events are left out.", name)
        self._unreadable = set(listing.unreadable)
        return True

    def _listing(self) -> FileListing:
        targets = defaultdict(set)
        for part in self._parts:
            targets[part.log].add(part.place.get("target", part.log))
        # A restart may fall between a log's rotation and the first line of its next file.
        logs = self.feeds or missing_with_copies([*targets, *self._empty], self._patterns)
        return FileListing(self._patterns, logs, targets)

    def _learn_shapes(self, listing: FileListing, holders: Mapping[Part, ListedFile]) -> None:
        """Note how each log's copies are named, from the files that are known to be copies."""
        logs = {file: part.log for part, file in holders.items() if not part.is_skipped}
        for file in listing.files:
            for relation in listing.relations(file):
                log = relation.log
                was_empty = log in self._empty and self._empty[log]["inode"] == file.status.st_ino
                is_copy = relation.is_rotated or was_empty or logs.get(file) == log
                if is_copy and file.path != listing.targets[log]:
                    self._shapes.add((log, relation.shape))

    def _log_of(self, file: ListedFile, listing: FileListing) -> str | None:
        """Return the log of which a file is a copy by its name, or else that is written to it."""
        for relation in listing.relations(file):
            if (relation.log, relation.shape) in self._shapes:
                return relation.log
        return listing.log_written_to(file)

    def _move(self, part: Part, file: ListedFile, listing: FileListing, is_shortened: bool) -> None:
        """Put a part in the file that holds it now, and in another log if that file has moved."""
        log = self._log_of(file, listing)
        if log and part.is_skipped and listing.is_named(file):
            part.place = _first_place(file, log, listing) | {"head": part.place["head"]}
        stays = any(relation.log == part.log for relation in listing.relations(file))
        if log and log != part.log and not (stays or part.has_block_out):
            if part.log in listing.targets:  # Its place says nothing of the other log's copies.
                part.place.pop("alone", None)
            part.place["log"] = log
            part.place["target"] = str(listing.targets[log])
        part.move_to(file, is_shortened=is_shortened)

    def _admit(self, unknown: Mapping[ListedFile, ReadPosition], listing: FileListing) -> None:
        """Make parts of the unknown files that belong to a log, whether they are read or not."""
        known = {part.log for part in self._parts} | self._empty.keys()
        held = {part.file.path for part in self._parts if part.file}
        alone = self._take_lone_places(listing)
        for file, end in unknown.items():
            log = self._log_of(file, listing)
            is_copy = log is not None and file.path != listing.targets[log]
            # Such a name may turn out to be a copy's, once the log has been rotated.
            relations = listing.relations(file)
            numbered = (relation.log for relation in relations if relation.is_numbered)
            owner = log or next(numbered, None)
            if owner is None:
                continue
            is_new_log = owner not in known or (log is None and owner in alone)
            place = _first_place(file, owner, listing) | {"head": end["head"]}
            passed = place | {"offset": end["offset"], "tail": end["tail"]}
            if is_copy and any(_came_before(file, *lone, listing) for lone in alone.get(owner, ())):
                self._add(file, passed).finish()
            elif log and (listing.is_named(file) or not is_copy):
                self._add(file, place)
            elif is_new_log:
                self._add(file, passed | {"skipped": True}).finish()
            elif log and listing.targets[log] not in held:  # The log has been rotated.
                self._add(file, place)

    def _take_lone_places(
        self, listing: FileListing
    ) -> dict[str, list[tuple[ReadPosition, ListedFile | None]]]:
        """Return each listed log's places that lack those of its earlier copies, with their files.

        That is said only once, since those copies get their places in the same look.
        """
        alone = defaultdict(list)
        empty = ((place, None) for place in self._empty.values())
        for place, file in [*((part.place, part.file) for part in self._parts), *empty]:
            if place["log"] in listing.targets and place.pop("alone", False):
                alone[place["log"]].append((place, file))
        return alone

    def _add(self, file: ListedFile, place: ReadPosition) -> Part:
        part = Part(file.path, place)
        part.file = file
        self._parts.append(part)
        return part

    def _let_go(self, lost: Sequence[Part], listing: FileListing) -> None:
        """Forget the parts that are in no file, and warn of those that were not read to the end."""
        present = {part.log for part in self._parts if part.file}
        present.update(filter(None, map(listing.log_written_to, listing.files)))
        # A log whose open file has left sight, with all its copies, may yet be moved back.
        away = {part.log for part in lost if part.is_open} - present
        for part in lost:
            if part.is_open or part.has_block_out or part.log in away:
                continue
            if part.log not in listing.targets:  # Another run's pattern may name it again.
                continue
            self._parts.remove(part)
            had_begun = part.place["line"] > 1 or part.path != listing.targets[part.log]
            if had_begun and not part.is_finished:
                lines = f"{part.place['line'] - 1:,}"
                _notes.warning(_LOST, listing.given.get(part.log, part.log), lines)

    def _arrange(self, listing: FileListing) -> None:
        """Give each log a feed of its unread parts, in the order in which they were written."""
        logs: dict[str, list[Part]] = defaultdict(list)
        for part in self._parts:
            if part.log in listing.targets:
                logs[part.log].append(part)
            if part.file:
                part.name = listing.name_of(part.file)
                part.is_live = part.path == listing.targets.get(part.log)
        self._empty = {log: at for log, at in self._empty.items() if log not in listing.targets}
        held = {part.file for part in self._parts}
        for file in listing.files:
            log = listing.log_written_to(file)
            if log and file not in held and self._log_of(file, listing) == log:
                self._empty[log] = _first_place(file, log, listing)
                logs.setdefault(log, [])
        earlier, self.feeds = self.feeds, {}
        for log, parts in sorted(logs.items()):
            name = listing.given.get(log, log)
            feed = earlier.get(log) or FileFeed(name, self._follow, self._resumable)
            unread = (part for part in parts if not part.is_finished)
            feed.parts = sorted(unread, key=lambda part: _part_order(part, listing))
            feed.ended = False
            self.feeds[log] = feed
        self._shapes = {(log, shape) for log, shape in self._shapes if log in self.feeds}


def _first_place(file: ListedFile, log: str, listing: FileListing) -> ReadPosition:
    return start_of(file) | {"log": log, "target": str(listing.targets[log])}


def _part_order(part: Part, listing: FileListing) -> tuple[object, ...]:
    """Return what sorts a log's parts: those out of sight, then the copies, then the live one."""
    return (part.is_live, listing.age_of(part.file, part.log) if part.file else ())


def _came_before(
    file: ListedFile, place: ReadPosition, holder: ListedFile | None, listing: FileListing
) -> bool:
    """Say whether a copy was rotated before the part in which a place lies."""
    if holder is not None:
        log = place["log"]
        is_live = holder.path == listing.targets[log]
        return is_live or listing.age_of(file, log) < listing.age_of(holder, log)
    was_empty = not place["offset"] and place["inode"] == file.status.st_ino
    return file.status.st_mtime <= place["written"] and not was_empty
