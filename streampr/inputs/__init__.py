"""Turns what users give into checked values, or into an error that says why not.

`check` (batch.py) makes a `Batch` of labels and scores in any container. The other modules each
parse one kind of value, such as keys, times or a log's options. All need only NumPy at import.
"""
