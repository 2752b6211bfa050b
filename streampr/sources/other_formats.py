"""The formats that people keep predictions in and that streampr does not read, by their starts."""

import re

from streampr.inputs.errors import InputError
from streampr.sources.schema import ColumnError

_STARTS = {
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
_PATTERNS = {what: re.compile(start, re.DOTALL) for what, start in _STARTS.items()}
_LIBSVM = re.compile(rb"(#.*\n)*+[-+\d.,e]+( +qid:\d+)?( +\d+:[-+\d.eE]+)++ *(#|\r?\n|$)")


def other_format(head: bytes) -> str | None:
    """Return what a file that starts with these bytes is, if that is no format of a log."""
    return next((what for what, pattern in _PATTERNS.items() if pattern.match(head)), None)


def explained(error: InputError, head: bytes, name: str) -> InputError:
    """Return an error about text, or else that the text is LIBSVM.

    That format is not refused at once, since its first column may well be read as labels.
    """
    if not _LIBSVM.match(head):
        return error
    refusal = not_read(name, "a LIBSVM file")
    first_column = "For only its labels, give `header=False` and `label=1`."
    return ColumnError(refusal.cause, f"{refusal.remedy} {first_column}")


def not_read(name: str, what: str) -> InputError:
    remedy = "Unpack it." if "archive" in what else "Save it as CSV, JSON Lines, Parquet or Arrow."
    return InputError(f"{name} is {what}, which streampr does not read.", remedy)
