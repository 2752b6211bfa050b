"""The few loops that the time goes to: compiled if they could be built, and otherwise in NumPy."""

import os
from contextlib import suppress
from importlib import import_module

from streampr.kernels import plain, plain_ids

loops = plain
id_loops = plain_ids
"""The modules in use. `STREAMPR_KERNELS=numpy` keeps to the plain ones."""
if os.environ.get("STREAMPR_KERNELS", "").lower() != "numpy":
    with suppress(ModuleNotFoundError):
        loops = id_loops = import_module("streampr.kernels.native")

IS_COMPILED = loops is not plain
