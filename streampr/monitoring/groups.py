"""The groups that a monitor has met lately, each with the window of its settled rows."""

import math
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from streampr.accumulators.buffered import Buffered
from streampr.accumulators.prepared import TimedRows
from streampr.accumulators.saving import from_node_as, to_node
from streampr.accumulators.windowed import WindowedPR
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.inputs.batch import PROBABILITY, Batch, Checked, Totals, check
from streampr.inputs.days import with_days_for_window
from streampr.inputs.labels import Categorical, LabelRule
from streampr.monitoring.backlog import Backlog, rows_by_code
from streampr.monitoring.events import group_identity
from streampr.monitoring.ledger import pooled
from streampr.monitoring.table import JoinTable, LabelStatus
from streampr.state.node import Json, Node

MAX_GROUPS = 1000
_REMEMBERED = 10_000


@dataclass
class _Group:
    code: int
    settled: WindowedPR
    latest: float = -math.inf
    """The time of its latest prediction."""


class GroupCodes:
    """Rows carry a group's code. The name "" holds the rows of no group, and selects all."""

    def __init__(self, empty: WindowedPR) -> None:
        self._empty = empty
        self._step: float = empty._settings["step"]
        self._by_name: dict[str, _Group] = {}
        self._spellings: dict[str, str] = {}
        """The name of each group, by its `group_identity`."""
        self._backlog = Backlog()
        """Rows that have settled, and are not yet in their windows."""
        self._uses_probabilities = False
        self.end = -math.inf
        self.former: dict[str, None] = {}
        """The names of the last groups that were forgotten."""

    def names(self) -> list[str]:
        return sorted(filter(None, self._by_name))

    def codes(self, name: str) -> list[int]:
        return [group.code for group in self._selected(name)]

    def settled(self, name: str) -> Buffered:
        self._file_backlog()
        return pooled([group.settled.total() for group in self._selected(name)], self._empty)

    def settled_by_name(self) -> dict[str, Buffered]:
        """Return each group's settled rows. Here the name "" has only the rows of no group."""
        self._file_backlog()
        return {name: group.settled.total() for name, group in self._by_name.items()}

    def windows(self) -> list[WindowedPR]:
        return list(self.windows_by_code().values())

    def windows_by_code(self) -> dict[int, WindowedPR]:
        self._file_backlog()
        return {group.code: group.settled for group in self._by_name.values()}

    def copy(self) -> "GroupCodes":
        self._file_backlog()
        twin = copy(self)
        twin._backlog = Backlog()
        twin._by_name = {
            name: _Group(own.code, own.settled._copy_to_read(), own.latest)
            for name, own in self._by_name.items()
        }
        twin._spellings, twin.former = dict(self._spellings), dict(self.former)
        return twin

    def code_of(self, name: str) -> int:
        """Return a group's code, making the group if it is new, or 0 if there is no room."""
        name = self._spelt(name)
        if name not in self._by_name and len(self._by_name) < MAX_GROUPS:
            group = _Group(max(self.codes(""), default=0) + 1, self._empty._empty_copy())
            if self.end > -math.inf:
                group.settled.advance(self.end)
            self._by_name[name], self._spellings[group_identity(name)] = group, name
        return self._by_name[name].code if name in self._by_name else 0

    def knows(self, name: str) -> bool:
        """Say whether a group has ever had a prediction, or may be the first to come."""
        spelt = self._spelt(name)
        return (
            not (name and (self._by_name or self.former))
            or spelt in self._by_name
            or name in self.former
        )

    def merge(self, other: "GroupCodes") -> dict[int, int]:
        """Add another's groups, and return the code here for each of its codes."""
        other._file_backlog()
        codes = {group.code: self.code_of(name) for name, group in other._by_name.items()}
        for name, group in other._by_name.items():
            own = self._by_name[self._spelt(name)]
            own.settled._merge_unchecked(group.settled)
            own.latest = max(own.latest, group.latest)
        self.former |= other.former
        return codes

    def has_room_for(self, other: "GroupCodes") -> bool:
        return len(self._by_name.keys() | map(self._spelt, other._by_name)) <= MAX_GROUPS

    def admit(self, names: Categorical[str], times: Floats) -> Array:
        """Return the code of each prediction's group, or -1 where there is no room for one."""
        latest = np.full(len(names.values), -math.inf)
        np.maximum.at(latest, names.codes, times)
        codes = np.full(len(latest), -1, np.int32)
        for index in np.flatnonzero(latest > -math.inf).tolist():
            name = self._spelt(names.values[index])
            if self.code_of(name):
                group = self._by_name[name]
                codes[index], group.latest = group.code, max(group.latest, float(latest[index]))
        return codes.take(names.codes)

    def file(
        self, table: JoinTable, slots: Indices, lacking: Bools, *, uses_probabilities: bool
    ) -> None:
        """Add rows that have matured, of which some lack a label."""
        if uses_probabilities != self._uses_probabilities:
            self._file_backlog()
            self._uses_probabilities = uses_probabilities
        positive = table.status[slots] == LabelStatus.POSITIVE
        columns = table.time[slots], positive, table.score[slots], lacking, table.probability[slots]
        self._backlog.add(table.group[slots], *columns)
        if self._backlog.is_full:
            self._file_backlog()

    def _file_backlog(self) -> None:
        if not self._backlog:
            return
        codes, times, positive, scores, lacking, chances = self._backlog.taken()
        windows = self.windows_by_code()
        window = self._empty._settings["window"]
        in_window = np.flatnonzero(times >= self.end - window)
        for code, rows in rows_by_code(codes, in_window):
            used_chances = chances[rows] if self._uses_probabilities else None
            batch = _batch(positive[rows], scores[rows], lacking[rows], used_chances)
            batch = with_days_for_window(batch, times[rows][~lacking[rows]], window)
            windows[code]._add_prepared(TimedRows([Checked([batch], times=times[rows])]))

    def move_to(self, end: float) -> None:
        """Let the windows end at a time."""
        if end // self._step != self.end // self._step:
            self.end = end
            for group in self._by_name.values():
                group.settled.advance(end)

    def forget(self, before: float) -> list[int]:
        """Forget the groups that have had no prediction since a time, and return their codes."""
        idle = {name: g.code for name, g in self._by_name.items() if g.latest <= before}
        if idle:
            self._file_backlog()
        for name in idle:
            del self._by_name[name]
            self._spellings.pop(group_identity(name), None)
        if idle:
            self.former = dict.fromkeys([*self.former, *idle][-_REMEMBERED:])
        return list(idle.values())

    def store(self, parent: Node) -> None:
        self._file_backlog()
        parent.counters["former_groups"] = list(self.former)
        for name, group in self._by_name.items():
            key: Json = [name, group.code, group.latest]
            parent.children.append(replace(to_node(group.settled), key=key))

    def restore(self, parent: Node) -> None:
        self.former = dict.fromkeys(map(str, parent.counters["former_groups"]))
        for node in (child for child in parent.children[1:] if not isinstance(child.key, str)):
            match node.key:
                case [str(name), int(code), int(latest) | float(latest)]:
                    settled = from_node_as(WindowedPR, node)
                    self._empty._require_mergeable(settled)
                    self._by_name[name] = _Group(code, settled, float(latest))
                    self._spellings.setdefault(group_identity(name), name)
                case _:
                    raise ValueError("the key of a group is not valid")

    def _selected(self, name: str) -> list[_Group]:
        if group := name and self._by_name.get(self._spelt(name)):
            return [group]
        return [] if name else list(self._by_name.values())

    def _spelt(self, name: str) -> str:
        """Return a name as its group was first spelt."""
        if not name or name in self._by_name:
            return name
        return self._spellings.get(group_identity(name), name)


def _batch(positive: Bools, scores: Floats, lacking: Bools, chances: Array | None) -> Batch:
    """Return settled rows as a batch. `chances` are those of getting a label, if they are used."""
    batch = check(positive[~lacking], scores[~lacking], None, LabelRule())
    if chances is not None:
        batch = batch._replace(extras={PROBABILITY: chances[~lacking].astype(np.float64)})
    if not len(rows := np.flatnonzero(lacking)):
        return batch
    rest = Batch(np.zeros(len(rows), bool), scores[rows], None, Totals(), rows)
    return batch._replace(kept=np.flatnonzero(~lacking), unlabelled=rest).skipping(len(rows))
