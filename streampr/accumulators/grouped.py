"""`GroupedPR`, which keeps a curve for each group of rows, such as a country or a query."""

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
from streampr.curves.unlabelled import imputed_from_curve_on, imputed_of_curve, total_imputed
from streampr.inputs.arrays import Indices, as_array
from streampr.inputs.batch import Batch, Checked, Totals, refuse_one_hot
from streampr.inputs.days import NO_DAY
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Grouping, Key, concatenated, keys_of, parts_of, respelt
from streampr.inputs.labels import Categorical, RuleSettings
from streampr.inputs.numbers import as_k
from streampr.state.node import Node, require

MAX_GROUPS = 1_000_000
"""At about a kilobyte a group, more would take gigabytes. They most likely come from an id."""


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
            # As in `PerClass.rows`, a group has as many rows as its class with the most.
            self._gather_shared()
            rows = sum(member.rows for member in self._members.values())
            for part in self._shared.parts:
                rows_by_group = np.max([batch.rows for batch in part.batches], axis=0)
                rows += int(rows_by_group.sum())
            return rows

    @property
    def skipped(self) -> int:
        """The number of rows left out, as ignored or as missing a value."""
        # The totals count a row once for each class.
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
            row_scores = self._template._score_matrix(scores)[..., 0]
            keys = keys_of(groups, row_scores)
        else:
            row_scores = as_array(scores, "scores")
            batches = self._checked_batches(labels, row_scores, weights)
            keys = keys_of(groups, row_scores)
            # With a key for each pair of scores, a pair is a query's two items and not one-hot.
            if len(keys.values) < row_scores.size // 2:
                refuse_one_hot(batches[0], row_scores.shape, is_first=not self._totals.mass)
        extras = extra_columns(row_scores, units=units, amounts=amounts)
        rows = Checked(with_extras(batches, extras), keys)
        self._apply_update(weights, self._add_rows, rows)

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
        return self._mean_average_precision(average)

    def mean_precision_at_k(self, k: float) -> float:
        """Return the mean of `Curve.precision_at_k` over the groups that have positives.

        Args:
            k: How many of each group's highest scores count.
        """
        recall = self._recall_at_k(k)
        positives_in_top_k = recall.values * recall.positives
        precision = recall._replace(values=positives_in_top_k / float(k))
        return precision.mean()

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

    # Adding rows.

    def _add_rows(self, rows: Checked) -> None:
        """Count the rows of one call of `update`."""
        if self._is_worth_sharing([rows]):
            assert rows.keys is not None
            if self._named_grouping.names:
                keys = [self._stored_key(key) for key in rows.keys.values]
                rows = rows._replace(keys=Categorical(keys, rows.keys.codes))
            prepared = GroupedRows(rows.totals, to_share=KeyedRows.from_chunk([rows]))
        else:
            parts = [(key, part.batches) for key, [part] in self._split_by_member([rows])]
            prepared = GroupedRows(rows.totals, for_members=parts)
        self._add_without_rollback(prepared)

    def _prepare(self, chunk: Sequence[Checked]) -> GroupedRows:
        totals = reduce(Totals.plus, (rows.totals for rows in chunk))
        if self._is_worth_sharing(chunk):
            return GroupedRows(totals, to_share=KeyedRows.from_chunk(chunk))
        members = self._members
        parts = []
        for key, rows in self._split_by_member(chunk):
            # A member that exists may know bins, which spare it some sorting.
            preparer = members.get(key, self._template)
            parts.append((key, preparer._prepare(rows)))
        return GroupedRows(totals, for_members=parts)

    def _add_without_rollback(self, prepared: Prepared) -> None:
        assert isinstance(prepared, GroupedRows)
        with self._lock:
            totals = self._totals.plus(prepared.totals)  # First, as it may refuse the rows.
            self._require_room([key for key, _ in prepared.for_members])
            for key, batches in prepared.for_members:
                self._member(key)._add_without_rollback(batches)
            if prepared.to_share is not None:
                self._share(prepared.to_share)
                self._require_room()
            self._totals = totals

    def _split_by_member(self, chunk: Sequence[Checked]) -> Iterator[tuple[Key, list[Checked]]]:
        key_columns = [rows.keys for rows in chunk if rows.keys is not None]
        keys = concatenated(key_columns)
        given_sizes = [len(column.codes) for column in key_columns]
        batches_by_class = zip(*(rows.batches for rows in chunk), strict=True)
        splits = [split(Batch.joined(batches, given_sizes), keys) for batches in batches_by_class]
        # Every class's split yields the same keys in the same order.
        for parts in zip(*splits, strict=True):
            key, _ = parts[0]
            yield key, [Checked([batch for _, batch in parts])]

    def _is_worth_sharing(self, chunk: Sequence[Checked]) -> bool:
        """Say whether some rows are spread thinly over many keys, of which some have no member."""
        key_columns = [rows.keys for rows in chunk if rows.keys is not None]
        key_count = sum(len(column.values) for column in key_columns)
        if self._shared.most_keys + key_count < shared.MANY_KEYS:
            return False
        row_count = sum(len(column.codes) for column in key_columns)
        if row_count > key_count * self._most_shared_rows:
            return False
        return any(key not in self._members for column in key_columns for key in column.values)

    @property
    def _most_shared_rows(self) -> int:
        """How many rows a group may have in the shared arrays."""
        rows = super()._most_shared_rows
        if isinstance(self._curve_template, ExactPR):
            return rows
        # A group's classes are also pooled into one curve, and that must need no binning either.
        return rows // max(len(self.classes), 1)

    def _require_room(self, new_keys: Collection[Key] = ()) -> None:
        """Raise if there are too many groups, or would be with these keys."""
        upper_bound = len(self._members) + self._shared.most_keys + len(new_keys)
        if upper_bound > MAX_GROUPS:
            require_room(len({*self._unordered_keys(), *new_keys}))
            self._shared = self._shared.counted()  # That tightens the bound for the next time.

    # The keys.

    def _clear_rows(self) -> None:
        super()._clear_rows()
        self._named_grouping = Grouping()
        """What each part of a key stands for, where the groups came from a log."""

    @property
    def _grouping(self) -> Grouping:
        return self._named_grouping

    @property
    def _group_template(self) -> Accumulator:
        return self._template

    def _stored_key(self, key: Key) -> Key:
        """Return a key as a log would spell it, if the groups came from a log."""
        if self._named_grouping.names and key not in self._members:
            return respelt(key)
        return key

    def _empty_copy_with(self, template: Accumulator | None, changes: RuleSettings) -> Self:
        group_template = self._template._empty_copy_with(template, changes)
        return self._grouped_by(self._named_grouping, group_template)

    @classmethod
    def _grouped_by(cls, grouping: Grouping, template: Accumulator) -> Self:
        """Return an accumulator without rows, whose keys have the parts that `grouping` names."""
        pr = cls(template if isinstance(template, PerClass) else as_template(template))
        pr._group_by(grouping)
        return pr

    def _group_by(self, grouping: Grouping) -> None:
        """Name the parts of the keys, or raise if they are known to stand for other things."""
        old_names = ", ".join(self._named_grouping.names)
        new_names = ", ".join(grouping.names)
        if old_names and new_names and old_names.casefold() != new_names.casefold():
            raise InputError(f"Groups by {new_names} cannot be added to groups by {old_names}.")
        grouping.require_ranges_of(self._named_grouping, "The state")
        if old_names or not new_names:
            return

        # From now on "7", "7.0" and 7 are one key, as they are in a log.
        old_members = self._members
        old_shared = self._shared.gathered(without=old_members)
        self._named_grouping = grouping
        self._members = {}
        self._shared = SharedRows()
        for old_key, member in old_members.items():
            key = respelt(old_key)
            if key in self._members:
                self._member(key)._add_state_of(member)
            else:
                self._members[key] = member
        for rows in old_shared.parts:
            self._share(_with_keys_respelt(rows))

    def _regrouped(self, grouping: Grouping, new_keys: Mapping[Key, Key]) -> Self:
        """Return the groups merged under the keys that `new_keys` gives. Others are dropped."""
        pr = self._grouped_by(grouping, self._template)
        pr._design = self._design
        members_by_new_key = defaultdict(list)
        with self._lock:
            self._gather_shared()
            for old_key, new_key in new_keys.items():
                if old_key in self._members:
                    members_by_new_key[new_key].append(self._members[old_key])
            for new_key, members in members_by_new_key.items():
                pr._members[new_key] = self._merge_members(members)
            shared_parts = [rows.regrouped(new_keys) for rows in self._shared.parts]

        totals = [member._totals for member in pr._members.values()]
        totals += [rows.totals for rows in shared_parts]
        pr._totals = reduce(Totals.plus, totals, Totals())
        for rows in shared_parts:
            pr._share(rows)
        return pr

    def _without_queries(self) -> Self:
        """Return the groups that the queries lie in, each with its queries pooled."""
        grouping = self._named_grouping
        new_keys = {key: grouping.key_without_query(key) for key in self._unordered_keys()}
        return self._regrouped(grouping.without_queries, new_keys)

    # Reading.

    def _curves_by_class(self, *, of_all_rows: bool = False) -> KeyedCurves:
        """Return the first class's curve in each group, then the second's, and so on.

        The class is the last part of each key. The curves are listed group by group.
        """
        with self._lock:
            curves_by_class = [
                self._keyed_curves(column, of_all_rows=of_all_rows)
                for column in range(len(self.classes))
            ]
        groups = curves_by_class[0]
        keys = [(*parts_of(key), label) for label in self.classes for key in groups.keys]
        listed = [(*parts_of(key), label) for key in groups.keys_in_order for label in self.classes]
        return replace(KeyedCurves.concatenate(curves_by_class), keys=keys, listed=listed)

    def _counts_by_column(self) -> list[Curve]:
        with self._lock:
            total = self._current_pooled()  # Unlike `total`, this makes no copy.
            if total is None:
                total = self.total()
            return total._counts_by_column()

    def _counts_by_group(self) -> GroupCounts:
        with self._lock:
            counts = self._keyed_counts(column=0)
        return GroupCounts(self._named_grouping.names, counts.keys, counts.table)

    def _first_days(self) -> Indices | None:
        """Return each group's lowest bucket of days, or None if no row has a day.

        The groups are in the order of `_keyed_curves`.
        """
        with self._lock:
            shared_parts = self._sorted_shared().parts
            leaves = [member._leaves()[0] for member in self._members.values()]
        member_days = [leaf._first_day for leaf in leaves if isinstance(leaf, Buffered)]
        shared_days = [rows.batches[0].first_days() for rows in shared_parts]
        days = np.concatenate([np.array(member_days, np.intp), *shared_days])
        return None if np.all(days == NO_DAY) else days

    def _impute_by_group(self) -> None:
        with self._lock:
            for column, pooled_counts in enumerate(self._counts_by_column()):
                group_counts = self._keyed_counts(column)
                imputed = imputed_by_group(group_counts.table, pooled_counts.table)
                # The members come first in the table, and then the shared keys.
                for index, member in enumerate(self._members.values()):
                    member._leaves()[column]._impute(imputed_of_curve(imputed, index))
                if self._shared.parts:
                    shared_imputed = imputed_from_curve_on(imputed, first=len(self._members))
                    self._shared = self._shared.with_imputed(column, shared_imputed)
                if self._pooled is not None:
                    self._pooled._leaves()[column]._impute(total_imputed(imputed))

    # Merging and saving.

    def _add_rows_of(self, other: Accumulator) -> None:
        assert isinstance(other, GroupedPR)
        self._require_room(other._members.keys())
        self._group_by(other._named_grouping)
        super()._add_rows_of(other)
        self._require_room()

    def _adopt_rows(self, rows: KeyedRows, source: Accumulator) -> KeyedRows:
        assert source._grouping is not None
        if self._named_grouping.names and not source._grouping.names:
            rows = _with_keys_respelt(rows)
        if self.classes != source.classes:  # They are the same classes, in another order.
            batch_by_class = dict(zip(source.classes, rows.batches, strict=True))
            rows = replace(rows, batches=[batch_by_class[label] for label in self.classes])
        return rows

    def _store(self, node: Node) -> None:
        super()._store(node)
        node.counters["grouping"] = self._named_grouping.to_json()

    def _restore(self, node: Node) -> None:
        super()._restore(node)
        grouping = Grouping.from_json(node.counters["grouping"])
        require(all(isinstance(name, str) for name in grouping.by), "its grouping is not valid")
        self._group_by(grouping)


def _with_keys_respelt(rows: KeyedRows) -> KeyedRows:
    return replace(rows, keys=[respelt(key) for key in rows.keys])


def require_room(groups: int) -> None:
    """Raise if this many groups are more than an accumulator may hold."""
    if groups > MAX_GROUPS:
        raise InputError(
            f"There are more groups than the limit of {MAX_GROUPS:,}.",
            "Group by something coarser than an id or a raw timestamp.",
        )
