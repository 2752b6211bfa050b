"""Where a log's labels come from. Each type has only the options that can go with it."""

from dataclasses import dataclass
from typing import ClassVar

from streampr.inputs.errors import InputError
from streampr.options import UnmatchedAs


@dataclass(frozen=True)
class LabelsInLog:
    """The labels are in the same log as the scores.

    The id and `unmatched` are for a log of events, which has to be joined to itself.
    """

    id: tuple[str, ...]
    unmatched: UnmatchedAs | None


@dataclass(frozen=True)
class LabelsById:
    """The labels are in a log of their own, and are joined by id."""

    log: object
    id: tuple[str, ...]
    """Each column of the id, as one name or as "ours=theirs"."""
    unmatched: UnmatchedAs | None


@dataclass(frozen=True)
class LabelsByPosition:
    """The labels are in a log of their own, in the order of the predictions."""

    log: object
    id: ClassVar[tuple[str, ...]] = ()
    unmatched: ClassVar[None] = None


@dataclass(frozen=True)
class ListedPositives:
    """A log lists the ids of the positives, and every other row is a negative."""

    log: object
    id: tuple[str, ...]
    unmatched: UnmatchedAs | None


LabelSource = LabelsInLog | LabelsById | LabelsByPosition | ListedPositives


def label_source(
    by_position: bool,
    labels: object = None,
    positives: object = None,
    id: tuple[str, ...] = (),
    unmatched: UnmatchedAs | None = None,
) -> LabelSource:
    """Return the source that these options describe, or raise if they describe none."""
    if labels is not None and positives is not None:
        raise InputError("There are two logs of labels.", "Give `labels=` or `positives=`.")
    if labels is None and positives is None:
        if by_position:
            raise half_a_join()
        return LabelsInLog(id, unmatched)
    if not id and not by_position:
        raise half_a_join(has_positives=positives is not None)
    if not by_position and positives is not None:
        return ListedPositives(positives, id, unmatched)
    if not by_position:
        return LabelsById(labels, id, unmatched)
    if id or positives is not None:
        raise InputError(
            "A join by position takes a label for every row, and no id.",
            "Give `labels=` with either `by_position=True` or `id=`.",
        )
    if unmatched is not None:
        raise nothing_to_match()
    return LabelsByPosition(labels)


def half_a_join(*, has_positives: bool = False) -> InputError:
    """Return the error about a log of labels without an id, or an id without such a log."""
    cause = "A join takes a log of labels, and a column that both have."
    if has_positives:
        return InputError(cause, "Give both `positives=` and `id=`.")
    return InputError(
        cause,
        "Give both `labels=` and `id=`. If the rows are in one order, `by_position=True` takes the "
        "place of an id.",
    )


def nothing_to_match() -> InputError:
    """Return the error about `unmatched` without a join by id."""
    cause = "Only a join by id can have positives that match no prediction."
    return InputError(cause, "Leave out `unmatched=`.")
