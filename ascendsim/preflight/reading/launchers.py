"""A launcher is a Python script that calls a bash template once for each data-parallel rank. It is read, never run."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

# Each of a template's arguments is known by the words in its expression.
_MEANINGS = {
    "devices": r"device",
    "dp-rpc-port": r"rpc",
    "port": r"port",
    "dp-address": r"address",
    "dp-size": r"dp_size$",
    "rank": r"rank",
    "tp-size": r"tp_size",
    "pcp-size": r"pcp_size",
    "pp-size": r"pp_size",
}
_SIZES = ("tp-size", "pcp-size", "pp-size")
_USUAL_DEFAULTS = {
    **dict.fromkeys(_SIZES, "1"),
    "dp-size-local": "-1",
    "dp-rank-start": "0",
    "dp-rpc-port": "12345",
    "vllm-start-port": "9000",
    "template": "./run_dp_template.sh",
}


class UnreadableError(Exception):
    """The launcher does something that we do not follow. The text says what."""


@dataclass(frozen=True)
class Launcher:
    """The defaults of this class are those of the launcher in upstream's examples."""

    arguments: tuple[str, ...] = ("devices", "port", "dp-size", "rank", "dp-address", "dp-rpc-port", *_SIZES)
    defaults: Mapping[str, str] = field(default_factory=_USUAL_DEFAULTS.copy)
    factors: tuple[str, ...] = _SIZES  # A rank has the product of these as its number of devices.
    dropped: tuple[tuple[str, int, str], ...] = ()  # If this size has that value, lines with this text are left out.

    def template_text(self, text: str, sizes: Mapping[str, int]) -> str:
        """Return the template as the launcher runs it. Each line keeps its number."""
        words = [word for size, value, word in self.dropped if sizes.get(size) == value]
        lines = text.split("\n")
        for number, line in enumerate(lines):
            if any(word in line for word in words):
                lines[number] = "\\" if number and lines[number - 1].endswith("\\") else ""
        return "\n".join(lines)


def read_launcher(source: str) -> Launcher:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError) as error:
        raise UnreadableError(f"it is not valid Python ({error})") from None
    products = " ".join(ast.unparse(each) for each in nodes if isinstance(each, ast.BinOp) and _is_product(each))
    factors = tuple(size for size in _SIZES if re.search(rf"\b{_MEANINGS[size]}", products))
    return Launcher(_arguments(nodes), _USUAL_DEFAULTS | dict(_defaults(nodes)), factors, tuple(_dropped(nodes)))


def _is_product(node: ast.BinOp) -> bool:
    return isinstance(node.op, ast.Mult)


def _meaning(node: ast.expr) -> str | None:
    text = ast.unparse(node).removesuffix(")")
    if isinstance(node, ast.Constant):
        return None
    return next((name for name, pattern in _MEANINGS.items() if re.search(pattern, text)), None)


def _arguments(nodes: list[ast.AST]) -> tuple[str, ...]:
    """Return what the template gets. That is the one list with a rank and a port, from its first known value on."""
    lists = [(node, list(map(_meaning, node.elts))) for node in nodes if isinstance(node, ast.List)]
    calls = [(node, meanings) for node, meanings in lists if {"rank", "port"} <= {*meanings}]
    if len(calls) != 1:
        raise UnreadableError("it has no single list of the template's arguments")
    [(node, meanings)] = calls
    start = next(at for at, meaning in enumerate(meanings) if meaning)
    if None in meanings[start:]:
        raise UnreadableError(f"it gives the template `{ast.unparse(node.elts[meanings.index(None, start)])}`")
    return tuple(filter(None, meanings))


def _defaults(nodes: list[ast.AST]) -> Iterator[tuple[str, str]]:
    for node in nodes:
        match node:
            case ast.Call(func=ast.Attribute(attr="add_argument"), args=[*_, ast.Constant(value=str(flag))]):
                name = flag.lstrip("-").replace("_", "-").replace("script", "template")
                for keyword in node.keywords:
                    if keyword.arg == "default" and isinstance(keyword.value, ast.Constant):
                        yield name, str(keyword.value.value)
            case ast.Constant(value=str(text)) if re.fullmatch(r"[\w./-]+\.sh", text):
                yield "template", text


def _dropped(nodes: list[ast.AST]) -> Iterator[tuple[str, int, str]]:
    """Yield each text whose lines the launcher leaves out of the template, with the size that makes it do so."""
    for branch in (node for node in nodes if isinstance(node, ast.If)):
        match branch.test:
            case ast.Compare(left=size, ops=[ast.Eq()], comparators=[ast.Constant(value=int(value))]):
                for node in (node for statement in branch.body for node in ast.walk(statement)):
                    match node:
                        case ast.Compare(left=ast.Constant(value=str(text)), ops=[ast.NotIn()]):
                            yield _meaning(size) or "", value, text
