"""The result of `compare`, and the columns that it is a row of."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.band import Band
from streampr.analysis.choice import Choices, ThresholdChoice
from streampr.analysis.groups import Answers, GroupResults, interval_alone
from streampr.analysis.macro import ByClass
from streampr.analysis.measurement import Measurement, Measurements, sampling_columns
from streampr.analysis.points import MeasuredPoint
from streampr.analysis.result import GroupedResult
from streampr.analysis.result_tables import (
    Columns,
    Fields,
    KeyedTable,
    interleaved,
    null_unless,
    records,
    stacked,
)
from streampr.curves.curve import Curve
from streampr.curves.intervals import Interval, Intervals
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.keys import Key
from streampr.inputs.labels import Label

_NEITHER = -1
"""In place of the number of the better model."""


def level_of_each(confidence: float, models: int) -> float:
    """Return the level at which the leads of all challengers hold together.

    It is Šidák's rule, which holds however the differences are correlated.
    """
    return float(confidence ** (1 / (models - 1)))


@dataclass(frozen=True)
class ComparedModel(Measurement):
    """One model's own figures."""

    choice: ThresholdChoice | None = None
    """With a goal, the model's threshold for it."""

    @property
    def point(self) -> MeasuredPoint | None:
        """None without a goal, or if this model cannot meet it."""
        return self.choice.point if self.choice else None


@dataclass(frozen=True)
class Challenger:
    """A model set against the incumbent, which is the first. Differences are this one's lead."""

    score: str
    """Its column."""
    incumbent: str
    difference: float
    """In AP."""
    difference_bounds: Interval
    """Certain to hold the exact difference; equal unless binning cost something."""
    difference_interval: Interval | None
    """For sampling error. None where it would not hold: with down-sampling, or few positives."""
    gain: float | None = None
    """With a goal, its lead in the comparison's `measure`, each model at its own threshold."""
    gain_interval: Interval | None = None
    """It allows for the thresholds having been chosen on these rows."""
    newly_caught: float | None = None
    """The positives that it catches and the incumbent misses."""
    newly_missed: float | None = None
    """The positives that the incumbent catches and it misses."""
    band: Band | None = field(default=None, repr=False, compare=False)
    better: str | None = None
    """The column that the rows show to be better, if any: by the gain, or else by AP."""


@dataclass(frozen=True, kw_only=True)
class Comparison(GroupedResult["Comparisons"]):
    """The result of `compare`."""

    models: dict[str, ComparedModel]
    """Each model's figures, by its column."""
    comparisons: tuple[Challenger, ...]
    """Each model after the first. Their intervals all hold together, at the `confidence`."""
    rows: int
    skipped: int
    confidence: float
    measure: str | None = None
    """With a goal, what the gains are in, such as "positives caught" or "cost saved"."""
    better: str | None = None
    """The column that leads most among those shown to beat the incumbent.

    It is the incumbent's if that beats all the others, and None if the rows show neither.
    """
    groups: "GroupResults[Comparison] | None" = field(default=None, repr=False)
    """A mapping from each group's key to its own comparison, if there are groups."""
    classes: "dict[Label, Comparison] | None" = field(default=None, repr=False)
    """With several classes, each class's own comparison. The other figures are of macro AP."""

    @property
    def scores(self) -> tuple[str, ...]:
        """The models' columns."""
        return tuple(self._answers.names)

    @property
    def curves(self) -> tuple[Curve, ...]:
        """The models' curves."""
        return tuple(self.models[name].curve for name in self.scores)

    @property
    def difference(self) -> float:
        """The second model's AP minus the first's."""
        return self.comparisons[0].difference

    @property
    def difference_bounds(self) -> Interval:
        """Those of the second model."""
        return self.comparisons[0].difference_bounds

    @property
    def difference_interval(self) -> Interval | None:
        """That of the second model."""
        return self.comparisons[0].difference_interval

    def _facts(self) -> Fields:
        return self._answers.fields(self._index)

    def _main_table(self) -> KeyedTable:
        """A row for each model. Those after the first have the differences.

        Any classes follow the rows of macro AP, which have null for a class.
        """
        comparisons, places = self._answers, np.array([self._index])
        keys: list[Key] = [()]
        if self.group_columns is not None:
            comparisons = self.group_columns
            places, keys = comparisons.curves.order, comparisons.curves.keys_in_order
        rows = [comparisons.models_with_leads().take(places).flatten()]
        names = self.key_names
        if (classes := comparisons.classes) is not None:
            of_classes = classes.answers.models_with_leads().take(classes.places[places].ravel())
            rows.append(of_classes.flatten())
            keys = [*keys, *classes.class_keys(keys)]
            names = [*names, "class"]
        keys = [key for key in keys for _ in comparisons.names]
        return KeyedTable(names, keys, stacked(rows))


