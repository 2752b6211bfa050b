"""`Container`, the base of the accumulators that hold a curve for each key.

A key is a group, a class or a pane of time. A key has a *member*, which is an accumulator of its
own, if it has many rows or has been asked for. Members are copies of one empty *template*. The rows
of all other keys lie side by side in the arrays of `shared.py`.
"""

import math
from abc import abstractmethod
from collections.abc import (
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
    Sequence,
)
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Generic, NamedTuple, Self, TypeGuard, TypeVar

import numpy as np

from streampr.accumulators import shared
from streampr.accumulators.base import (
    Accumulator,
    Arguments,
    Attributes,
    Binary,
    Returned,
    Settings,
)
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.accumulators.keyed_rows import KeyedRows
from streampr.accumulators.means import AVERAGE_PRECISION, Figure, FigureByKey
from streampr.accumulators.saving import Saveable, from_node
from streampr.accumulators.shared import SharedRows, rows_of_key
from streampr.curves.curve import Curve
from streampr.curves.design import Treatment
from streampr.inputs.batch import Checked
from streampr.inputs.errors import InputError, shown
from streampr.inputs.keys import Key, as_key, in_order, key_from_json, key_to_json
from streampr.inputs.labels import Label, RuleSettings
from streampr.state.node import Node, require

if TYPE_CHECKING:
    import pyarrow
    from matplotlib.axes import Axes

Member = TypeVar("Member", bound=Accumulator)
_MERGED_AT_ONCE = 4
"""The branches of the tree in which members are merged. See `Container._merge_members`."""


class _Undo(NamedTuple):
    """How to undo a change to one member, or to one of that member's leaves."""

    key: Key
    accumulator: Accumulator
    attributes: Attributes | None
    """The accumulator's attributes before the change. None if the change created the member."""


