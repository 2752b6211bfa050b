"""Which file holds each part of a log, and which files hold lines that no part accounts for."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from streampr.monitoring.daemon.files import ListedFile, Version
from streampr.monitoring.daemon.listing import FileListing
from streampr.monitoring.daemon.rotation import Part, start_of
from streampr.monitoring.events import ReadPosition


def find_holders(
    parts: Iterable[Part], listing: FileListing, tried: Container[Version]
) -> tuple[dict[Part, ListedFile], set[Part]]:
    """Return the file of each part that has one, and the parts that were read beyond its end.

    A part whose first line is not known could be in any file but those that were `tried` before.
    """
    holders: dict[Part, ListedFile] = {}
    free = dict.fromkeys(sorted(listing.files, key=listing.age_of))
    furthest_first = sorted(parts, key=lambda part: -part.place["offset"])

    def claim(part: Part, files: Iterable[ListedFile]) -> bool:
        file = next((file for file in files if file in free and part.is_in(file)), None)
        if file is not None:
            holders[part] = file
            del free[file]
        return file is not None

    by_inode = defaultdict(list)
    for file in free:
        by_inode[file.status.st_ino].append(file)
    moved = [part for part in furthest_first if not claim(part, by_inode[part.place["inode"]])]

    # The heads are read only now: once a file is seen truncated, its copy is whole.
    by_head = defaultdict(list)
    for file in free:
        by_head[file.head].append(file)
    untried = [file for file in free if file.version not in tried]
    lost = [
        part
        for part in moved
        if not claim(part, by_head[part.place["head"]] if "head" in part.place else untried)
    ]

    # Lines that were read between the copying and the truncating are in no file any more.
    shortened = set()
    for part in lost:
        offset = part.place["offset"]
        for file in by_head[part.place.get("head", "")]:
            is_copy = file in free and file.path != listing.targets.get(part.log)
            if is_copy and file.tail(offset)[0] < offset:
                holders[part] = file
                shortened.add(part)
                del free[file]
                break
    return holders, shortened


def find_unknown(
    listing: FileListing, holders: Mapping[Part, ListedFile], known_copies: Container[Version]
) -> tuple[dict[ListedFile, ReadPosition], set[Version]]:
    """Return the files with unknown lines, and the files that only repeat the start of another.

    Each unknown file has the place at its end. A packed file never grows, so it needs no offset.
    """
    originals = defaultdict(list)
    for part, file in holders.items():
        if not part.is_skipped:
            originals[part.place.get("head") or file.head].append(file)
    held = set(holders.values())
    unknown: dict[ListedFile, ReadPosition] = {}
    copies: set[Version] = set()
    for file in sorted(listing.files, key=lambda file: len(file.path.name)):  # Originals first.
        if file in held or (head := file.head) is None:
            continue
        alike = originals[head]
        if alike and (file.version in known_copies or any(map(file.is_copy_of, alike))):
            copies.add(file.version)
            continue
        if listing.is_named(file):
            alike.append(file)
        end = unknown[file] = start_of(file) | {"head": head}
        if not file.is_packed:
            end["offset"], end["tail"] = file.tail()
    return unknown, copies
