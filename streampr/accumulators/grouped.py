"""An accumulator for each group of rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, Literal, Self

from streampr.accumulators.base import Accumulator, Traits
from streampr.accumulators.buffered import Buffered, as_template
from streampr.accumulators.classes import PerClass
from streampr.accumulators.container import Container
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.extras import extra_columns, with_extras
from streampr.accumulators.loose import MANY_KEYS, Keyed
from streampr.accumulators.means import Figures, recall_at
from streampr.accumulators.splitting import split
from streampr.accumulators.unlabelled import ScoreColumn
from streampr.inputs.arrays import as_array
from streampr.inputs.batch import Batch, Checked, Totals, refuse_one_hot
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Grouping, Key, concatenated, in_order, keys_of, respelt
from streampr.inputs.numbers import as_k
from streampr.state.node import Node, require

MAX_GROUPS = 1_000_000
_Prepared = Keyed | tuple[Totals, list[tuple[Key, Any]]]


class GroupedPR(Container[Any], kind="grouped"):
    """A separate curve for each group of rows, such as each country or each query.

    Index it by key, or iterate over the keys in order. `total()` and `curve()` cover all groups. A
    group costs about a kilobyte beyond its rows.

    Args:
        template: An empty accumulator to copy for each group; by default an `ExactPR`. For several
            classes in each group, give a `MulticlassPR` or a `MultilabelPR`.

    >>> pr = GroupedPR()
    >>> pr.update([1, 0, 1, 0], [0.9, 0.6, 0.3, 0.8], groups=["a", "a", "b", "b"])
    >>> {key: pr[key].curve().average_precision for key in pr}
    {'a': 1.0, 'b': 0.5}
    """

    def __init__(self, template: Buffered | PerClass | None = None) -> None:
        if isinstance(template, PerClass) and not template.rows and not template.skipped:
            super().__init__(template.empty())
        else:
            super().__init__(as_template(ExactPR() if template is None else template))

    @property
    def rows(self) -> int:
        """The number of rows counted in all groups."""
        if not isinstance(self.template, PerClass):
            return super().rows
        with self._lock:
            return sum(member.rows for member in self._members.values())

    @property
    def skipped(self) -> int:
        """The number of rows left out, as ignored or as missing a value."""
        return self.totals.skipped // max(len(self.traits.classes), 1)

    def update(
        self,
        labels: object,
        scores: object,
        *,
        groups: object,
        weights: object = None,
        units: object = None,
        amounts: object = None,
    ) -> None:
        """Add rows to their groups. A bad value raises `InputError`, and no row is counted.

        Args:
            labels: The true class of each row.
            scores: The model's score for each row.
            groups: A key for each row, or one for all. Scores of shape (queries, items) take a key
                for each query. A key is text, a number, a date or None. For keys that are tuples,
                give a list of tuples, a table, or a tuple of columns.
            weights: A weight for each row, or one for all.
            units: The unit of each row, as for `ExactPR.update`.
            amounts: What each row is worth, as for `ExactPR.update`.
        """
        if isinstance(self.template, PerClass):
            batches = self.template.batches(labels, scores, weights)
            keys = keys_of(groups, scores := self.template._matrix(scores)[..., 0])
        else:
            batches = self.batches(labels, scores := as_array(scores, "scores"), weights)
            keys = keys_of(groups, scores)
            if len(keys.values) < scores.size // 2:  # Or each pair of scores is a query's items.
                refuse_one_hot(batches[0], scores.shape, is_first=not self.totals.mass)
        extras = extra_columns(scores, units=units, amounts=amounts)
        rows = Checked(with_extras(batches, extras), keys)
        self._update(weights, self._add_rows, rows)

    def mean_average_precision(
        self, average: Literal["macro", "micro", "weighted"] = "macro"
    ) -> float:
        """Return the mean AP of the groups. If they are queries, that is the MAP of a ranking.

        Args:
            average: "macro" is the plain mean. A group without positives has no AP, and is left
                out with a warning. "weighted" weighs each group by its positives. "micro" is the
                AP of all the groups' rows pooled.

        >>> pr = GroupedPR()
        >>> pr.update([[1, 0], [1, 0]], [[0.9, 0.6], [0.3, 0.8]], groups=["q1", "q2"])
        >>> pr.mean_average_precision(), pr.mean_precision_at_k(1), pr.mean_recall_at_k(2)
        (0.75, 0.5, 1.0)
        """
        self._require_two_classes()
        if average == "micro":
            return self.curve().average_precision
        return self._figures_to_average(average).mean(weighted=average == "weighted")

    def mean_precision_at_k(self, k: float) -> float:
        """Return the mean of `Curve.precision_at_k` over the groups that have positives.

        Args:
            k: How many of each group's highest scores count.
        """
        recall = self._recall_at_k(k)
        return recall._replace(values=recall.values * recall.positives / float(k)).mean()

    def mean_recall_at_k(self, k: float) -> float:
        """Return the mean of `Curve.recall_at_k` over the groups that have positives.

        Args:
            k: How many of each group's highest scores count.
        """
        return self._recall_at_k(k).mean()

    def _recall_at_k(self, k: float) -> Figures:
        self._require_two_classes()
        return self.figures(recall_at(as_k(k)))

    def _require_two_classes(self) -> None:
        if isinstance(self.template, PerClass):
            remedy = "Ask each group, or `total()`, for the mean over its classes."
            raise InputError("Each group has several classes, and so no single curve.", remedy)

    def _add_rows(self, rows: Checked) -> None:
        # Keys of a log's groups are respelt, which only the members do.
        if self._may_be_loose([rows]) and not self._grouping.names:
            self.fill(self.prepare([rows]))
        else:
            self.fill((rows.totals, [(key, own.batches) for key, [own] in self.routed([rows])]))

    def _may_be_loose(self, chunk: Sequence[Checked]) -> bool:
        loose, batches = self._loose, (rows.batches[0] for rows in chunk)
        if loose is None or any(b.weights is not None or b.extras or b.unlabelled for b in batches):
            return False
        return loose.keys + sum(len(rows.keys.values) for rows in chunk if rows.keys) >= MANY_KEYS

    def items(self) -> list[tuple[Key, Any]]:
        """Return each key with its accumulator, in order of key."""
        return sorted(super().items(), key=lambda item: in_order(item[0]))

    @property
    def grouping(self) -> Grouping:
        return self._grouping

    @property
    def group_template(self) -> Accumulator:
        template: Accumulator = self.template
        return template

    @property
    def traits(self) -> Traits:
        return super().traits._replace(grouping=self._grouping)

    def score_columns(self) -> list[ScoreColumn]:
        whole = self._current_pooled()
        if whole is None:
            whole = self.total()
        leaves = {key: member.leaves() for key, member in self.items()}
        return [
            ScoreColumn(total, {key: of_group[index] for key, of_group in leaves.items()})
            for index, total in enumerate(whole.leaves())
        ]

    def _spelt(self, key: Key) -> Key:
        return respelt(key) if self._grouping.names and key not in self._members else key

    def _built_on(self, template: Accumulator | None, changes: dict[str, Any]) -> Self:
        return self.by(self._grouping, self.template._built_on(template, changes))

    def routed(self, chunk: Sequence[Checked]) -> Iterator[tuple[Key, list[Checked]]]:
        columns: list[Any] = [rows.keys for rows in chunk]
        keys, given = concatenated(columns), [len(column.codes) for column in columns]
        classes = zip(*(rows.batches for rows in chunk), strict=True)
        splits = [split(Batch.joined(batches, given), keys) for batches in classes]
        for parts in zip(*splits, strict=True):
            yield parts[0][0], [Checked([batch for _, batch in parts])]

    def prepare(self, chunk: Sequence[Checked]) -> _Prepared:
        if self._may_be_loose(chunk):
            columns: list[Any] = [rows.keys for rows in chunk]
            return Keyed.of([rows.batches[0] for rows in chunk], columns)
        members, routed = self._held, self.routed(chunk)
        parts = [(key, members.get(key, self.template).prepare(own)) for key, own in routed]
        return reduce(Totals.plus, (rows.totals for rows in chunk)), parts

    def fill(self, prepared: _Prepared) -> None:
        with self._lock:
            if isinstance(prepared, Keyed):
                if self._kept_loose(prepared, MAX_GROUPS):
                    return
                rows = Keyed.in_order([prepared]).without_unused_keys()
                prepared = rows.totals, [(key, [own]) for key, own in rows.members()]
            added, parts = prepared
            totals = self.totals.plus(added)
            self._make_room(key for key, _ in parts)
            for key, part in parts:
                self._member(key).fill(part)
            self.totals = totals

    @property
    def _is_unused(self) -> bool:
        return self._loose is not None and not self._loose.batches

    def _make_room(self, keys: Iterable[Key]) -> None:
        require_room(len(self._members) + sum(key not in self._members for key in keys))

    def _clear(self) -> None:
        self._start_loose()
        self._grouping = Grouping()
        """What each part of a key stands for, where the groups came from a log."""

    @classmethod
    def by(cls, grouping: Grouping, template: Any) -> Self:
        """Return groups without rows, whose keys have these parts."""
        pr = cls(template)
        pr._group_by(grouping)
        return pr

    def regrouped(self, grouping: Grouping, keys: Mapping[Key, Key]) -> Self:
        """Return the members that have a new key, merged under those keys."""
        pr, parts = self.by(grouping, self.template), defaultdict(list)
        with self._lock:
            for old, new in keys.items():
                parts[new].append(self._members[old])
            pr._members = {key: self._merged(members) for key, members in parts.items()}
        pr.totals = reduce(Totals.plus, (own.totals for own in pr._members.values()), Totals())
        return pr

    def _group_by(self, grouping: Grouping) -> None:
        """Name the parts of the keys, unless they are known to be other things."""
        ours, theirs = (", ".join(each.names) for each in (self._grouping, grouping))
        if ours and theirs and ours.casefold() != theirs.casefold():
            raise InputError(f"Groups by {theirs} cannot be added to groups by {ours}.")
        if theirs and not ours and self._is_unused:
            self._grouping = grouping
        elif theirs and not ours:
            # From now on "7", "7.0" and 7 are one key, as they are in a log.
            self._grouping, members, self._members = grouping, self._members, {}
            for key, member in members.items():
                if self._members.setdefault(respelt(key), member) is not member:
                    self._member(key)._append(member)

    def _absorb(self, other: Accumulator) -> None:
        assert isinstance(other, GroupedPR)
        if self._is_unused and other._loose is not None and other._grouping.names:
            self._group_by(other._grouping)
            self._loose = other._loose
            return
        self._make_room(other._members.keys())
        self._group_by(other._grouping)
        super()._absorb(other)

    def _store(self, node: Node) -> None:
        super()._store(node)
        node.counters["grouping"] = vars(self._grouping)

    def _restore(self, node: Node) -> None:
        super()._restore(node)
        grouping = Grouping(**node.counters["grouping"])
        require(all(isinstance(name, str) for name in grouping.by), "its grouping is not valid")
        self._group_by(replace(grouping, by=tuple(grouping.by)))


def require_room(groups: int) -> None:
    if groups > MAX_GROUPS:
        raise InputError(
            f"There are more groups than the limit of {MAX_GROUPS:,}.",
            "Group by something coarser than an id or a raw timestamp.",
        )
