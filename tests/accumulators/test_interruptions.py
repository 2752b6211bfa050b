"""Ctrl-C at any line leaves an accumulator as it was before the call, or as it is after."""

import contextlib
import sys
from itertools import count

import numpy as np
import pytest

import streampr
from streampr.accumulators import binned, exact, shared
from streampr.accumulators.saving import to_bytes

ROWS = np.arange(12)


def scores(turn):
    return (ROWS * 7 + turn) % 13 / 13


def histogram():
    return streampr.HistogramPR(1)


def plain(pr, turn):
    pr.update(ROWS % 2, scores(turn))


def per_class(pr, turn, **options):
    pr.update(ROWS % 2, np.transpose([scores(turn), scores(turn + 1)]), **options)


KINDS = {
    "exact": (streampr.ExactPR, plain),
    "histogram": (histogram, lambda pr, turn: pr.update(ROWS % 2, scores(turn), units=ROWS)),
    "grid": (lambda: streampr.GridPR(3), plain),
    "rolling": (
        lambda: streampr.RollingPR(20),
        lambda pr, turn: pr.update(ROWS[:8] % 2, scores(turn)[:8]),
    ),
    "one event": (lambda: streampr.RollingPR(2), lambda pr, turn: pr.update(turn % 2, turn / 7)),
    "multiclass": (lambda: streampr.MulticlassPR(2), per_class),
    "grouped": (
        lambda: streampr.GroupedPR(streampr.MulticlassPR(2)),
        lambda pr, turn: per_class(pr, turn, groups=ROWS // 6 + turn),
    ),
    "many groups": (
        streampr.GroupedPR,
        lambda pr, turn: (
            pr.update(ROWS % 2, scores(turn), groups=ROWS // 3 + turn),
            turn == 1 and pr[3],  # One key has a member, and the others lie in shared arrays.
        ),
    ),
    "windowed": (
        lambda: streampr.WindowedPR(3, 1, streampr.ExactPR()),
        lambda pr, turn: pr.update(ROWS % 2, scores(turn), times=ROWS // 6 + turn),
    ),
}


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    for kind in (exact.ExactPR, binned.Binned):
        monkeypatch.setattr(kind, "_buffer_rows", 16)
    monkeypatch.setattr(shared, "MANY_KEYS", 4)
    monkeypatch.setattr(exact.ExactPR, "_shareable_rows", 8)


def finishes(call, line):
    """Make a call, with a KeyboardInterrupt at so many lines into the accumulators' code."""
    lines, earlier = count(), sys.gettrace()

    def trace(frame, event, _):
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace if "streampr/accumulators" in frame.f_code.co_filename else None

    sys.settrace(trace)
    with contextlib.suppress(KeyboardInterrupt):
        call()
    sys.settrace(earlier)
    return next(lines) <= line


def state(pr):
    return to_bytes(pr), str(pr.curve().average_precision)


@pytest.mark.parametrize("action", ["update", "merge", "curve", "reset"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_call_takes_effect_whole_or_not_at_all(kind, action):
    make, update = KINDS[kind]

    def filled(*turns):
        pr = make()
        for turn in turns:
            update(pr, turn)
        return pr

    other = filled(3)
    calls = {
        "update": lambda pr: update(pr, 3),
        "merge": lambda pr: (
            pr.merge(other) if type(pr) is not streampr.RollingPR else update(pr, 3)
        ),
        "curve": lambda pr: pr.curve(),
        "reset": lambda pr: pr.reset(),
    }
    afterwards = {"curve": (0, 1, 2), "reset": ()}.get(action, (0, 1, 2, 3))
    allowed = {state(filled(*turns, 4)) for turns in ((0, 1, 2), afterwards)}
    for line in count():
        pr = filled(0, 1, 2)
        done = finishes(lambda pr=pr: calls[action](pr), line)
        update(pr, 4)
        assert state(pr) in allowed, line
        if done:
            break
    assert line > 3
