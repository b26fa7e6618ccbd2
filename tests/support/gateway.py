"""A gateway on loopback in front of a test's Prefect server, which can refuse a request or hold it back."""

import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


class Gateway(ThreadingTCPServer):
    """It stays up until the process ends, because Prefect sends its logs and events there until then."""

    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.behind, self.url = urlsplit(url).port, f"http://127.0.0.1:{self.server_address[1]}/api"
        # It is given a request's first line, and returns the status to answer with, or None to pass it on.
        self.rule = lambda line: None
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Connection(BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.behind)) as server:
            threading.Thread(target=self._pass_replies, args=[server], daemon=True).start()
            refusal = None
            while data := self.request.recv(65536):
                line = data.partition(b"\r\n")[0].decode("latin-1")
                if line.endswith(" HTTP/1.1") and (refusal := self.server.rule(line)):
                    reply = (
                        f"HTTP/1.1 {refusal} Refused\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{{}}"
                    )
                    self.request.sendall(reply.encode())
                if not refusal:
                    server.sendall(data)

    def _pass_replies(self, server):
        with suppress(OSError):
            while data := server.recv(65536):
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)
