"""What every question does before and after its work: checking options, and writing files.

A *question* is a public function such as `evaluate` or `check`. Each has this shape:

    with asking(source, options, cannot_use) as question:
        ...  # Read the rows of `question.query`, and make a result.
        return question.answered(result, origin, counts)
"""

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
from streampr.engine.replay import resolve_query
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
    """Why the question has no use for it, as a sentence without its full stop."""

    def __post_init__(self) -> None:
        if self.option not in LOG_OPTIONS:
            raise TypeError(f"There is no option {self.option!r}.")

    @abstractmethod
    def report(self) -> None:
        """Tell a user who has given the option."""


class Refused(UnusableOption):
    """An option that is an error, since ignoring it would answer another question."""

    def report(self) -> None:
        raise InputError(f"{self.reason}.", f"Leave out `{self.option}=`.")


class WithoutEffect(UnusableOption):
    """A harmless option, which only gets a warning. A `Log` may have it for other questions."""

    def report(self) -> None:
        caution(f"{self.reason}, so `{self.option}=` has no effect.")


@dataclass(frozen=True)
class Question:
    """A question that is being answered."""

    query: Query
    """Which rows to read, and how."""
    outputs: Mapping[str, Destination | None]
    """Every file that the question is to write, by the argument that names it."""
    remarks: Remarks
    """The notes and warnings so far. The lists grow until the `with asking` block ends."""

    def answered(self, result: Answer, origin: Origin, counts: ScanCounts) -> Answer:
        """Write any table, plot and report, and return the result with its source and remarks.

        A note or a warning that is made after this call is not in the result.
        """
        result = replace(
            result,
            notes=tuple(self.remarks.notes),
            warnings=tuple(self.remarks.warnings),
            source=self.query.title,
            origin=origin,
            counts=counts,
        )
        files = Outputs.from_arguments(**self.outputs)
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
    **extra_outputs: Destination | None,
) -> Iterator[Question]:
    """Check the options and the paths to write, and collect remarks while the block runs.

    Args:
        source: What the question was asked of.
        options: The options of the log, and the outputs that every question has.
        cannot_use: The options of a log that this question has no use for.
        settles_columns: Whether to pass the query through `resolve_query`. It is False for a
            question that takes those steps itself, as `compare` does for each of several models.
        **extra_outputs: The files that only this question writes, by the name of their argument.
    """
    outputs = vars(Outputs.from_arguments(**options)) | extra_outputs
    output_names = declared(OutputOptions)
    log_options = {name: value for name, value in options.items() if name not in output_names}
    with collecting() as remarks, ExitStack() as stack:
        log = Log.of(source, log_options)
        for unusable in cannot_use:
            if unusable.option in log.given:
                unusable.report()
        query = Query(log)
        if settles_columns:
            query = resolve_query(query, stack)
        if any(path is not None for path in outputs.values()):
            check_outputs(outputs, query.files)
        yield Question(query=query, outputs=outputs, remarks=remarks)
