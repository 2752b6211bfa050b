"""What all accumulators share: the label rule, the totals, the lock, and the rules of merging."""

import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Self, TypeVar, TypeVarTuple, Unpack, cast

from streampr import threads
from streampr.accumulators import unlabelled
from streampr.accumulators.keyed_rows import KeyedBatch
from streampr.accumulators.origin import NO_ORIGIN, Origin
from streampr.accumulators.prepared import Prepared, Reduced
from streampr.accumulators.saving import Saveable
from streampr.accumulators.unlabelled import GroupCounts
from streampr.curves.bounds import NO_SPANS, Spans
from streampr.curves.curve import Curve
from streampr.curves.design import Treatment
from streampr.curves.runs import Runs
from streampr.curves.sampling import SamplingDesign
from streampr.curves.unlabelled import Imputed
from streampr.inputs.arrays import as_array
from streampr.inputs.batch import Batch, Checked, Totals, check, refuse_one_hot
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.keys import Grouping
from streampr.inputs.labels import Label, LabelRule, RuleSettings
from streampr.notes import warn
from streampr.state.node import Fields, Node, require

Returned = TypeVar("Returned")
Arguments = TypeVarTuple("Arguments")
Attributes = dict[str, object]
"""The `__dict__` of an accumulator."""
MIXED_WEIGHTS = (
    "Some batches have weights and some have none, whose rows weigh 1. "
    "If that is meant, give those a weight of 1."
)
_RATES_DIFFER = "Rows that kept {:g} of their negatives cannot be pooled with rows that kept {:g}."
_WORTH_A_THREAD = 10_000


class Settings(RuleSettings, total=False):
    """The keywords that build accumulators. Each kind has some of them."""

    resolution: int
    cuts: list[float]
    thresholds: list[float]
    window: float
    step: float
    classes: list[Label]
    template: "Accumulator"


Recipe = tuple[str, dict[str, object]]
"""An accumulator's kind and its settings, in which a template is a recipe too."""


