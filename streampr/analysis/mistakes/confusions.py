"""The mistakes of a model of several classes: rows whose highest score is another class's."""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import Self

import numpy as np

from streampr.analysis.mistakes.listing import WorstRows
from streampr.analysis.mistakes.result import Confusion
from streampr.columns.rows import RowReader
from streampr.engine.scan import Scan
from streampr.inputs.arrays import Indices
from streampr.inputs.batch import Batch
from streampr.inputs.classes import ROW_CODE, codes_of_classes
from streampr.inputs.labels import Label
from streampr.sources.raw_batches import RawBatch

MOST_PAIRS = 100
"""The commonest are listed. A thousand classes have a million pairs."""
_MOST_CLASSES_IN_ONE_PASS = 32
"""With more, keeping rows for every pair takes too much memory, and the pairs are counted first."""


class ConfusionListing(WorstRows):
    """A pair's number is the true class's place times the classes, plus the predicted one's."""

    def __init__(
        self, reader: RowReader, classes: Sequence[Label], pairs: Indices, rows: int
    ) -> None:
        """`pairs` are those whose rows are kept, ascending."""
        super().__init__(reader, len(pairs), rows)
        self.pairs = pairs
        self.pair_rows = Counter[int]()
        self.pair_mass = Counter[int]()
        self.class_mass = np.zeros(len(classes))
        self._place_of_code = codes_of_classes(tuple(classes)).argsort()

    def take(self, raw_batch: RawBatch, batches: Sequence[Batch]) -> None:
        first, classes = batches[0], len(batches)
        true = np.full(len(first.scores), -1, np.int32)
        for place, batch in enumerate(batches):
            true += batch.positive * np.int32(place + 1)  # Far faster than a masked assignment.
        predicted = self._place_of_code.take(first.extras[ROW_CODE])
        # A row that counts as a negative for want of a label has no class to be confused.
        self.class_mass += np.bincount(true + 1, first.weights, classes + 1)[1:]
        mistakes = np.flatnonzero((true != predicted) & (true >= 0))
        pairs = true[mistakes].astype(np.int64) * classes + predicted[mistakes]

        distinct, places, rows = np.unique(pairs, return_inverse=True, return_counts=True)
        mass = rows if first.weights is None else np.bincount(places, first.weights[mistakes])
        self.pair_rows.update(dict(zip(distinct.tolist(), rows.tolist(), strict=True)))
        self.pair_mass.update(dict(zip(distinct.tolist(), mass.tolist(), strict=True)))

        is_listed = np.isin(distinct, self.pairs).take(places)
        groups = self.pairs.searchsorted(distinct).take(places[is_listed])
        mistakes = mistakes[is_listed]
        confidence = reduce(np.maximum, (batch.scores[mistakes] for batch in batches))
        in_raw_batch = mistakes if first.kept is None else first.kept[mistakes]
        self.worst.offer(
            groups, -confidence, lambda kept: self.table_at(raw_batch, in_raw_batch[kept])
        )

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.pair_rows.update(other.pair_rows)
        self.pair_mass.update(other.pair_mass)
        self.class_mass += other.class_mass


def confusions_in(
    scan: Scan, reader: RowReader, classes: Sequence[Label], rows: int
) -> tuple[ConfusionListing, list[Confusion]]:
    """Return the pass that counted the rows, and the commonest pairs with their surest rows."""
    is_one_pass = len(classes) <= _MOST_CLASSES_IN_ONE_PASS
    pairs = np.arange(len(classes) ** 2 if is_one_pass else 0)
    counted = listing = scan.run(ConfusionListing(reader, classes, pairs, rows))
    scan.verify(counted.reader)
    mass = counted.pair_mass
    commonest = sorted(mass, key=lambda pair: (-mass[pair], pair))[:MOST_PAIRS]
    if commonest and not is_one_pass:
        listing = scan.run(ConfusionListing(reader, classes, np.sort(commonest), rows))

    groups, _, table = listing.listed()
    pair_of_row = listing.pairs[groups]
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
            rows=table[start:end],
        )
        confusions.append(confusion)
    return counted, confusions
