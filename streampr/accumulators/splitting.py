"""Parting a batch by the keys of its rows."""

from collections.abc import Iterator

import numpy as np

from streampr.curves.sorting import scatter_by_code
from streampr.inputs.batch import Batch, Totals
from streampr.inputs.labels import Categorical, Value


def split(batch: Batch, keys: Categorical[Value]) -> Iterator[tuple[Value, Batch]]:
    """Yield each key that occurs with its rows, in their order."""
    count = len(keys.values)
    codes = keys.codes if batch.kept is None else keys.codes[batch.kept]
    sizes = np.bincount(codes, minlength=count)
    ends, codes = np.cumsum(sizes), codes.astype(np.uint32, order="C", copy=False)
    positive, scores = (
        scatter_by_code(each, codes, ends - sizes) for each in (batch.positive, batch.scores)
    )
    weights = None if batch.weights is None else scatter_by_code(batch.weights, codes, ends - sizes)
    extras = {
        name: scatter_by_code(column, codes, ends - sizes) for name, column in batch.extras.items()
    }
    rest = {} if batch.unlabelled is None else dict(split(batch.unlabelled, keys))
    columns = (
        ends,
        sizes,
        np.bincount(codes.compress(batch.positive), minlength=count),
        (sizes if batch.kept is None else np.bincount(keys.codes, minlength=count)) - sizes,
        sizes if batch.weights is None else np.bincount(codes, batch.weights, count),
    )
    (used,) = np.nonzero(sizes + columns[3])
    rows = zip(used.tolist(), *(column[used].tolist() for column in columns), strict=True)
    for code, end, size, positives, skipped, mass in rows:
        key, own = keys.values[code], slice(end - size, end)
        label = batch.totals.negative_label if positives < size else None
        totals = Totals(
            positive_rows=positives,
            negative_rows=size - positives,
            skipped=skipped,
            mass=mass,
            negative_label=label,
            extras=batch.totals.extras if size else frozenset(),
            has_float32=batch.totals.has_float32 and size > 0,
        )
        part = Batch(
            positive[own],
            scores[own],
            None if weights is None else weights[own],
            totals,
            None,
            {name: column[own] for name, column in extras.items()},
            rest[key]._replace(totals=Totals()) if key in rest and len(rest[key].scores) else None,
        )
        yield key, part
