"""A format that is not read is refused by its name."""

import gzip
import zipfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat
from sklearn.datasets import dump_svmlight_file

from streampr import InputError, replay

FRAME = pd.DataFrame({"label": [1, 0], "score": [0.9, 0.1]})
ARFF = "% A run\n\n@RELATION run\n@attribute label {0,1}\n@attribute score real\n@data\n1,0.9\n"


def starting_with(start):
    return lambda name: Path(name).write_bytes(start + bytes(range(256)))


def zipped(member):
    def write(name):
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr(member, FRAME.to_csv())

    return write


WRITERS = {
    "ARFF": lambda name: Path(name).write_text(ARFF),
    "pickle": FRAME.to_pickle,
    "pickle of PyTorch": zipped("archive/data.pkl"),
    "ORC": FRAME.to_orc,
    "XML": lambda name: FRAME.to_xml(name, parser="etree"),
    "XML file": lambda name: FRAME.to_xml(name, parser="etree", xml_declaration=False),
    "HTML": FRAME.to_html,
    "LIBSVM": lambda name: dump_svmlight_file(np.eye(2) + 0.5, [1, -1], name, comment="A run"),
    "Stata": FRAME.to_stata,
    "Stata file": lambda name: FRAME.to_stata(name, version=118),
    "MATLAB": lambda name: savemat(name, {"score": [0.9]}, appendmat=False),
    "DuckDB": lambda name: duckdb.connect(name).close(),
    "zip archive": zipped("log.csv"),
    "tar archive": lambda name: FRAME.to_csv(name, compression="tar"),
    "HDF5": starting_with(b"\x89HDF\r\n\x1a\n"),
    "Avro": starting_with(b"Obj\x01"),
    "SPSS": starting_with(b"$FL2@(#) IBM SPSS"),
    "RDS": starting_with(b"X\n\0\0\0\3"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_format_is_named_in_place_of_its_columns(folder, name):
    WRITERS[name]("log")
    Path("packed").write_bytes(gzip.compress(Path("log").read_bytes()))
    FRAME.to_csv("first.csv")
    for source in ("log", ["first.csv", "packed"]):
        with pytest.raises(InputError, match=f" is an? .*{name}.*, which streampr does not read"):
            replay(source)


@pytest.mark.parametrize("first", ["ORCID", "<DATE>", "@relations", "%share", "Object", "X"])
def test_text_that_only_starts_like_another_format_is_read(folder, first):
    Path("log").write_text(f"{first},label,score\na,1,0.9\nb,0,0.1\n")
    assert replay("log").rows == 2


def test_the_labels_of_a_libsvm_file_are_its_first_column(folder):
    Path("labels").write_text("1 1:0.5 2:1\n0 1:0.25 2:3\n")
    options = {"header": False, "label": 1, "delimiter": " ", "by_position": True}
    assert replay(FRAME[["score"]], labels="labels", **options).curve().average_precision == 1
