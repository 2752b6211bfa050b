"""Which label value each of several score columns belongs to."""

import logging
import re
from collections.abc import Sequence
from typing import Any

from streampr.inputs.errors import InputError, listed, shown
from streampr.logs.values import meaning, typed

_notes = logging.getLogger("streampr")


def classes_of(columns: Sequence[str], labels: Sequence[object]) -> list[Any]:
    """Return the columns' classes, by the first reading that covers some `labels` of the log.

    A column is named for its class, perhaps between a prefix and suffix that all share. Failing
    that, whole-number labels count the columns from 0.

    >>> classes_of(["p_cat", "p_cow"], ["cow"]), classes_of(["a", "b"], [1, 0])
    (['cat', 'cow'], [0, 1])
    """
    seen = set(map(meaning, labels))
    for names in (columns, _stripped(columns), [str(index) for index in range(len(columns))]):
        classes = list(map(typed, names))
        if len(meant := set(map(meaning, classes))) == len(columns) and seen <= meant:
            if names is not columns:
                pairs = (
                    f"{shown(a)} for label {shown(b)}"
                    for a, b in zip(columns, classes, strict=True)
                )
                _notes.info("Using column %s.", ", ".join(pairs))
            return classes
    raise InputError(
        f"The columns {listed(columns)} are not named for the labels {listed(labels)}.",
        "Pair every label with its column, as in `class_scores=cat=a,dog=b`, "
        "or leave one out with `ignore_label=`.",
    )


def _stripped(columns: Sequence[str]) -> list[str]:
    """Return names without the whole words and marks that all begin and end with."""
    words = [re.findall(r"[^\W\d_]+|\d+|.", column) for column in columns]
    for end in (0, -1):
        while all(len(parts) > 1 and parts[end] == words[0][end] for parts in words):
            for parts in words:
                del parts[end]
    return ["".join(parts) for parts in words]
