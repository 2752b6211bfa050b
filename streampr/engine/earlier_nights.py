"""What a scan has to know of the history that its rows are added to.

The checks of `scan.py` and `join.py` apply to the history's rows and the new rows together.
`nights.py` says what a history and a night are.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from streampr.accumulators.matching import Ids, Matching
from streampr.accumulators.origin import Origin
from streampr.engine.unmatched import MOST_UNMATCHED, Unmatched
from streampr.inputs.batch import Totals
from streampr.inputs.errors import InputError
from streampr.inputs.labels import Verdict


@dataclass(frozen=True)
class EarlierNights:
    """The rows that a history already has. The defaults stand for a history without any."""

    origin: Origin = field(default_factory=Origin)
    totals: Totals = field(default_factory=Totals)
    is_kept: bool = False
    """Whether later nights may follow."""
    find_counted: Callable[[Ids], Ids] | None = None
    """Takes some ids, and returns the ids that are in counted files which tonight does not read."""

    @property
    def has_nights(self) -> bool:
        """Whether a log has been read into the history before."""
        return bool(self.origin.scan_records)

    @property
    def lacks_matching(self) -> bool:
        """Whether the history is from an earlier release, which kept no sample of its positives."""
        return self.origin.is_partial and not self.origin.matching.positives

    def has_fewer_positives_than(self, tonight: Unmatched) -> bool:
        """Say whether notably more positives are unmatched tonight than the history has counted."""
        # A filtered history has met more positives than it has counted, so its total is no limit.
        if any(scan_record.is_filtered for scan_record in self.origin.scan_records):
            return False
        excess = tonight.unmatched_counts[Verdict.POSITIVE] - self.totals.positive_rows
        return bool(excess > MOST_UNMATCHED * tonight.label_counts[Verdict.POSITIVE])

    def matching_with(self, tonight: Matching) -> Matching:
        """Return the matching of all nights, or raise if too many labels have come too late.

        An unmatched positive is late if its row has already been counted. Finding that out reads
        the ids of the counted files again, so it is put off until the positives that may be late
        are more than `MOST_UNMATCHED` of all. That happens ever more seldom as the history grows.
        """
        matching = self.origin.matching.plus(tonight)
        unsearched = matching.unmatched - matching.searched
        most_late_share = matching.share_of(unsearched | matching.late)
        if most_late_share <= MOST_UNMATCHED or self.find_counted is None:
            return matching
        late = matching.late | self.find_counted(unsearched)
        late_share = matching.share_of(late)
        if late_share > MOST_UNMATCHED:
            raise InputError(
                f"{late_share:.1%} of the positives have come after the history "
                "counted their rows.",
                "Replay all the logs into a new state, with a `maturity=` that waits for them.",
            )
        return replace(matching, late=late, searched=matching.unmatched)