class Accumulator(Saveable):
    """The base of all accumulators. Every public method is safe to call from several threads.

    One that is interrupted, as by Ctrl-C, leaves its batch in whole or not at all.

    Only the members in the API reference are public. The rest of the package uses the others too.
    To feed an accumulator, it calls `prepare` with checked rows on any thread, and `add` with the
    results in order.

    The private abstract methods are called with the lock held. A merge first takes a private copy
    of the other accumulator, so that two merges in opposite directions cannot deadlock.
    """

    def __init__(self, rule: LabelRule) -> None:
        self._rule = rule
        self._lock = threading.RLock()
        self._forget()

    @property
    def rows(self) -> int:
        """The number of rows counted, whatever their weights."""
        return self._totals.rows

    @property
    def skipped(self) -> int:
        """The number of rows left out, as ignored or as missing a value."""
        return self._totals.skipped

    def merge(self, other: "Accumulator", *, append: bool = False) -> None:
        """Add the rows of another accumulator, which is left unchanged.

        Unweighted results are identical in any order of merging.

        Args:
            other: An accumulator of the same kind and settings. A histogram or a grid also takes an
                `ExactPR`.
            append: Declare that a file which both have counted, and which changed in between,
                held only new rows.
        """
        self._require_mergeable(other)
        if self.origin.scan_records and other.origin.scan_records:
            self.origin.require_apart(other.origin, append=append)
            self.origin.require_compatible(other.origin)
        self._remark_on_weights(other._weighings)
        self._merge_unchecked(other.copy())

    def curve(self) -> Curve:
        """Return the curve of the rows so far. Later updates do not change it."""
        with self._lock:
            if self.origin.scan_records:  # One group or class of a log is not judged alone.
                self._require_usable_labels()
            return self._curve()

    def reset(self) -> None:
        """Forget all rows and keep the settings."""
        self._atomically(self._forget)

    def copy(self) -> Self:
        """Return an independent accumulator with the same settings and rows."""
        twin = self._empty_copy()
        with self._lock:
            twin._append(self)
        return twin

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __repr__(self) -> str:
        settings = [
            f"{k}={_setting(v)}"
            for k, v in self._settings.items()
            if v not in (None, []) and v is not False
        ]
        return f"<{' '.join([type(self).__name__, *settings, f'rows={self.rows}'])}>"

    def _atomically(
        self, change: Callable[[*Arguments], Returned], *arguments: *Arguments
    ) -> Returned:
        """Make a change whole or, if anything interrupts it, not at all.

        That takes only putting the attributes back, as their values are immutable. A kind that has
        mutable ones extends `_put_back`.
        """
        with self._lock:
            before = self.__dict__.copy()
            try:
                return change(*arguments)
            except BaseException:
                self._put_back(before)
                raise

    def _update(
        self, weights: object, change: Callable[[*Arguments], object], *arguments: *Arguments
    ) -> None:
        """Make the change that a call of `update` with these weights asks for."""
        weighing = frozenset([weights is not None])
        with self._lock:
            self._remark_on_weights(weighing)
            self._atomically(change, *arguments)
            self._weighings |= weighing

    def _remark_on_weights(self, new: frozenset[bool]) -> None:
        if len(self._weighings) == len(new) == 1 and new != self._weighings:
            warn(MIXED_WEIGHTS)

    def _empty_twin(self) -> Self:
        """Return what `empty` does, at a fraction of its cost, if this has no rows itself."""
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__ | {"_lock": threading.RLock()}
        return twin

    def _attributes(self) -> Attributes:
        """Return what `_put_back` needs to undo the changes that a container is about to make."""
        return self.__dict__.copy()

    def _put_back(self, attributes: Attributes) -> None:
        self.__dict__ = attributes

    def _forget(self) -> None:
        self._totals = Totals()
        self.origin = NO_ORIGIN
        """The columns, filters and files that the rows were read from, if they are from logs."""
        self._design = SamplingDesign(self._rule.negative_rate)
        """How the rows stand for all rows."""
        self._usable_totals: Totals | None = None
        """The totals when `require_usable_labels` last passed."""
        self._weighings: frozenset[bool] = frozenset()
        """True if rows are known to have come with weights, and False if without."""
        self._clear()

    @property
    def _settings(self) -> Settings:
        """The arguments that build an empty accumulator like this one."""
        return cast(Settings, self._rule.settings)

    def _empty_copy(self, **changes: Unpack[Settings]) -> Self:
        """Return an accumulator without rows that has the same settings, apart from `changes`."""
        return self._built_with(self._settings | changes)

    def _rebuilt(
        self, template: "Accumulator | None" = None, **changes: Unpack[RuleSettings]
    ) -> "Accumulator":
        """Return the rows with each curve in a `template` that absorbs it, or other settings."""
        twin = self._built_on(template, changes)
        twin._append(self)
        return twin

    def _built_on(self, template: "Accumulator | None", changes: RuleSettings) -> "Accumulator":
        return (self if template is None else template)._empty_copy(**changes)

    @property
    def _recipe(self) -> Recipe:
        """The kind and the settings, with those of a template, as plain values."""
        settings = {
            name: value._recipe if isinstance(value, Accumulator) else value
            for name, value in self._settings.items()
        }
        return self._kind, settings

    def _counted_curve(self) -> Curve:
        """Return the rows as they were counted, before the sampling design is applied."""
        return self.curve()

    def _curve_of_all_rows(self) -> Curve:
        """Return a curve whose counts include the unlabelled rows, as a budget has to.

        `curve` leaves those rows out where the labelled ones are a fair sample.
        """
        return self.curve()

    def _add_prepared(self, prepared: Prepared) -> None:
        """Count what `prepare`, `batches` or `checked` returned, whole or not at all."""
        self._atomically(self._add_without_rollback, prepared)

    def _merge_unchecked(self, other: "Accumulator", origin: Origin | None = None) -> None:
        """Merge without a check or a copy. No other thread may be using `other`."""

        def change() -> None:
            self._append(other)
            self.origin = origin or self.origin
            if self.origin.scan_records:
                self._decide_design()

        self._atomically(change)

    @property
    def _is_weighted(self) -> bool:
        return self._totals.mass != self._totals.rows

    @property
    def _has_labelling(self) -> bool:
        """Whether it keeps rows that have no label, or its rows' chances of getting one."""
        return False

    @property
    def _has_probabilities(self) -> bool:
        return False

    def _counts_by_column(self) -> list[Curve]:
        """Return the counts of all rows, for each class or each model."""
        return [leaf._counted_curve() for leaf in self._leaves()]

    def _counts_by_group(self) -> GroupCounts | None:
        """Return the counts of each group for the first class or model, if there are groups."""
        return None

    def _decide_design(self, declared: Treatment | None = None) -> None:
        """Decide how the counted rows stand for all rows, by default as the log's origin says."""
        if not self._has_labelling:
            return
        treatment = declared or self.origin.treatment
        if self._has_probabilities:  # They go before whatever was declared.
            treatment = unlabelled.treatment_by_probabilities(self._counts_by_column())
        self._treat_unlabelled(treatment)
        if treatment is Treatment.ESTIMATE:
            self._impute_by_group()

    def _treat_unlabelled(self, treatment: Treatment) -> None:
        """Record what has been decided for the whole log that these rows are from."""
        self._design = self._design._replace(treatment=treatment)

    def _impute_by_group(self) -> None:
        """Estimate each group's unlabelled rows. Without groups, a curve has only its own bands."""
        for leaf in self._leaves():
            leaf._impute(None)

    def _require_usable_labels(self) -> None:
        """Raise if neither probabilities, a declaration nor a fair sample settles those rows."""
        if self._usable_totals is self._totals or not self._has_labelling:
            return
        if self._grouping is not None and self._grouping.has_queries:
            raise InputError(
                "Some ranked rows have no label, and the ranks of the others depend on them.",
                'To count them as not relevant, give `unlabelled="negative"`. To rank only the '
                'labelled rows, give `unlabelled="skip"`.',
            )
        if self._has_probabilities:
            # Earlier releases did not count the rows of a joined sample that awaited review.
            if not self.origin.is_partial:
                unlabelled.require_drawn_from_these_rows(self._counts_by_column())
        elif self.origin.treatment is Treatment.FAIR_SAMPLE:
            unlabelled.require_fair(self._counts_by_column(), self._counts_by_group())
        self._usable_totals = self._totals

    def _drop_unlabelled(self) -> None:
        """Keep only the labelled rows, as they would be without their probabilities."""

    @property
    def _shared_bytes(self) -> int:
        """The memory of the rows that are in none of the `existing_leaves`."""
        return 0

    def _existing_leaves(self) -> Sequence["Binary"]:
        """Return those of the `leaves` that do not have to be made first."""
        return self._leaves()

    def _sort_waiting_rows(self) -> None:
        """Sort the rows that wait, on all threads. Otherwise a curve's first reading does that."""
        leaves = [leaf for leaf in self._existing_leaves() if leaf.rows > _WORTH_A_THREAD]
        deque(threads.ahead(methodcaller("_flush"), leaves, len(leaves)), 0)

    def _check(self, labels: object, scores: object, weights: object) -> Batch:
        negative = self._totals.negative_label
        return check(labels, scores, weights, self._rule, negative_label=negative)

    def _rows(self, labels: object, scores: object, weights: object) -> Batch:
        """Return the arguments of `update` as checked rows, where each cell is to be a row."""
        scores = as_array(scores, "scores")
        batch = self._check(labels, scores, weights)
        refuse_one_hot(batch, scores.shape, is_first=not self._totals.mass)
        return batch

    def _checked_batches(self, labels: object, scores: object, weights: object) -> list[Batch]:
        """Return the arguments of `update` as a checked batch for each class."""
        return [self._check(labels, scores, weights)]

    def _checked_rows(self, labels: object, scores: object, weights: object) -> Prepared:
        """Return the arguments of `update` in whatever form `fill` takes most quickly."""
        return self._checked_batches(labels, scores, weights)

    def _append(self, other: "Accumulator") -> None:
        """Add the rows of a compatible accumulator that no other thread is using."""
        with self._lock:
            totals = self._totals.plus(other._totals)
            self._absorb(other)
            self._totals, self._weighings = totals, self._weighings | other._weighings
            self.origin = self.origin.plus(other.origin)
            if other._design.treatment is not Treatment.FAIR_SAMPLE:
                self._treat_unlabelled(other._design.treatment)

    def _require_mergeable(self, other: object) -> None:
        ours, theirs = type(self).__name__, type(other).__name__
        if not isinstance(other, Accumulator) or not self._can_merge(other):
            raise InputError(
                f"Cannot merge {theirs} into {ours}.",
                "The kinds must match, except that a histogram or a grid absorbs an ExactPR.",
            )
        rates = [each._rule.negative_rate or 1 for each in (other, self)]
        if rates[0] != rates[1]:
            raise InputError(
                _RATES_DIFFER.format(*rates),
                "Replay the logs with a `weight=` for the negatives, in place of a negative rate.",
            )
        settings, others = self._comparable_settings(), other._comparable_settings()
        for name, value in others.items():
            if name not in ("template", "negative_rate") and value != settings[name]:
                raise InputError(
                    f"Cannot merge {theirs} with {name}={_setting(value)} "
                    f"into {ours} with {name}={_setting(settings[name])}.",
                    "Build both with the same settings.",
                )

    def _comparable_settings(self) -> dict[str, object]:
        return {**self._rule.settings, **self._settings}

    def _can_merge(self, other: "Accumulator") -> bool:
        return other._kind == self._kind

    def _to_node(self) -> Node:
        with self._lock:
            counters = self._totals._asdict() | {"extras": sorted(self._totals.extras)}
            node = Node(self._kind, dict(self._settings), counters)
            node.counters.update(
                {"origin": self.origin.to_json()} if self.origin.scan_records else {}
            )
            self._store(node)
        return node

    @classmethod
    def _from_node(cls, node: Node) -> Self:
        accumulator = cls._built_with(node.settings)
        counters: Fields = node.counters | {"extras": frozenset(node.counters["extras"])}
        totals = Totals(**{name: counters[name] for name in Totals._fields})
        counts = totals.positive_rows, totals.negative_rows, totals.skipped
        require(all(type(n) is int and n >= 0 for n in counts), "a count of rows is not valid")
        require(totals.mass >= 0 and totals.negative_label in (None, 0, -1), "a total is not valid")
        accumulator._totals = Totals().plus(totals)
        if totals.mass != totals.rows:
            accumulator._weighings = frozenset([True])
        if "origin" in counters:
            accumulator.origin = Origin.from_json(counters["origin"])
        accumulator._restore(node)
        if accumulator.origin.scan_records:
            accumulator._decide_design()
        return accumulator

    @property
    def classes(self) -> Sequence[Label]:
        """The classes that have a curve each. There are none where a row has one score."""
        return ()

    @property
    def _grouping(self) -> Grouping | None:
        """If it has groups, what each part of a key stands for. Only a log gives them names."""
        return None

    @property
    def _group_template(self) -> "Accumulator":
        """An accumulator of the kind that holds one group. Without groups, it is this one."""
        return self

    @property
    def _curve_template(self) -> "Accumulator":
        """An accumulator of the kind that holds one curve. With one curve, it is this one."""
        return self

    def _of_each_key(self, batches: Sequence[KeyedBatch]) -> Sequence[Self]:
        """Return a copy of this template for each key, which has counted that key's sorted rows.

        All keys are counted at once. The copies keep views of the same arrays.
        """
        raise NotImplementedError(f"{type(self).__name__} is no container's template.")

    @abstractmethod
    def _leaves(self) -> Sequence["Binary"]:
        """Return the accumulators, of one curve each, that hold the rows."""

    @abstractmethod
    def _prepare(self, chunk: Sequence[Checked]) -> Prepared:
        """Do as much of adding rows as changes nothing. This needs no lock."""

    @abstractmethod
    def _add_without_rollback(self, prepared: Prepared) -> None:
        """As `add`, but quicker, for an accumulator that is thrown away if anything goes wrong."""

    @abstractmethod
    def _clear(self) -> None: ...

    @abstractmethod
    def _absorb(self, other: "Accumulator") -> None:
        """Count another accumulator's rows, sharing nothing mutable with it."""

    @abstractmethod
    def _curve(self) -> Curve: ...

    @abstractmethod
    def _store(self, node: Node) -> None:
        """Put the rows into `node`."""

    @abstractmethod
    def _restore(self, node: Node) -> None:
        """Take the rows from `node`, raising a ValueError if no state could hold them."""


