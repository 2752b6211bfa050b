"""What every question does before and after its own work."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

from streampr.accumulators.origin import Origin
from streampr.analysis.outputs import Outputs, check_outputs
from streampr.analysis.result import Result
from streampr.analysis.tables import write_table
from streampr.engine.events import joined_to_itself
from streampr.engine.query import Query
from streampr.engine.scan import ScanCounts
from streampr.notes import Remarks, collecting
from streampr.options import Destination, OutputOptions, QuestionOptions, declared
from streampr.sources.log import Log

Answer = TypeVar("Answer", bound=Result)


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
    source: object, options: QuestionOptions, **own: Destination | None
) -> Iterator[Question]:
    """Yield a question whose outputs, with those of its `own`, can be written and may be."""
    outputs = vars(Outputs.among(**options)) | own
    of_log = {name: value for name, value in options.items() if name not in declared(OutputOptions)}
    with collecting() as remarks:
        query = joined_to_itself(Query(Log.of(source, of_log)))
        if any(path is not None for path in outputs.values()):
            check_outputs(outputs, query.files)
        yield Question(query, outputs, remarks)
