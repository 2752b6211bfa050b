"""Labels that are in a log of their own, joined to the predictions by id."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.columns.ids import NO_ID, id_texts
from streampr.columns.rows import located
from streampr.columns.values import LETTERS, UNLABELLED, coded, is_no_label, meaning
from streampr.inputs.arrays import first
from streampr.inputs.errors import InputError, RowError, shown
from streampr.inputs.labels import as_unlabelled
from streampr.sources.partitions import Progress, Source, find_sources, read_pieces
from streampr.sources.pieces import Piece

_LOCATED_LABELS = 30


@dataclass
class Join:
    """Every id is held in memory, at 250 to 600 bytes."""

    sources: list[Source]
    id: str
    negative: bool
    counts: dict[str, int] = field(default_factory=dict)
    """What the last pass found, under the keys that `--json` prints."""

    @classmethod
    def of(cls, labels: object, id: str | int | None, unlabelled: str) -> Self | None:
        negative = as_unlabelled(unlabelled) == "negative"
        if labels is None and id is None and not negative:
            return None
        if labels is None or id is None:
            remedy = "Give both `labels=` and `id=`."
            raise InputError("A join takes a log of labels, and a column that both have.", remedy)
        return cls(find_sources(labels), str(id), negative)

    def pieces(
        self, sources: list[Source], wanted: Mapping[str, str | None], progress: Progress | None
    ) -> Iterator[Piece]:
        """Yield the predictions with their labels. Of an id's in one group, the first stands."""
        labels = _Labels(self.sources, {"id": self.id, "label": wanted["label"]})
        columns = {role: name for role, name in wanted.items() if role != "label"}
        texts = pa.array([*labels.texts, UNLABELLED], pa.string())
        met: dict[str, int] = {}
        used = np.zeros(len(labels.codes), bool)
        rows = matched = repeated = unlabelled = 0
        for piece in read_pieces(sources, columns | {"id": self.id}, progress):
            ids = _ids(piece)
            places = np.fromiter(map(labels.places.get, ids, repeat(-1)), np.intp, len(ids))
            numbers = range(rows, rows + len(ids))
            new = np.equal(list(map(met.setdefault, _within_groups(piece, ids), numbers)), numbers)
            codes = labels.codes[places]
            used[places] = True
            named = np.not_equal(np.array(ids, object), np.array(None))
            rows += len(ids)
            repeated += int(np.count_nonzero(named & ~new))
            new &= named
            matched += int(np.count_nonzero(new & (codes >= 0)))
            unlabelled += int(np.count_nonzero(new & (codes < 0)))
            (kept,) = np.nonzero(new if self.negative else new & (codes >= 0))
            yield labels.attached(piece, kept, texts.take(codes[kept] % len(texts)))
        self.counts = {
            "matched": matched,
            "unlabelled": unlabelled,
            "repeated_predictions": repeated,
            "unmatched_labels": int(np.count_nonzero(~used[:-1])),
            "repeated_labels": labels.repeated,
        }
        if met and labels.places and not self.counts["matched"]:
            raise InputError(
                f"No id is in both logs: the predictions have {shown(ids[0])}, "
                f"and the labels {shown(next(iter(labels.places)))}."
            )

    def remark(self) -> None:
        fate = "counted as negative" if self.negative else "skipped"
        words = {
            "unlabelled": f"Predictions without a label, {fate}",
            "unmatched_labels": "Labels without a prediction",
            "repeated_predictions": "Predictions that repeat an id, skipped",
        }
        if found := [f"{words[key]}: {self.counts[key]:,}." for key in words if self.counts[key]]:
            warnings.warn(" ".join(found), stacklevel=2)


class _Labels:
    def __init__(self, sources: list[Source], wanted: Mapping[str, str | None]) -> None:
        self.places: dict[str, int] = {}
        self.texts: list[str] = []
        """Each distinct label, as first spelt."""
        self.repeated = 0
        self._name = ""
        self._by_meaning: dict[object, int] = {}
        self._first_met: dict[str, tuple[Piece, int]] = {}
        self._codes: list[int] = []
        for piece in read_pieces(sources, wanted):
            with located(piece):
                self._take(piece)
        self.codes = np.array([*self._codes, -1], np.intp)
        """An index into `texts` for each place, and last the one for an id that has no label."""

    def _take(self, piece: Piece) -> None:
        self._name = piece.names["label"]
        values, indices = coded(piece.columns["label"], "label")
        known = [self._code(piece, value, indices == at) for at, value in enumerate(values)]
        codes = np.take(known, indices).tolist()
        for row, (key, code) in enumerate(zip(_ids(piece), codes, strict=True)):
            if code < 0 or key is None:
                continue
            place = self.places.setdefault(key, len(self._codes))
            if place == len(self._codes):
                self._codes.append(code)
            elif (earlier := self._codes[place]) == code:
                self.repeated += 1
            else:
                fault = f"conflicts with the label {shown(self.texts[earlier])} of id {shown(key)}"
                raise RowError("label", row, values[indices[row]], fault, "Keep one for each id.")

    def _code(self, piece: Piece, value: object, rows: Any) -> int:
        if is_no_label(value, piece.request.log):
            return -1
        code = self._by_meaning.setdefault(
            LETTERS.get(meant := meaning(value), meant), len(self.texts)
        )
        if code == len(self.texts):
            self.texts.append(str(value))
            if code < _LOCATED_LABELS:
                self._first_met[str(value)] = piece, first(rows)
        return code

    def attached(self, piece: Piece, kept: Any, labels: pa.Array) -> Piece:
        def origin(error: RowError) -> tuple[Piece, int] | None:
            return self._first_met.get(labels[error.row].as_py()) if error.role == "label" else None

        return replace(
            piece,
            columns={role: c.take(kept) for role, c in piece.columns.items()} | {"label": labels},
            names=piece.names | {"label": self._name},
            rows=len(kept),
            place=lambda row: piece.place(int(kept[row])),
            skipped=piece.rows - len(kept),
            origin=origin,
        )


def _ids(piece: Piece) -> list[Any]:
    """Return each row's id, or None if it has none and may be skipped."""
    ids = id_texts(piece.columns["id"])
    if ids.null_count and piece.request.log.missing != "skip":
        row = pc.index(ids.is_null(), True).as_py()
        remedy = 'Leave such rows out with `missing="skip"`.'
        raise piece.located(RowError("id", row, piece.columns["id"][row].as_py(), NO_ID, remedy))
    texts: list[Any] = ids.to_numpy(zero_copy_only=False).tolist()
    return texts


def _within_groups(piece: Piece, ids: list[str]) -> list[str]:
    """Return what tells predictions apart: two models may each have scored an id."""
    groups = [c.cast(pa.string()) for role, c in piece.columns.items() if role.startswith("group")]
    return (
        list(map(repr, zip(ids, *(g.to_pylist() for g in groups), strict=True))) if groups else ids
    )
