"""The base classes of all accumulators: label rule, totals, lock, rollback, merging and saving.

An accumulator is either a `Binary`, which holds one curve, or a container of other accumulators.
The `Binary` accumulators that hold the rows are called its *leaves*. A container makes its members
by copying an empty accumulator, its *template*.

Scores are kept multiplied by the sign of the label rule, so that inside an accumulator a higher
score always means "more likely positive".
"""

import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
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
"""A shallow copy of an accumulator's `__dict__`, from which a change can be rolled back."""
MIXED_WEIGHTS = (
    "Some batches have weights and some have none, whose rows weigh 1. "
    "If that is meant, give those a weight of 1."
)
WEIGHTED = "weighted"
UNWEIGHTED = "unweighted"
"""The two *weightings*: a batch comes with weights, or without."""
_ONLY_WEIGHTED = frozenset([WEIGHTED])
_ONLY_UNWEIGHTED = frozenset([UNWEIGHTED])
_WORTH_A_THREAD = 10_000
"""A leaf with no more rows than this sorts too quickly to repay handing it to a thread."""


class Settings(RuleSettings, total=False):
    """The keywords of the accumulators' constructors. Each kind takes some of them."""

    resolution: int
    cuts: list[float]
    thresholds: list[float]
    window: float
    step: float
    classes: list[Label]
    template: "Accumulator"


Recipe = tuple[str, dict[str, object]]
"""An accumulator's kind and settings as plain values. A template is given as a recipe too."""


