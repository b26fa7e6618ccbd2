"""What the stand-ins for cloud services share: HTTPS on loopback, faults on demand, and a record of runs."""

import json
import re
import ssl
import sys
import tempfile
import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import trustme

from slotwise.testing import Fault

__all__ = ["Cloud", "Fault", "Job", "Reply", "Request", "authority", "route"]

_FOLDER = tempfile.TemporaryDirectory(prefix="slotwise-ca-")


@cache
def authority():
    """One certificate authority for this process, and the file that REQUESTS_CA_BUNDLE should name."""
    ca, bundle = trustme.CA(), Path(_FOLDER.name, "ca.pem")
    ca.cert_pem.write_to_path(bundle)
    return ca, str(bundle)


class Reply(Exception):
    """Raise it in a route to answer with an error."""

    def __init__(self, status, body=None, headers=None):
        self.status, self.body, self.headers = status, body, headers or {}


@dataclass
class Request:
    query: dict
    headers: object
    data: bytes

    @property
    def json(self):
        return json.loads(self.data or "{}")


@dataclass
class Job:
    """One remote run, as the service sees it. `seconds` may be infinite: it then waits for `finish`."""

    id: str
    parameters: dict
    seconds: float
    error: str | None = None
    start: float = field(default_factory=time.time)
    cancelled: bool = False

    @property
    def name(self):
        return self.parameters.get("name")

    @property
    def end(self):
        return self.start + self.seconds

    @property
    def active(self):
        return time.time() < self.end

    @property
    def succeeded(self):
        return not (self.active or self.cancelled or self.error)

    def finish(self):
        self.seconds = min(self.seconds, time.time() - self.start)

    def cancel(self):
        self.cancelled = self.cancelled or self.active
        self.finish()


def route(method, pattern, kind, public=False):
    """Serve a path with this method. `kind` is the name under which it is counted and given faults."""

    def mark(function):
        function.route = (method, re.compile(pattern, re.I), kind, public)
        return function

    return mark


class Cloud:
    """Subclasses add routes. The kinds `start`, `read`, `list` and `cancel` mean the same in all of them.

    A job takes the parameter `seconds` to end, and fails its first `fail` attempts.
    """

    def __init__(self):
        self.jobs = []
        self.calls = defaultdict(int)
        self.faults = defaultdict(deque)
        # Called with each request's kind; may return a Fault.
        self.chaos = lambda kind: None
        self.tokens = set()
        # Seconds by name, for jobs whose parameters do not say.
        self.durations = {}
        self.lock = threading.RLock()
        self._tries = defaultdict(int)
        self._routes = [
            (*f.route, f) for name in dir(type(self)) if hasattr(f := getattr(type(self), name), "route")
        ]

    def __enter__(self):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority()[0].issue_cert("127.0.0.1").configure_cert(context)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.cloud = self
        self._server.socket = context.wrap_socket(
            self._server.socket, server_side=True, do_handshake_on_connect=False
        )
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"https://{self.host}"
        self.env = {"REQUESTS_CA_BUNDLE": authority()[1]}
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def error(self, status, code, message, headers=None):
        """A Reply in the service's own shape of error."""
        raise NotImplementedError

    def fail(self, kind, *faults):
        self.faults[kind].extend(faults)

    def add_job(self, job_id, parameters, kind=Job, **fields):
        name = parameters.get("name")
        self._tries[name] += 1
        error = f"boom in {name}" if self._tries[name] <= int(parameters.get("fail") or 0) else None
        self.jobs.append(
            kind(
                job_id,
                parameters,
                float(parameters.get("seconds") or self.durations.get(name, 0)),
                error,
                **fields,
            )
        )
        return self.jobs[-1]

    def answer(self, method, target, headers, data):
        """The Reply to a request, or None to drop the connection."""
        address = urlsplit(target)
        for verb, pattern, kind, public, function in self._routes:  # noqa: B007
            if verb == method and (match := pattern.fullmatch(address.path)):
                break
        else:
            return self.error(404, "NotFound", f"No route for {method} {address.path}")
        with self.lock:
            self.calls[kind] += 1
            fault = self.faults[kind].popleft() if self.faults[kind] else self.chaos(kind)
            if not public and headers.get("Authorization", "").removeprefix("Bearer ") not in self.tokens:
                return self.error(401, "ExpiredAuthenticationToken", "The token is not valid.")
            reply = None
            if not fault or fault.after:
                request = Request(dict(parse_qsl(address.query)), headers, data)
                try:
                    reply = Reply(200, function(self, request, *map(unquote, match.groups())))
                except Reply as error:
                    reply = error
        if not fault:
            return reply
        if fault.until:
            fault.until.wait(300)
        return fault.status and self.error(fault.status, "InjectedFault", "Try again later.", fault.headers)


def _json_of(body):
    """A decimal is written as a number, with all its digits."""
    text = json.dumps(body, default=lambda number: f"<decimal {number:f}>")
    return re.sub(r'"<decimal ([-\d.]+)>"', r"\1", text).encode()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        # Killed clients are part of the tests.
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        data = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        # A client can be killed between its headers and its body.
        reply = len(data) == length and self.server.cloud.answer(self.command, self.path, self.headers, data)
        if not reply:
            self.close_connection = True
            return
        body = reply.body if isinstance(reply.body, bytes) else _json_of(reply.body or {})
        self.send_response(reply.status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **reply.headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def log_message(self, *arguments):
        pass
