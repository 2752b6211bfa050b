"""Replaying a log into an accumulator."""

from dataclasses import replace
from itertools import cycle
from typing import Any, Unpack

from streampr.accumulators.base import Accumulator
from streampr.accumulators.origin import NO_ORIGIN, Intake, Origin
from streampr.columns.classes import confirm
from streampr.columns.file_rows import RowsByFile
from streampr.engine.accumulate import accumulate
from streampr.engine.budget import Budget
from streampr.engine.events import joined_to_itself
from streampr.engine.nights import continued_intake, with_meaning
from streampr.engine.query import Query
from streampr.engine.reducers import ReadingOnly
from streampr.engine.resume import Resume
from streampr.engine.scan import Resumption, ScanCounts, scanning
from streampr.engine.shapes import require_fit, shape_of
from streampr.inputs.errors import listed
from streampr.notes import note
from streampr.options import LogOptions, with_options
from streampr.sources.log import Log


@with_options(LogOptions)
def replay(
    source: object, *, into: Accumulator | None = None, **options: Unpack[LogOptions]
) -> Any:
    """Stream a log's rows into an accumulator, a new exact one by default, and return that.

    With `by` or `every` the accumulator is a `GroupedPR`, and with `class_scores` a `MulticlassPR`
    or a `MultilabelPR`. Past `memory`, an exact one gives way to a `GridPR` from two passes, whose
    AP is still exact, or failing that to a `HistogramPR`.

    Args:
        source: A `Log`, or anything that one is made of. Only the columns that are named are read.
        into: The accumulator to add to. It never changes kind, and skips the files that it has
            already counted. On an `InputError` it is left as it was.
        **options: Any option of `Log`.

    >>> round(replay({"label": [1, 0, 1], "score": [0.9, 0.6, 0.3]}).curve().average_precision, 4)
    0.8333
    """
    query = joined_to_itself(Query(Log(source, **options)))
    return add_logs(query, into, Budget(is_kept=True))[0]


def add_logs(
    query: Query, into: Accumulator | None, budget: Budget
) -> tuple[Accumulator, ScanCounts]:
    """Add the rows that `into` has not yet counted, all of them or none. It may be None."""
    query.require_consistent()
    if into is None:
        return _first_night(query, budget)
    require_fit(query, into)
    query = query.with_labels_of(into.rule)
    if not into.traits.ordered:
        return into, _next_night(query, into, budget)
    with scanning(query, Resumption(totals=into.totals), ordered=True) as scan:
        empty, reader, _ = shape_of(scan, into, query.template())
        into.absorb(accumulate(scan, reader, empty, budget)[0], NO_ORIGIN)
    return into, scan.counts


def _first_night(query: Query, budget: Budget) -> tuple[Accumulator, ScanCounts]:
    """Read the logs into a new accumulator. Only one that is kept notes which files it has."""
    # A state that is to be saved needs its files' digests now. Another may never need them.
    resume = Resume(query, (), (), is_eager=budget.to_merge) if budget.is_kept else None
    with scanning(query.but(resume.partitions) if resume else query) as scan:
        empty, reader, guessed = shape_of(scan, None, query.template(budget.cuts))
        reader.rows_by_file = _rows_by_file(query) if resume else None
        pr, reader = accumulate(scan, reader, empty, replace(budget, limit=query.bytes))
    leaves = zip(cycle(pr.traits.classes), pr.leaves() if guessed else ())
    confirm(guessed, list({label for label, leaf in leaves if leaf.totals.positive_rows}))
    if resume and reader.rows_by_file:
        resume.is_repeated_pipe()
        resume.add(scan, reader.rows_by_file.files)
        pr.origin = replace(pr.origin, intakes=(_with_files(pr.origin.intakes[0], resume),))
    return pr, scan.counts


def _next_night(query: Query, history: Accumulator, budget: Budget) -> ScanCounts:
    """Add the logs' new rows, so that the history equals one run over its files, or raise."""
    intake = continued_intake(history, query, {})
    intakes = list(map(with_meaning, history.origin.intakes))
    alike = [each for each in intakes if each.terms == query.meaning]
    counted = [file for each in alike for file in each.files]
    resume = Resume(query, counted, intake.label_files if intake else (), is_eager=True)
    _require_same_labels(query, history, resume)

    night, counts = None, ScanCounts()
    if resume.partitions:
        resumption = Resumption(resume.counted_times, history.origin, history.totals)
        with scanning(query.but(resume.partitions), resumption) as scan:
            empty, reader, _ = shape_of(scan, history, query.template(budget.cuts))
            intake = continued_intake(history, query, scan.found)
            reader.rows_by_file = _rows_by_file(query)
            night, reader = accumulate(scan, reader, empty, budget)
        counts = scan.counts
        if resume.is_repeated_pipe():
            night, counts = None, ScanCounts()
        elif reader.rows_by_file:
            resume.add(scan, reader.rows_by_file.files)
    if night is None:
        night = history.empty()
        night.origin = Origin((query.intake(),))

    # The night's intake takes the place of the one that it continues, and all the files.
    tonight = _with_files(night.origin.intakes[0].continuing(intake), resume)
    others = [
        replace(each, files=()) if each in alike else each for each in intakes if each != intake
    ]
    earlier = replace(history.origin, intakes=tuple(others))
    earlier.require_apart(Origin((tonight,)), append=query.options["append"])
    history.origin.require_compatible(night.origin)
    origin = earlier.plus(replace(night.origin, intakes=(tonight,))).without_old_delays(
        query.waiting
    )
    _absorb(history, night, origin, query.options["unlabelled"])
    if resume.skipped:
        note(f"Skipped as already counted: {listed(sorted(resume.skipped))}.")
        counts = replace(counts, already_counted=len(resume.skipped))
    return counts


def _absorb(
    history: Accumulator, night: Accumulator, origin: Origin, unlabelled: str | None
) -> None:
    """Add a night, unless the rows without a label would then be in doubt."""
    if unlabelled in ("skip", "estimate"):
        origin = origin.with_option("unlabelled", unlabelled)
    if unlabelled != "skip" and (history.has_labelling or night.has_labelling):
        trial = history.copy()
        trial.absorb(night, origin)
        trial.require_usable_labels()
    history.absorb(night, origin)
    if unlabelled == "skip":
        history.drop_unlabelled()


def _require_same_labels(query: Query, history: Accumulator, resume: Resume) -> None:
    """Read again the counted files whose labels may have changed, and raise if they have."""
    files, uncounted = resume.to_relabel()
    if not files:
        return
    again = query.but(files, unmatched="skip" if query.options["id"] is not None else None)
    with scanning(again, Resumption(uncounted, history.origin, is_quiet=True)) as scan:
        _, reader, _ = shape_of(scan, history, query.template())
        reader.rows_by_file = _rows_by_file(query)
        rows_by_file = scan.run(ReadingOnly(reader)).reader.rows_by_file
    assert rows_by_file is not None
    resume.require_same_labels(list(uncounted), rows_by_file.files)


def _rows_by_file(query: Query) -> RowsByFile:
    return RowsByFile(query.zone, query.labels_may_change, bool(query.terms))


def _with_files(intake: Intake, resume: Resume) -> Intake:
    return replace(intake, files=resume.records, label_files=resume.label_files)
