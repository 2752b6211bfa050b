"""A log's options, parsed and checked against one another."""

import math
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import tzinfo
from functools import cached_property
from typing import Any, Unpack

from streampr import threads
from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered, as_template
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.origin import Intake
from streampr.columns.classes import ClassScores, as_class_scores
from streampr.columns.labelling import DEFAULT_COLUMN
from streampr.columns.labels import meaning, typed
from streampr.columns.periods import Periods, as_zone
from streampr.columns.rows import EXTRAS
from streampr.engine.budget import as_bytes
from streampr.engine.conditions import AllOf, Condition
from streampr.engine.filters import Moment, as_moment
from streampr.engine.meaning import terms_of
from streampr.inputs.errors import InputError, shown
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
from streampr.sources.log import Log, conditions_in
from streampr.sources.partitions import find_partitions
from streampr.sources.pieces import Partition
from streampr.storage import shown_name

NO_ESTIMATE_OF_CLASSES = "The rows without a label cannot be estimated for several classes."
LABELS_FROM = "labels_from"
"""In an origin, whether a join took `labels` or `positives`."""
_RULE = "pos_label", "ignore_label", "lower_is_positive", "negative_rate"
_DESCRIBING = (
    *("score", "class_scores", "label", "weight", "amounts", "units", "multilabel", "time"),
    *("timezone", "id", "by_position", "unlabelled", "maturity", "label_time", "missing"),
    *("sampling_probability", "unmatched"),
)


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
        return [each for each in self._sources if isinstance(each, Accumulator)]

    @cached_property
    def partitions(self) -> list[Partition]:
        """The files and frames, state files among them."""
        sources = [each for each in self._sources if not isinstance(each, Accumulator)]
        if self.accumulators and not sources:
            return []
        found = find_partitions(sources, self.log.of_files)
        if any(isinstance(each, Log) and each.of_rows for each in sources) and not all(
            each.log.of_rows or getattr(each, "is_state", False) for each in found
        ):
            remedy = "Give the columns and the filter once for all."
            raise InputError("A list has Logs with options, and logs without them.", remedy)
        return found

    @cached_property
    def labels(self) -> list[Partition]:
        """The log of labels, or of positives."""
        source = self.log.given.get("labels", self.options["positives"])
        if source is None:
            return []
        if Log(source).of_rows:
            remedy = "Give the columns and the filter with the predictions."
            raise InputError("A Log of labels may only say how its files are written.", remedy)
        return find_partitions(source, self.log.for_labels)

    @property
    def files(self) -> list[File]:
        return [each for each in (*self.partitions, *self.labels) if isinstance(each, File)]

    @property
    def title(self) -> str:
        return ", ".join(
            Query(each).title
            if isinstance(each, Log)
            else shown_name(each)
            if isinstance(each, str | os.PathLike)
            else type(each).__name__
            for each in self._sources
        )

    @property
    def _sources(self) -> Sequence[object]:
        path = self.log.path
        return path if isinstance(path, list | tuple) else [path]

    def require_consistent(self) -> None:
        """Raise if the options cannot go together for a log. A state needs fewer of them."""
        for wrong, cause, remedy in self._faults():
            if wrong:
                raise InputError(cause, remedy)

    def _faults(self) -> Iterator[tuple[object, str, str]]:
        given = self.log.given.keys()
        timeless, name_it = "time" not in given, "Name their column with `time=`."
        yield timeless and "every" in given, "Periods are made of the rows' times.", name_it
        yield timeless and self.moments, "A start and an end apply to the rows' times.", name_it
        yield timeless and "maturity" in given, "A row's age is counted from its time.", name_it
        if timeless and "label_time" not in given:
            yield "as_of" in given, "A day can be replayed only from the rows' times.", name_it
            yield "timezone" in given and not self.terms, "A time zone applies to times.", name_it

        logs, joins = given & {"labels", "positives"}, given & {"id", "by_position"}
        yield len(logs) > 1, "There are two logs of labels.", "Give `labels=` or `positives=`."
        yield (
            bool(logs) != bool(joins),
            "A join takes a log of labels, and a column that both have.",
            "Give both `positives=` and `id=`."
            if "positives" in given
            else "Give both `labels=` and `id=`. If the rows are in one order, `by_position=True` "
            "takes the place of an id.",
        )
        yield (
            "by_position" in given and given & {"id", "positives"},
            "A join by position takes a label for every row, and no id.",
            "Give `labels=` with either `by_position=True` or `id=`.",
        )
        yield (
            "positives" in given and given & {"label", "class_scores"},
            "A log of positives has no column of labels, and no classes.",
            'If it has such a column, give it as `labels=`, with `unlabelled="negative"`.',
        )
        yield (
            {"class_scores", "score"} <= given,
            "Several classes take no single score.",
            "Give `class_scores=` without `score=`.",
        )
        yield (
            {"class_scores", "negative_rate"} <= given,
            "With several classes, no rows are negatives to all.",
            "Leave out `negative_rate=`, and give the rows weights.",
        )
        yield (
            "sampling_probability" in given
            and ("class_scores" in given or self.options["unlabelled"] == "skip"),
            "Probabilities serve to estimate all rows, with one column of scores.",
            "Leave out `sampling_probability=`, or `class_scores=` and `unlabelled=`.",
        )
        yield (
            "class_scores" in given and self.options["unlabelled"] == "estimate",
            NO_ESTIMATE_OF_CLASSES,
            'Give `unlabelled="skip"`, or ask about one class with `score=` and `pos_label=`.',
        )
        yield (
            "positives" in given and self.options["unlabelled"] in ("skip", "estimate"),
            "Beside a log of positives, every other row is a negative.",
            "Leave out `unlabelled=`.",
        )
        yield (
            "unmatched" in given and not (logs and "id" in given),
            "Only a join by id can have positives that match no prediction.",
            "Leave out `unmatched=`.",
        )
        yield (
            self.options["unmatched"] == "missed"
            and (self.options["unlabelled"] == "estimate" or self.term_of_predictions),
            "Positives without a prediction cannot be counted in an estimate or a log of events.",
            'Give `unmatched="skip"`.',
        )
        yield (
            self.lacks_maturity,
            "Rows without a label count as negatives, and the newest rows may be too young for "
            "their labels to have come.",
            "Say how long labels take, as with `maturity=30d`, and younger rows are left out. If "
            "all labels have come, give `maturity=0`.",
        )
        is_late = logs or "label_time" in given or self.unlabelled_are_negative
        yield (
            ("multilabel" in given or self.label_columns)
            and ("class_scores" not in given or is_late),
            "Rows with several labels need a score for each, and take no late labels.",
            "Give `class_scores=`, and keep the labels in the same log.",
        )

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

    def require_settings_of(self, pr: Accumulator) -> None:
        """Raise if the options contradict the settings that an accumulator was built with."""
        own = pr.traits.settings | {"negative_rate": pr.rule.negative_rate or 1}
        for name, value in {**self.rule, "resolution": self.options["resolution"]}.items():
            if value is not None and meaning(value) != meaning(own.get(name)):
                raise InputError(
                    f"The state was not built with {name.replace('_', ' ')} {shown(value)}: "
                    f"{pr!r}.",
                    f"Leave out `{name}=`, or replay the logs.",
                )

    @property
    def described(self) -> dict[str, str]:
        """The options that an origin records, as they would be typed."""
        given = {name: self.log.given[name] for name in _DESCRIBING if name in self.log.given}
        described = {name: _as_typed(value) for name, value in given.items()}
        for name in self.log.given.keys() & {"labels", "positives"}:
            described[LABELS_FROM] = name
        return described

    def intake(self, found: Mapping[str, str] = {}) -> Intake:
        """Return how its rows are read, given the columns that were found by their names."""
        where = tuple(conditions_in(self.options["where"]))
        return Intake({**found, **self.described}, where, self.meaning, *self.fixed_times)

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


def _as_typed(value: object) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{key}={column}" for key, column in value.items())
    return ",".join(map(str, value)) if isinstance(value, list | tuple | range) else str(value)
