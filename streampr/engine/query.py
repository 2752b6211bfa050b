"""`Query`: a `Log` with its options parsed into groups, a filter, times, columns and a template.

Every question makes a `Query` of the user's log, derives others from it with `but` and `without`,
and hands it to `scanning`. The word means a query as in a database. The option `query=` is
something else: the column of search queries in a ranking, which is `log.groups.query`.

A *template* is an empty accumulator of one curve, which is copied for each group and each class.
"""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, tzinfo
from functools import cached_property
from typing import NamedTuple, Unpack

from dateutil.relativedelta import relativedelta

from streampr import threads
from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered, as_template
from streampr.accumulators.exact import ExactPR
from streampr.columns.classes import ClassScores, as_class_scores
from streampr.columns.labelling import DEFAULT_COLUMN
from streampr.columns.labels import as_number_if_any
from streampr.columns.periods import Periods, as_zone
from streampr.engine.budget import as_bytes
from streampr.engine.conditions import AllOf, Where
from streampr.engine.filters import Moment, as_moment, as_seconds
from streampr.engine.log_parts import (
    accumulators_in,
    label_partitions_of,
    partitions_in,
    title_of,
    without_states,
)
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Grouping
from streampr.inputs.label_sources import LabelsInLog, ListedPositives
from streampr.inputs.labels import LabelRule
from streampr.inputs.numbers import as_count
from streampr.inputs.roles import (
    AMOUNT,
    GROUP,
    ID,
    LABEL,
    SAMPLING_PROBABILITY,
    SCORE,
    TIME,
    UNIT,
    WEIGHT,
    Role,
    Roles,
    by_role,
)
from streampr.inputs.times import as_duration
from streampr.options import DEFAULT_RESOLUTION, ColumnName, LogOptions
from streampr.sources.files import File
from streampr.sources.log import Log
from streampr.sources.raw_batches import Partition

_ZERO_DURATION = re.compile(r"[0.:]+ *[a-z]*")
"""Matches the ways to write no time at all, such as "0", "0d" and "0:00:00"."""


class IdColumns(NamedTuple):
    """The columns that make up a row's id. A join by position has no such columns."""

    in_predictions: Roles
    in_labels: Roles


class TimeRange(NamedTuple):
    """Epoch seconds from `start` up to, but not including, `end`. An open side is infinite."""

    start: float
    end: float


