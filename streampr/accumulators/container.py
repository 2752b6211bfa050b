"""Several accumulators under keys, each a copy of one template."""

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
from operator import attrgetter
from typing import TYPE_CHECKING, Generic, Self, TypeGuard, TypeVar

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
_FAN = 4


class Container(Accumulator, Generic[Member]):
    """The base of the accumulators that are indexed by key. It merges and saves as they do.

    A key has a *member*, an accumulator of its own, if it has many rows or has been asked for. The
    rows of the other keys lie in shared arrays. Either way, `keyed_curves` has of them all.
    """

    _members: MutableMapping[Key, Member]
    _shared: SharedRows = SharedRows()
    """Whatever it has under a member's key is also in that member, and is passed over."""
    _pooled: Member | None = None
    """The total, where it was counted apart because each member has a grid of its own.

    A replay in two passes gives such a container. The total serves until rows are added.
    """
    _touched: list[tuple[Key, Accumulator, Attributes | None]] | None = None
    """During a change, each part that it has reached, with its attributes before, if it had any."""

    def __init__(self, template: Member) -> None:
        self._template = template
        super().__init__(template._rule)

    def __getitem__(self, key: Key) -> Member:
        """Return the accumulator under a key. It goes on to see later updates."""
        with self._lock:
            key = self._spelt(as_key(key))
            if key not in self:
                raise KeyError(key)
            return self._member(key)

    def __contains__(self, key: Key) -> bool:
        with self._lock:
            key = self._spelt(as_key(key))
            return key in self._members or self._shared_place(key) is not None

    def __iter__(self) -> Iterator[Key]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self._keys())

    def keys(self) -> list[Key]:
        """Return the keys, in the order of `items`."""
        return sorted(self._keys(), key=in_order)

    def items(self) -> list[tuple[Key, Member]]:
        """Return each key with its accumulator."""
        with self._lock:
            self._members.update(self._members_of_shared())
            items = [(key, self._member(key)) for key in self.keys()]
            self._shared = SharedRows()
            return items

    def total(self) -> Member:
        """Return a new accumulator of all the members' rows. `curve()` gives its curve."""
        with self._lock:
            if (pooled := self._current_pooled()) is not None:
                return pooled.copy()
            pooled_runs = self._sorted_shared().pooled
            members = list(self._members.values())
            if pooled_runs:
                members.append(self._empty_member())
                for runs in pooled_runs:
                    members[-1]._add_without_rollback(runs)
            return self._merged(members)

    def _current_pooled(self) -> Member | None:
        """Return the total that was counted apart, unless rows have been added since."""
        if self._pooled is None or self._shared.parts:
            return None
        rows = sum(member._totals.rows for member in self._members.values())
        return self._pooled if self._pooled._totals.rows == rows else None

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
            twin = self._on_grids(members, self._pooled)
            twin._totals = self._totals
            twin.origin = self.origin
            twin._design = self._design
            return twin

    def _on_grids(self, members: dict[Key, Member], pooled: Member) -> Self:
        """Return a container like this one, of members that have grids of their own.

        Its template is a histogram, for any further members.
        """
        twin = self._built_on(HistogramPR(**self._rule.settings), {})
        twin._members, twin._pooled, twin._totals = members, pooled, pooled._totals
        return twin

    def _keyed_curves(self, column: int | None = None, *, of_all_rows: bool = False) -> KeyedCurves:
        """Return each key's curve. Of several classes or models, a `column` picks one by its place.

        `of_all_rows` counts the unlabelled rows too, as `curve_of_all_rows` does.
        """
        with self._lock:
            counts = self._keyed_counts(column)
            design = self._design
        return replace(counts, table=design.applied(counts.table, even_if_fair=of_all_rows))

    def _keyed_counts(self, column: int | None) -> KeyedCurves:
        """Return the counts of the members, and then those of the keys in the shared arrays."""
        shared_parts = self._sorted_shared().parts
        members = self._listed_members()
        accumulators = [
            member if column is None else member._leaves()[column] for member in members.values()
        ]
        parts = [
            KeyedCurves.of(
                list(members), accumulators, [pr._counted_curve() for pr in accumulators]
            )
        ]
        for rows in shared_parts:
            batches = rows.batches if column is None else [rows.batches[column]]
            parts.append(KeyedCurves.of_sorted(rows.keys, batches, self._rule.sign))
        return KeyedCurves.concatenated(parts)

    def _figures_by_key(self, figure: Figure) -> FigureByKey:
        curves = self._keyed_curves()
        return FigureByKey(
            figure, curves.keys, figure.of_table(curves.table), curves.table.positives
        )

    @property
    def _has_own_grids(self) -> bool:
        """Whether two passes have given each member a grid of its own."""
        return self._pooled is not None

    @property
    def _shared_bytes(self) -> int:
        return self._shared.bytes

    def _sort_waiting_rows(self) -> None:
        with self._lock:
            self._sorted_shared()
            super()._sort_waiting_rows()

    def _leaves(self) -> list[Binary]:
        return [leaf for _, member in self.items() for leaf in member._leaves()]

    def _existing_leaves(self) -> list[Binary]:
        with self._lock:
            return [leaf for member in self._members.values() for leaf in member._existing_leaves()]

    @property
    def _has_labelling(self) -> bool:
        with self._lock:
            members = self._members.values()
            return self._shared.has_labelling or any(member._has_labelling for member in members)

    @property
    def _has_probabilities(self) -> bool:
        with self._lock:
            of_members = (member._has_probabilities for member in self._members.values())
            return self._shared.has_probabilities or any(of_members)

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

    def _figures_to_average(self, average: str) -> FigureByKey:
        if average not in ("macro", "weighted"):
            raise InputError(
                f'average must be "macro", "micro" or "weighted", not {shown(average)}.'
            )
        return self._figures_by_key(AVERAGE_PRECISION)

    def _spelt(self, key: Key) -> Key:
        """Return the spelling under which a key is held, or would be."""
        return key

    def _built_on(self, template: Accumulator | None, changes: RuleSettings) -> Self:
        return self._empty_copy(template=self._template._built_on(template, changes))

    @property
    def classes(self) -> Sequence[Label]:
        return self._template.classes

    @property
    def _curve_template(self) -> Accumulator:
        return self._template._curve_template

    @abstractmethod
    def _routed(self, chunk: Sequence[Checked]) -> Iterable[tuple[Key, Sequence[Checked]]]:
        """Yield the key of each member that some of these rows belong to, with those rows."""

    def _merged(self, members: Iterable[Member]) -> Member:
        """Merge as a tree, since adding to a histogram takes time for each bin that it has."""
        total, members = self._template._empty_copy(), list(members)
        if len(members) == 1:  # A grid of its own is then kept.
            return members[0].copy()
        if len(members) > _FAN:
            size = -(-len(members) // _FAN)
            members = [self._merged(members[at : at + size]) for at in range(0, len(members), size)]
        for member in members:
            with member._lock:
                total._append(member)
        return total

    def _curve(self) -> Curve:
        return self.total().curve()

    def _counted_curve(self) -> Curve:
        return self.total()._counted_curve()

    def _curve_of_all_rows(self) -> Curve:
        return self.total()._curve_of_all_rows()

    @property
    def _settings(self) -> Settings:
        return Settings(template=self._template)

    def _forget(self) -> None:
        super()._forget()
        self._pooled = None

    def _clear(self) -> None:
        self._members = {}
        self._shared = SharedRows()

    def _keys(self) -> Collection[Key]:
        with self._lock:
            keys, _, sizes = self._shared.census
            if not sizes.all():
                keys = [keys[place] for place in np.flatnonzero(sizes).tolist()]
            return {*keys, *self._members} if self._members else keys

    def _listed_members(self) -> Mapping[Key, Member]:
        """Return the members that count. A window leaves out those that are ahead of it."""
        return self._members

    def _member(self, key: Key) -> Member:
        """Return a key's member, perhaps a new one, which may be about to be changed."""
        touched = [] if self._touched is None else self._touched
        if key not in self._members and (key := self._spelt(key)) not in self._members:
            member = self._new_member(key)
            touched.append((key, self, None))
            self._members[key] = member
        elif self._touched is not None:
            member = self._members[key]
            parts: set[Accumulator] = {member, *member._existing_leaves()}
            for part in parts:
                with part._lock:
                    touched.append((key, part, part._attributes()))
        return self._members[key]

    def _members_of_shared(self) -> dict[Key, Member]:
        """Return an accumulator for each key of the shared arrays, if all can be made at once."""
        # Sorting rows that have weights or amounts would change the last bits of their sums.
        if not self._shared.parts or (self._shared.has_columns and not self._shared.is_sorted):
            return {}
        members: dict[Key, Member] = {}
        for rows in self._sorted_shared().parts:
            members.update(zip(rows.keys, self._template._of_each_key(rows.batches), strict=True))
        if self._design.treatment is not Treatment.FAIR_SAMPLE:
            for member in members.values():
                member._treat_unlabelled(self._design.treatment)
        return members

    def _empty_member(self) -> Member:
        member = self._template._empty_copy()
        member._treat_unlabelled(self._design.treatment)
        return member

    def _new_member(self, key: Key) -> Member:
        """Return an accumulator of whatever rows a key has in the shared arrays."""
        member = self._empty_member()
        if (place := self._shared_place(key)) is not None:
            member._add_without_rollback(rows_of_key(self._shared.parts[0], place))
        return member

    def _shared_place(self, key: Key) -> int | None:
        if not self._shared.parts:
            return None
        if not self._shared.is_gathered:
            self._shared = self._shared.gathered(self._members)
        return self._shared.parts[0].places.get(key) if self._shared.parts else None

    def _share(self, rows: KeyedRows) -> None:
        """Add rows to the shared arrays, and to the members of the keys that have one."""
        if self._members:
            for place in np.flatnonzero(rows.sizes).tolist():
                if (key := rows.keys[place]) in self._members:
                    self._member(key)._add_without_rollback(rows_of_key(rows, place))
        self._shared = self._shared.plus(rows)
        if self._shared.is_due_for_a_census:
            self._give_members_to_large_keys()
            if self._shared.has_many_parts:
                self._shared = self._shared.gathered(self._members)
            self._shared = self._shared.counted()

    def _give_members_to_large_keys(self) -> None:
        keys, _, sizes = self._shared.census
        most_rows = 0 if self._shared.rows > shared.MOST_ROWS else self._most_shared_rows
        if sizes.max(initial=0) <= most_rows:
            return
        # Keys that will soon be as large go too, since each time takes a copy of all the others.
        for place in np.flatnonzero(sizes > most_rows // 2).tolist():
            self._member(keys[place])
        self._shared = self._shared.gathered(self._members)

    def _sorted_shared(self) -> SharedRows:
        """Return the shared rows ready to be read: in one part, and without those of members."""
        self._give_members_to_large_keys()
        self._shared = self._shared.sorted(self._members)
        return self._shared

    @property
    def _most_shared_rows(self) -> int:
        """How many rows a key may have in the shared arrays."""
        template = self._curve_template
        assert isinstance(template, Buffered)
        return template._shareable_rows

    def _attributes(self) -> Attributes:
        return super()._attributes() | {"_members": copy(self._members)}

    def _atomically(
        self, change: Callable[[*Arguments], Returned], *arguments: *Arguments
    ) -> Returned:
        def noted() -> Returned:
            self._touched = []
            return change(*arguments)

        with self._lock:
            self._touched = None
            result = super()._atomically(noted)
            self._touched = None
        return result

    def _put_back(self, attributes: Attributes) -> None:
        for key, part, before in reversed(self._touched or ()):
            if before is None:
                self._members.pop(key, None)
            else:
                part._put_back(before)
        super()._put_back(attributes)

    def _can_merge(self, other: Accumulator) -> bool:
        if not isinstance(other, Container) or other._kind != self._kind:
            return False
        return self._template._can_merge(other._template)

    def _require_mergeable(self, other: object) -> None:
        if isinstance(other, Container) and other._kind == self._kind:
            self._template._require_mergeable(other._template)
        super()._require_mergeable(other)

    def _absorb(self, other: Accumulator) -> None:
        assert isinstance(other, Container)
        for key, member in other._members.items():
            with member._lock:
                self._member(key)._append(member)
        if other._members:
            other._shared = other._shared.gathered(other._members)
        for rows in other._shared.parts:
            self._share(self._as_own(rows, other))

    def _as_own(self, rows: KeyedRows, source: Accumulator) -> KeyedRows:
        """Return another container's shared rows as this one would have kept them."""
        return rows

    def _store(self, node: Node) -> None:
        del node.settings["template"]
        node.children.append(self._template._to_node())
        for key, member in self._stored():
            node.children.append(replace(member._to_node(), key=key_to_json(key)))
        if self._pooled is not None:
            node.counters["pooled"] = True
            node.children.append(self._pooled._to_node())

    def _stored(self) -> Iterable[tuple[Key, Member]]:
        """Return each key's accumulator. One that is made for the purpose is not kept."""
        members = self._members_of_shared()
        members.update(self._members)
        return (
            (key, members[key] if key in members else self._new_member(key)) for key in self.keys()
        )

    @classmethod
    def _from_node(cls, node: Node) -> Self:
        settings = {**node.settings, "template": from_node(node.children[0])}
        return super()._from_node(replace(node, settings=settings))

    def _restore(self, node: Node) -> None:
        children = node.children[1:]
        has_grids = "pooled" in node.counters

        def member_in(child: Node) -> Member:
            member = from_node(child)
            if not self._can_hold(member, has_grids):
                raise ValueError("its members differ")
            return member

        self._pooled = member_in(children.pop()) if has_grids else None
        self._members = {key_from_json(child.key): member_in(child) for child in children}
        require(len(self._members) == len(children), "a key occurs twice")

    def _can_hold(self, member: Saveable, has_grids: bool) -> TypeGuard[Member]:
        likeness = attrgetter("_rule", "classes") if has_grids else attrgetter("_recipe")
        return isinstance(member, Accumulator) and likeness(member) == likeness(self._template)


def read_only(
    shell: Container[Member], members: dict[Key, Member], pooled: Member
) -> Container[Member]:
    """Pickles of format 1 name this function, for a container that was counted in two passes."""
    return shell._on_grids(members, pooled)
