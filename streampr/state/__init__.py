"""The saved form of an accumulator or a monitor. docs/reference/state-format.md describes the file.

A state is a tree of `Node` objects (node.py). arrow.py writes such a tree as a file and reads it
back, stamp.py guards the file against damage, and legacy.py upgrades the trees of older formats.
"""
