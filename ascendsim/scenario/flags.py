"""This module turns both spellings of an instance's `args` into a mapping from long flag names to values.

Values are not judged here. That is for the target's own parser.
"""

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

from ascendsim.scenario.document import MAX_DEPTH

_TOO_DEEP = f"values are nested deeper than the limit of {MAX_DEPTH}. Flatten them"
_SHORT = {
    "-tp": "tensor-parallel-size",
    "-pp": "pipeline-parallel-size",
    "-dp": "data-parallel-size",
    "-n": "nnodes",
    "-r": "node-rank",
    "-dpl": "data-parallel-size-local",
    "-dpn": "data-parallel-rank",
    "-dpr": "data-parallel-start-rank",
    "-dpa": "data-parallel-address",
    "-dpp": "data-parallel-rpc-port",
}


def long_name(flag: str) -> str:
    """Return a flag's long name, without the leading dashes and with - for _."""
    return _SHORT.get(flag, flag).removeprefix("--").replace("_", "-")


def normalise(args: Mapping[str, Any] | list[tuple[str, Any]] | str | None) -> dict[str, Any]:
    """Return the flags as a mapping. Raise ValueError if they cannot be read."""
    if isinstance(args, str):
        given = _split(args)
    elif isinstance(args, list):
        given = args
    else:
        given = list((args or {}).items())
    result: dict[str, Any] = {}
    for key, value in given:
        name, *inner = str(key).split(".")
        name = long_name(name)
        if name == "model":
            raise ValueError("the model is not an instance's to choose. Name it with the top-level key 'model'")
        if name == "config":
            raise ValueError("paste that file's lines here instead: `args` has the format of `vllm serve --config`")
        *outer, last = name, *inner
        holder = result
        for part in outer:  # --kv-transfer-config.kv_role kv_both
            holder[part] = dict(holder[part]) if isinstance(holder.get(part), dict) else {}
            holder = holder[part]
        holder[last] = _decode(value)
        if len(outer) + _depth(holder[last]) > MAX_DEPTH:
            raise ValueError(f"in --{name}, {_TOO_DEEP}")
    return result


def _decode(value: Any) -> Any:
    return _as_json(value) if isinstance(value, str) and value.lstrip().startswith("{") else value


def _as_json(text: str) -> Any:
    """Return the parsed JSON, or the text itself if it is not JSON."""
    try:
        return json.loads(text)
    except ValueError:
        return text
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def _depth(value: Any) -> int:
    """Count the levels of dicts and lists in a value. Stop one level past the limit."""
    depth = 0
    level = [value]
    while depth <= MAX_DEPTH:
        containers = [each for each in level if isinstance(each, dict | list)]
        if not containers:
            break
        depth += 1
        level = []
        for each in containers:
            level += each.values() if isinstance(each, dict) else each
    return depth


def _split(text: str) -> list[tuple[str, Any]]:
    # YAML folds a line that ends in a backslash into "\ ", so that is a continuation too.
    words = shlex.split(re.sub(r"(?m)^\s*#.*$|\\\s+|\\$", " ", text))
    if words[:2] == ["vllm", "serve"]:
        raise ValueError("give the flags alone, without 'vllm serve' and the model, which is the top-level key 'model'")
    return pairs(words)


def pairs(words: list[str]) -> list[tuple[str, Any]]:
    """Group a command's words into flags and their values. A flag without a value gets True."""
    flags: list[tuple[str, list[str]]] = []
    for word in words:
        if re.match(r"--?[A-Za-z]", word):
            name, equals, value = word.partition("=")
            flags.append((name, [value] if equals else []))
        elif word.startswith(("\u2013", "\u2014")):
            raise ValueError(f"'{word}' starts with a typographic dash. Type -- instead")
        elif flags:
            flags[-1][1].append(word)
        else:
            raise ValueError(f"'{word}' stands before any flag. Flags start with --")
    return [(name, _value(name, values)) for name, values in flags]


def _value(name: str, words: list[str]) -> Any:
    if len(words) != 1:
        return words or True
    return _as_json(words[0]) if "." in name else words[0]  # A field of a JSON flag has a JSON type.
