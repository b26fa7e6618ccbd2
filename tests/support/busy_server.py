"""A proxy on loopback that makes a Prefect server look busy."""

import random
import select
import socket
import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


@contextmanager
def busy(api_url, share):
    """Yields the proxy. It answers 503 to that share of the requests, and lists the paths of those in `refused`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as proxy:
        proxy.socket.listen(256)
        proxy.target, proxy.share, proxy.refused = urlsplit(api_url), share, []
        # A regular pattern would refuse the same step of a repeated series of requests every time.
        proxy.dice = random.Random(0)
        proxy.url = f"http://127.0.0.1:{proxy.server_port}{proxy.target.path}"
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Upgrade"]:
            return self.tunnel()
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.dice.random() < self.server.share:
            self.server.refused.append(self.path)
            return self.send_error(503)
        with closing(HTTPConnection(self.server.target.netloc)) as server:
            server.request(self.command, self.path, data, dict(self.headers))
            reply = server.getresponse()
            self.send_response(reply.status)
            for name in {"Content-Type", "Content-Encoding", "Location"}:
                if value := reply.getheader(name):
                    self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(reply.read())

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def tunnel(self):
        """Prefect sends its events through a WebSocket."""
        target = self.server.target
        with socket.create_connection((target.hostname, target.port)) as server, suppress(OSError):
            head = [self.requestline, *(f"{name}: {value}" for name, value in self.headers.items()), "", ""]
            server.sendall("\r\n".join(head).encode())
            other = {server: self.connection, self.connection: server}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(2**16):
                other[ready].sendall(data)

    def log_message(self, *arguments):
        pass
