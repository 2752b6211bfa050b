"""`diagnose`: finding since when, and in which slice of the rows, AP has changed.

docs/reference/diagnosis.md explains the method, and `diagnose.py` runs its steps:

1. `census.py` reads the log for its overall curve, its periods and the values of its columns.
2. `coded.py` reads the log again, and keeps each row as a few small numbers.
3. `weak.py` finds the slices that the model ranks worse than the rest, over the whole log.
4. `causes.py` finds one change after another. Each round sums the rows (`sums.py`), tests every
   slice (`evidence.py`), picks the strongest (`search.py`) and takes it out of the rows.
5. `effects.py` works out what each change did to AP, and `changes.py` describes it to the user.

The files share these terms:

slice
    The rows that have one value, or one range of values, in each of a few columns. The *rest* of a
    slice is all other rows. Slice number 0 names no column, and so has all rows.
cell
    A bin of scores, from `curves/cells.py`.
mass
    The number of some rows, or their total weight.
unit
    Rows that are not independent, such as those of one user. A hash of its id puts each unit in
    one of a fixed number of *buckets*, and the buckets are independent.
influence
    A row's part in AP. To first order, and at a fixed prevalence, AP changes by as much as the mean
    influence of the positives does, plus as much as the mean influence of the negatives does.
start
    The first period that has a change. Any period but the first can be a start, so on an axis of
    starts, index i stands for period i + 1.
stretch
    The periods from one change in a slice to its next change, or to either end of the log.
"""
