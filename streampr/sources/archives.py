"""Reads a zip archive, which may be an Excel workbook or a .npz file of NumPy's.

Both formats start with the same bytes, so the names of the archive's entries tell them apart.
"""

import zipfile
from collections.abc import Iterator

from streampr.inputs.errors import InputError
from streampr.sources.members import refuse_member
from streampr.sources.npz import read_npz
from streampr.sources.other_formats import unsupported_format_error
from streampr.sources.raw_batches import RawBatch, ReadContext
from streampr.sources.streams import Seekable
from streampr.sources.workbooks import read_workbook

_WORKBOOK_ENTRIES = {
    "xl/workbook.xml",  # .xlsx and .xlsm
    "xl/workbook.bin",  # .xlsb
    "content.xml",  # OpenDocument's .ods
}
"""An archive with any of these entries is a workbook."""


def read_archive(source: Seekable, member: str | None, context: ReadContext) -> Iterator[RawBatch]:
    """Return the batches of a workbook or a .npz file, and refuse any other zip archive.

    `member` is the sheet that the user named after a `#`, if any.
    """
    try:
        with zipfile.ZipFile(source) as archive:
            entries = archive.namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise InputError(
            f"{context.source} cannot be read, and may be truncated or corrupt: it starts as a zip "
            "archive, an Excel workbook or a .npz file does."
        ) from None
    if any(entry.lower() in _WORKBOOK_ENTRIES for entry in entries):
        return read_workbook(source, member, context)
    refuse_member(member, context)
    if entries and entries[0].endswith(".npy"):
        return read_npz(source, context)
    if any(entry.endswith("/data.pkl") for entry in entries):
        raise unsupported_format_error(context.source, "a pickle of PyTorch's")
    raise unsupported_format_error(context.source, "a zip archive")
