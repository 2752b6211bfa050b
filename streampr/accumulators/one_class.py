"""Taking the rows of one class against the rest out of an accumulator of several classes."""

from functools import reduce

from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import PerClass
from streampr.accumulators.grouped import GroupedPR
from streampr.inputs.batch import Totals
from streampr.inputs.labels import Label


def rows_of_class(pr: Accumulator, label: Label) -> Accumulator:
    """Return an accumulator of two classes, with the same groups and the same origin."""
    rows = _groups_of_class(pr, label) if isinstance(pr, GroupedPR) else _member(pr, label)
    rows.origin = pr.origin
    return rows


def _member(pr: Accumulator, label: Label) -> Buffered | PerClass:
    assert isinstance(pr, PerClass)
    return pr[label].copy()


def _groups_of_class(pr: GroupedPR, label: Label) -> GroupedPR:
    groups = GroupedPR._grouped_by(pr._grouping, pr._curve_template)
    members = {key: _member(classes, label) for key, classes in pr.items()}
    if pr._has_own_grids:
        return groups._on_grids(members, _member(pr.total(), label))
    groups._members = members
    groups._totals = reduce(Totals.plus, (member._totals for member in members.values()), Totals())
    return groups
