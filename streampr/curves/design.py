"""How some rows came to have labels, and so which labels speak for the rows that have none."""

import math
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from streampr.curves.bands import Labelled, RankBands
from streampr.curves.bounds import NO_SPANS, Spans
from streampr.curves.imputation import Imputed
from streampr.curves.resampling import BandFigure, BandModel, Share
from streampr.curves.runs import Runs
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Floats

_BEYOND_CHANCE = 4.0
"""Standard errors."""
_UNEVEN = 0.25
"""The mean logarithm of the ratio of the two classes' weights."""
_POOLED_LABELS = 1.5
"""In effect. Larger pools would hide how well a second model ranks a small holdout."""


class Treatment(Enum):
    """What a whole log has decided for its unlabelled rows."""

    FAIR_SAMPLE = auto()
    """The labelled rows speak for themselves. Only a budget counts the others."""
    ESTIMATE = auto()
    """The user has said that, at a given score, getting a label is unrelated to the truth."""
    BY_PROBABILITIES = auto()
    SAMPLE_ALONE = auto()
    """There are probabilities, and the rows that were not drawn are absent."""
    UNKNOWN = auto()
    """The labels are no fair sample, and nobody could be asked what the other rows are."""


class UnlabelledRows(NamedTuple):
    """What is known of the rows without labels, and of how the others came to have theirs."""

    unlabelled: Runs
    spans: Spans
    """The bins of the unlabelled rows."""
    pending: Runs
    """Those of them that were drawn, each over its probability."""
    pending_rows: float
    positives: Runs
    negatives: Runs
    amounts: Runs
    """What the labelled rows stand for beyond themselves, by their probabilities."""
    has_probabilities: bool = False

    def are_fair(self, treatment: Treatment) -> bool:
        """Say whether the labelled rows speak for these, so that only a budget counts them."""
        stood_for = self.positives.total + self.negatives.total
        return treatment is Treatment.FAIR_SAMPLE and not self.has_probabilities and not stood_for


class StandIns(NamedTuple):
    """With probabilities, a row counts once as itself, and 1/p - 1 times for unlabelled ones.

    Rows that were sure to get a label thus say nothing of the others, however many they are.
    """

    labelled: Labelled
    lows: Floats
    """Of the *pools*, which are runs of bands that have enough such rows."""
    shortfall: float
    """How many times the labels there would be if every row that was drawn had one."""
    are_uneven: bool
    """Whether the chances vary among close scores, as for a model that did not choose the rows.

    A pool's few labels would then seldom include a heavy negative, and its share would be too high.
    So its positives are summed instead, and the rest of its rows are the negatives.
    """


class LabelDesign(NamedTuple):
    labelled: Labelled
    unlabelled: Runs
    bands: RankBands
    has_probabilities: bool = False
    is_sample: bool = False
    """Whether the rows that were not drawn are absent, so that the labelled ones stand for them."""
    stand_ins: StandIns | None = None
    negative_factor: float = 1.0
    is_fair: bool = False
    """Whether the labels are a fair sample, and the other rows matter only to a budget."""

    @staticmethod
    def of(
        rows: tuple[Runs, Runs],
        spans: Spans,
        unlabelled_rows: UnlabelledRows,
        treatment: Treatment,
        imputed: Imputed | None,
    ) -> "LabelDesign | None":
        """Return the design, or None if the labelled rows are all the rows."""
        labelled, unlabelled = _labelled(rows, spans, unlabelled_rows), unlabelled_rows.unlabelled
        if unlabelled_rows.positives.total + unlabelled_rows.negatives.total:
            return _with_probabilities(labelled, unlabelled_rows, treatment)
        if not unlabelled.total:
            return None
        if imputed is not None:
            return _of_groups(labelled, unlabelled_rows, imputed)
        bands = RankBands.of(labelled, unlabelled, unlabelled_rows.spans)
        if treatment is Treatment.UNKNOWN:
            bands = bands._replace(unknown=np.ones(len(bands.lows), bool))
        elif unlabelled_rows.has_probabilities and not unlabelled_rows.pending_rows:
            # Every label was certain to come, so the other rows had no chance of one.
            bands = bands._replace(unknown=bands.unknown | (bands.unlabelled > 1e-9 * bands.rows))
        return LabelDesign(labelled, unlabelled, bands, is_fair=unlabelled_rows.are_fair(treatment))

    @property
    def shares(self) -> Floats:
        """Of positives, among the unlabelled rows of each band."""
        if self.stand_ins is None:
            return self.bands.shares
        pools = RankBands.at(self.stand_ins.lows, self.stand_ins.labelled, self.unlabelled)
        own = pools.of_scores(self.bands.lows)
        if self.stand_ins.are_uneven:
            return np.asarray(pools.mass[0] / np.maximum(pools.unlabelled, 1e-300)).clip(max=1)[own]
        return np.where(pools.mass.sum(axis=0)[own] > 0, pools.shares[own], self.bands.shares)

    def lows_with(self, edges: Array) -> Floats:
        """Return the lowest score of each band, from the top, once they are cut at more edges."""
        return np.union1d(self.bands.lows, edges)[::-1]

    def model(self, figure: BandFigure, edges: Array) -> tuple[BandModel, Floats, Floats]:
        """Return a figure of the bands, cut at more edges, with its cells' masses and squares."""
        labelled, stand_ins, factor = self.labelled, self.stand_ins, self.negative_factor
        lows = self.lows_with(edges)
        fallback, places = self.shares[self.bands.of_scores(lows)], np.arange(len(lows))
        if stand_ins is None:
            bands = RankBands.at(lows, labelled, self.unlabelled)
            sampled = bands.mass.sum(axis=0) if self.is_sample else None
            share = Share(bands.rows, places, places, fallback, sampled)
            return BandModel(figure, [share], factor), bands.mass, bands.squares
        bands = RankBands.at(lows, labelled._replace(weighted=labelled.rows), self.unlabelled)
        ends = np.union1d(stand_ins.lows, edges)[::-1]
        pools = RankBands.at(ends, stand_ins.labelled, self.unlabelled)
        # The cells are the bands' own rows, and then the pools' stand-ins.
        cells = np.arange(len(lows) + len(ends))
        is_own, pool = cells < len(lows), pools.of_scores(lows)
        rows = pools.unlabelled[pool] if stand_ins.are_uneven else None
        shares = [
            Share(bands.labels, places, np.where(is_own, cells, -1), fallback),
            Share(
                bands.unlabelled,
                pool,
                np.where(is_own, -1, cells - len(lows)),
                fallback,
                None,
                rows,
            ),
        ]
        masses = np.hstack([bands.mass, pools.mass]), np.hstack([bands.squares, pools.squares])
        return BandModel(figure, shares, factor), *masses