class Accumulator(Saveable):
    """The base of all accumulators. Every public method is safe to call from several threads.

    A call that is interrupted, as by Ctrl-C, takes effect whole or not at all.

    The members come in four sections:

    1. What users call. Only these members are public. Each subclass adds its own `update`.
    2. What the rest of the package calls. To feed an accumulator, the engine calls `_prepare` with
       checked rows on any thread, and `_add_prepared` with the results in order.
       `tests/test_layout.py` lists the members that other folders may use.
    3. What subclasses implement: the abstract methods, and hooks that have a default. `_prepare`,
       `_add_without_rollback` and `_leaves` are also called from outside, and take the lock where
       they need it. The other abstract methods are called with the lock held.
    4. The helpers that this class and its subclasses are built from.
    """

    origin: Origin
    """The columns, filters and files that the rows were read from, if they are from logs."""
    _totals: Totals
    _design: SamplingDesign
    """How the counted rows stand for all rows."""
    _totals_when_labels_passed: Totals | None
    """The totals when `_require_usable_labels` last passed. New rows replace that object."""
    _weightings: frozenset[str]
    """Which of `WEIGHTED` and `UNWEIGHTED` some batch is known to have been."""

    def __init__(self, rule: LabelRule) -> None:
        self._rule = rule
        self._lock = threading.RLock()
        self._reset_state()

    # 1. What users call.

    @property
    def rows(self) -> int:
        """The number of rows counted, whatever their weights."""
        return self._totals.rows

    @property
    def skipped(self) -> int:
        """The number of rows left out, as ignored or as missing a value."""
        return self._totals.skipped

    @property
    def classes(self) -> Sequence[Label]:
        """The classes that have a curve each. There are none where a row has one score."""
        return ()

    def merge(self, other: "Accumulator", *, append: bool = False) -> None:
        """Add the rows of another accumulator, which is left unchanged.

        Unweighted results are identical in any order of merging.

        Args:
            other: An accumulator of the same kind and settings. A histogram or a grid also takes an
                `ExactPR`.
            append: Declare that a file which both accumulators have counted, and which changed in
                between, held only new rows.
        """
        self._require_mergeable(other)
        if self.origin.scan_records and other.origin.scan_records:
            self.origin.require_apart(other.origin, append=append)
            self.origin.require_compatible(other.origin)
        self._warn_of_mixed_weights(other._weightings)
        # With a private copy, only one lock is held at a time, so two merges in opposite
        # directions cannot deadlock.
        self._merge_unchecked(other.copy())

    def curve(self) -> Curve:
        """Return the curve of the rows so far. Later updates do not change it."""
        with self._lock:
            # Only a whole log is judged. One of its groups or classes has no scan records.
            if self.origin.scan_records:
                self._require_usable_labels()
            return self._build_curve()

    def reset(self) -> None:
        """Forget all rows and keep the settings."""
        self._atomically(self._reset_state)

    def copy(self) -> Self:
        """Return an independent accumulator with the same settings and rows."""
        duplicate = self._empty_copy()
        with self._lock:
            duplicate._add_state_of(self)
        return duplicate

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __repr__(self) -> str:
        words = [type(self).__name__]
        for name, value in self._settings.items():
            if value not in (None, []) and value is not False:
                words.append(f"{name}={_format_setting(value)}")
        words.append(f"rows={self.rows}")
        return f"<{' '.join(words)}>"

    # 2. What the rest of the package calls: to add rows,

    def _checked_batches(self, labels: object, scores: object, weights: object) -> list[Batch]:
        """Check the arguments of `update`, and return a batch for each class."""
        return [self._check_batch(labels, scores, weights)]

    def _checked_rows(self, labels: object, scores: object, weights: object) -> Prepared:
        """Check the arguments of `update`, and return them in the form that is quickest to add."""
        return self._checked_batches(labels, scores, weights)

    def _add_prepared(self, prepared: Prepared) -> None:
        """Count what `_prepare`, `_checked_batches` or `_checked_rows` returned, or roll back."""
        self._atomically(self._add_without_rollback, prepared)

    def _sort_waiting_rows(self) -> None:
        """Sort the buffered rows of the large leaves in parallel, ahead of the first reading."""
        leaves = [leaf for leaf in self._existing_leaves() if leaf.rows > _WORTH_A_THREAD]
        for _ in threads.ahead(lambda leaf: leaf._flush(), leaves, len(leaves)):
            pass  # The work is done as the results are drawn.

    # ... to merge and to copy,

    def _can_merge(self, other: "Accumulator") -> bool:
        """Say whether this kind can take the rows of the other's kind, whatever the settings."""
        return other._kind == self._kind

    def _require_mergeable(self, other: object) -> None:
        """Raise unless the kind and the settings of `other` let it be merged into this one."""
        target_kind = type(self).__name__
        source_kind = type(other).__name__
        if not isinstance(other, Accumulator) or not self._can_merge(other):
            raise InputError(
                f"Cannot merge {source_kind} into {target_kind}.",
                "The kinds must match, except that a histogram or a grid absorbs an ExactPR.",
            )

        source_rate = other._rule.negative_rate or 1
        target_rate = self._rule.negative_rate or 1
        if source_rate != target_rate:
            raise InputError(
                f"Rows that kept {source_rate:g} of their negatives cannot be pooled with rows "
                f"that kept {target_rate:g}.",
                "Replay the logs with a `weight=` for the negatives, in place of a negative rate.",
            )

        target_settings = self._comparable_settings()
        for name, value in other._comparable_settings().items():
            # A container compares the templates itself, and the rates are compared above.
            if name not in ("template", "negative_rate") and value != target_settings[name]:
                raise InputError(
                    f"Cannot merge {source_kind} with {name}={_format_setting(value)} "
                    f"into {target_kind} with {name}={_format_setting(target_settings[name])}.",
                    "Build both with the same settings.",
                )

    def _merge_unchecked(self, other: "Accumulator", origin: Origin | None = None) -> None:
        """Merge without a check or a copy. No other thread may be using `other`.

        An `origin` takes the place of the two accumulators' combined origins.
        """

        def change() -> None:
            self._add_state_of(other)
            self.origin = origin or self.origin
            if self.origin.scan_records:
                self._decide_design()

        self._atomically(change)

    def _empty_copy(self, **changes: Unpack[Settings]) -> Self:
        """Return an accumulator without rows that has the same settings, apart from `changes`."""
        return self._built_with(self._settings | changes)

    def _rebuilt(
        self, template: "Accumulator | None" = None, **changes: Unpack[RuleSettings]
    ) -> "Accumulator":
        """Return a copy of the rows in another kind of leaf, or with other label settings.

        The `template` must be able to absorb the present leaves, as a histogram absorbs an ExactPR.
        """
        rebuilt = self._empty_copy_with(template, changes)
        rebuilt._add_state_of(self)
        return rebuilt

    # ... to learn what it is made of,

    @property
    def _settings(self) -> Settings:
        """The arguments that build an empty accumulator like this one."""
        return cast(Settings, self._rule.settings)

    @property
    def _grouping(self) -> Grouping | None:
        """What each part of a group's key stands for, or None if there are no groups.

        The parts have names only if the groups came from a log.
        """
        return None

    @property
    def _group_template(self) -> "Accumulator":
        """An accumulator of the kind that holds one group. Without groups, that is `self`."""
        return self

    @property
    def _curve_template(self) -> "Accumulator":
        """An accumulator of the kind that holds one curve. For a leaf, that is `self`."""
        return self

    @property
    def _is_weighted(self) -> bool:
        """Whether the rows' total weight differs from their number."""
        return self._totals.mass != self._totals.rows

    @property
    def _shared_bytes(self) -> int:
        """The memory of the rows that lie in a container's shared arrays, and so in no leaf."""
        return 0

    # ... to read its counts,

    def _counted_curve(self) -> Curve:
        """Return the curve of the rows as counted, before the sampling design is applied."""
        return self.curve()

    def _curve_of_all_rows(self) -> Curve:
        """Return a curve whose counts include the unlabelled rows, as a review budget needs.

        `curve` leaves the unlabelled rows out where the labelled rows are a fair sample.
        """
        return self.curve()

    def _counts_by_column(self) -> list[Curve]:
        """Return the counted curve of each column of scores, which is a class or a model."""
        return [leaf._counted_curve() for leaf in self._leaves()]

    def _counts_by_group(self) -> GroupCounts | None:
        """Return each group's counts for the first column of scores, or None without groups."""
        return None

    # ... and to deal with rows that have no label.

    @property
    def _has_labelling(self) -> bool:
        """Whether any rows without a label, or any sampling probabilities, are kept."""
        return False

    @property
    def _has_probabilities(self) -> bool:
        """Whether the rows came with their probabilities of being drawn for a label."""
        return False

    def _decide_design(self, declared: Treatment | None = None) -> None:
        """Decide how the unlabelled rows are treated, and estimate them if that is the decision.

        Sampling probabilities settle it. Without them, `declared` does, or else the origin.
        """
        if not self._has_labelling:
            return
        if self._has_probabilities:
            treatment = unlabelled.treatment_by_probabilities(self._counts_by_column())
        else:
            treatment = declared or self.origin.treatment
        self._treat_unlabelled(treatment)
        if treatment is Treatment.ESTIMATE:
            self._impute_by_group()

    def _treat_unlabelled(self, treatment: Treatment) -> None:
        """Record the treatment that was decided for the whole log that these rows are from."""
        self._design = self._design._replace(treatment=treatment)

    def _require_usable_labels(self) -> None:
        """Raise if rows lack labels, and nothing says how the labelled rows stand for them.

        Probabilities or a declaration may say so, or the labelled rows may be a fair sample.
        """
        has_passed_already = self._totals_when_labels_passed is self._totals
        if has_passed_already or not self._has_labelling:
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
        self._totals_when_labels_passed = self._totals

    def _drop_unlabelled(self) -> None:
        """Forget the unlabelled rows and the sampling probabilities, and keep the labelled rows."""

    # 3. What subclasses implement.

    @abstractmethod
    def _prepare(self, chunk: Sequence[Checked]) -> Prepared:
        """Do the part of adding rows that changes nothing, such as sorting. It needs no lock."""

    @abstractmethod
    def _add_without_rollback(self, prepared: Prepared) -> None:
        """Count prepared rows. After an error, the caller must roll back or discard `self`."""

    @abstractmethod
    def _leaves(self) -> Sequence["Binary"]:
        """Return the accumulators, of one curve each, that hold the rows. Some may be made now."""

    @abstractmethod
    def _clear_rows(self) -> None:
        """Set the attributes that hold the rows to their empty values. `__init__` calls it too."""

    @abstractmethod
    def _add_rows_of(self, other: "Accumulator") -> None:
        """Count another accumulator's rows, sharing nothing mutable with it.

        The caller, `_add_state_of`, sees to the totals and the origin.
        """

    @abstractmethod
    def _build_curve(self) -> Curve:
        """Return the curve that `curve` gives, with the sampling design applied."""

    @abstractmethod
    def _store(self, node: Node) -> None:
        """Put the rows into `node`."""

    @abstractmethod
    def _restore(self, node: Node) -> None:
        """Take the rows from `node`, raising a ValueError if no state could hold them."""

    def _existing_leaves(self) -> Sequence["Binary"]:
        """Return the leaves that exist already, and make none for the keys in shared arrays."""
        return self._leaves()

    def _empty_copy_with(
        self, template: "Accumulator | None", changes: RuleSettings
    ) -> "Accumulator":
        """Return an empty copy with changed label settings, whose leaves are like `template`.

        Without a template, the leaves stay of the kind that they are.
        """
        model = self if template is None else template
        return model._empty_copy(**changes)

    def _copies_for_keys(self, batches: Sequence[KeyedBatch]) -> Sequence[Self]:
        """Return a copy of this template for each key, which has counted that key's sorted rows.

        There is a batch for each class. All keys are counted at once, and the copies keep views of
        the same arrays. Only the kinds that can be a template implement this.
        """
        raise NotImplementedError(f"{type(self).__name__} is no container's template.")

    def _comparable_settings(self) -> dict[str, object]:
        """Return the settings in the form in which a merge requires them to be equal."""
        return {**self._rule.settings, **self._settings}

    def _impute_by_group(self) -> None:
        """Estimate each group's unlabelled rows.

        Without groups, any earlier estimate is dropped, and each curve makes its own when read.
        """
        for leaf in self._leaves():
            leaf._impute(None)

    def _copy_attributes(self) -> Attributes:
        """Return what `_roll_back` needs to undo the changes that a container is about to make."""
        return self.__dict__.copy()

    def _roll_back(self, attributes: Attributes) -> None:
        """Return to earlier attributes. A kind that changes any in place must extend this."""
        self.__dict__ = attributes

    # 4. Helpers.

    def _reset_state(self) -> None:
        """Set everything but the settings and the lock as it is before the first row."""
        self._totals = Totals()
        self.origin = NO_ORIGIN
        self._design = SamplingDesign(self._rule.negative_rate)
        self._totals_when_labels_passed = None
        self._weightings = frozenset()
        self._clear_rows()

    def _atomically(
        self, change: Callable[[*Arguments], Returned], *arguments: *Arguments
    ) -> Returned:
        """Call `change(*arguments)` under the lock, and undo it if it raises or is interrupted.

        A shallow copy of the attributes is enough for that, because changes replace their values
        and do not modify them. See `_roll_back` for the exceptions.
        """
        with self._lock:
            attributes = self.__dict__.copy()
            try:
                return change(*arguments)
            except BaseException:
                self._roll_back(attributes)
                raise

    def _apply_update(
        self, weights: object, change: Callable[[*Arguments], object], *arguments: *Arguments
    ) -> None:
        """Make the change for a call of `update` atomically, and note whether it had weights."""
        weightings = _ONLY_UNWEIGHTED if weights is None else _ONLY_WEIGHTED
        with self._lock:
            self._warn_of_mixed_weights(weightings)
            self._atomically(change, *arguments)
            self._weightings |= weightings

    def _warn_of_mixed_weights(self, incoming: frozenset[str]) -> None:
        """Warn if rows with weights are about to meet rows without, for the first time."""
        if len(self._weightings) == len(incoming) == 1 and incoming != self._weightings:
            warn(MIXED_WEIGHTS)

    def _check_batch(self, labels: object, scores: object, weights: object) -> Batch:
        """Check rows by the label rule, and against the label that the negatives have had."""
        negative_label = self._totals.negative_label
        return check(labels, scores, weights, self._rule, negative_label=negative_label)

    def _check_cells(self, labels: object, scores: object, weights: object) -> Batch:
        """Check arrays of any shape, with each cell as a row. One-hot labels are refused."""
        scores = as_array(scores, "scores")
        batch = self._check_batch(labels, scores, weights)
        refuse_one_hot(batch, scores.shape, is_first=not self._totals.mass)
        return batch

    def _add_state_of(self, other: "Accumulator") -> None:
        """Add the rows, totals and origin of a compatible accumulator that no thread is using."""
        with self._lock:
            totals = self._totals.plus(other._totals)  # First, as it may refuse the rows.
            self._add_rows_of(other)
            self._totals = totals
            self._weightings |= other._weightings
            self.origin = self.origin.plus(other.origin)
            if other._design.treatment is not Treatment.FAIR_SAMPLE:
                self._treat_unlabelled(other._design.treatment)

    def _quick_empty_copy(self) -> Self:
        """Copy an accumulator that has no rows, without the cost of running its constructor."""
        duplicate = object.__new__(type(self))
        duplicate.__dict__ = self.__dict__ | {"_lock": threading.RLock()}
        return duplicate

    @property
    def _recipe(self) -> Recipe:
        """The kind and the settings as plain values, by which two accumulators can be compared."""
        settings = {
            name: value._recipe if isinstance(value, Accumulator) else value
            for name, value in self._settings.items()
        }
        return self._kind, settings

    def _to_node(self) -> Node:
        with self._lock:
            counters = self._totals._asdict() | {"extras": sorted(self._totals.extras)}
            node = Node(self._kind, dict(self._settings), counters)
            if self.origin.scan_records:
                node.counters["origin"] = self.origin.to_json()
            self._store(node)
        return node

    @classmethod
    def _from_node(cls, node: Node) -> Self:
        accumulator = cls._built_with(node.settings)
        totals = _read_totals(node)
        accumulator._totals = Totals().plus(totals)  # `plus` refuses a mass that is too large.
        if totals.mass != totals.rows:
            accumulator._weightings = _ONLY_WEIGHTED
        if "origin" in node.counters:
            accumulator.origin = Origin.from_json(node.counters["origin"])
        accumulator._restore(node)
        if accumulator.origin.scan_records:
            accumulator._decide_design()
        return accumulator


