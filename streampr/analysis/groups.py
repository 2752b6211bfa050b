"""The figures of very many groups, as columns."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from streampr.accumulators.loose import Keyed
from streampr.analysis.measurement import Measurement
from streampr.curves.curve import Curve
from streampr.curves.intervals import z_score
from streampr.curves.runs import Runs
from streampr.inputs.arrays import Array
from streampr.inputs.keys import Key, in_order

Measured = TypeVar("Measured", bound=Measurement)


class GroupColumns(Mapping[Key, Measured], Generic[Measured]):
    """Groups in the order of their keys. A group's own result is made only when it is asked for."""

    def __init__(self, rows: Keyed, kind: type[Measured], sign: float, confidence: float) -> None:
        self._rows, self._kind, self._sign, self._confidence = rows, kind, sign, confidence
        self._made: dict[int, Measured] = {}

    def __len__(self) -> int:
        return len(self._rows.keys)

    def __iter__(self) -> Iterator[Key]:
        return map(self._rows.keys.__getitem__, self._order)

    def __getitem__(self, key: Key) -> Measured:
        if (at := self._places[key]) not in self._made:
            positives, negatives, totals, _ = self._rows.member(at)
            runs = Runs.of(positives), Runs.of(negatives)
            curve = Curve(*runs, sign=self._sign, has_float32=totals.has_float32)
            self._made[at] = self._kind(curve, sum(totals[:2]), totals.skipped, self._confidence)
        return self._made[at]

    @cached_property
    def averaged(self) -> tuple[Array, Array]:
        """Each group's AP and its positives, in no order."""
        return self._rows.segments.average_precision(), self._rows.segments.positives.sizes

    def columns(self) -> dict[str, Array]:
        """Return `curve_keys` of all the groups. An interval has two numbers in each row."""
        segments, (values, positives) = self._rows.segments, self.averaged
        rows, skipped = positives + segments.negatives.sizes, self._rows.skipped
        ends = segments.average_precision_interval(z_score(self._confidence))
        columns = {
            "rows": rows,
            "skipped": skipped,
            "positives": positives,
            "negatives": rows - positives,
            "prevalence": positives / np.where(rows, rows, np.nan),
            "average_precision": values,
            "average_precision_bounds": np.column_stack([values, values]),
            "exact": np.ones(len(self), bool),
            "average_precision_interval": np.column_stack(ends),
        }
        columns |= {"reweighted": np.zeros(len(self), bool)} if skipped.any() else {}
        columns |= {"lower_is_positive": np.ones(len(self), bool)} if self._sign < 0 else {}
        order = np.array(self._order)
        return {name: column[order] for name, column in columns.items()}

    @cached_property
    def _order(self) -> list[int]:
        ranks = list(map(in_order, self._rows.keys))
        return sorted(range(len(ranks)), key=ranks.__getitem__)

    @cached_property
    def _places(self) -> dict[Key, int]:
        return {key: at for at, key in enumerate(self._rows.keys)}
