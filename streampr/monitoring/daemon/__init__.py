"""The process around a monitor: its input, its checkpoints, and its metrics over HTTP."""
