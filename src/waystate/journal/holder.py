"""Who holds a lease, and whether they are surely dead.

A name is `machine:pid:start:random`. The machine part covers the boot and the pid namespace, so that containers
which share a host name never judge one another. Where it cannot be told, a holder counts as alive until its lease ends.
"""

import os
import sys
from functools import cache
from hashlib import sha256


def new_holder() -> str:
    """A name that no other runtime has or had."""
    return f"{_machine()}:{os.getpid()}:{_started(os.getpid()) or ''}:{os.urandom(6).hex()}"


def is_dead(holder: str) -> bool:
    """Whether that process ran on this machine and is gone."""
    parts = holder.split(":")
    if len(parts) != 4 or parts[0] != _machine() or not parts[1].isdigit():
        return False
    pid, started = int(parts[1]), _started(int(parts[1]))
    return not _exists(pid) if started is None or not parts[2] else started != parts[2]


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


def _started(pid: int) -> str | None:
    """When the process began, which tells it from a later one of the same number."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].split()
        return "ended" if fields[0] in (b"Z", b"X") else fields[19].decode()
    except (OSError, IndexError):
        return None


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
