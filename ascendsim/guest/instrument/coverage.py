"""This module records which lines of the target's connectors run.

A tracing function would double the cost of all code. Instead, such a module is compiled with a store before each
statement of its functions. The stores go to a mapped file that every fork shares, so a killed process loses nothing.
The file has a byte for each line: 0 for no statement, 1 for one that has not run, and 2 for one that has.
"""

import ast
import contextlib
import hashlib
import marshal
import mmap
import os
import re
import sys
from pathlib import Path
from types import CodeType, ModuleType
from urllib.parse import quote

from ascendsim.guest.instrument import attribution, locations

_LINES = "_ascendsim_lines"
_CONNECTORS = re.compile(r"/distributed/.*(kv|ec_|connector)")

_folder = ""
_modules: dict[Path, ModuleType] = {}


def record_in(folder: str) -> None:
    global _folder
    _folder = folder


def is_record(text: str) -> bool:
    """Return whether the text names one of the shared files."""
    return bool(_folder) and f"/{os.path.basename(_folder)}/" in text


def wanted(file: str) -> bool:
    where = locations.target_location(file, 0) if _folder else None
    return bool(where and (_CONNECTORS.search(where) or not where.startswith(("vllm/", "vllm_ascend/"))))


@attribution.transparent
def execute(module: ModuleType, file: str) -> None:
    code, lines = _compiled(file)
    record = Path(_folder, quote(str(locations.target_location(file, 0)).removesuffix(":0"), safe=""))
    with contextlib.suppress(FileExistsError):
        os.link(_draft(record, lines), record)
    _modules[record] = module
    _map(record)
    exec(code, vars(module))


def reopen() -> None:
    """Map each record again, after the scratch folder has been copied. Runs of other commands then do not count."""
    for record in _modules:
        _map(record)


def _map(record: Path) -> None:
    with record.open("r+b") as stream:
        vars(_modules[record])[_LINES] = mmap.mmap(stream.fileno(), 0)


def _draft(path: Path, content: bytes) -> Path:
    (draft := path.with_name(f"{path.name}.{os.getpid()}")).write_bytes(content)
    return draft


@attribution.transparent
def _compiled(file: str) -> tuple[CodeType, bytes]:
    source = Path(file).read_bytes()
    key = hashlib.sha256(b"\0".join((os.fsencode(file), source, Path(__file__).read_bytes()))).hexdigest()
    cached = Path(sys.pycache_prefix or _folder, f"coverage-{sys.implementation.cache_tag}", key)
    with contextlib.suppress(OSError):
        return marshal.loads(cached.read_bytes())
    tree, lines = ast.parse(source, file), bytearray(len(source.splitlines()) + 1)
    _mark(tree, lines, in_function=False)
    result = compile(ast.fix_missing_locations(tree), file, "exec", dont_inherit=True), bytes(lines)
    with contextlib.suppress(OSError):
        cached.parent.mkdir(parents=True, exist_ok=True)
        _draft(cached, marshal.dumps(result)).replace(cached)
    return result


def _mark(node: ast.AST, lines: bytearray, *, in_function: bool) -> None:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        if any("jit" in ast.unparse(decorator) for decorator in node.decorator_list):  # a kernel's source is compiled
            return
        in_function = True
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            _mark(child, lines, in_function=in_function)
    for field in ("body", "orelse", "finalbody") if in_function else ():
        if statements := getattr(node, field, None):
            setattr(node, field, [each for statement in statements for each in (*_store(statement, lines), statement)])


def _store(statement: ast.stmt, lines: bytearray) -> list[ast.stmt]:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):  # a docstring
        return []
    lines[statement.lineno] = 1
    target = ast.Subscript(ast.Name(_LINES, ast.Load()), ast.Constant(statement.lineno), ast.Store())
    return [ast.copy_location(ast.Assign([target], ast.Constant(2)), statement)]