class Query:
    """A `Log` whose options have been parsed. Its files are listed when they are first needed."""

    def __init__(self, log: Log) -> None:
        """Parse the log's options, and raise an `InputError` if any of them is invalid."""
        self.log = log
        self.term_of_predictions: str | None = None
        """In a log of events, the term of `where` that tells predictions from labels."""
        self.chosen_class: object = None
        """The class that `narrow_to_one_class` has chosen of a query's several classes, if any."""
        self.zone = as_zone(log.groups.timezone)
        self.grouping = _grouping_of(log, self.zone)
        self.where = _parse_conditions(log.filter.where, self.zone)
        self.since = self._parse_moment(log.filter.since, "start")
        self.until = self._parse_moment(log.filter.until, "end")
        self.maturity = _maturity_in_seconds(log.filter.maturity)
        """The option `maturity` in seconds, or 0 if it is not given."""
        self.as_of = self._parse_moment(log.filter.as_of, "day to replay")
        """The option `as_of`. `Scan.as_of` has the moment that a scan really uses."""
        self.memory_limit = as_bytes(log.resources.memory)
        """The option `memory` in bytes, or infinity if there is no limit."""
        if log.resources.threads is not None:
            as_count(log.resources.threads, "number of threads", 1, threads.MAX_THREADS)
        self.template()  # Making an accumulator checks the options for labels and the resolution.

    # Queries that are derived from this query.

    def but(
        self, partitions: Sequence[Partition] | None = None, **changes: Unpack[LogOptions]
    ) -> "Query":
        """Return a copy of the query with some options changed.

        If `partitions` are given, they replace all of the query's files, frames and accumulators.
        The log of labels stays the same.
        """
        query = self.with_options(changes)
        if partitions is not None:
            query.partitions = list(partitions)
            query.accumulators = []
        return query

    def with_options(self, changes: Mapping[str, object]) -> "Query":
        """Return a query of the same files, in which these options override the given options."""
        return self._with_only_options(self.log.given | dict(changes))

    def without(self, names: Collection[str]) -> "Query":
        """Return a query of the same files, with some options back at their defaults."""
        kept = {name: value for name, value in self.log.given.items() if name not in names}
        return self._with_only_options(kept)

    def _with_only_options(self, options: Mapping[str, object]) -> "Query":
        """Return a query with exactly these options, which does not list the files again."""
        query = Query(Log.of((), options))
        query.partitions = self.partitions
        is_still_joined = self.label_partitions and not isinstance(
            query.log.label_source, LabelsInLog
        )
        query.label_partitions = self.label_partitions if is_still_joined else []
        query.accumulators = self.accumulators
        query.title = self.title
        query.term_of_predictions = self.term_of_predictions
        query.chosen_class = self.chosen_class
        return query

    def with_label_rule(self, rule: LabelRule) -> "Query":
        """Return a query that takes from an accumulator's rule the label options that it lacks.

        Only a join needs this, as it judges the labels by the query's options. A query without a
        log of labels is returned as it is.
        """
        if not self.label_partitions:
            return self
        given = self.log.meaning
        return self.but(
            pos_label=rule.pos_label if given.pos_label is None else given.pos_label,
            ignore_label=rule.ignore_label if given.ignore_label is None else given.ignore_label,
            min_label=rule.min_label if given.min_label is None else given.min_label,
        )

    # The sources.

    @cached_property
    def accumulators(self) -> list[Accumulator]:
        """The accumulators that were given as sources, in place of files or beside them."""
        return accumulators_in(self.log)

    @cached_property
    def partitions(self) -> list[Partition]:
        """The files and frames, including any state files."""
        return partitions_in(self.log)

    @cached_property
    def label_partitions(self) -> list[Partition]:
        """The partitions of `labels=` or `positives=`. Empty if the sources are only states."""
        return label_partitions_of(self.log) if without_states(self.partitions) else []

    @property
    def files(self) -> list[File]:
        """The files of the predictions, and then the files of the labels."""
        return [
            part for part in (*self.partitions, *self.label_partitions) if isinstance(part, File)
        ]

    @property
    def is_joined_to_itself(self) -> bool:
        """Whether the labels are joined from the predictions' files, as in a log of events."""
        if self.term_of_predictions is not None:
            return True
        label_paths = {part.path for part in self.label_partitions if isinstance(part, File)}
        return any(isinstance(part, File) and part.path in label_paths for part in self.partitions)

    @cached_property
    def title(self) -> str:
        """What a result calls the log."""
        return title_of(self.log)

    # The accumulator.

    def override_rule(self, rule: LabelRule) -> LabelRule:
        """Return `rule`, overridden by whatever the options say about labels and scores."""
        given = self.log.meaning
        pos_label = _option_or_default(given.pos_label, rule.pos_label)
        ignore_label = _option_or_default(given.ignore_label, rule.ignore_label)
        negative_rate = _option_or_default(given.negative_rate, rule.negative_rate)
        min_label = _option_or_default(given.min_label, rule.min_label)
        lower_is_positive = given.lower_is_positive or rule.lower_is_positive

        is_multiclass = self.log.columns.class_scores is not None and not self.label_columns
        if is_multiclass and pos_label is None and ignore_label == 1:
            # The default positive label, 1, could not be ignored. Each class is positive in turn,
            # so naming another positive label has no other effect.
            pos_label = 0
        return LabelRule.of(pos_label, ignore_label, lower_is_positive, negative_rate, min_label)

    def template(self, cuts: Sequence[float] = (), given: Buffered | None = None) -> Buffered:
        """Return an empty accumulator of one curve, with the settings that the options ask for.

        Args:
            cuts: The thresholds that stay exact if the options ask for a histogram.
            given: The user's template, or None for an `ExactPR`. The options override its rule
                for labels. If they ask for a histogram, only that rule is taken from it.
        """
        template = ExactPR() if given is None else as_template(given)
        rule_settings = self.override_rule(template._rule).settings
        if not self.log.resources.is_binned:
            return template._empty_copy(**rule_settings)
        resolution = self.log.resources.resolution
        if resolution is None:
            resolution = DEFAULT_RESOLUTION
        return HistogramPR(resolution, cuts, **rule_settings)

    # The columns.

    def columns(
        self, scores: ColumnName | Sequence[ColumnName] | None = None, role: Role = SCORE
    ) -> Roles:
        """Return the columns that an accumulator needs: labels, scores, groups and any extras.

        Args:
            scores: The column or columns of scores. The default is the option `score`.
            role: The role of those columns. It is `ALL_SCORES` for one column of lists.
        """
        named = self.log.columns
        columns = by_role(LABEL, self.label_columns or named.label)
        columns |= by_role(role, named.score if scores is None else scores)
        extras = {WEIGHT: named.weight, TIME: named.time, UNIT: named.units, AMOUNT: named.amounts}
        columns |= {extra: name for extra, name in extras.items() if name is not None}
        return columns | by_role(GROUP, self.log.groups.columns)

    @cached_property
    def class_scores(self) -> ClassScores | None:
        """The option `class_scores`, parsed. None unless there are several classes."""
        return as_class_scores(self.log.columns.class_scores)

    @property
    def label_columns(self) -> list[str]:
        """The columns of labels if each class has a column, and otherwise an empty list."""
        label = self.log.columns.label
        if isinstance(label, tuple):
            return list(label)
        if label is not None and "," in label and self.class_scores is not None:
            return label.split(",")
        return []

    @property
    def positive_tag(self) -> object:
        """If one class is judged and the labels are lists of tags, that class. Otherwise None."""
        judges_one_tag = self.log.columns.multilabel and self.class_scores is None
        return self.log.meaning.pos_label if judges_one_tag else None

    @property
    def id_columns(self) -> IdColumns:
        """The option `id`, in which "a=b" names column a of the predictions and b of the labels."""
        in_predictions = []
        in_labels = []
        for option in self.log.label_source.id:
            prediction_column, equals_sign, label_column = option.partition("=")
            in_predictions.append(prediction_column)
            in_labels.append(label_column if equals_sign else prediction_column)
        return IdColumns(by_role(ID, in_predictions), by_role(ID, in_labels))

    @property
    def probability_column(self) -> Roles:
        """The column of sampling probabilities, which is optional unless the user has named it."""
        name = self.log.columns.sampling_probability
        if name is not None:
            return {SAMPLING_PROBABILITY: name}
        if self.log.filter.unlabelled == "skip":
            return {}
        return {SAMPLING_PROBABILITY.optional: DEFAULT_COLUMN}

    # The filter.

    @property
    def where_of_predictions(self) -> Where:
        """The condition that selects all predictions. Only a log of events has other rows too."""
        term = self.term_of_predictions
        return _parse_conditions([] if term is None else [term], self.zone)

    @cached_property
    def canonical_terms(self) -> tuple[str, ...]:
        """The terms of `where` in their canonical spelling, by which two filters are compared."""
        if not self.where.terms:
            return ()
        # Here, as only a filter needs `comparisons.py`.
        from streampr.engine.canonical_terms import canonical_terms

        return canonical_terms(self.where.condition, self.where.columns)

    @property
    def is_filtered(self) -> bool:
        """Whether `where`, `since`, `until`, `maturity` or `as_of` may leave out some rows."""
        return bool(
            self.where.terms or self.has_time_limits or self.maturity or self.as_of is not None
        )

    @property
    def has_time_limits(self) -> bool:
        """Whether `since` or `until` is given."""
        return self.since is not None or self.until is not None

    @property
    def counts_back(self) -> bool:
        """Whether `since` or `until` is a duration, to be counted back from the log's last time."""
        return isinstance(self.since, relativedelta) or isinstance(self.until, relativedelta)

    @property
    def fixed_times(self) -> TimeRange:
        """`since` and `until` as known before the log is read. A duration leaves its side open."""
        start = self.since if isinstance(self.since, float) else -math.inf
        end = self.until if isinstance(self.until, float) else math.inf
        return TimeRange(start, end)

    def time_range_given_latest(self, latest: float, zone: tzinfo = UTC) -> TimeRange:
        """Return `since` and `until`, with any duration counted back from the time `latest`."""
        start = -math.inf if self.since is None else as_seconds(self.since, latest, zone)
        end = math.inf if self.until is None else as_seconds(self.until, latest, zone)
        return TimeRange(start, end)

    def _parse_moment(self, value: object, name: str) -> Moment | None:
        """Return an option as a time or a duration, or None. `name` is its word in messages."""
        if value is None:
            return None
        return as_moment(value, name, self.zone, self.log.format.time_format)

    # The labels.

    @property
    def unlabelled_are_negative(self) -> bool:
        """Whether a row without a label is a negative, as it is beside a log of positives."""
        lists_positives = isinstance(self.log.label_source, ListedPositives)
        return lists_positives or self.log.filter.unlabelled == "negative"

    @property
    def labels_may_change(self) -> bool:
        """Whether a later run could give a row another label. A maturity says that it will not."""
        labels_can_arrive_later = bool(self.label_partitions) or self.as_of is not None
        return labels_can_arrive_later and self.log.filter.maturity is None

    @property
    def lacks_maturity(self) -> bool:
        """Whether unlabelled rows with times would count as negatives, however young they are."""
        has_times = self.log.columns.time is not None
        return self.unlabelled_are_negative and has_times and self.log.filter.maturity is None

    def refuse_missed(self, question: str) -> None:
        """Raise if `unmatched="missed"` is given to a question that needs every row's score.

        `question` is the subject of the message, such as "A rolling window".
        """
        if self.log.label_source.unmatched == "missed":
            cause = f"{question} needs a score for every row, and a missed positive has none."
            raise InputError(cause, 'Give `unmatched="skip"`.')

    def refuse_classes(self, question: str) -> None:
        """Raise if several classes are given to a question that takes one column of scores.

        `question` is the subject of the message.
        """
        if self.class_scores is not None:
            cause = f"{question} is about one class against the rest."
            raise InputError(cause, "Name that class with `pos_label=`.")


