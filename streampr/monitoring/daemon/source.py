"""What `run_monitor` reads, as a snapshot reports it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    """The inputs of a monitor, at one moment."""

    patterns: tuple[str, ...]
    """The files or patterns as they were given. "-" is standard input."""
