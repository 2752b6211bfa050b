"""What all accumulators share: the label rule, the totals, the lock, and the rules of merging."""

import threading
import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from streampr.accumulators.saving import Saveable
from streampr.curves.curve import Curve
from streampr.inputs.arrays import as_array
from streampr.inputs.batch import Batch, Checked, Totals, check, refuse_one_hot
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.labels import Label, LabelRule
from streampr.state.node import Node, require

Result = TypeVar("Result")
MIXED_WEIGHTS = (
    "Some batches have weights and some have none, whose rows weigh 1. "
    "If that is meant, give those a weight of 1."
)
_OPTIONAL_TOTALS = {"has_units": False, "has_amounts": False, "has_float32": False}


class Traits(NamedTuple):
    """What a caller has to know to feed an accumulator, whatever its kind."""

    rule: LabelRule
    settings: dict[str, Any]
    """The arguments that built the accumulator of each single curve."""
    exact: bool = False
    """Whether it keeps every distinct score, and so grows with the rows."""
    ordered: bool = False
    """Whether its result depends on the order of the rows."""
    timed: bool = False
    """Whether each row needs a time."""
    classes: Sequence[Label] = ()
    multilabel: bool = False
    grouping: list[str] | None = None
    """If it has groups, what each part of a key stands for. Only a log gives them names."""


