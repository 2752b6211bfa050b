"""Sorted runs in a saved state: up to three arrays, whose names begin with the same prefix."""

import numpy as np

from streampr.curves.runs import Runs
from streampr.curves.tally import Tally
from streampr.state.node import Node, require


def store_runs(node: Node, prefix: str, runs: Runs) -> None:
    """Put runs into a node, as a single tally."""
    tally = runs.whole().compacted()
    node.arrays[f"{prefix}_scores"] = tally.scores
    if tally.mass is not None:
        node.arrays[f"{prefix}_mass"] = tally.mass
    if tally.is_weighted:
        node.arrays[f"{prefix}_squares"] = tally.squared()


def read_tally(node: Node, prefix: str) -> Tally:
    """Return the tally that `store_runs` wrote, or raise a ValueError if it is impossible."""
    scores = node.arrays[f"{prefix}_scores"]
    require(scores.dtype.kind == "f" and not np.isnan(scores).any(), "a score is not a number")
    require(np.all(scores[:-1] <= scores[1:]), "its scores are out of order")
    mass = node.masses(f"{prefix}_mass", len(scores))
    squares = node.masses(f"{prefix}_squares", len(scores))
    if mass is None:
        require(squares is None, "it has squared weights and no weights")
    else:
        # No entry can exceed the total mass. The factor leaves room for rounding.
        require(mass.all() and mass.max(initial=0) <= 2 * node.counters["mass"], "a mass is wrong")
        require(squares is not None or not np.any(mass % 1), "a count is not a whole number")
    return Tally(scores, mass, squares)
