"""Where pickles of release 0.1 look for `Log`."""

from streampr.sources.log import Log

__all__ = ["Log"]
