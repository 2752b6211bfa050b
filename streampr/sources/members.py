"""Which of the tables of a database, or of the sheets of a workbook, is the log.

Either is a *member* of its file, and is named after a `#`, as in `runs.db#predictions`.
"""

from collections.abc import Callable, Sequence

from streampr.inputs.errors import InputError, listed, printable, shown
from streampr.sources.raw_batches import ReadContext
from streampr.sources.schema import ColumnError, FieldPath


def choose_member(
    context: ReadContext,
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
            file = context.source.removesuffix(f"#{named}")
            choices = f"Its {noun}s are {listed(names)}." if names else "It is empty."
            raise InputError(f"{file} has no {noun} {shown(named)}. {choices}")
        context.unit = "row"
        return named

    columns = {name: paths for name in names if (paths := columns_of(name))}
    if not columns:
        return None
    counts = {name: count_wanted(context, paths) for name, paths in columns.items()}
    likeliest = max(counts, key=counts.__getitem__)
    full_name = f"{context.source}#{printable(likeliest)}"
    fitting = [name for name, count in counts.items() if count == len(context.wanted)]
    if len(fitting) > 1:
        cause = f"{context.source} has several {noun}s that could be meant: {listed(fitting)}."
        raise InputError(f"{cause} Name one after a #, as in {full_name}.")
    try:
        context.schema(columns[likeliest]).resolve(context.wanted, full_name)
    except ColumnError as error:
        others = [name for name in columns if name != likeliest]
        rest = f" The file's other {noun}s are {listed(others)}." if others else ""
        raise ColumnError(error.cause + rest, error.remedy) from None
    if len(columns) > 1:
        choice = f"Reading the {noun} {shown(likeliest)} of {context.source}"
        context.notes[f"the {noun} {likeliest}"] = f"{choice}, as no other has the wanted columns."
    context.unit = f"{noun} {shown(likeliest)}, row"
    return likeliest


def refuse_member(named: str | None, context: ReadContext) -> None:
    """Raise if a member is named of a file that has none."""
    if named is not None:
        file = context.source.removesuffix(f"#{named}")
        cause = f"{file} is not a SQLite file or a workbook, so it has no part {shown(named)}."
        raise InputError(cause)


def count_wanted(context: ReadContext, paths: Sequence[FieldPath]) -> int:
    """Return how many of the wanted columns are among these."""
    schema = context.schema(paths)
    return sum(bool(schema.candidates(role, name)) for role, name in context.wanted.items())
