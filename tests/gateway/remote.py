"""The SDK's own server over HTTP, on a thread of the test."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from tests.services import wait_until


@contextmanager
def served(app, port=0):
    """The address of an ASGI app."""
    web = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=0.1))
    with socket.create_server(("127.0.0.1", port)) as listener:
        url, thread = (
            f"http://127.0.0.1:{listener.getsockname()[1]}",
            threading.Thread(target=web.run, args=([listener],)),
        )
        thread.start()
        try:
            wait_until(lambda: web.started)
            yield url
        finally:
            web.should_exit = True
            thread.join()
