"""Recognises the formats that people keep predictions in and that streampr does not read.

Such a file would otherwise be parsed as text, and fail with a puzzling message. `File` calls this
module so that the error names the format instead.
"""

import re

from streampr.inputs.errors import InputError
from streampr.sources.schema import ColumnError

_SIGNATURES = {
    "an ARFF file": rb"(\xef\xbb\xbf)?(\s|%[^\n]*\n)*+(?i:@relation)\s",
    "a Stata file": rb"<stata_dta>|[\x6e-\x73][\x01\x02]\x01\x00",
    "an HTML page": rb"(\xef\xbb\xbf)?\s*+(?i:<!doctype html|<html[\s>]|<table[\s>])",
    "an XML file": rb"(\xef\xbb\xbf)?\s*+(<\?xml\s|<[\w:]+( [^<>]*)?>\s*+<\w)",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "a MATLAB file": rb"MATLAB \d\.\d MAT-file",
    "an HDF5 file": rb"\x89HDF\r\n",
    "a NetCDF file": rb"CDF[\x01\x02\x05]",
    "an ORC file": rb"ORC(?=.*\x00)",  # Text may start with these letters too.
    "an Avro file": rb"Obj\x01",
    "an SPSS file": rb"\$FL[23]@",
    "a SAS file": rb"\x00{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB",
    "an RDS file of R's": rb"X\n\x00\x00\x00[\x02\x03]",
    "an RData file of R's": rb"RD[XAB][23]\n[XAB]\n",
    "a DuckDB database": rb".{8}DUCK(?=.*\x00)",
    "a safetensors file": rb'.{4}\x00{4}\{"',
    "in version 1 of Feather": rb"FEA1",
    "a PDF file": rb"%PDF-\d",
    "a tar archive": rb".{257}ustar(\x00|  \x00)",
    "a 7z or RAR archive": rb"7z\xbc\xaf|Rar!\x1a\x07",
}
"""A regular expression for the first bytes of each format, by the words that follow "x is"."""
_PATTERNS = {
    description: re.compile(signature, re.DOTALL) for description, signature in _SIGNATURES.items()
}
_LIBSVM = re.compile(rb"(#.*\n)*+[-+\d.,e]+( +qid:\d+)?( +\d+:[-+\d.eE]+)++ *(#|\r?\n|$)")
"""Matches any comments and then a line of LIBSVM, such as `1 qid:3 1:0.5 7:0.25`."""


def unsupported_format(head: bytes) -> str | None:
    """Describe the unsupported format of a file that starts with `head`, or else return None.

    >>> unsupported_format(b"%PDF-1.7"), unsupported_format(b"label,score")
    ('a PDF file', None)
    """
    for description, pattern in _PATTERNS.items():
        if pattern.match(head):
            return description
    return None


def unsupported_format_error(name: str, description: str) -> InputError:
    """Return the error for the file `name`, whose format has a description such as "a PDF file"."""
    if "archive" in description:
        remedy = "Unpack it."
    else:
        remedy = "Save it as CSV, JSON Lines, Parquet or Arrow."
    return InputError(f"{name} is {description}, which streampr does not read.", remedy)


def blame_libsvm(error: InputError, head: bytes, name: str) -> InputError:
    """Return an error that says that a text file is LIBSVM if it is, and otherwise `error` itself.

    LIBSVM is refused only after reading has failed, since its first column can be read as labels.
    """
    if not _LIBSVM.match(head):
        return error
    refusal = unsupported_format_error(name, "a LIBSVM file")
    for_labels = "For only its labels, give `header=False` and `label=1`."
    return ColumnError(refusal.cause, f"{refusal.remedy} {for_labels}")