def _grouping_of(log: Log, zone: tzinfo) -> Grouping | None:
    """Return the columns and the periods that the log is grouped by, or None without groups."""
    groups = log.groups
    by_names = {name.casefold() for name in groups.by}
    # A column of `bins` counts only once it is in `by`, where `with_ranges` puts it.
    grouping = Grouping(
        by=groups.columns,
        has_queries=groups.query is not None,
        ranges=tuple(ranges for ranges in groups.bins if ranges.column.casefold() in by_names),
    )
    if groups.every is None:
        return grouping if grouping.by else None
    every = Periods.of(groups.every, zone).name
    return replace(grouping, time=str(log.columns.time), every=every, timezone=str(zone))


def _parse_conditions(conditions: Sequence[str], zone: tzinfo) -> Where:
    """Return the filter that requires all these conditions. Without any, every row passes."""
    if not conditions:
        return Where(condition=AllOf(()), columns={}, terms=())
    from streampr.engine.where import parse_where  # Here, as sqlglot is slow to import.

    return parse_where(conditions, zone)


def _maturity_in_seconds(maturity: object) -> float:
    """Return the option `maturity` in seconds. Unlike other durations, it may be 0."""
    if maturity is None or _ZERO_DURATION.fullmatch(str(maturity)):
        return 0.0
    return as_duration(maturity, "maturity")


def _option_or_default(option: object, default: object) -> object:
    """Return an option, or the default if it is None. Text that spells a number is converted."""
    if option is None:
        return default
    return as_number_if_any(option) if isinstance(option, str) else option
