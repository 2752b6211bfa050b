"""The result of `compare`, and the columns that it is a row of.

The first model is the *incumbent*, and each other model is a *challenger*. A challenger's *lead* is
its figure minus the incumbent's. The lead in AP is called the *difference*, and the lead in what a
goal asks for is the *gain*.

A user gets a `Comparison`, with a `Challenger` for each lead. They are rows of `Comparisons` and of
`Leads`, which have the same figures as columns, for the curve of all rows or for each group.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streampr.accumulators.base import Accumulator
from streampr.accumulators.keyed_curves import ALL_ROWS, KeyedCurves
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
    record_column,
    stacked,
)
from streampr.curves.curve import Curve
from streampr.curves.intervals import Interval, Intervals
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.keys import Key
from streampr.inputs.labels import Label

INCUMBENT = 0
"""The number of the model that the others are set against. Challengers are numbered from 1."""
_NEITHER = -1
"""Stands in place of the number of the better model, where the rows show none to be better."""


def level_for_each_challenger(confidence: float, model_count: int) -> float:
    """Return the level that each lead's interval needs, to be simultaneous at `confidence`.

    For k challengers it is confidence ** (1 / k). That is Šidák's rule, which holds however the
    differences are correlated.
    """
    challenger_count = model_count - 1
    return float(confidence ** (1 / challenger_count))


def no_margins(curve_count: int) -> Intervals:
    """Return margins of NaN, with which no lead has an interval. They may be filled in."""
    return Intervals(low=np.full(curve_count, np.nan), high=np.full(curve_count, np.nan))


@dataclass(frozen=True)
class ComparedModel(Measurement):
    """One model's own figures."""

    choice: ThresholdChoice | None = None
    """With a goal, the model's threshold for it."""

    @property
    def point(self) -> MeasuredPoint | None:
        """The point of `choice`. It is None without a goal, or if the model cannot meet it."""
        return self.choice.point if self.choice else None


@dataclass(frozen=True)
class Challenger:
    """A model set against the incumbent, which is the first. Differences are this one's lead."""

    score: str
    """The name of this model's column."""
    incumbent: str
    """The name of the incumbent's column."""
    difference: float
    """This model's AP minus the incumbent's."""
    difference_bounds: Interval
    """Certain to hold the exact difference; equal unless binning cost something."""
    difference_interval: Interval | None
    """For sampling error. None where it would not hold: with down-sampling, or few positives."""
    gain: float | None = None
    """With a goal, its lead in the comparison's `measure`, each model at its own threshold."""
    gain_interval: Interval | None = None
    """For sampling error. It allows for the thresholds having been chosen on these rows."""
    newly_caught: float | None = None
    """The positives that it catches and the incumbent misses."""
    newly_missed: float | None = None
    """The positives that the incumbent catches and it misses."""
    band: Band | None = field(default=None, repr=False, compare=False)
    """The difference in precision at each recall, with its limits, where those would hold."""
    better: str | None = None
    """The column that the rows show to be better, if any: by the gain, or else by AP."""


@dataclass(frozen=True, kw_only=True)
class Comparison(GroupedResult["Comparisons"]):
    """The result of `compare`."""

    models: dict[str, ComparedModel]
    """Each model's figures, by its column."""
    comparisons: tuple[Challenger, ...]
    """Each model after the first. Their intervals are simultaneous, at the `confidence`."""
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
        """The second model's `difference_bounds`."""
        return self.comparisons[0].difference_bounds

    @property
    def difference_interval(self) -> Interval | None:
        """The second model's `difference_interval`."""
        return self.comparisons[0].difference_interval

    def _facts(self) -> Fields:
        return self._answers.fields(self._index)

    def _main_table(self) -> KeyedTable:
        """Return a row for each model, in each group if there are any. Challengers have leads.

        Any classes follow the rows of macro AP, which have null for a class.
        """
        keys: list[Key]
        if self.group_columns is None:
            comparisons = self._answers
            indices = np.array([self._index])
            keys = [ALL_ROWS]
        else:
            comparisons = self.group_columns
            indices = comparisons.curves.order
            keys = comparisons.curves.keys_in_order
        key_names = self.key_names
        rows = [comparisons.model_records(indices)]

        classes = comparisons.classes
        if classes is not None:
            rows.append(classes.answers.model_records(classes.places[indices].ravel()))
            keys = [*keys, *classes.class_keys(keys)]
            key_names = [*key_names, "class"]
        key_of_row = [key for key in keys for _model in comparisons.names]
        return KeyedTable(key_names, key_of_row, stacked(rows))


