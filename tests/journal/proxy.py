"""A TCP proxy on loopback that loses a chosen statement, or its answer."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    plan = None
    cuts = 0

    def cut(self, words, lands, skip=0):
        """Hang up at the next message that holds `words`: the server's answer if it `lands`, or else the request."""
        self.plan = (words, lands)
        self.skip = skip

    def strikes(self, data, from_server):
        if not self.plan or self.plan[1] != from_server or self.plan[0] not in data:
            return False
        self.skip -= 1
        if self.skip < 0:
            self.plan = None
            self.cuts += 1
        return self.skip < 0


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream:
            while True:
                for source in select.select([self.request, upstream], [], [])[0]:
                    data = source.recv(65536)
                    if not data or self.server.strikes(data, source is upstream):
                        return
                    (self.request if source is upstream else upstream).sendall(data)


@contextmanager
def proxied(url, port):
    """A proxy before the server of `url`, which listens on `port`. Its `url` leads through it."""
    with Proxy(("127.0.0.1", 0), Relay) as proxy:
        proxy.upstream = port
        proxy.url = url.replace(f":{port}/", f":{proxy.server_address[1]}/") + "?sslmode=disable"
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
