"""Tables: folders of data files with a *record* that says which files and rows are *live*.

Such a folder also holds deleted rows and failed writes, so reading all its files would count rows
that are not in the table. `finder.py` finds the table that a file lies in, `formats.py` lists the
formats, and `delta.py`, `iceberg.py` and `spark_sink.py` each read one kind of record.
"""