class EstimatedDifferences(NamedTuple):
    """A challenger's lead on each curve, with an interval where one would hold."""

    value: Floats
    interval: Intervals
    has_interval: Bools

    @staticmethod
    def from_interval(value: Floats, interval: Intervals) -> "EstimatedDifferences":
        """Return leads whose interval is NaN where they have none."""
        return EstimatedDifferences(value, interval, has_interval=~np.isnan(interval.low))

    def interval_at(self, index: int) -> Interval | None:
        """Return one curve's interval, or None if it has none."""
        return self.interval.at(index) if self.has_interval[index] else None

    def interval_column(self) -> pa.Array:
        """Return all intervals, with null for a curve that has none."""
        return null_unless(self.has_interval, self.interval)

    def alone(self, index: int) -> "EstimatedDifferences":
        return EstimatedDifferences(
            value=self.value[[index]],
            interval=interval_alone(self.interval, index),
            has_interval=self.has_interval[[index]],
        )


class Gains(NamedTuple):
    """The fields that a goal adds to `Challenger`, with an entry for each curve."""

    gain: EstimatedDifferences
    newly_caught: Floats
    newly_missed: Floats

    def alone(self, index: int) -> "Gains":
        return Gains(
            gain=self.gain.alone(index),
            newly_caught=self.newly_caught[[index]],
            newly_missed=self.newly_missed[[index]],
        )


@dataclass(frozen=True, eq=False)
class Leads:
    """One challenger's leads: the figures of `Challenger`, with an entry for each curve."""

    model: int
    """The challenger's number."""
    difference: EstimatedDifferences
    """The lead in AP."""
    bounds: Intervals
    """Certain to hold the exact lead in AP, whatever was binned."""
    gains: Gains | None
    """None without a goal."""

    @staticmethod
    def from_margins(
        model: int, incumbent: Measurements, challenger: Measurements, margins: Intervals
    ) -> "Leads":
        """Return the leads in AP of the challenger with the number `model`, without any gains.

        `margins` are added to each difference to give its interval, so the low ones are negative.
        They are NaN where there is no interval.
        """
        difference = challenger.average_precision - incumbent.average_precision
        interval = Intervals(
            low=np.maximum(difference + margins.low, -1.0),
            high=np.minimum(difference + margins.high, 1.0),
        )
        old_bounds = incumbent.average_precision_bounds
        new_bounds = challenger.average_precision_bounds
        bounds = Intervals(
            low=new_bounds.low - old_bounds.high, high=new_bounds.high - old_bounds.low
        )
        return Leads(
            model=model,
            difference=EstimatedDifferences.from_interval(difference, interval),
            bounds=bounds,
            gains=None,
        )

    @property
    def deciding_lead(self) -> EstimatedDifferences:
        """The lead that decides which model is better: the gain with a goal, and otherwise AP."""
        return self.difference if self.gains is None else self.gains.gain

    @cached_property
    def better(self) -> Indices:
        """For each curve, the number of the better of the two models, or `_NEITHER`.

        A model is better if the whole interval of the lead lies on its side of 0.
        """
        low, high = self.deciding_lead.interval
        if self.gains is None:
            # A difference in AP must be clear of sampling error wherever binning leaves it.
            low = low + self.bounds.low - self.difference.value
            high = high + self.bounds.high - self.difference.value
        challenger_wins = self.deciding_lead.has_interval & (low > 0)
        incumbent_wins = self.deciding_lead.has_interval & (high < 0)
        return np.select([challenger_wins, incumbent_wins], [self.model, INCUMBENT], _NEITHER)

    def at(self, index: int, names: Sequence[str]) -> Challenger:
        """Return the leads on one curve as a user is given them. `names` has every model's."""
        gains = self.gains
        return Challenger(
            score=names[self.model],
            incumbent=names[INCUMBENT],
            difference=self.difference.value.item(index),
            difference_bounds=self.bounds.at(index),
            difference_interval=self.difference.interval_at(index),
            gain=None if gains is None else gains.gain.value.item(index),
            gain_interval=None if gains is None else gains.gain.interval_at(index),
            newly_caught=None if gains is None else gains.newly_caught.item(index),
            newly_missed=None if gains is None else gains.newly_missed.item(index),
            better=_name_of_better(self.better.item(index), names),
        )

    def alone(self, index: int) -> "Leads":
        return Leads(
            model=self.model,
            difference=self.difference.alone(index),
            bounds=interval_alone(self.bounds, index),
            gains=None if self.gains is None else self.gains.alone(index),
        )

    def difference_columns(self) -> Columns:
        """Return those of the `columns` that are about AP."""
        return {
            "difference": self.difference.value,
            "difference_bounds": self.bounds,
            "difference_interval": self.difference.interval_column(),
        }

    def columns(self, names: Sequence[str]) -> Columns:
        """Return the figures under the names that `--json` gives them, given the models' names."""
        curve_count = len(self.better)
        columns: Columns = {"score": pa.repeat(names[self.model], curve_count)}
        columns |= self.difference_columns()
        if self.gains is not None:
            columns["gain"] = self.gains.gain.value
            columns["gain_interval"] = self.gains.gain.interval_column()
            columns["newly_caught"] = self.gains.newly_caught
            columns["newly_missed"] = self.gains.newly_missed
        columns["better"] = _column_of_better(self.better, names)
        return columns


