"""Throwaway real servers on loopback, for tests and benchmarks. Each is a context manager that stops what it starts."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / ".venv" / "tools"
MODEL_SERVER = ROOT.parent / "shared" / "local-model" / "serve"
USER, PASSWORD = "waystate", "throwaway-secret"

# Without these, Chromium calls its maker's hosts at every start.
CHROMIUM_ARGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


class Missing(Exception):
    """This machine lacks a program."""


def program(*names):
    """The path of the first of these programs that this machine has."""
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    folders = [Path(sys.executable).parent, *TOOLS.glob("*/bin"), *os.get_exec_path(), *postgres, "/usr/sbin"]
    for name in names:
        if found := shutil.which(name, path=os.pathsep.join(map(str, folders))):
            return found
    raise Missing(f"{names[0]} is not installed; on Debian, .ci/install gets it")


def free_port():
    """A port on loopback that nothing listens on."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what="the condition", timeout=60):
    """Poll `condition` and return its first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return value


class Server:
    """A process with a port and a scratch folder, which it keeps across restarts."""

    stop_signal = signal.SIGTERM
    refuses_root = False
    process = None

    def command(self):
        raise NotImplementedError

    def prepare(self):
        """Fill the folder before the first start."""

    def ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def __enter__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix=f"waystate-{type(self).__name__.lower()}-"))
        self.log = self.folder / "log"
        self.options = {"cwd": self.folder, "stdin": subprocess.DEVNULL}
        try:
            if self.refuses_root and os.name == "posix" and os.geteuid() == 0:
                import pwd

                nobody = pwd.getpwnam("nobody")
                os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
                self.options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        """Start it unless it runs, and wait until it answers."""
        if self.process is not None and self.process.poll() is None:
            return
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(list(map(str, self.command())), stdout=log, stderr=log, **self.options)
        wait_until(lambda: self.process.poll() is not None or self.ready(), f"{type(self).__name__} to start", 150)
        if self.process.poll() is not None:
            raise RuntimeError(f"{type(self).__name__} ended at once:\n{self.log.read_text(errors='replace')[-3000:]}")

    def stop(self, stop_signal=None):
        """Stop it if it runs, and wait until it has gone."""
        if self.process is not None:
            self.process.send_signal(stop_signal or self.stop_signal)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(20)
            self.process.kill()
            self.process.wait()

    def restart(self):
        self.stop()
        self.start()


class Postgres(Server):
    """PostgreSQL with its usual durability, and a password. `stop` cuts connections; `crash` skips the checkpoint."""

    stop_signal = signal.SIGINT
    refuses_root = True

    def __init__(self, max_connections=200):
        self.max_connections = max_connections

    def prepare(self):
        initdb = Path(program("initdb")).resolve()
        self.postgres = initdb.with_name("postgres")
        (self.folder / "password").write_text(PASSWORD)
        flags = ["--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8", "--locale=C", "--no-sync"]
        subprocess.run([initdb, "-D", "data", "-U", USER, *flags], check=True, stdout=subprocess.PIPE, **self.options)

    def command(self):
        return [self.postgres, "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "", "-N", self.max_connections]

    def ready(self):
        import psycopg

        with suppress(psycopg.OperationalError):
            self.execute("SELECT 1")
            return True
        return False

    def crash(self):
        self.stop(signal.SIGQUIT)

    def url(self, database="postgres"):
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def execute(self, statement):
        """The rows of a statement in the database `postgres`, if it gives any."""
        import psycopg

        with psycopg.connect(self.url(), autocommit=True, connect_timeout=10) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    @contextmanager
    def database(self):
        """The URL of a new, empty database, which is dropped afterwards."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        self.start()
        self.execute(f"CREATE DATABASE {name}")
        try:
            yield self.url(name)
        finally:
            self.start()
            self.execute(f"DROP DATABASE {name} WITH (FORCE)")


