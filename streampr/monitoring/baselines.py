"""The healthy rows that a monitor is given to set its own rows against."""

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
from streampr.monitoring.events import group_name
from streampr.storage import Name, read_bytes, shown_name

_RESOLUTION = 256


def baselines_in(source: Accumulator | Name) -> dict[str, Accumulator]:
    """Return a small copy of a baseline under the name "", and of its groups under their names."""
    baseline = _checked_baseline(source).copy()
    parts: dict[str, Accumulator] = {}
    if isinstance(baseline, GroupedPR):
        parts = {group_name(key): group for key, group in baseline.items()}
    parts[""] = baseline.total() if isinstance(baseline, GroupedPR | WindowedPR) else baseline
    copies = {}
    for name, part in parts.items():
        histogram = HistogramPR(_RESOLUTION)
        histogram._merge_unchecked(part)
        copies[name] = of_all_rows(histogram)
    return copies


def _checked_baseline(source: Accumulator | Name) -> Accumulator:
    """Return the accumulator that was given or named, if a monitor's rows can be set against it."""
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
        raise InputError(f"{shown(baseline)} cannot be the baseline of a monitor.")
    if baseline._design.is_down_sampled:
        raise InputError("The baseline kept only some of its negatives, and a monitor sees all.")
    baseline._require_usable_labels()
    return baseline


def of_all_rows(baseline: Accumulator) -> Accumulator:
    """Have a baseline's unlabelled rows estimated. It was taken only if that is sound."""
    baseline.origin = NO_ORIGIN
    baseline._decide_design(Treatment.ESTIMATE)
    return baseline
