"""`eval` of the example log, beside importing what any reader of logs needs."""

from pathlib import Path

from measure import print_ratio, print_versions
from processes import race_processes

EVAL = "-m", "streampr", "eval", Path(__file__).parents[1] / "examples/breast_cancer.csv"
IMPORTS = "-c", "import numpy, pyarrow.compute, pyarrow.csv, pyarrow.parquet"

if __name__ == "__main__":
    print_versions("numpy", "pyarrow", "click")
    contenders = {"NumPy and pyarrow": IMPORTS, "eval": EVAL, "eval --json": (*EVAL, "--json")}
    bare, *ours = race_processes(contenders, rounds=20).values()
    for name, run in zip(["As text", "As JSON"], ours, strict=True):
        print_ratio(name, run.seconds / bare.seconds, at_most=1.8)
