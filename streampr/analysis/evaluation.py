"""How good a model is: its curve and its AP, for all rows and for each group or class."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Unpack, cast

import numpy as np
import pyarrow as pa

from streampr.accumulators.base import Accumulator
from streampr.accumulators.means import class_mean
from streampr.accumulators.saving import sole_writer
from streampr.analysis.calibration import BAND_EDGES, Calibration, calibration_of
from streampr.analysis.doubts import warn_about
from streampr.analysis.groups import GroupColumns
from streampr.analysis.measurement import MeasuredPoint, Measurement
from streampr.analysis.prevalence import as_prevalence, shift_to
from streampr.analysis.question import asking
from streampr.analysis.result import Result
from streampr.analysis.tables import Fields, Records, given, write_table
from streampr.curves.intervals import Interval, z_score
from streampr.engine.budget import Budget
from streampr.engine.states import require_whole, rows_of
from streampr.inputs.arrays import Array
from streampr.inputs.errors import InputError, listed
from streampr.inputs.keys import Key
from streampr.inputs.labels import Label
from streampr.inputs.thresholds import as_threshold_list
from streampr.notes import caution, warn
from streampr.options import Destination, QuestionOptions, with_options


@dataclass(frozen=True)
class Evaluation(Measurement, Result):
    """The result of `evaluate`.

    With several classes, `curve` pools them all, and `average_precision` is their plain mean.
    """

    groups: "Mapping[Key, Evaluation] | None" = field(default=None, repr=False)
    classes: "dict[Label, Evaluation] | None" = field(default=None, repr=False)
    calibration: Calibration | None = None
    """If it was asked for."""
    observed_prevalence: float | None = None
    """That of the log, if the figures are those at another."""
    _accumulator: Accumulator | None = field(default=None, repr=False, compare=False)
    """The rows, which a report measures again in other groups."""

    @property
    def average_precision(self) -> float:
        return self._mean([own.average_precision for own in self._of_classes])

    @property
    def average_precision_bounds(self) -> Interval:
        if self.classes is None:
            return self.curve.average_precision_bounds
        lows, highs = zip(*(own.average_precision_bounds for own in self._of_classes), strict=True)
        return self._mean(lows), self._mean(highs)

    @cached_property
    def average_precision_interval(self) -> Interval | None:
        return None if self.classes else self.curve.average_precision_interval(self.confidence)

    @property
    def weighted_average_precision(self) -> float:
        """The mean of the classes' AP, each weighed by its positives."""
        return self._mean([own.average_precision for own in self._of_classes], weighted=True)

    @property
    def micro_average_precision(self) -> float:
        """The AP of all the classes' rows pooled."""
        return self.curve.average_precision

    @property
    def mean_average_precision(self) -> float | None:
        """The plain mean of the AP of the groups that have positives. For queries, it is MAP."""
        return None if self.groups is None else self._group_means[0]

    @property
    def mean_average_precision_bounds(self) -> Interval | None:
        """Certain to hold the exact mean, whatever was binned."""
        return None if self.groups is None else (self._group_means[1], self._group_means[2])

    @property
    def groups_without_positives(self) -> int:
        """The number of groups that have no AP."""
        return int(np.count_nonzero(self._of_groups[0] == 0))

    @cached_property
    def _of_groups(self) -> Sequence[Array]:
        """Their positives, their AP, and its two bounds."""
        if isinstance(self.groups, GroupColumns):
            values, positives = self.groups.averaged
            return positives, values, values, values
        groups = (self.groups or {}).values()
        rows = [(g.positives, g.average_precision, *g.average_precision_bounds) for g in groups]
        return list(np.reshape(rows, (-1, 4)).T)

    @cached_property
    def _group_means(self) -> list[float]:
        positives, *columns = self._of_groups
        count = np.count_nonzero(positives) or math.nan
        return [float(math.fsum(own[positives != 0].tolist()) / count) for own in columns]

    @property
    def roc_auc(self) -> float:
        """The area under the ROC curve."""
        return self.curve.roc_auc

    @cached_property
    def best_f1(self) -> MeasuredPoint | None:
        """The point with the best F1, if there are positives and their number is known."""
        if not self.positives > self.curve.missed:
            return None
        return MeasuredPoint._of(self.curve, self.curve.choose(), self.confidence)

    def parts(self) -> tuple[list[str], list[tuple[tuple[Key, ...], "Evaluation"]]]:
        """Return the names of a key's parts, and each group, class, or class of a group."""
        groups = self._by_group(self.groups)
        if self.classes is None:
            return self.key_names, groups
        pairs = [
            ((*key, label), own) for key, each in groups for label, own in each.classes.items()
        ]
        return [*self.key_names, "class"], pairs

    @property
    def _of_classes(self) -> list[Any]:
        return (
            [self.curve] if self.classes is None else [own.curve for own in self.classes.values()]
        )

    def _mean(self, values: Sequence[float], *, weighted: bool = False) -> float:
        if self.classes is None:
            return values[0]
        return class_mean(self._of_classes, values, weighted=weighted)

    def _keys(self) -> Fields:
        keys = self._group_keys() | {"confidence": self.confidence}
        keys |= given({"observed_prevalence": self.observed_prevalence})
        if self.classes is None:
            keys["negative_rate"] = self.curve.negative_rate
            names = "roc_auc", "roc_auc_bounds", "trapezoid_pr_area"
            keys |= {name: getattr(self.curve, name) for name in names}
            keys["best_f1"] = self.best_f1 and self.best_f1._keys()
        means = "mean_average_precision", "mean_average_precision_bounds"
        keys |= given({name: getattr(self, name) for name in means})
        if isinstance(self.groups, GroupColumns):
            records = Records(list(self.groups), self.groups.columns())
            return keys | {"grouped_by": self.key_names, "groups": records}
        return keys | self._keys_of(self.groups, Evaluation._group_keys)

    def to_arrow(self) -> pa.Table:
        if isinstance(self.groups, GroupColumns):
            return Records(list(self.groups), self.groups.columns()).to_table(self.key_names)
        return super().to_arrow()

    def curve_keys(self) -> Fields:
        calibration = self.calibration and self.calibration._keys()
        return super().curve_keys() | given({"calibration": calibration})

    def _group_keys(self) -> Fields:
        if self.classes is None:
            return self.curve_keys()
        return self.curve_keys() | {
            "micro_average_precision": self.micro_average_precision,
            "weighted_average_precision": self.weighted_average_precision,
            "classes": [{"class": label} | own.curve_keys() for label, own in self.classes.items()],
        }

    def _records(self) -> tuple[list[str], list[tuple[tuple[Key, ...], Fields]]]:
        names, parts = self.parts()
        return names, [(key, own.curve_keys()) for key, own in parts]