class Standby(Postgres):
    """A streaming replica of a `Postgres`, which can be read until it is promoted, and then written too."""

    def __init__(self, primary):
        super().__init__(primary.max_connections)
        self.primary = primary

    def prepare(self):
        self.postgres = self.primary.postgres
        copy = [self.postgres.with_name("pg_basebackup"), "-d", self.primary.url(), "-D", "data"]
        subprocess.run([*copy, "--write-recovery-conf", "--checkpoint=fast", "--no-sync"], check=True, **self.options)

    def catch_up(self):
        """Wait until it has all that the primary has committed."""
        [(written,)] = self.primary.execute("SELECT pg_current_wal_flush_lsn()")
        wait_until(lambda: self.execute(f"SELECT 1 WHERE pg_last_wal_replay_lsn() >= '{written}'"), "the standby")

    def promote(self):
        assert self.execute("SELECT pg_promote()") == [(True,)]


class PgBouncer(Server):
    """PgBouncer in transaction mode, before every database of a `Postgres`."""

    refuses_root = True

    def __init__(self, postgres):
        self.postgres = postgres

    def prepare(self):
        (self.folder / "users").write_text(f'"{USER}" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\nserver_login_retry = 1\n"
            # Taking server connections in turn shows up code that counts on keeping one.
            "server_round_robin = 1\n"
        )

    def command(self):
        return [program("pgbouncer"), "pgbouncer.ini"]

    def url(self, direct):
        """The pooled URL of the database at `direct`."""
        return direct.replace(f":{self.postgres.port}/", f":{self.port}/")


class Temporal(Server):
    """Temporal's development server, at `address`. What it holds survives a restart."""

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def command(self):
        place = ["--ip", "127.0.0.1", "--port", self.port, "--db-filename", "temporal.db"]
        # By default it asks its maker's host whether there is a newer version.
        offline = ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
        return [program("temporal"), "server", "start-dev", "--headless", "--log-level", "warn", *place, *offline]

    def ready(self):
        check = [program("temporal"), "workflow", "count", "--address", self.address]
        return super().ready() and subprocess.run(check, capture_output=True, **self.options).returncode == 0


class LocalModel(Server):
    """A small chat model behind an OpenAI-compatible `url`. Its first start downloads it."""

    def __init__(self, sampling=False):
        self.sampling = sampling

    def prepare(self):
        # Its threads spin while they wait for each other, which is slow on busy cores.
        self.options["env"] = os.environ | {"LLAMA_ARG_THREADS": "1"}
        if not self.sampling:  # Always the likeliest reply, so that no test depends on luck.
            self.options["env"]["LLAMA_ARG_TOP_K"] = "1"

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v1"

    def command(self):
        return [MODEL_SERVER, self.port]

    def ready(self):
        return _healthy(self.url)


def _healthy(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(f"{url}/models", timeout=5):
        return True
    return False


@contextmanager
def local_model(sampling=False):
    """The base URL of the model in WAYSTATE_TEST_MODEL_URL, or of one started here if it was downloaded before."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "waystate-local-model"
    if url := os.environ.get("WAYSTATE_TEST_MODEL_URL"):
        wait_until(lambda: _healthy(url), f"the model at {url}")
        yield url
    elif MODEL_SERVER.exists() and (cache / "smollm2-135M.gguf").exists():
        with LocalModel(sampling) as server:
            yield server.url
    else:
        raise Missing("there is no local model; set WAYSTATE_TEST_MODEL_URL to the /v1 URL of a llama.cpp server")


def chromium():
    """The path of a browser for Playwright. Launch it with `CHROMIUM_ARGS`."""
    return program("chromium", "chromium-browser", "google-chrome")


def mcp_servers():
    """The folder that holds mcp-server-git and mcp-server-time."""
    program("mcp-server-time")
    return Path(program("mcp-server-git")).parent


def node_modules():
    """The folder that holds the TypeScript MCP SDK."""
    program("node")
    folder = TOOLS / "node" / "node_modules"
    if not (folder / "@modelcontextprotocol" / "sdk").is_dir():
        raise Missing("the TypeScript MCP SDK is not installed; .ci/install gets it")
    return folder
