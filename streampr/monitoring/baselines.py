"""A monitor's *baseline*: healthy rows that the user gives, to compare the live rows with.

`LiveJoin` loads the baseline once. `drop_watch.py` tests rankings against it, and the estimates
learn from it while it has more positives than the settled window.
"""

import os

from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.origin import NO_ORIGIN
from streampr.accumulators.rolling import RollingPR
from streampr.accumulators.saving import Saveable, from_bytes
from streampr.accumulators.windowed import WindowedPR
from streampr.curves.design import Treatment
from streampr.inputs.errors import InputError, shown
from streampr.monitoring.events import ALL_ROWS, group_name
from streampr.storage import Name, read_bytes, shown_name

_RESOLUTION = 256
"""The resolution of the copies. Every checkpoint holds a copy for each group, so a finer resolution
would make checkpoints larger, and a coarser resolution would blur the baseline's AP."""


def load_baselines(source: Accumulator | Name) -> dict[str, Accumulator]:
    """Return small copies of a baseline's groups by name, and of all its rows under `ALL_ROWS`."""
    baseline = _checked_baseline(source).copy()
    rows_by_name: dict[str, Accumulator] = {}
    if isinstance(baseline, GroupedPR):
        rows_by_name = {group_name(key): group for key, group in baseline.items()}
    if isinstance(baseline, GroupedPR | WindowedPR):
        baseline = baseline.total()
    rows_by_name[ALL_ROWS] = baseline

    copies: dict[str, Accumulator] = {}
    for name, rows in rows_by_name.items():
        histogram = HistogramPR(_RESOLUTION)
        histogram._merge_unchecked(rows)
        estimate_unlabelled_rows(histogram)
        copies[name] = histogram
    return copies


def _checked_baseline(source: Accumulator | Name) -> Accumulator:
    """Return the accumulator that was given or named, or raise if it cannot be a baseline."""
    baseline: Saveable
    if isinstance(source, str | os.PathLike):
        baseline = from_bytes(read_bytes(source), shown_name(source))
    else:
        baseline = source
    if (
        not isinstance(baseline, Accumulator)
        or isinstance(baseline, RollingPR)
        or baseline.classes
        or baseline._rule.lower_is_positive
    ):
        raise InputError(
            f"{shown(baseline)} cannot be the baseline of a monitor.",
            "Give an `ExactPR` or a `HistogramPR` of healthy rows, or the path of its saved state. "
            "It must have two classes, with high scores for the positives.",
        )
    if baseline._design.is_down_sampled:
        raise InputError(
            "The baseline kept only some of its negatives, and a monitor sees all.",
            "Give a baseline that has all its negatives.",
        )
    baseline._require_usable_labels()
    return baseline


def estimate_unlabelled_rows(baseline: Accumulator) -> None:
    """Make a baseline's curve estimate its unlabelled rows, whatever its origin declared.

    A baseline is accepted only if its labels are usable, so the estimate is sound.
    """
    baseline.origin = NO_ORIGIN
    baseline._decide_design(Treatment.ESTIMATE)
