"""Splitting a batch into a batch for each key of its rows."""

from collections.abc import Iterator

import numpy as np

from streampr.curves.sorting import scatter_by_code
from streampr.inputs.arrays import Array
from streampr.inputs.batch import Batch, Totals
from streampr.inputs.labels import Categorical, Value


def split(batch: Batch, keys: Categorical[Value]) -> Iterator[tuple[Value, Batch]]:
    """Yield each key that occurs with a batch of its rows, which stay in their order.

    `keys` has a key for each row that was given, including the rows that the batch skipped.
    """
    key_count = len(keys.values)
    codes = keys.codes if batch.kept is None else keys.codes[batch.kept]
    sizes = np.bincount(codes, minlength=key_count)
    ends = np.cumsum(sizes)
    codes = codes.astype(np.uint32, order="C", copy=False)

    def order_by_key(column: Array) -> Array:
        return scatter_by_code(column, codes, ends - sizes)

    positive = order_by_key(batch.positive)
    scores = order_by_key(batch.scores)
    weights = None if batch.weights is None else order_by_key(batch.weights)
    extras = {name: order_by_key(column) for name, column in batch.extras.items()}
    unlabelled_by_key = _split_unlabelled(batch, keys)

    given_sizes = sizes if batch.kept is None else np.bincount(keys.codes, minlength=key_count)
    positive_counts = np.bincount(codes.compress(batch.positive), minlength=key_count)
    masses = sizes if batch.weights is None else np.bincount(codes, batch.weights, key_count)

    used = np.flatnonzero(given_sizes)
    # Python's own numbers are quicker to work with one at a time than NumPy's.
    for code, end, size, given_size, positives, mass in zip(
        used.tolist(),
        ends[used].tolist(),
        sizes[used].tolist(),
        given_sizes[used].tolist(),
        positive_counts[used].tolist(),
        masses[used].tolist(),
        strict=True,
    ):
        key = keys.values[code]
        rows = slice(end - size, end)
        negatives = size - positives
        totals = Totals(
            positive_rows=positives,
            negative_rows=negatives,
            skipped=given_size - size,
            mass=mass,
            negative_label=batch.totals.negative_label if negatives else None,
            extras=batch.totals.extras if size else frozenset(),
            has_float32=batch.totals.has_float32 and size > 0,
        )
        key_batch = Batch(
            positive=positive[rows],
            scores=scores[rows],
            weights=None if weights is None else weights[rows],
            totals=totals,
            kept=None,
            extras={name: column[rows] for name, column in extras.items()},
            unlabelled=unlabelled_by_key.get(key),
        )
        yield key, key_batch


def _split_unlabelled(batch: Batch, keys: Categorical[Value]) -> dict[Value, Batch]:
    """Return the unlabelled rows of each key that has any. They count in no totals."""
    if batch.unlabelled is None:
        return {}
    by_key = dict(split(batch.unlabelled, keys))
    return {key: rows._replace(totals=Totals()) for key, rows in by_key.items() if len(rows.scores)}
