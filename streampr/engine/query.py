"""What a log's options mean: its groups, its filter, its times, its columns and its template."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, tzinfo
from functools import cached_property
from typing import Unpack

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
from streampr.options import ColumnName, LogOptions
from streampr.sources.files import File
from streampr.sources.log import Log
from streampr.sources.raw_batches import Partition

_USUAL_RESOLUTION = 2048


class Query:
    """A `Log` whose options have been read. Making one raises if an option cannot be read."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self.term_of_predictions: str | None = None
        """In a log of events, the term of `where` that tells predictions from labels."""
        self.chosen_class: object = None
        """If the query was one of several classes, the one that it has been narrowed to."""
        self.zone = as_zone(log.groups.timezone)
        self.grouping = _grouping(log, self.zone)
        self.where = _where(log.filter.where, self.zone)
        self.since = self._moment(log.filter.since, "start")
        self.until = self._moment(log.filter.until, "end")
        self.waiting = _as_maturity(log.filter.maturity)
        """The maturity in seconds, or 0."""
        self.now = self._moment(log.filter.as_of, "day to replay")
        self.bytes = as_bytes(log.resources.memory)
        if log.resources.threads is not None:
            as_count(log.resources.threads, "number of threads", 1, threads.MAX_THREADS)
        self.template()

    def but(
        self, partitions: Sequence[Partition] | None = None, **changes: Unpack[LogOptions]
    ) -> "Query":
        """Return a query of the same files, or of only some partitions, with other options."""
        query = self.with_options(changes)
        if partitions is not None:
            query.partitions = list(partitions)
            query.accumulators = []
        return query

    def with_options(self, changes: Mapping[str, object]) -> "Query":
        """Return a query of the same files, with options that go before its own."""
        return self._of_same_files(self.log.given | dict(changes))

    def without(self, names: Collection[str]) -> "Query":
        """Return a query of the same files, with some options back at their defaults."""
        kept = {name: value for name, value in self.log.given.items() if name not in names}
        return self._of_same_files(kept)

    def _of_same_files(self, options: Mapping[str, object]) -> "Query":
        query = Query(Log.of((), options))
        query.partitions = self.partitions
        is_joined = self.labels and not isinstance(query.log.label_source, LabelsInLog)
        query.labels = self.labels if is_joined else []
        query.accumulators = self.accumulators
        query.title = self.title
        query.term_of_predictions = self.term_of_predictions
        query.chosen_class = self.chosen_class
        return query

    def with_labels_of(self, rule: LabelRule) -> "Query":
        """Return the query with the labels that an accumulator or a template has named."""
        if not self.labels:
            return self
        named = self.log.meaning
        return self.but(
            pos_label=rule.pos_label if named.pos_label is None else named.pos_label,
            ignore_label=rule.ignore_label if named.ignore_label is None else named.ignore_label,
            min_label=rule.min_label if named.min_label is None else named.min_label,
        )

    @cached_property
    def accumulators(self) -> list[Accumulator]:
        return accumulators_in(self.log)

    @cached_property
    def partitions(self) -> list[Partition]:
        """The files and frames, state files among them."""
        return partitions_in(self.log)

    @cached_property
    def labels(self) -> list[Partition]:
        """The log of labels, or of positives. States alone are joined to nothing."""
        return label_partitions_of(self.log) if without_states(self.partitions) else []

    @property
    def files(self) -> list[File]:
        return [part for part in (*self.partitions, *self.labels) if isinstance(part, File)]

    @property
    def is_joined_to_itself(self) -> bool:
        """Whether the predictions' own files are the log of labels, as in a log of events."""
        if self.term_of_predictions is not None:
            return True
        of_labels = {part.path for part in self.labels if isinstance(part, File)}
        return any(isinstance(part, File) and part.path in of_labels for part in self.partitions)

    @cached_property
    def title(self) -> str:
        return title_of(self.log)

    # The accumulator.

    def rule_over(self, rule: LabelRule) -> LabelRule:
        """Return a rule with whatever the options say of labels and scores in place of its own."""
        named = self.log.meaning
        pos_label = rule.pos_label if named.pos_label is None else _typed(named.pos_label)
        ignored = rule.ignore_label if named.ignore_label is None else _typed(named.ignore_label)
        is_multiclass = self.log.columns.class_scores is not None and not self.label_columns
        if is_multiclass and pos_label is None and ignored == 1:
            pos_label = 0  # Each class is positive in turn, so this only frees label 1.
        return LabelRule.of(
            pos_label,
            ignored,
            named.lower_is_positive or rule.lower_is_positive,
            rule.negative_rate if named.negative_rate is None else _typed(named.negative_rate),
            rule.min_label if named.min_label is None else _typed(named.min_label),
        )

    def template(self, cuts: Sequence[float] = (), given: Buffered | None = None) -> Buffered:
        """Return an empty accumulator of the kind that the options, or a template, ask for."""
        template = ExactPR() if given is None else as_template(given)
        settings = self.rule_over(template._rule).settings
        if not self.log.resources.is_binned:
            return template._empty_copy(**settings)
        resolution = self.log.resources.resolution
        return HistogramPR(
            _USUAL_RESOLUTION if resolution is None else resolution, cuts, **settings
        )

    # The columns.

    def columns(
        self, scores: ColumnName | Sequence[ColumnName] | None = None, role: Role = SCORE
    ) -> Roles:
        """Return the columns of rows that have these scores, or those of the option `score`."""
        named = self.log.columns
        columns = by_role(LABEL, self.label_columns or named.label)
        columns |= by_role(role, named.score if scores is None else scores)
        others = {WEIGHT: named.weight, TIME: named.time, UNIT: named.units, AMOUNT: named.amounts}
        columns |= {role: name for role, name in others.items() if name is not None}
        return columns | by_role(GROUP, self.log.groups.columns)

    @cached_property
    def class_scores(self) -> ClassScores | None:
        return as_class_scores(self.log.columns.class_scores)

    @property
    def label_columns(self) -> list[str]:
        """The columns of labels, if there is one for each class."""
        label = self.log.columns.label
        if isinstance(label, tuple):
            return list(label)
        if label is not None and "," in label and self.class_scores is not None:
            return label.split(",")
        return []

    @property
    def positive_tag(self) -> object:
        """If one class is judged and the labels are lists of tags, that class. Otherwise None."""
        is_of_one_tag = self.log.columns.multilabel and self.class_scores is None
        return self.log.meaning.pos_label if is_of_one_tag else None

    @property
    def id_columns(self) -> tuple[Roles, Roles]:
        """The columns of the id in the predictions, and in the labels. By position, none."""
        pairs = [name.split("=", 1) for name in self.log.label_source.id]
        in_predictions = by_role(ID, [pair[0] for pair in pairs])
        in_labels = by_role(ID, [pair[-1] for pair in pairs])
        return in_predictions, in_labels

    @property
    def probability(self) -> Roles:
        """The column of sampling probabilities, which need not be there unless it is named."""
        named = self.log.columns.sampling_probability
        if named is not None:
            return {SAMPLING_PROBABILITY: named}
        if self.log.filter.unlabelled == "skip":
            return {}
        return {SAMPLING_PROBABILITY.optional: DEFAULT_COLUMN}

    # The filter.

    @property
    def where_of_predictions(self) -> Where:
        """The condition that every prediction passes, whatever the filter."""
        term = self.term_of_predictions
        return _where([] if term is None else [term], self.zone)

    @cached_property
    def meaning(self) -> tuple[str, ...]:
        """The terms of `where`, in one spelling for each meaning."""
        if not self.where.terms:
            return ()
        from streampr.engine.meaning import terms_of  # Only a filter needs comparisons.

        return terms_of(self.where.condition, self.where.columns)

    @property
    def is_filtered(self) -> bool:
        return bool(self.where.terms or self.has_ends or self.waiting or self.now is not None)

    @property
    def has_ends(self) -> bool:
        """Whether the rows have a start or an end."""
        return self.since is not None or self.until is not None

    @property
    def counts_back(self) -> bool:
        """Whether the start or the end is a duration before the log's latest time."""
        return isinstance(self.since, relativedelta) or isinstance(self.until, relativedelta)

    @property
    def fixed_times(self) -> tuple[float, float]:
        """The start and the end, as far as they are known before the log is read."""
        start = self.since if isinstance(self.since, float) else -math.inf
        end = self.until if isinstance(self.until, float) else math.inf
        return start, end

    def times_before(self, latest: float, zone: tzinfo = UTC) -> tuple[float, float]:
        """Return the start and the end, with any duration counted back from the latest time."""
        start = -math.inf if self.since is None else as_seconds(self.since, latest, zone)
        end = math.inf if self.until is None else as_seconds(self.until, latest, zone)
        return start, end

    def _moment(self, given: object, name: str) -> Moment | None:
        if given is None:
            return None
        return as_moment(given, name, self.zone, self.log.format.time_format)

    # The labels.

    @property
    def unlabelled_are_negative(self) -> bool:
        lists_positives = isinstance(self.log.label_source, ListedPositives)
        return lists_positives or self.log.filter.unlabelled == "negative"

    @property
    def labels_may_change(self) -> bool:
        """Whether a later night could give a row another label. A maturity says it will not."""
        has_other_labels = bool(self.labels) or self.now is not None
        return has_other_labels and self.log.filter.maturity is None

    @property
    def lacks_maturity(self) -> bool:
        """Whether rows that have times would count as negatives, however young they are."""
        has_times = self.log.columns.time is not None
        return self.unlabelled_are_negative and has_times and self.log.filter.maturity is None

    def refuse_missed(self, question: str) -> None:
        """Raise if a question that goes by each row's score is given positives without one."""
        if self.log.label_source.unmatched == "missed":
            cause = f"{question} needs a score for every row, and a missed positive has none."
            raise InputError(cause, 'Give `unmatched="skip"`.')

    def refuse_classes(self, question: str) -> None:
        """Raise if a question that takes one column of scores is given several classes."""
        if self.class_scores is not None:
            cause = f"{question} is about one class against the rest."
            raise InputError(cause, "Name that class with `pos_label=`.")


def _grouping(log: Log, zone: tzinfo) -> Grouping | None:
    groups = log.groups
    named = {name.casefold() for name in groups.by}
    grouping = Grouping(
        by=groups.columns,
        has_queries=groups.query is not None,
        ranges=tuple(ranges for ranges in groups.bins if ranges.column.casefold() in named),
    )
    if groups.every is None:
        return grouping if grouping.by else None
    every = Periods.of(groups.every, zone).name
    return replace(grouping, time=str(log.columns.time), every=every, timezone=str(zone))


def _where(conditions: Sequence[str], zone: tzinfo) -> Where:
    if not conditions:
        return Where(AllOf(()), {}, ())
    from streampr.engine.where import parse_where  # Here, as sqlglot is slow to import.

    return parse_where(conditions, zone)


def _as_maturity(maturity: object) -> float:
    is_zero = maturity is None or re.fullmatch(r"[0.:]+ *[a-z]*", str(maturity))
    return 0.0 if is_zero else as_duration(maturity, "maturity")


def _typed(value: object) -> object:
    """Return the text of a flag as the number that it spells, and any other value as it is."""
    return as_number_if_any(value) if isinstance(value, str) else value
