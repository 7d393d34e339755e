"""Real servers run in a network namespace with only loopback, because Mooncake and gloo listen on every address."""

import contextlib
import ctypes
import fcntl
import os
import socket
import struct
from pathlib import Path

FIRST_EPHEMERAL_PORT = 49152  # above the ports that deployments choose, so that a run has no chance clashes
_LAST_EPHEMERAL_PORT = 59999  # HCCL's ports follow.
WAIVER = "ASCENDSIM_HOST_NETWORK"
_CLONE_NEWUSER, _CLONE_NEWNET = 0x10000000, 0x40000000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def is_waived() -> bool:
    """Return whether the user has accepted, for all commands and tests, that servers run without a namespace."""
    return os.environ.get(WAIVER) == "1"


def isolate() -> None:
    """Move this process, which must have one thread, into a new namespace. Raise OSError if that is not allowed."""
    libc, user, group = ctypes.CDLL(None, use_errno=True), os.geteuid(), os.getegid()
    if libc.unshare(_CLONE_NEWNET):
        if libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(text)
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    with contextlib.suppress(OSError):  # containers mount it read-only
        Path("/proc/sys/net/ipv4/ip_local_port_range").write_text(f"{FIRST_EPHEMERAL_PORT} {_LAST_EPHEMERAL_PORT}")
