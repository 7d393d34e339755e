"""This module records which lines of the target's connectors run, or which lines of all vllm_ascend.

A tracing function would double the cost of all code. Instead, such a module is compiled with a store before each
statement of its functions. The stores go to a mapped file that every fork shares, so a killed process loses nothing.
The file has a byte for each line: 0 for no statement, 1 for one that has not run, and 2 for one that has.
"""

import _imp
import ast
import contextlib
import hashlib
import marshal
import mmap
import os
import re
import resource
import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType, ModuleType
from urllib.parse import quote

from ascendsim.files.atomic import create_file, replace_file
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.attribution import pass_on

_LINES = "_ascendsim_lines"
_CONNECTORS = re.compile(r"/distributed/.*(kv|ec_|connector)")

_folder, _whole_package = "", False
_modules: dict[Path, ModuleType] = {}


def record_in(folder: str, *, whole_package: bool) -> None:
    global _folder, _whole_package
    _folder, _whole_package = folder, whole_package
    if whole_package:  # Each mapped file keeps a descriptor.
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def move_to(folder: str) -> None:
    """Go on in the records of one run. They begin as copies of what the import has reached."""
    global _folder, _modules
    _folder, earlier, _modules = folder, _modules, {}
    for record, module in earlier.items():
        _open(Path(folder, record.name), module, record.read_bytes)


def is_record(text: str) -> bool:
    """Return whether the text names one of the shared files."""
    return bool(_folder) and f"/{os.path.basename(_folder)}/" in text


def wanted(file: str) -> bool:
    where = locations.target_location(file, 0) if _folder else None
    if where and _whole_package:
        return where.startswith("vllm_ascend/")
    return bool(where and (_CONNECTORS.search(where) or not where.startswith(("vllm/", "vllm_ascend/"))))


def execute(module: ModuleType, file: str) -> None:
    code, lines = _compiled(file)
    record = Path(_folder, quote(str(locations.target_location(file, 0)).removesuffix(":0"), safe=""))
    _open(record, module, lambda: lines)
    exec(code, vars(module))


def _open(record: Path, module: ModuleType, content: Callable[[], bytes]) -> None:
    if not record.exists():
        create_file(record, content())
    _modules[record] = module
    _map(record)


def reopen() -> None:
    """Map each record again, after the scratch folder has been copied. Runs of other commands then do not count."""
    for record in _modules:
        _map(record)


def _map(record: Path) -> None:
    with record.open("r+b") as stream:
        vars(_modules[record])[_LINES] = mmap.mmap(stream.fileno(), 0)


def _compiled(file: str) -> tuple[CodeType, bytes]:
    source = Path(file).read_bytes()
    key = hashlib.sha256(b"\0".join((source, Path(__file__).read_bytes()))).hexdigest()
    cached = Path(sys.pycache_prefix or _folder, f"coverage-{sys.implementation.cache_tag}", key)
    with contextlib.suppress(OSError, EOFError, ValueError, TypeError):  # It may be missing, or damaged.
        code, marks = marshal.loads(cached.read_bytes())
        _imp._fix_co_filename(code, file)  # type: ignore[attr-defined]  # Other commits have the same file.
        return code, marks
    tree, lines = pass_on(ast.parse, source, file), bytearray(len(source.splitlines()) + 1)
    _mark(tree, lines, in_function=False)
    result = pass_on(compile, ast.fix_missing_locations(tree), file, "exec", dont_inherit=True), bytes(lines)
    with contextlib.suppress(OSError):
        cached.parent.mkdir(parents=True, exist_ok=True)
        replace_file(cached, marshal.dumps(result))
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
