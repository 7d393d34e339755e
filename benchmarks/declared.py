"""This module finds every setting that a target declares, and a value other than its default."""

import ast
import contextlib
import json
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from measure import beside_target

from ascendsim.targets.target import Target

Settings = Iterator[tuple[str, Any]]  # The value is None where the declaration suggests none.


def settings(target: Target) -> dict[str, Any]:
    """Return the flags as `--flag`, the keys of the additional config as `.key.inner`, and variables as `NAME`."""
    ascend, vllm = Path(target.ascend.folder), Path(target.vllm.folder)
    return dict([*_flags(target), *_keys(ascend), *_variables(vllm / "envs.py"), *_variables(ascend / "envs.py")])


def _other(default: Any, choices: Sequence[Any] = ()) -> Any:
    if others := [each for each in choices if each not in (default, None, "None", "", "auto")]:
        return others[0]
    if isinstance(default, bool):
        return not default
    if isinstance(default, int):
        return 2 * default if default > 0 else 1
    if isinstance(default, float):
        return round(0.9 * default, 6) if default > 0 else 0.5
    return None


def _flags(target: Target) -> Settings:
    with tempfile.TemporaryDirectory() as folder:
        command, env = beside_target("declared_flags.py", target, Path(folder))
        output = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, check=True).stdout
    for flag, action in json.loads(output.splitlines()[-1]).items():
        choices = action["choices"] or ()
        if isinstance(choices, str):  # vLLM shows them in this way, if a plugin may add more.
            choices = re.findall(r"[\w.-]+", choices) if choices[0] in "{[" else ()
        yield flag, _other(action["default"], choices)


def _literal(node: ast.AST | None) -> Any:
    if isinstance(node, ast.Call):  # a dataclass's field
        return _literal(next((each.value for each in node.keywords if each.arg == "default"), None))
    with contextlib.suppress(ValueError):
        return ast.literal_eval(node)  # type: ignore[arg-type]
    return None


def _annotated(node: ast.AnnAssign) -> Any:
    kind, default = ast.unparse(node.annotation), _literal(node.value)
    choices = [each.value for each in ast.walk(node.annotation) if isinstance(each, ast.Constant)]
    if default is None:
        default = {"bool": False, "int": 0, "float": 0.0}.get(kind.removesuffix(" | None"))
    return _other(default, choices)


def _variables(file: Path) -> Settings:
    nodes = list(ast.walk(ast.parse(file.read_text())))
    typed = {ast.unparse(node.target): node for node in nodes if isinstance(node, ast.AnnAssign)}
    table = (typed.get("environment_variables") or typed["env_variables"]).value
    assert isinstance(table, ast.Dict)
    for name, reader in zip(map(_literal, table.keys), map(ast.unparse, table.values), strict=True):
        if name in typed:
            value = _annotated(typed[name])
        elif default := re.search(rf"'{name}', '?(-?\d+|true|false)\b", reader, re.I):
            is_switch = "bool" in reader or not default[1].lstrip("-").isdecimal()
            value = _other(default[1].lower() in ("1", "true") if is_switch else int(default[1]))
        else:
            value = None
        if isinstance(value, bool):
            value = str(value).lower() if re.search("'true'|'false'", reader, re.I) else int(value)
        yield name, None if value is None else str(value)


def _keys(package: Path) -> Settings:
    tree = ast.parse((package / "ascend_config.py").read_text())
    classes = {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}

    def keys_of(owner: ast.ClassDef, prefix: str) -> Settings:
        for key, value in _own_keys(owner):
            name = next((each for each in classes if each.lower() == key.replace("_", "")), None)
            yield from keys_of(classes[name], f"{prefix}.{key}") if name else [(f"{prefix}.{key}", value)]

    yield from keys_of(classes["AscendConfig"], "")


def _own_keys(owner: ast.ClassDef) -> Settings:
    """Yield a class's keys. Newer releases declare fields. Older ones look keys up, or take arguments."""
    if fields := [node for node in owner.body if isinstance(node, ast.AnnAssign) and owner.decorator_list]:
        public = (node for node in fields if "init=False" not in ast.unparse(node))
        yield from ((name, _annotated(node)) for node in public if (name := ast.unparse(node.target))[0] != "_")
        return
    for node in ast.walk(owner):
        match node:
            case ast.Call(ast.Attribute(ast.Name(source), "get"), [ast.Constant(str(key)), *default]):
                if re.search("config$|kwargs", source) and source != "hf_config":
                    yield key, _other(_literal(next(iter(default), None)))
            case ast.Call(ast.Attribute(attr="_get_config_value"), [_, ast.Constant(str(key)), *_]):
                yield key, None
            case ast.Assign([ast.Name("_defaults")], ast.Dict() as table):
                yield from ((key, _other(default)) for key, default in ast.literal_eval(table).items())
            case ast.FunctionDef("__init__", arguments):
                for argument, default in zip(arguments.args[::-1], arguments.defaults[::-1], strict=False):
                    if _literal(default) is not None:
                        yield argument.arg, _other(_literal(default))
