"""The committed files of Spark's streaming file sink. Its folder also holds failed attempts.

Each batch has a log of a version line and then a JSON object for each file. Every so often, a
batch's log is a `.compact` one, which lists the files of all earlier batches as well.
"""

import json
import re
from itertools import takewhile
from typing import TypedDict
from urllib.parse import unquote

from pyarrow import fs

from streampr import threads
from streampr.inputs.errors import InputError
from streampr.sources.tables.live import LiveFile, TableVersion

LOG = "_spark_metadata"


class _Entry(TypedDict):
    """What a batch's log says of one file."""

    path: str
    action: str


def snapshot(store: fs.FileSystem, root: str) -> TableVersion:
    infos = store.get_file_info(fs.FileSelector(f"{root}/{LOG}"))
    paths = sorted(info.path for info in infos if re.fullmatch(r"\d+(\.compact)?", info.base_name))
    logs = {int(path.rpartition("/")[2].partition(".")[0]): path for path in paths}
    first = max((batch for batch, path in logs.items() if path.endswith(".compact")), default=0)
    batches = range(first, max(logs, default=-1) + 1)
    if (lost := next((batch for batch in batches if batch not in logs), None)) is not None:
        raise InputError(f"the log of batch {lost} is missing from {LOG}")

    def entries(batch: int) -> list[_Entry]:
        with store.open_input_file(logs[batch]) as file:
            version, *lines = file.read().decode().splitlines() or [""]
        if version != "v1":
            raise InputError(f"the log of batch {batch} is not in version 1 of the format")
        return list(map(json.loads, lines))

    actions = {
        unquote(entry["path"]): entry["action"]
        for batch in threads.ahead(entries, batches)
        for entry in batch
    }
    live = [uri.split("/") for uri, action in actions.items() if action == "add"]
    depth = _depth(store, root, live[-1]) if live else 0
    return TableVersion(
        batches.stop - 1, {"/".join([root, *uri[-depth:]]): LiveFile() for uri in live}
    )


def _depth(store: fs.FileSystem, root: str, uri: list[str]) -> int:
    """Return how many parts of a file's URI lie below the root, which may have been moved since."""
    most = 1 + len(list(takewhile(lambda folder: "=" in folder, reversed(uri[:-1]))))
    for depth in range(1, most):  # The root itself may be named as a partition is.
        if store.get_file_info("/".join([root, *uri[-depth:]])).is_file:
            return depth
    return most
