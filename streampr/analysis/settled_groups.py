"""Which settled rows belong to each group that is estimated."""

from collections.abc import Sequence

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.inputs.arrays import Indices
from streampr.inputs.keys import Grouping, Key, parts_of, respelt

_NO_ROWS = None
"""The key of a curve without rows. The keys of the other settled curves are tuples."""


def settled_groups(
    settled: Accumulator, keys: Sequence[Key], grouping: Grouping
) -> tuple[KeyedCurves, Indices] | None:
    """Return the settled curves of some groups, and the place of each group's curve among them.

    Groups are matched by those of their columns that the settled rows have too, so several groups
    may share a curve. If there are no such columns, or no groups, return None.
    """
    if not (keys and isinstance(settled, GroupedPR)):
        return None
    grouping.require_ranges_of(settled._grouping, "The reference")
    names = [name.casefold() for name in grouping.by]
    # Groups that were made in Python have no names, and are taken to be the log's.
    settled_names = [name.casefold() for name in settled._grouping.names or names]
    shared_names = [name for name in names if name in settled_names]
    if not shared_names:
        return None

    wanted_keys = _narrowed(keys, [names.index(name) for name in shared_names])
    settled_keys = settled.keys()
    narrowed_keys = _narrowed(settled_keys, [settled_names.index(name) for name in shared_names])
    wanted = set(wanted_keys)
    pairs = zip(settled_keys, narrowed_keys, strict=True)
    new_keys = {key: narrowed for key, narrowed in pairs if narrowed in wanted}
    curves = settled._regrouped(Grouping(), new_keys)._keyed_curves()

    places = np.array([curves.index_by_key.get(key, len(curves)) for key in wanted_keys], np.intp)
    if len(curves) < len(wanted):
        empty = settled._template._empty_copy()
        no_rows = KeyedCurves.from_accumulators([_NO_ROWS], [empty], [empty.curve()])
        curves = KeyedCurves.concatenate([curves, no_rows])
    return curves, places


def _narrowed(keys: Sequence[Key], columns: Sequence[int]) -> list[Key]:
    """Return some parts of each key, as a log would spell them. A part that a key lacks is None."""
    all_parts = list(map(parts_of, keys))
    by_column = [
        [respelt(parts[column]) if column < len(parts) else None for parts in all_parts]
        for column in columns
    ]
    return list(zip(*by_column, strict=True))
