"""`Change`, which is how a diagnosis reports a change, with the figures of the log's own rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

from streampr.analysis.diagnosis.conditions import slice_condition
from streampr.analysis.diagnosis.effects import Step, class_totals_of, slice_figures
from streampr.analysis.diagnosis.evidence import ChangeKind
from streampr.analysis.diagnosis.slices import Slice
from streampr.analysis.diagnosis.space import INSIDE, SearchSpace
from streampr.curves.intervals import Interval
from streampr.inputs.arrays import Floats
from streampr.inputs.keys import Key


@dataclass(frozen=True)
class Change:
    """One cause of a change in the AP of all rows.

    `share`, `before` and `after` are those of the log's own rows. The rows before are those from
    `since` to `start`, and the rows after are those from `start` to `until`.
    """

    start: datetime
    """When the first period that has the change begins."""
    where: dict[str, Key]
    """The slice, as columns and their values. It is empty for a change everywhere."""
    kind: ChangeKind
    """It is "ranking" if the model scores the slice's rows better or worse, "prevalence" if
    positives are more or less common there, and "mix" if the slice itself is."""
    effect: float
    """How far the change moved the AP of all rows, from its start until the slice's next change."""
    effect_interval: Interval
    share: float
    """The slice's share of the rows, or of their weight, after the change."""
    before: float
    after: float
    """The slice's own figure: its AP at the overall prevalence, its prevalence, or its share."""
    moved: str | None
    """For ranking, whether the scores of the "positives" or of the "negatives" did the most."""
    inside: tuple[float, ...] = field(repr=False)
    outside: tuple[float, ...] = field(repr=False)
    """That figure in each of `Diagnosis.periods`, for the slice and for the rest."""
    condition: str = field(default="", repr=False)
    """The slice as SQL for `where=`. It is empty for a change everywhere."""
    since: datetime | None = field(default=None, repr=False)
    until: datetime | None = field(default=None, repr=False)
    """The starts of the slice's previous and next changes of this kind, if it has any."""
    roc_auc: tuple[float, float] | None = field(default=None, repr=False)
    """The slice's ROC AUC before and after, if only that showed the change. The interval of the
    effect may then hold zero."""


def describe_steps(
    steps: Sequence[Step],
    kind: ChangeKind,
    slice_: Slice,
    mass: Floats,
    space: SearchSpace,
    z: float,
) -> list[Change]:
    """Return a `Change` for each step of one kind in one slice.

    Args:
        steps: The steps to report, in order of time. Only these bound the rows before and after.
        kind: Their kind.
        slice_: Their slice.
        mass: The slice's mass as it was logged, with the axes (period, side, class, cell).
        space: The slices and the periods.
        z: The standard errors that an interval spans on each side of an effect.
    """
    class_totals = class_totals_of(mass)
    inside_by_period, outside_by_period = slice_figures(kind, mass, class_totals, space).T.tolist()

    starts = [step.start for step in steps]
    by_stretch = np.add.reduceat(mass, [0, *starts])
    stretch_figures = slice_figures(kind, by_stretch, class_totals, space)[:, INSIDE].tolist()
    # Stretch i runs from time i to time i + 1. None is an end of the log.
    times = [None, *(space.periods[start] for start in starts), None]

    changes = []
    for earlier, step in enumerate(steps):
        later = earlier + 1
        margin = z * step.effect.error
        change = Change(
            start=space.periods[step.start],
            where=space.slices.where(slice_),
            kind=kind,
            effect=step.effect.size,
            effect_interval=(step.effect.size - margin, step.effect.size + margin),
            share=float(by_stretch[later, INSIDE].sum() / by_stretch[later].sum()),
            before=stretch_figures[earlier],
            after=stretch_figures[later],
            moved=step.moved,
            inside=tuple(inside_by_period),
            outside=tuple(outside_by_period),
            condition=slice_condition(slice_, space.slices),
            since=times[earlier],
            until=times[later + 1],
        )
        changes.append(change)
    return changes
