"""The mistakes of a model of several classes: rows whose highest score is another class's.

A *pair* is a true class and a predicted class. Its number is the index of the true class times the
number of classes, plus the index of the predicted class.
"""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import Self

import numpy as np

from streampr.analysis.mistakes.listing import WorstRows
from streampr.analysis.mistakes.result import Confusion
from streampr.columns.rows import RowReader
from streampr.engine.scan import Scan
from streampr.inputs.arrays import Array, Indices
from streampr.inputs.batch import Batch
from streampr.inputs.classes import ROW_CODE, codes_of_classes
from streampr.inputs.labels import Label
from streampr.sources.raw_batches import RawBatch

_MOST_PAIRS = 100
"""Only the commonest pairs are listed, as a thousand classes have a million."""
_MOST_CLASSES_IN_ONE_PASS = 32
"""With more, keeping rows for every pair takes too much memory, and the pairs are counted first."""
_NO_CLASS = -1
"""The true class of a row that counts as a negative of every class, for want of a label."""


class ConfusionListing(WorstRows):
    """The reducer that counts every pair, and keeps the most confident rows of some pairs."""

    def __init__(
        self, reader: RowReader, classes: Sequence[Label], listed_pairs: Indices, rows_per_pair: int
    ) -> None:
        super().__init__(reader, len(listed_pairs), rows_per_pair)
        self.listed_pairs = listed_pairs
        """The pairs whose rows are kept, ascending. A pair's index here is its group in `worst`."""
        self.pair_rows = Counter[int]()
        self.pair_mass = Counter[int]()
        self.class_mass = np.zeros(len(classes))
        """The mass of each true class."""
        self._class_of_code = codes_of_classes(tuple(classes)).argsort()

    def take(self, raw_batch: RawBatch, batches: Sequence[Batch]) -> None:
        first_batch = batches[0]  # All the batches have the same rows, weights and extra columns.
        weights = first_batch.weights
        class_count = len(batches)
        true = _true_classes(batches)
        predicted = self._class_of_code.take(first_batch.extras[ROW_CODE])
        # Bin 0 takes the rows with `_NO_CLASS`, which have no class to be confused.
        self.class_mass += np.bincount(true + 1, weights, minlength=class_count + 1)[1:]
        mistakes = np.flatnonzero((true != predicted) & (true != _NO_CLASS))
        pair_of_mistake = true[mistakes].astype(np.int64) * class_count + predicted[mistakes]

        pairs, index_of_mistake, row_counts = np.unique(
            pair_of_mistake, return_inverse=True, return_counts=True
        )
        masses = row_counts if weights is None else np.bincount(index_of_mistake, weights[mistakes])
        self.pair_rows.update(dict(zip(pairs.tolist(), row_counts.tolist(), strict=True)))
        self.pair_mass.update(dict(zip(pairs.tolist(), masses.tolist(), strict=True)))

        is_listed = np.isin(pairs, self.listed_pairs).take(index_of_mistake)
        groups = self.listed_pairs.searchsorted(pairs).take(index_of_mistake[is_listed])
        listed = mistakes[is_listed]
        highest_scores = reduce(np.maximum, (batch.scores[listed] for batch in batches))
        places = listed if first_batch.kept is None else first_batch.kept[listed]
        self.worst.offer(
            groups, -highest_scores, lambda rows: self.table_at(raw_batch, places[rows])
        )

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.pair_rows.update(other.pair_rows)
        self.pair_mass.update(other.pair_mass)
        self.class_mass += other.class_mass


def find_confusions(
    scan: Scan, reader: RowReader, classes: Sequence[Label], rows_per_pair: int
) -> tuple[ConfusionListing, list[Confusion]]:
    """Return the pass that counted the rows, and the commonest pairs with their surest rows."""
    lists_every_pair = len(classes) <= _MOST_CLASSES_IN_ONE_PASS
    listed_pairs = np.arange(len(classes) ** 2 if lists_every_pair else 0)
    counted = scan.run(ConfusionListing(reader, classes, listed_pairs, rows_per_pair))
    scan.verify(counted.reader)
    mass = counted.pair_mass
    commonest = sorted(mass, key=lambda pair: (-mass[pair], pair))[:_MOST_PAIRS]

    listing = counted
    if commonest and not lists_every_pair:
        listing = scan.run(ConfusionListing(reader, classes, np.sort(commonest), rows_per_pair))
    rows = listing.listed_rows()
    pair_of_row = listing.listed_pairs[rows.groups]

    confusions = []
    for pair in commonest:
        true, predicted = divmod(pair, len(classes))
        start, end = pair_of_row.searchsorted([pair, pair + 1])
        confusion = Confusion(
            true_class=classes[true],
            predicted=classes[predicted],
            count=float(mass[pair]),
            rate=mass[pair] / (counted.class_mass.item(true) or np.nan),
            row_count=counted.pair_rows[pair],
            rows=rows.table[start:end],
        )
        confusions.append(confusion)
    return counted, confusions


def _true_classes(batches: Sequence[Batch]) -> Array:
    """Return the index of the one batch in which each row is positive, or `_NO_CLASS`."""
    classes = np.full(len(batches[0].scores), _NO_CLASS, np.int32)
    for index, batch in enumerate(batches):
        # Far faster than `classes[batch.positive] = index`.
        classes += batch.positive * np.int32(index - _NO_CLASS)
    return classes
