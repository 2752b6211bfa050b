"""Which group's row an event is for, where several groups share an id. `join.py` asks this.

A row's *owner* is a hash of the group that its events name, or `NO_OWNER` if they name no group.
The first group to use an id holds the id's *main* slot in the join table, which is where a label
without a group goes. Each other group gets a *further* slot, whose key is made of the id and the
owner. Unlike a group's code, its owner is the same in every monitor, and a label can have an owner
before its group has had a prediction.
"""

from functools import lru_cache
from hashlib import blake2b

import numpy as np

from streampr.inputs.arrays import Array, Bools
from streampr.inputs.labels import Categorical
from streampr.monitoring.events import NO_GROUP, group_identity, name_parts

NO_OWNER = 0
_DIGEST_BYTES = 7
"""With seven bytes, an owner is a positive 64-bit integer, and its sign is free to mark a slot."""
CACHED_NAMES = 4096
"""The size of a cache by group name. It holds all of a monitor's groups, in a few spellings."""


def owners_of(groups: Categorical[str], is_prediction: Bools) -> Array:
    """Return the owner that each event names. A label that lacks a part of the name has none."""
    owner_by_code = np.array([_owner_of(name) for name in groups.values], np.int64)
    owners = owner_by_code.take(groups.codes)
    is_partial_by_code = np.array([_is_partial(name) for name in groups.values], bool)
    if is_partial_by_code.any():
        owners[is_partial_by_code.take(groups.codes) & ~is_prediction] = NO_OWNER
    return owners


@lru_cache(CACHED_NAMES)
def _owner_of(name: str) -> int:
    """Return the owner for a group's name, which is the same for every spelling of the name."""
    if name == NO_GROUP:
        return NO_OWNER
    identity = group_identity(name).encode(errors="surrogatepass")
    digest = blake2b(identity, digest_size=_DIGEST_BYTES).digest()
    return int.from_bytes(digest, "little") + 1  # So that it is never `NO_OWNER`.


@lru_cache(CACHED_NAMES)
def _is_partial(name: str) -> bool:
    """Say whether a group's name has an empty part, as when an event lacks one `--by` field."""
    return name != NO_GROUP and "" in name_parts(name)
