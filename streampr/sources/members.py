"""Which of the tables of a database, or of the sheets of a workbook, is the log.

Either is a *member* of its file, and is named after a `#`, as in `runs.db#predictions`.
"""

from collections.abc import Callable, Sequence

from streampr.inputs.errors import InputError, listed, printable, shown
from streampr.sources.pieces import Cursor
from streampr.sources.schema import ColumnError, FieldPath


def choose_member(
    cursor: Cursor,
    noun: str,
    names: Sequence[str],
    named: str | None,
    columns_of: Callable[[str], Sequence[FieldPath]],
) -> str | None:
    """Return the member that is `named`, or else the only one that has the wanted columns.

    Return None if all are blank. Messages about a row will name the member, which is a `noun`.
    """
    if named is not None:
        if named not in names:
            file = cursor.source.removesuffix(f"#{named}")
            choices = f"Its {noun}s are {listed(names)}." if names else "It is empty."
            raise InputError(f"{file} has no {noun} {shown(named)}. {choices}")
        cursor.unit = "row"
        return named

    columns = {name: paths for name in names if (paths := columns_of(name))}
    if not columns:
        return None
    counts = {name: count_wanted(cursor, paths) for name, paths in columns.items()}
    likeliest = max(counts, key=counts.__getitem__)
    full_name = f"{cursor.source}#{printable(likeliest)}"
    fitting = [name for name, count in counts.items() if count == len(cursor.wanted)]
    if len(fitting) > 1:
        cause = f"{cursor.source} has several {noun}s that could be meant: {listed(fitting)}."
        raise InputError(f"{cause} Name one after a #, as in {full_name}.")
    try:
        cursor.schema(columns[likeliest]).resolve(cursor.wanted, full_name)
    except ColumnError as error:
        others = [name for name in columns if name != likeliest]
        rest = f" The file's other {noun}s are {listed(others)}." if others else ""
        raise ColumnError(error.cause + rest, error.remedy) from None
    if len(columns) > 1:
        choice = f"Reading the {noun} {shown(likeliest)} of {cursor.source}"
        cursor.notes[f"the {noun} {likeliest}"] = f"{choice}, as no other has the wanted columns."
    cursor.unit = f"{noun} {shown(likeliest)}, row"
    return likeliest


def refuse_member(named: str | None, cursor: Cursor) -> None:
    """Raise if a member is named of a file that has none."""
    if named is not None:
        file = cursor.source.removesuffix(f"#{named}")
        cause = f"{file} is not a SQLite file or a workbook, so it has no part {shown(named)}."
        raise InputError(cause)


def count_wanted(cursor: Cursor, paths: Sequence[FieldPath]) -> int:
    """Return how many of the wanted columns are among these."""
    schema = cursor.schema(paths)
    return sum(bool(schema.candidates(role, name)) for role, name in cursor.wanted.items())
