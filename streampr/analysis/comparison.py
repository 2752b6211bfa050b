"""Two models on the same rows: the difference in AP, with a paired confidence interval."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self, Unpack

import numpy as np

from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import MultilabelPR
from streampr.analysis.band import Band, BucketSums
from streampr.analysis.doubts import warn_about
from streampr.analysis.measurement import Measurement, labelling_keys
from streampr.analysis.paired_labels import known_together, reaches_of, selection_of
from streampr.analysis.question import asking
from streampr.analysis.result import Result
from streampr.analysis.tables import Fields
from streampr.columns.rows import RowReader
from streampr.curves.curve import Curve
from streampr.curves.intervals import FEW_POSITIVES, Influence, z_score
from streampr.curves.units import between_buckets
from streampr.engine.accumulate import accumulate
from streampr.engine.budget import Budget
from streampr.engine.reducers import RowReducer
from streampr.engine.scan import scanning
from streampr.engine.shapes import with_groups
from streampr.inputs.arrays import Floats
from streampr.inputs.batch import Batch, Checked
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key
from streampr.inputs.units import BUCKETS
from streampr.notes import caution, warn
from streampr.options import ColumnName, QuestionOptions, with_options

_ALL = ()
"""The key of all rows, which no group has."""
_DIFFERENCE = "difference", "difference_bounds", "difference_interval"
_DOWN_SAMPLED = 1.5
"""Negatives that weigh this many times a positive are taken to stand for dropped ones."""


@dataclass(frozen=True)
class Comparison(Result):
    """The result of `compare`. Differences are the second model's AP minus the first's."""

    curves: tuple[Curve, Curve]
    rows: int
    skipped: int
    difference: float
    difference_bounds: tuple[float, float]
    """Certain to hold the exact difference; equal unless binning cost something."""
    difference_interval: tuple[float, float] | None
    """For sampling error. None where it would not hold: with down-sampling, or few positives."""
    groups: "dict[Key, Comparison] | None" = None
    """The comparison in each group, if there are groups."""
    _: KW_ONLY
    scores: tuple[str, ...]
    """The two columns."""
    confidence: float
    band: Band | None = field(default=None, repr=False, compare=False)

    @cached_property
    def models(self) -> dict[str, Measurement]:
        """Each model's figures, by its column."""
        own = (Measurement(c, self.rows, self.skipped, self.confidence) for c in self.curves)
        return dict(zip(self.scores, own, strict=True))

    @property
    def better(self) -> str | None:
        """The column of the better model, if the rows show which that is."""
        if self.difference_interval is None:
            return None
        # It must be clear of sampling error wherever binning leaves the difference.
        ends = zip(self.difference_interval, self.difference_bounds, strict=True)
        low, high = (end + bound - self.difference for end, bound in ends)
        return self.scores[1] if low > 0 else self.scores[0] if high < 0 else None

    def _keys(self) -> Fields:
        keys = {name: getattr(self, name) for name in ("rows", "skipped", *_DIFFERENCE)}
        keys |= labelling_keys(self.curves[0], self.skipped)
        keys |= {"confidence": self.confidence, "models": self._models()}
        return keys | self._keys_of(self.groups, Comparison._keys)

    def _models(self) -> list[Fields]:
        return [{"score": name} | self.models[name].curve_keys() for name in self.scores]

    def _records(self) -> tuple[list[str], list[tuple[tuple[Key, ...], Fields]]]:
        """The second model's row has the difference."""
        rows = []
        for key, own in self._by_group(self.groups):
            first, second = own._models()
            rows += [(key, first), (key, second | {n: getattr(own, n) for n in _DIFFERENCE})]
        return self.key_names, rows


