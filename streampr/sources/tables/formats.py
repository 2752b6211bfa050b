"""The formats of tables: how each is recognised, and what reads its record."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from pyarrow import fs

from streampr.inputs.errors import InputError, reason_of
from streampr.notes import note
from streampr.sources.tables import delta, iceberg, spark_sink
from streampr.sources.tables.live import LiveFile, TableVersion

_KEY = "[^/]+=[^/]*/"


@dataclass(frozen=True)
class Table:
    root: str
    name: str
    """Such as "the Delta table lake/t"."""
    files: dict[str, LiveFile]
    folders: tuple[str, ...]
    """As in a `TableVersion`."""


class Format(NamedTuple):
    name: str
    record: str
    """The folder, in a table's root, that says which rows are live."""
    layout: re.Pattern[str]
    """The paths, from its root, that a table gives its data files. A root above the path that
    was given is looked for only where this matches, as each look may be a slow request."""
    read: Callable[[fs.FileSystem, str], TableVersion | None]
    """Takes a file system and a root. It returns None if the folder is no table after all."""

    def open(self, store: fs.FileSystem, root: str, shown: Callable[[str], str]) -> Table | None:
        """Read a table's record. Messages call a path what `shown` returns for it."""
        try:
            snapshot = self.read(store, root)
        except InputError as error:
            cause, remedy = error.cause, error.remedy
        except ModuleNotFoundError as error:
            cause = "its folder also holds deleted rows"
            remedy = f"To read its live rows: pip install {str(error.name).partition('.')[0]}"
        except Exception as error:  # The libraries raise Exception itself for some faults.
            cause, remedy = reason_of(error), ""
        else:
            if snapshot is None:
                return None
            root = snapshot.root or root
            name = f"the {self.name} {shown(root)}"
            note(f"Reading version {snapshot.version} of {name}.")
            return Table(root, name, snapshot.files, snapshot.folders)
        raise InputError(f"The {self.name} {shown(root)} cannot be read: {cause}.", remedy)


def _refuse_hudi(store: fs.FileSystem, root: str) -> None:
    raise InputError(
        "its folder holds several versions of a row, and streampr does not read Hudi",
        "Export its live rows to Parquet, or give replay() a Spark DataFrame of them.",
    )


ICEBERG = Format(
    "Iceberg table",
    iceberg.METADATA,
    re.compile(rf"data/.+|({_KEY})+[^/]+\.parquet|(.+/)?{iceberg.DATA_FILE}"),
    iceberg.snapshot,
)
FORMATS = (
    # Delta comes first, as a Delta table may also keep Iceberg's or Hudi's record of itself.
    Format("Delta table", delta.LOG, re.compile(rf"({_KEY}|\w\w/)*[^/]+\.parquet"), delta.snapshot),
    ICEBERG,
    Format(
        "Spark streaming sink",
        spark_sink.LOG,
        re.compile(f"({_KEY})*part-[^/]+"),
        spark_sink.snapshot,
    ),
    Format(
        "Hudi table",
        ".hoodie",
        re.compile(rf".+_\d+-\d+-\d+_\d+\.\w+|({_KEY}|[\d-]+/)*[^/]+\.parquet"),
        _refuse_hudi,
    ),
)
