"""The virtual `subprocess` starts Python, `vllm`, `torchrun` and `mooncake_master` as simulated processes.

Any other program is not installed, as far as the user's code can tell.
"""

import errno
import io
import os
import re
import shlex
import signal
import subprocess
import sys
from collections import deque
from typing import IO, Any, Self

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import imports
from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.instrument.unsupported import WithheldError
from ascendsim.guest.program import children, made_up, streams
from ascendsim.guest.program.streams import STDERR, STDOUT
from ascendsim.guest.shims.stdlib import pipes
from ascendsim.protocol import services
from ascendsim.protocol.programs import Printed

_MODULES = {
    "vllm": "vllm.entrypoints.cli.main",
    "torchrun": "torch.distributed.run",
    "mooncake_master": "ascendsim.guest.program.mooncake_master",
}
_SHELL_SYNTAX = re.compile(r"[|&;<>$`*?()\n]|^\s*\w+=")


class _NotInstalledError(WithheldError, FileNotFoundError):
    """The user's code has tried to run a program that we cannot simulate."""


def _python_words(args: Any, *, shell: bool) -> tuple[str, list[str]]:
    """Return a command's name, and the words with which `python` would do the same."""
    words = [os.fsdecode(each) for each in ([args] if isinstance(args, str | bytes | os.PathLike) else args)]
    if shell:
        words = ["sh"] if _SHELL_SYNTAX.search(words[0]) else shlex.split(words[0])
    name = os.path.basename(words[0])
    if words[0] == sys.executable or re.fullmatch(r"python[\d.]*", name):
        return "python", words[1:]
    if name in _MODULES:
        return name, ["-m", _MODULES[name], *words[1:]]
    made_up.note("lacked", f"running the program {name}")
    raise _NotInstalledError(errno.ENOENT, f"running the program {name}")


class _Collected:
    """This holds what a child has written to a pipe, until the parent reads it."""

    def __init__(self, child: children.Child) -> None:
        self._child, self._chunks, self._readers = child, deque[bytes](), loop.WaitQueue()
        child.on_end.append(lambda: self._readers.notify(None))

    def put(self, printed: Printed) -> None:
        self._chunks.append(printed.data)
        self._readers.notify()

    def take(self) -> bytes:
        while not self._chunks and self._child.exit_code is None:
            self._readers.wait()
        data = b"".join(self._chunks)
        self._chunks.clear()
        return data


class _Unlocked(streams.Input, io.BufferedIOBase):  # type: ignore[misc]
    """This stream has no lock, unlike `io.BufferedReader`. So one thread can close it while another one waits."""

    read1 = io.RawIOBase.read


class _ToChild(io.RawIOBase):
    """This is the writing end of a child's standard input."""

    def __init__(self) -> None:
        self.pipe = pipes.new_pipe()
        loop.post(services.Pipes.hold, [self.pipe])

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if data:
            loop.post(services.Pipes.write, [self.pipe], bytes(data))
        return len(data)

    def close(self) -> None:
        if not self.closed:
            loop.post(services.Pipes.release, self.pipe)
        super().close()


class Popen:
    """This stands in for `subprocess.Popen`."""

    __class_getitem__: Any = classmethod(lambda cls, item: cls)

    def __init__(self, args: Any, bufsize: int = -1, *, env: Any = None, cwd: Any = None, **options: Any) -> None:
        self.args = args
        self.returncode: int | None = None
        name, words = _python_words(args, shell=options.get("shell", False))
        self._is_text = any(options.get(key) for key in ("text", "universal_newlines", "encoding", "errors"))
        self._errors = options.get("errors")
        self.stdin, source = self._open_input(options.get("stdin"))
        arguments = words, os.path.abspath(cwd or os.curdir), source
        self._child = children.start(name, os.environ if env is None else env, "python", arguments, [])
        self.pid = self._child.pid
        self.stdout = self._open_output(STDOUT, options.get("stdout"))
        self.stderr = self._open_output(STDERR, options.get("stderr"))

    def _wrapped(self, stream: Any) -> IO[Any]:
        return io.TextIOWrapper(stream, "utf-8", self._errors, write_through=True) if self._is_text else stream

    def _open_input(self, given: Any) -> tuple[IO[Any] | None, int | bytes | None]:
        """Return the parent's end of the child's input, and what the child reads: a pipe, some bytes, or our input."""
        if given == subprocess.PIPE:
            stream = _ToChild()
            return self._wrapped(stream), stream.pipe
        if given is None or given is sys.stdin:
            return None, None
        if given == subprocess.DEVNULL:
            return None, b""
        with open(given if isinstance(given, int) else given.fileno(), "rb", closefd=False) as file:
            return None, file.read()

    def _open_output(self, descriptor: int, given: Any) -> IO[Any] | None:
        sinks = self._child.sinks
        if given == subprocess.PIPE:
            collected = _Collected(self._child)
            sinks[descriptor] = collected.put
            return self._wrapped(_Unlocked(collected.take))
        if given == subprocess.DEVNULL:
            sinks[descriptor] = lambda printed: None
        elif given == subprocess.STDOUT:
            sinks[descriptor] = sinks[STDOUT]
        else:
            to = descriptor if given is None else _descriptor_of(given)
            if streams.is_redirected(to):  # The child keeps the file, even if its parent closes it.
                to = os.dup(to)
                self._child.on_end.append(lambda: self._give_up(descriptor, to))
            sinks[descriptor] = lambda printed: streams.write(printed._replace(descriptor=to))
        return None

    def _give_up(self, descriptor: int, file: int) -> None:
        self._child.sinks.clear()
        os.close(file)

    def poll(self) -> int | None:
        self.returncode = self._child.wait(0)
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        self.returncode = self._child.wait(timeout)
        if self.returncode is None:
            raise emulated(subprocess.TimeoutExpired(self.args, timeout or 0))
        return self.returncode

    def communicate(self, input: Any = None, timeout: float | None = None) -> tuple[Any, Any]:
        if self.stdin and not self.stdin.closed:
            if input:
                self.stdin.write(input)
            self.stdin.close()
        self.wait(timeout)
        return self.stdout and self.stdout.read(), self.stderr and self.stderr.read()

    def send_signal(self, number: int) -> None:
        children.send_signal(self.pid, number)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self.stdin:
            self.stdin.close()
        self.wait()


def _descriptor_of(file: Any) -> int:
    return file if isinstance(file, int) else int(file.fileno())


def install() -> None:
    errors = ("SubprocessError", "CalledProcessError", "TimeoutExpired", "CompletedProcess")
    names = imports.rerun(subprocess, Popen=Popen, **{name: getattr(subprocess, name) for name in errors})
    functions = ("run", "call", "check_call", "check_output", "getoutput", "getstatusoutput")
    imports.provide_to_users(subprocess, Popen=Popen, **{name: names[name] for name in functions})
