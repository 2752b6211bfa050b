"""The committed files of Spark's streaming file sink, whose folder also holds failed attempts.

The sink writes one log file for each batch, named by the batch's number. It has a version line and
then a JSON object for each data file. Every so often, a batch's log is a `.compact` log, which
lists the files of all earlier batches as well.
"""

import json
import re
from functools import partial
from typing import TypedDict
from urllib.parse import unquote

from pyarrow import fs

from streampr import threads
from streampr.inputs.errors import InputError
from streampr.sources.tables.live import LiveFile, TableVersion

LOG = "_spark_metadata"
"""The folder, in the sink's root, that holds the logs."""


class _Entry(TypedDict):
    """What a batch's log says of one data file."""

    path: str
    """The file's absolute URI at the time when it was written."""
    action: str


def snapshot(store: fs.FileSystem, root: str) -> TableVersion:
    """Return the files that the sink has committed. Its version is the last batch's number."""
    logs = _list_logs(store, root)
    compacted = [batch for batch, path in logs.items() if path.endswith(".compact")]
    first_batch = max(compacted, default=0)
    last_batch = max(logs, default=-1)
    batches = range(first_batch, last_batch + 1)
    for batch in batches:
        if batch not in logs:
            raise InputError(f"the log of batch {batch} is missing from {LOG}")

    last_actions = {}
    for entries in threads.ahead(partial(_read_entries, store, logs), batches):
        for entry in entries:
            last_actions[unquote(entry["path"])] = entry["action"]
    live_uris = [uri for uri, action in last_actions.items() if action == "add"]

    files = {}
    if live_uris:
        depth = _depth_below_root(store, root, live_uris[-1])
        files = {_path_below_root(root, uri, depth): LiveFile() for uri in live_uris}
    return TableVersion(version=last_batch, files=files)


def _list_logs(store: fs.FileSystem, root: str) -> dict[int, str]:
    """Return the path of each batch's log. If a batch has two, the compact log is taken."""
    infos = store.get_file_info(fs.FileSelector(f"{root}/{LOG}"))
    logs = {}
    for info in sorted(infos, key=lambda info: info.path):
        if name := re.fullmatch(r"(?P<batch>\d+)(\.compact)?", info.base_name):
            logs[int(name["batch"])] = info.path
    return logs


def _read_entries(store: fs.FileSystem, logs: dict[int, str], batch: int) -> list[_Entry]:
    with store.open_input_file(logs[batch]) as file:
        lines = file.read().decode().splitlines()
    if not lines or lines[0] != "v1":
        raise InputError(f"the log of batch {batch} is not in version 1 of the format")
    return [json.loads(line) for line in lines[1:]]


def _depth_below_root(store: fs.FileSystem, root: str, uri: str) -> int:
    """Return how many parts of a file's URI lie below the root, which may have been moved since.

    Those parts are the file's name and the partition folders, such as day=1, just above it.
    """
    *folders, _ = uri.split("/")
    max_depth = 1
    for folder in reversed(folders):
        if "=" not in folder:
            break
        max_depth += 1
    for depth in range(1, max_depth):  # The root itself may be named as a partition is.
        if store.get_file_info(_path_below_root(root, uri, depth)).is_file:
            return depth
    return max_depth


def _path_below_root(root: str, uri: str, depth: int) -> str:
    """Return the root followed by the last `depth` parts of a URI."""
    parts = uri.split("/")
    return "/".join([root, *parts[-depth:]])
