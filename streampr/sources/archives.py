"""A zip archive, which the names inside show to be a workbook, NumPy's arrays, or no log."""

import zipfile
from collections.abc import Iterator

from streampr.inputs.errors import InputError
from streampr.sources.members import refuse_member
from streampr.sources.npz import read_npz
from streampr.sources.other_formats import not_read
from streampr.sources.raw_batches import RawBatch, ReadContext
from streampr.sources.streams import Seekable
from streampr.sources.workbooks import read_workbook

_IN_A_WORKBOOK = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
"""In .xlsx and .xlsm, in .xlsb, and in OpenDocument's .ods."""


def read_archive(source: Seekable, member: str | None, context: ReadContext) -> Iterator[RawBatch]:
    try:
        with zipfile.ZipFile(source) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise InputError(
            f"{context.source} cannot be read, and may be truncated or corrupt: it starts as a zip "
            "archive, an Excel workbook or a .npz file does."
        ) from None
    if _IN_A_WORKBOOK.intersection(name.lower() for name in names):
        return read_workbook(source, member, context)
    refuse_member(member, context)
    if names and names[0].endswith(".npy"):
        return read_npz(source, context)
    is_torch = any(name.endswith("/data.pkl") for name in names)
    raise not_read(context.source, "a pickle of PyTorch's" if is_torch else "a zip archive")