@with_options(QuestionOptions)
def compare(
    source: object,
    *,
    scores: Sequence[ColumnName] = (),
    confidence: float = 0.95,
    template: Buffered | None = None,
    **options: Unpack[QuestionOptions],
) -> Comparison:
    """Compare two models on the same rows, by the second one's AP minus the first one's.

    A row that lacks either score is an error, or is skipped for both models. The log is read twice:
    for the two curves, and then for the interval of their difference.

    Args:
        source: A `Log`, or anything that one is made of.
        scores: The columns of the two models' scores, the earlier model first.
        confidence: The level of the intervals (default 0.95).
        template: An empty accumulator to copy for each model; by default an `ExactPR`.
        **options: Any option of `Log`.

    >>> log = {"y": [1, 0] * 50, "old": [0.5, 0.5] * 50, "new": [0.7, 0.2] * 50}
    >>> result = compare(log, scores=["old", "new"])
    >>> result.difference, result.better
    (0.5, 'new')
    """
    if isinstance(scores, str) or len(scores) != 2:
        remedy = "Give both, as in `scores=A` `scores=B`."
        raise InputError("A comparison takes exactly two columns of scores.", remedy)
    if options.get("score") is not None or options.get("class_scores") is not None:
        raise InputError("A comparison takes its two columns as `scores=`, and no others.")
    z, names = z_score(confidence), tuple(map(str, scores))
    with asking(source, options) as question:
        query = question.query.but(score=None)
        if query.options["amounts"] is not None:
            caution("A comparison is of AP, which counts rows, so `amounts=` has no effect.")
        with scanning(query, again=True) as scan:
            columns, _ = scan.peek(query.columns(scores))
            member = MultilabelPR(2, query.template(given=template))
            empty, reader, _ = with_groups(query, member, columns)

            def counted() -> tuple[Any, dict[Key, Any], dict[Key, tuple[Curve, Curve]]]:
                pr: Any = accumulate(scan, reader, empty, Budget(limit=query.bytes))[0]
                models = {_ALL: pr.total(), **dict(pr.items())} if query.grouping else {_ALL: pr}
                return (
                    pr,
                    models,
                    {k: (own[0].curve(), own[1].curve()) for k, own in models.items()},
                )

            pr, models, curves = counted()
            selection = selection_of(curves[_ALL])
            if selection and not selection[1].unknown.any():
                reader.selection = selection
                pr, models, curves = counted()
            curves = {key: known_together(pair) for key, pair in curves.items()}
            reaches = reaches_of(scan, reader, empty, curves, confidence)
            plain = {
                key: pair
                for key, pair in curves.items()
                if models[key][0].totals.positive_rows >= FEW_POSITIVES
                and not any(curve.is_reweighted for curve in pair)
            }
            found = None
            if (curves[_ALL][0].is_reweighted or not _is_down_sampled(curves[_ALL][0])) and plain:
                found = scan.run(_Variances(reader, empty, plain, curves[_ALL]))
                for key, sums in found.sums.items():
                    reach = _reach(sums, curves[key][0], z)
                    reaches[key] = -reach, reach

        def compared(key: Key) -> Comparison:
            (first, second), interval = curves[key], None
            difference = second.average_precision - first.average_precision
            if key in reaches:
                below, above = reaches[key]
                interval = max(difference + below, -1.0), min(difference + above, 1.0)
            (a_low, a_high), (b_low, b_high) = (own.average_precision_bounds for own in curves[key])
            figures: Any = difference, (b_low - a_high, b_high - a_low), interval
            counts = models[key].rows, (pr if key is _ALL else models[key]).skipped
            return Comparison(curves[key], *counts, *figures, scores=names, confidence=confidence)

        for curve in curves[_ALL]:
            warn_about(curve, pr.rows)
        result = replace(
            compared(_ALL),
            groups={key: compared(key) for key in pr} if query.grouping else None,
            grouping=query.grouping,
            band=found.buckets.band(curves[_ALL], z) if found and _ALL in found.sums else None,
        )
        return question.answered(result, pr.origin, scan.counts)


def _is_down_sampled(curve: Curve) -> bool:
    positive_weight, negative_weight = curve.row_weights
    if (curve.negative_rate or 1) < 1 or negative_weight > _DOWN_SAMPLED * positive_weight:
        cause = "The negatives are down-sampled, or weighted as if they were"
        warn(f"{cause}, so no interval for the difference would hold.")
        return True
    return False


def _reach(sums: Floats, curve: Curve, z: float) -> float:
    """Return half the width of a difference's interval, from what `_moves` has summed."""
    variance, units = sums[0], curve.unit_sums
    if units is not None:
        variance = max(variance, between_buckets(sums[1:], units.buckets)) * units.widening(z)
    return z * math.sqrt(variance)


class _Variances(RowReducer):
    """Sums the rows' influence on the difference, in all rows and in their groups."""

    def __init__(
        self,
        reader: RowReader,
        empty: Any,
        curves: dict[Key, tuple[Curve, Curve]],
        whole: Sequence[Curve],
    ) -> None:
        super().__init__(reader)
        self._empty = empty
        self._influences = {
            key: [Influence.of(curve.steps) for curve in pair]
            for key, pair in curves.items()
            if pair[0].positives
        }
        self.buckets = BucketSums(whole)
        self.sums: defaultdict[Key, Floats] = defaultdict(partial(np.zeros, 1 + BUCKETS))

    def prepare(self, chunk: list[Checked]) -> tuple[Iterable[tuple[Key, Floats]], list[Floats]]:
        groups = self._empty.routed(chunk) if self._empty.traits.grouping else ()
        moves = [
            (key, _moves(self._influences[key], rows.batches))
            for key, own in [(_ALL, chunk), *groups]
            if key in self._influences
            for rows in own
        ]
        return moves, self.buckets.of(chunk)

    def take(self, prepared: tuple[Iterable[tuple[Key, Floats]], list[Floats]]) -> None:
        for key, sums in prepared[0]:
            self.sums[key] += sums
        self.buckets.add(prepared[1])

    def merge(self, other: Self) -> None:
        self.take((other.sums.items(), other.buckets.sums))


def _moves(influences: list[Influence], batches: list[Batch]) -> Floats:
    """Return the sum of the squares of the influences, and then their sum in each bucket."""
    (on_first, on_second), (a, b) = influences, batches
    moves = on_second.of_rows(b.positive, b.scores) - on_first.of_rows(a.positive, a.scores)
    moves *= 1.0 if a.weights is None else a.weights
    buckets = a.extras.get("units")
    by_bucket = np.zeros(BUCKETS) if buckets is None else np.bincount(buckets, moves, BUCKETS)
    return np.append(moves @ moves, by_bucket)