class EstimatedDifferences(NamedTuple):
    """A difference for each curve, with an interval where one would hold."""

    value: Floats
    interval: Intervals
    has_interval: Bools

    def interval_at(self, index: int) -> Interval | None:
        return self.interval.at(index) if self.has_interval[index] else None

    def interval_column(self) -> pa.Array:
        return null_unless(self.has_interval, self.interval)

    def alone(self, index: int) -> "EstimatedDifferences":
        interval = interval_alone(self.interval, index)
        return EstimatedDifferences(self.value[[index]], interval, self.has_interval[[index]])


class Gains(NamedTuple):
    gain: EstimatedDifferences
    newly_caught: Floats
    newly_missed: Floats

    def alone(self, index: int) -> "Gains":
        return Gains(self.gain.alone(index), self.newly_caught[[index]], self.newly_missed[[index]])


@dataclass(frozen=True, eq=False)
class Leads:
    """`Challenger` for each curve of a table."""

    model: int
    difference: EstimatedDifferences
    bounds: Intervals
    gains: Gains | None

    @staticmethod
    def in_ap(model: int, first: Measurements, second: Measurements, margins: Intervals) -> "Leads":
        """Take how far below and above its estimate each difference may lie, or NaN."""
        value = second.average_precision - first.average_precision
        low = np.maximum(value + margins.low, -1.0)
        high = np.minimum(value + margins.high, 1.0)
        old_bounds = first.average_precision_bounds
        new_bounds = second.average_precision_bounds
        return Leads(
            model=model,
            difference=EstimatedDifferences(value, Intervals(low, high), ~np.isnan(low)),
            bounds=Intervals(new_bounds.low - old_bounds.high, new_bounds.high - old_bounds.low),
            gains=None,
        )

    @property
    def lead(self) -> EstimatedDifferences:
        """What the verdict is on."""
        return self.difference if self.gains is None else self.gains.gain

    @cached_property
    def better(self) -> Indices:
        """The number of the model that each curve's rows show to be better."""
        low, high = self.lead.interval
        if self.gains is None:  # It must be clear of sampling error wherever binning leaves it.
            low = low + self.bounds.low - self.difference.value
            high = high + self.bounds.high - self.difference.value
        is_shown = self.lead.has_interval
        return np.select([is_shown & (low > 0), is_shown & (high < 0)], [self.model, 0], _NEITHER)

    def at(self, index: int, names: Sequence[str]) -> Challenger:
        gains = self.gains
        return Challenger(
            score=names[self.model],
            incumbent=names[0],
            difference=self.difference.value.item(index),
            difference_bounds=self.bounds.at(index),
            difference_interval=self.difference.interval_at(index),
            gain=None if gains is None else gains.gain.value.item(index),
            gain_interval=None if gains is None else gains.gain.interval_at(index),
            newly_caught=None if gains is None else gains.newly_caught.item(index),
            newly_missed=None if gains is None else gains.newly_missed.item(index),
            better=_name_of(self.better.item(index), names),
        )

    def alone(self, index: int) -> "Leads":
        return Leads(
            model=self.model,
            difference=self.difference.alone(index),
            bounds=interval_alone(self.bounds, index),
            gains=None if self.gains is None else self.gains.alone(index),
        )

    def difference_columns(self) -> Columns:
        return {
            "difference": self.difference.value,
            "difference_bounds": self.bounds,
            "difference_interval": self.difference.interval_column(),
        }

    def columns(self, names: Sequence[str]) -> Columns:
        columns: Columns = {"score": pa.repeat(names[self.model], len(self.better))}
        columns |= self.difference_columns()
        if self.gains is not None:
            columns["gain"] = self.gains.gain.value
            columns["gain_interval"] = self.gains.gain.interval_column()
            columns["newly_caught"] = self.gains.newly_caught
            columns["newly_missed"] = self.gains.newly_missed
        return columns | {"better": _names_of(self.better, names)}


