"""How many labels each band of ranks gets, in each stratum of a log.

A row's chance falls as its rank to the power -0.7. That needs no calibration, and no guess of the
prevalence. Ranks need only be rough here, since the draw counts each band's rows exactly.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Array, Floats
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key, parts_of

_POWER = 0.3
"""The labels among the first r rows grow as r to this power."""
_MOST_BANDS = 64
_LABELS_IN_A_BAND = 8
_SKETCH_GROWTH = 1.04
_SKETCH_ENTRIES = 4096
_COMMON_VERDICT = 0.6
"""The share of a group's labels for the rows that have its commonest second opinion."""
_MOST_VERDICTS = 12


class Ranks(NamedTuple):
    """Some of a stratum's scores, from the top, each with the rows that it stands for."""

    scores: Array
    rows: Array

    @staticmethod
    def of(scores: Array) -> "Ranks":
        ranks = _growing(len(scores))
        return Ranks(np.sort(scores)[-ranks].astype(np.float64), np.diff(ranks, prepend=0))

    def plus(self, other: "Ranks") -> "Ranks":
        scores, rows = map(np.concatenate, zip(self, other, strict=True))
        order = (-scores).argsort(kind="stable")
        scores, rows = scores[order], rows[order]
        if len(rows) <= _SKETCH_ENTRIES:
            return Ranks(scores, rows)
        through = rows.cumsum()
        kept = np.unique(through.searchsorted(_growing(through[-1])))
        return Ranks(scores[kept], np.diff(through[kept], prepend=0))

    def at(self, ranks: Floats) -> Floats:
        found: Floats = self.scores[self.rows.cumsum().searchsorted(ranks)]
        return found


class Stratum(NamedTuple):
    lows: list[Floats]
    """For each column of scores, the lowest score of each band but the last, from the top."""
    wanted: Floats
    """The number of labels for each band, if all had enough rows."""

    def bands_of(self, columns: list[Array]) -> Array:
        """A row is in the highest band that any of its scores reaches."""
        pairs = zip(self.lows, columns, strict=True)
        bands: Array = np.minimum.reduce([(-lows).searchsorted(-own) for lows, own in pairs])
        return bands


def planned(ranks: Mapping[Key, list[Ranks]], rows: int, has_verdicts: bool) -> dict[Key, Stratum]:
    """Plan each stratum. With verdicts, the first part of a stratum's key is its verdict."""
    if rows < 2 * len(ranks):
        raise InputError(
            f"{rows:,} rows cannot be spread over {len(ranks):,} groups.",
            f"Give at least `rows={2 * len(ranks)}`, or fewer groups.",
        )
    sizes = {key: int(own[0].rows.sum()) for key, own in ranks.items()}
    shares = _shares(sizes, has_verdicts)
    labels = spread(rows, np.array([shares[key] for key in sizes]), np.array([*sizes.values()]))
    return {key: _stratum(ranks[key], sizes[key], n) for key, n in zip(sizes, labels, strict=True)}


def spread(total: int, wanted: Floats, most: Array) -> Array:
    """Return whole numbers in proportion to those wanted, each from 1 up to its `most`.

    >>> spread(10, np.array([1.0, 1.0, 0.0, 1.0]), np.array([2, 100, 100, 100])).tolist()
    [2, 4, 1, 3]
    """
    if most.sum() <= total:
        return most
    wanted, low, high = np.maximum(wanted / wanted.sum(), 1e-12), 0.0, total * 1e12

    def given(scale: float) -> Array:
        return np.asarray(np.minimum(np.maximum(wanted * scale + 0.5, 1), most), np.int64)

    for _ in range(100):
        middle = (low + high) / 2
        low, high = (middle, high) if given(middle).sum() <= total else (low, middle)
    counts, more = given(low), given(high) > given(low)
    counts += more & (more.cumsum() <= total - counts.sum())
    return counts


def _shares(sizes: Mapping[Key, int], has_verdicts: bool) -> dict[Key, float]:
    """Each group gets as many labels as any other, and shares them among its verdicts."""
    if not has_verdicts:
        return dict.fromkeys(sizes, 1.0)
    if len({parts_of(key)[0] for key in sizes}) > _MOST_VERDICTS:
        raise InputError(
            f"A second opinion is a verdict, such as yes or no, and this has over {_MOST_VERDICTS} "
            "different values.",
            "If it is a score, give it as one more `scores=`.",
        )
    groups, shares = defaultdict[Key, list[Key]](list), {}
    for key in sizes:
        groups[parts_of(key)[1:]].append(key)
    for keys in groups.values():
        common, *others = sorted(keys, key=sizes.__getitem__, reverse=True)
        shares[common] = _COMMON_VERDICT if others else 1.0
        shares |= {key: (1 - _COMMON_VERDICT) / len(others) for key in others}
    return shares


def _stratum(ranks: list[Ranks], size: int, labels: int) -> Stratum:
    count = min(max(labels // _LABELS_IN_A_BAND, 1), _MOST_BANDS)
    ends = np.unique(np.ceil(size * (np.arange(1, count) / count) ** (1 / _POWER)))
    lows = [own.at(ends) for own in ranks]
    # Tied scores stay together, and so a band may reach far beyond its rank.
    reached = [
        own.rows.cumsum()[(-own.scores).searchsorted(-low, "right") - 1]
        for own, low in zip(ranks, lows, strict=True)
    ]
    through = np.mean([(np.append(own, size) / size) ** _POWER for own in reached], axis=0)
    return Stratum(lows, labels * np.diff(through, prepend=0))


def _growing(last: int) -> Array:
    """Return ranks from 1 to the last, that grow by a fixed ratio."""
    steps = 2 + int(np.log(last) / np.log(_SKETCH_GROWTH))
    return np.unique(np.geomspace(1, last, steps).round().astype(np.int64))
