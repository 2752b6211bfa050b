"""Making sure that the labelled rows are a fair sample, in every slice and every period."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Self

import numpy as np

from streampr.accumulators import unlabelled
from streampr.analysis.diagnosis.census import Census
from streampr.analysis.diagnosis.slices import Feature
from streampr.columns.rows import RowReader
from streampr.engine.scan import Scan
from streampr.inputs.arrays import Array
from streampr.inputs.batch import Batch
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key
from streampr.inputs.roles import GROUP
from streampr.sources.raw_batches import RawBatch

_CHOICES = (
    'Give `unlabelled="negative"` if every positive has a label, or `unlabelled="skip"` to search '
    "the labelled rows alone. To compare slices on all their rows, use eval with `by=` and "
    '`unlabelled="estimate"`.'
)


def require_fair_sample(scan: Scan, reader: RowReader, census: Census) -> None:
    """Raise unless the labelled rows can speak for themselves, since a search estimates nothing."""
    if census.pr._has_probabilities or scan.query.log.filter.unlabelled == "estimate":
        raise InputError("A diagnosis needs a fair sample, and estimates no rows.", _CHOICES)
    cause = unlabelled.why_unfair(census.pr._counts_by_column(), census.pr._counts_by_group())
    if cause is None:
        counts = scan.run(_LabelCounts(reader, census.slices().columns)).counts
        cause = unlabelled.why_shares_differ(
            {
                name: {key: pair.tolist() for key, pair in parts.items()}
                for name, parts in counts.items()
            }
        )
    if cause is not None:
        raise InputError(unlabelled.unfair(cause).cause, _CHOICES)


class _LabelCounts:
    """The reducer that counts the labelled rows and all rows, by each column and by period."""

    def __init__(self, reader: RowReader, features: Sequence[Feature]) -> None:
        self.columns = reader.columns
        self.counts: defaultdict[str, dict[Key, Array]] = defaultdict(dict)
        self._reader = deepcopy(reader)
        self._features = features

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        for raw_batch in raw_batches:
            rows = self._reader.read(raw_batch)
            if rows.keys is not None:
                self._count("period", rows.keys.values, rows.keys.codes, rows.batches[0])
            for index, feature in enumerate(self._features):
                with raw_batch.locating():
                    codes = feature.read(raw_batch, GROUP.at(index))
                self._count(f"column {feature.name}", feature.code_names, codes, rows.batches[0])

    def merge(self, other: Self) -> None:
        for name, parts in other.counts.items():
            self._add(name, parts.items())

    def _count(self, name: str, keys: Sequence[Key], codes: Array, batch: Batch) -> None:
        labels = np.bincount(codes if batch.kept is None else codes[batch.kept], None, len(keys))
        rows = labels.copy()
        if batch.unlabelled is not None:
            rows += np.bincount(codes[batch.unlabelled.kept], None, len(keys))
        self._add(name, zip(keys, np.column_stack([labels, rows]), strict=True))

    def _add(self, name: str, parts: Iterable[tuple[Key, Array]]) -> None:
        for key, pair in parts:
            self.counts[name][key] = self.counts[name].get(key, 0) + pair
