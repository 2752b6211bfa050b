"""The groups that a monitor has met lately, each with the window of its settled rows.

A group has a *name*, which the user sees, and a *code*, a small number from 1 up that its rows
carry in the join table. Several spellings, such as "1" and "1.0", can name one group, which is
then listed under its first spelling. `Views` holds the one `GroupCodes` of a monitor.

Snapshots pickle the classes of this module, so the names of their attributes must stay.
"""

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
from streampr.monitoring.events import ALL_ROWS, NO_GROUP, group_identity
from streampr.monitoring.ledger import merge_all
from streampr.monitoring.table import JoinTable, LabelStatus
from streampr.state.node import Json, Node

MAX_GROUPS = 1000
"""Each group has its own windows and metrics, so this bounds the memory and the time of a scrape,
as where a field of ids is given as the group."""
NO_ROOM = -1
"""Stands for the code of a new group while there are `MAX_GROUPS` groups."""
_MOST_FORMER_NAMES = 10_000
"""The names of so many forgotten groups are kept, which bounds their share of a checkpoint."""


@dataclass
class _Group:
    """What is kept for one group."""

    code: int
    settled: WindowedPR
    latest: float = -math.inf
    """The time of the group's latest prediction."""


class GroupCodes:
    """Each group's code and settled window. The rows of no group are held under `NO_GROUP`."""

    def __init__(self, empty_window: WindowedPR) -> None:
        self._empty = empty_window
        """Each new group gets a copy of this window."""
        self._step: float = empty_window._settings["step"]
        self._by_name: dict[str, _Group] = {}
        self._spellings: dict[str, str] = {}
        """The name of each group, by its `group_identity`."""
        self._backlog = Backlog()
        """The rows that have settled, and are not yet in their windows."""
        self._uses_probabilities = False
        """Whether the rows in the backlog are to keep their sampling probabilities."""
        self.end = -math.inf
        """A time in the last pane of the settled windows."""
        self.former: dict[str, None] = {}
        """The names of the last groups that were forgotten, as a set that keeps its order."""

    # Names and codes.

    def names(self) -> list[str]:
        """Return the names of the groups, sorted, and without `NO_GROUP`."""
        return sorted(name for name in self._by_name if name != NO_GROUP)

    def code_of(self, name: str) -> int:
        """Return the code of a group that `names` lists."""
        return self._by_name[name].code

    def codes_for(self, name: str) -> list[int]:
        """Return all codes for `ALL_ROWS`, one code for a group, and none for an unknown name."""
        return [group.code for group in self._groups_for(name)]

    def may_be_read(self, name: str) -> bool:
        """Say whether a name is that of all rows, or of a group that has had a prediction.

        Before the first prediction, any name may be read, as its group may be the first to come.
        """
        has_had_predictions = bool(self._by_name or self.former)
        if name == ALL_ROWS or not has_had_predictions:
            return True
        return self._first_spelling(name) in self._by_name or name in self.former

    def admit(self, names: Categorical[str], times: Floats) -> Array:
        """Note the groups and times of some predictions, and return each prediction's code.

        A new group is added if there is room. Otherwise its predictions get `NO_ROOM`.
        """
        latest_times = np.full(len(names.values), -math.inf)
        np.maximum.at(latest_times, names.codes, times)
        group_codes = np.full(len(names.values), NO_ROOM, np.int32)
        # Some of the names may have come only with labels.
        for place in np.flatnonzero(latest_times > -math.inf).tolist():
            group = self._find_or_add(names.values[place])
            if group is not None:
                group_codes[place] = group.code
                group.latest = max(group.latest, float(latest_times[place]))
        return group_codes.take(names.codes)

    def forget_idle(self, since: float) -> list[int]:
        """Forget the groups that have had no prediction after a time, and return their codes."""
        idle = {name: group for name, group in self._by_name.items() if group.latest <= since}
        if not idle:
            return []
        self._flush_backlog()  # Its rows need their groups, and a code may be given out again.
        for name in idle:
            del self._by_name[name]
            self._spellings.pop(group_identity(name), None)
        former_names = [*self.former, *idle]
        self.former = dict.fromkeys(former_names[-_MOST_FORMER_NAMES:])
        return [group.code for group in idle.values()]

    def _find_or_add(self, name: str) -> _Group | None:
        """Return the group with this name, adding it if it is new, or None if there is no room."""
        name = self._first_spelling(name)
        if name in self._by_name:
            return self._by_name[name]
        if len(self._by_name) >= MAX_GROUPS:
            return None
        code = max(self.codes_for(ALL_ROWS), default=0) + 1
        group = _Group(code=code, settled=self._empty._empty_copy())
        if self.end > -math.inf:
            group.settled.advance(self.end)
        self._by_name[name] = group
        self._spellings[group_identity(name)] = name
        return group

    def _groups_for(self, name: str) -> list[_Group]:
        """Return all groups for `ALL_ROWS`, and otherwise the group with this name, if any."""
        if name == ALL_ROWS:
            return list(self._by_name.values())
        group = self._by_name.get(self._first_spelling(name))
        return [] if group is None else [group]

    def _first_spelling(self, name: str) -> str:
        """Return the name under which a group is listed, or `name` itself if the group is new."""
        if name == NO_GROUP or name in self._by_name:
            return name
        return self._spellings.get(group_identity(name), name)

    # The settled windows. Every method that reads them flushes the backlog first.

    def add_settled(
        self, table: JoinTable, slots: Indices, is_unlabelled: Bools, *, uses_probabilities: bool
    ) -> None:
        """Add the mature rows in these slots, of which some count as having no label."""
        if uses_probabilities != self._uses_probabilities:
            self._flush_backlog()
            self._uses_probabilities = uses_probabilities
        self._backlog.add(
            table.group[slots],
            table.time[slots],
            table.status[slots] == LabelStatus.POSITIVE,
            table.score[slots],
            is_unlabelled,
            table.probability[slots],
        )
        if self._backlog.is_full:
            self._flush_backlog()

    def move_to(self, end: float) -> None:
        """Make the windows end in the pane that holds a time."""
        if end // self._step != self.end // self._step:
            self.end = end
            for group in self._by_name.values():
                group.settled.advance(end)

    def settled_rows(self, name: str) -> Buffered:
        """Return a new accumulator with the settled window of one group, or of `ALL_ROWS`."""
        self._flush_backlog()
        totals = [group.settled.total() for group in self._groups_for(name)]
        return merge_all(totals, self._empty)

    def settled_rows_by_name(self) -> dict[str, Buffered]:
        """Return a new accumulator for each group's settled window, including `NO_GROUP`."""
        self._flush_backlog()
        return {name: group.settled.total() for name, group in self._by_name.items()}

    def windows_by_code(self) -> dict[int, WindowedPR]:
        """Return each group's settled window itself, which the caller must not change."""
        self._flush_backlog()
        return {group.code: group.settled for group in self._by_name.values()}

    def _flush_backlog(self) -> None:
        """Add the rows of the backlog to their groups' windows, except those that are too old."""
        if not self._backlog:
            return
        codes, times, is_positive, scores, is_unlabelled, probabilities = self._backlog.pop_all()
        windows = self.windows_by_code()
        window_length = self._empty._settings["window"]
        in_window = np.flatnonzero(times >= self.end - window_length)
        for code, rows in rows_by_code(codes, in_window):
            batch = _as_batch(
                is_positive=is_positive[rows],
                scores=scores[rows],
                is_unlabelled=is_unlabelled[rows],
                probabilities=probabilities[rows] if self._uses_probabilities else None,
            )
            labelled_times = times[rows][~is_unlabelled[rows]]
            batch = with_days_for_window(batch, labelled_times, window_length)
            windows[code]._add_prepared(TimedRows([Checked([batch], times=times[rows])]))

    # Merging and saving.

    def has_room_for(self, other: "GroupCodes") -> bool:
        """Say whether these groups and another monitor's groups are at most `MAX_GROUPS`."""
        all_names = self._by_name.keys() | map(self._first_spelling, other._by_name)
        return len(all_names) <= MAX_GROUPS

    def merge(self, other: "GroupCodes") -> dict[int, int]:
        """Add another monitor's groups, and return the code here for each of its codes.

        The caller has checked `has_room_for`.
        """
        other._flush_backlog()
        new_codes = {}
        for name, their_group in other._by_name.items():
            group = self._find_or_add(name)
            assert group is not None
            group.settled._merge_unchecked(their_group.settled)
            group.latest = max(group.latest, their_group.latest)
            new_codes[their_group.code] = group.code
        self.former |= other.former
        return new_codes

    def copy(self) -> "GroupCodes":
        """Return a copy to read or store while events go on."""
        self._flush_backlog()
        duplicate = copy(self)
        duplicate._backlog = Backlog()
        duplicate._by_name = {
            name: _Group(
                code=group.code, settled=group.settled._copy_to_read(), latest=group.latest
            )
            for name, group in self._by_name.items()
        }
        duplicate._spellings = dict(self._spellings)
        duplicate.former = dict(self.former)
        return duplicate

    def store(self, monitor_node: Node) -> None:
        """Add each group's window to a checkpoint, under the key [name, code, latest time]."""
        self._flush_backlog()
        monitor_node.counters["former_groups"] = list(self.former)
        for name, group in self._by_name.items():
            key: Json = [name, group.code, group.latest]
            monitor_node.children.append(replace(to_node(group.settled), key=key))

    def restore(self, monitor_node: Node) -> None:
        """Read what `store` wrote."""
        self.former = dict.fromkeys(map(str, monitor_node.counters["former_groups"]))
        # The first child is the template, and the monitor's other parts have text for their keys.
        for child in monitor_node.children[1:]:
            match child.key:
                case str():
                    continue
                case [str(name), int(code), int(latest) | float(latest)]:
                    settled = from_node_as(WindowedPR, child)
                    self._empty._require_mergeable(settled)
                    self._by_name[name] = _Group(code=code, settled=settled, latest=float(latest))
                    self._spellings.setdefault(group_identity(name), name)
                case _:
                    raise ValueError("the key of a group is not valid")


def _as_batch(
    is_positive: Bools, scores: Floats, is_unlabelled: Bools, probabilities: Array | None
) -> Batch:
    """Return settled rows as the batch that a log of the same rows would give.

    `probabilities` has each row's chance of getting a label, if those chances are used.
    """
    is_labelled = ~is_unlabelled
    batch = check(is_positive[is_labelled], scores[is_labelled], None, LabelRule())
    if probabilities is not None:
        batch = batch._replace(extras={PROBABILITY: probabilities[is_labelled].astype(np.float64)})
    unlabelled_rows = np.flatnonzero(is_unlabelled)
    if not len(unlabelled_rows):
        return batch
    unlabelled = Batch(
        positive=np.zeros(len(unlabelled_rows), bool),
        scores=scores[unlabelled_rows],
        weights=None,
        totals=Totals(),
        kept=unlabelled_rows,
    )
    batch = batch._replace(kept=np.flatnonzero(is_labelled), unlabelled=unlabelled)
    return batch.skipping(len(unlabelled_rows))
