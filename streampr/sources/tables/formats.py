"""The formats of tables that `finder.py` looks for: how each is recognised, and what reads it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from pyarrow import fs

from streampr.inputs.errors import InputError, reason_of
from streampr.notes import note
from streampr.sources.tables import delta, iceberg, spark_sink
from streampr.sources.tables.live import LiveFile, TableVersion

_PARTITION_FOLDER = "[^/]+=[^/]*/"
"""Matches a folder such as day=2026-01-31/."""


@dataclass(frozen=True)
class Table:
    """A table whose record has been read."""

    root: str
    """The path of its top folder."""
    name: str
    """What messages call it, such as "the Delta table lake/t"."""
    files: dict[str, LiveFile]
    """Its live files, by path."""
    folders: tuple[str, ...]
    """The folders of its record and its data, if the format lets them lie outside the root."""


class Format(NamedTuple):
    """One kind of table, such as Delta."""

    name: str
    record_folder: str
    """The name of the folder, in a table's root, that says which rows are live."""
    data_paths: re.Pattern[str]
    """Matches the paths, from its root, that a table gives its data files.

    A root above the user's path is looked for only where this matches, as each look may be a slow
    request to an object store.
    """
    read: Callable[[fs.FileSystem, str], TableVersion | None]
    """Takes a file system and a root. It returns None if the folder is no table after all.

    The cause of an `InputError` from it is a clause, which `open` makes into a sentence.
    """

    def open(
        self, store: fs.FileSystem, root: str, show_path: Callable[[str], str]
    ) -> Table | None:
        """Read a table's record, and tell the user its version. Return None if it is no table."""
        try:
            snapshot = self.read(store, root)
        except InputError as error:
            cause = error.cause
            remedy = error.remedy
        except ModuleNotFoundError as error:
            package = str(error.name).partition(".")[0]
            cause = "its folder also holds deleted rows"
            remedy = f"To read its live rows: pip install {package}"
        except Exception as error:  # The libraries raise Exception itself for some faults.
            cause = reason_of(error)
            remedy = ""
        else:
            if snapshot is None:
                return None
            root = snapshot.root or root
            name = f"the {self.name} {show_path(root)}"
            note(f"Reading version {snapshot.version} of {name}.")
            return Table(root=root, name=name, files=snapshot.files, folders=snapshot.folders)
        raise InputError(f"The {self.name} {show_path(root)} cannot be read: {cause}.", remedy)


def _refuse_hudi(store: fs.FileSystem, root: str) -> None:
    """Stand in for a reader of Hudi, as reading the files as plain Parquet would be wrong."""
    raise InputError(
        "its folder holds several versions of a row, and streampr does not read Hudi",
        "Export its live rows to Parquet, or give replay() a Spark DataFrame of them.",
    )


_DELTA = Format(
    name="Delta table",
    record_folder=delta.LOG,
    # Delta may put files in folders with random names of two characters.
    data_paths=re.compile(rf"({_PARTITION_FOLDER}|\w\w/)*[^/]+\.parquet"),
    read=delta.snapshot,
)
ICEBERG = Format(
    name="Iceberg table",
    record_folder=iceberg.METADATA,
    data_paths=re.compile(
        rf"data/.+|({_PARTITION_FOLDER})+[^/]+\.parquet|(.+/)?{iceberg.DATA_FILE}"
    ),
    read=iceberg.snapshot,
)
_SPARK_SINK = Format(
    name="Spark streaming sink",
    record_folder=spark_sink.LOG,
    data_paths=re.compile(f"({_PARTITION_FOLDER})*part-[^/]+"),
    read=spark_sink.snapshot,
)
_HUDI = Format(
    name="Hudi table",
    record_folder=".hoodie",
    data_paths=re.compile(rf".+_\d+-\d+-\d+_\d+\.\w+|({_PARTITION_FOLDER}|[\d-]+/)*[^/]+\.parquet"),
    read=_refuse_hudi,
)
FORMATS = (_DELTA, ICEBERG, _SPARK_SINK, _HUDI)
"""Delta is tried first, as a Delta table may also keep Iceberg's or Hudi's record of itself."""
