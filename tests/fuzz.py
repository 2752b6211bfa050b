"""Fuzz the text readers or the state loader: `python tests/fuzz.py text|state [libFuzzer flags]`.

Any input must give a usable result or an InputError. Each finding becomes a test.
"""

import io
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["streampr"]):
    import streampr
    import streampr.logs.folding
    import streampr.state.arrow
    from streampr.state import stamp

TEXTS = [
    b'Title\n\nid,label,score\n"a\nb",1,0.5\n2,no,1E-05\n,,\n',
    b"# label;score;p[1]\r\nTRUE;1.234,5;5%\r\n0;NA;3\r\n",
    "label\tscore\n1\t0.5\n".encode("utf-16"),
    b'{"label": 1, "score": 0.5, "a": {"p": [0, 1]}}\n{"label": 0, "score": 2, "a": {"p": []}}\n',
]
WAYS = [
    ({}, {}),
    ({"missing": "skip"}, {"label": "label", "score": "a.p[1]"}),
    ({"header": False}, {"label": 1, "score": 2}),
    ({"delimiter": " ", "missing": "skip"}, {"weight": "id"}),
]


def use(pr):
    curve = pr.curve()
    low, high = curve.average_precision_bounds
    assert not curve.positives or 0 <= low <= curve.average_precision <= high <= 1
    assert len(curve.precision) == len(curve.thresholds)
    curve.at(0.5)


def text(data):
    log.write_bytes(data)
    for options, names in WAYS:
        with suppress(streampr.InputError):
            use(streampr.replay(streampr.Log(log, **options), **names))


def state(data):
    # Sealed afresh, or no mutation would get past the checksum.
    for candidate in (data, stamp.seal(data) if data.count(stamp.UNSEALED) == 2 else b""):
        with suppress(streampr.InputError):
            pr = streampr.load(io.BytesIO(candidate))
            use(pr)
            pr.update("spam", 0.3)
            use(pr)


def unsealed(path):
    data = path.read_bytes()
    at = data.index(b"streampr state")
    return data.replace(data[at : at + len(stamp.UNSEALED)], stamp.UNSEALED)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    states = map(unsealed, Path(__file__).parent.glob("state/format-*/*.state"))
    target, seeds = {"text": (text, TEXTS), "state": (state, states)}[sys.argv[1]]
    corpus = Path(tempfile.mkdtemp())
    log = Path(tempfile.mkdtemp()) / "log"
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], str(corpus), *sys.argv[2:]], target)
    atheris.Fuzz()
