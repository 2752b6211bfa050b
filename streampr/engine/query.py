"""A log's options, parsed and checked against one another."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from datetime import tzinfo
from functools import cached_property
from typing import Any, Unpack

from streampr import threads
from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered, as_template
from streampr.accumulators.exact import ExactPR
from streampr.columns.classes import ClassScores, as_class_scores
from streampr.columns.labelling import DEFAULT_COLUMN
from streampr.columns.labels import typed
from streampr.columns.periods import Periods, as_zone
from streampr.columns.rows import EXTRAS
from streampr.engine.budget import as_bytes
from streampr.engine.conditions import AllOf, Condition
from streampr.engine.filters import Moment, as_moment
from streampr.engine.log_parts import accumulators_in, label_partitions_of, partitions_in, title_of
from streampr.engine.meaning import terms_of
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Grouping
from streampr.inputs.label_sources import LabelsInLog
from streampr.inputs.labels import LabelRule
from streampr.inputs.numbers import as_count
from streampr.inputs.roles import (
    GROUP,
    ID,
    LABEL,
    SAMPLING_PROBABILITY,
    SCORE,
    TIME,
    WEIGHT,
    Role,
    Roles,
    by_role,
)
from streampr.inputs.times import as_duration
from streampr.options import ColumnName, LogOptions
from streampr.sources.files import File
from streampr.sources.log import Log
from streampr.sources.pieces import Partition

_RULE = "pos_label", "ignore_label", "lower_is_positive", "negative_rate"


class Query:
    def __init__(self, log: Log) -> None:
        self.log, self.options = log, log.options
        self.term_of_predictions: str | None = None
        """In a log of events, the term of `where` that tells predictions from labels."""
        _ = self.grouping, self.condition, self.moments, self.waiting, self.now, self.bytes
        if self.options["threads"] is not None:
            as_count(self.options["threads"], "number of threads", 1, threads.MAX_THREADS)
        self.template()

    def but(
        self, partitions: Sequence[Partition] | None = None, **changes: Unpack[LogOptions]
    ) -> "Query":
        """Return a query of the same files, or some of them, with other options."""
        query = self.with_options(changes)
        if partitions is not None:
            query.partitions = list(partitions)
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
        is_joined = not isinstance(query.log.label_source, LabelsInLog)
        query.labels = self.labels if is_joined else []
        query.accumulators = self.accumulators
        query.term_of_predictions = self.term_of_predictions
        return query

    def with_labels_of(self, rule: LabelRule) -> "Query":
        """Return the query with the labels that an accumulator or a template has named."""
        named: dict[str, Any] = {"pos_label": rule.pos_label, "ignore_label": rule.ignore_label}
        unnamed = {name: label for name, label in named.items() if name not in self.log.given}
        return self.but(**unnamed) if self.labels else self

    @cached_property
    def accumulators(self) -> list[Accumulator]:
        return accumulators_in(self.log)

    @cached_property
    def partitions(self) -> list[Partition]:
        """The files and frames, state files among them."""
        return partitions_in(self.log)

    @cached_property
    def labels(self) -> list[Partition]:
        """The log of labels, or of positives."""
        return label_partitions_of(self.log)

    @property
    def files(self) -> list[File]:
        return [each for each in (*self.partitions, *self.labels) if isinstance(each, File)]

    @property
    def title(self) -> str:
        return title_of(self.log)

    @property
    def rule(self) -> dict[str, Any]:
        """The options that are settings of an accumulator, as far as they were given."""
        given = {name: self.log.given[name] for name in _RULE if name in self.log.given}
        return {name: typed(v) if isinstance(v, str) else v for name, v in given.items()}

    @property
    def is_binned(self) -> bool:
        return self.options["histogram"] or self.options["resolution"] is not None

    def template(self, cuts: Sequence[float] = (), given: Buffered | None = None) -> Buffered:
        """Return an empty accumulator of the kind that the options, or a template, ask for."""
        own = ExactPR() if given is None else as_template(given)
        settings = own.rule.settings | self.rule
        if not self.is_binned:
            return own.empty(**settings)
        resolution = self.options["resolution"]
        return HistogramPR(2048 if resolution is None else resolution, cuts, **settings)

    @cached_property
    def class_scores(self) -> ClassScores | None:
        return as_class_scores(self.options["class_scores"])

    @property
    def label_columns(self) -> list[str]:
        """The columns of labels, if there is one for each class."""
        label = self.options["label"]
        has_commas = isinstance(label, str) and "," in label and self.class_scores is not None
        return _names(label) if has_commas or not isinstance(label, str | int | None) else []

    @property
    def id_columns(self) -> tuple[Roles, Roles]:
        """The columns of the id in the predictions, and in the labels. By position, none."""
        pairs = [name.split("=", 1) for name in _names(self.options["id"])]
        ours, theirs = (by_role(ID, [pair[side] for pair in pairs]) for side in (0, -1))
        return ours, theirs

    @cached_property
    def grouping(self) -> Grouping | None:
        by, every = tuple(_names(self.options["by"])), self.options["every"]
        if every is None:
            return Grouping(by) if by else None
        name = Periods.of(every, self.zone).name
        return Grouping(by, str(self.options["time"]), name, str(self.zone))

    @cached_property
    def zone(self) -> tzinfo:
        return as_zone(self.options["timezone"])

    @property
    def condition(self) -> tuple[Condition, dict[Role, str]]:
        """That of `where`, and the columns that it names."""
        return self._where[:2]

    @property
    def condition_of_predictions(self) -> tuple[Condition, dict[Role, str]]:
        """That which every prediction passes, whatever the filter."""
        return Query(Log((), where=self.term_of_predictions)).condition

    @property
    def is_filtered(self) -> bool:
        given = self.log.given
        return bool(self.terms or self.moments or self.waiting or "as_of" in given)

    @property
    def terms(self) -> tuple[str, ...]:
        """The parts of `where` that `and` joins, as SQL."""
        return self._where[2]

    @cached_property
    def meaning(self) -> tuple[str, ...]:
        """Those parts in one spelling for each meaning."""
        return terms_of(*self.condition)

    @cached_property
    def _where(self) -> tuple[Condition, dict[Role, str], tuple[str, ...]]:
        if self.options["where"] is None:
            return AllOf(()), {}, ()
        from streampr.engine.where import parse_where  # Here, as sqlglot is slow to import.

        return parse_where(self.options["where"], self.zone)

    @cached_property
    def moments(self) -> dict[str, Moment]:
        given = {"since": "start", "until": "end"}.items()
        return {key: self._moment(key, name) for key, name in given if key in self.log.given}

    @property
    def counts_back(self) -> bool:
        """Whether the start or the end is a duration before the log's latest time."""
        return any(not isinstance(moment, float) for moment in self.moments.values())

    @property
    def fixed_times(self) -> tuple[float, float]:
        """The start and the end, as far as they are known before the log is read."""
        start, end = (self.moments.get(name) for name in ("since", "until"))
        return (
            start if isinstance(start, float) else -math.inf,
            end if isinstance(end, float) else math.inf,
        )

    @cached_property
    def waiting(self) -> float:
        """The maturity in seconds, or 0."""
        maturity = self.options["maturity"]
        is_zero = maturity is None or re.fullmatch(r"[0.:]+ *[a-z]*", str(maturity))
        return 0.0 if is_zero else as_duration(maturity, "maturity")

    @cached_property
    def now(self) -> Moment | None:
        return self._moment("as_of", "day to replay") if "as_of" in self.log.given else None

    def _moment(self, option: str, name: str) -> Moment:
        return as_moment(self.log.given[option], name, self.zone, self.options["time_format"])

    @property
    def unlabelled_are_negative(self) -> bool:
        return self.options["unlabelled"] == "negative" or "positives" in self.log.given

    def refuse_missed(self, question: str) -> None:
        """Raise if a question that goes by each row's score is given positives without one."""
        if self.options["unmatched"] == "missed":
            cause = f"{question} needs a score for every row, and a missed positive has none."
            raise InputError(cause, 'Give `unmatched="skip"`.')

    @property
    def labels_may_change(self) -> bool:
        """Whether a later night could give a row another label. A maturity says it will not."""
        has_other_labels = bool(self.labels) or self.options["as_of"] is not None
        return has_other_labels and self.options["maturity"] is None

    @property
    def lacks_maturity(self) -> bool:
        """Whether rows that have times would count as negatives, however young they are."""
        given = self.log.given
        return self.unlabelled_are_negative and "time" in given and "maturity" not in given

    @property
    def probability(self) -> Roles:
        """The column of sampling probabilities, which need not be there unless it is named."""
        named = self.options["sampling_probability"]
        if named is not None:
            return {SAMPLING_PROBABILITY: str(named)}
        return (
            {SAMPLING_PROBABILITY.optional: DEFAULT_COLUMN}
            if self.options["unlabelled"] != "skip"
            else {}
        )

    @property
    def bytes(self) -> float:
        return as_bytes(self.options["memory"])

    def columns(self, scores: Any = None, role: Role = SCORE) -> Roles:
        """Return the columns of rows that have these scores, or those of the option `score`."""
        columns = by_role(LABEL, self.label_columns or self.options["label"])
        columns |= by_role(role, self.options["score"] if scores is None else scores)
        roles = {"weight": WEIGHT, "time": TIME} | {k: own for k, (own, _) in EXTRAS.items()}
        for option in roles.keys() & self.log.given.keys():
            columns |= by_role(roles[option], str(self.log.given[option]))
        return columns | by_role(GROUP, self.grouping.by if self.grouping else ())


def _names(given: ColumnName | Sequence[ColumnName] | None) -> list[str]:
    if isinstance(given, str):
        return given.split(",")
    return [] if given is None else [str(given)] if isinstance(given, int) else [*map(str, given)]