def is_sample_alone(rows: tuple[Runs, Runs], unlabelled_rows: UnlabelledRows) -> bool:
    """Say whether rows with probabilities are a sample without the log that it was drawn from."""
    if _has_rows_not_drawn(unlabelled_rows):
        return False
    stood_for = unlabelled_rows.positives.total + unlabelled_rows.negatives.total
    if stood_for > 1.5 * unlabelled_rows.unlabelled.total:
        return True
    return stood_for > 0 and _is_half_done(
        _labelled(rows, NO_SPANS, unlabelled_rows), unlabelled_rows
    )


def share_stood_for(
    rows: tuple[Runs, Runs], spans: Spans, unlabelled_rows: UnlabelledRows
) -> float:
    """Return the share of all rows that a sample stands for, or 1 if chance explains the rest.

    The sum of 1 / p over the rows that were drawn estimates the number that they were drawn from
    (Horvitz and Thompson). Ranges of scores that had no chance of a label are left out.
    """
    if not _has_rows_not_drawn(unlabelled_rows):
        return 1.0
    labelled = _labelled(rows, spans, unlabelled_rows)
    bands = RankBands.of(labelled, unlabelled_rows.unlabelled, unlabelled_rows.spans)
    given = float(bands.rows.sum())
    stood_for, variance = _sums(labelled.weighted)
    if stood_for - given > _BEYOND_CHANCE * math.sqrt(variance):
        return stood_for / given
    with_a_chance = float(bands.rows[~bands.unknown].sum())
    stood_for, variance = _sums((*labelled.weighted, unlabelled_rows.pending))
    if not stood_for:
        return 1.0
    # A sample that falls short by chance also understates its variance, by about as much.
    error = math.sqrt(variance * with_a_chance / stood_for)
    if with_a_chance - stood_for > _BEYOND_CHANCE * error:
        return stood_for / given
    return 1.0


def _has_rows_not_drawn(unlabelled_rows: UnlabelledRows) -> bool:
    return unlabelled_rows.pending_rows < unlabelled_rows.unlabelled.total * (1 - 1e-9)


def _sums(parts: tuple[Runs, ...]) -> tuple[float, float]:
    """Return the mass of some rows, and the sum of their squared weights."""
    return sum(runs.total for runs in parts), sum(runs.squared.total for runs in parts)


def _labelled(rows: tuple[Runs, Runs], spans: Spans, unlabelled_rows: UnlabelledRows) -> Labelled:
    weighted = rows[0].plus(unlabelled_rows.positives), rows[1].plus(unlabelled_rows.negatives)
    return Labelled(rows, weighted, spans)