class Accumulator(Saveable):
    """The base of all accumulators. Every public method is safe to call from several threads.

    One that is interrupted, as by Ctrl-C, leaves its batch in whole or not at all.

    The abstract methods are called with the lock held. A merge first takes a private copy of
    the other accumulator, so that two merges in opposite directions cannot deadlock.
    """

    def __init__(self, rule: LabelRule) -> None:
        self._rule = rule
        self._lock = threading.RLock()
        self._forget()

    @property
    def rows(self) -> int:
        """The number of rows counted, whatever their weights."""
        totals = self._totals
        return totals.positive_rows + totals.negative_rows

    @property
    def skipped(self) -> int:
        """The number of rows left out, as ignored or as missing a value."""
        return self._totals.skipped

    def merge(self, other: "Accumulator") -> None:
        """Add the rows of another accumulator, which is left unchanged.

        Unweighted results are identical in any order of merging.

        Args:
            other: An accumulator of the same kind and settings. A histogram or a grid also takes an
                `ExactPR`.
        """
        self._check_mergeable(other)
        self._remark_on_weights(other._weighings)
        self._atomically(self._append, other.copy())

    def curve(self) -> Curve:
        """Return the curve of the rows so far. Later updates do not change it."""
        with self._lock:
            return self._curve()

    def reset(self) -> None:
        """Forget all rows and keep the settings."""
        self._atomically(self._forget)

    def copy(self) -> Self:
        """Return an independent accumulator with the same settings and rows."""
        twin = self._empty()
        with self._lock:
            twin._append(self)
        return twin

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __repr__(self) -> str:
        settings = [
            f"{k}={_setting(v)}" for k, v in self._settings().items() if v not in (None, [])
        ]
        return f"<{' '.join([type(self).__name__, *settings, f'rows={self.rows}'])}>"

    def _atomically(self, change: Callable[..., Result], *arguments: Any) -> Result:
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

    def _update(self, weights: object, change: Callable[..., object], *arguments: Any) -> None:
        """Make the change that a call of `update` with these weights asks for."""
        weighing = frozenset([weights is not None])
        with self._lock:
            self._remark_on_weights(weighing)
            self._atomically(change, *arguments)
            self._weighings |= weighing

    def _remark_on_weights(self, new: frozenset[bool]) -> None:
        if len(self._weighings) == len(new) == 1 and new != self._weighings:
            warnings.warn(MIXED_WEIGHTS, stacklevel=4)

    def _put_back(self, attributes: dict[str, Any]) -> None:
        self.__dict__ = attributes

    def _forget(self) -> None:
        self._totals = Totals()
        self._origin: dict[str, Any] = {}
        """The column of scores and the `negative_rate`, if a command saved the rows."""
        self._weighings: frozenset[bool] = frozenset()
        """True if rows are known to have come with weights, and False if without."""
        self._clear()

    def _settings(self) -> dict[str, Any]:
        """Return the arguments that build an empty accumulator like this one."""
        return self._rule.settings

    def _empty(self) -> Self:
        return type(self)(**self._settings())

    def _check(self, labels: object, scores: object, weights: object) -> Batch:
        negative = self._totals.negative_label
        return check(labels, scores, weights, self._rule, negative_label=negative)

    def _rows(self, labels: object, scores: object, weights: object) -> Batch:
        """Return the arguments of `update` as checked rows, where each cell is to be a row."""
        scores = as_array(scores, "scores")
        batch = self._check(labels, scores, weights)
        refuse_one_hot(batch, scores.shape, is_first=not self._totals.mass)
        return batch

    def _batches(self, labels: object, scores: object, weights: object) -> list[Batch]:
        """Return the arguments of `update` as a checked batch for each class."""
        return [self._check(labels, scores, weights)]

    def _checked(self, labels: object, scores: object, weights: object) -> Any:
        """Return the arguments of `update` in whatever form `_add` takes most quickly."""
        return self._batches(labels, scores, weights)

    def _append(self, other: "Accumulator") -> None:
        """Add the rows of a compatible accumulator that no other thread is using."""
        with self._lock:
            totals = self._totals.plus(other._totals)
            self._absorb(other)
            self._totals, self._weighings = totals, self._weighings | other._weighings
            if other._origin:
                self._origin = other._origin | self._origin

    def _check_mergeable(self, other: object) -> None:
        ours, theirs = type(self).__name__, type(other).__name__
        if not isinstance(other, Accumulator) or not self._absorbs(other):
            raise InputError(
                f"Cannot merge {theirs} into {ours}.",
                "The kinds must match, except that a histogram or a grid absorbs an ExactPR.",
            )
        require_same_origin(self._origin, other._origin)
        settings, others = self._comparable_settings(), other._comparable_settings()
        for name, value in others.items():
            if name != "template" and value != settings[name]:
                raise InputError(
                    f"Cannot merge {theirs} with {name}={_setting(value)} "
                    f"into {ours} with {name}={_setting(settings[name])}.",
                    "Build both with the same settings.",
                )

    def _comparable_settings(self) -> dict[str, Any]:
        return vars(self._rule) | self._settings()

    def _absorbs(self, other: "Accumulator") -> bool:
        return other._kind == self._kind

    def _to_node(self) -> Node:
        with self._lock:
            node = Node(self._kind, self._settings(), self._totals._asdict())
            for name in _OPTIONAL_TOTALS:
                if not node.counters[name]:
                    del node.counters[name]
            node.counters.update({"origin": self._origin} if self._origin else {})
            self._store(node)
        return node

    @classmethod
    def _from_node(cls, node: Node) -> Self:
        accumulator = cls(**node.settings)
        counters = _OPTIONAL_TOTALS | node.counters
        totals = Totals(*(counters[name] for name in Totals._fields))
        require(all(type(n) is int and n >= 0 for n in totals[:3]), "a count of rows is not valid")
        require(totals.mass >= 0 and totals.negative_label in (None, 0, -1), "a total is not valid")
        accumulator._totals = Totals().plus(totals)
        if totals.mass != sum(totals[:2]):
            accumulator._weighings = frozenset([True])
        accumulator._origin = dict(node.counters.get("origin", {}))
        require(
            0 < accumulator._origin.get("negative_rate", 1) <= 1, "its negative rate is not valid"
        )
        accumulator._restore(node)
        return accumulator

    def _traits(self) -> Traits:
        return Traits(self._rule, self._settings())

    @abstractmethod
    def _leaves(self) -> Sequence["Binary"]:
        """Return the accumulators, of one curve each, that hold the rows."""

    @abstractmethod
    def _prepare(self, chunk: Sequence[Checked]) -> Any:
        """Do as much of adding rows as changes nothing. This needs no lock."""

    @abstractmethod
    def _add(self, prepared: Any) -> None:
        """Count what `_prepare` returned. Without groups, that is a batch for each class."""

    @abstractmethod
    def _clear(self) -> None: ...

    @abstractmethod
    def _absorb(self, other: Any) -> None:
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

    def _prepare(self, chunk: Sequence[Checked]) -> list[Any]:
        return [Batch.joined([rows.batches[0] for rows in chunk])]

    def _add(self, prepared: Sequence[Any]) -> None:
        self._count(prepared[0])

    def _count(self, batch: Any) -> None:
        with self._lock:
            totals = self._totals.plus(batch.totals)
            self._take(batch)
            self._totals = totals

    @abstractmethod
    def _take(self, batch: Batch) -> None:
        """Count checked rows, keeping no reference to their arrays."""


def require_same_origin(ours: dict[str, Any], theirs: dict[str, Any]) -> None:
    rates, scores = (
        [each.get(name) for each in (theirs, ours)] for name in ("negative_rate", "score")
    )
    if all(rates) and rates[0] != rates[1]:
        cause = "Rows that kept {:g} of their negatives cannot be pooled with rows that kept {:g}."
        raise InputError(cause.format(*rates), "Replay the logs with weights for the negatives.")
    if all(scores) and len({str(name).casefold() for name in scores}) > 1:
        message = "Scores from the columns {} and {} are pooled. Are they those of one model?"
        warnings.warn(message.format(*map(shown, scores)), stacklevel=4)


def _setting(value: object) -> str:
    if isinstance(value, list):
        return f"[{listed(value)}]"
    return "None" if value is None else shown(value)
