"""Several accumulators under keys, each a copy of one template."""

from collections.abc import Iterable, Iterator, MutableMapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered, as_template
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.saving import from_node
from streampr.curves.curve import Curve
from streampr.curves.sorting import order_of_codes
from streampr.inputs.batch import Batch, Totals
from streampr.inputs.keys import Key, as_key, key_from_json, key_to_json
from streampr.inputs.labels import Coded
from streampr.state.node import Node, require


class Container(Accumulator):
    """The base of the accumulators that are indexed by key. It merges and saves as they do."""

    def __init__(self, template: Buffered | None) -> None:
        self._template = as_template(ExactPR() if template is None else template)
        super().__init__(self._template._rule.pos_label, self._template._rule.ignore_label)

    def __getitem__(self, key: Key) -> Buffered:
        """Return the accumulator under a key. It goes on to see later updates."""
        with self._lock:
            return self._members[as_key(key)]

    def __contains__(self, key: Key) -> bool:
        return as_key(key) in self._members

    def __iter__(self) -> Iterator[Key]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self._members)

    def keys(self) -> list[Key]:
        return [key for key, _ in self.items()]

    def items(self) -> list[tuple[Key, Buffered]]:
        """Return each key with its accumulator."""
        with self._lock:
            return list(self._members.items())

    def total(self) -> Buffered:
        """Return a new accumulator of all the members' rows. `curve()` gives its curve."""
        with self._lock:
            return self._merged(self._members.values())

    def _merged(self, members: Iterable[Buffered]) -> Buffered:
        total = self._template._empty()
        for member in members:
            with member._lock:
                total._append(member)
        return total

    def _curve(self) -> Curve:
        return self.total().curve()

    def _settings(self) -> dict[str, Any]:
        return {"template": self._template}

    def _clear(self) -> None:
        self._members: MutableMapping[Key, Buffered] = {}

    def _member(self, key: Key) -> Buffered:
        if key not in self._members:
            self._members[key] = self._template._empty()
        return self._members[key]

    def _absorbs(self, other: Accumulator) -> bool:
        if not isinstance(other, Container) or other._kind != self._kind:
            return False
        return self._template._absorbs(other._template)

    def _check_mergeable(self, other: object) -> None:
        if isinstance(other, Container) and other._kind == self._kind:
            self._template._check_mergeable(other._template)
        super()._check_mergeable(other)

    def _absorb(self, other: "Container") -> None:
        for key, member in other._members.items():
            with member._lock:
                self._member(key)._append(member)

    def _store(self, node: Node) -> None:
        node.children.append(node.settings.pop("template")._to_node())
        for key, member in self._stored():
            node.children.append(replace(member._to_node(), key=key_to_json(key)))

    def _stored(self) -> Iterable[tuple[Key, Buffered]]:
        return self.items()

    @classmethod
    def _from_node(cls, node: Node) -> Self:
        settings = {**node.settings, "template": from_node(node.children[0])}
        return super()._from_node(replace(node, settings=settings))

    def _restore(self, node: Node) -> None:
        members = {key_from_json(child.key): from_node(child) for child in node.children[1:]}
        require(len(members) == len(node.children) - 1, "a key occurs twice")
        for member in members.values():
            alike = member._kind == self._template._kind
            require(
                alike and member._settings() == self._template._settings(), "its members differ"
            )
        self._members = members


def members_of(pr: Any) -> list[Any]:
    """Return a container's members, or any other accumulator alone."""
    return list(pr._members.values()) if isinstance(pr, Container) else [pr]


def with_template(pr: Accumulator, template: Buffered) -> Accumulator:
    """Return an exact accumulator's rows in `template`, or a container's in copies of that."""
    kind: Any = type(pr)
    twin = (
        kind(**pr._settings() | {"template": template}) if isinstance(pr, Container) else template
    )
    twin._append(pr)
    return twin


def split(batch: Batch, keys: Coded) -> Iterator[tuple[Key, Batch]]:
    """Yield each key that occurs with its rows, in their order."""
    count = len(keys.values)
    codes = keys.codes if batch.kept is None else keys.codes[batch.kept]
    order = order_of_codes(codes, count)
    positive, scores = batch.positive.take(order), batch.scores.take(order)
    weights = None if batch.weights is None else batch.weights.take(order)
    sizes = np.bincount(codes, minlength=count)
    columns = (
        np.cumsum(sizes),
        sizes,
        np.bincount(codes[batch.positive], minlength=count),
        (sizes if batch.kept is None else np.bincount(keys.codes, minlength=count)) - sizes,
        sizes if batch.weights is None else np.bincount(codes, batch.weights, count),
    )
    rows = zip(keys.values, *(column.tolist() for column in columns), strict=True)
    for key, end, size, positives, skipped, mass in rows:
        if size or skipped:
            label = batch.totals.negative_label if positives < size else None
            totals = Totals(positives, size - positives, skipped, mass, label)
            own = slice(end - size, end)
            own_weights = None if weights is None else weights[own]
            yield key, Batch(positive[own], scores[own], own_weights, totals, None)
