"""Finding which file holds each part of a log, and which files hold lines of no known part.

`tracking.py` calls both searches on each new listing. They compare contents and change no part.
A part's *holder* is the file that has the part's lines now. `rotation.py` explains parts, and
`files.py` heads and tails.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from streampr.monitoring.daemon.feeds import digest_of_end
from streampr.monitoring.daemon.files import FileVersion, ListedFile, Tail
from streampr.monitoring.daemon.listing import FileListing
from streampr.monitoring.daemon.rotation import LogPart


class Holders(NamedTuple):
    """The files in which the known parts were found."""

    file_by_part: dict[LogPart, ListedFile]
    """A part that no listed file holds is absent."""
    shortened: set[LogPart]
    """The parts that were read further than their holder goes."""


class UnknownFile(NamedTuple):
    """A file with lines that belong to no known part."""

    file: ListedFile
    head: str
    end: Tail
    """Where to go on if the lines are passed over. A packed file never grows, and gets 0."""


class UnheldFiles(NamedTuple):
    """The files that are not empty, and hold no known part."""

    unknown: list[UnknownFile]
    duplicates: set[FileVersion]
    """The files that only repeat the start of another file, and so must not be read."""


def find_holders(
    parts: Iterable[LogPart], listing: FileListing, listed_before: Container[FileVersion]
) -> Holders:
    """Give each part the file that holds it, if there is one. A file holds at most one part.

    A part from an earlier release's checkpoint has no head, and so could be in any file. To save
    reading, it is not looked for again in the files that were `listed_before`.
    """
    file_by_part: dict[LogPart, ListedFile] = {}
    unclaimed = dict.fromkeys(sorted(listing.files, key=listing.order_of))  # An ordered set.

    def claim(part: LogPart, file: ListedFile) -> None:
        file_by_part[part] = file
        del unclaimed[file]

    def claim_first_holder(part: LogPart, candidates: Iterable[ListedFile]) -> None:
        for file in candidates:
            if file in unclaimed and part.is_in(file):
                claim(part, file)
                return

    # Files may begin alike, and a part that was read further fits fewer of them.
    furthest_first = sorted(parts, key=lambda part: -part.position["offset"])

    # A part is usually still in its file, which may have been renamed.
    files_by_inode = defaultdict(list)
    for file in unclaimed:
        files_by_inode[file.status.st_ino].append(file)
    for part in furthest_first:
        claim_first_holder(part, files_by_inode[part.position["inode"]])

    # Otherwise it may have been copied or packed. The heads are read only now: once a file has been
    # seen truncated, its copy is whole.
    files_by_head = defaultdict(list)
    for file in unclaimed:
        files_by_head[file.head].append(file)
    new_files = [file for file in unclaimed if file.version not in listed_before]
    for part in furthest_first:
        if part not in file_by_part:
            head = part.position.get("head")
            claim_first_holder(part, new_files if head is None else files_by_head[head])

    # Lines that were read between the copying and the truncating are in no file any more, so the
    # copy ends before the part's offset.
    shortened = set()
    for part in furthest_first:
        if part in file_by_part:
            continue
        offset = part.position["offset"]
        for file in files_by_head[part.position.get("head", "")]:
            is_copy = file.path != listing.targets.get(part.log)
            if file in unclaimed and is_copy and file.read_tail(offset).offset < offset:
                claim(part, file)
                shortened.add(part)
                break
    return Holders(file_by_part=file_by_part, shortened=shortened)


def classify_unheld_files(
    listing: FileListing,
    file_by_part: Mapping[LogPart, ListedFile],
    known_duplicates: Container[FileVersion],
) -> UnheldFiles:
    """Divide the files that hold no part into those with unknown lines, and duplicates.

    A duplicate repeats the start of an *original*: a file that has been read, or that a pattern
    matches. The `known_duplicates` of the last listing are not compared again.
    """
    originals_by_head = defaultdict(list)
    for part, file in file_by_part.items():
        if not part.is_skipped:
            originals_by_head[part.position.get("head") or file.head].append(file)
    held = set(file_by_part.values())

    unknown = []
    duplicates = set()
    # A copy's name is longer than its original's, so each original is met before its copies.
    for file in sorted(listing.files, key=lambda file: len(file.path.name)):
        if file in held:
            continue
        head = file.head
        if head is None:
            continue
        originals = originals_by_head[head]
        if originals and (file.version in known_duplicates or any(map(file.is_copy_of, originals))):
            duplicates.add(file.version)
            continue
        if listing.is_matched(file):
            originals.append(file)
        end = Tail(offset=0, digest=digest_of_end(b"")) if file.is_packed else file.read_tail()
        unknown.append(UnknownFile(file=file, head=head, end=end))
    return UnheldFiles(unknown=unknown, duplicates=duplicates)
