"""This benchmark plants small faults in upstream's latest changes, and counts what the gate catches."""

import ast
import contextlib
import copy
import functools
import json
import random
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from measure import ascendsim, parser, remembered, wall_s, workspace

from ascendsim.search.branches import Source
from ascendsim.targets import commits
from ascendsim.targets.cache import Cache
from ascendsim.targets.target import resolve

_JUDGED = re.compile(r"vllm_ascend/(core|worker|distributed|attention|spec_decode)/")
_ARITHMETIC = re.compile(r"torch_npu\.|torch\.ops\.|scale|weight|norm|\b(cos|sin)\b")  # No check can see these values.
_OPPOSITES: dict[type, type] = {
    ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq,
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.FloorDiv, ast.FloorDiv: ast.Mult,
    ast.And: ast.Or, ast.Or: ast.And,
}  # fmt: skip


class Mutant(NamedTuple):
    """A mutant has this text in place of one node of a file."""

    file: str
    node: Any
    text: str
    statement: str

    @property
    def name(self) -> str:
        return f"{self.file}:{self.node.lineno}: {ast.unparse(self.node)[:60]} -> {self.text[:60]}"

    def applied(self, source: bytes) -> bytes:
        lines, node = source.splitlines(keepends=True), self.node
        before = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
        after = lines[node.end_lineno - 1][node.end_col_offset :] + b"".join(lines[node.end_lineno :])
        return before + self.text.encode() + after


def mutations_of(statement: ast.stmt) -> Iterator[tuple[ast.AST, str]]:
    """Yield each way to negate a condition, to swap an operator, or to leave a call or an update out."""
    if isinstance(statement, ast.Assert | ast.Raise) or "logger." in ast.unparse(statement).partition("\n")[0]:
        return
    if isinstance(statement, ast.If):
        yield statement.test, f"(not ({ast.unparse(statement.test)}))"
    if isinstance(statement, ast.Expr | ast.AugAssign):
        yield statement, "pass"
    for node in (
        each for head in ast.iter_child_nodes(statement) if isinstance(head, ast.expr) for each in ast.walk(head)
    ):
        changed: Any = copy.copy(node)
        if isinstance(node, ast.Compare) and type(node.ops[0]) in _OPPOSITES:
            changed.ops = [_OPPOSITES[type(node.ops[0])](), *node.ops[1:]]
        elif isinstance(node, ast.BinOp | ast.BoolOp) and type(node.op) in _OPPOSITES:
            changed.op = _OPPOSITES[type(node.op)]()
        else:
            continue
        yield node, f"({ast.unparse(changed)})"


def candidates(clone: Path, until: str, count: int, source: Source) -> Iterator[Mutant]:
    """Yield the mutants of the statements that the last commits have changed."""
    diff = commits.lines(clone, "diff", "--unified=0", f"{until}~{count}", until, "--", "vllm_ascend")
    file, changed = "", dict[str, set[int]]()
    for line in diff:
        file = line.removeprefix("+++ b/") if line.startswith("+++ ") else file
        if (hunk := re.match(r"@@ \S+ \+(\d+),?(\d*)", line)) and _JUDGED.match(file):
            changed.setdefault(file, set()).update(range(int(hunk[1]), int(hunk[1]) + int(hunk[2] or 1)))
    for file, lines in changed.items():
        for statement in (
            each for branch in source.branches(file) for each in branch.statements if each.lineno in lines
        ):
            text = ast.unparse(statement).partition("\n")[0]
            yield from (Mutant(file, node, new, text) for node, new in mutations_of(statement))


def gate(mutant: Mutant, base: Path, folder: Path, flags: list[str]) -> tuple[str, str]:
    """Return the mutant's outcome, and the first regression or the reason that it was not reached."""
    file, report = folder / "mutant" / mutant.file, folder / "gate.json"
    file.write_bytes(mutant.applied(original := file.read_bytes()))
    try:
        wall_s(ascendsim("gate", folder / "mutant", "--base", base, "--json", report, "-x", *flags), (0, 1, 3))
    finally:
        file.write_bytes(original)
    result = json.loads(report.read_text())
    if worse := result["regressions"]:
        return "caught", f"{worse[0]['cell']}: {worse[0]['what']}"
    if result["touching"] and not result["conditions"]:
        return "survived", f"{result['touching']} cells ran its function"
    return "unreached", "; ".join(each["reason"] for each in result["conditions"])


@contextlib.contextmanager
def warm(targets: list[Path], vllm: str) -> Iterator[None]:
    """Keep the libraries imported from one gate to the next."""
    try:
        for target in targets:
            wall_s(ascendsim("warm", target, "--vllm", vllm))
        yield
    finally:
        wall_s(ascendsim("warm", "--stop"), (0, 1))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("clone", type=Path, help="a clone of vllm-project/vllm-ascend")
    arguments.add_argument("--until", default="HEAD")
    arguments.add_argument("--commits", type=int, default=100)
    arguments.add_argument("--count", type=int, default=100)
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--time", default="180")
    arguments.add_argument("--jobs", default="2")
    arguments.add_argument("--resume", type=Path, help="a file that keeps each result")
    options = arguments.parse_args()
    target = resolve(f"{options.clone}@{options.until}", None, Cache())
    every = list(candidates(options.clone, options.until, options.commits, Source(target.ascend.root)))
    random.Random(options.seed).shuffle(every)
    flags = ["--time", options.time, "--jobs", options.jobs, "--vllm", str(target.vllm_version)]
    counts = {"logic": Counter[str](), "arithmetic": Counter[str]()}
    with workspace() as folder, contextlib.ExitStack() as stack:
        copied = shutil.copytree(target.ascend.root, folder / "mutant")
        stack.enter_context(warm([target.ascend.root, copied], str(target.vllm_version)))
        for mutant in every[: options.count]:
            outcome, how = remembered(
                options.resume, mutant.name, functools.partial(gate, mutant, target.ascend.root, folder, flags)
            )
            counts["arithmetic" if _ARITHMETIC.search(mutant.statement) else "logic"][outcome] += 1
            print(f"{outcome:9} {mutant.name} ({how[:200]})", flush=True)
    for kind, own in counts.items():
        print(f"{kind}: {own['caught']} of {own.total()} caught, {dict(own)}")


if __name__ == "__main__":
    main()