class Binary(Accumulator):
    """The base of the accumulators that hold one curve, as opposed to containers of them."""

    def _leaves(self) -> Sequence["Binary"]:
        return [self]

    def _prepare(self, chunk: Sequence[Checked]) -> list[Batch | Reduced]:
        return [Batch.joined([rows.batches[0] for rows in chunk])]

    def _add_without_rollback(self, prepared: Prepared) -> None:
        assert isinstance(prepared, Sequence)
        self._add_batch(prepared[0])

    def _add_batch(self, batch: Batch | Reduced) -> None:
        """Count a batch's rows and its totals."""
        with self._lock:
            totals = self._totals.plus(batch.totals)  # First, as it may refuse the rows.
            self._add_rows_of_batch(batch)
            self._totals = totals

    @abstractmethod
    def _add_rows_of_batch(self, batch: Batch | Reduced) -> None:
        """Count a batch's rows, but not its totals. Keep no reference to the caller's arrays."""

    def _spans(self) -> Spans:
        """Return the bins that hold several scores. Rows in a bin count at its lowest score."""
        return NO_SPANS

    def _impute(self, imputed: Imputed[Runs] | None) -> None:
        """Keep an estimate of the unlabelled rows, if there are any. None drops the estimate."""

    def _flush(self) -> None:
        """Sort any rows that wait in a buffer."""


def _read_totals(node: Node) -> Totals:
    """Return the totals of a saved state, or raise a ValueError if they are impossible."""
    counters: Fields = node.counters | {"extras": frozenset(node.counters["extras"])}
    totals = Totals(**{name: counters[name] for name in Totals._fields})
    for count in (totals.positive_rows, totals.negative_rows, totals.skipped):
        require(type(count) is int and count >= 0, "a count of rows is not valid")
    require(totals.mass >= 0 and totals.negative_label in (None, 0, -1), "a total is not valid")
    return totals


def _format_setting(value: object) -> str:
    """Return the value of a setting as a repr or a message shows it."""
    if isinstance(value, list):
        return f"[{listed(value)}]"
    return "None" if value is None else shown(value)
