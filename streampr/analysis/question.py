"""What every question does before and after its own work."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from streampr.accumulators.origin import Origin
from streampr.analysis.outputs import check_outputs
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
    outputs: dict[str, Any]
    remarks: Remarks

    def answered(self, result: Answer, origin: Origin, counts: ScanCounts) -> Answer:
        """Return the result with all that belongs to it, having written the files asked for."""
        notes, warnings = map(tuple, self.remarks)
        title = self.query.title
        result = replace(
            result, source=title, origin=origin, counts=counts, notes=notes, warnings=warnings
        )
        if table := self.outputs.get("table"):
            write_table(result.to_arrow(), table)
        if plot := self.outputs.get("plot"):
            result._view().write_plot(plot)
        if report := self.outputs.get("report"):
            result.to_html(report)
        return result


@contextmanager
def asking(
    source: object, options: QuestionOptions, **own: Destination | None
) -> Iterator[Question]:
    """Yield a question whose outputs, with those of its `own`, can be written and may be."""
    rest: Any = dict(options)
    outputs = {name: rest.pop(name, None) for name in declared(OutputOptions)} | own
    with collecting() as remarks:
        query = joined_to_itself(Query(Log(source, **rest)))
        if any(path is not None for path in outputs.values()):
            check_outputs(outputs, query.files)
        yield Question(query, outputs, remarks)
