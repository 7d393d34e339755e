"""This module knows which programs and variables belong to a deployment. A slip elsewhere in a script does no harm."""

import os
import re
from collections.abc import Sequence

from ascendsim.preflight.reading.shell.unknowns import MARKS, as_bash_has_them, plain

_PYTHON = rf"(?:(?:python[\d.]*|{MARKS.pattern}) (?:-\S+ )*)?"
_SERVER = r"vllm(?:\.entrypoints\.\S*)? +serve\b|vllm\.entrypoints\.\S*api_server"
_HELPER = r"launch_(?:online_)?dp\w*\.py|\w*proxy\w*\.py.* --\S*(?:prefill|decode|encode)|mooncake_master(?: |$)"
_CARRIERS = ("ssh", "docker", "podman", "nerdctl")
_ONLY_NAMES = re.compile(r"\s*(#|(echo|printf|log\w*|pkill|pgrep|grep|egrep|ps|kill\w*|sed|awk|which|type)\b)")
# vLLM, CANN or a library of theirs reads these. Search paths are left out, because the machine exports them already.
_SERVER_VARIABLE = re.compile(
    r"(VLLM|HCCL|ASCEND|ATB|ACL|GLOO|PYTORCH|MOONCAKE|MC|MMC|OMP)_\w+|PYTHONHASHSEED|TP_SOCKET_IFNAME|TASK_QUEUE_ENABLE"
)


def _line(words: Sequence[str]) -> str:
    return " ".join(os.path.basename(plain(word)) for word in as_bash_has_them([*words]))


def is_server(words: Sequence[str]) -> bool:
    return bool(re.match(f"{_PYTHON}(?:{_SERVER})", _line(words)))


def is_service(words: Sequence[str]) -> bool:
    """Return whether the command runs until it is stopped: a server, its launcher, a proxy or a pool's master."""
    asks_for_help = any(word in ("-h", "--version") or word.startswith("--help") for word in words)
    return bool(re.match(f"{_PYTHON}(?:{_SERVER}|{_HELPER})", _line(words))) and not asks_for_help


def is_carrier(words: Sequence[str]) -> bool:
    """Return whether the command runs another one somewhere else, as `ssh` and `docker run` do."""
    program, *rest = _line(words).split(" ")
    return program == "ssh" or (program in _CARRIERS and bool({"run", "create", "exec"} & {*rest[:3]}))


def mentions_service(text: str) -> bool:
    """Return whether some line of a script's text would start a service, and does not only print or look for it."""
    lines = (line for line in text.replace("\\\n", " ").split("\n") if not _ONLY_NAMES.match(line))
    return any(re.search(f"{_SERVER}|{_HELPER}", line[:2000]) for line in lines)


def is_server_variable(name: str) -> bool:
    return bool(_SERVER_VARIABLE.fullmatch(name))


def is_read_in(text: str, name: str) -> bool:
    return bool(re.search(rf"\$\{{?{re.escape(name)}\b", text))
