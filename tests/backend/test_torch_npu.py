"""Holds our calls of torch_npu, and our reference kernels, against the files of the real wheel."""

import ast
import re
import zipfile
from pathlib import Path

import pytest
import runtime
from packaging.version import Version

import ascendsim_backend
from ascendsim.targets import index
from ascendsim.targets.cache import Cache

VERSION = "2.10.0.post4"
OURS = Path(ascendsim_backend.__path__[0])

pytestmark = pytest.mark.target("0.26.0rc1", group="torch-npu")


@pytest.fixture(scope="module")
def wheel():
    def fetch(folder, scratch):
        file = index.download("torch-npu", Version(VERSION), scratch, prefer_wheel=True, progress=print)
        with zipfile.ZipFile(file) as archive:
            wanted = [name for name in archive.namelist() if name.endswith((".py", ".yaml", "libop_plugin_atb.so"))]
            archive.extractall(folder, wanted)

    return Cache().ensure("tests", f"torch-npu-{VERSION}", fetch)


def definition(wheel, module, name):
    """Follows imports to the statement that makes this name. None if it comes from the native extension."""
    base = wheel.joinpath(*module.split("."))
    file = base / "__init__.py" if base.is_dir() else base.with_suffix(".py")
    for statement in reversed(ast.parse(file.read_text()).body):
        if getattr(statement, "name", None) == name or re.match(rf"{name} = ", ast.unparse(statement)):
            return statement
        for alias in statement.names if isinstance(statement, ast.ImportFrom) else ():
            if (alias.asname or alias.name) == name:
                package = ".".join(file.relative_to(wheel).parts[: -statement.level]) if statement.level else None
                source = ".".join(filter(None, (package, statement.module)))
                return None if source.startswith("torch_npu._C") else definition(wheel, source, alias.name)
    raise LookupError(f"{module} has no {name}")


def check(wheel, use):
    """`use` is a call, or a plain name."""
    parts = ast.unparse(use.func if isinstance(use, ast.Call) else use).split(".")
    places = {n: wheel.joinpath(*parts[:n]) for n in range(1, len(parts))}
    depth = max(n for n, place in places.items() if place.is_dir() or place.with_suffix(".py").is_file())
    found = definition(wheel, ".".join(parts[:depth]), parts[depth])
    if found is None:  # its own Python must then use it so
        assert any(".".join(parts[depth:]) in file.read_text() for file in wheel.rglob("profiler/*.py"))
    elif isinstance(use, ast.Call):
        if isinstance(found, ast.ClassDef):
            found = next(each for each in found.body if getattr(each, "name", "") == "__init__")
            use = ast.Call(use.func, [None, *use.args], use.keywords)
        signature = ", ".join(_parameters(found.args))
        eval(f"lambda {signature}: None")(*use.args, **{keyword.arg: None for keyword in use.keywords})


def _parameters(args):
    plain = [each.arg for each in (*args.posonlyargs, *args.args)]
    required = len(plain) - len(args.defaults)
    yield from (f"{name}=0" if place >= required else name for place, name in enumerate(plain))
    yield f"*{args.vararg.arg}" if args.vararg else "*, _=0"
    yield from (
        f"{each.arg}=0" if default else each.arg
        for each, default in zip(args.kwonlyargs, args.kw_defaults, strict=True)
    )
    yield from [f"**{args.kwarg.arg}"] if args.kwarg else []


def uses(text):
    """The outermost calls and names that start with `torch_npu.`."""
    pending = [ast.parse(text)]
    while pending:
        node = pending.pop()
        name = node.func if isinstance(node, ast.Call) else node
        if isinstance(name, ast.Attribute) and re.fullmatch(r"torch_npu(\.\w+)+", ast.unparse(name)):
            yield node
            pending += [*getattr(node, "args", ()), *getattr(node, "keywords", ())]
        else:
            pending += ast.iter_child_nodes(node)


def test_each_call_of_ours_fits_the_real_signature(wheel):
    found = [use for file in OURS.rglob("*.py") for use in uses(file.read_text())]
    assert len(found) >= 9
    for use in found:
        check(wheel, use)


@pytest.mark.parametrize(
    "text",
    [
        "torch_npu.npu.get_name(0)",
        "torch_npu.npu.synchronize(0, 1)",
        "torch_npu.profiler.profile(on_ready=None)",
        "torch_npu.profiler.profiler.analyse()",
        "torch_npu.profiler.ProfilerActivity.GPU",
    ],
)
def test_a_wrong_call_would_be_seen(wheel, text):
    with pytest.raises((LookupError, TypeError, AssertionError)):
        check(wheel, next(uses(text)))


def test_each_reference_kernel_takes_its_schemas_arguments_and_checks_them(wheel, target):
    package = wheel / "torch_npu"
    listed = (package / "csrc/aten/npu_native_functions_by_codegen.yaml").read_text()
    native = (package / "lib/libop_plugin_atb.so").read_bytes().decode("latin-1")
    schemas = re.findall(r"func: (\w+\(.*)", listed) + re.findall(r"\0(_npu_\w+\(Tensor [ -~]+)", native)
    result = runtime.script("kernel_schemas.py", runtime.environment(target), given=schemas)
    assert result["checked"] >= 15
    assert (result["mismatches"], result["accepted"]) == ([], [])
