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
_SHORT = {"-tp": "tensor-parallel-size", "-pp": "pipeline-parallel-size", "-dp": "data-parallel-size"} | {
    "-dpl": "data-parallel-size-local",
    "-dpn": "data-parallel-rank",
    "-dpr": "data-parallel-start-rank",
    "-dpa": "data-parallel-address",
    "-dpp": "data-parallel-rpc-port",
}


def long_name(flag: str) -> str:
    return _SHORT.get(flag, flag).removeprefix("--").replace("_", "-")


def normalise(args: Mapping[str, Any] | list[tuple[str, Any]] | str | None) -> dict[str, Any]:
    """Return the flags as a mapping. Raise ValueError if they cannot be read."""
    result: dict[str, Any] = {}
    for key, value in (
        _split(args) if isinstance(args, str) else args if isinstance(args, list) else (args or {}).items()
    ):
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
    try:
        return json.loads(text)
    except ValueError:
        return text
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while depth <= MAX_DEPTH and (level := [each for each in level if isinstance(each, dict | list)]):
        depth += 1
        level = [inner for each in level for inner in (each.values() if isinstance(each, dict) else each)]
    return depth


def _split(text: str) -> list[tuple[str, Any]]:
    # YAML folds a line that ends in a backslash into "\ ", so that is a continuation too.
    words = shlex.split(re.sub(r"(?m)^\s*#.*$|\\\s+|\\$", " ", text))
    if words[:2] == ["vllm", "serve"]:
        raise ValueError("give the flags alone, without 'vllm serve' and the model, which is the top-level key 'model'")
    return pairs(words)


def pairs(words: list[str]) -> list[tuple[str, Any]]:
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