class Container(Accumulator, Generic[Member]):
    """The base of the accumulators that are indexed by key. It merges and saves as they all do."""

    _members: MutableMapping[Key, Member]
    _shared: SharedRows = SharedRows()
    """Any rows that it has under a member's key are also in that member, and are passed over."""
    _pooled: Member | None = None
    """The total, where it was counted apart because each member has a grid of its own.

    A replay in two passes gives such a container. The total serves until rows are added.
    """
    _undo_log: list[_Undo] | None = None
    """What the present change has reached so far, or None outside a change."""

    def __init__(self, template: Member) -> None:
        self._template = template
        super().__init__(template._rule)

    # What users call.

    def __getitem__(self, key: Key) -> Member:
        """Return the accumulator under a key. It goes on to see later updates."""
        with self._lock:
            key = self._stored_key(as_key(key))
            if key not in self:
                raise KeyError(key)
            return self._member(key)

    def __contains__(self, key: Key) -> bool:
        with self._lock:
            key = self._stored_key(as_key(key))
            return key in self._members or self._shared_index(key) is not None

    def __iter__(self) -> Iterator[Key]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self._unordered_keys())

    @property
    def classes(self) -> Sequence[Label]:
        return self._template.classes

    def keys(self) -> list[Key]:
        """Return the keys, in the order of `items`."""
        return sorted(self._unordered_keys(), key=in_order)

    def items(self) -> list[tuple[Key, Member]]:
        """Return each key with its accumulator."""
        with self._lock:
            self._members.update(self._members_for_shared_keys())
            items = [(key, self._member(key)) for key in self.keys()]
            self._shared = SharedRows()  # Every key has a member now.
            return items

    def total(self) -> Member:
        """Return a new accumulator of all the members' rows. `curve()` gives its curve."""
        with self._lock:
            pooled = self._current_pooled()
            if pooled is not None:
                return pooled.copy()
            shared_runs = self._sorted_shared().pooled_runs  # First, as it may make members.
            members = list(self._members.values())
            if shared_runs:
                shared_total = self._empty_member()
                for runs in shared_runs:
                    shared_total._add_without_rollback(runs)
                members.append(shared_total)
            return self._merge_members(members)

    def to_arrow(self) -> "pyarrow.Table":
        """Return a table with a row for each member. pandas and Polars also take the container.

        After the key come `rows`, `positives` (the support) and `average_precision`, and then the
        `threshold`, `precision`, `recall` and `f1` of the point with the best F1. A member without
        positives has nulls for those five.
        """
        from streampr.render.notebook import member_table

        return member_table(self)

    def plot(self, ax: "Axes | None" = None, keys: Iterable[Key] | None = None) -> "Axes":
        """Draw the members' curves beside that of all their rows, and return the axes.

        Args:
            ax: The Matplotlib axes to draw on; by default the current ones.
            keys: The members to draw; by default the nine with the lowest AP.
        """
        from streampr.render.notebook import draw_members

        return draw_members(self, ax, keys)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def _repr_html_(self) -> str:
        from streampr.render.notebook import members_html

        return members_html(self)

    def copy(self) -> Self:
        with self._lock:
            if self._pooled is None:
                return super().copy()
            members = {key: member.copy() for key, member in self.items()}
            duplicate = self._with_own_grids(members, self._pooled)
            duplicate._totals = self._totals
            duplicate.origin = self.origin
            duplicate._design = self._design
            return duplicate

    # What a subclass implements, or may override.

    @abstractmethod
    def _split_by_member(self, chunk: Sequence[Checked]) -> Iterable[tuple[Key, Sequence[Checked]]]:
        """Yield the key of each member that some of these rows belong to, with those rows."""

    def _stored_key(self, key: Key) -> Key:
        """Return the spelling under which a key is held, or would be."""
        return key

    def _listed_members(self) -> Mapping[Key, Member]:
        """Return the members that count. A window leaves out the panes that are ahead of it."""
        return self._members

    def _adopt_rows(self, rows: KeyedRows, source: Accumulator) -> KeyedRows:
        """Return another container's shared rows as this container would have kept them."""
        return rows

    # Reading the curves.

    def _build_curve(self) -> Curve:
        return self.total().curve()

    def _counted_curve(self) -> Curve:
        return self.total()._counted_curve()

    def _curve_of_all_rows(self) -> Curve:
        return self.total()._curve_of_all_rows()

    def _keyed_curves(self, column: int | None = None, *, of_all_rows: bool = False) -> KeyedCurves:
        """Return each key's curve, with the sampling design applied.

        Args:
            column: The index of one class or model, where there are several. None pools them.
            of_all_rows: Whether to count the unlabelled rows too, as `_curve_of_all_rows` does.
        """
        with self._lock:
            counts = self._keyed_counts(column)
            design = self._design
        return replace(counts, table=design.apply(counts.table, even_if_fair=of_all_rows))

    def _keyed_counts(self, column: int | None) -> KeyedCurves:
        """Return the counted curves of the members, and then those of the shared keys."""
        shared_parts = self._sorted_shared().parts  # First, as it may make members.
        members = self._listed_members()
        accumulators = [
            member if column is None else member._leaves()[column] for member in members.values()
        ]
        curves = [pr._counted_curve() for pr in accumulators]
        parts = [KeyedCurves.from_accumulators(list(members), accumulators, curves)]
        for rows in shared_parts:
            batches = rows.batches if column is None else [rows.batches[column]]
            parts.append(KeyedCurves.from_sorted_rows(rows.keys, batches, self._rule.sign))
        return KeyedCurves.concatenate(parts)

    def _figures_by_key(self, figure: Figure) -> FigureByKey:
        curves = self._keyed_curves()
        return FigureByKey(
            figure=figure,
            keys=curves.keys,
            values=figure.of_table(curves.table),
            positives=curves.table.positives,
        )

    def _mean_average_precision(self, average: str) -> float:
        if average == "micro":
            return self.curve().average_precision
        if average not in ("macro", "weighted"):
            raise InputError(
                f'average must be "macro", "micro" or "weighted", not {shown(average)}.'
            )
        return self._figures_by_key(AVERAGE_PRECISION).mean(weighted=average == "weighted")

    # The members.

    @property
    def _settings(self) -> Settings:
        return Settings(template=self._template)

    @property
    def _curve_template(self) -> Accumulator:
        return self._template._curve_template

    def _empty_copy_with(self, template: Accumulator | None, changes: RuleSettings) -> Self:
        return self._empty_copy(template=self._template._empty_copy_with(template, changes))

    def _reset_state(self) -> None:
        super()._reset_state()
        self._pooled = None

    def _clear_rows(self) -> None:
        self._members = {}
        self._shared = SharedRows()

    def _leaves(self) -> list[Binary]:
        return [leaf for _, member in self.items() for leaf in member._leaves()]

    def _existing_leaves(self) -> list[Binary]:
        with self._lock:
            return [leaf for member in self._members.values() for leaf in member._existing_leaves()]

    def _unordered_keys(self) -> Collection[Key]:
        """Return the keys that have a member or some shared rows."""
        with self._lock:
            counts = self._shared.key_counts
            shared_keys = counts.keys
            if not counts.sizes.all():
                shared_keys = [counts.keys[key] for key in np.flatnonzero(counts.sizes).tolist()]
            if not self._members:
                return shared_keys
            return {*shared_keys, *self._members}

    def _member(self, key: Key) -> Member:
        """Return a key's member, which is made now if need be.

        During a change, this also logs how to undo whatever the caller then does to the member.
        """
        if key not in self._members:
            key = self._stored_key(key)
        if key not in self._members:
            member = self._new_member(key)
            if self._undo_log is not None:
                self._undo_log.append(_Undo(key, member, attributes=None))
            self._members[key] = member
            return member

        member = self._members[key]
        if self._undo_log is not None:
            # A set, because a member of one curve is its own leaf.
            accumulators: set[Accumulator] = {member, *member._existing_leaves()}
            for pr in accumulators:
                with pr._lock:
                    self._undo_log.append(_Undo(key, pr, pr._copy_attributes()))
        return member

    def _empty_member(self) -> Member:
        member = self._template._empty_copy()
        member._treat_unlabelled(self._design.treatment)
        return member

    def _new_member(self, key: Key) -> Member:
        """Return an accumulator of whatever rows a key has in the shared arrays."""
        member = self._empty_member()
        key_index = self._shared_index(key)
        if key_index is not None:
            member._add_without_rollback(rows_of_key(self._shared.parts[0], key_index))
        return member

    def _merge_members(self, members: Iterable[Member]) -> Member:
        """Return a new accumulator of all the rows of some members.

        They are merged as a tree, since adding to a histogram takes time for each bin that it has.
        """
        members = list(members)
        if len(members) == 1:  # A copy keeps the grid that the member may have of its own.
            return members[0].copy()
        if len(members) > _MERGED_AT_ONCE:
            size = math.ceil(len(members) / _MERGED_AT_ONCE)
            branches = [members[start : start + size] for start in range(0, len(members), size)]
            members = [self._merge_members(branch) for branch in branches]
        total = self._template._empty_copy()
        for member in members:
            with member._lock:
                total._add_state_of(member)
        return total

    # The shared arrays.

    @property
    def _shared_bytes(self) -> int:
        return self._shared.bytes

    @property
    def _most_shared_rows(self) -> int:
        """How many rows a key may have in the shared arrays."""
        template = self._curve_template
        assert isinstance(template, Buffered)
        return template._shareable_rows

    def _share(self, rows: KeyedRows) -> None:
        """Add rows to the shared arrays, and to the members of the keys that have one."""
        if self._members:
            for key_index in np.flatnonzero(rows.sizes).tolist():
                key = rows.keys[key_index]
                if key in self._members:
                    self._member(key)._add_without_rollback(rows_of_key(rows, key_index))
        self._shared = self._shared.plus(rows)
        if self._shared.is_due_for_counting:
            self._give_members_to_large_keys()
            if self._shared.has_many_parts:
                self._gather_shared()
            self._shared = self._shared.counted()

    def _gather_shared(self) -> None:
        """Bring the shared rows into one part, and drop those of the keys that have a member."""
        self._shared = self._shared.gathered(without=self._members)

    def _sorted_shared(self) -> SharedRows:
        """Return the shared rows ready to be read: sorted, in one part, and without members'."""
        self._give_members_to_large_keys()
        self._shared = self._shared.sorted(without=self._members)
        return self._shared

    def _sort_waiting_rows(self) -> None:
        with self._lock:
            self._sorted_shared()
            super()._sort_waiting_rows()

    def _shared_index(self, key: Key) -> int | None:
        """Return a key's index in the gathered shared rows, or None if it has no rows there."""
        if self._shared.parts and not self._shared.is_gathered:
            self._gather_shared()
        if not self._shared.parts:
            return None
        return self._shared.parts[0].index_by_key.get(key)

    def _give_members_to_large_keys(self) -> None:
        """Move the keys that have outgrown the shared arrays out, or all keys if those are full."""
        counts = self._shared.key_counts
        most_rows = 0 if self._shared.rows > shared.MOST_ROWS else self._most_shared_rows
        if counts.sizes.max(initial=0) <= most_rows:
            return
        # Keys that will soon be as large go too, since each time takes a copy of all the others.
        for key_index in np.flatnonzero(counts.sizes > most_rows // 2).tolist():
            self._member(counts.keys[key_index])
        self._gather_shared()

    def _members_for_shared_keys(self) -> dict[Key, Member]:
        """Make an accumulator for each shared key at once, or return none if that cannot be done.

        The caller then makes them one by one.
        """
        if not self._shared.parts:
            return {}
        if self._shared.has_summed_columns and not self._shared.is_sorted:
            return {}  # Sorting the rows first would change the last bits of their sums.
        members: dict[Key, Member] = {}
        for rows in self._sorted_shared().parts:
            accumulators = self._template._copies_for_keys(rows.batches)
            members.update(zip(rows.keys, accumulators, strict=True))
        if self._design.treatment is not Treatment.FAIR_SAMPLE:
            for member in members.values():
                member._treat_unlabelled(self._design.treatment)
        return members

    # A container that was counted in two passes. See `recount.py`.

    @property
    def _has_own_grids(self) -> bool:
        """Whether two passes have given each member a grid of its own."""
        return self._pooled is not None

    def _with_own_grids(self, members: dict[Key, Member], pooled: Member) -> Self:
        """Return a container like this one, of members that have grids of their own.

        Its template is a histogram, for any further members.
        """
        container = self._empty_copy_with(HistogramPR(**self._rule.settings), {})
        container._members = members
        container._pooled = pooled
        container._totals = pooled._totals
        return container

    def _current_pooled(self) -> Member | None:
        """Return the total that was counted apart, unless rows have been added since."""
        if self._pooled is None or self._shared.parts:
            return None
        rows = sum(member._totals.rows for member in self._members.values())
        return self._pooled if self._pooled._totals.rows == rows else None

    # Rows without a label.

    @property
    def _has_labelling(self) -> bool:
        with self._lock:
            members = self._members.values()
            return self._shared.has_labelling or any(member._has_labelling for member in members)

    @property
    def _has_probabilities(self) -> bool:
        with self._lock:
            if self._shared.has_probabilities:
                return True
            return any(member._has_probabilities for member in self._members.values())

    def _treat_unlabelled(self, treatment: Treatment) -> None:
        with self._lock:
            super()._treat_unlabelled(treatment)
            for member in self._members.values():
                member._treat_unlabelled(treatment)
            if self._pooled is not None:
                self._pooled._treat_unlabelled(treatment)

    def _drop_unlabelled(self) -> None:
        with self._lock:
            self._shared = self._shared.without_labelling()
            for member in self._members.values():
                member._drop_unlabelled()
            if self._pooled is not None:
                self._pooled._drop_unlabelled()

    # Rolling back. Copying every member for each change would be slow, so `_member` logs only
    # the members that the change reaches.

    def _copy_attributes(self) -> Attributes:
        return super()._copy_attributes() | {"_members": copy(self._members)}

    def _atomically(
        self, change: Callable[[*Arguments], Returned], *arguments: *Arguments
    ) -> Returned:
        def change_with_undo_log() -> Returned:
            self._undo_log = []
            return change(*arguments)

        with self._lock:
            self._undo_log = None  # An interruption may have left the log of an earlier change.
            result = super()._atomically(change_with_undo_log)
            self._undo_log = None
        return result

    def _roll_back(self, attributes: Attributes) -> None:
        for undo in reversed(self._undo_log or ()):
            if undo.attributes is None:
                self._members.pop(undo.key, None)
            else:
                undo.accumulator._roll_back(undo.attributes)
        super()._roll_back(attributes)

    # Merging.

    def _can_merge(self, other: Accumulator) -> bool:
        if not isinstance(other, Container) or other._kind != self._kind:
            return False
        return self._template._can_merge(other._template)

    def _require_mergeable(self, other: object) -> None:
        if isinstance(other, Container) and other._kind == self._kind:
            self._template._require_mergeable(other._template)
        super()._require_mergeable(other)

    def _add_rows_of(self, other: Accumulator) -> None:
        assert isinstance(other, Container)
        for key, member in other._members.items():
            with member._lock:
                self._member(key)._add_state_of(member)
        if other._members:  # Their rows in the shared arrays would be counted a second time.
            other._gather_shared()
        for rows in other._shared.parts:
            self._share(self._adopt_rows(rows, other))

    # Saving. A node's children are the template, each key's member, and perhaps the pooled total.

    def _store(self, node: Node) -> None:
        del node.settings["template"]
        node.children.append(self._template._to_node())
        for key, member in self._members_to_store():
            node.children.append(replace(member._to_node(), key=key_to_json(key)))
        if self._pooled is not None:
            node.counters["pooled"] = True
            node.children.append(self._pooled._to_node())

    def _members_to_store(self) -> Iterable[tuple[Key, Member]]:
        """Yield each key with its accumulator. Those that are made for the purpose are not kept."""
        members = self._members_for_shared_keys()
        members.update(self._members)
        for key in self.keys():
            member = members[key] if key in members else self._new_member(key)
            yield key, member

    @classmethod
    def _from_node(cls, node: Node) -> Self:
        settings = {**node.settings, "template": from_node(node.children[0])}
        return super()._from_node(replace(node, settings=settings))

    def _restore(self, node: Node) -> None:
        children = node.children[1:]
        has_own_grids = "pooled" in node.counters

        def read_member(child: Node) -> Member:
            member = from_node(child)
            if not self._can_hold(member, has_own_grids):
                raise ValueError("its members differ")
            return member

        self._pooled = read_member(children.pop()) if has_own_grids else None
        self._members = {key_from_json(child.key): read_member(child) for child in children}
        require(len(self._members) == len(children), "a key occurs twice")

    def _can_hold(self, member: Saveable, has_own_grids: bool) -> TypeGuard[Member]:
        """Say whether a loaded accumulator is enough like the template to be a member."""
        if not isinstance(member, Accumulator):
            return False
        if has_own_grids:
            return member._rule == self._template._rule and member.classes == self._template.classes
        return member._recipe == self._template._recipe


def read_only(
    shell: Container[Member], members: dict[Key, Member], pooled: Member
) -> Container[Member]:
    """Pickles of format 1 name this function, for a container that was counted in two passes."""
    return shell._with_own_grids(members, pooled)
