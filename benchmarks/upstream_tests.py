"""This survey runs one case of each of upstream's pull-request test files that starts an engine, or its examples.

It needs upstream's source, as a checkout or an unpacked archive. Start `ascendsim warm` first. See docs/programs.md.
"""

import ast
import functools
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from measure import parser

from ascendsim.files.saving import write_json
from ascendsim.gate.tests import device_for

_ENGINE = re.compile(
    r"VllmRunner\(|vllm_runner|\bLLM\(|AsyncLLM|LLMEngine|Remote\w+Server\(|['\"]serve['\"]|api_server|offline_\w+\.py"
)
_Definition = tuple[Path, ast.AST]


class Tests:
    """This class reads the source of the tests, and runs nothing."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._names = functools.cache(self._read_names)

    def first_with_an_engine(self, file: Path) -> str | None:
        """Return the id of the file's first test function that starts an engine, unless it is always skipped."""
        for node in ast.parse(file.read_text()).body:
            owner = f"{node.name}::" if isinstance(node, ast.ClassDef) and node.name.startswith("Test") else ""
            for each in node.body if isinstance(node, ast.ClassDef) and owner else [node]:
                if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef) and each.name.startswith("test"):
                    is_skipped = any(ast.unparse(mark).startswith("pytest.mark.skip(") for mark in each.decorator_list)
                    if not is_skipped and self._starts_an_engine((file, each), set()):
                        return f"{file.relative_to(self._root)}::{owner}{each.name}"
        return None

    def _starts_an_engine(self, definition: _Definition, seen: set[ast.AST]) -> bool:
        file, node = definition
        seen.add(node)
        named = {getattr(each, "id", None) or getattr(each, "arg", None) for each in ast.walk(node)}
        used = (each for name, each in self._names(file).items() if name in named and each[1] not in seen)
        return bool(_ENGINE.search(ast.unparse(node))) or any(self._starts_an_engine(each, seen) for each in used)

    def _read_names(self, file: Path) -> dict[str, _Definition]:
        """Return what a file defines, or imports from the tests' helpers."""
        found: dict[str, _Definition] = {}
        for node in ast.parse(file.read_text()).body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                found[node.name] = file, node
            elif isinstance(node, ast.Assign):
                found |= {each.id: (file, node) for each in node.targets if isinstance(each, ast.Name)}
            elif isinstance(node, ast.ImportFrom) and node.module:
                other = (
                    file.parents[node.level - 1] if node.level else self._root
                ) / f"{node.module.replace('.', '/')}.py"
                if other.is_file() and other.is_relative_to(self._root / "tests") and other.name != "conftest.py":
                    theirs = self._names(other)
                    found |= {each.asname or each.name: theirs[each.name] for each in node.names if each.name in theirs}
        return found


class Survey:
    """A survey keeps each result in a file, if it has one."""

    def __init__(self, options: Any, folder: Path) -> None:
        self._options, self._folder = options, folder
        self.results: dict[str, Any] = (
            json.loads(options.resume.read_text()) if options.resume and options.resume.exists() else {}
        )

    def _ascendsim(self, command: str, device: str, *words: object) -> tuple[str, dict[str, Any]]:
        report = self._folder / f"{abs(hash(words))}.json"
        ours = ["--target", self._options.target, "--set", f"device={device}", "--set", "scale=cut", "--jobs", "1"]
        ours += ["--timeout", str(self._options.timeout), "--json", str(report)]
        line = [sys.executable, "-P", "-m", "ascendsim", command, *ours, *map(str, words)]
        done = subprocess.run(line, cwd=self._options.source, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        return done.stdout + done.stderr, json.loads(report.read_text()) if report.exists() else {}

    def first_cases(self, functions: list[str]) -> list[str]:
        """Return the first case of each function. A file that cannot be collected stays as it is."""
        files = [each.partition("::")[0] for each in functions]
        words = "--", "--collect-only", "-q", "-p", "no:cacheprovider", *files
        cases = self._ascendsim("pytest", "a3", *words)[0].splitlines()
        return [
            next((case for case in cases if case.partition("[")[0] == each), each.partition("::")[0])
            for each in functions
        ]

    def run(self, name: str) -> None:
        began_s = time.monotonic()
        if name.startswith("examples/"):
            output, report = self._ascendsim("python", "a3", name)
            reasons = [each["message"] for each in report.get("findings", ()) if each["severity"] == "error"]
            reasons += [each["what"] for each in report.get("unsupported", ())]
            result = {"outcome": report.get("verdict", "error"), "reason": "".join(reasons[:1])}
        else:
            output, report = self._ascendsim("pytest", device_for(name), "--", name, "-p", "no:cacheprovider")
            result = next(iter(report.get("tests", ())), {"outcome": "error", "reason": output.strip()[-200:]})
        self.results[name.partition("::")[0]] = result | {
            "case": name,
            "seconds": round(time.monotonic() - began_s),
            "output": output[-8000:],
        }
        if self._options.resume:
            write_json(dict(self.results), self._options.resume)
        print(f"{result['outcome']:11} {name}: {result['reason'][:200]}", flush=True)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("source", type=Path, help="the root of upstream's source")
    arguments.add_argument("--examples", action="store_true", help="run the examples that call LLM, and no tests")
    arguments.add_argument("--only", default="", help="a pattern for the files")
    arguments.add_argument("--timeout", type=float, default=300, help="seconds for each")
    arguments.add_argument("--jobs", type=int, default=2)
    arguments.add_argument("--resume", type=Path, help="a file that keeps each result")
    options = arguments.parse_args()
    root = options.source.resolve()
    if options.examples:
        files = sorted(file for file in root.glob("examples/**/*.py") if re.search(r"\bLLM\(", file.read_text()))
        names = [str(file.relative_to(root)) for file in files]
    else:
        files = sorted(root.glob("tests/e2e/pull_request/**/test_*.py"))
        names = list(filter(None, map(Tests(root).first_with_an_engine, files)))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        survey = Survey(options, Path(folder))
        due = [
            name for name in names if name.partition("::")[0] not in survey.results and re.search(options.only, name)
        ]
        list(pool.map(survey.run, due if options.examples or not due else survey.first_cases(due)))
    results = [survey.results[file] for name in names if (file := name.partition("::")[0]) in survey.results]
    print(f"{len(results)} of {len(names)} files:", dict(Counter(each["outcome"] for each in results)))
    if not options.examples:
        ended = [each for each in results if each["outcome"] in ("passed", "undecided") and each["instances"]]
        print(f"{len(ended)} ran an engine to their end, with {sum(each['tokens'] for each in ended):,} tokens")


if __name__ == "__main__":
    main()
