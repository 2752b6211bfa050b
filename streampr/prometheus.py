"""A `Monitor`'s figures as Prometheus metrics."""

from streampr.monitoring.daemon.metrics import MonitorCollector

__all__ = ["MonitorCollector"]
