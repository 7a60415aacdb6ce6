import json
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from textwrap import dedent
from types import SimpleNamespace

import pytest

import waystate
from waystate.config import load_config


@pytest.fixture
def written(tmp_path):
    """Writes YAML text, bytes, or a dict as JSON, and gives the path."""

    def write(content, name="flow.yaml"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(content, indent=1) if isinstance(content, dict) else content
        path.write_bytes(dedent(text).lstrip("\n").encode() if isinstance(text, str) else text)
        return path

    return write


@pytest.fixture
def problems(written, tmp_path):
    """The errors that loading some content gives."""

    def load(content):
        with pytest.raises(waystate.DefinitionError) as caught:
            load_config(written(content))
        return [problem.replace(f"{tmp_path}/", "") for problem in caught.value.problems]

    return load


@pytest.fixture
def running(written, tmp_path):
    """A runtime for some content. All of a test's runtimes share one store."""
    with ExitStack() as stack:

        def run(content, **options):
            config = load_config(written(content))
            stack.callback(config.close)
            return stack.enter_context(waystate.Runtime(tmp_path / "runs.db", config.workflows, **options))

        yield run


@pytest.fixture
def api():
    """A local HTTP server. It gives `answers` in turn, then 200; an answer may be a function of the handler."""
    seen, answers = [], []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            seen.append(SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body))
            answer = answers.pop(0) if answers else (200, {"ok": True})
            if answer := answer(self) if callable(answer) else answer:
                status, content, *headers = answer
                content = content if isinstance(content, bytes) else json.dumps(content).encode()
                self.send_response(status)
                for header in (("Content-Length", len(content)), *headers):
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_POST = do_PUT = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", seen=seen, answers=answers)
        server.shutdown()
