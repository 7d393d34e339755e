"""This module finds every setting that a target declares, and values other than its default. It only reads source."""

import ast
import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ascendsim.targets.target import Target

Settings = Iterator[tuple[str, list[Any]]]  # The list is empty where the declaration suggests no value.

_MOST_CHOICES = 4
_WITHIN_A_FLAG = {
    f"{name}Config": f"{name.lower()}-config" for name in ("Speculative", "Compilation", "Attention", "EPLB")
}
_READ_DIRECTLY = re.compile(
    r'(?:getenv|environ\.get)\(\s*"(\w+)"(?:, "(?:0|false|)")?\s*\)(?:\.lower\(\))? == "(1|true)"'
)
_LOOKED_UP = re.compile(r'extra_config\w*(?:\.get)?\(\s*"(\w+)",\s*(True|False|[1-9]\d*|0)\s*\)')


def flags(target: Target) -> Settings:
    """Yield the engine's flags, and the keys within some of them as `flag.key`."""
    folder = Path(target.vllm.folder)
    parser = (folder / "engine/arg_utils.py").read_text()
    for file in sorted(folder.glob("config/*.py")):
        for owner in (each for each in ast.parse(file.read_bytes()).body if isinstance(each, ast.ClassDef)):
            for key, values in _fields(owner):
                if owner.name in _WITHIN_A_FLAG:
                    yield f"{_WITHIN_A_FLAG[owner.name]}.{key}", values
                elif f'"--{(flag := key.replace("_", "-"))}"' in parser:
                    yield flag, values


def variables(target: Target) -> Settings:
    for tree in (target.vllm, target.ascend):
        yield from _variables(Path(tree.folder, "envs.py"))
    for file in sorted(Path(target.ascend.folder).glob("**/*.py")):
        yield from ((name, [value]) for name, value in _READ_DIRECTLY.findall(file.read_text(errors="replace")))


def connector_keys(target: Target) -> Iterator[tuple[str, str, list[Any]]]:
    """Yield each key that a connector looks up in its extra config with a default, after the file that does so."""
    for file in sorted(Path(target.ascend.folder).glob("distributed/**/*.py")):
        for key, default in _LOOKED_UP.findall(file.read_text(errors="replace")):
            yield str(file.relative_to(target.ascend.root)), key, other_values(ast.literal_eval(default))


def other_values(default: Any, choices: Sequence[Any] = ()) -> list[Any]:
    """Return the values to try instead of a default."""
    if others := [each for each in choices if each not in (default, None, "None", "", "auto")]:
        return others[:_MOST_CHOICES]
    if isinstance(default, bool):
        return [not default]
    if isinstance(default, int):
        return [2 * default if default > 0 else 1]
    if isinstance(default, float):
        return [round(0.9 * default, 6) if default > 0 else 0.5]
    return []


def _literal(node: ast.AST | None) -> Any:
    if isinstance(node, ast.Call):  # a dataclass's field
        return _literal(next((each.value for each in node.keywords if each.arg == "default"), None))
    with contextlib.suppress(ValueError):
        return ast.literal_eval(node)  # type: ignore[arg-type]
    return None


def _annotated(node: ast.AnnAssign) -> list[Any]:
    kind, default = ast.unparse(node.annotation), _literal(node.value)
    choices = [each.value for each in ast.walk(node.annotation) if isinstance(each, ast.Constant)]
    if default is None:
        default = {"bool": False, "int": 0, "float": 0.0}.get(kind.removesuffix(" | None"))
    return other_values(default, choices)


def _nodes(file: Path) -> list[ast.AST]:
    """Return the nodes of a file. One that does not compile declares nothing, and the runs report it."""
    try:
        return list(ast.walk(ast.parse(file.read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return []


def _variables(file: Path) -> Settings:
    typed = {ast.unparse(node.target): node for node in _nodes(file) if isinstance(node, ast.AnnAssign)}
    table = getattr(typed.get("environment_variables") or typed.get("env_variables"), "value", None)
    if not isinstance(table, ast.Dict):
        return
    for name, reader in zip(map(_literal, table.keys), map(ast.unparse, table.values), strict=True):
        values = []
        if name in typed:
            values = _annotated(typed[name])
        elif default := re.search(rf"'{name}', '?(-?\d+|true|false)\b", reader, re.I):
            is_switch = "bool" in reader or not default[1].lstrip("-").isdecimal()
            values = other_values(default[1].lower() in ("1", "true") if is_switch else int(default[1]))
        in_words = re.search("'true'|'false'", reader, re.I)
        spelt = ((str(each).lower() if in_words else int(each)) if isinstance(each, bool) else each for each in values)
        yield from [(name, list(map(str, spelt)))] if isinstance(name, str) else ()


def keys(target: Target) -> Settings:
    """Yield the keys of the additional config, as `.key.inner`."""
    nodes = _nodes(Path(target.ascend.folder, "ascend_config.py"))
    classes = {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}

    def keys_of(owner: ast.ClassDef, prefix: str) -> Settings:
        for key, value in _own_keys(owner):
            name = next((each for each in classes if each.lower() == key.replace("_", "")), None)
            yield from keys_of(classes[name], f"{prefix}.{key}") if name else [(f"{prefix}.{key}", value)]

    yield from keys_of(classes["AscendConfig"], "") if "AscendConfig" in classes else ()


def _fields(owner: ast.ClassDef) -> Settings:
    fields = (node for node in owner.body if isinstance(node, ast.AnnAssign) and "init=False" not in ast.unparse(node))
    return ((name, _annotated(node)) for node in fields if (name := ast.unparse(node.target))[0] != "_")


def _own_keys(owner: ast.ClassDef) -> Settings:
    """Yield a class's keys. Newer releases declare fields. Older ones look keys up, or take arguments."""
    if owner.decorator_list and (fields := list(_fields(owner))):
        yield from fields
        return
    for node in ast.walk(owner):
        match node:
            case ast.Call(ast.Attribute(ast.Name(source), "get"), [ast.Constant(str(key)), *default]):
                if re.search("config$|kwargs", source) and source != "hf_config":
                    yield key, other_values(_literal(next(iter(default), None)))
            case ast.Call(ast.Attribute(attr="_get_config_value"), [_, ast.Constant(str(key)), *_]):
                yield key, []
            case ast.Assign([ast.Name(name)], ast.Dict() as table) if name.lower().endswith("defaults"):
                yield from ((key, other_values(default)) for key, default in (_literal(table) or {}).items())
            case ast.FunctionDef("__init__", arguments):
                for argument, given in zip(arguments.args[::-1], arguments.defaults[::-1], strict=False):
                    if _literal(given) is not None:
                        yield argument.arg, other_values(_literal(given))
