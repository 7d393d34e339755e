"""The rules of the code's layout hold, and each rejects a planted break."""

import ast
import graphlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = {"ascendsim": ROOT / "ascendsim", "ascendsim_backend": ROOT / "backend/ascendsim_backend"}


@pytest.mark.parametrize(
    ("file", "line", "broken"),
    [
        ("ascendsim/events.py", "", None),
        ("ascendsim/checks/leak.py", "import ascendsim.replay.running", "toward the interfaces"),
        ("ascendsim/guest/npu/memory.py", "import ascendsim.guest.eventloop.loop", "folder of the guest"),
        ("ascendsim/guest/loose.py", "", "folder of the guest"),
        ("ascendsim_backend/logs.py", "import ascendsim.replay.running", "toward the interfaces"),
        ("ascendsim_backend/messages.py", "import ascendsim_backend.backend", "module of the real backends"),
        ("ascendsim_backend/cluster.py", "import torch", "imports torch"),
    ],
)
def test_import_linter_rejects_an_upward_import(tmp_path, file, line, broken):
    for name, folder in PACKAGES.items():
        shutil.copytree(folder, tmp_path / name)
    with (tmp_path / file).open("a") as stream:
        stream.write(f"\n{line}\n")
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache", "--config", ROOT / "pyproject.toml"]
    env = os.environ | {"PYTHONPATH": str(tmp_path), "COLUMNS": "200"}
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    failures = [line for line in result.stdout.splitlines() if line.endswith("BROKEN")]
    assert any(broken in each for each in failures) if broken else result.returncode == 0, result.stdout


def test_no_module_is_in_a_cycle():
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100  # A cycle raises.


def foreign_assignments(source, modules):
    """Lists the lines that assign to a global of another of our modules, or to an item of one."""
    tree = ast.parse(source)
    imported = {
        each.asname or each.name
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        for each in node.names
        if f"{node.module}.{each.name}" in modules
    }
    stores = (node for node in ast.walk(tree) if isinstance(getattr(node, "ctx", None), ast.Store))
    targets = (node.value if isinstance(node, ast.Subscript) else node for node in stores)
    return [node.lineno for node in targets if isinstance(node, ast.Attribute) and ast.unparse(node.value) in imported]


def test_no_module_assigns_to_the_globals_of_another():
    modules = grimp.build_graph(*PACKAGES, cache_dir=None).modules
    assert foreign_assignments("from ascendsim import events\nevents.A += 1\nevents.B[0] = 1", modules) == [2, 3]
    files = [file for folder in PACKAGES.values() for file in folder.rglob("*.py")]
    assert {file: lines for file in files if (lines := foreign_assignments(file.read_text(), modules))} == {}


def test_each_check_is_in_use():
    """A check that no run has passes its own tests, and finds nothing."""
    sources = {path: path.read_text() for path in PACKAGES["ascendsim"].rglob("*.py")}
    checks = {
        node.name: path
        for path, text in sources.items()
        if path.parent.name == "checks"
        for node in ast.parse(text).body
        if isinstance(node, ast.ClassDef) and node.name.endswith("Check")
    }
    assert len(checks) > 20
    for name, own in checks.items():
        assert any(name in text for path, text in sources.items() if path != own), name


SEAM = ("guest/compat", "guest/engine", "guest/runners", "guest/model")


def silent_contacts(source):
    """Lists the lines that probe or patch a name without `guest/instrument/upstream.py`."""
    calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    silent = ("hasattr", "setattr", "functools.wraps")
    return [
        call.lineno
        for call in calls
        if (name := ast.unparse(call.func)) in silent or (name == "getattr" and len(call.args) == 3)
    ]


def test_upstreams_names_are_met_only_through_the_seam():
    assert silent_contacts("getattr(a, 'b')\ngetattr(a, 'b', None)\nhasattr(a, 'b')") == [2, 3]
    files = [file for folder in SEAM for file in (PACKAGES["ascendsim"] / folder).glob("*.py")]
    files.remove(PACKAGES["ascendsim"] / "guest/engine/growth.py")  # It looks into any object, and names none.
    assert {file.name: lines for file in files if (lines := silent_contacts(file.read_text()))} == {}
