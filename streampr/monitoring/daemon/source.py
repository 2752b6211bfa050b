"""A description of what `run_monitor` reads, for the monitor's page.

`run_monitor` hands the monitor a new `SourceStatus` after each read, and a snapshot carries it to
`render/`. It imports nothing else of this folder, so that a monitor does not load the readers.
"""

from dataclasses import dataclass
from typing import NamedTuple

from streampr.inputs.roles import Role


class InputStatus(NamedTuple):
    """One open input. Its times are epoch seconds by this machine's clock."""

    name: str
    opened_at: float
    last_line_at: float | None
    """When the input last brought a line, or None if it has brought none."""
    has_ended: bool


@dataclass(frozen=True)
class SourceStatus:
    """The inputs of a monitor, at one moment."""

    paths: tuple[str, ...]
    """The absolute paths or patterns that match files. A pipe has none."""
    inputs: tuple[InputStatus, ...]
    missing: tuple[str, ...]
    """The paths or patterns that match no file."""
    fields: dict[Role, str]
    """The name of the field for each role, such as the id and the score."""
    has_times: bool
    """Whether the events bring their own times."""
    groups_share_ids: bool
    """Whether it takes the group as well as the id to join a label to its prediction."""
