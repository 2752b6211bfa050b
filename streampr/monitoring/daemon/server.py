"""Serving a monitor's page, its metrics and its health over HTTP.

`run_monitor` imports this only for `listen=`, since it needs the Prometheus client. Nothing that is
served changes the monitor.
"""

import gzip
import json
import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from prometheus_client import generate_latest

from streampr.inputs.errors import InputError, shown
from streampr.monitoring.daemon.inputs import Health
from streampr.monitoring.daemon.latest import LatestValue
from streampr.monitoring.daemon.metrics import MonitorCollector
from streampr.monitoring.monitor import Monitor

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
"""The content type of Prometheus's text format."""
_DEFAULT_HOST = "127.0.0.1"
"""Only this machine can connect by default, as nothing that is served asks for a password."""
_HIGHEST_PORT = 65535
_GZIP_ABOVE_BYTES = 1 << 16
"""A smaller answer is sent as it is, since compressing it would save little."""
_GZIP_LEVEL = 1
"""The fastest level, since the server shares its process with the reading of events."""
_CLIENT_TIMEOUT_SECONDS = 60
"""How long a client that sends or takes nothing may hold on to a thread."""
_logger = logging.getLogger("streampr")


class _IPv6Server(ThreadingHTTPServer):
    address_family = socket.AF_INET6


@contextmanager
def serving(
    monitor: Monitor, listen: str, confidence: float, health: Callable[[], Health]
) -> Iterator[None]:
    """Serve a monitor from other threads, for as long as the block runs.

    Args:
        monitor: The monitor to read.
        listen: "PORT" or "HOST:PORT". Port 0 takes a free port, which is logged.
        confidence: The level of the intervals.
        health: Returns what /healthz reports.
    """
    host, port = _parse_address(listen)
    is_ipv6 = ":" in host
    server_class = _IPv6Server if is_ipv6 else ThreadingHTTPServer
    handler_class = _make_handler_class(monitor, confidence, health)
    try:
        server = server_class((host, port), handler_class)
    except OSError as error:
        cause = f"Cannot listen on {shown(listen)}: {error.strerror}."
        raise InputError(cause, "Give `listen=` another port or host.") from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host_in_url = f"[{host}]" if is_ipv6 else host
        _logger.info("Serving http://%s:%d/ and /metrics", host_in_url, server.server_port)
        try:
            yield
        finally:
            server.shutdown()


def _parse_address(listen: str) -> tuple[str, int]:
    """Return the host and the port.

    >>> _parse_address("9100"), _parse_address("[::1]:9100")
    (('127.0.0.1', 9100), ('::1', 9100))
    """
    host, _, port = listen.rpartition(":")
    if not port.isdecimal() or int(port) > _HIGHEST_PORT:
        raise InputError(f"Cannot listen on {shown(listen)}.", "Give `listen=` PORT or HOST:PORT.")
    return host.strip("[]") or _DEFAULT_HOST, int(port)


def _make_handler_class(
    monitor: Monitor, confidence: float, health: Callable[[], Health]
) -> type[BaseHTTPRequestHandler]:
    """Return the class that answers requests. The server makes an instance for each connection."""
    collector = MonitorCollector(monitor, confidence=confidence)
    metrics = LatestValue(lambda: generate_latest(collector))
    page = LatestValue(lambda: monitor.snapshot(confidence=confidence).to_html())

    class Handler(BaseHTTPRequestHandler):
        timeout = _CLIENT_TIMEOUT_SECONDS

        def do_GET(self) -> None:
            path = urlsplit(self.path).path
            if path == "/metrics":
                self._answer(metrics.get(), _METRICS_TYPE)
            elif path == "/healthz":
                report = health()
                status = HTTPStatus.OK if report["reading"] else HTTPStatus.SERVICE_UNAVAILABLE
                self._answer(json.dumps(report).encode(), "application/json", status)
            elif path == "/":
                self._answer(page.get().encode(), "text/html; charset=utf-8")
            else:
                self.send_error(HTTPStatus.NOT_FOUND)

        def _answer(
            self, body: bytes, content_type: str, status: HTTPStatus = HTTPStatus.OK
        ) -> None:
            self.send_response(status)
            accepts_gzip = "gzip" in self.headers.get("Accept-Encoding", "")
            if accepts_gzip and len(body) > _GZIP_ABOVE_BYTES:
                body = gzip.compress(body, _GZIP_LEVEL)
                self.send_header("Content-Encoding", "gzip")
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            with suppress(ConnectionError):  # The client has given up waiting.
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """Log nothing, as requests are not worth a line each."""

    return Handler
