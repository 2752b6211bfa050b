"""What a scan has to know of the history that its rows are for, and the checks that need it."""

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
    origin: Origin = field(default_factory=Origin)
    totals: Totals = field(default_factory=Totals)
    """These two are of the rows that the state has. Checks apply to those and the new together."""
    is_kept: bool = False
    """Whether later nights may follow."""
    find_counted: Callable[[Ids], Ids] | None = None
    """Returns those of some ids that are in the counted files which this night does not read."""

    @property
    def has_nights(self) -> bool:
        return bool(self.origin.scan_records)

    @property
    def lacks_matching(self) -> bool:
        """Whether an earlier release kept it, which recorded only how many positives it had."""
        return self.origin.is_partial and not self.origin.matching.positives

    def cannot_explain(self, tonight: Unmatched) -> bool:
        """Whether more positives are unmatched tonight than the history can have counted."""
        if any(scan_record.is_filtered for scan_record in self.origin.scan_records):
            return False
        excess = tonight.unmatched[Verdict.POSITIVE] - self.totals.positive_rows
        return bool(excess > MOST_UNMATCHED * tonight.labels[Verdict.POSITIVE])

    def matching_with(self, tonight: Matching) -> Matching:
        """Return the matching of all nights, or raise if too many labels have come too late.

        Once enough positives are in doubt, they are looked for among the counted rows. That reads
        the ids of the counted files again, ever more seldom as the history grows.
        """
        matching = self.origin.matching.plus(tonight)
        doubtful = matching.unmatched - matching.searched
        are_few = matching.share_of(doubtful | matching.late) <= MOST_UNMATCHED
        if are_few or self.find_counted is None:
            return matching
        late = matching.late | self.find_counted(doubtful)
        if matching.share_of(late) > MOST_UNMATCHED:
            raise InputError(
                f"{matching.share_of(late):.1%} of the positives have come after the history "
                "counted their rows.",
                "Replay all the logs into a new state, with a `maturity=` that waits for them.",
            )
        return replace(matching, late=late, searched=matching.unmatched)
