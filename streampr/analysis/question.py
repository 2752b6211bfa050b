"""What every question does before and after its own work."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

from streampr.accumulators.origin import Origin
from streampr.analysis.outputs import Outputs, check_outputs
from streampr.analysis.result import Result
from streampr.analysis.tables import write_table
from streampr.engine.query import Query
from streampr.engine.replay import settled
from streampr.engine.scan import ScanCounts
from streampr.inputs.errors import InputError
from streampr.notes import Remarks, caution, collecting
from streampr.options import LOG_OPTIONS, Destination, OutputOptions, QuestionOptions, declared
from streampr.sources.log import Log

Answer = TypeVar("Answer", bound=Result)


@dataclass(frozen=True)
class UnusableOption(ABC):
    """An option of a log that a question has no use for."""

    option: str
    reason: str
    """Why not, as a sentence without its full stop."""

    def __post_init__(self) -> None:
        if self.option not in LOG_OPTIONS:
            raise TypeError(f"There is no option {self.option!r}.")

    @abstractmethod
    def report(self) -> None:
        """Tell a user who has given the option."""


class Refused(UnusableOption):
    """An option without which the answer would not be the one that was asked for."""

    def report(self) -> None:
        raise InputError(f"{self.reason}.", f"Leave out `{self.option}=`.")


class WithoutEffect(UnusableOption):
    """An option that a `Log` may have for the sake of other questions, and that does no harm."""

    def report(self) -> None:
        caution(f"{self.reason}, so `{self.option}=` has no effect.")


@dataclass(frozen=True)
class Question:
    query: Query
    outputs: Mapping[str, Destination | None]
    """Every file that the question is to write, by the argument that names it."""
    remarks: Remarks

    def answered(self, result: Answer, origin: Origin, counts: ScanCounts) -> Answer:
        """Return the result with all that belongs to it, having written the files asked for."""
        notes, warnings = map(tuple, self.remarks)
        title = self.query.title
        result = replace(
            result, source=title, origin=origin, counts=counts, notes=notes, warnings=warnings
        )
        files = Outputs.among(**self.outputs)
        if files.table:
            write_table(result.to_arrow(), files.table)
        if files.plot:
            result._view().write_plot(files.plot)
        if files.report:
            result.to_html(files.report)
        return result


@contextmanager
def asking(
    source: object,
    options: QuestionOptions,
    cannot_use: Sequence[UnusableOption] = (),
    *,
    settles_columns: bool = True,
    **own: Destination | None,
) -> Iterator[Question]:
    """Yield a question whose outputs can be written and may be.

    Args:
        source: What the question was asked of.
        options: Those of the log, and the outputs that every question has.
        cannot_use: The options of a log that this question has no use for.
        settles_columns: False for a question that does this itself, for each of several models.
        **own: The files that only this question writes.
    """
    outputs = vars(Outputs.among(**options)) | own
    of_log = {name: value for name, value in options.items() if name not in declared(OutputOptions)}
    with collecting() as remarks, ExitStack() as stack:
        log = Log.of(source, of_log)
        for unusable in cannot_use:
            if unusable.option in log.given:
                unusable.report()
        query = settled(Query(log), stack) if settles_columns else Query(log)
        if any(path is not None for path in outputs.values()):
            check_outputs(outputs, query.files)
        yield Question(query, outputs, remarks)
