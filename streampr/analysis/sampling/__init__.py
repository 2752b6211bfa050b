"""`sample`: choosing the rows that are worth labelling.

docs/reference/missing-labels.md gives the method.

It is a stratified random sample. A *stratum* is the rows of one group or, with a second opinion,
the rows of one group that have one verdict. A row's *rank* is its place in its stratum, counted
from 1 at the highest score. Each stratum is cut into *bands* of ranks, and rows are drawn uniformly
within each band. `sample.py` runs the steps:

1. `Ranking` of `passes.py` reads the log, and sketches each stratum's ranks with `ranks.py`.
2. `plan.py` cuts the bands, and says how many labels each is to get.
3. `Drawing` of `passes.py` reads the log again, and draws the rows.

A log can have thousands of strata, so every step works on all of them at once, in flat arrays.
"""
