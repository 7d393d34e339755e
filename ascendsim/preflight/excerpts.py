"""This module cuts out the lines of a script around a finding. A report is passed on, so secrets are left out."""

import re

from ascendsim.preflight.shell.state import Reading

_AROUND, _WIDTH = 2, 400
_SECRET = re.compile(r"key|token\b|secret|passw|credential|://[^/\s]*@", re.I)


def excerpt(where: str, reading: Reading) -> str:
    found = re.fullmatch(r"(.*?):(\d+)(:\d+)?", where)
    if not found or found[1] not in reading.scripts:
        return ""
    lines, own = ["", *reading.scripts[found[1]].text.removesuffix("\n").split("\n")], int(found[2])
    shown = []
    for number in range(max(1, own - _AROUND), min(len(lines), own + _AROUND + 1)):
        text, before = lines[number], lines[number - 1].rstrip(" \\")
        if secret := _SECRET.search(text):
            text = f"{text[: secret.start() if '@' in secret[0] else secret.end()]}..."
        elif _SECRET.search(before[-12:]):  # The value follows its name on a line of its own.
            text = "..."
        shown.append(f"{'>' if number == own else ' '}{number:4} | {text[:_WIDTH]}")
    return "\n".join(shown)
