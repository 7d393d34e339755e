"""The first release wrote findings without a code or details. This migration reads both from its messages.

The patterns hold that release's wording, so they never change. They read only the fields that tell causes apart.
"""

import re
from typing import Any

_REQUEST = r"(?:request \d+|a settling request)"
_FAILED, _LOGGED = f"{_REQUEST} ended with an error: ", r"(?:\. The instance logged: (?P<logged>[^\n]*).*)?"
# Each entry has a check, a pattern for the whole message, a code, and the details that the pattern implies.
_MESSAGES: list[tuple[str, str, str, dict[str, str]]] = [
    (
        "address",
        r".* \((?P<process>\S+)\) binds (?P<address>.*), which (?P<owner>.*) \((?P<owner_process>\S+)\) already has.*",
        "address-clash",
        {},
    ),
    ("address", r"(?P<process>\S+) dials (?P<address>.*) with a (?P<socket_type>\w+) socket.*", "no-listener", {}),
    ("address", r".* GiB of device \d+ on (?P<host>.*), which has .*", "device-full", {}),
    ("start", "it never became ready", "never-ready", {}),
    ("start", "(?P<error>.*)", "start-failed", {}),
    ("crash", r"(?P<error>.*) \(thread [^\n]* died\)", "thread-died", {}),
    ("crash", "(?P<error>.*)", "instance-crashed", {}),
    ("hang", rf"{_REQUEST} never ended(?:: (?P<blocked_process>\S+) waits here)?", "request-stuck", {}),
    ("hang", r"thread (?P<thread>.*) of (?P<process>\S+) loops without ever waiting", "busy-loop", {}),
    ("wrong-kv", ".*: its log-probability .*", "wrong-logprob", {}),
    ("wrong-kv", ".*", "wrong-token", {}),
    ("request-error", "every request was rejected .*", "all-rejected", {}),
    ("request-error", f"{_FAILED}the instance is down{_LOGGED}", "request-failed", {"reason": "instance-down"}),
    ("request-error", rf"{_FAILED}\d+ tokens instead of \d+{_LOGGED}", "request-failed", {"reason": "token-count"}),
    ("request-error", f"{_FAILED}.*?{_LOGGED}", "request-failed", {"reason": "engine"}),
    ("leak", ".* are still held .*", "blocks-held", {}),
    ("leak", ".*", "blocks-timed-out", {}),
    ("no-reuse", ".* tokens that (?P<source>.*) had stored", "kv-not-loaded", {"medium": "pool"}),
    ("no-reuse", ".* tokens that (?P<source>.*) had handed over", "kv-not-loaded", {"medium": "handoff"}),
    ("no-reuse", ".* again, which (?P<encoder>.*) had encoded for it", "image-encoded-again", {}),
    ("budget", r"a steady decode step has \d+ (?P<kind>\w+),.*", "over-budget", {}),
    (
        "unused-socket",
        r"(?P<process>\S+) \w+ a (?P<socket_type>\w+) socket at (?P<address>.*) and never uses it",
        "unused-socket",
        {},
    ),
    (
        "unread-key",
        r"nothing reads '(?P<key>.*?)' in the extra config of (?P<scope>.*?)(?:\. The nearest key .*)?",
        "unread-key",
        {},
    ),
    ("reserved-port", r"(?P<process>\S+) binds port \d+, and (?P<user>.*) draws its own .*", "reserved-port", {}),
]


def read_old_message(check: str, message: str, refusal: bool) -> tuple[str, dict[str, Any]]:
    """Return the code and the details. A message that the first release cannot have written gets neither."""
    message = re.sub(r" \(\d+ more like it\)$", "", message)
    for own_check, pattern, code, implied in _MESSAGES:
        if check == own_check and (found := re.fullmatch(pattern, message, re.S)):
            return "start-refused" if refusal else code, found.groupdict() | implied
    return "", {}
