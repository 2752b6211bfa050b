"""Print the lowest version that pyproject.toml allows of each dependency, for pip to install.

torch is left out, as its older releases bring gigabytes of CUDA with them. So are Spark and Dask,
whose workers would have to be given the same versions.
"""

import tomllib
from itertools import chain
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = [
    requirements
    for name, requirements in project["optional-dependencies"].items()
    if name not in ("dask", "spark")
]
for requirement in chain(project["dependencies"], *extras):
    if ">=" in requirement and not requirement.startswith("torch>"):
        print(requirement.replace(">=", "=="))
print("pandas==2.2.2", "pytz", sep="\n")  # The tests use it, and its latest needs a later NumPy.
