"""The shell blocks of a Markdown page, also those that are indented under a list or a tab."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ascendsim.shell.state import Script

_FENCE = re.compile(r"([ \t>]*)(`{3,}|~{3,})\s*(?:\{code(?:-block)?\}\s*)?([^`\s]*)[^`]*$")
_SHELLS = ("", "bash", "sh", "shell", "zsh", "console", "shell-session")


@dataclass(frozen=True)
class Block:
    script: Script
    heading: str
    lead: str  # the text since the last block


def is_markdown(script: Script) -> bool:
    named = script.name.lower().endswith((".md", ".markdown", ".mdx"))
    return named or (not script.text.startswith("#!") and bool(re.search(r"^\s*```", script.text, re.M)))


def shell_blocks(page: Script) -> Iterator[Block]:
    lines, heading, lead = enumerate(page.text.split("\n"), 1), "", ""
    for number, line in lines:
        if not (fence := _FENCE.match(line)):
            heading = line.strip("# ") if re.match(r"#+ ", line) else heading
            lead += line + "\n"
            continue
        margin, mark, language = fence.groups()
        if language.startswith("{"):  # a directive, which holds more Markdown
            continue
        body = []
        for _, inner in lines:
            if inner.strip(" \t>").startswith(mark) and not inner.strip(" \t>" + mark[0]):
                break
            body.append(re.sub(rf"^[ \t>]{{0,{len(margin)}}}(\$ )?", "", inner))
        if language.lower() in _SHELLS:
            text = re.sub(r"(?m)^:\w+:.*$", "", "\n".join(body))  # a directive's options
            yield Block(Script(page.name, text + "\n", number + 1, len(margin)), heading, lead)
        lead = ""
