"""A monitor's page, metrics and health over HTTP. Nothing that is served changes the monitor."""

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
from streampr.monitoring.daemon.latest import Latest
from streampr.monitoring.daemon.metrics import MonitorCollector
from streampr.monitoring.monitor import Monitor

_METRICS = "text/plain; version=0.0.4; charset=utf-8"
_LARGE = 1 << 16


@contextmanager
def serving(
    monitor: Monitor, listen: str, confidence: float, health: Callable[[], Health]
) -> Iterator[None]:
    host, _, port = listen.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise InputError(f"Cannot listen on {shown(listen)}.", "Give `listen=` PORT or HOST:PORT.")
    host = host.strip("[]") or "127.0.0.1"
    collector = MonitorCollector(monitor, confidence=confidence)
    metrics = Latest(lambda: generate_latest(collector))
    page = Latest(lambda: monitor.snapshot(confidence=confidence).to_html())

    class Handler(BaseHTTPRequestHandler):
        timeout = 60

        def do_GET(self) -> None:
            path = urlsplit(self.path).path
            if path == "/metrics":
                self._answer(metrics.get(), _METRICS)
            elif path == "/healthz":
                status = HTTPStatus.OK if (facts := health())["reading"] else HTTPStatus(503)
                self._answer(json.dumps(facts).encode(), "application/json", status)
            elif path == "/":
                self._answer(page.get().encode(), "text/html; charset=utf-8")
            else:
                self.send_error(HTTPStatus.NOT_FOUND)

        def _answer(self, body: bytes, kind: str, status: HTTPStatus = HTTPStatus.OK) -> None:
            self.send_response(status)
            if len(body) > _LARGE and "gzip" in self.headers.get("Accept-Encoding", ""):
                body = gzip.compress(body, 1)
                self.send_header("Content-Encoding", "gzip")
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            with suppress(ConnectionError):
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """Requests are not worth a line each."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, int(port)), Handler)
    except OSError as error:
        raise InputError(f"Cannot listen on {shown(listen)}: {error.strerror}.") from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"[{host}]" if ":" in host else host
        logging.getLogger("streampr").info(
            "Serving http://%s:%d/ and /metrics", address, server.server_port
        )
        try:
            yield
        finally:
            server.shutdown()