@dataclass(frozen=True, eq=False)
class Comparisons(Answers[Comparison]):
    """The figures of `Comparison` as columns. Every model has its curves in the same order."""

    names: Sequence[str]
    """The name of each model."""
    models: Sequence[Measurements]
    """The figures of each model."""
    choices: Sequence[Choices]
    """The thresholds of each model if there is a goal, and otherwise empty."""
    leads: Sequence[Leads]
    """The leads of each challenger, so the first are those of model 1."""
    measure: str | None
    """With a goal, what the gains are in."""
    classes: "ByClass[Comparisons] | None" = None

    @property
    def curves(self) -> KeyedCurves:
        return self.models[INCUMBENT].curves

    @cached_property
    def better(self) -> Indices:
        """For each curve, the number of the best model, or `_NEITHER`. See `Comparison.better`."""
        # These three have the axes (challenger, curve).
        winner_of_pair = np.array([leads.better for leads in self.leads])
        beats_incumbent = winner_of_pair > INCUMBENT
        shown_leads = np.where(
            beats_incumbent, [leads.deciding_lead.value for leads in self.leads], -np.inf
        )

        best_challenger = 1 + shown_leads.argmax(axis=0)
        some_challenger_wins = beats_incumbent.any(axis=0)
        incumbent_beats_all = (winner_of_pair == INCUMBENT).all(axis=0)
        return np.select(
            [some_challenger_wins, incumbent_beats_all], [best_challenger, INCUMBENT], _NEITHER
        )

    def row(self, index: int) -> Comparison:
        models = {}
        for model, name in enumerate(self.names):
            choice = self.choices[model].row(index) if self.choices else None
            measurement = self.models[model].row(index)
            models[name] = ComparedModel(**vars(measurement), choice=choice)
        return Comparison(
            models=models,
            comparisons=tuple(leads.at(index, self.names) for leads in self.leads),
            rows=self.curves.rows.item(index),
            skipped=self.curves.skipped.item(index),
            confidence=self.models[INCUMBENT].confidence,
            measure=self.measure,
            better=_name_of_better(self.better.item(index), self.names),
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
        curve_count = len(self.curves)
        incumbent = self.models[INCUMBENT]
        columns: Columns = {"rows": self.curves.rows, "skipped": self.curves.skipped}
        # As in `Comparison.difference`, the first challenger's difference is also at the top.
        columns |= self.leads[0].difference_columns()
        columns["better"] = _column_of_better(self.better, self.names)
        columns |= sampling_columns(self.curves, incumbent.allows_for_days)
        if self.measure is not None:
            columns["measure"] = pa.repeat(self.measure, curve_count)
        columns["confidence"] = np.full(curve_count, incumbent.confidence)
        columns["models"] = interleaved(self._columns_by_model())
        columns["comparisons"] = interleaved([leads.columns(self.names) for leads in self.leads])
        if self.classes is not None:
            columns["classes"] = self.classes.column()
        return columns

    def model_records(self, indices: Indices) -> pa.StructArray:
        """Return a record for each model on each of some curves. A challenger's has its leads."""
        incumbent, *challengers = self._columns_by_model()
        with_leads = [
            columns | leads.columns(self.names)
            for columns, leads in zip(challengers, self.leads, strict=True)
        ]
        models_of_each_curve = interleaved([incumbent, *with_leads])
        return models_of_each_curve.take(indices).flatten()

    def _columns_by_model(self) -> list[Columns]:
        """Return each model's name and its own figures, with its threshold if there is a goal."""
        by_model = []
        for model, name in enumerate(self.names):
            columns: Columns = {"score": pa.repeat(name, len(self.curves))}
            columns |= self.models[model].columns()
            if self.choices:
                choices = self.choices[model]
                point = record_column(choices.point_columns())
                columns["point"] = null_unless(choices.chosen.has_point, point)
                columns |= choices.reason_columns()
            by_model.append(columns)
        return by_model


class ComparedLog(NamedTuple):
    """What reading the log gives `compare`, whichever kind of model it has."""

    pr: Accumulator
    """The counted rows, of which only the number and the origin are used."""
    all_rows: Comparisons
    groups: Comparisons | None
    bands: Sequence[Band] | None = None
    """The band of each challenger on all rows, if bands would hold."""


def _name_of_better(model: int, names: Sequence[str]) -> str | None:
    """Return the name of the model with this number, or None for `_NEITHER`."""
    return None if model == _NEITHER else names[model]


def _column_of_better(models: Indices, names: Sequence[str]) -> pa.Array:
    """Return the name of each of some models, with null for `_NEITHER`."""
    return pa.array(names, pa.string()).take(pa.array(models, mask=models == _NEITHER))
