"""Passing over a file because of the keys of its folders, such as `day=2026-01-31/`.

A file may have a column of its own with the name of a key, and with finer values. So a key rules a
file out only once the file is known to have no such column.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NoReturn

from streampr.sources.log import Log
from streampr.sources.raw_batches import InheritedColumns, ReadContext, ReadRequest
from streampr.sources.schema import FieldPath, Schema


def rules_out(
    request: ReadRequest, columns: InheritedColumns, keys: Collection[str], log: Log
) -> bool:
    """Say whether no row that has the values of these constants could be needed."""
    if not request.may_match or not keys:
        return False
    constants = {key: columns.constants[key] for key in keys}
    schema = Schema([], list(keys))
    wanted = {
        role: name
        for role, name in request.wanted.items()
        if name and schema.candidates(role, name)
    }
    # This is the read of a file that has those constants, and no columns of its own.
    context = ReadContext("", request._replace(wanted=wanted), log, InheritedColumns(constants))
    context.resolve([])
    return context.rules_out({})


@dataclass
class Probe(ReadContext):
    """A read that stops the reader as soon as that has found the file's columns, its `paths`."""

    class Done(Exception):
        """The columns have been found."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.block = 1 << 16  # A header needs little text.
        self.paths: Sequence[FieldPath] = ()

    def resolve(
        self, paths: Sequence[FieldPath], table_paths: Sequence[FieldPath] | None = None
    ) -> NoReturn:
        self.paths = table_paths or paths
        raise Probe.Done
