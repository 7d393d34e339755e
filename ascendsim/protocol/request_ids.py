"""The client's requests are numbers. An engine knows them by ids like the API server's, and may add a suffix."""

import re

PROXY = "the proxy"  # A proxy that really runs has this name, beside the instances.
aliases: dict[str, int] = {}  # Such a proxy, or a client of the user's, has given the requests these ids.


def header_id(number: int, attempt: int = 0) -> str:
    """Return what a client sends as X-Request-Id."""
    return f"{'r' if number >= 0 else 's'}{abs(number):08d}a{attempt}"


def request_id(number: int, attempt: int = 0) -> str:
    return f"cmpl-{header_id(number, attempt)}-0"


def request_number(name: str) -> int | None:
    if name in aliases:
        return aliases[name]
    found = re.match(r"(?:chat)?cmpl-([rs])(\d+)a\d+", name)
    if found:
        return int(found[2]) * (1 if found[1] == "r" else -1)
    stem = name.partition("cmpl-")[2] if aliases else ""
    while stem and stem not in aliases:
        stem = stem.rpartition("-")[0]
    return aliases.get(stem)


def add_alias(name: str, number: int) -> None:
    aliases[name] = number
