"""Which group's row an event is for, where several groups share an id.

A row's *owner* is a number for the group that its events name, or 0 if they name none. The first
group to use an id holds the id's own slot, which is where a label without a group goes. Each other
group gets a *further* slot, whose key is made of the id and the owner.
"""

from functools import lru_cache
from hashlib import blake2b

import numpy as np

from streampr.inputs.arrays import Array, Bools
from streampr.inputs.labels import Categorical
from streampr.monitoring.events import group_identity, name_parts

_BYTES = 7
"""So that an owner is a positive 64-bit integer."""


def owners_of(groups: Categorical[str], is_prediction: Bools) -> Array:
    """Return the owner that each event names. A label that lacks a part of the name has none."""
    owners = np.array([_owner(name) for name in groups.values], np.int64).take(groups.codes)
    is_partial = np.array([_is_partial(name) for name in groups.values], bool)
    if is_partial.any():
        owners[is_partial.take(groups.codes) & ~is_prediction] = 0
    return owners


@lru_cache(4096)
def _owner(name: str) -> int:
    if not name:
        return 0
    digest = blake2b(group_identity(name).encode(errors="surrogatepass"), digest_size=_BYTES)
    return int.from_bytes(digest.digest(), "little") + 1


@lru_cache(4096)
def _is_partial(name: str) -> bool:
    return bool(name) and "" in name_parts(name)
