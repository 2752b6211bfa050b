"""Serving a running monitor's metrics over HTTP."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from streampr.inputs.errors import InputError, shown
from streampr.monitoring.daemon.service import Service
from streampr.monitoring.monitor import Monitor


@contextmanager
def serving(listen: str, watched: Monitor, service: Service, confidence: float) -> Iterator[None]:
    try:
        from streampr.monitoring.daemon.metrics import MonitorCollector
    except ModuleNotFoundError:
        remedy = "Install it: pip install prometheus-client"
        raise InputError("--listen needs the Prometheus client.", remedy) from None
    from prometheus_client import CollectorRegistry, start_http_server
    from prometheus_client.core import CounterMetricFamily

    class Lines:
        def collect(self) -> Iterator[CounterMetricFamily]:
            yield CounterMetricFamily("streampr_lines", "Lines read.", service.lines)
            yield CounterMetricFamily("streampr_bad_lines", "Lines left out.", service.bad_lines)

    host, _, port = listen.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise InputError(f"--listen takes PORT or HOST:PORT, not {shown(listen)}.")
    host, registry = host.strip("[]") or "127.0.0.1", CollectorRegistry()
    registry.register(MonitorCollector(watched, confidence=confidence))
    registry.register(Lines())
    try:
        server, _ = start_http_server(int(port), host, registry)
    except OSError as error:
        raise InputError(f"Cannot listen on {shown(listen)}: {error.strerror}.") from None
    try:
        address = f"[{host}]" if ":" in host else host
        print(f"Serving http://{address}:{server.server_port}/metrics", file=sys.stderr)
        yield
    finally:
        server.shutdown()
        server.server_close()
