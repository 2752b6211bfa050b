"""The reducer behind an estimate: the young rows of a log, and the delays of the settled rows.

`estimation.py` runs it in a scan that gives it the rows of every age. A row is *settled* once it is
as old as the maturity, and *immature* before. It is *young* if it is to be estimated. The young
rows are the immature rows, unless `recent=` or a reference gives them another span.
"""

import math
import zlib
from typing import Self

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.analysis.ages import AgeCounter, DayMassCounter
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

_MOST_IMMATURE_POSITIVES = 200_000
"""The most immature positives that are kept before they are thinned to half as many.

More would cost memory. Fewer would say less exactly when each range of scores last got a label.
"""


class YoungRowCounter(AccumulatingReducer):
    """Counts the young rows in `pr`, where every row that is not a known positive is a negative.

    If the labels have times, it also counts the young rows' ages, and learns the delays of the
    settled rows' labels.
    """

    def __init__(
        self,
        reader: RowReader,
        empty: Accumulator,
        query: Query,
        *,
        as_of: float,
        span: float,
        stratum_edges: Floats,
    ) -> None:
        """Begin with no rows.

        Args:
            reader: It checks the rows.
            empty: The accumulator to count the young rows in.
            query: It gives the maturity, the time zone and the meaning of a missing label.
            as_of: The moment that ages are counted to, or infinity if ages are not needed.
            span: The age in seconds below which a row is young. With 0, only delays are learnt.
            stratum_edges: The scores that part the strata in which ages are counted.
        """
        super().__init__(reader, empty)
        self.ages = AgeCounter(stratum_edges)
        self.day_mass = DayMassCounter()
        self.first_time = math.inf
        """The time of the oldest young row. It stays infinite if no young row has a time."""
        self.last_time = -math.inf
        """The time of the newest young row."""

        self.maturity = query.maturity or span
        """The age from which a row is settled. Without a maturity, that is the span."""
        self.delays = Delays()
        """The delays of the settled positives, which the estimate learns from."""
        self.delay_counter = DelayCounter(self.maturity, as_of)
        """Counts of the same delays, to check that the maturity is long enough."""
        self.immature_positives = NO_POSITIVES
        """The known positives that are not settled, which show when labels came of late."""

        self._zone = query.zone
        self._as_of = as_of
        self._span = span
        self._skips_unlabelled = not query.unlabelled_are_negative

    def read(self, raw_batch: RawBatch) -> Checked:
        """Note the ages and the delays of a batch, and return its young rows to be counted."""
        # Young rows count whether or not they were drawn for a label.
        raw_batch.columns.pop(SAMPLING_PROBABILITY, None)
        if LABEL not in self.columns:
            first_label_for_all = np.zeros(raw_batch.rows, np.int32)
            raw_batch = with_labels(raw_batch, first_label_for_all, [Verdict.NEGATIVE])
        times = instants(raw_batch, TIME, self._zone) if TIME in raw_batch.columns else None
        ages = self._ages_of(times, raw_batch.rows)

        has_label_times = ARRIVAL in raw_batch.columns
        if has_label_times:
            self._learn_delays(raw_batch.take(np.flatnonzero(ages >= self.maturity)))
            immature = raw_batch.take(np.flatnonzero(ages < self.maturity))
            self._add_immature_positives(self._positives_in(immature))

        young = np.flatnonzero(ages < self._span)
        young_rows = super().read(raw_batch.take(young))
        if times is not None:
            self.first_time = float(np.fmin.reduce(times[young], initial=self.first_time))
            self.last_time = float(np.fmax.reduce(times[young], initial=self.last_time))
            # Days are counted back from now, so that the last 24 hours are one day and not two.
            seconds = ages if self._as_of < np.inf else times
            self.day_mass.add(young_rows, seconds[young] / DAY)
        if has_label_times:
            self.ages.add(young_rows, ages[young])
        return young_rows

    def merge(self, other: Self) -> None:
        self.pr._merge_unchecked(other.pr)
        self.ages.merge(other.ages)
        self.day_mass.merge(other.day_mass)
        self.delays.merge(other.delays)
        self.delay_counter.merge(other.delay_counter)
        self._add_immature_positives(other.immature_positives)
        self.first_time = min(self.first_time, other.first_time)
        self.last_time = max(self.last_time, other.last_time)

    @property
    def has_times(self) -> bool:
        """Whether any young row has had a time."""
        return self.first_time <= self.last_time

    def cohort_days(self, effective_days: Floats) -> CohortDays | None:
        """Return some cohorts' effective days, with the days that all young rows span.

        The result is None if the rows have no times.
        """
        if not self.has_times:
            return None
        spanned = (self.last_time - self.first_time) / DAY
        return CohortDays(effective_days, spanned=spanned or 1.0)  # A bare date spans a day.

    def _ages_of(self, times: Floats | None, row_count: int) -> Floats:
        """Return the rows' ages in seconds.

        Without times, or without a moment to count to, all rows are new and so are young. The
        exception is a span of 0, when all rows are infinitely old and so are settled.
        """
        if times is not None and self._as_of < np.inf:
            return self._as_of - times
        return np.full(row_count, np.inf if self._span == 0 else 0.0)

    def _positives_in(self, raw_batch: RawBatch) -> Positives:
        """Return the known positives of a batch. A delay is NaN if its label has no time."""
        [batch] = super().read(raw_batch).batches  # This checks the rows, and counts none.
        if batch.kept is None:
            places = np.flatnonzero(batch.positive)
        else:
            places = batch.kept[batch.positive]
        if not len(places):
            return NO_POSITIVES
        positives = raw_batch.take(places)
        times = instants(positives, TIME, self._zone)
        arrivals = positives.columns[ARRIVAL].to_numpy(zero_copy_only=False)
        units = np.zeros(len(places))
        if UNIT in positives.columns:
            # A missing unit becomes empty text, whose CRC is 0, which stands for no unit.
            texts = id_texts(positives.columns[UNIT]).fill_null("").to_pylist()
            units[:] = [zlib.crc32(text.encode()) for text in texts]
        return Positives(
            times=times,
            scores=batch.scores[batch.positive],
            delays=np.maximum(arrivals - times, 0),
            units=units,
        )

    def _add_immature_positives(self, positives: Positives) -> None:
        """Keep the positives whose labels have times, and thin all that are kept if too many."""
        with_delays = positives.take(~np.isnan(positives.delays))
        kept = self.immature_positives.plus(with_delays)
        if len(kept.times) > _MOST_IMMATURE_POSITIVES:
            kept = _latest_by_score(kept, range_count=_MOST_IMMATURE_POSITIVES // 2)
        self.immature_positives = kept

    def _learn_delays(self, settled: RawBatch) -> None:
        """Add the delays of some settled rows, and count the rows that never got a label."""
        positives = self._positives_in(settled)
        self.delays.add(positives)
        self.delay_counter.add_rows(instants(settled, TIME, self._zone))
        self.delay_counter.add_positives(positives.times, positives.delays)
        self.delays.matured += settled.rows
        if self._skips_unlabelled:
            # An unsettled scan gives a row without a label this very object in place of a label.
            labels, codes = labels_in(settled)
            means_unlabelled = np.array([label is Verdict.NEGATIVE for label in labels], bool)
            self.delays.unlabelled += int(np.count_nonzero(means_unlabelled.take(codes)))


def _latest_by_score(positives: Positives, range_count: int) -> Positives:
    """Return the positive whose label came last in each of so many ranges of close scores.

    The ranges hold equal numbers of positives. The result has no units.
    """
    ranks = positives.scores.argsort().argsort()
    ranges = ranks * range_count // len(ranks)
    order = np.lexsort([positives.arrivals, ranges])  # By range, and then by arrival.
    is_last_of_range = np.diff(ranges[order], append=-1) != 0
    latest = positives.take(order[is_last_of_range])
    return latest._replace(units=np.zeros(len(latest.times)))
