"""Which settled rows belong to each group that is estimated.

`estimation.py` calls this, so that a group can learn from its own settled rows. The settled rows
have no periods, and a reference may lack some columns of the groups, so the keys differ.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.inputs.arrays import Indices
from streampr.inputs.keys import Grouping, Key, parts_of, respelt

_NO_ROWS = None
"""The key of a curve without rows. The keys of the other settled curves are tuples."""


class MatchedCurves(NamedTuple):
    """The settled curves of the groups that are estimated."""

    curves: KeyedCurves
    places: Indices
    """For each estimated group, the place of its curve. Several groups may share a curve."""


def match_settled_curves(
    settled: Accumulator, keys: Sequence[Key], grouping: Grouping
) -> MatchedCurves | None:
    """Return the settled curve of each of some groups, whose keys are those of this grouping.

    Groups are matched by those of their columns that the settled rows have too, and never by their
    periods. A group without settled rows gets an empty curve. The result is None if there are no
    groups, or no columns to match them by.
    """
    if not keys or not isinstance(settled, GroupedPR):
        return None
    grouping.require_ranges_of(settled._grouping, "The reference")
    names = [name.casefold() for name in grouping.by]
    # Groups that were made in Python have no names, and are taken to be the log's.
    settled_names = [name.casefold() for name in settled._grouping.names or names]
    shared_names = [name for name in names if name in settled_names]
    if not shared_names:
        return None

    # A shared key has only the parts that both sides have, in the order of `shared_names`.
    shared_keys = _chosen_parts(keys, [names.index(name) for name in shared_names])
    wanted = set(shared_keys)
    settled_keys = settled.keys()
    places_in_settled_key = [settled_names.index(name) for name in shared_names]
    settled_shared_keys = _chosen_parts(settled_keys, places_in_settled_key)
    new_keys = {
        key: shared_key
        for key, shared_key in zip(settled_keys, settled_shared_keys, strict=True)
        if shared_key in wanted
    }
    curves = settled._regrouped(Grouping(), new_keys)._keyed_curves()

    place_of_empty_curve = len(curves)
    places = [curves.index_by_key.get(key, place_of_empty_curve) for key in shared_keys]
    if len(curves) < len(wanted):
        empty = settled._template._empty_copy()
        empty_curve = KeyedCurves.from_accumulators([_NO_ROWS], [empty], [empty.curve()])
        curves = KeyedCurves.concatenate([curves, empty_curve])
    return MatchedCurves(curves, np.array(places, np.intp))


def _chosen_parts(keys: Sequence[Key], places: Sequence[int]) -> list[Key]:
    """Return a tuple of each key's parts at some places, as a log would spell them.

    A part that a key lacks is None.
    """
    all_parts = list(map(parts_of, keys))
    columns = []
    for place in places:
        column = [respelt(parts[place]) if place < len(parts) else None for parts in all_parts]
        columns.append(column)
    return list(zip(*columns, strict=True))
