"""Chooses which table of a SQLite file, or which sheet of a workbook, is the log.

Such a table or sheet is a *member* of its file. A user can name it after a `#`, as in
`runs.db#predictions`. Otherwise the log is the only member that has the wanted columns.
"""

from collections.abc import Callable, Mapping, Sequence

from streampr.inputs.errors import InputError, listed, printable, shown
from streampr.sources.raw_batches import ReadContext
from streampr.sources.schema import ColumnError, FieldPath


def choose_member(
    context: ReadContext,
    noun: str,
    members: Sequence[str],
    named: str | None,
    columns_of: Callable[[str], Sequence[FieldPath]],
) -> str | None:
    """Return the name of the member to read, or None if no member has any columns.

    This also sets `context.unit`, so that a message about a row says which member it is in.

    Args:
        context: The read, which knows the wanted columns.
        noun: What messages call a member: "table" or "sheet".
        members: The names of all the file's members.
        named: The member that the user named, if any.
        columns_of: Returns the columns of a member, given its name.
    """
    if named is not None:
        if named not in members:
            file_name = context.source.removesuffix(f"#{named}")
            choices = f"Its {noun}s are {listed(members)}." if members else "It is empty."
            raise InputError(f"{file_name} has no {noun} {shown(named)}. {choices}")
        context.unit = "row"  # `context.source` already ends in the member's name.
        return named

    columns_by_member = {}
    for member in members:
        paths = columns_of(member)
        if paths:
            columns_by_member[member] = paths
    if not columns_by_member:
        return None
    chosen = _member_with_wanted_columns(context, noun, columns_by_member)
    if len(columns_by_member) > 1:
        choice = f"Reading the {noun} {shown(chosen)} of {context.source}"
        context.notes[f"the {noun} {chosen}"] = f"{choice}, as no other has the wanted columns."
    context.unit = f"{noun} {shown(chosen)}, row"
    return chosen


def _member_with_wanted_columns(
    context: ReadContext, noun: str, columns_by_member: Mapping[str, Sequence[FieldPath]]
) -> str:
    """Return the one member that has all the wanted columns, and raise if several or none do."""
    counts = {member: context.count_wanted(paths) for member, paths in columns_by_member.items()}
    likeliest = max(counts, key=lambda member: counts[member])
    full_name = f"{context.source}#{printable(likeliest)}"
    complete = [member for member, count in counts.items() if count == len(context.wanted)]
    if len(complete) > 1:
        cause = f"{context.source} has several {noun}s that could be meant: {listed(complete)}."
        raise InputError(f"{cause} Name one after a #, as in {full_name}.")

    # If even the likeliest member lacks a column, the schema's error says which.
    try:
        context.schema(columns_by_member[likeliest]).resolve(context.wanted, full_name)
    except ColumnError as error:
        others = [member for member in columns_by_member if member != likeliest]
        hint = f" The file's other {noun}s are {listed(others)}." if others else ""
        raise ColumnError(error.cause + hint, error.remedy) from None
    return likeliest


def refuse_member(named: str | None, context: ReadContext) -> None:
    """Raise if the user has named a member. Readers of formats without members call this."""
    if named is not None:
        file_name = context.source.removesuffix(f"#{named}")
        raise InputError(
            f"{file_name} is not a SQLite file or a workbook, so it has no part {shown(named)}."
        )