def _of_groups(
    labelled: Labelled, unlabelled_rows: UnlabelledRows, imputed: Imputed
) -> LabelDesign:
    """Return the design behind the intervals of an estimate that was made group by group."""
    positives, negatives = (
        Runs((*rows.tallies, *map(labelled.spans.lowered, stood_for.tallies)))
        for rows, stood_for in zip(labelled.rows, imputed.stood_for, strict=True)
    )
    labelled = labelled._replace(weighted=(positives, negatives))
    lows = RankBands.of(labelled, unlabelled_rows.unlabelled, unlabelled_rows.spans).lows
    low, high = imputed.unknown
    lows = np.unique(np.concatenate([lows, low, high[high < np.inf]]))[::-1]
    is_unknown = low.searchsorted(lows, "right") > high.searchsorted(lows, "right")
    bands = RankBands.at(lows, labelled, unlabelled_rows.unlabelled)._replace(unknown=is_unknown)
    return LabelDesign(labelled, unlabelled_rows.unlabelled, bands)


def _with_probabilities(
    labelled: Labelled, unlabelled_rows: UnlabelledRows, treatment: Treatment
) -> LabelDesign:
    unlabelled = unlabelled_rows.unlabelled
    bands = RankBands.of(labelled, unlabelled, unlabelled_rows.spans)
    if treatment is Treatment.SAMPLE_ALONE:
        labelled, unlabelled = labelled._replace(rows=labelled.weighted), unlabelled_rows.pending
        bands = RankBands.at(bands.lows, labelled, unlabelled)._replace(unknown=bands.unknown)
        return LabelDesign(labelled, unlabelled, bands, has_probabilities=True, is_sample=True)
    rows = float(bands.rows[~bands.unknown].sum())
    shortfall = 1 / (1 - _missing(labelled.weighted, rows))
    parts = zip(
        labelled.weighted, (unlabelled_rows.positives, unlabelled_rows.negatives), strict=True
    )
    first, second = (beyond.plus(_beyond(own, shortfall)) for own, beyond in parts)
    standing = labelled._replace(weighted=(first, second))
    own = RankBands.at(bands.lows, standing, unlabelled)._replace(unknown=bands.unknown)
    are_uneven = _are_uneven(own)
    return LabelDesign(
        labelled,
        unlabelled,
        bands,
        has_probabilities=True,
        stand_ins=StandIns(standing, _pooled(own, are_uneven), shortfall, are_uneven),
    )


def _is_half_done(labelled: Labelled, unlabelled_rows: UnlabelledRows) -> bool:
    """Tell a sample on its own from a whole log in which every row has its probability.

    In a whole log the labelled rows stand for all rows, and had better chances than the others.
    """
    labels, mass = (sum(own.total for own in runs) for runs in (labelled.rows, labelled.weighted))
    are_alike = unlabelled_rows.pending.total * labels < 1.2 * mass * unlabelled_rows.pending_rows
    return (
        are_alike and _missing(labelled.weighted, unlabelled_rows.unlabelled.total + labels) > 1 / 3
    )


def _missing(drawn: tuple[Runs, ...], rows: float) -> float:
    """Return the share of the rows that those drawn do not stand for, unless chance explains it."""
    stood_for, variance = _sums(drawn)
    missing = rows - stood_for
    return missing / rows if missing > _BEYOND_CHANCE * math.sqrt(variance) else 0.0


def _beyond(runs: Runs, times: float) -> Runs:
    """Return what rows would add to their masses and their squares, at so many times the weight."""
    more = (
        Tally(t.scores, t.masses() * (times - 1), t.squared() * (times**2 - 1))
        for t in runs.tallies
    )
    return Runs(tuple(more) if times > 1 else ())


def _are_uneven(bands: RankBands) -> bool:
    """Look for negatives that outweigh their band's positives, or for rows that none stands for."""
    with np.errstate(all="ignore"):
        positive, negative = bands.squares / bands.mass
        ratios = np.log(negative / positive)[(bands.mass > 0).all(axis=0)]
    lacking = (bands.unlabelled * ~bands.unknown - bands.mass.sum(axis=0)).cumsum()
    squares = bands.squares.sum(axis=0).cumsum()
    is_short = (squares > 0) & (lacking > 2 * _BEYOND_CHANCE * np.sqrt(squares))
    return bool(is_short.any() or (len(ratios) and abs(ratios.mean()) > _UNEVEN))


def _pooled(bands: RankBands, are_uneven: bool) -> Floats:
    """Return the lows of runs of bands that have enough labels, or no rows that need any."""
    ends: list[int] = []
    start, is_open, unknown = 0, False, bands.unknown
    for end in range(len(unknown)):
        own = slice(start, end + 1)
        mass, squares = bands.mass[:, own].sum(), bands.squares[:, own].sum()
        has_enough = mass > 0 and mass * mass >= _POOLED_LABELS * squares
        has_enough &= not are_uneven or bands.mass[0, own].sum() <= bands.unlabelled[own].sum()
        is_last = end + 1 == len(unknown) or unknown[end] != unknown[end + 1]
        if has_enough or is_last or np.array_equal(bands.rows[own], bands.labels[own]):
            if is_last and is_open and not has_enough:  # The rest joins the pool before it.
                ends.pop()
            ends.append(end)
            start, is_open = end + 1, has_enough and not is_last
    return bands.lows[ends]
