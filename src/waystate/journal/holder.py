"""Naming the owner of a lease (its holder), and finding out whether that process is still alive.

A name is `machine:pid:start:random`. The machine part covers the boot and the pid namespace, so containers that share
a host name do not mistake each other's pids. Clones of one virtual machine do share it, so if a store serves several
machines, a holder that looks dead may still be alive.
"""

import os
import sys
from enum import Enum, auto
from functools import cache
from hashlib import sha256


class Liveness(Enum):
    """How a holder's process looks from here."""

    THIS_PROCESS = auto()
    RUNNING = auto()
    STOPPED = auto()
    DEAD = auto()
    ELSEWHERE = auto()


def new_holder() -> str:
    """A name that no other runtime has or had."""
    return f"{_machine()}:{os.getpid()}:{_status(os.getpid())[1] or ''}:{os.urandom(7).hex()}"


def is_of_layout_1(holder: str) -> bool:
    """Whether the holder runs the release that knows only layout 1. Its names end in 12 hex digits."""
    return holder.count(":") == 3 and len(holder.rpartition(":")[2]) == 12


def liveness(holder: str) -> Liveness:
    """The state of the holder's process, as far as this machine can tell."""
    parts = holder.split(":")
    if len(parts) != 4 or parts[0] != _machine() or not parts[1].isdigit():
        return Liveness.ELSEWHERE
    pid = int(parts[1])
    state, started = _status(pid)
    is_there = _exists(pid) if started is None or not parts[2] else started == parts[2] and state not in "ZX"
    if not is_there:
        return Liveness.DEAD
    if pid == os.getpid():
        return Liveness.THIS_PROCESS
    return Liveness.STOPPED if state in "Tt" else Liveness.RUNNING


def is_dead(holder: str) -> bool:
    """Whether that process ran on this machine and is gone."""
    return liveness(holder) is Liveness.DEAD


@cache
def _machine() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            name = boot.read() + os.readlink("/proc/self/ns/pid")
    except OSError:
        import socket
        import uuid

        name = f"{socket.gethostname()} {uuid.getnode()}"
    return sha256(name.encode()).hexdigest()[:12]


def _status(pid: int) -> tuple[str, str | None]:
    """A process's state letter and start time. The start time tells it from a later process with the same pid."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].split()
        return fields[0].decode(), fields[19].decode()
    except (OSError, IndexError):
        return "?", None


def _exists(pid: int) -> bool:
    if sys.platform == "win32":  # There, os.kill would end the process.
        import ctypes

        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.OpenProcess.restype = ctypes.c_void_p
        synchronize, no_such_process = 0x100000, 87
        handle = kernel.OpenProcess(synchronize, False, pid)
        if not handle:
            return ctypes.get_last_error() != no_such_process
        running = kernel.WaitForSingleObject(ctypes.c_void_p(handle), 0) != 0
        kernel.CloseHandle(ctypes.c_void_p(handle))
        return bool(running)
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except OSError:
        pass
    return True
