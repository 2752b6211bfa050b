"""The scan that runs under every command, what it feeds, and where it runs.

Start with `query.py`, which parses a log's options, and `scan.py`, which reads the log into a
reducer of `reducers.py`. `job.py` has the steps that each batch takes on the way.
"""
