"""The compiled kernels. Where they cannot be built, streampr installs without them."""

import sysconfig

from setuptools import Extension, setup

kernels = Extension(
    "streampr.kernels.native",
    ["streampr/kernels/native.c"],
    depends=["streampr/kernels/loops.h", "streampr/kernels/ids.h"],
    extra_compile_args=["-O3"],
    optional=True,
    py_limited_api=True,
)
if sysconfig.get_config_var("Py_GIL_DISABLED"):
    # Free-threaded Python has no stable ABI, and loading the kernels would turn its GIL back on.
    setup()
else:
    setup(ext_modules=[kernels], options={"bdist_wheel": {"py_limited_api": "cp311"}})
