"""Taking the rows of one class against the rest out of an accumulator of several classes."""

from functools import reduce

from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import PerClass
from streampr.accumulators.grouped import GroupedPR
from streampr.inputs.batch import Totals
from streampr.inputs.labels import Label


def rows_of_class(pr: Accumulator, label: Label) -> Accumulator:
    """Return one class against the rest, with the same groups and the same origin."""
    class_rows: Accumulator
    if isinstance(pr, GroupedPR):
        class_rows = _groups_of_class(pr, label)
    else:
        class_rows = _copy_of_class(pr, label)
    class_rows.origin = pr.origin
    return class_rows


def _copy_of_class(pr: Accumulator, label: Label) -> Buffered | PerClass:
    assert isinstance(pr, PerClass)
    return pr[label].copy()


def _groups_of_class(pr: GroupedPR, label: Label) -> GroupedPR:
    """Return the same groups, each with a copy of one class against the rest."""
    groups = GroupedPR._grouped_by(pr._grouping, pr._curve_template)
    members = {key: _copy_of_class(classes, label) for key, classes in pr.items()}
    if pr._has_own_grids:  # Then the groups' total was counted apart, and is copied too.
        return groups._with_own_grids(members, _copy_of_class(pr.total(), label))
    groups._members = members
    groups._totals = reduce(Totals.plus, (member._totals for member in members.values()), Totals())
    return groups
