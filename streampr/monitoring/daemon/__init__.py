"""The process around a monitor: its input, its checkpoints, and its metrics over HTTP.

`run_monitor` in `service.py` runs the loop. An event passes through these files on its way:

- `feeds.py` reads whole lines from a pipe, and `rotation.py` from a log that may be rotated.
- `lines.py` parses the lines as events, with the fields that `fields.py` finds.
- `inputs.py` merges the events of several logs by time.

`tracking.py` decides which files there are to read, with the help of `listing.py`, `names.py`,
`holders.py` and `files.py`. `server.py` serves the monitor's page, and the metrics of `metrics.py`.
"""
