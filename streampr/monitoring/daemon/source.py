"""What `run_monitor` reads, as a snapshot reports it."""

from dataclasses import dataclass
from typing import NamedTuple

from streampr.inputs.roles import Role


class InputStatus(NamedTuple):
    """One open input. Its times are epoch seconds by this machine's clock."""

    name: str
    opened_at: float
    heard_at: float | None
    """When it last brought a line, if it has brought any."""
    has_ended: bool


@dataclass(frozen=True)
class Source:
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
