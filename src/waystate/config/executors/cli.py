"""The `cli` executor: running a program directly, without a shell."""

import asyncio
import errno
import os
import signal
import subprocess
import sys
from contextlib import suppress

from waystate.config.connections import Connection
from waystate.config.executors.outputs import TOO_LARGE, excerpt, parsed
from waystate.config.expressions.paths import as_text
from waystate.config.failures import failure
from waystate.config.outcomes import Outcome, of_exit
from waystate.values.strict import MAX_BYTES, Json


class _Program(asyncio.SubprocessProtocol):
    """Collects what a program prints, up to the limit."""

    def __init__(self) -> None:
        self.printed = {1: bytearray(), 2: bytearray()}
        self.overflowed = False
        self.exited, self.finished = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        if len(self.printed[1]) + len(self.printed[2]) + len(data) > MAX_BYTES:
            self.overflowed = True
            self.finished.set()
        elif isinstance(data, bytes):
            self.printed[fd] += data

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.finished.set()


async def run(
    connection: Connection, spec: Json, arguments: list[Json], key: str | None, *, repeatable: bool = False
) -> Json:
    """Run the program and return its output. If this is cancelled, the program and its subprocesses are killed."""
    settings = connection.settings()
    command = os.path.expanduser(spec["command"]) if "command" in spec else settings["command"]
    name = spec.get("command") or connection.declared["command"]
    if sys.platform == "win32" and arguments and command.rstrip(". ").lower().endswith((".bat", ".cmd")):
        raise failure(Outcome.NOT_SENDABLE, f"{name!r} would pass its arguments to a shell. Name the program itself.")
    variables = {**os.environ, **settings.get("env", {}), **{k: as_text(v) for k, v in spec.get("env", {}).items()}}
    try:
        starting = asyncio.get_running_loop().subprocess_exec(
            _Program,
            command,
            # A connection's arguments belong to its own command.
            *(() if "command" in spec else settings.get("args", ())),
            *map(as_text, arguments),
            stdin=subprocess.DEVNULL,
            cwd=settings.get("workingDirectory"),
            env=variables if key is None else variables | {"IDEMPOTENCY_KEY": key},
            start_new_session=True,
        )
        transport, program = await _started(asyncio.ensure_future(starting))
    except OSError as error:
        if error.errno == errno.E2BIG:
            message = f"The arguments are too long for {name!r}. Pass a file's name."
            raise failure(Outcome.NOT_SENDABLE, message) from None
        advice = "Check the command, its workingDirectory and PATH."
        advice += " No shell splits a command: put its arguments in 'args'." * (" " in name)
        raise failure(Outcome.UNREACHABLE, f"{name!r} cannot be started: {error.strerror}. {advice}") from None
    except ValueError as error:
        message = f"{name!r} cannot be given these arguments or variables: {error}."
        raise failure(Outcome.NOT_SENDABLE, message) from None
    try:
        await program.finished.wait()
    finally:
        if program.overflowed or not program.finished.is_set():
            await _end(transport, program)
        transport.close()
    if program.overflowed:
        raise failure(Outcome.STOPPED, f"{name!r} was stopped when it had printed {TOO_LARGE}")
    code = transport.get_returncode()
    stdout, stderr = (program.printed[fd].decode(errors="replace") for fd in (1, 2))
    # A program killed by a signal has an unknown outcome, so that counts as output only if it is safe to run again.
    if code and (spec.get("treatNonZeroAsFailure", True) or (code < 0 and not repeatable)):
        ended = f"exited with {code}" if code > 0 else f"was killed by signal {-code}"
        raise failure(of_exit(code), f"{name!r} {ended}{excerpt(stderr or stdout, connection)}")
    return {"exitCode": code, "success": not code, "stdout": stdout, "stderr": stderr, "json": parsed(stdout, None)}


async def _started(
    starting: asyncio.Future[tuple[asyncio.SubprocessTransport, _Program]],
) -> tuple[asyncio.SubprocessTransport, _Program]:
    """Wait for the program to start, shielded: asyncio's own cancellation would not kill its subprocesses."""
    try:
        return await asyncio.shield(starting)
    except asyncio.CancelledError:
        with suppress(OSError, ValueError):
            transport, program = await starting
            await _end(transport, program)
            transport.close()
        raise


async def _end(transport: asyncio.SubprocessTransport, program: _Program) -> None:
    _kill(transport.get_pid())
    # Closing before the exit is noticed would race the loop to collect the process.
    with suppress(TimeoutError):
        await asyncio.wait_for(program.exited.wait(), 1)


def _kill(pid: int) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True, check=False)
        else:
            os.killpg(pid, signal.SIGKILL)