@dataclass(frozen=True, eq=False)
class Comparisons(Answers[Comparison]):
    names: Sequence[str]
    models: Sequence[Measurements]
    choices: Sequence[Choices]
    """One for each model if there is a goal, and otherwise none."""
    leads: Sequence[Leads]
    measure: str | None
    classes: "ByClass[Comparisons] | None" = None

    @property
    def curves(self) -> KeyedCurves:
        return self.models[0].curves

    @cached_property
    def better(self) -> Indices:
        verdicts = np.array([leads.better for leads in self.leads])
        margins = np.where(verdicts > 0, [leads.lead.value for leads in self.leads], -np.inf)
        cases = [(verdicts > 0).any(axis=0), (verdicts == 0).all(axis=0)]
        return np.select(cases, [1 + margins.argmax(axis=0), 0], _NEITHER)

    def row(self, index: int) -> Comparison:
        models = {}
        for model, name in enumerate(self.names):
            choice = self.choices[model].row(index) if self.choices else None
            models[name] = ComparedModel(**vars(self.models[model].row(index)), choice=choice)
        return Comparison(
            models=models,
            comparisons=tuple(leads.at(index, self.names) for leads in self.leads),
            rows=self.curves.rows.item(index),
            skipped=self.curves.skipped.item(index),
            confidence=self.models[0].confidence,
            measure=self.measure,
            better=_name_of(self.better.item(index), self.names),
            classes=None if self.classes is None else self.classes.results_in(index),
            _answers=self,
            _index=index,
        )

    def alone(self, index: int) -> "Comparisons":
        return Comparisons(
            names=self.names,
            models=[model.alone(index) for model in self.models],
            choices=[choices.alone(index) for choices in self.choices],
            leads=[leads.alone(index) for leads in self.leads],
            measure=self.measure,
            classes=None if self.classes is None else self.classes.of_group(index),
        )

    def columns(self) -> Columns:
        count = len(self.curves)
        columns: Columns = {"rows": self.curves.rows, "skipped": self.curves.skipped}
        columns |= self.leads[0].difference_columns()
        columns["better"] = _names_of(self.better, self.names)
        columns |= sampling_columns(self.curves, self.models[0].allows_for_days)
        if self.measure is not None:
            columns["measure"] = pa.repeat(self.measure, count)
        columns["confidence"] = np.full(count, self.models[0].confidence)
        columns["models"] = interleaved(self._model_columns())
        columns["comparisons"] = interleaved([leads.columns(self.names) for leads in self.leads])
        if self.classes is not None:
            columns["classes"] = self.classes.column()
        return columns

    def models_with_leads(self) -> pa.ListArray:
        incumbent, *others = self._model_columns()
        pairs = zip(others, self.leads, strict=True)
        return interleaved(
            [incumbent, *(model | leads.columns(self.names) for model, leads in pairs)]
        )

    def _model_columns(self) -> list[Columns]:
        tables = []
        for model, name in enumerate(self.names):
            columns: Columns = {"score": pa.repeat(name, len(self.curves))}
            columns |= self.models[model].columns()
            if self.choices:
                choices = self.choices[model]
                point = records(choices.point_columns())
                columns["point"] = null_unless(choices.chosen.has_point, point)
                columns |= choices.reason_columns()
            tables.append(columns)
        return tables


def _name_of(model: int, names: Sequence[str]) -> str | None:
    return None if model == _NEITHER else names[model]


def _names_of(models: Indices, names: Sequence[str]) -> pa.Array:
    return pa.array(names, pa.string()).take(pa.array(models, mask=models == _NEITHER))
