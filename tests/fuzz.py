"""Fuzz what reads outside bytes: `python tests/fuzz.py text|state|events [libFuzzer flags]`.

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
    import streampr.engine.replay
    import streampr.state.arrow
    from streampr.accumulators.saving import to_bytes
    from streampr.inputs.roles import ID, LABEL, SCORE, TIME
    from streampr.monitoring.daemon.feeds import LineChunk
    from streampr.monitoring.daemon.lines import LineReader
    from streampr.render.monitor import as_text
    from streampr.state import stamp

EVENTS = [
    b'{"id": 1, "score": 0.9, "time": 1700000000, "m": {"v": 2}}\n{"id": 1, "label": true}\n',
    b'{"id": "a", "label": "0"}\n\n{"id": "a", "score": "1e-3", "time": "2023-11-14T22:13:20Z"}\n',
]
TEXTS = [
    b'{"out": {"columns": ["label", "score"], "index": [0], "data": [[1, 0.5]]}}',
    b'{"label": {"0": 1, "1": 0},\n "score": {"0": 0.5, "1": 2}}',
    b'label  score a\n1 0.5 "{\\"p\\": [0, 1]}"\n',
    b'label,a\n1,"{\\"p\\": {1: 0.5}}"\n',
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
    sealed = bytearray(data)
    with suppress(ValueError):
        stamp.seal(memoryview(sealed))
    for candidate in (data, sealed):
        with suppress(streampr.InputError):
            pr = streampr.load(io.BytesIO(candidate))
            if isinstance(pr, streampr.Monitor):
                pr.predict("a", 0.3, 1_700_000_200)
                pr.snapshot().to_dict()
                continue
            use(pr)
            if not isinstance(pr, streampr.WindowedPR | streampr.GroupedPR):
                pr.update("spam", 0.3)
                use(pr)


def events(data):
    """No line may stop a monitor, so nothing at all is suppressed."""
    monitor = streampr.Monitor(window="40s", step="10s", maturity="25s", thresholds=[0.5])
    fields = {role: str(role) for role in (ID, SCORE, LABEL, TIME)}
    reader = LineReader(monitor, fields, ["m.v"], str)
    for block in data.split(b"\n\n"):
        reader.hand_to_monitor(reader.parse(LineChunk(block + b"\n", 1, "events")).events, 1, 0, {})
    streampr.load(io.BytesIO(to_bytes(monitor)))
    as_text(monitor.snapshot())


def unsealed(path):
    data = path.read_bytes()
    at = data.index(b"streampr state")
    return data.replace(data[at : at + len(stamp.UNSEALED)], stamp.UNSEALED)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    states = map(unsealed, Path(__file__).parent.glob("state/format-*/*.state"))
    targets = {"text": (text, TEXTS), "state": (state, states), "events": (events, EVENTS)}
    target, seeds = targets[sys.argv[1]]
    corpus = Path(tempfile.mkdtemp())
    log = Path(tempfile.mkdtemp()) / "log"
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], str(corpus), *sys.argv[2:]], target)
    atheris.Fuzz()