class Binary(Accumulator):
    """The base of the accumulators that hold one curve, as opposed to containers of them."""

    def _leaves(self) -> Sequence["Binary"]:
        return [self]

    def _prepare(self, chunk: Sequence[Checked]) -> list[Batch | Reduced]:
        return [Batch.joined([rows.batches[0] for rows in chunk])]

    def _spans(self) -> Spans:
        """Return the ranges inside which a new score may be counted as the lowest one."""
        return NO_SPANS

    def _impute(self, imputed: Imputed[Runs] | None) -> None:
        """Keep what its unlabelled rows are taken to be, if it has any."""

    def _flush(self) -> None:
        """Sort any rows that wait in a buffer."""

    def _add_without_rollback(self, prepared: Prepared) -> None:
        assert isinstance(prepared, Sequence)
        self._count(prepared[0])

    def _count(self, batch: Batch | Reduced) -> None:
        with self._lock:
            totals = self._totals.plus(batch.totals)
            self._take(batch)
            self._totals = totals

    @abstractmethod
    def _take(self, batch: Batch | Reduced) -> None:
        """Count checked rows, keeping no reference to their arrays."""


def _setting(value: object) -> str:
    if isinstance(value, list):
        return f"[{listed(value)}]"
    return "None" if value is None else shown(value)
