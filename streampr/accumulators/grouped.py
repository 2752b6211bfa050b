"""An accumulator for each group of rows."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Literal, Self

import numpy as np

from streampr.accumulators import shared
from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered, as_template
from streampr.accumulators.classes import PerClass
from streampr.accumulators.container import Container
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.extras import extra_columns, with_extras
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.accumulators.keyed_rows import KeyedRows
from streampr.accumulators.means import FigureByKey, recall_at
from streampr.accumulators.prepared import GroupedRows, Prepared
from streampr.accumulators.shared import SharedRows
from streampr.accumulators.splitting import split
from streampr.accumulators.unlabelled import GroupCounts
from streampr.curves.curve import Curve
from streampr.curves.imputation import imputed_by_group
from streampr.curves.unlabelled import imputed_from, imputed_of, total_imputed
from streampr.inputs.arrays import Indices, as_array
from streampr.inputs.batch import Batch, Checked, Totals, refuse_one_hot
from streampr.inputs.days import NO_DAY
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Grouping, Key, concatenated, keys_of, parts_of, respelt
from streampr.inputs.labels import Categorical, RuleSettings
from streampr.inputs.numbers import as_k
from streampr.state.node import Node, require

MAX_GROUPS = 1_000_000


class GroupedPR(Container[Buffered | PerClass], kind="grouped"):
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
            super().__init__(template._empty_copy())
        else:
            super().__init__(as_template(ExactPR() if template is None else template))

    @property
    def rows(self) -> int:
        """The number of rows counted in all groups."""
        if not isinstance(self._template, PerClass):
            return super().rows
        with self._lock:
            self._shared = self._shared.gathered(self._members)
            rows = sum(member.rows for member in self._members.values())
            for part in self._shared.parts:
                rows += int(np.max([batch.rows for batch in part.batches], axis=0).sum())
            return rows

    @property
    def skipped(self) -> int:
        """The number of rows left out, as ignored or as missing a value."""
        return self._totals.skipped // max(len(self.classes), 1)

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
        if isinstance(self._template, PerClass):
            batches = self._template._checked_batches(labels, scores, weights)
            keys = keys_of(groups, scores := self._template._matrix(scores)[..., 0])
        else:
            batches = self._checked_batches(labels, scores := as_array(scores, "scores"), weights)
            keys = keys_of(groups, scores)
            if len(keys.values) < scores.size // 2:  # Or each pair of scores is a query's items.
                refuse_one_hot(batches[0], scores.shape, is_first=not self._totals.mass)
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

    def _recall_at_k(self, k: float) -> FigureByKey:
        self._require_two_classes()
        return self._figures_by_key(recall_at(as_k(k)))

    def _require_two_classes(self) -> None:
        if isinstance(self._template, PerClass):
            remedy = "Ask each group, or `total()`, for the mean over its classes."
            raise InputError("Each group has several classes, and so no single curve.", remedy)

    def _add_rows(self, rows: Checked) -> None:
        if not self._is_worth_sharing([rows]):
            parts = [(key, of_key.batches) for key, [of_key] in self._routed([rows])]
            self._add_without_rollback(GroupedRows(rows.totals, for_members=parts))
            return
        assert rows.keys is not None
        if self._named_grouping.names:
            keys = list(map(self._spelt, rows.keys.values))
            rows = rows._replace(keys=Categorical(keys, rows.keys.codes))
        self._add_without_rollback(GroupedRows(rows.totals, to_share=KeyedRows.of([rows])))

    @property
    def _most_shared_rows(self) -> int:
        """Binned classes share that room, as their rows are also binned all together."""
        is_exact = isinstance(self._curve_template, ExactPR)
        return super()._most_shared_rows // (1 if is_exact else max(len(self.classes), 1))

    def _is_worth_sharing(self, chunk: Sequence[Checked]) -> bool:
        """Say whether some rows are spread over many keys, of which some have no member."""
        keys = [rows.keys for rows in chunk if rows.keys is not None]
        count = sum(len(of_rows.values) for of_rows in keys)
        if self._shared.most_keys + count < shared.MANY_KEYS:
            return False
        if sum(len(of_rows.codes) for of_rows in keys) > count * self._most_shared_rows:
            return False
        return not all(key in self._members for of_rows in keys for key in of_rows.values)

    @property
    def _grouping(self) -> Grouping:
        return self._named_grouping

    @property
    def _group_template(self) -> Accumulator:
        return self._template

    def _curves_by_class(self, *, of_all_rows: bool = False) -> KeyedCurves:
        """Return the first class's curve in each group, then the second's, and so on.

        The class is the last part of each key.
        """
        with self._lock:
            by_class = [
                self._keyed_curves(at, of_all_rows=of_all_rows) for at in range(len(self.classes))
            ]
        groups = by_class[0]
        keys = [(*parts_of(key), label) for label in self.classes for key in groups.keys]
        listed = [(*parts_of(key), label) for key in groups.keys_in_order for label in self.classes]
        return replace(KeyedCurves.concatenated(by_class), keys=keys, listed=listed)

    def _counts_by_column(self) -> list[Curve]:
        with self._lock:
            whole = self._current_pooled()
            return (self.total() if whole is None else whole)._counts_by_column()

    def _counts_by_group(self) -> GroupCounts:
        with self._lock:
            counts = self._keyed_counts(0)
        return GroupCounts(self._named_grouping.names, counts.keys, counts.table)

    def _impute_by_group(self) -> None:
        with self._lock:
            for column, whole in enumerate(self._counts_by_column()):
                groups = self._keyed_counts(column).table
                imputed = imputed_by_group(groups, whole.table)
                for place, member in enumerate(self._members.values()):
                    member._leaves()[column]._impute(imputed_of(imputed, place))
                if self._shared.parts:
                    of_shared = imputed_from(imputed, first=len(self._members))
                    self._shared = self._shared.with_imputed(column, of_shared)
                if self._pooled is not None:
                    self._pooled._leaves()[column]._impute(total_imputed(imputed))

    def _spelt(self, key: Key) -> Key:
        return respelt(key) if self._named_grouping.names and key not in self._members else key

    def _built_on(self, template: Accumulator | None, changes: RuleSettings) -> Self:
        return self._grouped_by(self._named_grouping, self._template._built_on(template, changes))

    def _routed(self, chunk: Sequence[Checked]) -> Iterator[tuple[Key, list[Checked]]]:
        columns = [rows.keys for rows in chunk if rows.keys is not None]
        keys, given = concatenated(columns), [len(column.codes) for column in columns]
        classes = zip(*(rows.batches for rows in chunk), strict=True)
        splits = [split(Batch.joined(batches, given), keys) for batches in classes]
        for parts in zip(*splits, strict=True):
            yield parts[0][0], [Checked([batch for _, batch in parts])]

    def _prepare(self, chunk: Sequence[Checked]) -> GroupedRows:
        totals = reduce(Totals.plus, (rows.totals for rows in chunk))
        if self._is_worth_sharing(chunk):
            return GroupedRows(totals, to_share=KeyedRows.of(chunk))
        members = self._members
        parts = [
            (key, members.get(key, self._template)._prepare(rows))
            for key, rows in self._routed(chunk)
        ]
        return GroupedRows(totals, for_members=parts)

    def _add_without_rollback(self, prepared: Prepared) -> None:
        assert isinstance(prepared, GroupedRows)
        with self._lock:
            totals = self._totals.plus(prepared.totals)
            self._make_room([key for key, _ in prepared.for_members])
            for key, batches in prepared.for_members:
                self._member(key)._add_without_rollback(batches)
            if prepared.to_share is not None:
                self._share(prepared.to_share)
                self._make_room([])
            self._totals = totals

    def _make_room(self, keys: Collection[Key]) -> None:
        """Raise if there would be too many groups with these."""
        if len(self._members) + self._shared.most_keys + len(keys) > MAX_GROUPS:
            require_room(len({*self._keys(), *keys}))
            self._shared = self._shared.counted()

    def _clear(self) -> None:
        super()._clear()
        self._named_grouping = Grouping()
        """What each part of a key stands for, where the groups came from a log."""

    @classmethod
    def _grouped_by(cls, grouping: Grouping, template: Accumulator) -> Self:
        """Return groups without rows, whose keys have these parts."""
        pr = cls(template if isinstance(template, PerClass) else as_template(template))
        pr._group_by(grouping)
        return pr

    def _regrouped(self, grouping: Grouping, keys: Mapping[Key, Key]) -> Self:
        """Return the groups that have a new key, merged under those keys."""
        pr = self._grouped_by(grouping, self._template)
        pr._design = self._design
        parts = defaultdict(list)
        with self._lock:
            self._shared = self._shared.gathered(self._members)
            for old, new in keys.items():
                if old in self._members:
                    parts[new].append(self._members[old])
            pr._members = {key: self._merged(members) for key, members in parts.items()}
            regrouped = [rows.regrouped(keys) for rows in self._shared.parts]
        totals = [member._totals for member in pr._members.values()]
        totals += [rows.totals for rows in regrouped]
        pr._totals = reduce(Totals.plus, totals, Totals())
        for rows in regrouped:
            pr._share(rows)
        return pr

    def _without_queries(self) -> Self:
        """Return the groups that the queries lie in, each with its queries pooled."""
        grouping = self._named_grouping
        keys = {key: grouping.key_without_query(key) for key in self._keys()}
        return self._regrouped(grouping.without_queries, keys)

    def _first_days(self) -> Indices | None:
        """Return each group's lowest bucket of days, in the order of `keyed_curves`.

        It is None if no row has a day.
        """
        with self._lock:
            shared_parts = self._sorted_shared().parts
            leaves = [member._leaves()[0] for member in self._members.values()]
        of_members = [leaf._first_day for leaf in leaves if isinstance(leaf, Buffered)]
        of_shared = [rows.batches[0].first_days() for rows in shared_parts]
        days = np.concatenate([np.array(of_members, np.intp), *of_shared])
        return None if np.all(days == NO_DAY) else days

    def _group_by(self, grouping: Grouping) -> None:
        """Name the parts of the keys, unless they are known to be other things."""
        ours, theirs = (", ".join(each.names) for each in (self._named_grouping, grouping))
        if ours and theirs and ours.casefold() != theirs.casefold():
            raise InputError(f"Groups by {theirs} cannot be added to groups by {ours}.")
        grouping.require_ranges_of(self._named_grouping, "The state")
        if ours or not theirs:
            return
        # From now on "7", "7.0" and 7 are one key, as they are in a log.
        members = self._members
        shared_rows = self._shared.gathered(members)
        self._named_grouping = grouping
        self._members = {}
        self._shared = SharedRows()
        for key, member in members.items():
            if self._members.setdefault(respelt(key), member) is not member:
                self._member(key)._append(member)
        for rows in shared_rows.parts:
            self._share(replace(rows, keys=list(map(respelt, rows.keys))))

    def _absorb(self, other: Accumulator) -> None:
        assert isinstance(other, GroupedPR)
        self._make_room(other._members.keys())
        self._group_by(other._named_grouping)
        super()._absorb(other)
        self._make_room([])

    def _as_own(self, rows: KeyedRows, source: Accumulator) -> KeyedRows:
        assert source._grouping is not None
        if self._named_grouping.names and not source._grouping.names:
            rows = replace(rows, keys=list(map(respelt, rows.keys)))
        if self.classes != source.classes:
            by_class = dict(zip(source.classes, rows.batches, strict=True))
            rows = replace(rows, batches=[by_class[label] for label in self.classes])
        return rows

    def _store(self, node: Node) -> None:
        super()._store(node)
        node.counters["grouping"] = self._named_grouping.to_json()

    def _restore(self, node: Node) -> None:
        super()._restore(node)
        grouping = Grouping.from_json(node.counters["grouping"])
        require(all(isinstance(name, str) for name in grouping.by), "its grouping is not valid")
        self._group_by(grouping)


def require_room(groups: int) -> None:
    if groups > MAX_GROUPS:
        raise InputError(
            f"There are more groups than the limit of {MAX_GROUPS:,}.",
            "Group by something coarser than an id or a raw timestamp.",
        )
