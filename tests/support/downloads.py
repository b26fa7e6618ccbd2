"""A web server whose downloads are jobs, so that the promises can watch work that a flow's own process does."""

import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.cloud import Cloud

PRICES = b"date,open,volume\n2024-01-02,10.5,100\n"


class Downloads(Cloud):
    """The query of a request holds an item's fields. Its job is cancelled when the client hangs up."""

    # Whether a request is a poll, and so gets the faults of reads after those of starts.
    is_polled = False

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.cloud = self
        self.url, self.env = f"http://127.0.0.1:{self._server.server_port}", {}
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *error):
        for job in self.jobs:
            job.finish()
        super().__exit__(*error)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        cloud = self.server.cloud
        with cloud.lock:
            faults = cloud.faults["start"] or (cloud.is_polled and cloud.faults["read"])
            fault = faults.popleft() if faults else None
            # There is no token here that could expire, so a 401 would not pass and is left out.
            if fault and fault.status != 401:
                return fault.status and self.begin(fault.status, headers=fault.headers)
            job = cloud.add_job(str(len(cloud.jobs)), dict(parse_qsl(urlsplit(self.path).query)))
        if job.error:
            return self.begin(403, job.error)
        with suppress(OSError):
            self.begin(200)
            self.wfile.write(PRICES)
            while job.active:
                self.wfile.write(b"\n")
                time.sleep(0.02)
        return job.cancel()

    def begin(self, status, reason=None, headers=()):
        self.send_response(status, reason)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *arguments):
        pass
