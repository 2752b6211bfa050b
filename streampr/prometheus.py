"""A `Monitor`'s figures as Prometheus metrics.

This is the public name of the collector, for a program that serves its own metrics. It needs the
extra "prometheus".
"""

from streampr.monitoring.daemon.metrics import MonitorCollector

__all__ = ["MonitorCollector"]
