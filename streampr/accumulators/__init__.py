"""Accumulators take batches of (label, score) rows and give the current curve.

Start with `base.py`, which has the life cycle that all of them share. The classes are:

    Accumulator                                     base.py
        Binary: one curve                           base.py
            Buffered: sorts its rows, and merges    buffered.py
                ExactPR                             exact.py
                Binned: HistogramPR, GridPR         binned.py
            RollingPR                               rolling.py
        Container: a curve for each key             container.py
            GroupedPR                               grouped.py
            PerClass: MulticlassPR, MultilabelPR    classes.py
            WindowedPR                              windowed.py

The *mass* of some rows is their number or, if they have weights, their total weight.
"""
