"""Renewing a process's leases from a child process, while a step holds the GIL and no thread can renew them.

This side starts the child process of `stand_in_program.py`, and tells it several times a second that threads still run.
"""

import json
import os
import selectors
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from threading import Event, Lock, Thread

from waystate.journal.postgres import stand_in_program
from waystate.journal.postgres.server import Server
from waystate.values.log import log

_READY_WITHIN = 10.0


class StandIn:
    """The child process, and the thread that sends it heartbeats. If either fails, a warning is logged."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._pid = os.getpid()
        self._leases: dict[str, float] = {}
        self._lock = Lock()
        self._closing = Event()
        self._thread: Thread | None = None
        self._told: stand_in_program.Orders | None = None
        self._unsent = b""

    def covers(self, holder: str) -> bool:
        """Whether `cover` has been called for that holder."""
        return holder in self._leases

    def cover(self, holder: str, seconds: float) -> None:
        """Look after that holder's leases. The first call starts the process, so make it before the lease begins."""
        with self._lock:
            if self._leases.get(holder) == seconds or self._closing.is_set():
                return
            first = not self._leases
            self._leases = {**self._leases, holder: seconds}
            if first:
                try:
                    self._start()
                except (OSError, RuntimeError) as error:
                    self._warn(f"could not be started ({error})")

    def dismiss(self) -> None:
        """Tell the thread to end the child process and exit, without waiting."""
        if self._pid == os.getpid():
            self._closing.set()

    def close(self) -> None:
        """End the thread and the child process, and wait for both."""
        self.dismiss()
        with self._lock:
            thread = self._thread
        if thread:
            thread.join()

    def _start(self) -> None:
        command = _command()
        with ExitStack() as stack:
            # The reading end stays open here too, so that no write can raise SIGPIPE.
            reading, writing = os.pipe()
            stack.callback(os.close, reading)
            stack.callback(os.close, writing)
            os.set_blocking(writing, False)
            self._tell(writing)
            # In a session of its own, the terminal's Ctrl-C does not reach it.
            process = subprocess.Popen(
                command, stdin=reading, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            if process.stdout and min(self._leases.values()) < stand_in_program.SHORT_LEASE:
                with selectors.DefaultSelector() as ready:
                    ready.register(process.stdout, selectors.EVENT_READ)
                    ready.select(_READY_WITHIN)
            ending = ExitStack()
            thread = Thread(target=self._beat, args=(process, writing, ending), name="waystate-stand-in", daemon=True)
            thread.start()
            ending.push(stack.pop_all())
            self._thread = thread

    def _beat(self, process: "subprocess.Popen[bytes]", pipe: int, ending: ExitStack) -> None:
        try:
            while not self._closing.wait(max(stand_in_program.longest_silence(self._leases) / 3, 0.01)):
                if process.poll() is not None:
                    self._warn(f"ended with status {process.returncode}")
                    return
                self._tell(pipe)
        finally:
            with self._lock:
                ending.close()

    def _tell(self, pipe: int) -> None:
        """Send the orders if they have changed, or else an empty line. What does not fit is kept for next time."""
        orders: stand_in_program.Orders = {
            "parent": self._pid,
            "path": [folder for folder in sys.path if isinstance(folder, str)],
            "options": self._server.options,
            "schema": self._server.schema,
            "leases": self._leases,
        }
        if orders != self._told:
            self._unsent += json.dumps(orders).encode() + b"\n"
            self._told = orders
        try:
            self._unsent = self._unsent[os.write(pipe, self._unsent or b"\n") :]
        except BlockingIOError:
            return

    def _warn(self, problem: str) -> None:
        log().warning(
            "The stand-in process for the leases on %s %s. Runs go on, but a step that holds the GIL for most of a "
            "lease may lose them to another worker. Give the Runtime a lease that is longer than such a step.",
            self._server.name,
            problem,
        )


def _command() -> list[str]:
    if os.name != "posix":
        raise RuntimeError("it needs a POSIX system")
    # In a frozen or embedding program, sys.executable would start that program again.
    if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.lower().startswith(("python", "pypy")):
        raise RuntimeError("sys.executable is not a Python")
    return [sys.executable, "-S", "-P", stand_in_program.__file__]