@with_options(QuestionOptions)
def evaluate(
    source: object,
    *,
    thresholds: object = None,
    exclusive: bool = False,
    calibration: bool = False,
    prevalence: float | None = None,
    confidence: float = 0.95,
    curve: Destination | None = None,
    save: Destination | None = None,
    **options: Unpack[QuestionOptions],
) -> Evaluation:
    """Measure the precision-recall curve and the average precision (AP) of a model.

    Args:
        source: Logs, state files or accumulators, or a list of any of them. A log's files that a
            state has already counted are skipped.
        thresholds: Tabulate the points at these: a list, or a range such as 0:0.9:0.1.
        exclusive: In that table, flag only the scores above a threshold, and not those at it.
        calibration: Also say whether the scores can be read as probabilities.
        prevalence: Give the figures for a future in which this share of the rows is positive.
        confidence: The level of the intervals (default 0.95).
        curve: Write the curve's points to this file, as .csv or .parquet.
        save: Write the state to this file, to add to it or to evaluate it later.
        **options: Any option of `Log`.

    >>> result = evaluate({"label": [1, 0, 1], "score": [0.9, 0.6, 0.3]}, thresholds=[0.5])
    >>> round(result.average_precision, 4), result.points[0].precision
    (0.8333, 0.5)
    """
    z_score(confidence)
    cuts, prevalence = as_threshold_list(thresholds), as_prevalence(prevalence)
    if exclusive and not cuts:
        raise InputError("There are no thresholds to be exclusive.", "Give `thresholds=` as well.")

    def measured(pr: Any, **fields: Any) -> Evaluation:
        whole = pr.total() if pr.traits.classes and pr.traits.grouping else pr
        if pr.traits.classes:
            fields["classes"] = {label: of_one_curve(own) for label, own in whole.items()}
        return of_one_curve(pr, **fields)

    def of_one_curve(own: Any, **fields: Any) -> Evaluation:
        shifted = shift(observed if own is pr else own.curve())
        if calibration:
            fields["calibration"] = calibration_of(shifted, observed, confidence)
        return Evaluation.of(own, confidence, cuts, not exclusive, shifted, **fields)

    writing = nullcontext(None) if save is None else sole_writer(save)
    with writing as replace_with, asking(source, options, curve=curve, save=save) as question:
        if save is not None:
            require_whole(question.query, save)
        every_point = bool(curve or options.get("report"))
        kept_exact = [*cuts, *(BAND_EDGES if calibration and save is None else ())]
        is_saved = save is not None
        budget = Budget(kept_exact, to_merge=is_saved, every_point=every_point, is_kept=is_saved)
        pr, counts = rows_of(question.query, budget)
        if calibration and "missed" in pr.origin.values_of("unmatched"):
            cause = "Calibration needs a score for every row, and a missed positive has none."
            raise InputError(cause, 'Give `unmatched="skip"`.')
        if prevalence and pr.traits.classes:
            raise InputError("Each class has a prevalence of its own.", "Leave out `prevalence=`.")
        grouping, container, observed = pr.traits.grouping, cast(Any, pr), pr.curve()
        shift = shift_to(prevalence, observed)
        groups: Mapping[Key, Evaluation] | None = None
        if (
            grouping
            and not (cuts or calibration or prevalence)
            and (rows := container.loose_rows())
        ):
            groups = GroupColumns(rows, Evaluation, observed.sign, confidence)
        elif grouping:
            groups = {key: measured(own) for key, own in container.items()}
        result = measured(pr, groups=groups, grouping=grouping, _accumulator=pr)
        result = replace(result, observed_prevalence=prevalence and observed.prevalence)
        if not result.positives:
            caution("There are no positives, so AP and recall are undefined.")
        elif absent := [
            label for label, own in (result.classes or {}).items() if not own.positives
        ]:
            warn(f"Left out of the mean AP, for lack of positives: {listed(absent)}.")
        # Groups in columns are exact and were not down-sampled, so they call for no warning.
        parts = () if isinstance(groups, GroupColumns) else result.parts()[1]
        warn_about(result.curve, result.rows, [own.curve for _, own in parts if own is not result])
        if curve is not None:
            write_table(result.curve.to_arrow(), curve)
        result = question.answered(result, pr.origin, counts)
        if replace_with is not None:  # Last, so that a run that fails leaves the state as it was.
            replace_with(pr)
    return result
