"""Reading logs that are text: CSV and its kin, JSON Lines, and whole JSON documents.

`blocks.py` decodes a file into blocks of whole lines. `sources/files.py` then hands the blocks to
`delimited.py`, `jsonlines.py` or `documents.py`, which yield a `RawBatch` for each block.
"""
