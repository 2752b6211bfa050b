"""The reducer behind an estimate: the young rows of a log, and the delays of the settled ones."""

import math
import zlib
from typing import Self

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.analysis.ages import Ages, DaySizes
from streampr.columns.ids import id_texts
from streampr.columns.labels import labels_in, with_labels
from streampr.columns.rows import RowReader
from streampr.columns.times import instants
from streampr.engine.query import Query
from streampr.engine.reducers import AccumulatingReducer
from streampr.inputs.arrays import Floats
from streampr.inputs.batch import Checked
from streampr.inputs.labels import Verdict
from streampr.inputs.roles import ARRIVAL, LABEL, SAMPLING_PROBABILITY, TIME, UNIT
from streampr.inputs.times import DAY
from streampr.sources.raw_batches import RawBatch
from streampr.stats.day_scatter import CohortDays
from streampr.stats.delays import NO_POSITIVES, Delays, Positives
from streampr.stats.maturity import DelayCounter

_MOST_YOUNG = 200_000


class Unsettled(AccumulatingReducer):
    """Counts the rows younger than `span`, with those that are not known positives as negatives.

    Their ages are counted in the strata of scores that `strata` part.
    """

    def __init__(
        self,
        reader: RowReader,
        empty: Accumulator,
        query: Query,
        as_of: float,
        span: float,
        strata: Floats,
    ) -> None:
        super().__init__(reader, empty)
        self.ages = Ages(strata)
        self.day_sizes = DaySizes()
        self.maturity = query.waiting or span
        self.delays = Delays()
        self.late = DelayCounter(self.maturity, as_of)
        self.young = NO_POSITIVES
        """The known positives that are not settled, which show when labels came of late."""
        self.first_time = math.inf
        self.last_time = -math.inf
        """These two are of the rows that are counted, if they have times."""
        self._zone = query.zone
        self._as_of = as_of
        self._span = span
        self._skips_unlabelled = not query.unlabelled_are_negative

    def read(self, raw_batch: RawBatch) -> Checked:
        # Young rows count whether or not they were drawn for a label.
        raw_batch.columns.pop(SAMPLING_PROBABILITY, None)
        if LABEL not in self.columns:
            raw_batch = with_labels(
                raw_batch, np.zeros(raw_batch.rows, np.int32), [Verdict.NEGATIVE]
            )
        times = instants(raw_batch, TIME, self._zone) if TIME in raw_batch.columns else None
        ages = self._ages_of(times, raw_batch.rows)
        has_arrivals = ARRIVAL in raw_batch.columns
        if has_arrivals:
            self._learn_delays(raw_batch.take(np.flatnonzero(ages >= self.maturity)))
            immature = raw_batch.take(np.flatnonzero(ages < self.maturity))
            self._note_young(self._positives(immature))

        counted = np.flatnonzero(ages < self._span)
        rows = super().read(raw_batch.take(counted))
        if times is not None:
            self.first_time = float(np.fmin.reduce(times[counted], initial=self.first_time))
            self.last_time = float(np.fmax.reduce(times[counted], initial=self.last_time))
            # Days are counted back from now, so that the last 24 hours are one day and not two.
            seconds = ages if self._as_of < np.inf else times
            self.day_sizes.add(rows, seconds[counted] / DAY)
        if has_arrivals:
            self.ages.add(rows, ages[counted])
        return rows

    def merge(self, other: Self) -> None:
        self.pr._merge_unchecked(other.pr)
        self.ages.merge(other.ages)
        self.day_sizes.merge(other.day_sizes)
        self.delays.merge(other.delays)
        self.late.merge(other.late)
        self._note_young(other.young)
        self.first_time = min(self.first_time, other.first_time)
        self.last_time = max(self.last_time, other.last_time)

    def days(self, effective: Floats) -> CohortDays | None:
        """Add the span of all counted rows to the days of some cohorts, if the rows have times."""
        if self.first_time > self.last_time:
            return None
        spanned = (self.last_time - self.first_time) / DAY
        return CohortDays(effective, spanned=spanned or 1.0)  # Bare dates span a day at least.

    def _ages_of(self, times: Floats | None, rows: int) -> Floats:
        """Rows that cannot be dated are all new, unless no rows are to be counted."""
        if times is not None and self._as_of < np.inf:
            return self._as_of - times
        return np.full(rows, np.inf if self._span == 0 else 0.0)

    def _positives(self, raw_batch: RawBatch) -> Positives:
        [batch] = super().read(raw_batch).batches
        places = (
            np.flatnonzero(batch.positive) if batch.kept is None else batch.kept[batch.positive]
        )
        if not len(places):
            return NO_POSITIVES
        positives = raw_batch.take(places)
        times = instants(positives, TIME, self._zone)
        arrivals = positives.columns[ARRIVAL].to_numpy(zero_copy_only=False)
        units = np.zeros(len(places))
        if UNIT in positives.columns:
            texts = id_texts(positives.columns[UNIT]).fill_null("").to_pylist()
            units[:] = [zlib.crc32(text.encode()) for text in texts]
        return Positives(
            times=times,
            scores=batch.scores[batch.positive],
            delays=np.maximum(arrivals - times, 0),
            units=units,
        )

    def _note_young(self, positives: Positives) -> None:
        self.young = self.young.plus(positives.at(~np.isnan(positives.delays)))
        if len(self.young.times) > _MOST_YOUNG:
            self.young = _latest_by_score(self.young, _MOST_YOUNG // 2)

    def _learn_delays(self, settled: RawBatch) -> None:
        positives = self._positives(settled)
        self.delays.add(positives)
        self.late.add_rows(instants(settled, TIME, self._zone))
        self.late.add_positives(positives.times, positives.delays)
        self.delays.matured += settled.rows
        if self._skips_unlabelled:
            labels, codes = labels_in(settled)
            is_unlabelled = np.array([label is Verdict.NEGATIVE for label in labels], bool)
            self.delays.unlabelled += int(np.count_nonzero(is_unlabelled.take(codes)))


def _latest_by_score(positives: Positives, count: int) -> Positives:
    """Return the positive whose label came last in each of so many ranges of close scores."""
    ranks = positives.scores.argsort().argsort()
    ranges = ranks * count // len(ranks)
    order = np.lexsort([positives.arrivals, ranges])
    is_last_of_range = np.diff(ranges[order], append=-1) != 0
    latest = positives.at(order[is_last_of_range])
    return latest._replace(units=np.zeros(len(latest.times)))
