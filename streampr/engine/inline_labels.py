"""Labels that are in the same rows as their scores, but may be blank or may not have arrived yet.

`Scan` puts `InlineLabels` in a pass's pipeline, in place of a join, if the log has `label_time=` or
its unlabelled rows count as negatives. Other logs with inline labels need no such step.
"""

from dataclasses import dataclass, replace
from datetime import tzinfo

import numpy as np
import pyarrow as pa

from streampr.columns.labels import is_no_label, with_labels
from streampr.columns.times import label_times
from streampr.columns.values import as_categorical
from streampr.inputs.labels import Verdict
from streampr.inputs.roles import ARRIVAL, LABEL, LABEL_TIME, Roles
from streampr.sources.raw_batches import RawBatch


@dataclass(frozen=True)
class InlineLabels:
    """Hides the labels that arrived after `as_of`, and marks the rows that have no label."""

    time_column: str | None
    """The column that says when each label arrived, if there is one."""
    as_of: float
    zone: tzinfo

    def columns_to_read(self, columns: Roles) -> Roles:
        """Return the columns to read for a reducer that needs `columns`."""
        if self.time_column is None:
            return columns
        return {**columns, LABEL_TIME: self.time_column}

    def label_rows(self, raw_batch: RawBatch, unlabelled_verdict: Verdict | None) -> RawBatch:
        """Return the batch as it was known at `as_of`, with any times of labels as `ARRIVAL`.

        A row whose label is blank, or arrived later, gets the `unlabelled_verdict`. If that is
        None, rows with later labels are skipped here, and blank labels are left to the reader.
        """
        if self.time_column is not None:
            arrivals = label_times(raw_batch, self.zone)
            columns = raw_batch.columns | {ARRIVAL: pa.array(arrivals)}
            raw_batch = replace(raw_batch, columns=columns)
            is_later = arrivals > self.as_of  # A label without a time has NaN, and so is not later.
        elif LABEL in raw_batch.columns:
            is_later = np.zeros(raw_batch.rows, bool)
        else:
            return raw_batch

        if unlabelled_verdict is None:
            kept_rows = np.flatnonzero(~is_later)
            skipped = raw_batch.skipped + raw_batch.rows - len(kept_rows)
            return replace(raw_batch, skipped=skipped).take(kept_rows)

        with raw_batch.locating():
            values, codes = as_categorical(raw_batch.columns[LABEL], LABEL)
        is_blank = np.array([is_no_label(value, raw_batch.context.log) for value in values], bool)
        unlabelled_code = len(values)
        codes = np.where(is_blank.take(codes) | is_later, unlabelled_code, codes)
        return with_labels(raw_batch, codes, [*map(str, values), unlabelled_verdict])
