"""Only its owner can reach a warm server: the socket lies in a private folder, and both ends check the peer's uid."""

import contextlib
import hashlib
import os
import socket
import stat
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ascendsim.errors import AscendsimError
from ascendsim.files.package import PACKAGE
from ascendsim.sim.processes.warm.stamps import tree

SOCKET, LOCK, LOG, TARGETS, LEVELS = "socket", "lock", "log", "targets.json", "levels"


def folder() -> Path:
    """Return the server's folder. Containers that share /tmp see other paths and process ids, so each has its own."""
    parent = os.environ.get("XDG_RUNTIME_DIR", "")
    namespaces = [os.path.realpath(f"/proc/self/ns/{kind}").rpartition("/")[2] for kind in ("mnt", "pid")]
    name = f"ascendsim-warm-{os.geteuid()}-{hashlib.sha256(repr(namespaces).encode()).hexdigest()[:8]}"
    return Path(parent if os.path.isdir(parent) and os.access(parent, os.W_OK) else tempfile.gettempdir(), name)


@contextlib.contextmanager
def socket_path() -> Iterator[str]:
    """Yield a short path of the socket. Raise OSError without a folder, and AscendsimError if it is not private."""
    descriptor = os.open(folder(), os.O_PATH | os.O_NOFOLLOW)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
            remedy = "Remove it, or set XDG_RUNTIME_DIR to a folder of your own."
            raise AscendsimError("this is not a folder that only you can use", remedy, str(folder()))
        yield f"/proc/self/fd/{descriptor}/{SOCKET}"
    finally:
        os.close(descriptor)


def own_peer(connection: socket.socket) -> int:
    """Return the peer's process id. Raise PermissionError if the peer is another user's."""
    pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    if uid != os.geteuid():
        raise PermissionError
    return int(pid)


def identity() -> bytes:
    """Return 32 bytes that differ for another Python, another ascendsim, or an edit to this ascendsim."""
    files = [sys.executable, *sorted(path for path in tree(PACKAGE) if path.endswith(".py"))]
    stamps = [
        (path, status.st_size, status.st_ctime_ns) for path, status in zip(files, map(os.stat, files), strict=True)
    ]
    return hashlib.sha256(ascii((sys.version, stamps)).encode()).digest()
