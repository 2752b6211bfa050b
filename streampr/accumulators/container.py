"""Several accumulators under keys, each a copy of one template."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np

from streampr.accumulators.base import Accumulator, Binary, Returned, Traits
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.loose import Keyed, Loose
from streampr.accumulators.means import AVERAGE_PRECISION, Figure, Figures
from streampr.accumulators.saving import from_node
from streampr.curves.curve import Curve
from streampr.curves.saturation import remark_on_segments
from streampr.inputs.batch import Checked
from streampr.inputs.errors import InputError, shown
from streampr.inputs.keys import Key, as_key, key_from_json, key_to_json
from streampr.inputs.labels import Label
from streampr.state.node import Node, require

if TYPE_CHECKING:
    import pyarrow
    from matplotlib.axes import Axes

Member = TypeVar("Member", bound=Accumulator)
_FAN = 4


class Container(Accumulator, Generic[Member]):
    """The base of the accumulators that are indexed by key. It merges and saves as they do."""

    _pooled: Member | None = None
    """The total, where it was counted apart because each member has a grid of its own.

    A replay in two passes gives such a container. The total serves until rows are added.
    """

    _touched: list[tuple[Key, Accumulator, dict[str, Any] | None]] | None = None
    """During a change, each part that it has reached, with its attributes before, if it had any."""

    _held: MutableMapping[Key, Member]
    _loose: Loose | None = None
    """Unless this is None it holds all the rows, and no member has any or has been given out."""

    def __init__(self, template: Member) -> None:
        self.template = template
        super().__init__(template.rule)

    def __getitem__(self, key: Key) -> Member:
        """Return the accumulator under a key. It goes on to see later updates."""
        with self._lock:
            return self._members[self._spelt(as_key(key))]

    def __contains__(self, key: Key) -> bool:
        return self._spelt(as_key(key)) in self._members

    def __iter__(self) -> Iterator[Key]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(rows.keys if (rows := self.loose_rows()) else self._members)

    def keys(self) -> list[Key]:
        """Return the keys, in the order of `items`."""
        return [key for key, _ in self.items()]

    def items(self) -> list[tuple[Key, Member]]:
        """Return each key with its accumulator."""
        with self._lock:
            return list(self._members.items())

    def total(self) -> Member:
        """Return a new accumulator of all the members' rows. `curve()` gives its curve."""
        with self._lock:
            if rows := self.loose_rows():
                total = self.template.empty()
                for run in rows.pooled():
                    total.fill([run])
                return total
            if (pooled := self._current_pooled()) is not None:
                return pooled.copy()
            return self._merged(self._members.values())

    def _current_pooled(self) -> Member | None:
        """Return the total that was counted apart, unless rows have been added since."""
        if self._pooled is None:
            return None
        rows = sum(sum(member.totals[:2]) for member in self._members.values())
        return self._pooled if sum(self._pooled.totals[:2]) == rows else None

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
            if self._loose is not None:
                twin = self._built_on(None, {})
                twin._loose, twin.totals = self._loose, self.totals
                twin.origin, twin._weighings = self.origin, self._weighings
                return twin
            if self._pooled is None:
                return super().copy()
            twin = self.on_grids({key: own.copy() for key, own in self.items()}, self._pooled)
            twin.totals, twin.origin = self.totals, self.origin
            return twin

    def on_grids(self, members: dict[Key, Any], pooled: Any) -> Self:
        """Return a container like this one, of members that have grids of their own.

        Its template is a histogram, for any further members.
        """
        twin = self._built_on(HistogramPR(**self.rule.settings), {})
        twin._members, twin._pooled, twin.totals = members, pooled, pooled.totals
        return twin

    @property
    def _members(self) -> MutableMapping[Key, Member]:
        if self._loose is not None:
            with self._lock:
                self._hand_over()
        return self._held

    @_members.setter
    def _members(self, members: MutableMapping[Key, Member]) -> None:
        self._held, self._loose = members, None

    def _hand_over(self) -> None:
        """Give the loose rows to new members, which hold all rows from now on."""
        if self._loose is not None:
            members = self._first_members()
            rows = self.loose_rows()
            for key, own in rows.members() if rows else ():
                if key not in members:
                    members[key] = self.template.empty()
                members[key].fill([own])
            self._members = members

    def _first_members(self) -> dict[Key, Member]:
        return {}

    def _kept_loose(self, batch: Keyed, most_keys: int) -> bool:
        """Add a batch to the loose rows, or say that the members have to take it."""
        loose = None if self._loose is None else self._loose.plus(batch, most_keys)
        if loose is not None:
            self._loose, self.totals = loose, self.totals.plus(batch.totals)
        return loose is not None

    def loose_rows(self) -> Keyed | None:
        """Return all the rows in order, if they are in shared arrays and not in members."""
        with self._lock:
            if self._loose is None or not self._loose.batches:
                return None
            self._loose = self._loose.in_order()
            return self._loose.batches[0]

    @property
    def loose_bytes(self) -> int:
        return 0 if self._loose is None else self._loose.bytes

    def settle(self) -> None:
        if self.loose_rows() is None:
            super().settle()

    def figures(self, figure: Figure) -> Figures:
        with self._lock:
            if rows := self.loose_rows():
                remark_on_segments(rows.segments)
                positives = rows.segments.positives.sizes.astype(float)
                return Figures(figure, rows.keys, figure.of_segments(rows.segments), positives)
            curves = {key: member.curve() for key, member in self.items()}
        pairs = [(figure.of_curve(curve), curve.positives) for curve in curves.values()]
        values, positives = np.reshape(pairs, (-1, 2)).T
        return Figures(figure, list(curves), values, positives)

    def _figures_to_average(self, average: str) -> Figures:
        if average not in ("macro", "weighted"):
            raise InputError(
                f'average must be "macro", "micro" or "weighted", not {shown(average)}.'
            )
        return self.figures(AVERAGE_PRECISION)

    def _spelt(self, key: Key) -> Key:
        """Return the spelling under which a key is held, or would be."""
        return key

    def _built_on(self, template: Accumulator | None, changes: dict[str, Any]) -> Self:
        return self.empty(template=self.template._built_on(template, changes))

    @property
    def classes(self) -> Sequence[Label]:
        return self.template.classes

    @property
    def curve_template(self) -> Accumulator:
        return self.template.curve_template

    @property
    def traits(self) -> Traits:
        return self.template.traits

    def leaves(self) -> list[Binary]:
        return [leaf for member in self._members.values() for leaf in member.leaves()]

    @property
    def has_labelling(self) -> bool:
        return self._loose is None and super().has_labelling

    def drop_unlabelled(self) -> None:
        super().drop_unlabelled()
        if self._pooled is not None:
            self._pooled.drop_unlabelled()

    @abstractmethod
    def routed(self, chunk: Sequence[Checked]) -> Iterable[tuple[Key, Sequence[Checked]]]:
        """Yield the key of each member that some of these rows belong to, with those rows."""

    def _merged(self, members: Iterable[Member]) -> Member:
        """Merge as a tree, since adding to a histogram takes time for each bin that it has."""
        total, members = self.template.empty(), list(members)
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

    def curve_of_all_rows(self) -> Curve:
        return self.total().curve_of_all_rows()

    @property
    def settings(self) -> dict[str, Any]:
        return {"template": self.template}

    def _forget(self) -> None:
        super()._forget()
        self._pooled = None

    def _clear(self) -> None:
        self._members = {}

    def _start_loose(self) -> None:
        """Begin without members, if the template is one whose rows can be kept loose."""
        if (
            isinstance(self.template, Binary)
            and self.template.traits.exact
            and not self.rule.negative_rate
        ):
            self._held, self._loose = {}, Loose()
        else:
            self._members = self._first_members()

    def _member(self, key: Key) -> Member:
        """Return a member, perhaps a new one, that is about to be changed."""
        touched = [] if self._touched is None else self._touched
        if key not in self._members and (key := self._spelt(key)) not in self._members:
            touched.append((key, self, None))
            self._members[key] = self.template.empty()
        elif self._touched is not None:
            member: Any = self._members[key]
            for part in (member, *member.leaves()) if isinstance(member, Container) else (member,):
                with part._lock:
                    touched.append((key, part, part.__dict__.copy()))
        return self._members[key]

    def _atomically(self, change: Callable[..., Returned], *arguments: Any) -> Returned:
        def noted() -> Returned:
            self._touched = []
            return change(*arguments)

        with self._lock:
            self._touched = None
            result = super()._atomically(noted)
            self._touched = None
        return result

    def _put_back(self, attributes: dict[str, Any]) -> None:
        for key, part, before in reversed(self._touched or ()):
            if before is None:
                self._members.pop(key, None)
            else:
                part._put_back(before)
        super()._put_back(attributes)

    def absorbs(self, other: Accumulator) -> bool:
        if not isinstance(other, Container) or other._kind != self._kind:
            return False
        return self.template.absorbs(other.template)

    def require_mergeable(self, other: object) -> None:
        if isinstance(other, Container) and other._kind == self._kind:
            self.template.require_mergeable(other.template)
        super().require_mergeable(other)

    def _absorb(self, other: "Container[Any]") -> None:
        for key, member in other._members.items():
            with member._lock:
                self._member(key)._append(member)

    def _store(self, node: Node) -> None:
        node.children.append(node.settings.pop("template")._to_node())
        for key, member in self._stored():
            node.children.append(replace(member._to_node(), key=key_to_json(key)))
        if self._pooled is not None:
            node.counters["pooled"] = True
            node.children.append(self._pooled._to_node())

    def _stored(self) -> Iterable[tuple[Key, Member]]:
        return self.items()

    @classmethod
    def _from_node(cls, node: Node) -> Self:
        settings = {**node.settings, "template": from_node(node.children[0])}
        return super()._from_node(replace(node, settings=settings))

    def _restore(self, node: Node) -> None:
        children, has_grids = node.children[1:], "pooled" in node.counters
        self._pooled = from_node(children.pop()) if has_grids else None
        members = {key_from_json(child.key): from_node(child) for child in children}
        require(len(members) == len(children), "a key occurs twice")
        likeness = attrgetter("rule", "traits.classes") if has_grids else attrgetter("recipe")
        for member in members.values():
            require(likeness(member) == likeness(self.template), "its members differ")
        self._members = members


def read_only(shell: Container[Any], members: dict[Key, Any], pooled: Accumulator) -> Any:
    """Pickles of format 1 name this function, for a container that was counted in two passes."""
    return shell.on_grids(members, pooled)
