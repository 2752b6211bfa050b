"""Sorted scores with the mass at each, and all that is computed from them.

These terms are used throughout the folder:

- The *mass* of some rows is their number or, with weights, their total weight.
- A threshold *flags* the rows that score at or above it. `tp` and `fp` are the positive and the
  negative mass that it flags, and `fn` and `tn` are the mass that it leaves.
- A *stored score* is the user's score times the curve's `sign`, which is -1 where lower scores are
  positive. So among stored scores, higher always means more likely positive.
- A *place* is an index into an array.
- A *table* holds many curves, numbered from 0. A *column* has a value for each of those curves, or
  for each of their points.

The rows are held by `Tally` (one sorted run), `Runs` (one class of one curve) and `RunsTable` (one
class of many curves). `CurveTable` computes every figure from two such tables, and `Curve` shows
users a table of one curve.
"""
