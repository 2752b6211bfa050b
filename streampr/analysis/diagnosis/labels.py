"""Making sure that the labelled rows are a fair sample, in every slice and every period.

`diagnose` calls this if some rows have no label. The tests are those of
`accumulators/unlabelled.py`, and this file counts the rows that they need.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Self

import numpy as np

from streampr.accumulators import unlabelled
from streampr.analysis.diagnosis.census import Census
from streampr.analysis.diagnosis.features import Feature
from streampr.columns.rows import RowReader
from streampr.engine.scan import Scan
from streampr.inputs.arrays import Array
from streampr.inputs.batch import Batch
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key
from streampr.inputs.roles import GROUP
from streampr.sources.raw_batches import RawBatch

_REMEDY = (
    'Give `unlabelled="negative"` if every positive has a label, or `unlabelled="skip"` to search '
    "the labelled rows alone. To compare slices on all their rows, use eval with `by=` and "
    '`unlabelled="estimate"`.'
)


def require_fair_sample(scan: Scan, reader: RowReader, census: Census) -> None:
    """Raise unless the labelled rows are a fair sample, since a search estimates no other rows.

    The census shows whether having a label depends on the score. If it does not, one more pass over
    the log shows whether it depends on the period, or on a column that is searched.
    """
    if census.pr._has_probabilities or scan.query.log.filter.unlabelled == "estimate":
        raise InputError("A diagnosis needs a fair sample, and estimates no rows.", _REMEDY)
    cause = unlabelled.why_unfair(census.pr._counts_by_column(), census.pr._counts_by_group())
    if cause is None:
        label_counts = scan.run(_LabelCounts(reader, census.slices().columns))
        cause = label_counts.why_shares_differ()
    if cause is not None:
        raise InputError(unlabelled.unfair(cause).cause, _REMEDY)


class _LabelCounts:
    """The reducer that counts the labelled rows and all rows, by each column and by period."""

    def __init__(self, reader: RowReader, features: Sequence[Feature]) -> None:
        self.columns = reader.columns
        self._reader = deepcopy(reader)
        self._features = features
        self._counts: defaultdict[str, dict[Key, Array]] = defaultdict(dict)
        """The [labelled rows, all rows] of each key, in groupings such as "column country"."""

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        for raw_batch in raw_batches:
            rows = self._reader.read(raw_batch)
            [batch] = rows.batches
            if rows.keys is not None:
                self._count("period", rows.keys.values, rows.keys.codes, batch)
            for index, feature in enumerate(self._features):
                with raw_batch.locating():
                    codes = feature.read_codes(raw_batch, GROUP.at(index))
                self._count(f"column {feature.name}", feature.code_names, codes, batch)

    def merge(self, other: Self) -> None:
        for grouping, counts_by_key in other._counts.items():
            self._add_counts(grouping, counts_by_key.items())

    def why_shares_differ(self) -> str | None:
        """Return a sentence on a key whose share of labelled rows is unlike the others', if any."""
        groupings = {}
        for grouping, counts_by_key in self._counts.items():
            groupings[grouping] = {key: counts.tolist() for key, counts in counts_by_key.items()}
        return unlabelled.why_shares_differ(groupings)

    def _count(self, grouping: str, keys: Sequence[Key], codes: Array, batch: Batch) -> None:
        """Count a batch in one grouping. `codes` has an index into `keys` for every row read."""
        labelled_codes = codes if batch.kept is None else codes[batch.kept]
        labelled_rows = np.bincount(labelled_codes, minlength=len(keys))
        all_rows = labelled_rows.copy()
        if batch.unlabelled is not None:
            all_rows += np.bincount(codes[batch.unlabelled.kept], minlength=len(keys))
        counts = np.column_stack([labelled_rows, all_rows])
        self._add_counts(grouping, zip(keys, counts, strict=True))

    def _add_counts(self, grouping: str, counts_by_key: Iterable[tuple[Key, Array]]) -> None:
        for key, counts in counts_by_key:
            self._counts[grouping][key] = self._counts[grouping].get(key, 0) + counts
